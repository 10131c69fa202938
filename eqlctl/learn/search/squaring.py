"""Round numbers in a chain's geometry: most arms have right angles, axes that meet, and inputs that are torques."""

from dataclasses import replace

import numpy as np
from scipy.stats import norm

from eqlctl.arrays import wrap
from eqlctl.learn.expression.chain import RigidChain, link_term
from eqlctl.learn.expression.physical import FIELDS, LENGTH
from eqlctl.learn.fit.problem import Fit, fit_constants, measure
from eqlctl.learn.search.rewrites import SNAP_ERRORS, SNAP_REACH

ANGLES = ("alpha", "theta")
ROUND = {"a": 0.0, "d": 0.0, "gain": 1.0}
SPANS = dict.fromkeys(ANGLES, np.pi / 2) | {"a": LENGTH, "d": LENGTH, "gain": 1.0}  # over which other numbers lie
STEPS = 8  # of the solver: the constants move by a few standard errors at most


def squared(fit: Fit) -> Fit:
    """With each number that the data pins close to a round one set to it, and each angle within ±π.

    They are tried surest first, each given those before. Any other form stays as it is.
    """
    formula = fit.formula
    if not isinstance(formula.form, RigidChain) or formula.form.has_given_terms:
        return fit
    links = [slot.key for slot, _ in formula.terms if slot.role == "link" and slot.key < len(formula.form.usual) - 1]
    fields = [FIELDS[place % len(FIELDS)] for place in links]
    values, covariance, pinned = np.array(formula.constants), fit.covariance.copy(), dict[int, float]()
    left = [index for index, name in enumerate(fields) if name in (*ANGLES, *ROUND)]
    while left:
        left.remove(index := min(left, key=lambda each: covariance[each, each]))
        nearest = ROUND.get(fields[index], round(values[index] / (np.pi / 2)) * np.pi / 2)
        gap, error = abs(nearest - values[index]), np.sqrt(covariance[index, index])
        if _is_round(gap, error, SPANS[fields[index]], fit.problem.free_starts):
            pull = covariance[index] / covariance[index, index]
            values, covariance = (
                values + pull * (nearest - values[index]),
                covariance - np.outer(pull, covariance[index]),
            )
            pinned[index] = nearest

    def moved(constants: dict[int, float]) -> dict:
        return {
            formula.terms[index]: float(wrap(value) if fields[index] in ANGLES else value)
            for index, value in constants.items()
        }

    wrapped = formula.changed(moved(dict(enumerate(formula.constants[: len(links)]))))
    trial = fit_constants(fit.problem, wrapped.pinned(moved(pinned)), fit, STEPS) if pinned else None
    if trial and _is_as_good(trial, fit, len(pinned)):
        return _with_round_tip(trial)
    return _with_round_tip(fit_constants(fit.problem, wrapped, fit, 0) or fit)


def _with_round_tip(fit: Fit) -> Fit:
    """With the last link symmetric about its axis, as a flange is, if the data allows.

    Such a link hardly couples with the others, so what noise makes of its asymmetry is most of its joint's error. The
    numbers stay parameters, and keep their standard errors.
    """
    formula, form = fit.formula, fit.formula.form
    assert isinstance(form, RigidChain)
    terms = {name: link_term((len(form.joints) - 1) * len(FIELDS) + place) for place, name in enumerate(FIELDS)}
    across = sum(formula.sums[terms[name][0]][()] for name in ("xx", "yy")) / 2
    symmetric = dict.fromkeys(("mx", "my", "xy", "xz", "yz"), 0.0) | {"xx": across, "yy": across}
    if fit.is_at_floor or form.slides[-1]:
        return fit
    trial = fit_constants(
        fit.problem, formula.pinned({terms[name]: each for name, each in symmetric.items()}), fit, STEPS
    )
    if not (trial and _is_as_good(trial, fit, len(symmetric) - 1)):
        return fit
    return measure(fit.problem, fit.problem.attempt(replace(trial.formula, fixed=formula.fixed), trial.attempt)) or fit


def _is_as_good(trial: Fit, fit: Fit, pinned: int) -> bool:
    """By χ² with that many degrees of freedom, at the odds of `SNAP_ERRORS` deviations."""
    allowed = pinned + SNAP_ERRORS * np.sqrt(2 * pinned) + SNAP_ERRORS**2
    return fit.problem.evidence * (trial.loss - fit.loss) < allowed * fit.inflation


def _is_round(gap: float, error: float, span: float, is_promised: bool) -> bool:
    """Whether that is likelier than not, at even odds beforehand. Under a promise it must also matter little."""
    if is_promised:
        return gap < SNAP_ERRORS * error < SNAP_REACH
    return span * norm.pdf(gap, scale=error) > 1
