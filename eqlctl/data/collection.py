"""Random trials from a Gymnasium env."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import gymnasium as gym
import numpy as np

from eqlctl.arrays import Array
from eqlctl.data.description import describe, step_of
from eqlctl.data.inference import with_inferred_names
from eqlctl.data.signals import Signals, float32_bounds
from eqlctl.data.trial import Trial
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
        dt: seconds per step, if the env has no `dt`.
        action_values: for Discrete actions, the input that each stands for.
    """
    require_whole(1, trials=trials)
    require_whole(0, seed=seed)
    require_positive(seconds=seconds)
    dt = step_of(env, dt)
    signals = describe(env, observes, angles, action_values)
    steps = round(seconds / dt)
    if not 1 <= steps * trials <= MAX_STEPS:
        raise EqlctlError(
            f"{trials} trials of {seconds:g} s are {steps * trials} steps of {dt:g} s; "
            f"collect takes from 1 to {MAX_STEPS}"
        )
    rng = np.random.default_rng(seed)
    collected: list[Trial] = []
    remaining, strength = steps * trials, 1.0
    while remaining:
        allowed = min(steps, remaining)
        inputs = islice(_excitation(signals, dt, strength, rng), allowed)
        collected.append(_episode(env, signals, dt, inputs, int(rng.integers(2**31))))
        lasted = len(collected[-1].inputs)
        remaining -= lasted
        # An env that falls over at once shows more under gentler actions.
        strength = float(np.clip(strength * (0.8 if lasted < min(allowed, SHORT_EPISODE) else 1.25), LEAST_STRENGTH, 1))
    return with_inferred_names(collected) if signals.observes is None else collected


def _excitation(signals: Signals, dt: float, strength: float, rng: np.random.Generator) -> Iterator[Array]:
    low, high = np.transpose(signals.input_bounds)
    if not signals.action_values:
        neutral = np.clip(0, low, high)
        low, high = neutral + strength * (low - neutral), neutral + strength * (high - neutral)
    longest = max(2, round(strength * max(LONGEST_HOLD_STEPS, LONGEST_HOLD_SECONDS / dt)))
    value, left = low, np.zeros(len(low), dtype=int)
    while True:
        value = np.where(left == 0, rng.uniform(low, high), value)
        left = np.where(left == 0, rng.integers(1, longest + 1, len(low)), left) - 1
        yield value


def _episode(env: gym.Env, signals: Signals, dt: float, inputs: Iterator[Array], seed: int) -> Trial:
    states = [observed_state(signals, env.reset(seed=seed)[0], 0)]
    applied, bounds = [], float32_bounds(*np.transpose(signals.input_bounds))
    for value in inputs:
        action = signals.action(value, bounds)
        applied.append(signals.inputs_of(action))
        observation, _, terminated, truncated, _ = env.step(action)
        states.append(observed_state(signals, observation, len(states)))
        if terminated or truncated:
            break
    return Trial(np.arange(len(states)) * dt, np.array(states), np.array(applied), signals)


def observed_state(signals: Signals, observation: Any, step: int) -> Array:
    entries, labels = signals.flatten(observation), signals.sensors.observes
    if len(entries) != len(labels):
        raise EqlctlError(f"the env gave an observation of {len(entries)} entries, not {len(labels)}")
    for label, value in zip(labels, entries):
        if label is not None and not np.isfinite(value):
            raise EqlctlError(f"the env's observation is not finite: {label!r} is {value} at step {step}")
    return signals.sensors.read(entries)
