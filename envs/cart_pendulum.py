"""A pole on a cart."""

from typing import TYPE_CHECKING, Any

import mujoco
import numpy as np

from eqlctl.arrays import Array
from eqlctl.data.wrappers import require_stable
from eqlctl.envs.drawing import View
from eqlctl.envs.plant import Plant, require_not_negative
from eqlctl.errors import require_positive
from eqlctl.model.stepping import rk4

if TYPE_CHECKING:
    import sympy


class CartPendulum(Plant):
    """A uniform pole, free to turn all the way round, on a cart between two end stops.

    Action: `force` on the cart, in N, along the rail.
    Observation: x (m), theta (rad, wrapped; 0 is upright and positive leans towards +x), x_dot, theta_dot.
    Reward: cos(theta).
    Start: hanging at the middle of the rail, perturbed by `start_noise`.
    Ending: none but the time limit. `info` has the true `state` and whether the cart is `at_stop`.

    Args:
        cart_friction: viscous, in N s/m.
        hinge_friction: viscous, in N m s.
        rail: the stops are at x = ±rail.
        tilt: radians by which the rail rises towards +x.
        spring: adds the force -spring * x.
        cubic_spring: adds the force -cubic_spring * x**3.
        bumps: (amplitude in N, rad/m, phase) of a sinusoidal force along the rail.
        options: see `Plant`.
    """

    observes: tuple[str, ...] = ("x", "theta", "x_dot", "theta_dot")
    angles = ("theta",)
    input_names = ("force",)
    rest = (0.0, np.pi, 0.0, 0.0)

    def __init__(
        self,
        *,
        cart_mass: float = 1.0,
        pole_mass: float = 0.3,
        pole_length: float = 0.6,
        cart_friction: float = 0.1,
        hinge_friction: float = 0.002,
        gravity: float = 9.81,
        rail: float = 2.4,
        max_force: float = 10.0,
        tilt: float = 0.0,
        spring: float = 0.0,
        cubic_spring: float = 0.0,
        bumps: tuple[float, float, float] = (0.0, 0.0, 0.0),
        **options: Any,
    ) -> None:
        sizes = {"cart_mass": cart_mass, "pole_mass": pole_mass, "pole_length": pole_length, "rail": rail}
        losses = {"cart_friction": cart_friction, "hinge_friction": hinge_friction, "gravity": gravity}
        require_positive(**sizes, max_force=max_force)
        require_not_negative(**losses)
        self._values = (
            sizes
            | losses
            | {
                "tilt": tilt,
                "downhill": -tilt,
                "rail_end": rail + 0.17,
                "pole_centre": pole_length / 2,
                "pole_inertia": pole_mass * pole_length**2 / 12,
            }
        )
        self._springs, self._bumps = (spring, cubic_spring), bumps
        super().__init__("cart_pendulum.xml", self._values, [max_force], **options)
        self.view = View(2 * rail + 0.6, 2.2 * pole_length + 2 * rail * abs(np.sin(tilt)))

    def true_equations(self) -> dict[str, "sympy.Expr"]:
        """The rate of each state away from any end stop. For tests and benchmarks: no learner reads it."""
        import sympy

        x, theta, x_dot, theta_dot, force = map(sympy.Symbol, self.state_names + self.input_names)
        values, sin, cos = self._values, sympy.sin(theta), sympy.cos(theta)
        mass = values["cart_mass"] + values["pole_mass"]
        moment = values["pole_mass"] * values["pole_centre"]
        inertia = values["pole_inertia"] + moment * values["pole_centre"]
        along, up = np.cos(values["tilt"]).item(), np.sin(values["tilt"]).item()
        coupling = moment * (along * cos - up * sin)
        push = force + self._rail_force(x, sympy.sin) - values["cart_friction"] * x_dot
        push += moment * theta_dot**2 * (along * sin + up * cos) - mass * values["gravity"] * up
        torque = moment * values["gravity"] * sin - values["hinge_friction"] * theta_dot
        determinant = mass * inertia - coupling**2
        return {
            "x": x_dot,
            "theta": theta_dot,
            "x_dot": (inertia * push - coupling * torque) / determinant,
            "theta_dot": (mass * torque - coupling * push) / determinant,
        }

    def _rail_force(self, x: Any, sin: Any) -> Any:
        (linear, cubic), (amplitude, frequency, phase) = self._springs, self._bumps
        return -linear * x - cubic * x**3 + amplitude * sin(frequency * x + phase)

    def _integrate(self) -> None:
        if not (any(self._springs) or self._bumps[0]):
            return super()._integrate()

        def rate(state: Array) -> Array:
            self.data.qpos[:], self.data.qvel[:] = np.split(state, 2)
            self.data.qfrc_applied[0] = pushed + self._rail_force(state[0], np.sin)
            mujoco.mj_forward(self.model, self.data)
            for check in (mujoco.mj_checkPos, mujoco.mj_checkVel, mujoco.mj_checkAcc):
                check(self.model, self.data)
            require_stable(self.data)
            return np.concatenate([self.data.qvel, self.data.qacc])

        # Only a callback would reach the stages of MuJoCo's own RK4, and all threads share its callbacks.
        pushed, timestep = self.data.qfrc_applied[0], self.model.opt.timestep
        self.state = rk4(rate, self.state, timestep, None)
        self.data.qfrc_applied[0] = pushed
        self.data.time += timestep
