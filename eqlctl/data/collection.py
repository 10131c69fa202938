"""Random trials from a Gymnasium env."""

from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from eqlctl.arrays import Array
from eqlctl.data.description import describe
from eqlctl.data.inference import with_inferred_names
from eqlctl.data.signals import Signals, float32_bounds
from eqlctl.data.trial import Trial
from eqlctl.data.wrappers import Tap
from eqlctl.errors import EqlctlError, require_positive, require_whole

MAX_STEPS = 10_000_000
LONGEST_HOLD_SECONDS = 0.3
LONGEST_HOLD_STEPS = 10
SHORT_EPISODE, LEAST_STRENGTH = 8, 0.1


def collect(
    env: gym.Env,
    *,
    trials: int = 2,
    seconds: float = 10.0,
    seed: int = 0,
    observes: Sequence[str | None] | None = None,
    angles: Sequence[str] = (),
    dt: float | None = None,
    action_values: Sequence[float] | None = None,
) -> list[Trial]:
    """Drive `env` with random actions, each uniform within the bounds and held for a random time.

    Args:
        trials, seconds: the budget is their product. An episode that ends early is followed by another.
        observes: names each observation entry: "x", "cos(theta)", "sin(theta)", or None to skip it.
            Without it, what is unambiguous is inferred and printed.
        angles: the directly observed states that are periodic.
        dt: seconds per step, wrappers included, if the env has no `dt`.
        action_values: for Discrete actions, the input that each stands for.
    """
    require_whole(1, trials=trials)
    require_whole(0, seed=seed)
    require_positive(seconds=seconds)
    tap, signals = Tap(env, dt), describe(env, observes, angles, action_values)
    if not 1 <= (steps := trials * round(seconds / tap.dt)) <= MAX_STEPS:
        raise EqlctlError(
            f"{trials} trials of {seconds:g} s are {steps} steps of {tap.dt:g} s; collect takes from 1 to {MAX_STEPS}"
        )
    with tap:
        episodes = _explore(tap, signals, trials, seconds, np.random.default_rng(seed))
    signals = describe(env, observes, angles, action_values, tap)
    collected = [
        Trial(np.arange(len(entries)) * tap.dt, signals.sensors.read(entries), inputs, signals)
        for entries, inputs in episodes
    ]
    return with_inferred_names(collected) if signals.observes is None else collected


def _explore(
    tap: Tap, signals: Signals, trials: int, seconds: float, rng: np.random.Generator
) -> list[tuple[Array, Array]]:
    """The observations (n, entries) and the inputs (n - 1, inputs) of each episode."""
    episodes: list[tuple[Array, Array]] = []
    spent, strength = 0, 1.0
    bounds = float32_bounds(*np.transpose(signals.input_bounds))

    def allowed() -> int:
        steps = max(1, round(seconds / tap.dt))
        return min(steps, trials * steps - spent)

    while allowed():
        observed, applied = [_entries(signals, tap.env.reset(seed=int(rng.integers(2**31)))[0], 0)], []
        for value in _excitation(signals, tap, strength, rng):
            action = signals.action(value, bounds)
            applied.append(signals.inputs_of(action))
            observation, has_ended, is_cut_short = tap.step(action)
            observed.append(_entries(signals, observation, len(observed)))
            if has_ended or len(applied) == allowed():
                break
        # An env that falls over at once shows more under gentler actions.
        has_fallen = len(applied) < min(allowed(), SHORT_EPISODE)
        strength = float(np.clip(strength * (0.8 if has_fallen else 1.25), LEAST_STRENGTH, 1))
        spent, whole = spent + len(applied), len(applied) - is_cut_short
        episodes += [(np.array(observed[: whole + 1]), np.array(applied[:whole]))] if whole else []
    return episodes


def _excitation(signals: Signals, tap: Tap, strength: float, rng: np.random.Generator) -> Iterator[Array]:
    low, high = np.transpose(signals.input_bounds)
    if not signals.action_values:
        neutral = np.clip(0, low, high)
        low, high = neutral + strength * (low - neutral), neutral + strength * (high - neutral)
    value, left = low, np.zeros(len(low), dtype=int)
    while True:
        longest = max(2, round(strength * max(LONGEST_HOLD_STEPS, LONGEST_HOLD_SECONDS / tap.dt)))
        value = np.where(left == 0, rng.uniform(low, high), value)
        left = np.where(left == 0, rng.integers(1, longest + 1, len(low)), left) - 1
        yield value


def _entries(signals: Signals, observation: Any, step: int) -> Array:
    entries, labels = signals.flatten(observation), signals.sensors.observes
    if len(entries) != len(labels):
        raise EqlctlError(f"the env gave an observation of {len(entries)} entries, not {len(labels)}")
    for label, value in zip(labels, entries):
        if label is not None and not np.isfinite(value):
            raise EqlctlError(f"the env's observation is not finite: {label!r} is {value} at step {step}")
    return entries
