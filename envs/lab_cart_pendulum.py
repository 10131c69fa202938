"""A cart-pendulum as teaching labs have them: volts in, two encoders out, and a short rail."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from eqlctl.arrays import Array
from eqlctl.envs.cart_pendulum import CartPendulum
from eqlctl.envs.plant import require_not_negative
from eqlctl.errors import require_positive

if TYPE_CHECKING:
    import sympy

HARDEST = 0.999  # MuJoCo's impedance of dry friction: at its default the cart would creep under any force


class LabCartPendulum(CartPendulum):
    """A `CartPendulum` behind an amplifier and a DC motor, whose force F follows

        motor_lag · F' = motor_gain · deadzone(voltage, dead_zone) - back_emf · x' - F.

    Action: `voltage`, in V. It acts `action_delay` late.
    Observation: x (m) and theta (rad, wrapped; 0 is upright), each in whole counts of its encoder.
    Reward: cos(theta).
    Start: hanging near the middle of the rail.
    Ending: none but the time limit. `info` has the true `state`, with both rates, and whether the cart is `at_stop`.

    Args:
        dead_zone: V.
        motor_gain: N/V.
        back_emf: N s/m.
        motor_lag: s.
        dry_friction: on the cart, in N. It sticks under a smaller force.
        cart_resolution: metres a count.
        counts_per_turn: of the pole's encoder. At 0, a reading is not rounded.
        options: see `CartPendulum` and `Plant`.
    """

    observes = ("x", "theta")
    order = 2
    input_names = ("voltage",)

    def __init__(
        self,
        *,
        cart_mass: float = 0.57,
        pole_mass: float = 0.127,
        pole_length: float = 0.337,
        rail: float = 0.4,
        max_voltage: float = 10.0,
        dead_zone: float = 0.3,
        motor_gain: float = 1.72,
        back_emf: float = 7.7,
        motor_lag: float = 0.01,
        dry_friction: float = 0.6,
        cart_resolution: float = 23e-6,
        counts_per_turn: float = 4096,
        dt: float = 0.01,
        action_delay: float = 0.01,
        **options: Any,
    ) -> None:
        require_positive(max_voltage=max_voltage, motor_gain=motor_gain)
        require_not_negative(dead_zone=dead_zone, back_emf=back_emf, motor_lag=motor_lag, dry_friction=dry_friction)
        require_not_negative(cart_resolution=cart_resolution, counts_per_turn=counts_per_turn)
        options = {"cart_friction": 0.0, "hinge_friction": 0.0, "timestep": 0.001, "start_noise": 0.01} | options
        super().__init__(
            cart_mass=cart_mass,
            pole_mass=pole_mass,
            pole_length=pole_length,
            rail=rail,
            max_force=max_voltage,
            dt=dt,
            action_delay=action_delay,
            **options,
        )
        self.model.dof_frictionloss[0], self.model.dof_solimp[0, :2] = dry_friction, HARDEST
        self.model.dof_solref[0, 0] = 2 * self.model.opt.timestep
        self._motor = dead_zone, motor_gain, back_emf, motor_lag
        self._counts = np.array([cart_resolution, 2 * np.pi / (counts_per_turn or np.inf)])
        self._force = 0.0

    def true_equations(self) -> dict[str, "sympy.Expr"]:
        """With the motor's `force` as a fifth state, if it lags. They leave out the delay, and sticking."""
        import sympy

        from eqlctl.model.named import deadzone

        (width, gain, back_emf, lag), friction = self._motor, float(self.model.dof_frictionloss[0])
        voltage, x_dot, force = sympy.symbols("voltage x_dot force")
        steady = gain * deadzone(voltage, width) - back_emf * x_dot
        push = {voltage: (force if lag else steady) - friction * sympy.sign(x_dot)}
        equations = {name: rate.xreplace(push) for name, rate in super().true_equations().items()}
        return equations | ({"force": (steady - force) / lag} if lag else {})

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict]:
        self._force = 0.0
        return super().reset(seed=seed, options=options)

    def _integrate(self) -> None:
        (width, gain, back_emf, lag), step, voltage = self._motor, self.model.opt.timestep, self.data.ctrl[0]
        speed = self.data.qvel[0] + step / 2 * self.data.qacc[0]
        steady = gain * (voltage - max(-width, min(width, voltage))) - back_emf * speed
        gap, decay = self._force - steady, math.exp(-step / lag) if lag else 0.0
        self.data.ctrl[0], self._force = steady + gap * lag / step * (1 - decay), steady + gap * decay
        super()._integrate()

    def _sensed(self, readings: Array) -> Array:
        counts = np.where(self._counts, self._counts, 1.0)
        return np.where(self._counts, counts * np.round(readings / counts), readings)
