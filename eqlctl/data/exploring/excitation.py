"""Random inputs: over the whole range, or as a dither on the user's stabiliser."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

import numpy as np

from eqlctl.arrays import Array
from eqlctl.data.exploring.guard import Guard
from eqlctl.data.signals import Signals
from eqlctl.data.wrappers import Tap
from eqlctl.errors import EqlctlError

LONGEST_HOLD_SECONDS, LONGEST_HOLD_STEPS = 0.3, 10
SHORT_EPISODE, LEAST_STRENGTH = 8, 0.1

FIRST_DITHER = 0.08  # of an input's half-range
RAMP = 0.15  # of the budget: how soon the dither may be at full strength. Only the budget tells the user's time scale.
WANTED_USAGE = 0.25  # of the way to a limit: the peaks that a dither on a stabiliser adds
QUIET, MOST_QUIET = 0.3, 0.3  # of a ramp, in which the peaks are taken to be the stabiliser's own; and the most excused
FAINTEST_DITHER = 1e-3  # of the half-range, with which such a dither starts
GROWTH, MOST_ROOM = 1.2, 3.0  # its logarithm grows in a ramp by that many times log(wanted usage / peak), up to so much
PEAK_MEMORY = 3.0  # ramps
DOUBLET = 0.5  # of the longest hold, for each half of a pair
LOOK_AHEAD_SECONDS = 0.5  # over which the present speed is counted into the usage
SWITCHES = 0.25  # of the steps: how many discrete actions a full dither draws at random
ENDING = 0.05  # of a trial: the machine is then brought to rest


class Explorer(Protocol):
    def begin(self, steps: int, neutral: Array) -> None:
        """An episode of at most that many steps has been reset, and these are the neutral inputs at its start."""

    def __call__(self, observation: Any, applied: Array) -> Array:
        """The next inputs, given those that the last step applied."""


class Levels:
    """Values that are each held for a random number of calls."""

    def __init__(self, count: int, rng: np.random.Generator) -> None:
        self.left, self._values, self._rng = np.zeros(count, dtype=int), np.zeros(count), rng

    def __call__(self, low: Any, high: Any, longest: int) -> Array:
        self._values = np.where(self.left == 0, self._rng.uniform(low, high, len(self.left)), self._values)
        self.left = np.where(self.left == 0, self._rng.integers(1, longest + 1, len(self.left)), self.left) - 1
        return self._values


class Doublets:
    """Random values, each followed for as long by its negative, so that they leave no net push."""

    def __init__(self, count: int, rng: np.random.Generator) -> None:
        self._rng = rng
        self._values = np.zeros(count)
        self._holds = np.zeros(count, dtype=int)
        self._left = np.zeros(count, dtype=int)

    def __call__(self, size: float, longest: int) -> Array:
        """A pair that has begun keeps its size."""
        is_due = self._left == 0
        self._values = np.where(is_due, self._rng.uniform(-size, size, len(is_due)), self._values)
        self._holds = np.where(is_due, self._rng.integers(1, longest + 1, len(is_due)), self._holds)
        self._left = np.where(is_due, 2 * self._holds, self._left) - 1
        return np.where(self._left >= self._holds, self._values, -self._values)


def _longest_hold(strength: float, dt: float) -> int:
    return max(2, round(strength * max(LONGEST_HOLD_STEPS, LONGEST_HOLD_SECONDS / dt)))


class Unguarded:
    """Each input uniform within its bounds. An env that falls over at once shows more under gentler ones."""

    def __init__(self, signals: Signals, tap: Tap, rng: np.random.Generator, excitation: float) -> None:
        self._signals = signals
        self._tap = tap
        self._rng = rng
        self._excitation = excitation
        self._strength = 1.0
        self._calls_due = 0

    def begin(self, steps: int, neutral: Array) -> None:
        self._strength = float(np.clip(self._strength * (0.8 if self._calls_due > 0 else 1.25), LEAST_STRENGTH, 1))
        self._neutral = neutral
        self._levels, self._calls_due = Levels(len(self._signals.inputs), self._rng), min(steps - 1, SHORT_EPISODE)

    def __call__(self, observation: Any, applied: Array) -> Array:
        signals, self._calls_due = self._signals, self._calls_due - 1
        share = 1.0 if signals.action_values else min(self._strength, self._excitation)
        low, high = self._neutral + share * (np.transpose(signals.input_bounds) - self._neutral)
        return self._levels(low, high, _longest_hold(self._strength, self._tap.dt))


class Strength:
    """A dither's size, as a share of the half-range. It grows from small while recent peaks stay under `wanted`."""

    def __init__(self, budget: int, wanted: float) -> None:
        self.value, self._peak, self._steps, self._wanted = FIRST_DITHER, 0.0, RAMP * budget, wanted

    def update(self, usage: float) -> None:
        self._peak = max(usage, self._peak * math.exp(-1 / self._steps))
        room = np.clip(2 * (1 - self._peak / self._wanted), -2, 1)
        self.value = float(np.clip(self.value * FIRST_DITHER ** (-room / self._steps), FIRST_DITHER / 8, 1))


class Stabilised:
    """The user's policy plus a dither, which leaves room to the limits and to the policy's own bounds.

    A stabiliser that holds a machine still may do little against a push, and a position shows the push only seconds
    later. So the dither starts tiny, and grows more and more slowly as the peaks of what it is about to do grow.
    """

    def __init__(
        self,
        policy: Callable[[Any], Any],
        signals: Signals,
        guard: Guard,
        tap: Tap,
        rng: np.random.Generator,
        budget: int,
        excitation: float,
    ) -> None:
        self._policy = policy
        self._signals = signals
        self._guard = guard
        self._tap = tap
        self._rng = rng
        self._excitation = excitation
        self._ramp = RAMP * budget
        self._doublets = Doublets(len(signals.inputs), rng)
        self._mean = np.zeros(len(signals.inputs))
        # A discrete dither overrules the policy now and then, which cannot be made gentler.
        self._strength = min(excitation, FIRST_DITHER if signals.action_values else FAINTEST_DITHER)
        self._peak = self._quiet_peak = 0.0
        self._calls = self._left = 0

    def begin(self, steps: int, neutral: Array) -> None:
        if self._left > 1:  # the last episode ended early
            self._strength /= 2
        self._left = steps
        self._ending = ENDING * steps
        getattr(self._policy, "reset", lambda: None)()

    def __call__(self, observation: Any, applied: Array) -> Array:
        signals = self._signals
        low, high = np.transpose(signals.input_bounds)
        inputs = self._checked(self._policy(observation)).clip(low, high)
        self._calls += 1
        self._left -= 1
        self._mean = self._mean + (inputs - self._mean) / self._calls
        usage = self._guard.usage_ahead(round(LOOK_AHEAD_SECONDS / self._tap.dt))
        if not signals.action_values:
            usage = max(usage, (np.abs(inputs - self._mean) / (high - low) * 2).max())
        if self._calls <= QUIET * self._ramp:
            self._quiet_peak = min(max(usage, self._quiet_peak), MOST_QUIET)
        usage = (usage - self._quiet_peak) / (1 - self._quiet_peak)
        self._peak = max(usage, self._peak * math.exp(-1 / (PEAK_MEMORY * self._ramp)))
        room = np.clip(math.log(WANTED_USAGE / max(self._peak, 1e-9)), -MOST_ROOM, MOST_ROOM)
        self._strength = float(np.clip(self._strength * math.exp(GROWTH * room / self._ramp), 1e-6, self._excitation))
        size = self._strength * np.clip(3 - 2 * usage / WANTED_USAGE, 0, 1) * (self._left > self._ending)
        if signals.action_values:
            return self._rng.uniform(low, high, len(low)) if self._rng.random() < SWITCHES * size else inputs
        return inputs + (high - low) / 2 * self._doublets(size, _longest_hold(DOUBLET, self._tap.dt))

    def _checked(self, action: Any) -> Array:
        with suppress(TypeError, ValueError):
            if not self._signals.action_values or self._tap.env.action_space.contains(action):
                inputs = self._signals.inputs_of(action)
                if inputs.shape == self._mean.shape and np.isfinite(inputs).all():
                    return inputs
        raise EqlctlError(
            f"the policy must give a finite action of {self._tap.env.action_space}, not {str(action)[:80]}"
        )
