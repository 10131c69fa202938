"""Fitting outputs row by row: a plain table, or rates seen through windows (the weak form)."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from eqlctl.arrays import Array
from eqlctl.learn.budget import Budget
from eqlctl.learn.expression import Columns, Formula
from eqlctl.learn.expression.prior import Prior
from eqlctl.learn.fit.problem import ROUNDING, Attempt, Linear


@dataclass(frozen=True, eq=False)
class RowProblem:
    """Minimise `window @ (targets - formula(points))`.

    Attributes:
        points: (variables, n). targets: (outputs, n).
        window: sparse (rows, n), or None to take each point alone.
        precision: the share of a target's deviation below which nothing is worth explaining.
    """

    points: Array
    targets: Array
    prior: Prior
    evidence: float
    window: Any = None
    precision: float = ROUNDING
    least_scale: float = 0.0
    budget: Budget = field(default_factory=Budget)
    resolution = 1.0

    @cached_property
    def floors(self) -> Array:
        spread = np.maximum(self.targets.std(axis=1), ROUNDING * np.abs(self.targets).max(axis=1))
        return self.precision * spread + 1e-100

    def smooth(self, values: Array) -> Array:
        """(..., n) → (..., rows)"""
        if self.window is None:
            return values
        flat = values.reshape(-1, values.shape[-1])
        return (self.window @ flat.T).T.reshape(*values.shape[:-1], self.window.shape[0])

    def residual(self, formula: Formula) -> Array:
        return self.smooth(self.targets - Columns(formula, self.points).predictions)

    def attempt(self, formula: Formula, near: Attempt | None = None) -> "RowAttempt | None":
        columns, calls = Columns(formula, self.points), 4 * len(self.targets) * (len(formula.terms) + 10)
        self.budget.spend(calls * self.points.shape[1], 5 * calls)
        if not (columns.clears_poles() and self.prior.admits(formula)):
            return None
        return RowAttempt(self, formula, columns, self.smooth(self.targets - columns.predictions))


@dataclass
class RowAttempt:
    problem: RowProblem
    formula: Formula
    columns: Columns
    residual: Array

    def linearise(self, weights: Array) -> Linear:
        # The closures must not hold `self`, or every fit would wait for the cycle collector.
        problem, columns = self.problem, self.columns

        def weigh(changes: Array) -> Array:
            return (problem.smooth(changes) * weights).reshape(len(changes), weights.size)

        return Linear(
            residual=(self.residual * weights).ravel(),
            jacobian=weigh(columns.jacobian()),
            effects=lambda slot, monomials: weigh(columns.effects(slot, monomials)),
            moved=lambda formula, *_: problem.attempt(formula),
            columns=columns,
            work=10 * problem.targets.size * len(problem.targets),
        )
