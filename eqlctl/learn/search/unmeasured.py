"""What no rate of the measured states can hold: hidden states, and bounds at which a state stops.

Only a simulation shows them, so they are searched for through the integrator, on long segments.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from eqlctl.arrays import Array
from eqlctl.errors import EqlctlError
from eqlctl.learn.budget import Budget
from eqlctl.learn.expression import Formula, Monomial, Slot, Vocabulary
from eqlctl.learn.expression.terms import OUTPUT_ROLES, variables_behind
from eqlctl.learn.fit.problem import Fit, fit_constants, measure, refitted
from eqlctl.learn.fit.shooting import ShootingProblem, with_starts_fitted
from eqlctl.learn.fit.whiteness import is_explained
from eqlctl.learn.prepare.dataset import Dataset
from eqlctl.learn.prepare.widening import with_guesses
from eqlctl.learn.propose.library import propose_products
from eqlctl.learn.propose.protocol import Terms
from eqlctl.learn.search.calibration import refined, weighed
from eqlctl.learn.search.descent import CLEARLY_BETTER, PROGRESS, score_of
from eqlctl.learn.search.lagging import fed_back, lagged_starts, linear_start
from eqlctl.learn.search.mechanisms import propose_for
from eqlctl.learn.search.reading import best_reading
from eqlctl.learn.search.reshaping import recast
from eqlctl.learn.search.stores import bent, bounded, dwellers, spilled, stopped_at_clips, unbounded
from eqlctl.model.factors import KINDS

HORIZONS = (4, 12)  # in a segment, so that its free start cannot stand in for the equations
FORGETS = 1.4  # in loss: if the longer segments do not double the error, the plant forgets its start, and they serve
EVIDENCE = 100.0  # samples that each measured rate is worth while the residual is not white
ROUGH_STEPS, MOST_STARTS, ROUNDS, EXPANSIONS = 6, 4, 6, 4
ALL_STEPS = 1_000_000


def extended(chosen: Fit, hidden: int, budget: Budget) -> Fit:
    """With bounds and up to that many hidden states, as far as each predicts clearly better."""
    is_settled = is_explained(chosen) and not chosen.problem.dataset.missed.any()
    may_stop = not is_settled and any(dwellers(chosen.problem.dataset))
    if (is_settled and chosen.is_at_floor) or not (hidden or may_stop) or not budget.allows():
        return chosen
    stage, plain = _Stage.begun(chosen.problem.dataset.across_clips(), chosen.formula, budget)
    if not plain:
        return chosen
    best = chosen
    if may_stop:
        with budget.share(1 / (1 + 2 * hidden), "Looking for bounds"):
            stopped = stage.with_bound(plain)
        if stopped and stage.is_better(stopped, plain):
            best = plain = stopped
    for done in range(hidden):
        with budget.share(1 / (hidden - done), f"Looking for hidden state {done + 1}"):
            found = None if plain.is_at_floor else stage.with_hidden(plain)
        if not (found and stage.is_better(found, plain)):
            break
        best = plain = found
    return best


def recalibrated(dataset: Dataset, formula: Formula, budget: Budget) -> Fit:
    """The constants alone, of a formula with hidden states or bounds."""
    stage, fit = _Stage.begun(dataset, formula, budget)
    if not fit:
        raise EqlctlError("the model's simulation diverges on these trials, so it cannot be refitted")
    return _traced(stage.weighed(fit))


@dataclass(frozen=True)
class _Stage:
    """`evidence` and `bridges` are as in `ShootingProblem`, and a segment is `horizons` long."""

    budget: Budget
    evidence: float
    bridges: Array
    horizons: int

    @classmethod
    def begun(cls, dataset: Dataset, formula: Formula, budget: Budget) -> tuple["_Stage", Fit | None]:
        """With the formula's fit on the longest segments that serve."""
        bridges = replace(dataset, is_clipped=False).believed
        stage = cls(budget, EVIDENCE * len(dataset.learned), bridges, HORIZONS[0])
        fit = stage.lengthened(stage.started(dataset, formula))
        if (
            fit
            and (longer := refitted(fit, horizon=HORIZONS[1] * dataset.horizon))
            and longer.loss < fit.loss + FORGETS
        ):
            stage, fit = replace(stage, horizons=HORIZONS[1]), longer
        return stage, fit and best_reading(stage.weighed(fit))

    def is_better(self, fit: Fit, other: Fit) -> bool:
        if is_explained(fit) and is_explained(other := self.weighed(other)):
            return fit.score < other.score - PROGRESS
        return is_explained(fit) or fit.loss < other.loss - CLEARLY_BETTER

    def with_bound(self, plain: Fit) -> Fit | None:
        """Stand-ins for the bound would hide it, so the search also starts from a linear model."""
        dataset = plain.problem.dataset
        fresh = [] if plain.formula.form.has_given_terms else [linear_start(dataset, self.budget)]
        starts = [plain, *(self.lengthened(self.started(dataset, each)) for each in fresh)]
        tried = [self._best(fit, bounded(fit)) for fit in starts if fit]
        found = self._winner(fit for fit in tried if len(fit.formula.bounds) > len(plain.formula.bounds))
        return found if found and found.formula.bounds else None

    def with_hidden(self, plain: Fit) -> Fit | None:
        ranked: list[tuple[int, Fit]] = []
        with self.budget.share(1 / 3):
            for dataset, formulas in lagged_starts(plain):
                fits = filter(None, (self.started(dataset, each) for each in formulas if self.budget.allows()))
                ranked += enumerate(sorted(fits, key=score_of))
        # The best of each kind goes first, but a worse one may be nearer to the truth than one full of stand-ins.
        ranked.sort(key=lambda each: (each[0], each[1].loss))
        distinct: dict[frozenset, Fit] = {}
        for _, fit in ranked:
            distinct.setdefault(frozenset(fit.formula.terms), fit)
        starts = filter(None, map(self.lengthened, list(distinct.values())[:MOST_STARTS]))
        found = self._winner(map(_traced, starts))
        return found and _traced(found)

    def started(self, dataset: Dataset, formula: Formula) -> Fit | None:
        """A rough fit on short segments, which finds the constants from farther away."""
        problem = ShootingProblem(dataset, dataset.training, dataset.horizon, self.budget, most_evidence=self.evidence)
        formula = formula if formula.form.has_given_terms else stopped_at_clips(dataset, formula)
        return fit_constants(problem, formula, steps=ROUGH_STEPS)

    def lengthened(self, fit: Fit | None) -> Fit | None:
        return fit and refitted(fit, horizon=self.horizons * fit.problem.horizon, bridges=self.bridges)

    def _winner(self, starts: Iterable[Fit]) -> Fit | None:
        """Each is developed until one leaves nothing. The library's shapes cost most, so only the best gets them."""
        found: list[Fit] = []
        for start in starts:
            with self.budget.share(1 / 2):
                found.append(self._developed(start))
            if found[-1].is_at_floor or not self.budget.allows():
                break
        best = min(found, key=lambda fit: (not is_explained(fit), self.evidence * fit.loss + fit.cost), default=None)
        if not best or best.is_at_floor or not self.budget.allows():
            return best
        dataset = best.problem.dataset
        inputs = range(len(dataset.data.signals.states), dataset.vocabulary.width)
        shaped = min([best, *recast(best, dataset.vocabulary, inputs)], key=score_of)
        return best if shaped is best else self._developed(shaped)

    def _developed(self, fit: Fit) -> Fit:
        """An error in the reading, the bounds, the shapes or the terms hides the others, so each has turns."""
        for _ in range(ROUNDS):
            terms, fit = frozenset(fit.formula.terms), self.weighed(best_reading(self.weighed(fit)))
            with self.budget.share(1 / 2):
                if not fit.is_at_floor:  # a root may pay only together with a bound
                    shaped = [fit, *self._tried(fit, bent(fit))]
                    fits = [self._best(each, chain(bounded(each), spilled(each))) for each in shaped]
                    fit = min([*fits, *self._tried(fit, fed_back(fit))], key=score_of)
            fit = self._best(fit, unbounded(fit))
            fit = min(refined(fit, _propose, EXPANSIONS), fit, key=score_of)
            if fit.is_at_floor or frozenset(fit.formula.terms) == terms or not self.budget.allows():
                break
        return self.weighed(best_reading(self.weighed(fit)))

    def _best(self, fit: Fit, formulas: Iterable[Formula]) -> Fit:
        return min([fit, *self._tried(fit, formulas)], key=score_of)

    def _tried(self, fit: Fit, formulas: Iterable[Formula]) -> list[Fit]:
        return list(filter(None, (fit_constants(fit.problem, each, fit) for each in formulas if self.budget.allows())))

    def weighed(self, fit: Fit) -> Fit:
        return weighed(fit, self.evidence)


def _propose(fit: Fit, vocabulary: Vocabulary) -> Terms:
    """A lagging sensor's rate takes no more terms, and a power does not grow into a series."""
    formula = fit.formula
    terms = propose_for(formula, propose_products)(fit, vocabulary)
    sensors = set(formula.outputs) - set(vocabulary.columns)
    powers = {factor for factor in vocabulary.factors_of(formula.units) if KINDS[factor.kind].has_exponent}

    def is_series(slot: Slot, monomial: Monomial) -> bool:
        raised = variables_behind(formula.sums, tuple(f for m in formula.sums[slot] for f in m if f in powers))
        is_product = len(monomial) > 1 and not powers.isdisjoint(monomial)
        return is_product or not raised.isdisjoint(variables_behind(formula.sums, monomial))

    return {
        slot: [monomial for monomial in listed if not is_series(slot, monomial)]
        for slot, listed in terms.items()
        if not (slot.role in OUTPUT_ROLES and slot.key in sensors)
    }


def _traced(fit: Fit) -> Fit:
    """With the hidden columns as these equations explain them, in every step."""
    dataset = fit.problem.dataset
    whole = with_starts_fitted(replace(fit.problem, mask=dataset.believed, most_steps=ALL_STEPS), fit.formula, fit)
    if not whole:
        return fit
    traced = with_guesses(dataset, whole.attempt.smoothed(np.arange(len(dataset.data.states))))
    problem = replace(fit.problem, dataset=traced)
    return measure(problem, problem.simulate(fit.formula, fit.attempt.path[:, 0])) or fit
