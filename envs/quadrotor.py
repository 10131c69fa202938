"""A quadrotor in a room."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from eqlctl.arrays import Array
from eqlctl.data import rotations
from eqlctl.envs.drawing import View
from eqlctl.envs.plant import HINGE_NOISE, SLIDE_NOISE, USABLE_TRAVEL, Plant, require_not_negative
from eqlctl.errors import EqlctlError, require_positive

if TYPE_CHECKING:
    import sympy


class Quadrotor(Plant):
    """A rigid frame with a rotor at the end of each of four arms. Front and back turn one way, the others the other.

    Action: the thrust of the front, left, back and right rotor, in N from 0 to `max_thrust`.
    Observation: x, y, z (m from the middle of the room, z up); the quaternion qw, qx, qy, qz, body to world;
        vx, vy, vz in the world's axes; wx, wy, wz in the body's.
    Reward: exp(-distance from `target`).
    Start: level in the middle of the room with the rotors off, perturbed by `start_noise`.
    Ending: a crash, which is `room` metres from the middle along any axis. `limits` lie just within that.

    Args:
        inertia: kg m² about the body's axes.
        arm: m from the middle to a rotor.
        twist: N m about the vertical for each newton of thrust.
        drag: N s/m.
    """

    observes = ("x", "y", "z", "qw", "qx", "qy", "qz", "vx", "vy", "vz", "wx", "wy", "wz")
    angles = ()
    rotations = (("qw", "qx", "qy", "qz"),)
    input_names = ("front", "left", "back", "right")
    rest = (0.0, 0.0, 0.0, 1.0, *(0.0,) * 9)
    view = View(3.2, 2.4, elevation=0.3)

    def __init__(
        self,
        *,
        mass: float = 1.0,
        inertia: Sequence[float] = (0.01, 0.012, 0.02),
        arm: float = 0.17,
        twist: float = 0.02,
        drag: float = 0.1,
        max_thrust: float = 5.0,
        room: float = 3.0,
        gravity: float = 9.81,
        dt: float = 0.01,
        timestep: float = 0.001,
        **options: Any,
    ) -> None:
        if np.shape(inertia) != (3,) or 2 * max(inertia) > sum(inertia):
            raise EqlctlError(f"inertia must be three numbers, none above the sum of the others, not {inertia!r}")
        sizes = {"mass": mass, "arm": arm, "twist": twist, "room": room} | dict(zip(("roll", "pitch", "yaw"), inertia))
        require_positive(**sizes, max_thrust=max_thrust)
        require_not_negative(drag=drag, gravity=gravity)
        self._values = {name: float(value) for name, value in (sizes | {"drag": drag, "gravity": gravity}).items()}
        super().__init__("quadrotor.xml", self._values, [max_thrust] * 4, [0] * 4, dt=dt, timestep=timestep, **options)
        self.model.dof_damping[:3] = drag
        self.target = {"x": 1.0, "y": -0.5, "z": 0.5}
        self.limits = dict.fromkeys(self.target, (-USABLE_TRAVEL * room, USABLE_TRAVEL * room))

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict]:
        observation, reward, _, truncated, info = super().step(action)
        info["at_stop"] = bool(np.abs(info["state"][:3]).max() > self._values["room"])
        return observation, reward, info["at_stop"], truncated, info

    def true_equations(self) -> dict[str, "sympy.Expr"]:
        """The rate of each state. For tests and benchmarks: no learner reads it."""
        import sympy

        _, q, v, w = (sympy.symbols(self.observes[a:b]) for a, b in ((0, 3), (3, 7), (7, 10), (10, 13)))
        (front, left, back, right), own = sympy.symbols(self.input_names), self._values
        lift = sympy.Matrix(rotations.matrix(q))[:, 2] * (front + left + back + right)
        pulls = (lift - own["drag"] * sympy.Matrix(v)) / own["mass"] - sympy.Matrix([0, 0, own["gravity"]])
        inertia, spin = sympy.diag(own["roll"], own["pitch"], own["yaw"]), sympy.Matrix(w)
        torques = [
            own["arm"] * (left - right),
            own["arm"] * (back - front),
            own["twist"] * (front - left + back - right),
        ]
        turning = inertia.inv() * (sympy.Matrix(torques) - spin.cross(inertia * spin))
        return dict(zip(self.observes, [*v, *rotations.rate(q, w, in_body=True), *pulls, *turning]))

    def _reward(self, state: Array) -> float:
        return float(np.exp(-np.linalg.norm(state[:3] - list(self.target.values()))))

    def _noise_scales(self) -> Array:
        """A quaternion's entries move by half of an angle."""
        return np.repeat([SLIDE_NOISE[0], HINGE_NOISE[0] / 2, SLIDE_NOISE[1], HINGE_NOISE[1]], [3, 4, 3, 3])
