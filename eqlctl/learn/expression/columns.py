"""A formula on data, and in SymPy."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import sympy

from eqlctl.arrays import Array
from eqlctl.learn.expression.formula import Formula
from eqlctl.learn.expression.terms import Monomial, Polynomial, Slot
from eqlctl.learn.expression.values import Values
from eqlctl.model.operators import FUNCTIONS, operations

NUDGE = 1e-7  # of a value: near the root of the machine's precision, as a forward difference wants
POLE_CLEARANCE = 1e-3  # of a divisor's mean


class Columns(Values):
    """A formula on `points` (variables, n), with the derivatives that fitting needs."""

    def __init__(self, formula: Formula, points: Array) -> None:
        super().__init__(formula.sums, points, operations("numpy"), np.ones(points.shape[1]))
        self.formula = formula

    @cached_property
    def predictions(self) -> Array:
        """(outputs, n)"""
        return np.array(self.formula.form.outputs(self))

    def weighted(self, polynomial: Polynomial) -> Array:
        return np.fromiter(polynomial.values(), float) @ self.stacked(list(polynomial))

    def effects(self, slot: Slot, monomials: Sequence[Monomial]) -> Array:
        """(monomials, outputs, n): how the outputs change with the constant of each monomial in `slot`."""
        if slot in self._adjoints:
            return self.stacked(monomials)[:, None, :] * self._adjoints[slot]
        effects = self.formula.form.effects(self, slot, monomials, self.predictions)
        return np.array([self._nudged(slot, monomial) for monomial in monomials]) if effects is None else effects

    def jacobian(self) -> Array:
        """(terms, outputs, n): the effects of the formula's own terms."""
        by_slot: dict[Slot, list[Monomial]] = {}
        for slot, monomial in self.formula.terms:
            by_slot.setdefault(slot, []).append(monomial)
        return np.concatenate([np.empty((0, *self.predictions.shape)), *map(self.effects, by_slot, by_slot.values())])

    def clears_poles(self, clearance: float = POLE_CLEARANCE) -> bool:
        """Whether every denominator stays well above zero on these points, or the mass matrix positive definite."""
        return all(each.min() > clearance * each.mean() > 0 for each in self.formula.form.divisors(self))

    @cached_property
    def _adjoints(self) -> dict[Slot, Array]:
        return self.adjoints(self.formula.form.seeds(self, self.predictions))

    def _nudged(self, slot: Slot, monomial: Monomial) -> Array:
        constant = self.sums[slot].get(monomial, 0.0)
        step = NUDGE * (abs(constant) or 1 / (np.abs(self.monomial(monomial)).max() + 1e-300))
        nudged = self.formula.changed({(slot, monomial): constant + step})
        return (Columns(nudged, self.variables).predictions - self.predictions) / step


class Symbols(Values):
    """A formula in SymPy, over variables with these names."""

    def __init__(self, formula: Formula, names: Sequence[str]) -> None:
        table = {name: entry.sympy for name, entry in FUNCTIONS.items()}
        super().__init__(formula.sums, [sympy.Symbol(name) for name in names], table, sympy.S.One)
        self.formula = formula

    def outputs(self) -> list[sympy.Expr]:
        return self.formula.form.outputs(self)

    def weighted(self, polynomial: Polynomial) -> Any:
        exact = {
            m: int(c) if isinstance(c, float) and c.is_integer() and abs(c) < 1e6 else c for m, c in polynomial.items()
        }
        return sympy.Add(*(constant * self.monomial(monomial) for monomial, constant in exact.items()))
