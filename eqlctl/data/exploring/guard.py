"""The readings that are watched during trials, and their limits."""

from collections import deque
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from eqlctl.arrays import Array, wrap
from eqlctl.data.limits import require_unlimited_rotations
from eqlctl.data.rotations import normalised, turns
from eqlctl.data.signals import Signals
from eqlctl.errors import EqlctlError

RECENT = 8  # readings from which a speed is found
SPEED_ERRORS = 3.0  # standard errors of that speed, which noise may account for
WARNING_USAGE, WARNING_STEPS = 0.8, 3  # that far out, the trials stop if a limit would be crossed within these
_POWERS = np.vander(np.arange(1.0 - RECENT, 1), 3)
_SOLVER = np.linalg.pinv(_POWERS)
ADVICE = "so the trials were stopped; start farther from the limit, lower excitation=, or give a stabiliser as policy="


class View(NamedTuple):
    """One observation's states, the limits on them, and those that another view reads in their place."""

    signals: Signals
    limits: Mapping[str, tuple[float, float]]
    read_elsewhere: Collection[str] = ()


class Guard:
    """Reads each state of the first view, the limited ones of any other, and limited rates that have no sensor.

    Attributes:
        low, high, is_angle: (readings,)
        is_turn: (readings,) a rotation is read as three of these: the axis times the angle from its first start.
        readings: (readings,) the last, with angles unwrapped.
        middle, reach: (readings,) the centre of the limits, and their distance from it; infinite if there are none.
            Beside an open side, the centre is halfway to the limit from where the first trial began.
    """

    def __init__(self, views: Sequence[View]) -> None:
        rows, self._signals, first = [], [view.signals for view in views], 0
        for signals, limits, elsewhere in views:
            require_unlimited_rotations(signals, limits)
            measured, scalars = signals.sensors.states, [each[0] for each in signals.rotations]
            for place, name in enumerate(signals.states):
                if name in limits or (not first and name in measured and name not in [*scalars, *elsewhere]):
                    ends = limits.get(name, (-np.inf, np.inf))
                    rows.append(
                        (name, first + place % len(measured), name not in measured, name in signals.angles, *ends)
                    )
            first += len(measured)
        self._names, self._sources, self._is_rate, self.is_angle, self.low, self.high = map(np.array, zip(*rows))
        self._wraps = np.concatenate([each.is_angle[: len(each.sensors.states)] for each in self._signals])
        self.is_turn = np.isin(self._sources, self._signals[0].rotation_columns)
        self._attitudes: Array | None = None
        self.is_limited, self.middle = np.isfinite(self.low) | np.isfinite(self.high), np.zeros(0)

    def begin(self, observations: Sequence[Any]) -> None:
        self._states = self._read(observations)
        readings = np.where(self._is_rate, 0.0, self._states[self._sources])
        if not self.middle.size:
            low, high = (np.where(np.isfinite(ends), ends, readings) for ends in (self.low, self.high))
            self.middle, self.reach = (low + high) / 2, np.where(self.is_limited, (high - low) / 2, np.inf)
        is_turned = self.is_angle & ~(self.is_limited & (self.low <= readings) & (readings <= self.high))
        self.readings = np.where(is_turned, self.middle + wrap(readings - self.middle), readings)
        self._recent = deque([self.readings], maxlen=RECENT)
        self._trends = np.zeros(len(readings))
        self._require_within(self.readings, "starts at", "so no trial began; bring the machine within them first")

    def update(self, observations: Sequence[Any], dt: float) -> None:
        before, read = self._states, self._read(observations)
        self._states = np.where(np.isfinite(read), read, before)  # a wrapper may mend what the innermost env gives
        changes = np.where(self._wraps, wrap(self._states - before), self._states - before)[self._sources]
        self.readings = np.where(self._is_rate, changes / dt, self.readings + changes)
        self._recent.append(self.readings)
        speeds = _sure_speeds(np.array(self._recent)) * ~self._is_rate  # a limited rate can turn back within a step
        self._trends += (speeds - self._trends) / RECENT
        self._require_within(self.readings, "reached", ADVICE)
        coming = self.readings + WARNING_STEPS * speeds
        if self.usage > WARNING_USAGE:
            self._require_within(coming, "was about to reach", ADVICE)

    @property
    def usage(self) -> float:
        """The largest share of the way from the middle to a limit."""
        return self._usage_of(self.readings)

    def usage_ahead(self, steps: int) -> float:
        """The same over that many more steps at the present speeds."""
        return max(self.usage, self._usage_of(self.readings + steps * self._trends))

    def _usage_of(self, readings: Array) -> float:
        gaps = (readings - self.middle) / self.reach
        return float(np.maximum(gaps * np.isfinite(self.high), -gaps * np.isfinite(self.low)).max(initial=0))

    def _read(self, observations: Sequence[Any]) -> Array:
        states = np.concatenate([s.sensors.read(s.flatten(each)) for s, each in zip(self._signals, observations)])
        if (columns := self._signals[0].rotation_columns).size:
            attitudes = normalised(states, columns)[columns]
            self._attitudes = attitudes if self._attitudes is None else self._attitudes
            states[columns[:, 1:]] = turns(self._attitudes, attitudes)
        return states

    def _require_within(self, readings: Array, verb: str, advice: str) -> None:
        for at in np.flatnonzero((readings < self.low) | (readings > self.high) | ~(self.reach > 0)):
            raise EqlctlError(
                f"{self._names[at]} {verb} {readings[at]:.3g}, which is not within its limits "
                f"({self.low[at]:.3g}, {self.high[at]:.3g}), {advice}"
            )


def _sure_speeds(recent: Array) -> Array:
    """(readings,) each one's change in a step, from a parabola through these rows, less what noise may account for."""
    if len(recent) < RECENT:
        return np.zeros(recent.shape[1])
    slopes = _SOLVER @ recent
    errors = np.linalg.norm(_SOLVER[1]) * np.linalg.norm(recent - _POWERS @ slopes, axis=0) / np.sqrt(RECENT - 3)
    return np.sign(slopes[1]) * np.maximum(np.abs(slopes[1]) - SPEED_ERRORS * errors, 0)
