"""The model and the controller's step as dependency-free C."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import casadi as ca
import jinja2

from eqlctl.arrays import Array
from eqlctl.controllers.exporting.c_step import Standalone
from eqlctl.controllers.mpc import MPC
from eqlctl.controllers.problem.trust import require_trusted
from eqlctl.controllers.status import STATUSES
from eqlctl.errors import EqlctlError, require_known
from eqlctl.files import PathLike, write_together
from eqlctl.interrupts import interruptible
from eqlctl.model.form import SIDES
from eqlctl.model.model import Model

REALS = {"double": ("double", 8), "single": ("float", 4)}
BYTES_PER_STATEMENT, STACK_PER_CALL = 16, 400  # measured with GCC
_MATHS = r"\b((?:a?(?:sin|cos|tan)h?|atan2|exp(?:m1)?|log(?:1p)?|sqrt|pow|f(?:abs|min|max|mod)|floor|ceil|hypot|erf"
_MATHS += r"|copysign|remainder))\("
_FRACTION = r"(?<![\w.])(\d+\.\d*(?:e[+-]?\d+)?|\d+e[+-]?\d+)(?![\w.])"


@interruptible()
def export_c(
    source: Model | MPC,
    folder: PathLike,
    *,
    name: str = "eqlctl",
    start: Mapping[str, float] | None = None,
    precision: Literal["double", "single"] = "double",
) -> list[Path]:
    """Write `name.c` and `name.h`: the model's rates, and for an `MPC` also its step and a setter for its target.

    The C step is the one that Python runs, without the search for a new plan. Its first call chooses between a stored
    plan and two fresh ones. The stored one begins at `start`; by default, where the first trial began. This resets the
    `MPC`.

    With `precision="single"` every number and every operation is a `float`.

    Examples:
        >>> policy = eqlctl.MPC(pendulum, target={"theta": 0})
        >>> sorted(path.name for path in eqlctl.export_c(policy, "controller", start={"theta": 3.14}))
        ['eqlctl.c', 'eqlctl.h']
    """
    if not re.fullmatch(r"[A-Za-z](_?[A-Za-z0-9])*", name):
        raise EqlctlError(f"the C name {name!r} must be letters and digits, with single underscores between")
    require_known([precision], REALS, "precision")
    model, (real, width) = source.model if isinstance(source, MPC) else source, REALS[precision]
    require_trusted(model)
    commands = model.signals.without_disturbances.inputs
    functions = {"rate": _renamed(model.to_casadi(), f"{name}_dynamics")}
    arrays: dict[str, Sequence[str | None]] = {"x": model.states, "u": model.inputs}
    fields: dict[str, Any] = {
        "name": name,
        "NAME": name.upper(),
        "real": real,
        "dt": repr(model.dt),
        "controller": None,
    }
    fields |= {"states": len(model.states), "inputs": len(commands), "rate_inputs": len(model.inputs)}
    fields |= {side: _numbers(ends) for side, ends in zip(SIDES, model.bound_rows)}
    if isinstance(source, MPC):
        standalone, observes, outputs = Standalone(source, start), source.step.observer.sensors.observes, source.outputs
        functions |= {"step": standalone.step(f"{name}_control"), "setter": standalone.setter(f"{name}_aim")}
        functions |= {"outputs": _renamed(outputs.function, f"{name}_measure")} if outputs.names else {}
        arrays |= {"observation": observes, "inputs": commands, "target": list(source.target)}
        arrays |= {"disturbances": standalone.told, "outputs": outputs.names}
        memory, work = len(standalone.first), max(each.sz_w() for each in functions.values())
        statuses = [f"{name}_{each} = {code}" for code, each in enumerate(STATUSES) if each != "not_converged"]
        fields["controller"] = {
            "observations": len(observes),
            "targets": len(source.target),
            "outputs": len(outputs.names),
            "told": len(standalone.told),
            "statuses": ", ".join(statuses).upper(),
            "first": _numbers(standalone.first),
            "memory": memory,
            "stop": standalone.stop_place,
            "work": work,
            "bytes": width * (2 * memory + work),
        }

    generator = ca.CodeGenerator(f"{name}.c", {"verbose": False, "with_export": False, "casadi_real": real})
    for function in functions.values():
        generator.add(function)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("eqlctl.controllers.exporting"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    names = ", ".join(map(_literal, model.signals.variables))
    code = templates.get_template("source.c.jinja").render(
        fields, functions=functions, generated=generator.dump(), names=names
    )
    code = _in_single_precision(code) if precision == "single" else code
    header = templates.get_template("header.h.jinja").render(
        fields,
        arrays={title: [_described(model, each) for each in labels] for title, labels in arrays.items()},
        **_sizes(code, list(functions.values()), width),
    )
    texts = {Path(folder) / f"{name}.h": header, Path(folder) / f"{name}.c": code}
    write_together({path: text.encode() for path, text in texts.items()})
    return list(texts)


def _renamed(function: ca.Function, name: str) -> ca.Function:
    given = function.sx_in()
    return ca.Function(name, given, [ca.densify(function(*given))])


def _in_single_precision(code: str) -> str:
    """CasADi changes only the variables' type. One double literal or function would promote its whole expression."""
    pieces = re.split(r'("[^"\n]*")', code)
    pieces[::2] = [re.sub(_FRACTION, r"\1f", re.sub(_MATHS, r"\1f(", piece)) for piece in pieces[::2]]
    return "".join(pieces)


def _sizes(code: str, functions: list[ca.Function], width: int) -> dict[str, int]:
    """Estimates, in kB. A function of scalars keeps its values on the stack; the others use the controller's `work`."""
    every = [*functions, *(inner for function in functions for inner in function.find_functions())]
    scalars = max(each.sz_w() for each in every if each.is_a("SXFunction"))
    pointers = max(each.sz_arg() + each.sz_res() + each.sz_iw() for each in functions)
    constants = sum(each.count(",") + 1 for each in re.findall(r"\] = *\s*\{([^}\"]*)\}", code))
    return {
        "code_kb": math.ceil((BYTES_PER_STATEMENT * code.count(";") + width * constants) / 1e3),
        "stack_kb": math.ceil((2 * width * scalars + 8 * pointers + STACK_PER_CALL * len(every) ** 0.5) / 1e3),
    }


def _described(model: Model, label: str | None) -> str:
    """A name with its unit and its range, as text that cannot end or break a C comment."""
    if label is None:
        return "not read"
    ranges = dict(zip(model.inputs, model.signals.input_bounds)) | (model.record.ranges if model.record else {})
    line = f"{_plain(label)}: {_unit(model, label)}"
    return line + (f"; {ranges[label][0]:.4g} to {ranges[label][1]:.4g}" if label in ranges else "")


def _unit(model: Model, name: str) -> str:
    positions = {
        model.states[rate]: model.states[position] for position, (rate, gain) in model.rates.items() if gain == 1
    }
    if name in model.angles:
        return "rad"
    if name in positions:
        return "rad/s" if positions[name] in model.angles else f"the unit of {_plain(positions[name])} per second"
    if name in model.signals.variables:
        return "the unit of the trials" if model.record else "the unit of the equations"
    return "no unit" if re.fullmatch(r"(cos|sin)\(.+\)", name) else "the unit that its function gives"


def _plain(text: str) -> str:
    return re.sub(r"[^\w ().,+\[\]%-]", "_", text, flags=re.ASCII)


def _literal(text: str) -> str:
    """A C string in which every byte but a letter or digit is escaped."""
    return '"' + "".join(chr(byte) if bytes([byte]).isalnum() else f"\\{byte:03o}" for byte in text.encode()) + '"'


def _numbers(values: Sequence[float] | Array) -> str:
    text = ",".join(("\n  " if index % 5 == 0 else " ") + repr(float(value)) for index, value in enumerate(values))
    return text.replace("inf", "INFINITY").replace("nan", "NAN")
