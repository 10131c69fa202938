"""What no rate of the measured states can hold: hidden states, and bounds at which a state stops.

A simulation shows both, so they are searched for through the integrator alone, on long segments.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from eqlctl.learn.budget import Budget
from eqlctl.learn.expression import Formula, Vocabulary
from eqlctl.learn.expression.forms import QUOTIENT
from eqlctl.learn.fit.problem import Fit, fit_constants, refitted
from eqlctl.learn.fit.shooting import ShootingProblem, with_starts_fitted
from eqlctl.learn.fit.whiteness import is_explained, is_nearly_white
from eqlctl.learn.prepare.dataset import Dataset
from eqlctl.learn.prepare.widening import with_guesses
from eqlctl.learn.propose.library import propose_products
from eqlctl.learn.propose.protocol import Terms
from eqlctl.learn.search.approximation import evidence_of
from eqlctl.learn.search.calibration import refined
from eqlctl.learn.search.descent import PROGRESS
from eqlctl.learn.search.guesses import bent, bounded, dwellers, lagged_starts, linear_start
from eqlctl.learn.search.mechanisms import propose_mechanical
from eqlctl.learn.search.reading import best_reading
from eqlctl.learn.search.reshaping import recast

HORIZONS = 4  # a segment's free start must not be able to stand in for the equations
CLEARLY_BETTER = 0.6  # in loss: a quarter off the error, which a free start alone does not bring
ROUGH_STEPS, DEVELOPED, ROUNDS, EXPANSIONS = 6, 2, 4, 4
ALL_STEPS = 1_000_000


def extended(chosen: Fit, hidden: int, budget: Budget) -> Fit:
    """With bounds and up to that many hidden states, as far as each predicts clearly better."""
    dataset = chosen.problem.dataset
    is_settled = is_explained(chosen) and not dataset.missed.any()
    if (is_settled and chosen.is_at_floor) or not (hidden or (not is_settled and any(dwellers(dataset)))):
        return chosen
    # What the equations missed by far may be just what a bound or a hidden state explains.
    dataset = replace(dataset, missed=np.zeros_like(dataset.missed))
    stage, best = _Stage(budget, evidence_of(dataset)), chosen
    with budget.share(1 / (1 + 2 * hidden), "Looking for bounds"):
        if not (plain := stage.lengthened(stage.started(dataset, chosen.formula))):
            return chosen
        if any(dwellers(dataset)):
            starts = [plain, stage.lengthened(stage.started(dataset, None))]
            stopped = min(
                (stage.developed(stage.best(each, bounded(each))) for each in starts if each), key=stage.score
            )
            if stopped.formula.bounds and stage.is_better(stopped, plain):
                best = plain = stopped
    for done in range(hidden):
        with budget.share(1 / (hidden - done), f"Looking for hidden state {done + 1}"):
            found = stage.with_hidden(plain) if not plain.is_at_floor else None
        if not (found and stage.is_better(found, plain)):
            break
        best = plain = found
    return best


@dataclass(frozen=True)
class _Stage:
    """`evidence` is what the data is worth while a residual is not white."""

    budget: Budget
    evidence: float

    def score(self, fit: Fit) -> float:
        return self.evidence * fit.loss + fit.cost

    def is_better(self, fit: Fit, other: Fit) -> bool:
        if is_explained(fit) and is_explained(other):
            return fit.score < other.score - PROGRESS
        return is_explained(fit) or fit.loss < other.loss - CLEARLY_BETTER

    def with_hidden(self, plain: Fit) -> Fit | None:
        with self.budget.share(1 / 3):
            starts = [
                min(fits, key=self.score)
                for dataset, formulas in lagged_starts(plain)
                if (
                    fits := list(
                        filter(None, (self.started(dataset, each) for each in formulas if self.budget.allows()))
                    )
                )
            ]
        found = []
        for done, start in enumerate(sorted(starts, key=lambda fit: fit.loss)[:DEVELOPED]):
            with self.budget.share(2 / 3 if not done else 1):
                if not any(fit.is_at_floor for fit in found) and (fit := self.lengthened(start)):
                    found.append(_traced(self.developed(_traced(fit))))
        return min(found, key=lambda fit: (not is_explained(fit), self.score(fit)), default=None)

    def started(self, dataset: Dataset, formula: Formula | None) -> Fit | None:
        """A rough fit on short segments, which finds the constants from farther away. By default, of a linear model."""
        problem = ShootingProblem(dataset, dataset.training, dataset.horizon, self.budget, most_evidence=self.evidence)
        return fit_constants(problem, formula or linear_start(dataset, self.budget), steps=ROUGH_STEPS)

    def lengthened(self, fit: Fit | None) -> Fit | None:
        return fit and refitted(fit, horizon=HORIZONS * fit.problem.horizon)

    def best(self, fit: Fit, formulas: Iterator[Formula]) -> Fit:
        tried = (fit_constants(fit.problem, each, fit, ROUGH_STEPS) for each in formulas if self.budget.allows())
        return min([fit, *filter(None, tried)], key=lambda each: each.score)

    def developed(self, fit: Fit) -> Fit:
        """An error in the reading, the bounds, the shapes or the terms hides the others, so each has turns."""
        for _ in range(ROUNDS):
            before = fit
            fit = self._weighed(best_reading(self._weighed(fit)))
            if not fit.is_at_floor:
                fit = self.best(fit, bounded(fit))
                fit = self.best(fit, bent(fit))
            fit = refined(refitted(fit) or fit, _propose, EXPANSIONS)
            if fit.is_at_floor or not self.budget.allows():
                break
            if frozenset(fit.formula.terms) == frozenset(before.formula.terms):
                shaped = min([fit, *recast(fit, fit.problem.dataset.vocabulary)], key=lambda each: each.score)
                if shaped is fit:
                    break
                fit = shaped
        return self._weighed(best_reading(self._weighed(fit)))

    def _weighed(self, fit: Fit) -> Fit:
        most = np.inf if fit.is_at_floor or is_nearly_white(fit) else self.evidence
        return Fit(replace(fit.problem, most_evidence=most), fit.attempt)


def _propose(fit: Fit, vocabulary: Vocabulary) -> Terms:
    """A sensor's reading only follows its state."""
    terms = (propose_products if fit.formula.form is QUOTIENT else propose_mechanical)(fit, vocabulary)
    sensors = set(fit.formula.outputs) - {*vocabulary.plain, *vocabulary.angles}
    return {
        slot: each
        for slot, each in terms.items()
        if slot.role == "argument" or slot.key not in sensors or slot.role in ("mass", "potential")
    }


def _traced(fit: Fit) -> Fit:
    """With the hidden columns as these equations explain them, in every step."""
    dataset = fit.problem.dataset
    whole = with_starts_fitted(replace(fit.problem, mask=dataset.believed, most_steps=ALL_STEPS), fit.formula, fit)
    if not whole:
        return fit
    traced = with_guesses(dataset, whole.attempt.smoothed(np.arange(len(dataset.data.states))))
    return refitted(fit, 1, dataset=traced) or fit
