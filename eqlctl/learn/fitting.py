"""Fitting a formula's constants: Levenberg–Marquardt on a Student-t likelihood with its scale unknown."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from eqlctl.arrays import Array
from eqlctl.learn.formula import Formula, Monomial, Slot
from eqlctl.learn.values import Columns

# With 4 degrees of freedom up to a fifth of the samples may be outliers, at little cost on clean data.
DEGREES_OF_FREEDOM = 4.0


@dataclass(frozen=True)
class Linear:
    """A problem to first order about one formula. Every row is weighted to unit variance.

    Attributes:
        residual: (rows,)
        jacobian: (terms, rows), in the order of `formula.terms`.
        effects: the rows (monomials, rows) that new terms of a slot would add to the Jacobian.
        moved: the attempt that a step in the constants leads to, given the share of a full step that it is.
        columns: the formula's values where the data lies.
    """

    residual: Array
    jacobian: Array
    effects: Callable[[Slot, Sequence[Monomial]], Array]
    moved: Callable[[Array, float], "Attempt | None"]
    columns: Columns


class Attempt(Protocol):
    """A formula set against data."""

    formula: Formula
    residual: Array  # (channels, samples); each channel has its own scale

    def linearise(self, weights: Array) -> Linear: ...


class Problem(Protocol):
    floors: Array  # (channels,): a residual below this is rounding error
    evidence: float  # how many independent samples the data is worth

    def attempt(self, formula: Formula, near: Attempt | None = None) -> Attempt | None:
        """None if the formula has a pole or is not finite on the data. `near` may help to start."""

    def suspicion(self, formula: Formula) -> float:
        """Extra cost for a formula that fits but is unlikely to hold outside the data."""


class Fit:
    """An attempt and its robust loss.

    Attributes:
        scales: (channels,) the size of a typical residual.
        misfit: twice the negative log-likelihood per sample, which is log(variance) plus a constant.
    """

    def __init__(self, attempt: Attempt, floors: Array) -> None:
        self.attempt, self.formula = attempt, attempt.formula
        nu, squares, least = DEGREES_OF_FREEDOM, attempt.residual**2, floors[:, None] ** 2
        middle = squares.shape[1] // 2
        variance = 1.8 * np.partition(squares, middle, axis=1)[:, middle, None] + least
        for _ in range(4):
            trust = (nu + 1) / (nu + squares / variance)
            variance = (trust * squares).sum(axis=1, keepdims=True) / squares.shape[1] + least
        self._weights = np.sqrt(trust / variance)
        self.scales = np.sqrt(variance[:, 0])
        self.is_exact = bool((variance < 4 * least).all())
        tails = (nu + 1) * np.log1p(squares / (nu * variance)).mean()
        self.misfit = float((np.log(variance) + least / variance).mean() + tails)

    @cached_property
    def linear(self) -> Linear:
        return self.attempt.linearise(self._weights)

    def standard_errors(self, inflation: float = 1.0) -> Array:
        """One for each of `formula.terms`, with variances multiplied by `inflation`."""
        gram, norms = _scaled_gram(self.linear.jacobian)
        inverse = np.linalg.inv(gram + 1e-14 * np.eye(len(gram)))
        # Reweighting overstates a Student-t's information by this ratio.
        efficiency = (DEGREES_OF_FREEDOM + 3) / (DEGREES_OF_FREEDOM + 1)
        return np.sqrt(inflation * efficiency * np.abs(np.diag(inverse))) / norms


def measure(problem: Problem, attempt: Attempt | None) -> Fit | None:
    """The loss of an attempt as it stands. What is not finite has no loss, so it never wins."""
    fit = Fit(attempt, problem.floors) if attempt else None
    return fit if fit and np.isfinite(fit.misfit) else None


def fit_constants(problem: Problem, formula: Formula, near: Fit | None = None, iterations: int = 15) -> Fit | None:
    fit = measure(problem, problem.attempt(formula, near.attempt if near else None))
    if fit is None:
        return None
    damping, negligible = 1e-12, 0.1 / problem.evidence
    for _ in range(iterations):
        linear = fit.linear
        gram, norms = _scaled_gram(linear.jacobian)
        gradient = linear.jacobian @ linear.residual / norms
        if not np.isfinite(gram).all():
            return None
        for retry in range(6):
            step = np.linalg.solve(gram + damping * np.eye(len(gram)), gradient)
            trial = measure(problem, linear.moved(step / norms, 0.4**retry))
            if trial and trial.misfit < fit.misfit + negligible:
                break
            damping = max(30 * damping, 1e-5)
        else:
            break
        gain, damping = fit.misfit - trial.misfit, max(damping / 30, 1e-12)
        fit = trial if gain > 0 else fit
        if gain < negligible:
            break
    return fit


def _scaled_gram(jacobian: Array) -> tuple[Array, Array]:
    gram = jacobian @ jacobian.T
    norms = np.sqrt(np.diag(gram)) + 1e-150
    return gram / norms / norms[:, None], norms
