"""Measured disturbances. To a controller they are parameters whose values it is told at each step."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from eqlctl.arrays import Array
from eqlctl.controllers.problem.courses import samples_of
from eqlctl.controllers.problem.scales import HUGE
from eqlctl.data.signals import Sensors
from eqlctl.errors import EqlctlError, listing, require_known
from eqlctl.model.estimates import Estimates
from eqlctl.model.model import Model

FARTHEST = 10.0  # usual ranges: a value that is farther outside is a sensor's error code
NEAR_STAGES = 3  # whose forecast is read at each step; that of the others at their middles
MOST_SAMPLES = 64  # in one of them


def commanded(model: Model) -> Model:
    """With only the commanded inputs, and each disturbance as a parameter at the middle of its usual range."""
    if not model.disturbances:
        return model
    ranges = dict(zip(model.inputs, model.signals.input_bounds))
    values = model.estimates.values | {name: float(np.mean(ranges[name])) for name in model.disturbances}
    return replace(model, signals=model.signals.without_disturbances, estimates=Estimates(values=values))


def plausible(model: Model) -> dict[str, Array]:
    """Of each disturbance, the least and the most that are believed. A range of no width says nothing."""
    ranges = np.reshape(model.signals.input_bounds, (-1, 2))[model.signals.is_disturbance].T
    width = np.ptp(ranges, axis=0)
    ends = ranges + np.array([[-1], [1]]) * np.where(width > 0, FARTHEST * width, HUGE)
    return dict(zip(model.disturbances, ends.T))


class Forecast(NamedTuple):
    """Attributes:
    readings: (2, disturbances) now, and the mean until the next input acts.
    means: (stages, disturbances) over each stage from then on.
    wander: likewise, the most by which the integral strays from that of the mean within the stage.
    is_unsure: whether a value was not plausible, so that another stands in.
    """

    readings: Array
    means: Array
    wander: Array
    is_unsure: bool


class Forecaster:
    """Reads what a caller gives, or else what the observation holds, for stages of `stride` steps."""

    def __init__(self, model: Model, sensors: Sensors, delay: float, stride: int, stages: int) -> None:
        self._names, self._dt, self._places = model.disturbances, model.dt, sensors.disturbances
        self._late, self._stride, self._stages = round(delay / model.dt), stride, stages
        self._plausible = np.reshape(list(plausible(model).values()), (-1, 2)).T

    def __call__(self, entries: Array, given: Any, step: int, phase: int, last: Array | None) -> Forecast:
        """`phase` steps of the first stage have gone. `last`, or the usual value, replaces an implausible one.

        A sequence begins at this step, and a function takes the seconds since the reset.
        """
        edges = self._late + np.maximum(self._stride * np.arange(self._stages + 1) - phase, 0)
        spans = [(0, max(1, self._late)), *pairwise(edges[: NEAR_STAGES + 1].tolist())]
        near = [np.arange(start, stop, 1 + (stop - start - 1) // MOST_SAMPLES) for start, stop in spans]
        table = self._values(entries, given, step, np.concatenate([*near, (edges[:-1] + edges[1:] - 1) / 2]))
        is_plausible = (self._plausible[0] <= table) & (table <= self._plausible[1])
        present = table[0].copy()
        last = self._plausible.mean(axis=0) if last is None else last
        table = np.where(is_plausible, table, np.where(is_plausible[0], present, last))
        coming, *samples, means = np.split(table, np.cumsum(list(map(len, near))))
        wander = np.zeros_like(means)
        for stage, (values, (start, stop)) in enumerate(zip(samples, spans[1:])):
            means[stage], seconds = values.mean(axis=0), (stop - start) * self._dt / len(values)
            wander[stage] = seconds * np.abs(np.cumsum(values - means[stage], axis=0)).max(axis=0)
        return Forecast(np.array([present, coming.mean(axis=0)]), means, wander, not is_plausible.all())

    def _values(self, entries: Array, given: Any, step: int, ahead: Array) -> Array:
        """(ahead, disturbances), that many steps from now."""
        given = {} if given is None else given
        if not isinstance(given, Mapping):
            raise EqlctlError(f"disturbances must map names to values, not {str(given)[:80]}")
        require_known(given, self._names, "disturbance")
        if missing := [name for name in self._names if name not in given and name not in self._places]:
            raise EqlctlError(
                f"the observation lacks {listing(missing)}; call policy(observation, disturbances={{...}})"
            )
        table = np.empty((len(ahead), len(self._names)))
        for column, name in enumerate(self._names):
            course = given[name] if name in given else entries[self._places[name]]
            samples = samples_of(
                list(map(course, ((step + ahead) * self._dt).tolist())) if callable(course) else course
            )
            if samples is None:
                raise EqlctlError(
                    f"the disturbance {name!r} must be a number, a sequence of them or a function of time"
                )
            table[:, column] = samples if callable(course) else samples[np.minimum(ahead.astype(int), len(samples) - 1)]
        return table
