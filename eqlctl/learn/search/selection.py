"""Rounds of proposals, search and calibration, down to one formula."""

from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from eqlctl.learn.budget import Budget
from eqlctl.learn.expression import Formula
from eqlctl.learn.expression.forms import QUOTIENT
from eqlctl.learn.expression.prior import TERM_COST, is_short, needs_no_unit
from eqlctl.learn.fit.problem import Fit, fit_constants
from eqlctl.learn.fit.weak import WeakForm
from eqlctl.learn.fit.whiteness import is_explained, is_nearly_white
from eqlctl.learn.prepare.dataset import Dataset
from eqlctl.learn.propose.library import propose_linear
from eqlctl.learn.propose.protocol import Credited, Proposer
from eqlctl.learn.search.approximation import approximation
from eqlctl.learn.search.calibration import best_of, denoised, is_linear, polished, refined, released, resummed, weighed
from eqlctl.learn.search.candidates import OUTCLASSED, Candidates
from eqlctl.learn.search.descent import CLEARLY_BETTER, Propose
from eqlctl.learn.search.mechanisms import propose_for
from eqlctl.learn.search.outliers import with_fewer_outliers
from eqlctl.learn.search.output import OutputSearch
from eqlctl.learn.search.reading import miscalibrated
from eqlctl.learn.search.reshaping import recast
from eqlctl.model.stepping import Stepping

READING_COST = 2 * TERM_COST  # of a delay, or of a map in place of a flow
EXPLAINING_SHARE = 0.6  # of the work; the rest is kept for an approximation
CLOSER = 0.7  # of a miss: a smaller gain is what any extra terms bring
FAIR = 0.15  # a miss that may be the weak form's own fault
BRIEF = 0.5  # of the readable length: a longer quotient may be a series for something else
PRUNABLE = 1.75  # a quotient up to this many times too long may still be pruned to a short one


class Selection(NamedTuple):
    """`others` fit about as well. `fronts` has the candidates that `weak` gave, by what they are of."""

    chosen: Fit
    others: list[Fit]
    fronts: dict[str, list[Fit]]
    weak: WeakForm


def select_terms(dataset: Dataset, proposer: Proposer, budget: Budget, seed: int) -> Selection:
    """Only equations can confirm a delay, or tell a map from a flow where no position has a rate."""
    proposer = Credited(proposer)

    def listed(reading: Dataset) -> Candidates:
        with budget.share(1 / 2):
            return Candidates.listed(reading, proposer, budget)

    flow = listed(dataset)
    if dataset.data.delay and budget.allows():
        flow = min(
            flow, listed(dataset.reading(delay=0.0)), key=lambda each: each.score + READING_COST * (each is flow)
        )
    readings, found = [flow], []
    if not dataset.pairs and dataset.data.is_uniform and budget.allows():
        euler = listed(flow.weak.dataset.stepped(Stepping(rule="euler")))
        if euler.score < flow.score - READING_COST:
            readings.append(euler)
    for done, candidates in enumerate(readings):
        with budget.share(1 / (len(readings) - done)):
            found.append(_Rounds(proposer, budget).run(candidates, np.random.default_rng(seed)))

    def rank(selection: Selection) -> tuple[bool, bool, float]:
        """Any flow has a map that fits as well, so a map has to be brief and shorter, or to predict clearly better."""
        fit, is_map = selection.chosen, selection is not found[0]
        if is_explained(fit):
            return False, is_map and not is_short(fit.formula, BRIEF), fit.cost + is_map * TERM_COST
        return True, False, fit.loss + is_map * CLEARLY_BETTER

    best = min(found, key=rank)
    # The map's search may only have had better luck with the terms, so they are tried as a flow too.
    if best is not found[0] and (fit := denoised(found[0].weak.dataset, best.chosen.formula, budget)):
        fit = polished(fit, None)
        if is_explained(fit) and fit.is_at_floor >= best.chosen.is_at_floor:
            return found[0]._replace(chosen=fit, others=[])
    return best


class _Rounds(NamedTuple):
    proposer: Proposer
    budget: Budget

    def run(self, listed: Candidates, rng: np.random.Generator) -> Selection:
        with self.budget.share(EXPLAINING_SHARE):
            listed = listed.with_mechanisms().trimmed()
            last, fits = self._explain(listed, rng)
        if explained := list(filter(is_explained, fits)):
            best = best_of(explained)
            if not best.is_at_floor:
                explained += filter(is_explained, self._recast(best))
            linear = (fit_constants(best.problem, formula, best) for formula in self._linear(last, best.formula))
            explained += filter(is_explained, (refined(fit, propose_linear) for fit in linear if fit))
            best = best_of(explained)
            opened = released(best, self.proposer.propose_terms) if miscalibrated(best) else None
            others = [fit for fit in explained if fit is not best]
            return Selection(opened if opened and is_explained(opened) else best, others, last.fronts(best), last.weak)
        with self.budget.share(1, "Fitting for prediction from logged states"):
            # A learned unit may only be standing in for something, so it has to help much.
            sure = listed.sparse if listed.explicit in listed.misses else None
            formulas = [last.closest, *listed.misses] if last.miss < CLOSER * listed.miss else list(listed.misses)
            formulas += [sure] if sure and sure.terms != listed.explicit.terms else []
            starts = [(formula, self._propose(formula)) for formula in formulas]
            starts += [(linear, propose_linear) for linear in self._linear(last, last.closest)]
            best = approximation(last.weak.dataset, starts, fits, self.budget, sure)
            return Selection(best, [], last.fronts(best), last.weak)

    def _explain(self, listed: Candidates, rng: np.random.Generator) -> tuple[Candidates, list[Fit]]:
        """Until a fit leaves only noise. Noise can hide a missing unit, so the shapes and one round always run.

        A series follows most shapes closely but no wave, so where none is close the proposer's first round goes ahead.
        """
        budget, rounds = self.budget, range(self.proposer.rounds(is_dynamics=True))
        stages: list[int | Literal["listed", "shapes"]] = ["listed", *rounds]
        stages.insert(1 if listed.is_close else 2, "shapes")
        found, shaped, seen = listed, listed, None
        fits: list[Fit] = []
        for done, stage in enumerate(stages):
            # Units reach a Lagrangian through the quotients, which show nothing once far behind one that is no series.
            may_need_units = found.explicit in found.misses or not needs_no_unit(found.closest)
            if stage == "shapes" and budget.allows() and may_need_units:
                with budget.share(1 / 2, "Trying the library's shapes"):
                    shaped = listed.reshaped(min(fits, key=lambda fit: fit.loss).formula if fits else listed.closest)
                # Shapes that leave much, or need a series, are stand-ins. They would hide what the proposer must find.
                shaped = shaped if needs_no_unit(shaped.closest) else listed
                if shaped is not listed and (shaped.is_close or shaped.miss < min(FAIR, found.miss / CLOSER)):
                    found, seen = shaped, seen if found is listed else None
            elif isinstance(stage, int) and budget.allows() and may_need_units:
                with budget.share(1 / (len(rounds) - stage + 1), f"Looking for new factors, round {stage + 1}"):
                    start = listed if stage == rounds[-1] else found  # afresh, since a false unit hides the true one
                    better = start.improved(partial(OutputSearch.ask, round_number=stage, rng=rng, is_dynamics=True))
                    if better.score < start.score - TERM_COST and (start is found or better.miss < CLOSER * found.miss):
                        found = better.with_mechanisms().trimmed()
            is_early = done < 2 and done < len(stages) - 1
            is_new = seen is None or (
                found is not seen
                and (found.miss < CLOSER * seen.miss or any(fit.is_at_floor or is_nearly_white(fit) for fit in fits))
            )
            if is_new and (found.is_close or not is_early):
                with budget.share(1 / 2, "Calibrating through the integrator"):
                    fits, seen = [*filter(is_explained, fits), *self._calibrated(found, is_first=not seen)], found
            if any(fit.is_at_floor and needs_no_unit(fit.formula) if is_early else is_explained(fit) for fit in fits):
                return found, fits
        found = min(found, shaped, key=lambda each: each.miss)
        with budget.share(1 / 2, "Searching through the integrator"):
            fits = [polished(fit, self._propose(fit.formula)) for fit in fits]
            if not any(map(is_explained, fits)) and found.is_close:
                fits += [each for fit in fits for each in self._recast(fit) if is_explained(each)]
            for last_resort in (resummed, released):
                if not any(map(is_explained, fits)):
                    tried = [last_resort(fit, self._propose(fit.formula)) for fit in fits if budget.allows()]
                    fits += [fit for fit in tried if fit and is_explained(fit)]
            return found, fits

    def _calibrated(self, found: Candidates, *, is_first: bool) -> list[Fit]:
        """The linear formula and the Lagrangian go first, since they may spare a long quotient."""
        fits: list[Fit] = []
        is_fair = is_first and found.weak.miss(found.linear) < FAIR and found.linear.terms != found.explicit.terms
        for formula in [found.linear, *found.misses] if is_fair else found.misses:
            slack = BRIEF if fits and fits[0].formula.form is QUOTIENT else PRUNABLE
            if formula.form is QUOTIENT and any(map(is_explained, fits)) and not is_short(formula, slack):
                continue
            if not (fit := denoised(found.weak.dataset, formula, self.budget)):
                continue
            # While a unit is missing, a finer search would only collect terms that stand in for it.
            if is_nearly_white(fit) or (found.is_close and formula in found.misses):
                fits.append(with_fewer_outliers(polished(fit, self._propose(formula))))
            elif formula in found.misses:
                fits.append(with_fewer_outliers(fit))
        return fits

    def _recast(self, fit: Fit) -> list[Fit]:
        found = sorted(map(weighed, recast(fit, fit.problem.dataset.vocabulary)), key=lambda each: each.score)
        is_better = found and found[0].score < fit.score
        return [refined(found[0], self._propose(fit.formula)), *found[1:]] if is_better else found

    def _propose(self, formula: Formula) -> Propose:
        return propose_for(formula, self.proposer.propose_terms)

    def _linear(self, found: Candidates, best: Formula) -> list[Formula]:
        """The linear formula, unless it is far behind."""
        if is_linear(best) or self.budget.is_out_of_time():
            return []
        reach = OUTCLASSED * max(found.weak.miss(best), found.weak.precision)
        return [found.linear] if found.weak.miss(found.linear) < reach else []
