"""Round numbers in a chain's geometry: most arms have right angles, axes that meet, and inputs that are torques."""

import numpy as np
from scipy.stats import norm

from eqlctl.arrays import wrap
from eqlctl.learn.expression.chain import RigidChain
from eqlctl.learn.expression.physical import FIELDS, LENGTH
from eqlctl.learn.fit.problem import Fit, fit_constants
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
    # χ² with that many degrees of freedom, at the same odds.
    allowed = len(pinned) + SNAP_ERRORS * np.sqrt(2 * len(pinned)) + SNAP_ERRORS**2
    if trial and fit.problem.evidence * (trial.loss - fit.loss) < allowed * fit.inflation:
        return trial
    return fit_constants(fit.problem, wrapped, fit, 0) or fit


def _is_round(gap: float, error: float, span: float, is_promised: bool) -> bool:
    """Whether that is likelier than not, at even odds beforehand. Under a promise it must also matter little."""
    if is_promised:
        return gap < SNAP_ERRORS * error < SNAP_REACH
    return span * norm.pdf(gap, scale=error) > 1
