"""What every MuJoCo plant shares."""

from collections import deque
from collections.abc import Mapping, Sequence
from importlib.resources import files
from string import Template
from typing import Any

import gymnasium as gym
import mujoco
import numpy as np
from numpy.typing import ArrayLike

from eqlctl.arrays import Array, wrap
from eqlctl.data.rotations import is_rotation, normalised
from eqlctl.data.signals import rate_names
from eqlctl.data.wrappers import require_stable
from eqlctl.envs.drawing import View, draw
from eqlctl.errors import EqlctlError, listing, require_known, require_positive

# Sensor noise of 100%, as (position, rate) deviations.
SLIDE_NOISE, HINGE_NOISE = (1.0, 2.0), (1.0, 3.0)
USABLE_TRAVEL = 11 / 12  # of the way to each end stop


class Plant(gym.Env[Array, Array]):
    """A jointed machine whose observation is its joint positions, then their rates unless `order` is 2.

    Args:
        dt: seconds per step; a whole number of MuJoCo steps of `timestep` seconds.
        start_noise: deviation of each state about the resting start.
        sensor_noise: deviation of each observation, as a share of 1 m, 1 rad, 2 m/s or 3 rad/s.
        action_delay: seconds by which actions act late; a whole number of MuJoCo steps.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 50}  # noqa: RUF012
    observes: tuple[str, ...]
    order = 1
    angles: tuple[str, ...]
    rotations: tuple[tuple[str, ...], ...] = ()
    input_names: tuple[str, ...]
    rest: tuple[float, ...]
    run_seconds = 10.0  # of a swing-up and balance
    view: View

    def __init__(
        self,
        asset: str,
        values: Mapping[str, float | str],
        max_inputs: Sequence[float],
        min_inputs: Sequence[float] | None = None,
        *,
        dt: float = 0.02,
        timestep: float = 0.01,
        start_noise: float = 0.05,
        sensor_noise: float = 0.0,
        action_delay: float = 0.0,
        render_mode: str | None = None,
    ) -> None:
        require_positive(dt=dt, timestep=timestep)
        require_not_negative(start_noise=start_noise, sensor_noise=sensor_noise, action_delay=action_delay)
        require_known([render_mode] if render_mode else [], ["rgb_array"], "render mode")
        template = Template((files("eqlctl.envs") / "assets" / asset).read_text())
        numbers = {
            name: value if isinstance(value, str) else repr(float(value))
            for name, value in {**values, "timestep": timestep}.items()
        }
        self.model = mujoco.MjModel.from_xml_string(template.substitute(numbers))
        self.model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_AUTORESET
        self.data = mujoco.MjData(self.model)
        self.dt, self.render_mode = dt, render_mode
        self.metadata = {**self.metadata, "render_fps": round(1 / dt)}
        self._substeps = _whole_steps("dt", dt, timestep)
        self._delay_steps = _whole_steps("action_delay", action_delay, timestep)
        self._pending: deque[Array] = deque()
        self.state_names = (*self.observes, *rate_names(self.observes, self.order))
        self._is_angle = np.isin(self.state_names, self.angles)
        self._turned = np.array([list(map(self.observes.index, each)) for each in self.rotations], int).reshape(-1, 4)
        self._sensor_noise = sensor_noise * self._noise_scales()
        self._start_noise = start_noise
        joints = self.observes[: self.model.nq]
        self.target = dict.fromkeys(joints, 0.0)
        self.limits = {
            name: tuple((USABLE_TRAVEL * self.model.jnt_range[joint]).tolist())
            for joint, name in enumerate(joints[: self.model.njnt])
            if self.model.jnt_limited[joint]
        }
        self._max_inputs = np.array(max_inputs, dtype=np.float32)
        self._min_inputs = -self._max_inputs if min_inputs is None else np.array(min_inputs, dtype=np.float32)
        self.action_space = gym.spaces.Box(self._min_inputs, self._max_inputs)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (len(self.observes),), np.float64)

    @property
    def state(self) -> Array:
        """The true state, with angles not wrapped. Assign to it to push the machine."""
        return np.concatenate([self.data.qpos, self.data.qvel])

    @state.setter
    def state(self, state: ArrayLike) -> None:
        values = np.asarray(state, dtype=float)
        if values.shape != (len(self.state_names),) or not np.isfinite(values).all():
            raise EqlctlError(f"a state is one finite number for each of {listing(self.state_names)}")
        if not is_rotation(values[self._turned]).all():
            raise EqlctlError(f"{listing(self.rotations[0])} must be a unit quaternion")
        self.data.qpos[:], self.data.qvel[:] = np.split(normalised(values, self._turned), [self.model.nq])

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict]:
        """Start near rest, or at `options["state"]`."""
        super().reset(seed=seed)
        mujoco.mj_resetData(self.model, self.data)
        self._pending = deque([np.zeros(self.model.nu)] * self._delay_steps)
        start = normalised(self.np_random.normal(self.rest, self._start_noise), self._turned)
        self.state = (options or {}).get("state", start)
        return self._observe(at_stop=False)

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict]:
        inputs = np.ravel(np.asarray(action, dtype=float))
        if inputs.shape != self._max_inputs.shape or not np.isfinite(inputs).all():
            raise EqlctlError(f"an action is one finite number for each of {listing(self.input_names)}")
        inputs = np.clip(inputs, self._min_inputs, self._max_inputs)
        at_stop = False
        for _ in range(self._substeps):
            self._pending.append(inputs)
            self.data.ctrl[:] = self._pending.popleft()
            self._integrate()
            require_stable(self.data)
            at_stop |= self.data.nl > 0
        observation, info = self._observe(at_stop)
        return observation, self._reward(info["state"]), False, False, info

    def render(self) -> Any:
        return self.picture(self.state) if self.render_mode else None

    def picture(self, state: Array) -> Array:
        """An RGB image of the machine in `state`."""
        posed = mujoco.MjData(self.model)
        posed.qpos[:] = state[: self.model.nq]
        mujoco.mj_kinematics(self.model, posed)
        return draw(self.model, posed, self.view)

    def _reward(self, state: Array) -> float:
        misses = [state[self.observes.index(name)] - self.target[name] for name in self.angles]
        return float(np.mean(np.cos(misses or 0)))

    def _noise_scales(self) -> Array:
        return np.transpose(
            [HINGE_NOISE if hinge else SLIDE_NOISE for hinge in self._is_angle[: self.model.nq]]
        ).ravel()

    def _integrate(self) -> None:
        mujoco.mj_step(self.model, self.data)

    def _observe(self, at_stop: bool) -> tuple[Array, dict]:
        state = self.state
        seen = slice(len(self.observes))
        sensed = self._sensed(normalised(self.np_random.normal(state, self._sensor_noise), self._turned)[seen])
        return np.where(self._is_angle[seen], wrap(sensed), sensed), {"state": state, "at_stop": bool(at_stop)}

    def _sensed(self, readings: Array) -> Array:
        return readings


def require_not_negative(**values: float) -> None:
    for name, value in values.items():
        if not 0 <= value < np.inf:
            raise EqlctlError(f"{name} must be zero or a positive number, not {value!r}")


def _whole_steps(name: str, seconds: float, timestep: float) -> int:
    steps = round(seconds / timestep)
    if not np.isclose(steps * timestep, seconds):
        raise EqlctlError(f"{name} of {seconds:g} s is not a whole number of MuJoCo steps of {timestep:g} s")
    return steps
