"""A model as a standalone Python file. Users' names appear in it only as string literals."""

import inspect

from eqlctl.model.chain import Chain
from eqlctl.model.model import Model
from eqlctl.model.operators import FUNCTIONS, TINY
from eqlctl.model.stepping import RULES, unit, within

_SIGNS = {"Add": " + ", "Mul": " * ", "Pow": " ** ", "Sub": " - ", "Div": " / "}
_STEPS = """STEPS = []  # (symbol, expression), each in those before it


def _step(expression):
    STEPS.append((sympy.Dummy(f"t{len(STEPS)}"), expression))
    return STEPS[-1][0]
"""
_TEMPLATES = {
    "numpy": '''
def derivative(x, u=()):
    """Rates (..., states) at x (..., states) and u (..., inputs)."""
    x, u = numpy.asarray(x, dtype=float), numpy.asarray(u, dtype=float)
    rates = _rates([*numpy.moveaxis(x, -1, 0), *numpy.moveaxis(u, -1, 0)])
    return numpy.stack(numpy.broadcast_arrays(x[..., 0], *rates)[1:], axis=-1)


def step(x, u=()):
    """The states DT later."""
    x = numpy.asarray(x, dtype=float)
    for _ in range(SUBSTEPS):
        rate = within(lambda state: derivative(state, u), x, DT / SUBSTEPS, *numpy.array(BOUNDS), numpy.clip)
        x = {rule}(rate, x, DT / SUBSTEPS, numpy.array(IS_POSITION))
    return {result}
''',
    "torch": '''
class Dynamics(torch.nn.Module):
    def forward(self, x, u):
        """Rates (..., states) at x (..., states) and u (..., inputs)."""
        rates = _rates([*x.unbind(-1), *u.unbind(-1)], x.new_tensor)
        return torch.stack(torch.broadcast_tensors(x[..., 0], *rates)[1:], dim=-1)

    def step(self, x, u):
        """The states DT later."""
        for _ in range(SUBSTEPS):
            rate = within(lambda state: self(state, u), x, DT / SUBSTEPS, *x.new_tensor(BOUNDS), torch.clip)
            x = {rule}(rate, x, DT / SUBSTEPS, x.new_tensor(IS_POSITION))
        return {result}
''',
    "sympy": """
EQUATIONS = dict(zip(STATES, _rates([sympy.Symbol(name) for name in STATES + INPUTS], sympy.Number)))
""",
}


def python_source(model: Model, library: str) -> str:
    """A module that needs only `library`: "numpy", "torch" or "sympy".

    SymPy could not hold a rigid chain multiplied out. Its `EQUATIONS` are then in the symbols that `STEPS` defines, as
    `sympy.cse` would give them.
    """
    is_stepwise = library == "sympy" and isinstance(model.mechanics, Chain)
    values = [f"v[{index}]" for index in range(len(model.signals.variables))]
    lines: list[str] = []
    for name, operands in model.program.steps:
        if name == "number":
            values.append(f"number({operands!r})")
            continue
        arguments = [values[index] for index in operands]
        if name in _SIGNS:
            text = _SIGNS[name].join(arguments)
        elif name == "Positive":
            text = arguments[0] if library == "sympy" else f"{library}.clip({arguments[0]}, {TINY}, None)"
        else:
            function = f"{library}.{name if library == 'sympy' else getattr(FUNCTIONS[name], library)}"
            text = f"{function}({', '.join(arguments[:2])})"
            for argument in arguments[2:]:
                text = f"{function}({text}, {argument})"
        values.append(f"t{len(lines)}")
        lines.append(f"    {values[-1]} = {f'_step({text})' if is_stepwise else text}\n")
    rule, is_numeric = RULES[model.stepping.rule], library != "sympy"
    is_turned, as_array = is_numeric and bool(model.rotations), "numpy.array" if library == "numpy" else "x.new_tensor"
    parts = [
        '"""Equations of motion, exported by eqlctl."""\n\n',
        "from math import inf\n",
        "from typing import Any\n" * is_numeric,
        f"\nimport {library}\n\nSTATES = {model.states!r}\nINPUTS = {model.inputs!r}\nANGLES = {model.angles!r}\n",
        f"DT = {model.dt!r}\nDELAY = {model.delay!r}\nHIDDEN = {model.hidden!r}\n",
        f"BOUNDS = {model.bound_rows.tolist()}  # the lowest states, and the highest\n",
        f"SUBSTEPS = {model.stepping.substeps}\nIS_POSITION = {model.is_position.tolist()}\n" * is_numeric,
        _STEPS * is_stepwise,
        "\n\ndef _rates(v, number=float):\n",
        *lines,
        f"    return [{', '.join(values[index] for index in model.program.outputs)}]\n\n",
        f"\n{inspect.getsource(rule)}\n\n{inspect.getsource(within)}\n" * is_numeric,
        f"\n{inspect.getsource(unit)}\n\nPARTNERS = {model.partners.tolist()}\n\n" * is_turned,
        _TEMPLATES[library].format(rule=rule.__name__, result=f"unit(x, {as_array}(PARTNERS))" if is_turned else "x"),
    ]
    return "".join(parts)
