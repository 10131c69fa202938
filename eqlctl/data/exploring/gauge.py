"""How much of each input's range a machine can take, and how late it acts.

Nothing says beforehand whether a tenth of the range does nothing or crosses a limit in one step. So the range in use
starts tiny, and grows until its effect on a limited reading shows. From then on it is as large as leaves the feedback,
with its delay, time to act before a limit is crossed.
"""

import math

import numpy as np

from eqlctl.arrays import Array
from eqlctl.data.exploring.echo import echo_of
from eqlctl.data.exploring.guard import Guard
from eqlctl.data.exploring.local_model import History

FIRST_SHARE, LEAST_SHARE = 2e-3, 1e-6
LONGEST_DELAY, LEAST_WAIT = 0.25, 4  # seconds, and steps: the range grows by `GROWTH` in that time
TELLING_STEPS = 10  # nor in fewer steps than it takes to tell an echo from noise
GROWTH, LATER_GROWTH = 3.0, 1.7  # the latter once they show in a reading that has no limits
REACTING_STEPS, REACTING_DELAYS = 5, 4  # the time that feedback needs is that many steps, and that many delays
FALLING = 2.0  # a reading that changes by that many reaches in a second shows a machine that cannot wait
DRIFTS = (0.05, 0.25)  # of the way to a limit: one that drifts with no echo has its whole range by the second
TREND_ROWS, TREND_ERRORS = 4, 3.0  # the fewest readings that show a trend, and its standard errors that may be noise
LEAST_LISTENING, LISTENING_WAITS = 400, 8  # the steps, and the waits, that are searched for an echo
LISTENING_GAP = 0.08  # the share of the steps so far that passes between two searches


class Gauge:
    """Attributes:
    shares: (inputs,) of each range, that are in use.
    delay: steps.
    has_fallen: whether the machine fell under its neutral input at the start.
    """

    def __init__(self, half_ranges: Array, guard: Guard, dt: float) -> None:
        self.shares = np.full(len(half_ranges), FIRST_SHARE)
        self.delay = 0
        self.has_fallen = False
        self._half_ranges = half_ranges
        self._guard = guard
        self._dt = dt
        self._wait = max(LEAST_WAIT, math.ceil(LONGEST_DELAY / dt))
        self._is_known = False
        self._listened = self._longest = 0

    @property
    def is_settled(self) -> bool:
        """Whether the ranges have stopped growing."""
        return self._is_known or bool(self.shares.min() == 1)

    def update(self, history: History, drift: float) -> None:
        """At each step. `drift` is the share of the way to a limit that the machine has gone."""
        if not self.is_settled:
            growth = LATER_GROWTH if self._longest else GROWTH
            self.shares = np.minimum(self.shares * growth ** (1 / max(self._wait, TELLING_STEPS)), 1)
        # With no echo, what moves does so by itself, and cannot wait.
        if not (self.is_settled or self._longest):
            self.has_fallen = history.count <= self._wait and self._is_falling(history.since_reset()[0])
            patience = 0 if self.has_fallen else np.interp(drift, DRIFTS, [1, 0])
            self.shares = np.maximum(self.shares, FIRST_SHARE**patience)
        is_due = history.count >= (1 + LISTENING_GAP) * self._listened
        if is_due and history.count <= max(LEAST_LISTENING, LISTENING_WAITS * self._wait):
            self._listened = history.count
            self._listen(*history.since_reset())

    def _is_falling(self, readings: Array) -> bool:
        """Any reading may be the rate of a limited one, so each is set against the least reach."""
        if len(readings) < TREND_ROWS:
            return False
        (slopes, _), covariance = np.polyfit(self._dt * np.arange(len(readings)), readings, 1, cov=True)
        return bool(
            (np.abs(slopes) - TREND_ERRORS * np.sqrt(covariance[0, 0])).max() > FALLING * self._guard.reach.min()
        )

    def _listen(self, readings: Array, inputs: Array) -> None:
        """A short trial after a long one does not overrule it."""
        echo = echo_of(readings, inputs - inputs[0], self._wait) if len(readings) > self._longest else None
        if echo is None:
            return
        self._longest = len(readings)
        self.delay = echo.delay
        reach = self._guard.reach
        steps = REACTING_STEPS + REACTING_DELAYS * echo.delay
        peaks = self._half_ranges * echo.peaks(steps)
        if (echo.is_heard & self._guard.is_limited).any():
            self.shares = (1 / ((peaks / reach[:, None]).max(axis=0) + 1e-300)).clip(LEAST_SHARE, 1)
            self._is_known = True
        elif not self._is_known:
            travel = peaks.max(axis=0) * steps * self._dt / 2  # if that reading is the rate of a limited one
            self.shares = (reach.min() / (travel + 1e-300)).clip(self.shares, 1)
