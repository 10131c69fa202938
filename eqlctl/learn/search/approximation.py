"""The best predictor from logged states, for data that no formula explains up to noise."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from eqlctl.errors import EqlctlError
from eqlctl.learn.budget import Budget
from eqlctl.learn.expression import Formula
from eqlctl.learn.expression.forms import Lagrangian
from eqlctl.learn.expression.prior import is_short
from eqlctl.learn.fit.problem import Fit, fit_constants, measure
from eqlctl.learn.fit.shooting import ShootingProblem
from eqlctl.learn.fit.whiteness import is_nearly_white
from eqlctl.learn.prepare.dataset import HORIZON_STEPS, Dataset
from eqlctl.learn.propose.library import propose_linear
from eqlctl.learn.search.calibration import best_of, refined
from eqlctl.learn.search.descent import Propose
from eqlctl.learn.search.reading import best_reading
from eqlctl.model.stepping import Stepping

HORIZONS = 2  # a wrong force then outweighs the error of the logged start
EVIDENCE = 20, 100  # a rate is worth one sample for every two of the plant's time scales, within these
PRECISION = 0.01  # of a position's deviation: finer terms follow the sensors' quirks, and change with the logging rate
TIE = 0.15  # in loss: by less than this, one approximation predicts as well as another

Start = tuple[Formula, Propose | None]


def approximation(
    dataset: Dataset, starts: Sequence[Start], denoised: list[Fit], budget: Budget, sure: Formula | None = None
) -> Fit:
    """Searches on from each start. `sure` has the terms that the weak form saw beyond doubt.

    A log too brief to test them again keeps those, unless others predict better.
    """
    dataset = denoised[0].problem.dataset if denoised else dataset
    if dataset.motion.may_be_flow and not dataset.data.signals.observes:
        dataset = dataset.stepped(Stepping())  # a log that no map explains
    problem = _prediction_problem(dataset, budget)
    fits: list[Fit] = []
    for done, (formula, propose) in enumerate(starts):
        with budget.share(1 / (len(starts) - done)):
            if (budget.allows() or not fits) and (fit := fit_constants(problem, formula)):
                fits.append(refined(best_reading(fit), propose))
    if (
        not fits
        and starts[0][1]
        and (fit := fit_constants(problem, dataset.vocabulary.blank.with_outputs(dataset.learned)))
    ):
        fits.append(refined(fit, propose_linear))
    if not fits:
        raise EqlctlError("no equation could be fitted: every candidate diverges on this data")
    # A Lagrangian wins a tie, whatever its length, since it also holds in poses that the data skipped.
    best = best_of(fits)
    best = next((fit for fit in fits if isinstance(fit.formula.form, Lagrangian) and fit.loss < best.loss + TIE), best)
    # Noise on the logged starts hides terms and biases constants, so a fit that is free of it wins one too.
    for fit in (each for each in denoised if is_short(each.formula) and is_nearly_white(each)):
        tested = measure(problem, replace(problem, dataset=fit.problem.dataset).attempt(fit.formula))
        if tested and tested.loss < best.loss + TIE:
            return fit
    is_brief = problem.most_evidence <= EVIDENCE[0] * len(dataset.learned)
    fit = fit_constants(best.problem, sure) if sure and is_short(sure) and is_brief else None
    return fit if fit and fit.loss < best.loss else best


def prediction_loss(fit: Fit) -> float:
    """That of its formula as it stands, on its own reading of the data. Any two forms can be compared by it."""
    dataset = replace(fit.problem.dataset, missed=np.zeros_like(fit.problem.dataset.missed))
    problem = _prediction_problem(dataset, fit.problem.budget)
    tested = measure(problem, problem.attempt(fit.formula))
    belief = fit.formula.belief.cost() / problem.evidence if fit.formula.belief else 0.0
    return tested.loss - belief if tested else np.inf


def _prediction_problem(dataset: Dataset, budget: Budget) -> ShootingProblem:
    steps, (least, most) = dataset.training.sum(), HORIZON_STEPS
    horizon = max(dataset.horizon / HORIZONS, steps / EVIDENCE[0], least)
    horizon = min(horizon, HORIZONS * dataset.horizon, dataset.data.usual_length, most)
    evidence = len(dataset.learned) * float(np.clip(steps * dataset.data.dt / (HORIZONS * dataset.scale), *EVIDENCE))
    return ShootingProblem(dataset, dataset.training, int(horizon), budget, False, evidence, precision=PRECISION)
