"""A model's rates through each backend and export."""

import ctypes
import runpy

import compiled
import sympy
import torch

import eqlctl
from eqlctl.model.export.source import python_source


def exported(model, library, folder):
    (folder / "exported.py").write_text(python_source(model, library), encoding="utf-8")
    return runpy.run_path(folder / "exported.py")


def rates_everywhere(model, point, folder):
    x, inputs = point[: len(model.states)], point[len(model.states) :]
    model.save(folder / "model.json")
    values = {sympy.Symbol(name): value for name, value in zip(model.signals.variables, point)}
    tensors = torch.tensor(x), torch.tensor(inputs)
    yield eqlctl.load(folder / "model.json").derivative(x, inputs)
    yield model.to_casadi()(x, inputs).full().ravel()
    yield model.to_torch()(*tensors)
    yield exported(model, "numpy", folder)["derivative"](x, inputs)
    yield exported(model, "torch", folder)["Dynamics"]()(*tensors)
    yield [complex(rate.xreplace(values)).real for rate in model.equations.values()]
    if compiled.COMPILER:
        eqlctl.export_c(model, folder)
        library, rate = compiled.build(folder, "-Wall", "-Werror", "-Wno-unused"), (ctypes.c_double * len(x))()
        library.eqlctl_rate(*((ctypes.c_double * len(part))(*part) for part in (x, inputs)), rate)
        names = (ctypes.c_char_p * len(point)).in_dll(library, "eqlctl_names")
        assert tuple(name.decode() for name in names) == model.signals.variables
        yield list(rate)
