"""What an env's wrappers make of an action on its way to the machine."""

from copy import copy

import gymnasium as gym
import numpy as np

from eqlctl.arrays import Array
from eqlctl.data.signals import Signals, float32_bounds
from eqlctl.data.wrappers import wrappers

HELD_CALLS = 25  # over which an action is held, so that a wrapper that smooths, sticks or adds noise shows its level
NEWTON_STEPS, NUDGE = 6, 0.05  # of an input's range
DIGITS = 6  # of that range, which a float32 action holds


def action_space_of(env: gym.Env) -> gym.Space:
    """`ClipAction` takes any number, but only those within the space under it do anything."""
    for layer in wrappers(env):
        if isinstance(layer, gym.wrappers.ClipAction) and layer.action_space == env.action_space:
            return action_space_of(layer.env)
    return env.action_space


def outer_inputs(env: gym.Env, signals: Signals, inner: float | Array) -> Array:
    """(inputs,) those that reach the innermost env as these, or as nearly as its wrappers allow."""
    layers = [each for each in wrappers(env) if isinstance(each, gym.ActionWrapper)]
    space = env.unwrapped.action_space
    if not (layers and signals.action_space and isinstance(space, gym.spaces.Box)):
        return np.full(len(signals.inputs), inner)
    low, high = np.array([signals.action_space.low, signals.action_space.high])
    wanted = np.clip(inner, space.low.ravel(), space.high.ravel())

    def passed(inputs: Array) -> Array:
        held = [copy(each) for each in layers]  # a wrapper may remember its last action
        found = []
        for _ in range(HELD_CALLS):
            action = signals.action(inputs, float32_bounds(low, high))
            for layer in held:
                action = layer.action(action)
            found.append(np.array(action, dtype=float).ravel())
        return np.median(found[HELD_CALLS // 2 :], axis=0)

    inputs = np.clip(0.0, low, high)
    for _ in range(NEWTON_STEPS):
        reached = passed(inputs)
        nudges = NUDGE * (high - low) * np.where(inputs > (low + high) / 2, -1, 1)
        slopes = np.transpose([passed(inputs + nudge) - reached for nudge in np.diag(nudges)])
        inputs = (inputs + nudges * np.linalg.lstsq(slopes, wanted - reached)[0]).clip(low, high)
    return np.array([round(value, DIGITS - int(np.log10(span or 1))) for value, span in zip(inputs, high - low)]) + 0.0
