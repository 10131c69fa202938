"""SymPy functions that stand for expressions too long to write out."""

from collections.abc import Callable
from functools import cache
from typing import Any

import casadi as ca
import numpy as np
import sympy


def opaque(name: str, build: Callable[[], ca.Function]) -> Any:
    """A function that SymPy can evaluate, differentiate and lambdify. `build` gives it as a vector → a number."""
    build = cache(build)

    @cache
    def slope(place: int) -> Any:
        def built() -> ca.Function:
            given = build().sx_in(0)
            return ca.Function("slope", [given], [ca.gradient(build()(given), given)[place]])

        return opaque(f"{name}_{place + 1}", built)

    def compute(*arguments: Any) -> Any:
        columns = np.array(np.broadcast_arrays(*arguments), dtype=float)
        return build()(columns.reshape(len(columns), -1)).full().reshape(columns.shape[1:])[()]

    def evaluated(_: Any, *arguments: sympy.Expr) -> sympy.Expr | None:
        return sympy.Float(compute(*map(float, arguments))) if all(each.is_number for each in arguments) else None

    members = {
        "_imp_": staticmethod(compute),
        "eval": classmethod(evaluated),
        "fdiff": lambda self, argindex=1: slope(argindex - 1)(*self.args),
    }
    return type(sympy.Function)(name, (sympy.Function,), members)
