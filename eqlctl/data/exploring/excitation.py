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
WANTED_USAGE = 0.5  # of the way to a limit: the peaks that a dither on a stabiliser grows to
SWITCHES = 0.25  # of the steps: how many discrete actions a full dither draws at random
ENDING = 0.05  # of a trial: the machine is then brought to rest


class Explorer(Protocol):
    def begin(self, steps: int) -> None:
        """An episode of at most that many steps has been reset."""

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


def _longest_hold(strength: float, dt: float) -> int:
    return max(2, round(strength * max(LONGEST_HOLD_STEPS, LONGEST_HOLD_SECONDS / dt)))


class Unguarded:
    """Each input uniform within its bounds. An env that falls over at once shows more under gentler ones."""

    def __init__(self, signals: Signals, tap: Tap, rng: np.random.Generator) -> None:
        self._signals, self._tap, self._rng, self._strength, self._calls_due = signals, tap, rng, 1.0, 0
        self._neutral = signals.neutral()

    def begin(self, steps: int) -> None:
        self._strength = float(np.clip(self._strength * (0.8 if self._calls_due > 0 else 1.25), LEAST_STRENGTH, 1))
        self._levels, self._calls_due = Levels(len(self._signals.inputs), self._rng), min(steps - 1, SHORT_EPISODE)

    def __call__(self, observation: Any, applied: Array) -> Array:
        signals, self._calls_due = self._signals, self._calls_due - 1
        share = 1.0 if signals.action_values else self._strength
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
    """The user's policy plus a dither, which leaves room to the limits and to the policy's own bounds."""

    def __init__(
        self,
        policy: Callable[[Any], Any],
        signals: Signals,
        guard: Guard,
        tap: Tap,
        rng: np.random.Generator,
        budget: int,
    ) -> None:
        self._policy, self._signals, self._guard, self._tap, self._rng = policy, signals, guard, tap, rng
        self._strength, self._levels = Strength(budget, WANTED_USAGE), Levels(len(signals.inputs), rng)
        self._mean, self._calls, self._left = np.zeros(len(signals.inputs)), 0, 0

    def begin(self, steps: int) -> None:
        self._strength.value /= 1 + (self._left > 1)  # the last episode ended early
        self._left, self._ending = steps, ENDING * steps
        getattr(self._policy, "reset", lambda: None)()

    def __call__(self, observation: Any, applied: Array) -> Array:
        signals, (low, high), usage = self._signals, np.transpose(self._signals.input_bounds), self._guard.usage
        inputs = self._checked(self._policy(observation))
        self._calls, self._left, inputs = self._calls + 1, self._left - 1, inputs.clip(low, high)
        self._mean = self._mean + (inputs - self._mean) / self._calls
        if not signals.action_values:
            usage = max(usage, (np.abs(inputs - self._mean) / (high - low) * 2).max())
        self._strength.update(usage)
        size = self._strength.value * np.clip(3 - 2 * usage / WANTED_USAGE, 0, 1) * (self._left > self._ending)
        if signals.action_values:
            return self._rng.uniform(low, high, len(low)) if self._rng.random() < SWITCHES * size else inputs
        return inputs + size * (high - low) / 2 * self._levels(-1, 1, _longest_hold(self._strength.value, self._tap.dt))

    def _checked(self, action: Any) -> Array:
        with suppress(TypeError, ValueError):
            if not self._signals.action_values or self._tap.env.action_space.contains(action):
                inputs = self._signals.inputs_of(action)
                if inputs.shape == self._mean.shape and np.isfinite(inputs).all():
                    return inputs
        raise EqlctlError(
            f"the policy must give a finite action of {self._tap.env.action_space}, not {str(action)[:80]}"
        )
