"""A formula set against data, and the fit of its constants on a Student-t likelihood with its scale unknown."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import Any, Protocol

import numpy as np

from eqlctl.arrays import Array
from eqlctl.learn.budget import Budget
from eqlctl.learn.expression import Columns, Formula, Monomial, Slot
from eqlctl.learn.expression.formula import LIBRARY
from eqlctl.learn.expression.prior import Prior
from eqlctl.learn.fit.solver import LevenbergMarquardt

ROUNDING = 1e-6  # of a signal's deviation: what single precision and a simulator's own integrator leave
DEGREES_OF_FREEDOM = 4.0  # up to a fifth of the samples may then be outliers, at little cost on clean data
STEPS, LEAST_STEPS = 15, 2  # of the solver; the latter are taken even when the work is spent
NEGLIGIBLE_GAIN = 0.1  # χ²
GIVEN_DAMPING = 1e-8  # given terms may be redundant, and must not drift on the error of their numerical slopes


@dataclass(frozen=True)
class Linear:
    """A problem to first order about one formula. Every row is weighted to unit variance.

    Attributes:
        residual: (rows,)
        jacobian: (terms, rows), in the order of `formula.terms`.
        effects: the rows (monomials, rows) that new terms of a slot would add to the Jacobian.
        moved: the attempt with these constants, given the share of a full step that leads to them.
        columns: the formula's values where the data lies.
        work: that of one row of `effects`.
    """

    residual: Array
    jacobian: Array
    effects: Callable[[Slot, Sequence[Monomial]], Array]
    moved: Callable[[Formula, Array, float], "Attempt | None"]
    columns: Columns
    work: float


class Attempt(Protocol):
    formula: Formula

    @property
    def residual(self) -> Array:
        """(channels, samples); each channel has its own scale."""

    def linearise(self, weights: Array) -> Linear: ...


class Problem(Protocol):
    @property
    def floors(self) -> Array:
        """(channels,): a residual below this is rounding error."""

    @property
    def evidence(self) -> float:
        """How many independent samples the data is worth."""

    @property
    def least_scale(self) -> float:
        """Of the mean absolute residual. Above 0, a quiet majority cannot make outliers of all that moves."""

    @property
    def resolution(self) -> float:
        """How many times sharper a switch it can see than samples alone can."""

    @property
    def prior(self) -> Prior: ...

    @property
    def budget(self) -> Budget: ...

    def attempt(self, formula: Formula, near: Attempt | None = None) -> Attempt | None:
        """None if the formula has a pole or is not finite on the data. `near` may help to start."""


class Fit:
    """An attempt and its robust loss.

    Attributes:
        scales: (channels,) the size of a typical residual.
        loss: twice the negative log-likelihood per sample, which is log(variance) plus a constant.
        is_at_floor: whether nothing is left to explain.
    """

    def __init__(self, problem: Any, attempt: Any) -> None:
        self.problem, self.attempt, self.formula = problem, attempt, attempt.formula
        nu, squares, floor = DEGREES_OF_FREEDOM, attempt.residual**2, problem.floors[:, None] ** 2
        least = (problem.least_scale * np.abs(attempt.residual).mean(axis=1, keepdims=True)) ** 2
        middle = squares.shape[1] // 2
        # Expectation–maximisation, from the scale that a Student-t with this median would have.
        variance = np.maximum(1.8 * np.partition(squares, middle, axis=1)[:, middle, None], least) + floor
        for _ in range(4):
            trust = (nu + 1) / (nu + squares / variance)
            variance = np.maximum((trust * squares).mean(axis=1, keepdims=True), least) + floor
        self.weights, self.scales = np.sqrt(trust / variance), np.sqrt(variance[:, 0])
        self.is_at_floor = bool((self.scales < 2 * problem.floors).all())
        tails = (nu + 1) * np.log1p(squares / (nu * variance)).mean()
        self.loss = float((np.log(variance) + floor / variance).mean() + tails)
        self.loss += self.formula.belief.cost() / problem.evidence if self.formula.belief else 0

    @cached_property
    def linear(self) -> Linear:
        return self.attempt.linearise(self.weights)

    @cached_property
    def cost(self) -> float:
        return self.problem.prior.cost(self.formula)

    @property
    def score(self) -> float:
        """In χ² units; lower is better."""
        return self.problem.evidence * self.loss + self.cost

    @property
    def inflation(self) -> float:
        """The variance of a constant over what the weighted rows alone would give."""
        # Reweighting overstates a Student-t's information by this ratio.
        return (DEGREES_OF_FREEDOM + 3) / (DEGREES_OF_FREEDOM + 1) * self.weights.size / self.problem.evidence

    @cached_property
    def covariance(self) -> Array:
        """Of the constants, in the order of `formula.terms`. One that the data cannot see gets a vast variance."""
        gram = self.normal_equations()[0]
        if belief := self.formula.belief:
            gram[: len(belief.free), : len(belief.free)] += self.inflation * belief.expansion()[1]
        norms = np.sqrt(np.diag(gram)) + 1e-100
        values, vectors = np.linalg.eigh(np.nan_to_num(gram / norms / norms[:, None]))
        root = vectors / np.sqrt(values.clip(1e-14)) / norms[:, None]
        return self.inflation * root @ root.T

    def normal_equations(self) -> tuple[Array, Array]:
        jacobian = self.linear.jacobian
        return jacobian @ jacobian.T, jacobian @ self.linear.residual

    def moved(self, step: Array, share: float) -> "Fit | None":
        formula = self.formula.with_constants((step + self.formula.constants).tolist())
        moved = measure(self.problem, self.linear.moved(self.linear.columns.levelled(formula), step, share))
        has_shape = any(
            slot.role == "argument" and formula.origins.get(slot.key) == LIBRARY for slot, _ in formula.terms
        )
        return moved._projected() if moved and has_shape else moved

    def _projected(self) -> "Fit":
        """With the outer constants solved for, since a shape and its own slope lie along a narrow, bent valley."""
        is_outer = np.array([slot.role != "argument" for slot, _ in self.formula.terms])
        step, jacobian = np.zeros(len(is_outer)), self.linear.jacobian[is_outer]
        if not np.isfinite(jacobian).all():
            return self
        norms = np.linalg.norm(jacobian, axis=1) + 1e-150
        step[is_outer] = np.linalg.lstsq(jacobian.T / norms, self.linear.residual)[0] / norms
        formula = self.formula.with_constants((step + self.formula.constants).tolist())
        solved = measure(self.problem, self.linear.moved(formula, step, 1.0))
        return solved if solved and solved.loss < self.loss else self

    def mixed(self, other: "Fit", taken: Any) -> "Fit":
        return other if taken else self


def measure(problem: Problem, attempt: Attempt | None) -> Fit | None:
    """The loss of an attempt as it stands. What is not finite has no loss, so it never wins."""
    fit = Fit(problem, attempt) if attempt else None
    return fit if fit and np.isfinite(fit.loss) else None


def fit_constants(problem: Problem, formula: Formula, near: Fit | None = None, steps: int = STEPS) -> Fit | None:
    fit = measure(problem, problem.attempt(formula, near.attempt if near else None))
    solver = LevenbergMarquardt(least=GIVEN_DAMPING) if formula.form.has_given_terms else LevenbergMarquardt()
    solver = LevenbergMarquardt(solve=_believing_step) if formula.belief else solver
    tolerance, budget, taken = NEGLIGIBLE_GAIN / problem.evidence, problem.budget, count()
    return fit and solver.minimise(
        fit, steps, tolerance, lambda _: budget.allows() if next(taken) >= LEAST_STEPS else not budget.is_out_of_time()
    )


def _believing_step(fit: Fit, gram: Array, gradient: Array, norms: Array) -> Array:
    """The data enters to first order and the belief whole, so that no step leaves what that allows."""
    return fit.formula.belief.step(gram * np.outer(norms, norms) / fit.inflation, gradient * norms / fit.inflation)


def refitted(fit: Fit, steps: int = STEPS, **changes: Any) -> Fit | None:
    """The same terms, on the same problem but for these changes."""
    return fit_constants(replace(fit.problem, **changes), fit.formula, fit, steps)
