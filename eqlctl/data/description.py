"""From a Gymnasium env and what the user declares to `Signals`."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from eqlctl.data.actions import action_space_of
from eqlctl.data.neutral import with_neutral_of
from eqlctl.data.rotations import Rotations, as_rotations
from eqlctl.data.signals import Part, Sensors, Signals, as_names, rate_names
from eqlctl.data.wrappers import Tap, is_unchanged
from eqlctl.errors import EqlctlError, require_known

MAX_ENTRIES = 10_000


def describe(
    env: gym.Env,
    observes: Sequence[str | None] | None,
    angles: Sequence[str],
    action_values: Sequence[float] | None,
    order: int | None = None,
    tap: Tap | None = None,
    rotations: Rotations = (),
) -> Signals:
    """Where neither the user nor the env names the entries, `observes` is None and each is a state.

    With a `tap` that has run, the env's own names are kept only for the signals that its wrappers left unchanged.
    """
    if isinstance(env, gym.vector.VectorEnv):
        raise EqlctlError("this is a vector env, whose resets pass for steps; give a single env, as from gym.make")
    signals = observed(env, observes, angles, order, tap, rotations)
    actions = _actions(action_space_of(env), action_values)
    inputs = _input_names(env, len(actions["input_bounds"]), signals.states, tap)
    return with_neutral_of(env, signals.replace(inputs=inputs, **actions))


def observed(
    env: gym.Env,
    observes: Sequence[str | None] | None,
    angles: Sequence[str],
    order: int | None,
    tap: Tap | None = None,
    rotations: Rotations = (),
) -> Signals:
    """The same without the actions."""
    space = env.observation_space
    spaces: Any = space.items() if isinstance(space, gym.spaces.Dict) else [(None, space)]
    if not all(isinstance(each, gym.spaces.Box) for _, each in spaces):
        raise EqlctlError(f"the env's observations must be a Box or a Dict of Boxes, not {space}")
    if (entries := gym.spaces.flatdim(space)) > MAX_ENTRIES:
        raise EqlctlError(f"an observation of {entries} entries is beyond the limit of {MAX_ENTRIES}")
    parts, angles = tuple(_part(box, key) for key, box in spaces), as_names(angles)
    rotations = as_rotations(rotations)
    if observes is None and hasattr(env.unwrapped, "observes") and space == env.unwrapped.observation_space:
        observes, own_angles = env.unwrapped.observes, getattr(env.unwrapped, "angles", ())
        observes = _labels_that_hold(tap, as_names(observes), own_angles, parts) if tap and tap.inner else observes
        angles = angles or tuple(name for name in own_angles if name in Sensors(as_names(observes)).states)
    sensors = Sensors(_default_names(parts) if observes is None else as_names(observes))
    if len(sensors.observes) != entries:
        raise EqlctlError(f"observes names {len(sensors.observes)} entries, but the env gives {entries}")
    require_known(angles, sensors.states, "angle")
    rotations = rotations or _own_rotations(env, sensors)
    if order is None:
        is_whole = space.shape == env.unwrapped.observation_space.shape  # or a wrapper may have added the rates
        order = 2 if is_whole and hasattr(env.unwrapped, "observes") and getattr(env.unwrapped, "order", 1) == 2 else 1
    rates = rate_names(sensors.states, order)
    return Signals(
        states=sensors.states + rates,
        angles=tuple(name for name in sensors.states if name in (*angles, *sensors.angles)),
        rotations=rotations,
        observes=None if observes is None and not rates else sensors.observes,
        observation_space=parts,
        derived=rates,
    )


def _own_rotations(env: gym.Env, sensors: Sensors) -> tuple[Any, ...]:
    """Those that the env declares, if their entries still have its names."""
    own = as_rotations(getattr(env.unwrapped, "rotations", ())) if hasattr(env.unwrapped, "observes") else ()
    return tuple(each for each in own if set(each) <= set(sensors.states))


def _actions(space: gym.Space, values: Sequence[float] | None) -> dict[str, Any]:
    if isinstance(space, gym.spaces.Discrete):
        # Any two values differ from the true ones only by a scale and an offset, which the equations absorb.
        values = (-1.0, 1.0) if values is None and space.n == 2 else values
        if values is None or len(values) != space.n or len(set(values)) < 2:
            raise EqlctlError(
                f"give the input that each of the env's {space.n} actions stands for, "
                "as action_values=[...] (or --action-values)"
            )
        return {
            "input_bounds": ((min(values), max(values)),),
            "action_values": tuple(values),
            "first_action": int(space.start),
        }
    if not (isinstance(space, gym.spaces.Box) and space.dtype in (np.float32, np.float64)):
        raise EqlctlError(f"the env's actions must be Discrete or a Box of floats, not {space}")
    if values is not None:
        raise EqlctlError("action_values is for Discrete actions, and this env's are continuous")
    if not space.is_bounded():
        raise EqlctlError("the env's actions are unbounded, so no random action is safe; give the Box bounds")
    part = _part(space, None)
    return {"input_bounds": tuple(zip(part.low, part.high)), "action_space": part}


def _part(box: gym.spaces.Box, key: str | None) -> Part:
    low, high = (np.ravel(bound).astype(float).tolist() for bound in (box.low, box.high))
    dtype: Any = str(box.dtype)
    return Part(key=key, shape=box.shape, dtype=dtype, low=low, high=high)


def _default_names(parts: Sequence[Part]) -> list[str]:
    return [
        part.key if part.key and len(part.low) == 1 else f"{part.key or 'obs'}{index}"
        for part in parts
        for index in range(len(part.low))
    ]


def _labels_that_hold(
    tap: Tap, labels: Sequence[str | None], angles: Sequence[str], parts: Sequence[Part]
) -> list[str | None]:
    inner, outer = (
        np.array([gym.spaces.flatten(tap.env.observation_space, observation) for _, observation in steps]).T
        for steps in (tap.inner, tap.outer)
    )
    found = list(labels)
    for name, entries in Sensors(labels).entries.items():
        if not all(is_unchanged(inner[i], outer[i], name in angles and kind == "value") for kind, i in entries.items()):
            for index in entries.values():
                found[index] = _default_names(parts)[index]
    return found


def _input_names(env: gym.Env, count: int, states: Sequence[str], tap: Tap | None) -> tuple[str, ...]:
    stem = "action" if any(name.rstrip("0123456789") == "u" for name in states) else "u"
    plain = (stem,) if count == 1 else tuple(f"{stem}{index + 1}" for index in range(count))
    own = tuple(getattr(env.unwrapped, "input_names", ()))
    if len(own) != count:
        return plain
    if not (tap and tap.inner) or isinstance(env.action_space, gym.spaces.Discrete):
        return own
    inner, outer = (np.array([np.ravel(action) for action, _ in steps]).T for steps in (tap.inner, tap.outer))
    return tuple(name if is_unchanged(*pair) else other for name, other, *pair in zip(own, plain, outer, inner))
