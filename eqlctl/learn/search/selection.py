"""From the first stage's candidates to one calibrated formula."""

import numpy as np

from eqlctl.learn.budget import Budget
from eqlctl.learn.expression.forms import QUOTIENT
from eqlctl.learn.expression.formula import Formula
from eqlctl.learn.expression.prior import TERM_COST
from eqlctl.learn.fit.problem import Fit, fit_constants
from eqlctl.learn.fit.whiteness import is_explained, is_nearly_white
from eqlctl.learn.prepare.dataset import Dataset
from eqlctl.learn.propose.library import propose_linear
from eqlctl.learn.propose.protocol import Proposer
from eqlctl.learn.search.approximation import approximation
from eqlctl.learn.search.calibration import best_of, denoised, is_linear, polished, refined, released
from eqlctl.learn.search.descent import Propose
from eqlctl.learn.search.mechanisms import propose_mechanical
from eqlctl.learn.search.outliers import with_fewer_outliers
from eqlctl.learn.search.rounds import CLOSER, OUTCLASSED, WeakSearch, is_short

CLEARLY_BETTER = 0.6  # in loss: a quarter off the error
EXPLAINING_SHARE = 0.6  # of the work; the rest is kept for an approximation
FAIR = 0.15  # a miss that may be the weak form's own fault
SLACK = 1.75  # a quotient up to this many times too long may still be pruned to a short one


def select(dataset: Dataset, proposer: Proposer, budget: Budget, seed: int) -> tuple[WeakSearch, list[Fit]]:
    """The first stage's search, and the chosen fit followed by those that it was chosen from."""
    searches, found = WeakSearch.of_readings(dataset, proposer, budget), []
    for done, first in enumerate(searches):
        with budget.share(1 / (len(searches) - done)):
            found.append((first, _Selection(first, proposer, budget).fits(np.random.default_rng(seed))))

    def rank(fit: Fit) -> tuple[bool, float]:
        """Any linear flow has a map that fits as well, so a map has to be shorter or to predict clearly better."""
        is_map = fit.problem.dataset.motion.stepping.rule != "rk4"
        return (
            (False, fit.cost + is_map * TERM_COST) if is_explained(fit) else (True, fit.loss + is_map * CLEARLY_BETTER)
        )

    return min(found, key=lambda each: rank(each[1][0]))


class _Selection:
    def __init__(self, first: WeakSearch, proposer: Proposer, budget: Budget) -> None:
        self._first, self._proposer, self._budget = first, proposer, budget

    def fits(self, rng: np.random.Generator) -> list[Fit]:
        with self._budget.share(EXPLAINING_SHARE):
            fits = self._explaining(rng)
        if explained := list(filter(is_explained, fits)):
            return self._ranked(explained)
        with self._budget.share(1, "Fitting for prediction from logged states"):
            formulas = self._first.approximations()
            starts = [(formula, self._propose(formula)) for formula in formulas]
            starts += [(linear, propose_linear) for linear in self._linear(formulas[0])]
            return [approximation(self._first.weak.dataset, starts, fits, self._budget, self._first.sure)]

    def _explaining(self, rng: np.random.Generator) -> list[Fit]:
        """Rounds of search and calibration, until some fit leaves only noise."""
        first, budget, seen, seen_miss = self._first, self._budget, 0, np.inf
        fits: list[Fit] = []
        for number in first.rounds(rng):
            # Under noise listed terms can stand in for a unit unnoticed, so the proposer always has one round.
            is_due = first.is_close() or number or not self._proposer.rounds(is_dynamics=True)
            if is_due and first.version > seen and (first.miss < CLOSER * seen_miss or any(map(is_nearly_white, fits))):
                with budget.share(1 / 2, "Calibrating through the integrator"):
                    seen, seen_miss, fits = (
                        first.version,
                        first.miss,
                        [*filter(is_explained, fits), *self._calibrated(not seen)],
                    )
            if (explained := list(filter(is_explained, fits))) and (number or best_of(explained).is_at_floor):
                return fits
        with budget.share(1 / 2, "Searching through the integrator"):
            fits = [polished(fit, self._propose(fit.formula)) for fit in fits]
            is_open = not any(map(is_explained, fits))
            opened = (released(fit, self._proposer.propose_terms) for fit in fits if is_open and budget.allows())
            return [*fits, *(fit for fit in opened if fit and is_explained(fit))]

    def _propose(self, formula: Formula) -> Propose:
        return self._proposer.propose_terms if formula.form is QUOTIENT else propose_mechanical

    def _calibrated(self, is_first: bool) -> list[Fit]:
        """The linear formula and the Lagrangian go first, since they may spare a long quotient."""
        first, fits = self._first, []
        formulas = sorted((formula for formula, _ in first.contenders()), key=lambda each: each.form is QUOTIENT)
        if is_first and first.weak.miss(first.linear) < FAIR and first.linear.terms != formulas[0].terms:
            fits += filter(None, [denoised(first.weak.dataset, first.linear, self._budget)])
            fits = [
                with_fewer_outliers(polished(fit, self._propose(fit.formula))) for fit in fits if is_nearly_white(fit)
            ]
        for formula in formulas:
            is_spared = any(map(is_explained, fits)) and not is_short(
                formula, SLACK if fits[0].formula.form is not QUOTIENT else 0.5
            )
            if not is_spared and (fit := denoised(self._first.weak.dataset, formula, self._budget)):
                # While a unit is missing, a finer search would only collect terms that stand in for it.
                fit = polished(fit, self._propose(formula)) if self._first.is_close() or is_nearly_white(fit) else fit
                fits.append(with_fewer_outliers(fit))
        return fits

    def _linear(self, best: Formula) -> list[Formula]:
        """The linear formula, unless it is far behind."""
        weak, found = (
            self._first.weak,
            [] if is_linear(best) or self._budget.is_out_of_time() else [self._first.linear],
        )
        return [each for each in found if weak.miss(each) < OUTCLASSED * max(weak.miss(best), weak.precision)]

    def _ranked(self, fits: list[Fit]) -> list[Fit]:
        best = best_of(fits)
        linear = (fit_constants(best.problem, formula, best) for formula in self._linear(best.formula))
        fits = [*fits, *(refined(fit, propose_linear) for fit in linear if fit)]
        best = best_of(list(filter(is_explained, fits)))
        return [best, *(fit for fit in fits if fit is not best)]
