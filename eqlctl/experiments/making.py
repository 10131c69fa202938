"""Making an env from its id, and matching a model to it."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import gymnasium as gym

from eqlctl.data.description import describe
from eqlctl.data.exploring.declared import declared_limits
from eqlctl.data.limits import narrowed
from eqlctl.data.neutral import step_of
from eqlctl.data.signals import Signals
from eqlctl.errors import EqlctlError, listing
from eqlctl.model.model import Model


def make_env(env_id: str, arguments: Mapping[str, Any]) -> gym.Env:
    """`env_id` is a registered id, or `module:Id` to import the module that registers it."""
    # An installed command does not have the working folder on its path, where a user's env module lies.
    if ":" in env_id and "" not in sys.path:
        sys.path.append("")
    try:
        return gym.make(env_id, **arguments)
    except (gym.error.Error, ImportError, TypeError, ValueError) as error:
        raise EqlctlError(f"cannot make the env {env_id!r}: {error}") from error


def fitted_to(
    env: gym.Env,
    model: Model,
    observes: Sequence[str | None] | None,
    dt: float | None,
    action_values: Sequence[float] | None,
) -> Model:
    """The model with this env's spaces and step, which differ from its own if it was learned from logs."""
    own, learned = model.signals, dict(zip(model.inputs, model.signals.input_bounds))
    theirs = describe(
        env,
        observes or own.observes or getattr(env.unwrapped, "observes", own.logged),
        (),
        action_values or own.action_values or None,
        order=1,
    ).with_disturbances({name: learned[name] for name in own.disturbances})
    if not set(theirs.states) <= set(own.states) or len(theirs.inputs) != len(own.inputs):
        raise EqlctlError(
            f"the env has {listing(theirs.variables)} but the model has {listing(own.variables)}; "
            "name the env's entries after the model's states with --observes"
        )
    in_order = own.without_disturbances.inputs + own.disturbances
    inputs = theirs.inputs if set(theirs.inputs) == set(own.inputs) else in_order
    # Only inputs that both the data and the env allow are used.
    bounds = [
        (max(low, learned[name][0]), min(high, learned[name][1]))
        for name, (low, high) in zip(inputs, theirs.input_bounds)
    ]
    unseen = tuple(name for name in own.logged if name not in theirs.states)
    states = {"states": theirs.states + unseen + own.hidden, "derived": unseen, "hidden": own.hidden}
    renamed = dict(zip(theirs.inputs, inputs))
    safe_inputs = {renamed[name]: value for name, value in theirs.safe_inputs} | dict(own.safe_inputs)
    signals = theirs.replace(
        inputs=inputs,
        safe_inputs=tuple(safe_inputs.items()),
        angles=own.angles,
        rotations=own.rotations,
        input_bounds=bounds,
        **states,
    )
    if dt is None and own.observation_space and getattr(env.unwrapped, "dt", None) is None:
        dt = model.dt
    return replace(model, signals=signals, dt=step_of(env, signals, dt))


def in_users_names(env: gym.Env, signals: Signals, own: Mapping[str, Any], *, is_renamed: bool) -> dict[str, Any]:
    """What an env says of its entries, under the user's names for them if `is_renamed`, or else where its own hold."""
    labels = dict(zip(getattr(env.unwrapped, "observes", ()), signals.sensors.observes))
    names: dict[str, Any] = {name: labels.get(name, name) if is_renamed else name for name in own}
    return {names[name]: value for name, value in own.items() if names[name] in signals.states}


def env_limits(env: gym.Env, signals: Signals, *, is_renamed: bool) -> dict[str, Any]:
    signals = signals.without_disturbances
    own, outer = declared_limits(env, signals)
    bounds = dict(zip(signals.inputs, narrowed(signals, outer).input_bounds))
    outer = {name: bounds.get(name, ends) for name, ends in outer.items()}
    return in_users_names(env, signals, own.limits, is_renamed=is_renamed) | outer
