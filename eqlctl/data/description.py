"""From a Gymnasium env and what the user declares to `Signals`."""

from collections.abc import Sequence

import gymnasium as gym
import numpy as np

from eqlctl.data.signals import Sensors, Signals, as_names
from eqlctl.errors import EqlctlError, require_known, require_positive


def step_of(env: gym.Env, dt: float | None) -> float:
    """Seconds per step: `dt` if given, or else the env's own."""
    dt = getattr(env.unwrapped, "dt", None) if dt is None else dt
    if dt is None:
        raise EqlctlError("the env has no `dt`; give the seconds per step as dt=... (or --dt)")
    require_positive(dt=dt)
    return float(dt)


def describe(env: gym.Env, observes: Sequence[str | None] | None, angles: Sequence[str]) -> Signals:
    actions, space = env.action_space, env.observation_space
    if not isinstance(actions, gym.spaces.Box):
        raise EqlctlError(f"the env's actions must be a Box, not {actions}")
    if not actions.is_bounded():
        raise EqlctlError("the env's actions are unbounded, so no random action is safe; give the Box bounds")
    parts = list(space.values()) if isinstance(space, gym.spaces.Dict) else [space]
    boxes = [part for part in parts if isinstance(part, gym.spaces.Box)]
    if len(boxes) < len(parts):
        raise EqlctlError(f"the env's observations must be a Box or a Dict of Boxes, not {space}")
    bounds = [pair for box in boxes for pair in _bounds(box)]

    angles = as_names(angles)
    if observes is None:
        observes = getattr(env.unwrapped, "observes", None)
        angles = angles or getattr(env.unwrapped, "angles", ())
    if observes is None:
        raise EqlctlError(
            f"name the env's {len(bounds)} observation entries with observes=[...] (or --observes), "
            "such as 'x', 'cos(theta)', 'sin(theta)', or None to skip one"
        )
    sensors = Sensors(as_names(observes))
    if len(sensors.observes) != len(bounds):
        raise EqlctlError(f"observes names {len(sensors.observes)} entries, but the env gives {len(bounds)}")
    require_known(angles, sensors.states, "angle")
    return Signals(
        states=sensors.states,
        inputs=_input_names(env, actions.low.size, sensors.states),
        angles=tuple(name for name in sensors.states if name in (*angles, *sensors.angles)),
        input_bounds=_bounds(actions),
        observes=sensors.observes,
        observation_bounds=tuple(bounds),
        observation_keys=tuple(space.keys()) if isinstance(space, gym.spaces.Dict) else None,
        action_shape=None if len(actions.shape) == 1 else actions.shape,
    )


def _bounds(box: gym.spaces.Box) -> tuple[tuple[float, float], ...]:
    return tuple(zip(np.ravel(box.low).astype(float).tolist(), np.ravel(box.high).astype(float).tolist()))


def _input_names(env: gym.Env, count: int, states: Sequence[str]) -> tuple[str, ...]:
    own = getattr(env.unwrapped, "input_names", ())
    if len(own) == count:
        return tuple(own)
    stem = "action" if any(name.rstrip("0123456789") == "u" for name in states) else "u"
    return (stem,) if count == 1 else tuple(f"{stem}{index + 1}" for index in range(count))
