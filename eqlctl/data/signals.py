"""Names and bounds of a system's states and inputs, and how observations map to them."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from pydantic import FiniteFloat, model_validator

from eqlctl.arrays import Array
from eqlctl.errors import EqlctlError, listing, require_known
from eqlctl.schema import Schema

MAX_VARIABLES = 64


def as_names(names: str | Iterable[Any]) -> tuple[Any, ...]:
    """A lone string is one name, not a sequence of letters."""
    return (names,) if isinstance(names, str) else tuple(names)


class Sensors:
    """Where each state sits in an observation.

    `observes` names each entry: `"x"`, `"cos(theta)"`, `"sin(theta)"`, or None to skip it.
    """

    def __init__(self, observes: Sequence[str | None]) -> None:
        self.observes = tuple(observes)
        self.entries: dict[str, dict[str, int]] = {}
        for index, label in enumerate(observes):
            if label is None:
                continue
            match = re.fullmatch(r"(cos|sin)\((.+)\)", label)
            part, name = (match[1], match[2].strip()) if match else ("value", label)
            if self.entries.setdefault(name, {}).setdefault(part, index) != index:
                raise EqlctlError(f"observes lists {label!r} twice; put None for the copy")
        for name, parts in self.entries.items():
            if "value" not in parts and len(parts) < 2:
                raise EqlctlError(f"observes needs both cos({name}) and sin({name}) to tell the angle")

    @property
    def states(self) -> tuple[str, ...]:
        return tuple(self.entries)

    @property
    def angles(self) -> tuple[str, ...]:
        return tuple(name for name, parts in self.entries.items() if parts.keys() != {"value"})

    def read(self, observations: Array) -> Array:
        """(..., entries) → (..., states)."""
        columns = [
            observations[..., parts["value"]]
            if "value" in parts
            else np.arctan2(observations[..., parts["sin"]], observations[..., parts["cos"]])
            for parts in self.entries.values()
        ]
        return np.stack(columns, axis=-1)


class Signals(Schema):
    """What a system's columns mean. Trials and models both carry one.

    Attributes:
        states, inputs: column names.
        angles: the states that are periodic, in radians.
        input_bounds: (low, high) of each input.
        observes: the label of each observation entry, or None when an observation is the states in order.
        observation_bounds: (low, high) of each observation entry, where an env declared them.
        observation_keys: the order in which a Dict observation's entries are joined.
        action_shape: the shape of the env's action, where it is not `(inputs,)`.
    """

    states: tuple[str, ...]
    inputs: tuple[str, ...] = ()
    angles: tuple[str, ...] = ()
    input_bounds: tuple[tuple[FiniteFloat, FiniteFloat], ...] = ()
    observes: tuple[str | None, ...] | None = None
    observation_bounds: tuple[tuple[float, float], ...] | None = None
    observation_keys: tuple[str, ...] | None = None
    action_shape: tuple[int, ...] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        names = self.variables
        if not self.states or not all(names):
            raise EqlctlError("a system needs at least one state, and no name may be empty")
        if len(names) > MAX_VARIABLES:
            raise EqlctlError(f"{len(names)} states and inputs are more than the limit of {MAX_VARIABLES}")
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise EqlctlError(f"each state and input needs its own name; {listing(repeated)} is repeated")
        require_known(self.angles, self.states, "angle")
        if len(self.input_bounds) != len(self.inputs):
            raise EqlctlError(f"each of the inputs {listing(self.inputs)} needs (low, high) bounds")
        for name, (low, high) in zip(self.inputs, self.input_bounds):
            if low > high:
                raise EqlctlError(f"the lower bound of {name!r}, {low:g}, is above its upper bound, {high:g}")
        if self.observes is not None and self.sensors.states != self.states:
            raise EqlctlError(f"observes gives {listing(self.sensors.states)}, not {listing(self.states)}")
        if self.observation_bounds and len(self.observation_bounds) != len(self.observes or self.states):
            raise EqlctlError("observation_bounds needs one (low, high) for each observation entry")
        if self.action_shape is not None and np.prod(self.action_shape) != len(self.inputs):
            raise EqlctlError(f"an action of shape {self.action_shape} does not hold {listing(self.inputs)}")
        return self

    @property
    def variables(self) -> tuple[str, ...]:
        return self.states + self.inputs

    @property
    def is_angle(self) -> Array:
        return np.array([name in self.angles for name in self.states])

    @cached_property
    def sensors(self) -> Sensors:
        sensors = Sensors(self.observes or ())
        if self.observes is None:  # a state's name is then text, even if it reads "cos(a)"
            sensors.observes = self.states
            sensors.entries = {name: {"value": index} for index, name in enumerate(self.states)}
        return sensors

    def flatten(self, observation: Any) -> Array:
        """A float64 copy of an observation, as one row."""
        if isinstance(observation, Mapping):
            keys = self.observation_keys or self.states
            if missing := [key for key in keys if key not in observation]:
                raise EqlctlError(f"the observation lacks {listing(missing)}")
            observation = np.concatenate([np.ravel(observation[key]) for key in keys])
        return np.array(observation, dtype=float).ravel()

    def action(self, inputs: Array, bounds: tuple[Array, Array]) -> Any:
        """Input values as an action that the env accepts, within `float32_bounds`."""
        action = np.minimum(np.maximum(inputs.astype(np.float32), bounds[0]), bounds[1])
        return action if self.action_shape is None else action.reshape(self.action_shape)

    def inputs_of(self, action: Any) -> Array:
        return np.array(action, dtype=float).ravel()


def float32_bounds(low: Array, high: Array) -> tuple[Array, Array]:
    """Bounds rounded inwards, so that a float32 action suits a float32 and a float64 space alike."""
    near_low, near_high = low.astype(np.float32), high.astype(np.float32)
    return (
        np.where(near_low < low, np.nextafter(near_low, np.float32(np.inf)), near_low),
        np.where(near_high > high, np.nextafter(near_high, np.float32(-np.inf)), near_high),
    )
