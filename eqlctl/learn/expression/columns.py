"""A formula on data, and in SymPy."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import sympy

from eqlctl.arrays import Array
from eqlctl.learn.expression.formula import Formula
from eqlctl.learn.expression.terms import Factor, Monomial, Polynomial, Slot, Term
from eqlctl.learn.expression.values import NUDGE, Values
from eqlctl.model.factors import KINDS
from eqlctl.model.operators import SYMPY_OPERATIONS, operations

LEVEL_ROWS = 100
SIMPLE = 6  # the denominator of every simple fraction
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
        if slot in self._adjoints and slot.role == "argument":
            return np.array([self.effect(self._adjoints, slot, monomial) for monomial in monomials])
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

    def levelled(self, moved: Formula) -> Formula:
        """A step of the constants, bent so that a term such as a·exp(kx) keeps the size that the slopes predicted."""
        factors = {f for _, m in self.formula.terms for f in m if f.is_of_unit and KINDS[f.kind].scales}
        rows = slice(None, None, 1 + self.variables.shape[1] // LEVEL_ROWS)
        changes: dict[Term, float] = {}
        for factor in sorted(factors):
            old, new = self.monomial((factor,))[rows], Columns(moved, self.variables[:, rows]).monomial((factor,))
            weights = (old / np.abs(old).max()) ** 2
            growth = float(weights @ np.nan_to_num(np.log(new / old), neginf=0, posinf=0) / weights.sum())
            for slot, monomial in (term for term in self.formula.terms if factor in term[1]):
                constant = changes.get((slot, monomial), moved.sums[slot][monomial])
                changes[slot, monomial] = float((constant + self.sums[slot][monomial] * growth) * np.exp(-growth))
        return moved.changed(changes) if changes else moved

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
        super().__init__(formula.sums, [sympy.Symbol(name) for name in names], SYMPY_OPERATIONS, sympy.S.One)
        self.formula = formula

    def outputs(self) -> list[sympy.Expr]:
        return self.formula.form.outputs(self)

    def shapes(self, factor: Factor) -> list[Any]:
        """An exponent that is a simple fraction is written as one."""
        shapes = super().shapes(factor)
        if KINDS[factor.kind].has_exponent and isinstance(shapes[0], float) and (SIMPLE * shapes[0]).is_integer():
            return [sympy.Rational(round(SIMPLE * shapes[0]), SIMPLE)]
        return shapes

    def weighted(self, polynomial: Polynomial) -> Any:
        exact = {
            m: int(c) if isinstance(c, float) and c.is_integer() and abs(c) < 1e6 else c for m, c in polynomial.items()
        }
        return sympy.Add(*(constant * self.monomial(monomial) for monomial, constant in exact.items()))
