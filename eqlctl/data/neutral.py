"""The neutral input: what an env declares of it, and leaving a machine with it."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import numpy as np

from eqlctl.arrays import Array
from eqlctl.data.actions import action_space_of, outer_inputs
from eqlctl.data.signals import Signals, float32_bounds
from eqlctl.data.wrappers import Tap, is_plain, wrappers
from eqlctl.errors import EqlctlError, EqlctlWarning


def with_zero_of(env: gym.Env, signals: Signals) -> Signals:
    """With the commands that reach the machine as zero through the env's wrappers."""
    zero = outer_inputs(env, signals.without_disturbances, 0.0)
    return signals.replace(zero_action=zero.tolist() if zero.any() else ())


def with_neutral_of(env: gym.Env, signals: Signals) -> Signals:
    """With that zero, and the attribute `neutral` of the env and its wrappers."""
    signals = with_zero_of(env, signals)
    for layer in (env.unwrapped, *reversed(wrappers(env))):
        if isinstance(declared := getattr(layer, "neutral", None), Mapping):
            try:
                signals = signals.with_neutral(
                    _from_outside(env, signals, declared) if layer is env.unwrapped else declared
                )
            except EqlctlError as error:
                raise EqlctlError(f"in the attribute `neutral` of {type(layer).__name__}: {error}") from error
    return signals


def require_plain_set_points(env: gym.Env, signals: Signals) -> None:
    """A set-point is in its state's units, which it cannot be if a wrapper has rescaled only one of the two."""
    core = env.unwrapped
    is_rescaled = action_space_of(env) != core.action_space, env.observation_space != core.observation_space
    for column in signals.set_points if is_rescaled == (True, False) else ():
        raise EqlctlError(
            f"a wrapper rescales the set-point {signals.inputs[column]!r}, so it is not in its state's units; "
            "remove that wrapper"
        )


def _from_outside(env: gym.Env, signals: Signals, declared: Mapping[str, Any]) -> dict[str, Any]:
    """What the innermost env declares in its own names and units, in those of the whole env."""
    core = env.unwrapped
    own_inputs = getattr(core, "input_names", signals.inputs)
    inputs = dict(zip(own_inputs, signals.inputs))
    states = dict(zip(getattr(core, "observes", ()), signals.sensors.observes))
    found = {}
    for name, value in declared.items():
        if isinstance(value, str):
            value = states.get(value) or value
        elif name in inputs and isinstance(value, int | float | np.number):
            is_own = np.equal(own_inputs, name)
            value = float(outer_inputs(env, signals, is_own * value)[is_own.argmax()])
        found[inputs.get(name, name)] = value
    return found


class Rest:
    """The neutral action of a running env. A set-point stays where its state was last read."""

    def __init__(self, env: gym.Env, signals: Signals) -> None:
        require_plain_set_points(env, signals)
        self._env = env
        self._signals = signals
        self._bounds = float32_bounds(*np.transpose(signals.without_disturbances.input_bounds))
        self._state: Array | None = None

    def note(self, observation: Any) -> None:
        signals = self._signals
        if signals.safe_inputs and len(entries := signals.flatten(observation)) == len(signals.sensors.observes):
            read = signals.sensors.read(entries)
            state = np.full(len(signals.states), np.nan) if self._state is None else self._state.copy()
            columns = [signals.states.index(name) for name in signals.sensors.states]
            state[columns] = np.where(np.isfinite(read), read, state[columns])
            self._state = state

    @property
    def inputs(self) -> Array:
        """NaN for a set-point whose state has never been read."""
        unread = np.full(len(self._signals.states), np.nan)
        return self._signals.neutral(state=unread if self._state is None else self._state)

    @property
    def action(self) -> Any:
        return self._signals.without_disturbances.action(self.inputs, self._bounds)

    def send(self) -> None:
        """One more step, which takes the input off the machine. A set-point that is not known is left as it was."""
        if np.isfinite(self.inputs).all():
            self._env.step(self.action)

    @contextmanager
    def on_failure(self) -> Iterator[None]:
        """If anything stops the block, Ctrl-C included, the neutral input is sent."""
        try:
            yield
        except BaseException as error:
            try:
                self.send()
            except gym.error.ResetNeeded:
                pass  # nothing was ever sent
            except Exception as failure:
                error.add_note(f"The env failed to take a neutral input ({failure!r}): check that the machine is off.")
            raise


def after_the_end(send: Callable[[], Any]) -> None:
    """Take a last step although the env has ended its episode: a real machine goes on under its last input.

    Simulators may warn of such a step, or refuse it.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            send()
    except gym.error.ResetNeeded:
        pass
    except Exception as failure:
        message = f"the env took no neutral input after its episode ended ({failure!r}): check that the machine is off"
        warnings.warn(message, EqlctlWarning, stacklevel=2)


def step_of(env: gym.Env, signals: Signals, dt: float | None) -> float:
    """Seconds per step. If a wrapper could repeat it, this resets the env and takes one with a neutral input."""
    with Tap(env, dt) as tap:
        if dt is None and not is_plain(env):
            rest = Rest(env, signals)
            rest.note(tap.first_reading(tap.reset(None)))
            tap.step(rest.action)
    return tap.dt
