"""How soon the controller reports a fault of the rig, and how often it reports one that is not there."""

from collections import deque
from typing import Any

import gymnasium as gym
import measures
import numpy as np
from policies import policy

from eqlctl.arrays import Array

FAULTS = ("motor off", "motor reversed", "delay of 60 ms", "theta frozen", "x frozen", "all frozen")
PHASES = {"swinging": 0, "balancing": 250}  # the step at which a fault begins
SOON = 0.5  # seconds
CONSTANTS = {"cart_mass": 1.0, "pole_mass": 0.3, "pole_length": 0.6, "cart_friction": 0.1, "hinge_friction": 0.002}


class Faulty(gym.Wrapper):
    """The cart-pendulum, with one of `FAULTS` from the step `onset` on; or then one "wild reading" or "push"."""

    def __init__(self, fault: str, onset: int, **plant: Any) -> None:
        super().__init__(gym.make(measures.STANDARD, **plant))
        self.fault, self.onset = fault, onset

    def reset(self, **arguments: Any) -> tuple[Array, dict]:
        self.steps, self.sent = 0, deque([np.zeros(1)] * 4, maxlen=4)
        self.frozen, info = self.env.reset(**arguments)
        return self.frozen, info

    def step(self, action: Array) -> Any:
        plant: Any = self.unwrapped
        self.sent.append(action)
        fault, is_onset = self.fault * (self.steps >= self.onset), self.steps == self.onset
        if is_onset and fault == "push":
            plant.state += [0, 0, 0, plant.np_random.choice([-1, 1]) * plant.np_random.uniform(0.8, 1.2)]
        applied = {"motor off": 0 * action, "motor reversed": -action, "delay of 60 ms": self.sent[0]}
        observation, *rest = self.env.step(applied.get(fault, action))
        if is_onset and fault == "wild reading":
            observation[plant.np_random.integers(4)] = plant.np_random.choice([-9999, 5, -2])
        is_stuck = [fault in (f"{name} frozen", "all frozen") for name in plant.observes]
        self.frozen, self.steps = np.where(is_stuck, self.frozen, observation), self.steps + 1
        return self.frozen, *rest


def detection(kind: str, phase: str, noise: float, fault: str, seed: int) -> dict[str, Any]:
    env, onset = Faulty(fault, PHASES[phase], sensor_noise=noise), PHASES[phase]
    episode = measures.swing_up(env, policy(kind, noise), seed, seconds=onset / 50 + 4)
    statuses = np.array([*episode.statuses[onset:], "mismatch"])
    first = int(np.argmax(statuses == "mismatch"))
    result = {
        "soon": first * episode.dt <= SOON,
        "seconds": first * episode.dt,
        "then ok": np.mean(statuses[first:] == "ok"),
    }
    return result | {"stopped at s": (len(episode.statuses) - onset) * episode.dt if episode.stopped else np.inf}


def false_alarms(kind: str, noise: float, off: float, event: str, seed: int) -> dict[str, Any]:
    """Each constant of the plant is `off` by that share, up or down."""
    signs = np.random.default_rng(seed).choice([-1, 1], len(CONSTANTS))
    plant = {name: value * (1 + off * sign) for (name, value), sign in zip(CONSTANTS.items(), signs)}
    env = Faulty(event, 200, sensor_noise=noise, **plant)
    episode = measures.swing_up(env, policy(kind, noise), seed)
    shares = {
        f"{status} %": 100 * np.mean(np.array(episode.statuses) == status) for status in ("mismatch", "bad_observation")
    }
    return {"upright": measures.is_upright(episode, env), "no stop": not episode.stopped, **shares}
