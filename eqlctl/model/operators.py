"""The closed table of operators, and the one tree walk that evaluates them in any backend."""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import cache, reduce
from importlib import import_module
from typing import Any, Literal, NamedTuple

import sympy

from eqlctl.errors import EqlctlError, listing

Backend = Literal["numpy", "casadi", "torch"]


class Function(NamedTuple):
    """One function in SymPy, and its name in each backend. Those of arity 2 fold over further arguments."""

    sympy: Any
    numpy: str
    casadi: str
    torch: str
    arity: int = 1


FUNCTIONS = {
    "sin": Function(sympy.sin, "sin", "sin", "sin"),
    "cos": Function(sympy.cos, "cos", "cos", "cos"),
    "tan": Function(sympy.tan, "tan", "tan", "tan"),
    "atan": Function(sympy.atan, "arctan", "atan", "atan"),
    "tanh": Function(sympy.tanh, "tanh", "tanh", "tanh"),
    "exp": Function(sympy.exp, "exp", "exp", "exp"),
    "log": Function(sympy.log, "log", "log", "log"),
    "Abs": Function(sympy.Abs, "abs", "fabs", "abs"),
    "sign": Function(sympy.sign, "sign", "sign", "sign"),
    "Min": Function(sympy.Min, "minimum", "fmin", "minimum", 2),
    "Max": Function(sympy.Max, "maximum", "fmax", "maximum", 2),
}
ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {"Add": operator.add, "Mul": operator.mul, "Pow": operator.pow}
_NAMES = {entry.sympy: name for name, entry in FUNCTIONS.items()}
_NAMES |= {getattr(sympy, name): name for name in ARITHMETIC}


def operator_name(node: sympy.Expr) -> str:
    if node.func not in _NAMES:
        raise EqlctlError(f"{node.func.__name__} is not supported; use arithmetic and {listing(FUNCTIONS)}")
    return _NAMES[node.func]


@cache
def operations(backend: Backend) -> dict[str, Callable[..., Any]]:
    library = import_module(backend)
    return ARITHMETIC | {name: getattr(library, getattr(entry, backend)) for name, entry in FUNCTIONS.items()}


class Program:
    """Expressions flattened into steps. A subexpression that occurs twice is computed once."""

    def __init__(self, expressions: Sequence[sympy.Expr], variables: Sequence[str]) -> None:
        self._places = {sympy.Symbol(name): index for index, name in enumerate(variables)}
        self.steps: list[tuple[str, Any]] = []
        self.outputs = [self._place(expression) for expression in expressions]

    def _place(self, node: sympy.Expr) -> int:
        if node not in self._places:
            if node.is_number:
                self.steps.append(("number", int(node) if node.is_Integer else float(node)))
            else:
                self.steps.append((operator_name(node), [self._place(argument) for argument in node.args]))
            self._places[node] = len(self._places)
        return self._places[node]

    def run(self, table: Mapping[str, Callable[..., Any]], variables: Sequence[Any]) -> list[Any]:
        """The value of each expression. A constant one gives a Python number."""
        values = list(variables)
        for name, operands in self.steps:
            if name == "number":
                values.append(operands)
            elif len(operands) == 1:
                values.append(table[name](values[operands[0]]))
            else:
                values.append(reduce(table[name], [values[index] for index in operands]))
        return [values[index] for index in self.outputs]
