"""What an env's wrappers do to its step, its observations and its actions, found by watching them pass."""

from copy import deepcopy
from functools import wraps
from types import TracebackType
from typing import Any, Self

import gymnasium as gym
import mujoco
import numpy as np

from eqlctl.arrays import Array, wrap
from eqlctl.errors import EqlctlError, require_positive

MOST_COMPARED = 2000  # steps
SCRAMBLED = 1.0  # radians: a change of an angle that scatters more is another unit, wrapped
MOST_LAG = 10  # steps by which a wrapper may hold a signal back
SAME, SURE = 0.02, 4.0  # of a signal's deviation, and standard errors: a smaller bias keeps its meaning
_PLAIN = (gym.wrappers.TimeLimit, gym.wrappers.OrderEnforcing, gym.wrappers.PassiveEnvChecker)
_RUNAWAYS = (mujoco.mjtWarning.mjWARN_BADQPOS, mujoco.mjtWarning.mjWARN_BADQVEL, mujoco.mjtWarning.mjWARN_BADQACC)


def wrappers(env: gym.Env) -> list[gym.Wrapper]:
    return [env, *wrappers(env.env)] if isinstance(env, gym.Wrapper) else []


def is_plain(env: gym.Env) -> bool:
    """Whether it has no wrappers but those of `gym.make`."""
    return all(isinstance(each, _PLAIN) for each in wrappers(env))


def require_sound_wrappers(wrapped: gym.Env) -> None:
    for env in wrappers(wrapped):
        if isinstance(env, gym.wrappers.MaxAndSkipObservation):
            raise EqlctlError(
                "MaxAndSkipObservation mixes the states of two steps; to skip steps, use RepeatAction in its place"
            )
        if isinstance(env, gym.wrappers.NormalizeObservation) and env.update_running_mean:
            raise EqlctlError(
                "NormalizeObservation changes its scale as it goes; remove it, or set update_running_mean = False"
            )


def require_stable(data: Any) -> None:
    """MuJoCo does not raise when it diverges: it counts a warning, and by default resets the state."""
    if isinstance(data, mujoco.MjData) and any(data.warning[kind].number for kind in _RUNAWAYS):
        raise EqlctlError("the MuJoCo simulation diverged; use a smaller timestep")


class Tap:
    """Steps an env, and within `with` records what reaches the innermost one.

    Attributes:
        dt: seconds per step of the whole env. Unless it was given, it is only right after the first step.
        inner, outer: (action, observation) of the first whole steps, as the innermost env and the caller see them.
        innermost: that env's last observation.
    """

    def __init__(self, env: gym.Env, dt: float | None) -> None:
        require_sound_wrappers(env)
        own: Any = getattr(env.unwrapped, "dt", None) if dt is None else dt
        if own is None:
            raise EqlctlError("the env has no `dt`; give the seconds per step as dt=... (or --dt)")
        require_positive(dt=own)
        self.env, self.dt, self._is_given = env, float(own), dt is not None
        self.inner: list[tuple[Any, Any]] = []
        self.outer: list[tuple[Any, Any]] = []
        self._passed: list[tuple[Any, Any]] = []
        self._repeats, self.has_ended = 0, False
        self.innermost: Any = None

    def __enter__(self) -> Self:
        core = self.env.unwrapped
        self._own: dict[str, Any] = {name: vars(core)[name] for name in ("step", "reset") if name in vars(core)}
        step, reset = core.step, core.reset

        def recorded_step(action: Any) -> Any:
            result = step(action)
            self._passed.append(deepcopy((action, result[0])))
            self.innermost = self._passed[-1][1]
            require_stable(getattr(core, "data", None))
            return result

        @wraps(reset)  # Gymnasium checks its signature
        def recorded_reset(*arguments: Any, **options: Any) -> Any:
            result = reset(*arguments, **options)
            self.innermost = deepcopy(result[0])
            return result

        vars(core).update(step=recorded_step, reset=recorded_reset)
        return self

    def __exit__(self, *_: type[BaseException] | BaseException | TracebackType | None) -> None:
        attributes = vars(self.env.unwrapped)
        del attributes["step"], attributes["reset"]
        attributes |= self._own

    def reset(self, seed: int | None) -> Any:
        observation, self.has_ended = self.env.reset(seed=seed)[0], False
        return observation

    @property
    def empty_observations(self) -> int:
        """How many are zeros after each reset, while `DelayObservation` has nothing to give yet."""
        return sum(each.delay for each in wrappers(self.env) if isinstance(each, gym.wrappers.DelayObservation))

    def first_reading(self, observation: Any) -> Any:
        """The observation that a reset gave; or the innermost env's, where that one is still empty."""
        is_alike = self.env.observation_space == self.env.unwrapped.observation_space
        return self.innermost if self.empty_observations and is_alike else observation

    def step(self, action: Any) -> tuple[Any, bool]:
        """The observation, and whether the episode's end cut the step short."""
        self._passed.clear()
        observation, _, terminated, truncated, _ = self.env.step(action)
        repeats, self.has_ended = max(1, len(self._passed)), bool(terminated or truncated)
        if not self._repeats:
            self._repeats, self.dt = repeats, self.dt * (1 if self._is_given else repeats)
        if repeats > self._repeats or (repeats < self._repeats and not self.has_ended):
            raise EqlctlError(
                f"a wrapper took {self._repeats} inner steps and then {repeats}; each step must be as long"
            )
        if repeats == self._repeats and self._passed and len(self.inner) < MOST_COMPARED:
            self.inner.append(self._passed[-1])
            self.outer.append(deepcopy((action, observation)))
        return observation, repeats < self._repeats


def is_unchanged(inner: Array, outer: Array, is_angle: bool = False) -> bool:
    """Whether a signal (n,) kept its zero and its scale on the way through, though it may be noisy or late."""
    is_finite, fits = np.isfinite(inner) & np.isfinite(outer), []
    inner, outer = inner[is_finite], outer[is_finite]
    if not is_finite.any():
        return False
    for lag in range(min(MOST_LAG, len(inner) // 2) + 1):
        before = inner[: len(inner) - lag].astype(float)
        change = wrap(outer[lag:] - before) if is_angle else outer[lag:] - before
        design = np.column_stack([np.ones_like(before), before])
        bias = design @ np.linalg.lstsq(design, change)[0]
        fits.append((np.std(change - bias), np.sqrt(np.mean(bias**2)), np.median(np.abs(change))))
    scatter, bias, usual = min(fits)
    if is_angle and scatter > SCRAMBLED:
        return False
    return bool(not usual or bias <= SAME * inner.std() + SURE * scatter / np.sqrt(len(inner)))
