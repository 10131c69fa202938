"""Running a controller's functions as machine code."""

import os
import tempfile
import uuid
from collections.abc import Sequence

import casadi as ca

from eqlctl.errors import EqlctlError
from eqlctl.model.buffered import Buffered

# More optimisation takes far longer and gains little. A fused multiply-add would round otherwise than CasADi does.
FLAGS = ["-O1", "-ffp-contract=off", "-fno-math-errno"]


def compile_in_place(buffers: Sequence[Buffered]) -> None:
    """With the compiler that `CC` names, or else `cc`. Functions that differ must differ in name."""
    functions, compiler = {each.function.name(): each.function for each in buffers}, os.environ.get("CC", "cc")
    generator = ca.CodeGenerator(f"step_{uuid.uuid4().hex}.c")
    for function in functions.values():
        generator.add(function)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        options = {
            "compiler": compiler,
            "linker": compiler,
            "flags": FLAGS,
            "directory": f"{folder}/",
            "cleanup": False,
        }
        try:
            library = ca.Importer(generator.generate(f"{folder}/"), "shell", options)
        except RuntimeError as error:
            raise EqlctlError(f"compile=True needs a C compiler, and {compiler!r} failed; name one in CC") from error
        for each in buffers:
            each.run_as(ca.external(each.function.name(), library))
