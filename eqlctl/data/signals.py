"""Names and bounds of a system's states and inputs, and how observations map to them."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import chain
from numbers import Real
from typing import Any, Literal, Self

import numpy as np
from pydantic import FiniteFloat, PositiveInt, model_validator

from eqlctl.arrays import Array
from eqlctl.errors import EqlctlError, listing, require_known
from eqlctl.schema import Schema

MAX_VARIABLES = 64

Neutral = Mapping[str, float | str]


def as_names(names: str | Iterable[Any]) -> tuple[Any, ...]:
    """A lone string is one name, not a sequence of letters."""
    if not isinstance(names, Iterable):
        raise EqlctlError(f"expected a name or a list of names, not {names!r}")
    return (names,) if isinstance(names, str) else tuple(names)


def rate_names(positions: Sequence[str], order: int) -> tuple[str, ...]:
    """The states that `order` adds."""
    if order not in (1, 2):
        raise EqlctlError(f"order must be 1 or 2, not {order!r}")
    return tuple(f"{name}_dot" for name in positions) if order == 2 else ()


def with_names(inputs: Iterable[str], disturbances: Iterable[str]) -> tuple[str, ...]:
    """The inputs, then each disturbance that is not among them."""
    inputs = tuple(inputs)
    return inputs + tuple(name for name in disturbances if name not in inputs)


class Sensors:
    """Where each state, and each disturbance that it holds, sits in an observation.

    `observes` names each entry: `"x"`, `"cos(theta)"`, `"sin(theta)"`, or None to skip it.
    """

    def __init__(self, observes: Sequence[str | None], disturbances: Sequence[str] = ()) -> None:
        self.observes = tuple(observes)
        self.disturbances = {name: self.observes.index(name) for name in disturbances if name in self.observes}
        self.entries: dict[str, dict[str, int]] = {}
        for index, label in enumerate(observes):
            if label is None or label in self.disturbances:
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

    def write(self, states: Array) -> Array:
        """(..., states) → (..., entries), with zero in each entry that is skipped."""
        observations = np.zeros((*states.shape[:-1], len(self.observes)))
        for column, parts in enumerate(self.entries.values()):
            for part, index in parts.items():
                observations[..., index] = (
                    states[..., column] if part == "value" else getattr(np, part)(states[..., column])
                )
        return observations


class Part(Schema):
    """A Gymnasium Box, with its bounds flat. `key` is its place in a Dict."""

    key: str | None = None
    shape: tuple[PositiveInt, ...]
    dtype: Literal["float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8"]
    low: tuple[float, ...]
    high: tuple[float, ...]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not math.prod(self.shape) == len(self.low) == len(self.high):
            raise EqlctlError(f"a space of shape {self.shape} needs a low and a high bound for each entry")
        return self


class Signals(Schema):
    """What a system's columns mean. Trials and models both carry one.

    Attributes:
        states: the names of the states' columns.
        inputs: those of the inputs'.
        angles: the states that are periodic, in radians.
        rotations: each four states (w, x, y, z) that are a unit quaternion, body to world.
        disturbances: the inputs that are measured and never commanded.
        input_bounds: (low, high) of each input; of a disturbance, its usual range.
        observes: the label of each observation entry, or None when an observation is the logged states in order.
        observation_space: the parts of the env's observation, in the order in which they are joined.
        action_space: the env's action, if it is a Box.
        action_values: the input that each discrete action stands for; the first action is `first_action`.
        zero_action: the commands that reach the machine as zero, if a wrapper has rescaled them.
        safe_inputs: each input that has a declared neutral value, with that or the state whose set-point it is.
        derived: states that were computed from their positions, not measured.
        hidden: a model's last states, which nothing measures.
        logged_in_degrees: states that a log held in degrees. They are in radians now.

    Examples:
        >>> signals = eqlctl.Signals(states=["a", "w"], inputs=["u"], angles=["a"], input_bounds=[(-2, 2)])
        >>> signals.variables
        ('a', 'w', 'u')
    """

    states: tuple[str, ...]
    inputs: tuple[str, ...] = ()
    angles: tuple[str, ...] = ()
    rotations: tuple[tuple[str, str, str, str], ...] = ()
    disturbances: tuple[str, ...] = ()
    input_bounds: tuple[tuple[FiniteFloat, FiniteFloat], ...] = ()
    observes: tuple[str | None, ...] | None = None
    observation_space: tuple[Part, ...] = ()
    action_space: Part | None = None
    action_values: tuple[FiniteFloat, ...] = ()
    first_action: int = 0
    zero_action: tuple[FiniteFloat, ...] = ()
    safe_inputs: tuple[tuple[str, FiniteFloat | str], ...] = ()
    derived: tuple[str, ...] = ()
    hidden: tuple[str, ...] = ()
    logged_in_degrees: tuple[str, ...] = ()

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
        require_known(turned := list(chain(*self.rotations)), self.logged, "state in rotations")
        if len(set(turned) - set(self.angles)) < len(turned):
            raise EqlctlError("a state of a rotation is no angle, and is listed once")
        if turned and any(f"{name}_dot" in self.derived for name in turned):
            raise EqlctlError("order=2 cannot find a rotation's rates; log them, and every other rate, as states")
        require_known(self.disturbances, self.inputs, "input in disturbances")
        if self.disturbances != tuple(name for name in self.inputs if name in self.disturbances):
            raise EqlctlError(f"list the disturbances once each, in the order of the inputs {listing(self.inputs)}")
        if len(self.input_bounds) != len(self.inputs):
            raise EqlctlError(f"each of the inputs {listing(self.inputs)} needs (low, high) bounds")
        for name, (low, high) in zip(self.inputs, self.input_bounds):
            if low > high:
                raise EqlctlError(f"the lower bound of {name!r}, {low:g}, is above its upper bound, {high:g}")
        if not self.logged or self.logged + self.hidden != self.states:
            raise EqlctlError(f"the hidden states {listing(self.hidden)} must come last, after a measured one")
        measured = tuple(name for name in self.logged if name not in self.derived)
        if self.sensors.states not in (self.logged, self.states[: len(measured)]):
            raise EqlctlError(f"observes gives {listing(self.sensors.states)}, not {listing(measured)}")
        require_known(self.derived, self.states, "derived state")
        if self.observation_space and len(self.observation_bounds) != len(self.sensors.observes):
            raise EqlctlError("the observation space does not have one entry for each name")
        commands = [name for name in self.inputs if name not in self.disturbances]
        entries = 1 if self.action_values else len(self.action_space.low if self.action_space else commands)
        if entries != len(commands) or len(self.zero_action) not in (0, entries):
            raise EqlctlError(f"an action of {entries} entries does not hold {listing(commands)}")
        require_known(dict(self.safe_inputs), commands, "input in neutral")
        positions = [value for _, value in self.safe_inputs if isinstance(value, str)]
        require_known(positions, self.logged, "state in neutral")
        return self

    @property
    def variables(self) -> tuple[str, ...]:
        return self.states + self.inputs

    @property
    def logged(self) -> tuple[str, ...]:
        """The states that trials hold."""
        return self.states[: len(self.states) - len(self.hidden)]

    @property
    def without_hidden(self) -> Self:
        return self.replace(states=self.logged, angles=[a for a in self.angles if a in self.logged], hidden=())

    @property
    def is_angle(self) -> Array:
        return np.array([name in self.angles for name in self.states])

    @property
    def rotation_columns(self) -> Array:
        """(rotations, 4)"""
        return np.array([list(map(self.states.index, each)) for each in self.rotations], int).reshape(-1, 4)

    @property
    def is_rotation(self) -> Array:
        return np.isin(range(len(self.states)), self.rotation_columns)

    @property
    def is_disturbance(self) -> Array:
        return np.array([name in self.disturbances for name in self.inputs], dtype=bool)

    @cached_property
    def without_disturbances(self) -> Self:
        """With just the inputs that an action holds."""
        kept = {name: ends for name, ends in zip(self.inputs, self.input_bounds) if name not in self.disturbances}
        observes = self.observes and [None if label in self.disturbances else label for label in self.observes]
        return self.replace(inputs=list(kept), input_bounds=list(kept.values()), disturbances=(), observes=observes)

    def with_disturbances(self, ranges: Mapping[str, tuple[float, float]]) -> Self:
        """With these observed entries as disturbances, and no longer as states."""
        require_known(ranges, self.sensors.states, "observed entry in disturbances")
        if angles := [name for name in ranges if name in self.angles]:
            raise EqlctlError(f"{listing(angles)} cannot be both an angle and a disturbance; give its sine and cosine")
        return self.replace(
            states=[name for name in self.states if name not in ranges],
            inputs=(*self.inputs, *ranges),
            input_bounds=(*self.input_bounds, *ranges.values()),
            disturbances=tuple(ranges),
            observes=self.sensors.observes if ranges else self.observes,
        )

    @cached_property
    def sensors(self) -> Sensors:
        sensors = Sensors(self.observes or (), self.disturbances)
        if self.observes is None:  # a state's name is then text, even if it reads "cos(a)"
            sensors.observes = self.logged
            sensors.entries = {name: {"value": index} for index, name in enumerate(self.logged)}
        return sensors

    @property
    def observation_bounds(self) -> list[tuple[float, float]]:
        return [pair for part in self.observation_space for pair in zip(part.low, part.high)]

    def with_neutral(self, neutral: Neutral) -> Self:
        """With these safe values beside those that it has."""
        if not isinstance(neutral, Mapping):
            raise EqlctlError(f"neutral must map each input to its safe value or to a state's name, not {neutral!r}")
        require_known(neutral, self.without_disturbances.inputs, "input in neutral")
        for name, value in neutral.items():
            if not (isinstance(value, str) or (isinstance(value, Real) and math.isfinite(value))):
                raise EqlctlError(f"the neutral value of {name!r} must be a number or a state's name, not {value!r}")
            low, high = self.declared_bounds[name]
            if not (isinstance(value, str) or low <= float(value) <= high):
                raise EqlctlError(
                    f"the neutral value of {name!r}, {value:g}, is outside its bounds ({low:g}, {high:g})"
                )
        declared = {name: value if isinstance(value, str) else float(value) for name, value in neutral.items()}
        merged = tuple((dict(self.safe_inputs) | declared).items())
        return self if merged == self.safe_inputs else self.replace(safe_inputs=merged)

    @property
    def declared_bounds(self) -> dict[str, tuple[float, float]]:
        """Each command's range in the env, of which trials may have used less; or else its own."""
        space = self.action_space
        commands = self.without_disturbances
        return dict(zip(commands.inputs, zip(space.low, space.high) if space else commands.input_bounds))

    @property
    def set_points(self) -> dict[int, int]:
        """The column among the commands of each set-point → that of its state."""
        commands = self.without_disturbances.inputs
        pairs = ((name, value) for name, value in self.safe_inputs if isinstance(value, str))
        return {commands.index(name): self.states.index(state) for name, state in pairs}

    def neutral(self, bounds: tuple[Array, Array] | None = None, state: Array | None = None) -> Array:
        """The safe commands, within their own bounds or these (low, high): as declared, or else zero at the machine.

        A set-point is where `state` has its state. Without one it is in the middle of its bounds.
        """
        low, high = np.reshape(self.input_bounds, (-1, 2))[~self.is_disturbance].T if bounds is None else bounds
        values = np.zeros(len(low)) + (self.zero_action or 0.0)
        for name, value in self.safe_inputs:
            column = self.without_disturbances.inputs.index(name)
            if not isinstance(value, str):
                values[column] = value
            elif state is None:
                values[column] = (low[column] + high[column]) / 2
            else:
                values[column] = state[self.states.index(value)]
        return np.clip(values, low, high)

    def flatten(self, observation: Any) -> Array:
        """A float64 copy of an observation, as one row."""
        if isinstance(observation, Mapping):
            keys = [part.key for part in self.observation_space if part.key] or self.logged
            if missing := [key for key in keys if key not in observation]:
                raise EqlctlError(f"the observation lacks {listing(missing)}")
            observation = np.concatenate([np.ravel(observation[key]) for key in keys])
        try:
            return np.array(observation, dtype=float).ravel()
        except (TypeError, ValueError):
            raise EqlctlError(f"an observation must be numbers, not {str(observation)[:80]}") from None

    def action(self, inputs: Array, bounds: tuple[Array, Array]) -> Any:
        """The commanded inputs as an action that the env accepts, within `float32_bounds`; if discrete, the nearest."""
        if self.action_values:
            values = np.array(self.action_values)
            is_outside = np.abs(values - values.clip(*bounds)) > 1e-6 * np.abs(values)
            return self.first_action + int(np.lexsort((np.abs(values - inputs), is_outside))[0])
        action = np.minimum(np.maximum(inputs.astype(np.float32), bounds[0]), bounds[1])
        return action.reshape(self.action_space.shape) if self.action_space else action

    def inputs_of(self, actions: Any) -> Array:
        """The input values of one action, or of a batch of them end to end."""
        if self.action_values:
            return np.array(self.action_values)[np.ravel(actions) - self.first_action]
        return np.array(actions, dtype=float).ravel()


def float32_bounds(low: Array, high: Array) -> tuple[Array, Array]:
    """Bounds rounded inwards, so that a float32 action suits a float32 and a float64 space alike."""
    near_low, near_high = low.astype(np.float32), high.astype(np.float32)
    return (
        np.where(near_low < low, np.nextafter(near_low, np.float32(np.inf)), near_low),
        np.where(near_high > high, np.nextafter(near_high, np.float32(-np.inf)), near_high),
    )
