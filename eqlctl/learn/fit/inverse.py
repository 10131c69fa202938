"""Fitting a rigid chain's inverse dynamics: the inputs that the logged motion needs, against the logged ones.

No step is simulated, so this also suits a stiff and sticky arm, and one that moved under feedback.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from eqlctl.arrays import Array
from eqlctl.learn.budget import Budget
from eqlctl.learn.expression import Columns, Formula, Monomial, Slot
from eqlctl.learn.expression.chain import RigidChain
from eqlctl.learn.expression.prior import Prior
from eqlctl.learn.fit.problem import ROUNDING, Attempt, Linear
from eqlctl.learn.fit.rows import RowProblem
from eqlctl.learn.fit.weak import LEAST_SCALE, WeakForm
from eqlctl.learn.prepare.dataset import Dataset
from eqlctl.learn.prepare.plain import MOST_ROWS

LINK_WORK = 400  # array entries for each link and sample


@dataclass(frozen=True, eq=False)
class InverseProblem:
    """On the weak form's windows. `rates` are the joints' columns, and `sizes` the deviations of their inputs."""

    dataset: Dataset
    mask: Array
    rates: Sequence[int]
    sizes: Array
    budget: Budget
    most_steps: int = MOST_ROWS
    precision: float = ROUNDING
    free_starts = False
    least_scale = LEAST_SCALE
    resolution = 1.0

    @cached_property
    def rows(self) -> RowProblem:
        return WeakForm(self.dataset, self.budget).problem(list(self.rates), self.mask, self.most_steps)

    @cached_property
    def floors(self) -> Array:
        return max(self.precision, self.rows.precision) * self.sizes

    @property
    def evidence(self) -> float:
        return self.rows.evidence

    @property
    def prior(self) -> Prior:
        return self.dataset.prior

    def attempt(self, formula: Formula, near: Attempt | None = None) -> "InverseAttempt":
        form, columns = formula.form, Columns(formula, self.rows.points)
        assert isinstance(form, RigidChain)
        self.budget.spend(LINK_WORK * self.rows.targets.size, LINK_WORK * len(self.rates))
        given = np.array(form.forces(columns))
        return InverseAttempt(self, formula, columns, self.rows.smooth(form.needed(columns, self.rows.targets) - given))


@dataclass
class InverseAttempt:
    problem: InverseProblem
    formula: Formula
    columns: Columns
    residual: Array

    def linearise(self, weights: Array) -> Linear:
        problem, columns, form, rows = self.problem, self.columns, self.formula.form, self.problem.rows
        assert isinstance(form, RigidChain)
        problem.budget.spend(10 * LINK_WORK * rows.targets.size)
        own = np.eye(len(problem.rates))[..., None]
        adjoints = columns.adjoints({Slot("force", rate): each for rate, each in zip(problem.rates, own)})
        adjoints |= form.by_parameters(columns)

        def weigh(changes: Array) -> Array:
            return (rows.smooth(changes) * weights).reshape(len(changes), weights.size)

        def effects(slot: Slot, monomials: Sequence[Monomial]) -> Array:
            return weigh(np.array([columns.effect(adjoints, slot, monomial) for monomial in monomials]))

        links = [slot.key for slot, _ in self.formula.terms if slot.role == "link"]
        forces = (effects(slot, [monomial]) for slot, monomial in self.formula.terms[len(links) :])
        return Linear(
            residual=(self.residual * weights).ravel(),
            jacobian=np.vstack([weigh(-form.slopes(columns, rows.targets)[links]), *forces]),
            effects=effects,
            moved=lambda formula, *_: problem.attempt(formula),
            columns=columns,
            work=10 * rows.targets.size,
        )
