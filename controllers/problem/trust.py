"""What a model's record says against controlling with it."""

import warnings
from collections.abc import Mapping

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike

from eqlctl.arrays import wrap
from eqlctl.data.angles import ONE_TURN
from eqlctl.errors import EqlctlError, EqlctlWarning, listing
from eqlctl.model.model import Model

FAR_OUTSIDE = 0.5  # of the range that the data covered
LIKE_DEGREES = np.degrees(1) ** 0.5  # times the data's largest value: from there on, degrees are the nearer reading


def objection(model: Model) -> str | None:
    """Why the model gets no controller, and which experiment would help."""
    if model.record and model.record.confounded:
        return (
            f"the data could not tell what {listing(model.record.confounded)} does, since it only followed the states "
            "or another input; record again with random excitation added to each input on its own"
        )
    if model.record and model.record.verdict == "poor":
        return (
            "the model's verdict is poor: it predicts too badly to control with; record longer trials at a higher "
            "rate, with every state measured and random excitation on each input"
        )
    return None


def require_trusted(model: Model) -> None:
    if reason := objection(model):
        raise EqlctlError(reason)


def require_radians(model: Model, what: str, values: Mapping[str, ArrayLike]) -> None:
    """A state that was logged in degrees keeps its name, which invites values in degrees."""
    for name in (each for each in model.signals.logged_in_degrees if each in values):
        wanted, seen = np.ravel(values[name]), np.abs(model.usual_ranges[model.states.index(name)]).max()
        largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        if largest > (ONE_TURN if what == "target" and name in model.angles else max(ONE_TURN, LIKE_DEGREES * seen)):
            raise EqlctlError(
                f"the {what} of {name!r}, {largest:.3g}, looks like degrees, but the log's degrees were converted; "
                f"give it in radians, as {np.radians(largest):.3g}"
            )


def trusted_ranges(model: Model) -> dict[str, tuple[float, float]]:
    """Where a target may lie, for each state but an angle in which a learned and inexact model is nonlinear.

    Far from its data, a polynomial that stands in for another shape can hide a runaway.
    """
    if not model.record or model.record.verdict == "exact":
        return {}
    x, u = (dynamics := model.to_casadi()).sx_in()
    slopes = ca.jacobian(dynamics(x, u), x)
    found = {}
    for column in np.flatnonzero(~(model.signals.is_angle | model.signals.is_rotation)).tolist():
        if ca.depends_on(slopes[:, column], x[column]):
            low, high = model.usual_ranges[column].tolist()
            found[model.states[column]] = low - FAR_OUTSIDE * (high - low), high + FAR_OUTSIDE * (high - low)
    return found


def require_near_the_data(trusted: Mapping[str, tuple[float, float]], target: Mapping[str, ArrayLike]) -> None:
    """`trusted` is from `trusted_ranges`."""
    for name in (each for each in target if each in trusted):
        low, high = trusted[name]
        values = np.ravel(target[name])
        for value in values[np.isfinite(values) & ((values < low) | (values > high))]:
            raise EqlctlError(
                f"the target of {name!r}, {value:.3g}, is far outside the data, where a model that is not exact and "
                f"is nonlinear in it cannot be trusted; stay within {low:.3g} to {high:.3g}, or record trials there"
            )


def warn_of_extrapolation(model: Model, what: str, values: Mapping[str, ArrayLike]) -> None:
    """Only an `exact` model is likely to hold far from its data."""
    if not model.record or model.record.verdict == "exact":
        return
    values = dict(values)
    for names in (each for each in model.rotations if values.keys() >= set(each)):
        entries = [np.ravel(values[name])[0] for name in names]
        if np.mean([model.record.ranges[name] for name in names], axis=1) @ entries < 0:
            values |= {name: np.negative(values[name]) for name in names}
    for name in (each for each in values if each in model.record.ranges):
        (low, high), wanted = model.record.ranges[name], np.ravel(values[name])
        gaps = wanted - (low + high) / 2
        beyond = np.nan_to_num(np.abs(wrap(gaps) if name in model.angles else gaps)) - (high - low) / 2
        if beyond.max() > FAR_OUTSIDE * (high - low):
            warnings.warn(
                f"the {what} of {name!r}, {wanted[beyond.argmax()]:.3g}, is far outside the data ({low:.3g} to "
                f"{high:.3g}), and the model is not exact; record trials that go there",
                EqlctlWarning,
                stacklevel=3,
            )
