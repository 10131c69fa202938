"""The closed table of operators, and the one tree walk that evaluates them in any backend."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial, reduce
from importlib import import_module
from typing import Any, Literal, NamedTuple

import sympy

from eqlctl.errors import EqlctlError, listing
from eqlctl.model.mechanics import eliminate
from eqlctl.model.named import NAMED, Named

Backend = Literal["numpy", "casadi", "torch"]

TINY = 1e-30  # what a root or a logarithm takes in place of anything less, so that it stays finite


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
_NAMES |= {getattr(sympy, name): name for name in ARITHMETIC} | {each: name for name, each in NAMED.items()}
CALLS = [*FUNCTIONS, *NAMED]
SYMPY_OPERATIONS: dict[str, Callable[..., Any]] = {name: entry.sympy for name, entry in FUNCTIONS.items()}
SYMPY_OPERATIONS |= NAMED | {"Positive": lambda z: z, "power": operator.pow}


def operator_name(node: sympy.Expr) -> str:
    if node.func not in _NAMES:
        raise EqlctlError(f"{node.func.__name__} is not supported; use arithmetic and {listing(CALLS)}")
    return _NAMES[node.func]


@cache
def operations(backend: Backend) -> dict[str, Callable[..., Any]]:
    library = import_module(backend)
    table: dict[str, Callable[..., Any]] = ARITHMETIC | {"Sub": operator.sub, "Div": operator.truediv}
    table |= {name: getattr(library, getattr(entry, backend)) for name, entry in FUNCTIONS.items()}
    table["Positive"] = lambda z: library.fmax(z, TINY) if backend == "casadi" else library.clip(z, TINY, None)
    table["power"] = lambda z, p: (z if _is_whole(p) else table["Positive"](z)) ** p
    return table | {name: partial(function.compute, table) for name, function in NAMED.items()}


def _is_whole(exponent: Any) -> bool:
    return isinstance(exponent, int | float | sympy.Number) and float(exponent).is_integer()


class Program:
    """Expressions flattened into steps. A subexpression that occurs twice is computed once."""

    def __init__(self, expressions: Sequence[sympy.Expr], variables: Sequence[str]) -> None:
        self._places = {sympy.Symbol(name): index for index, name in enumerate(variables)}
        self.steps: list[tuple[str, Any]] = []
        self._count = len(variables)
        self.outputs = [self._place(expression) for expression in expressions]

    def solve(self, matrix: Sequence[Sequence[sympy.Expr]], right: Sequence[sympy.Expr]) -> list[int]:
        """Add the steps that solve a symmetric linear system, and give the places of its solution."""
        rows = [[_Traced(self, self._place(entry)) for entry in row] for row in [*matrix, right]]
        return [entry.place for entry in eliminate(rows[:-1], rows[-1])[0]]

    def append(self, name: str, operands: Any) -> int:
        self.steps.append((name, operands))
        return self._count + len(self.steps) - 1

    def _place(self, node: sympy.Expr) -> int:
        if node not in self._places:
            if node.is_number:
                self._places[node] = self.append("number", int(node) if node.is_Integer else float(node))
            elif isinstance(node, Named):
                self._places[node] = self._place(node.written_out())
            else:
                operands = [self._place(each) for each in node.args]
                if isinstance(node, sympy.log) or (node.is_Pow and not _is_whole(node.exp)):
                    operands[0] = self.append("Positive", operands[:1])
                self._places[node] = self.append(operator_name(node), operands)
        return self._places[node]

    def run(self, table: Mapping[str, Callable[..., Any]], variables: Iterable[Any]) -> list[Any]:
        """The value of each expression. A constant one is a Python number, unless the table converts "number"."""
        values = list(variables)
        for name, operands in self.steps:
            if name == "number":
                values.append(table["number"](operands) if "number" in table else operands)
            elif len(operands) == 1:
                values.append(table[name](values[operands[0]]))
            else:
                values.append(reduce(table[name], [values[index] for index in operands]))
        return [values[index] for index in self.outputs]


@dataclass(frozen=True)
class _Traced:
    """A value of a program. Arithmetic on it adds steps."""

    program: Program
    place: int

    def __sub__(self, other: "_Traced") -> "_Traced":
        return _Traced(self.program, self.program.append("Sub", [self.place, other.place]))

    def __mul__(self, other: "_Traced") -> "_Traced":
        return _Traced(self.program, self.program.append("Mul", [self.place, other.place]))

    def __truediv__(self, other: "_Traced") -> "_Traced":
        return _Traced(self.program, self.program.append("Div", [self.place, other.place]))
