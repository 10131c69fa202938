"""The closed table of operators, and the one tree walk that evaluates them in any backend."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial, reduce
from importlib import import_module
from typing import Any, Literal, NamedTuple

import sympy

from eqlctl.errors import EqlctlError, listing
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
        self.variables, self._traced = len(variables), dict[tuple[str, Any], int]()
        self.outputs = [self._place(expression) for expression in expressions]

    def trace(self, expression: sympy.Expr) -> Any:
        """Its value, as a float or as one on which arithmetic adds steps."""
        return float(expression) if expression.is_number else _Traced(self, self._place(expression))

    def give(self, values: Iterable[Any]) -> None:
        """Make these traced values the outputs, and drop each step that they do not need."""
        outputs, count = [self.place_of(value) for value in values], self.variables
        needed = set(outputs)
        for place in reversed(range(count, count + len(self.steps))):
            name, operands = self.steps[place - count]
            needed.update(operands if place in needed and name != "number" else ())
        moved = {old: new for new, old in enumerate(sorted(needed.union(range(count))))}
        steps = (self.steps[place - count] for place in moved if place >= count)
        self.steps = [(name, each if name == "number" else [moved[place] for place in each]) for name, each in steps]
        self.outputs, self._places, self._traced = [moved[place] for place in outputs], {}, {}

    def place_of(self, value: Any) -> int:
        return value.place if isinstance(value, _Traced) else self._once("number", float(value))

    def applied(self, name: str, *operands: Any) -> "_Traced":
        return _Traced(self, self._once(name, tuple(map(self.place_of, operands))))

    def _once(self, name: str, operands: Any) -> int:
        if (name, operands) not in self._traced:
            self._traced[name, operands] = self.append(name, operands)
        return self._traced[name, operands]

    def append(self, name: str, operands: Any) -> int:
        self.steps.append((name, operands))
        return self.variables + len(self.steps) - 1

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


@dataclass(frozen=True, eq=False)
class _Traced:
    """A value of a program. Arithmetic on it adds steps, unless a 0 or a 1 makes that needless."""

    program: Program
    place: int

    def __add__(self, other: Any) -> Any:
        return self if other == 0 else self.program.applied("Add", self, other)

    def __sub__(self, other: Any) -> Any:
        return self if other == 0 else self.program.applied("Sub", self, other)

    def __rsub__(self, other: Any) -> Any:
        return self.program.applied("Sub", other, self)

    def __neg__(self) -> Any:
        return 0 - self

    def __mul__(self, other: Any) -> Any:
        return 0.0 if other == 0 else self if other == 1 else self.program.applied("Mul", self, other)

    def __truediv__(self, other: Any) -> Any:
        return self.program.applied("Div", self, other)

    def __rtruediv__(self, other: Any) -> Any:
        return 0.0 if other == 0 else self.program.applied("Div", other, self)

    __radd__, __rmul__ = __add__, __mul__


TRACED = {name: partial(lambda name, value: value.program.applied(name, value), name) for name in ("sin", "cos")}
