"""Fitting the parameters of a model whose terms are given."""

from dataclasses import replace

import numpy as np

from eqlctl.errors import EqlctlError
from eqlctl.learn.budget import Budget
from eqlctl.learn.expression import Formula, Polynomial, Slot
from eqlctl.learn.expression.forms import Given
from eqlctl.learn.expression.prior import MOST_CONSTANTS
from eqlctl.learn.fit.problem import Fit, fit_constants
from eqlctl.learn.fit.weak import WeakForm
from eqlctl.learn.fit.whiteness import is_explained
from eqlctl.learn.prepare.dataset import Dataset
from eqlctl.learn.prepare.widening import estimated, widened
from eqlctl.learn.search.approximation import approximation
from eqlctl.learn.search.calibration import denoised, polished
from eqlctl.learn.search.given_chain import refitted_chain
from eqlctl.learn.search.outliers import with_fewer_outliers, without_outliers
from eqlctl.learn.search.unmeasured import recalibrated
from eqlctl.model.chain import Chain
from eqlctl.model.model import Model


def fit_given(model: Model, dataset: Dataset, budget: Budget) -> Fit:
    parameters = model.parameters
    if len(parameters) > MOST_CONSTANTS:
        raise EqlctlError(f"{len(parameters)} parameters are more than the limit of {MOST_CONSTANTS} for a fit")
    if isinstance(model.mechanics, Chain) and len(model.states) == 2 * len(model.solved) and not model.bounds:
        return refitted_chain(model, dataset, budget)
    dataset = dataset.across_clips() if model.hidden or model.bounds else dataset
    for name in model.hidden:
        dataset = widened(dataset, np.zeros(len(dataset.data.states)), name=name, is_angle=name in model.angles)
    dataset = estimated(dataset, model)
    known = tuple(
        (position, rate)
        for position, (rate, _) in model.rates.items()
        if model.equations[model.states[position]].is_Symbol
    )
    stepping = model.stepping if model.stepping.rule != "rk4" and dataset.data.is_uniform else dataset.motion.stepping
    positions = tuple(np.flatnonzero(model.is_position).tolist())
    dataset = replace(dataset, motion=replace(dataset.motion, stepping=stepping, known=known, positions=positions))
    turned = [state for state in dataset.data.moving if model.signals.is_rotation[state]]
    sums: dict[Slot, Polynomial] = {Slot("numerator", state): {} for state in sorted({*dataset.learned, *turned})}
    sums |= {Slot("parameter", place): {(): value} for place, value in enumerate(parameters.values())}
    blank = dataset.vocabulary.blank
    stops = tuple(
        ((model.states.index(state), side), Slot("parameter", list(parameters).index(name)))
        for state, names in model.form.bounds.items()
        for side, name in enumerate(names)
        if name
    )
    columns, states = (tuple(range(len(names))) for names in (model.signals.variables, model.states))
    form = Given(model.program_over(list(parameters)), columns, states, stops)
    formula = replace(blank, sums={**blank.sums, **sums}, form=form)
    if model.hidden or model.bounds:
        return recalibrated(dataset, formula, budget)
    # The weak form comes first, since it finds the constants from much farther away.
    weak = WeakForm(dataset, budget)
    if not (rough := fit_constants(weak.problem(formula.outputs), formula, steps=50)):
        raise EqlctlError("the model's equations are not finite on these trials, so they cannot be refitted")
    return calibrated(rough.formula, weak)


def calibrated(formula: Formula, weak: WeakForm) -> Fit:
    """Its constants alone, through the integrator."""
    fit = denoised(without_outliers(weak, formula), formula, weak.budget)
    fits = [with_fewer_outliers(polished(fit, None))] if fit else []
    return (
        fits[0] if fits and is_explained(fits[0]) else approximation(weak.dataset, [(formula, None)], fits, weak.budget)
    )
