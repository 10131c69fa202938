"""Running a policy in an env, and judging the run on the env's own states."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import gymnasium as gym
import numpy as np

from eqlctl.arrays import Array, wrap
from eqlctl.data.neutral import Rest, after_the_end, with_zero_of
from eqlctl.data.signals import Signals
from eqlctl.model.model import Model


class Policy(Protocol):
    last: Any

    @property
    def model(self) -> Model: ...

    def reset(self) -> None: ...

    def __call__(self, observation: Any) -> Any: ...


@dataclass(frozen=True)
class Episode:
    """Attributes:
    states: (steps + 1, states): the true ones where the env reports them in `info["state"]`, else as observed.
    inputs: (steps, inputs). step_times: (steps,) seconds that each call of the policy took.
    terminated: whether the env ended the episode by its own rule. stopped: whether the controller gave up.
    """

    signals: Signals
    dt: float
    states: Array
    inputs: Array
    step_times: Array
    statuses: tuple[str, ...]
    reward: float
    terminated: bool
    touched_stop: bool
    stopped: bool

    @property
    def time(self) -> Array:
        return np.arange(len(self.states)) * self.dt

    def misses(self, target: Mapping[str, float]) -> Array:
        """(steps + 1, targeted states): the distance of each from its target. Angles wrap, and q is -q."""
        columns, states = [self.signals.states.index(name) for name in target], self.states.copy()
        for names, turned in zip(self.signals.rotations, self.signals.rotation_columns):
            states[:, turned] *= np.where(states[:, turned] @ [target.get(name, 0) for name in names] < 0, -1, 1)[
                :, None
            ]
        gaps = states[:, columns] - list(target.values())
        return np.abs(np.where(self.signals.is_angle[columns], wrap(gaps), gaps))

    def settled_at(self, target: Mapping[str, float], tolerance: Any) -> float:
        """The time from which every targeted state stays within tolerance; infinite if the run ends outside it."""
        outside = np.flatnonzero(~(self.misses(target) <= tolerance).all(axis=1))
        return float(np.append(self.time, np.inf)[outside[-1] + 1]) if outside.size else 0.0

    def holds(self, target: Mapping[str, float], tolerance: Any, *, seconds: float) -> bool:
        """Whether the target was held for all of the last `seconds`."""
        return bool(self.settled_at(target, tolerance) <= self.time[-1] - seconds + 1e-9)


def has_states_of(env: gym.Env, signals: Signals) -> bool:
    """Whether the env's own state, as its info and its picture have it, is the one that the model calls so."""
    return getattr(env.unwrapped, "state_names", getattr(env.unwrapped, "observes", None)) == signals.logged


def run_episode(
    env: gym.Env, policy: Policy, *, steps: int, seed: int, options: dict[str, Any] | None = None
) -> Episode:
    """Reset both, then run for `steps`, or until the env ends the episode or the controller stops.

    The last input is the stopped controller's safe one, or else one more step takes the input off the machine. A state
    that nothing reports is recorded as NaN.
    """
    signals = policy.model.signals
    sensors = signals.sensors
    columns = [signals.states.index(name) for name in sensors.states]
    is_own = has_states_of(env, signals)

    def state_in(observation: Any, info: dict[str, Any]) -> Array:
        state = np.full(len(signals.states), np.nan)
        if is_own and "state" in info:
            state[: len(signals.logged)] = info["state"]
        else:
            state[columns] = sensors.read(signals.flatten(observation))
        return state

    def inputs_in(observation: Any, action: Any) -> Array:
        found = np.full(len(signals.inputs), np.nan)
        found[~signals.is_disturbance] = signals.inputs_of(action)
        for name, index in sensors.disturbances.items():
            found[signals.inputs.index(name)] = signals.flatten(observation)[index]
        return found

    # The model may have been learned without this env's wrappers.
    rest = Rest(env, with_zero_of(env, signals))
    observation, info = env.reset(seed=seed, options=options)
    policy.reset()
    states, inputs, calls, reward, touched = [state_in(observation, info)], [], [], 0.0, False
    terminated = truncated = False
    with rest.on_failure():
        rest.note(observation)
        for _ in range(steps):
            action = policy(observation)
            inputs.append(inputs_in(observation, action))
            calls.append((policy.last.time, policy.last.status))
            observation, earned, terminated, truncated, info = env.step(action)
            rest.note(observation)
            states.append(state_in(observation, info))
            reward, touched = reward + float(earned), touched or info.get("at_stop", False)
            if terminated or truncated or policy.last.stopped:
                break
        if not policy.last.stopped and (terminated or truncated):
            after_the_end(rest.send)
        elif not policy.last.stopped:
            rest.send()
    times, statuses = zip(*calls)
    return Episode(
        signals,
        policy.model.dt,
        np.array(states),
        np.array(inputs),
        np.array(times),
        statuses,
        reward,
        bool(terminated),
        touched,
        policy.last.stopped,
    )
