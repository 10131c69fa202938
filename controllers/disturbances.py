"""Measured disturbances. To a controller they are parameters whose values it is told at each step."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from eqlctl.arrays import Array
from eqlctl.controllers.courses import samples_of
from eqlctl.data.signals import Sensors
from eqlctl.errors import EqlctlError, listing, require_known
from eqlctl.model.estimates import Estimates
from eqlctl.model.model import Model


def commanded(model: Model) -> Model:
    """With only the commanded inputs, and each disturbance as a parameter at the middle of its usual range."""
    if not model.disturbances:
        return model
    ranges = dict(zip(model.inputs, model.signals.input_bounds))
    values = model.estimates.values | {name: float(np.mean(ranges[name])) for name in model.disturbances}
    return replace(model, signals=model.signals.without_disturbances, estimates=Estimates(values=values))


def forecast_of(model: Model, sensors: Sensors, entries: Array, given: Any, time: float, ahead: Array) -> Array:
    """(ahead, disturbances) at those seconds from now: what is `given`, or else what the observation holds.

    A sequence begins at this step, and a function takes the seconds since the reset, which are now `time`.
    """
    given = {} if given is None else given
    if not isinstance(given, Mapping):
        raise EqlctlError(f"disturbances must map names to values, not {str(given)[:80]}")
    require_known(given, model.disturbances, "disturbance")
    if missing := [name for name in model.disturbances if name not in given and name not in sensors.disturbances]:
        raise EqlctlError(f"the observation lacks {listing(missing)}; call policy(observation, disturbances={{...}})")
    table = np.empty((len(ahead), len(model.disturbances)))
    for column, name in enumerate(model.disturbances):
        course = given[name] if name in given else entries[sensors.disturbances[name]]
        if callable(course):
            table[:, column] = samples_of([course(time + each) for each in ahead.tolist()])
        else:
            samples = samples_of(course)
            table[:, column] = samples[np.minimum((ahead / model.dt + 1e-6).astype(int), len(samples) - 1)]
    return table
