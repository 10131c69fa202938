"""Gymnasium envs that run on a `Model`."""

import math
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike

from eqlctl.arrays import Array, wrap
from eqlctl.data.rotations import is_rotation, normalised
from eqlctl.data.signals import Part, float32_bounds
from eqlctl.errors import EqlctlError, listing, require_known, require_whole
from eqlctl.model.model import DIVERGED, Model

Rule = Callable[[Mapping[str, Any]], Any]
Disturbances = Mapping[str, float | Callable[[float], float]]
Start = Callable[[np.random.Generator], ArrayLike]


class _Machines:
    """Any number of copies of the model, stepped together."""

    def __init__(
        self,
        model: Model,
        count: int,
        reward: Rule | None,
        start: Start | None,
        terminated: Rule | None,
        max_steps: int | None,
        disturbances: Disturbances | None,
    ) -> None:
        self._disturbances = dict(disturbances or {})
        require_known(self._disturbances, model.disturbances, "disturbance")
        if missing := [
            name
            for name in model.disturbances
            if not isinstance(self._disturbances.get(name), Real) and not callable(self._disturbances.get(name))
        ]:
            raise EqlctlError(f"give {listing(missing)} in disturbances, as a number or a function of the seconds")
        require_whole(1, num_envs=count, max_steps=1 if max_steps is None else max_steps)
        self.model, self._signals = model, model.signals.without_disturbances
        self._reward, self._start, self._terminated, self._max_steps = reward, start, terminated, max_steps or math.inf
        signals, entries = self._signals, len(model.signals.sensors.observes)
        unbounded = Part(shape=(entries,), dtype="float64", low=(-np.inf,) * entries, high=(np.inf,) * entries)
        self._parts = signals.observation_space or (unbounded,)
        boxes = {part.key or "": _box(part) for part in self._parts}
        self.observation_space: gym.Space = boxes[""] if "" in boxes else gym.spaces.Dict(list(boxes.items()))
        self._input_bounds = np.reshape(signals.input_bounds, (-1, 2)).T
        self.action_space: gym.Space = (
            gym.spaces.Discrete(len(signals.action_values), start=signals.first_action)
            if signals.action_values
            else _box(signals.action_space)
            if signals.action_space
            else gym.spaces.Box(*float32_bounds(*self._input_bounds))
        )
        self._entry_bounds = np.array([pair for part in self._parts for pair in zip(part.low, part.high)]).T
        places = np.array([signals.sensors.entries.get(name, {}).get("value", -1) for name in model.states])
        is_free = signals.is_angle | (places < 0)
        self._state_bounds = np.where(is_free, [[-np.inf], [np.inf]], self._entry_bounds[:, places])
        self._lag = max(0.0, model.delay) / model.dt
        self._sent = np.zeros((math.floor(self._lag) + 2, count, len(signals.inputs)))
        self.states, self._steps = np.zeros((count, len(model.states))), np.zeros(count, dtype=int)

    def reset(self, rows: Array, rngs: Sequence[np.random.Generator], options: Mapping[str, Any] | None) -> None:
        for row in np.flatnonzero(rows).tolist():
            state = np.asarray(
                options["state"] if options and "state" in options else self._draw(rngs[row]), dtype=float
            )
            logged = self._signals.logged
            if state.shape not in (self.states.shape[1:], (len(logged),)) or not np.isfinite(state).all():
                raise EqlctlError(f"a start is one finite number for each of {listing(logged)}")
            if not is_rotation(state[self._signals.rotation_columns]).all():
                raise EqlctlError(f"a start needs a unit quaternion in each of {listing(self._signals.rotations)}")
            self.states[row] = self._tidy(self.model.completed(state) if len(state) == len(logged) else state)
            self._sent[:, row] = self._signals.neutral(state=self.states[row])
        self._steps[rows] = 0

    def step(self, actions: Any, rows: Callable[[Array], Any]) -> tuple[Array, Array, Array, Array]:
        """Rewards, and whether each machine terminated, was truncated, or diverged. `rows` shapes a rule's values."""
        signals, count = self._signals, len(self.states)
        if signals.action_values and not all(map(self.action_space.contains, np.ravel(actions))):
            raise EqlctlError(f"an action must be in {self.action_space}")
        inputs = signals.inputs_of(actions)
        if inputs.size != count * len(signals.inputs) or not np.isfinite(inputs).all():
            raise EqlctlError(f"an action is one finite number for each of {listing(signals.inputs)}")
        inputs = inputs.reshape(count, len(signals.inputs)).clip(*self._input_bounds)
        self._sent = np.concatenate([inputs[None], self._sent[:-1]])
        acting = self._with_disturbances(self._sent[-2] + self._lag % 1 * (self._sent[-1] - self._sent[-2]))
        later, inputs = self.model.step(self.states, acting), self._with_disturbances(inputs)
        diverged = ~(np.abs(later).max(axis=1) < DIVERGED)
        self.states = self._tidy(np.where(diverged[:, None], self.states, later))
        self._steps += 1
        values = dict(zip(self.model.signals.variables, map(rows, np.hstack([self.states, inputs]).T)))
        rewards = np.broadcast_to(self._reward(values) if self._reward else 0.0, count).astype(float)
        terminated = np.broadcast_to(self._terminated(values) if self._terminated else False, count).astype(bool)
        return rewards, terminated, diverged | (self._steps >= self._max_steps), diverged

    def observe(self, rows: Callable[[Array], Any]) -> Any:
        entries = self._signals.sensors.write(self.states)
        for name, index in self.model.signals.sensors.disturbances.items():
            entries[:, index] = self._disturbance(name)
        entries = entries.clip(*self._entry_bounds)
        pieces = np.split(entries, np.cumsum([len(part.low) for part in self._parts])[:-1], axis=1)
        found = {
            p.key: np.asarray(rows(piece.reshape(-1, *p.shape)), dtype=p.dtype) for p, piece in zip(self._parts, pieces)
        }
        return found.get(None, found)

    def _disturbance(self, name: str) -> Any:
        course = self._disturbances[name]
        return [course(time) for time in (self._steps * self.model.dt).tolist()] if callable(course) else course

    def _with_disturbances(self, commands: Array) -> Array:
        inputs = np.empty((len(commands), len(self.model.inputs)))
        inputs[:, ~self.model.signals.is_disturbance] = commands
        for name in self.model.disturbances:
            inputs[:, self.model.inputs.index(name)] = self._disturbance(name)
        return inputs

    def _draw(self, rng: np.random.Generator) -> ArrayLike:
        if self._start:
            return self._start(rng)
        ranges = self.model.usual_ranges[: len(self._signals.logged)]
        return normalised(rng.uniform(ranges[:, 0], ranges[:, 1]), self._signals.rotation_columns)

    def _tidy(self, states: Array) -> Array:
        """Angles wrapped, rotations at norm 1, and other states clipped to the bounds at which the source env clips."""
        states = normalised(states, self._signals.rotation_columns)
        return np.where(self._signals.is_angle, wrap(states), states).clip(*self._state_bounds)


def _box(part: Part) -> gym.spaces.Box:
    low, high = (np.array(bound, dtype=part.dtype).reshape(part.shape) for bound in (part.low, part.high))
    return gym.spaces.Box(low, high, dtype=np.dtype(part.dtype).type)


def _only(batch: Array) -> Any:
    return batch[0]


def _all(batch: Array) -> Array:
    return batch


class ModelEnv(gym.Env):
    """An env with the spaces of the one that the model was learned from. A skipped entry reads zero.

    Args:
        reward: takes a mapping from names to the states reached and the inputs applied. Angles are within [-π, π).
            Write it with NumPy, and it serves `ModelVectorEnv` too.
        terminated: takes the same, and says whether the episode ends.
        start: takes a NumPy generator and gives a state. By default, uniform over what the data covered.
            `reset(options={"state": ...})` overrides it.
        max_steps: truncates the episode. So does divergence, with `info["diverged"]` set.
        disturbances: each of the model's → a number, or a function of the seconds since the reset.

    Examples:
        >>> env = eqlctl.ModelEnv(pendulum, reward=lambda v: np.cos(v["theta"]), start=lambda rng: [0, 0])
        >>> observation, info = env.reset(seed=0)
        >>> env.step([0.0])[1]
        1.0
    """

    metadata: dict[str, Any] = {"render_modes": []}  # noqa: RUF012

    def __init__(
        self,
        model: Model,
        *,
        reward: Rule | None = None,
        start: Start | None = None,
        terminated: Rule | None = None,
        max_steps: int | None = None,
        disturbances: Disturbances | None = None,
        render_mode: None = None,
    ) -> None:
        require_known([render_mode] if render_mode else [], [], "render mode")
        self._machines = _Machines(model, 1, reward, start, terminated, max_steps, disturbances)
        self.model, self.dt = model, model.dt
        self.observation_space, self.action_space = self._machines.observation_space, self._machines.action_space
        self.observes, self.input_names = model.signals.sensors.observes, model.signals.without_disturbances.inputs
        self.order = 1 if model.signals.sensors.states == model.signals.logged else 2
        self.angles = tuple(name for name in model.angles if name in model.signals.sensors.states)
        self.rotations = model.rotations

    @property
    def state(self) -> Array:
        return self._machines.states[0].copy()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self._machines.reset(np.array([True]), [self.np_random], options)
        return self._machines.observe(_only), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        reward, terminated, truncated, diverged = (each.item() for each in self._machines.step(action, _only))
        return self._machines.observe(_only), reward, terminated, truncated, {"diverged": diverged}


class ModelVectorEnv(VectorEnv):
    """`num_envs` copies of `ModelEnv` in one NumPy call. One that ends is reset by the next step.

    Observations are (num_envs, entries), and actions (num_envs, inputs).

    Examples:
        >>> eqlctl.ModelVectorEnv(pendulum, 1024).reset(seed=0)[0].shape
        (1024, 2)
    """

    metadata: dict[str, Any] = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012

    def __init__(
        self,
        model: Model,
        num_envs: int,
        *,
        reward: Rule | None = None,
        start: Start | None = None,
        terminated: Rule | None = None,
        max_steps: int | None = None,
        disturbances: Disturbances | None = None,
        render_mode: None = None,
    ) -> None:
        require_known([render_mode] if render_mode else [], [], "render mode")
        self._machines = _Machines(model, num_envs, reward, start, terminated, max_steps, disturbances)
        self.num_envs, self._ended = num_envs, np.zeros(num_envs, dtype=bool)
        self._rngs = np.random.default_rng().spawn(num_envs)
        self.single_observation_space = self._machines.observation_space
        self.single_action_space = self._machines.action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict]:
        """One seed gives copy k the seed + k. `options["reset_mask"]` picks the copies to reset."""
        if isinstance(seed, int | np.integer):
            super().reset(seed=int(seed))
            seed = range(seed, seed + self.num_envs)
        seeds = [None] * self.num_envs if seed is None else seed
        mask = np.array((options or {}).get("reset_mask", [True] * self.num_envs))
        if len(seeds) != self.num_envs or mask.shape != (self.num_envs,) or mask.dtype != bool:
            raise EqlctlError(f"a list of seeds and a reset_mask of booleans each need {self.num_envs} entries")
        for row in (each for each in np.flatnonzero(mask).tolist() if seeds[each] is not None):
            self._rngs[row] = np.random.default_rng(seeds[row])
        self._ended[mask] = False
        self._machines.reset(mask, self._rngs, options)
        return self._machines.observe(_all), {}

    def step(self, actions: Any) -> tuple[Any, Array, Array, Array, dict]:
        going = ~self._ended
        rewards, terminated, truncated, diverged = (each * going for each in self._machines.step(actions, _all))
        self._machines.reset(self._ended, self._rngs, None)
        self._ended = terminated | truncated
        return self._machines.observe(_all), rewards, terminated, truncated, {"diverged": diverged, "_diverged": going}
