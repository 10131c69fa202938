"""Functions that are printed and saved by name, and computed from the plain operators."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import sympy

Table = Mapping[str, Callable[..., Any]]

_NUMPY: Table = {"tanh": np.tanh, "tan": np.tan, "atan": np.arctan, "Min": np.minimum, "Max": np.maximum}
_SYMPY: Table = {name: partial(getattr(sympy, name), evaluate=False) for name in _NUMPY}


class Named(sympy.Function):
    """SymPy can evaluate, differentiate and lambdify it. `.rewrite(sympy.Min)` writes it out."""

    arity = 1

    @staticmethod
    def compute(f: Table, *arguments: Any) -> Any:
        raise NotImplementedError

    @classmethod
    def _imp_(cls, *arguments: Any) -> Any:
        return cls.compute(_NUMPY, *arguments)

    @classmethod
    def eval(cls, *arguments: sympy.Expr) -> sympy.Expr | None:
        is_number = all(each.is_comparable for each in arguments)
        return sympy.Float(cls._imp_(*map(float, arguments))) if is_number else None

    def written_out(self) -> sympy.Expr:
        return self.compute(_SYMPY, *self.args)

    def _eval_rewrite(self, rule: Any, args: Any, **hints: Any) -> sympy.Expr:
        return self.compute(_SYMPY, *args)

    def _eval_derivative(self, symbol: sympy.Symbol) -> sympy.Expr:
        return self.written_out().diff(symbol)


class logistic(Named):
    """1 / (1 + exp(-z))"""

    @staticmethod
    def compute(f: Table, *arguments: Any) -> Any:
        return (1 + f["tanh"](arguments[0] / 2)) / 2  # which cannot overflow


class clip(Named):
    """clip(z, low, high)"""

    arity = 3

    @staticmethod
    def compute(f: Table, *arguments: Any) -> Any:
        z, low, high = arguments
        return f["Max"](low, f["Min"](high, z))


class deadzone(Named):
    """deadzone(z, width) = z - clip(z, -width, width)"""

    arity = 2

    @staticmethod
    def compute(f: Table, *arguments: Any) -> Any:
        z, width = arguments
        return z - clip.compute(f, z, -width, width)


class wrap(Named):
    """The same direction within ±π."""

    @staticmethod
    def compute(f: Table, *arguments: Any) -> Any:
        return 2 * f["atan"](f["tan"](arguments[0] / 2))


NAMED: dict[str, type[Named]] = {each.__name__: each for each in (logistic, clip, deadzone, wrap)}
