"""Targets and forecasts as users give them: a number, a value for each step, or a function of time."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from eqlctl.arrays import Array, wrap
from eqlctl.data.rotations import is_rotation
from eqlctl.errors import EqlctlError, listing, require_known
from eqlctl.model.model import Model

SPEED_STEPS = 200  # no plan looks less far ahead

Course = float | Sequence[float] | Array | Callable[[float], float]
Target = Mapping[str, Course]


def courses(model: Model, outputs: Sequence[str], target: Target) -> dict[str, Callable[[float], float]]:
    """Each targeted state or output as a function of time. The rate of a targeted position follows from it."""
    if not isinstance(target, Mapping) or not target:
        raise EqlctlError(f"target must map at least one state to a value, such as {{{model.states[0]!r}: 0}}")
    require_known(target, [*model.states, *outputs], "state or output in target" if outputs else "state in target")
    found = {name: _as_function(name, course, model.dt) for name, course in target.items()}
    for names in (each for each in model.rotations if not target.keys().isdisjoint(each)):
        entries = [found[name] for name in names if name in found]
        if len(entries) < len(names) or not is_rotation(np.array([each(0.0) for each in entries])):
            raise EqlctlError(f"a target for a rotation gives all of {listing(names)}, as a unit quaternion")
        found |= {name: partial(_share_of_norm, entries, place) for place, name in enumerate(names)}
    for position, (rate, gain) in sorted(model.rates.items()):
        if course := found.get(model.states[position]):
            is_angle = model.states[position] in model.angles
            found.setdefault(model.states[rate], partial(rate_of, course, model.dt, gain, is_angle))
    return found


def speeds_of(model: Model, found: Mapping[str, Callable[[float], float]]) -> dict[str, float]:
    """How fast each course usually moves at first, unless it is that of a rate. A jump is no speed."""
    rates, times = [model.states[rate] for rate, _ in model.rates.values()], model.dt * np.arange(0, SPEED_STEPS, 5)
    speeds = {
        name: [abs(rate_of(course, model.dt, 1.0, name in model.angles, time)) for time in times.tolist()]
        for name, course in found.items()
        if name not in rates
    }
    return {name: float(np.median(np.nan_to_num(each, posinf=0))) for name, each in speeds.items()}


def samples_of(values: Any) -> Array | None:
    """(steps,), or None if these are not a number or one row or column of them."""
    try:
        samples = np.atleast_1d(np.squeeze(np.array(values, dtype=float)))
    except (TypeError, ValueError):
        return None
    return samples if samples.ndim == 1 and samples.size else None


def rate_of(course: Callable[[float], float], dt: float, gain: float, is_angle: bool, time: float) -> float:
    change = course(time + dt) - course(time)
    return (wrap(change) if is_angle else change) / dt / gain


def _as_function(name: str, course: Any, dt: float) -> Callable[[float], float]:
    samples = samples_of(course(0.0) if callable(course) else course)
    if samples is None or not np.isfinite(samples).all():
        raise EqlctlError(f"the target of {name!r} must be a finite number, a sequence of them or a function of time")
    return course if callable(course) else partial(_sample_of, samples, dt)


def _share_of_norm(entries: Sequence[Callable[[float], float]], place: int, time: float) -> float:
    values = [each(time) for each in entries]
    return values[place] / (math.hypot(*values) or math.nan)


def _sample_of(samples: Array, dt: float, time: float) -> float:
    return float(samples[min(round(time / dt), len(samples) - 1)])
