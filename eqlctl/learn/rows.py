"""Fitting outputs row by row: a plain table, or rates seen through windows (the weak form)."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from eqlctl.arrays import Array
from eqlctl.learn.fitting import Attempt, Linear
from eqlctl.learn.formula import Formula, Monomial, Slot, variable
from eqlctl.learn.values import Columns

ROUNDING = 1e-6
NEARBY_POLE_COST, UNUSUAL_FORCE_COST = 25.0, 15.0


class Probes:
    """Points at which denominators are checked: the data with each angle anywhere, and twice as wide."""

    def __init__(self, points: Array, angles: Sequence[int], inputs: Sequence[int] = ()) -> None:
        self._inputs = set(map(variable, inputs))
        rng = np.random.default_rng(0)
        self._inside = points[:, rng.integers(points.shape[1], size=256)]
        self._inside[angles] = rng.uniform(-np.pi, np.pi, self._inside[angles].shape)
        low, high = points.min(axis=1, keepdims=True), points.max(axis=1, keepdims=True)
        self._around = (low + high) / 2 + (high - low) * rng.uniform(-1, 1, (len(points), 512))
        self._around[angles] = rng.uniform(-np.pi, np.pi, self._around[angles].shape)

    def admit(self, formula: Formula) -> bool:
        return not _divides(formula) or Columns(formula, self._inside).clears_poles()

    def suspicion(self, formula: Formula) -> float:
        """More evidence is needed for a pole near the data, a curved input, or a joint force that is a product."""
        has_pole = _divides(formula) and not Columns(formula, self._around).clears_poles()
        powers = [(slot, sum(factor in self._inputs for factor in monomial)) for slot, monomial in formula.terms]
        curved = sum(power > (slot.role in ("numerator", "force")) for slot, power in powers)
        mixed = sum(slot.role == "force" and len(monomial) > 1 for slot, monomial in formula.terms)
        return NEARBY_POLE_COST * has_pole + UNUSUAL_FORCE_COST * (curved + 2 * mixed)


def _divides(formula: Formula) -> bool:
    return any(
        slot.role == "mass" or (slot.role == "denominator" and any(formula.sums[slot])) for slot in formula.outer_slots
    )


class RowProblem:
    """Minimise `window @ (targets - formula(points))`.

    Args:
        points: (variables, n). targets: (outputs, n).
        window: sparse (rows, n), or None to take each point alone.
        precision: the share of a target's deviation below which nothing is worth explaining.
    """

    def __init__(
        self,
        points: Array,
        targets: Array,
        probes: Probes,
        *,
        evidence: float,
        window: Any = None,
        precision: float = ROUNDING,
    ) -> None:
        self.points, self.targets, self.probes = points, targets, probes
        self.evidence, self.window, self.precision = evidence, window, precision
        self.floors = precision * np.maximum(targets.std(axis=1), 1e-6 * np.abs(targets).max(axis=1)) + 1e-100

    def smooth(self, values: Array) -> Array:
        """(..., n) → (..., rows)"""
        if self.window is None:
            return values
        flat = values.reshape(-1, values.shape[-1])
        return (self.window @ flat.T).T.reshape(*values.shape[:-1], self.window.shape[0])

    def attempt(self, formula: Formula, near: Attempt | None = None) -> "RowAttempt | None":
        columns = Columns(formula, self.points)
        if _divides(formula) and not (columns.clears_poles() and self.probes.admit(formula)):
            return None
        return RowAttempt(self, formula, columns, self.smooth(self.targets - columns.predictions))

    def suspicion(self, formula: Formula) -> float:
        return self.probes.suspicion(formula)


@dataclass
class RowAttempt:
    problem: RowProblem
    formula: Formula
    columns: Columns
    residual: Array

    def linearise(self, weights: Array) -> Linear:
        # The closures must not hold `self`, or every fit would wait for the cycle collector.
        problem, formula, columns = self.problem, self.formula, self.columns

        def weigh(changes: Array) -> Array:
            return (problem.smooth(changes) * weights).reshape(len(changes), weights.size)

        def effects(slot: Slot, monomials: Sequence[Monomial]) -> Array:
            return weigh(columns.effects(slot, monomials))

        by_slot = [
            columns.effects(slot, [monomial for _, monomial in terms])
            for slot, terms in groupby(formula.terms, key=lambda term: term[0])
        ]
        return Linear(
            residual=(self.residual * weights).ravel(),
            jacobian=weigh(np.concatenate([np.empty((0, *problem.targets.shape)), *by_slot])),
            effects=effects,
            moved=lambda step, _: problem.attempt(formula.moved(step)),
            columns=columns,
        )
