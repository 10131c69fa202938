"""The rotary pendulum."""

from typing import TYPE_CHECKING, Any

import numpy as np

from eqlctl.envs.drawing import View
from eqlctl.envs.plant import Plant, require_not_negative
from eqlctl.errors import require_positive

if TYPE_CHECKING:
    import sympy


class Furuta(Plant):
    """A uniform pole on the tip of a uniform arm that turns freely about the vertical.

    The defaults are those of Quanser's QUBE-Servo 2, without its cable stop.

    Action: `torque` on the arm, in N m.
    Observation: arm and theta (rad, wrapped; theta = 0 is upright), arm_dot, theta_dot.
    Reward: the mean of cos(arm) and cos(theta).
    Start: hanging, perturbed by `start_noise`.
    Ending: none but the time limit.
    """

    observes = ("arm", "theta", "arm_dot", "theta_dot")
    angles = ("arm", "theta")
    input_names = ("torque",)
    rest = (0.0, np.pi, 0.0, 0.0)
    run_seconds = 15.0

    def __init__(
        self,
        *,
        arm_mass: float = 0.095,
        arm_length: float = 0.085,
        pole_mass: float = 0.024,
        pole_length: float = 0.129,
        arm_friction: float = 1e-3,
        hinge_friction: float = 5e-5,
        gravity: float = 9.81,
        max_torque: float = 0.025,
        timestep: float = 0.005,
        **options: Any,
    ) -> None:
        sizes = {"arm_mass": arm_mass, "arm_length": arm_length, "pole_mass": pole_mass, "pole_length": pole_length}
        losses = {"arm_friction": arm_friction, "hinge_friction": hinge_friction, "gravity": gravity}
        require_positive(**sizes, max_torque=max_torque)
        require_not_negative(**losses)
        self._values = sizes | losses
        for part, mass, length in (("arm", arm_mass, arm_length), ("pole", pole_mass, pole_length)):
            self._values |= {f"{part}_centre": length / 2, f"{part}_inertia": mass * length**2 / 12}
        super().__init__("furuta.xml", self._values, [max_torque], timestep=timestep, **options)
        self.view = View(2.2 * (arm_length + pole_length), 2.1 * pole_length + arm_length, elevation=0.35)

    def true_equations(self) -> dict[str, "sympy.Expr"]:
        """The rate of each state away from any end stop. For tests and benchmarks: no learner reads it."""
        import sympy

        from eqlctl.model.mechanics import Mechanics

        theta, arm_dot, theta_dot, torque = sympy.symbols("theta arm_dot theta_dot torque")
        values = self._values
        moment, reach = values["pole_mass"] * values["pole_centre"], values["arm_length"]
        pole = values["pole_inertia"] + moment * values["pole_centre"]
        arm = (values["arm_mass"] / 3 + values["pole_mass"]) * reach**2
        coupling = moment * reach * sympy.cos(theta)
        return Mechanics(
            joints=(("arm", "arm_dot"), ("theta", "theta_dot")),
            mass=((arm + pole * sympy.sin(theta) ** 2, coupling), (coupling, sympy.Float(pole))),
            potential=moment * values["gravity"] * sympy.cos(theta),
            forces=(torque - values["arm_friction"] * arm_dot, -values["hinge_friction"] * theta_dot),
        ).equations
