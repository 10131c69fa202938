"""Uniform rods hinged end to end in a vertical plane, on a fixed pivot or on a cart."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from eqlctl.envs.drawing import View
from eqlctl.envs.plant import Plant, require_not_negative
from eqlctl.errors import EqlctlError, require_positive

if TYPE_CHECKING:
    import sympy

_COLOURS = ("0.9 0.45 0.13 1", "0.2 0.6 0.4 1")
_LINK = """
<body pos="0 0 {below}">
  <joint name="theta{number}" type="hinge" axis="0 1 0" damping="{friction}"/>
  <inertial pos="0 0 {centre}" mass="{mass}" diaginertia="{inertia} {inertia} 1e-12"/>
  <geom type="capsule" fromto="0 0 0 0 0 {length}" size="{radius}" rgba="{colour}"/>{above}
</body>"""
_CART = """
<geom type="capsule" fromto="-{end} 0 0 {end} 0 0" size="0.012" rgba="0.6 0.62 0.66 1"/>
<body>
  <joint name="x" type="slide" axis="1 0 0" range="-{rail} {rail}" damping="{friction}"/>
  <inertial pos="0 0 0" mass="{mass}" diaginertia="0.01 0.01 0.01"/>
  <geom type="box" size="0.15 0.05 0.07" rgba="0.16 0.4 0.68 1"/>{above}
</body>"""
_PIVOT = '<geom type="box" size="0.08 0.08 0.08" rgba="0.35 0.37 0.4 1"/>{above}'


class Cart(NamedTuple):
    mass: float
    friction: float
    rail: float


class Chain(Plant):
    """Observation: x if there is a cart; theta1 from upright and each later angle from the rod before it (rad,
    wrapped); then their rates. Reward: the mean cosine of the angles. Start: hanging. Ending: only the time limit.

    Args:
        motors: input name → (joint, largest force or torque).
    """

    run_seconds = 15.0

    def __init__(
        self,
        masses: Sequence[float],
        lengths: Sequence[float],
        hinge_friction: float,
        motors: Mapping[str, tuple[str, float]],
        *,
        cart: Cart | None = None,
        gravity: float = 9.81,
        timestep: float = 0.005,
        **options: Any,
    ) -> None:
        require_positive(
            masses=min(masses), lengths=min(lengths), **{f"max_{name}": most for name, (_, most) in motors.items()}
        )
        require_not_negative(hinge_friction=hinge_friction, gravity=gravity)
        self._rods, self._friction, self._motors = list(zip(masses, lengths)), hinge_friction, motors
        self._cart, self._gravity = cart, gravity
        self.angles = tuple(f"theta{index + 1}" for index in range(len(masses)))
        joints = ("x",) * bool(cart) + self.angles
        self.observes, self.input_names = joints + tuple(f"{joint}_dot" for joint in joints), tuple(motors)
        self.rest = tuple(np.pi * (name == "theta1") for name in self.observes)

        above, reach = "", sum(lengths)
        for index, (mass, length) in reversed(list(enumerate(self._rods))):
            above = _LINK.format(
                number=index + 1,
                below=lengths[index - 1] if index else 0,
                friction=hinge_friction,
                centre=length / 2,
                mass=mass,
                inertia=mass * length**2 / 12,
                length=length,
                radius=0.02 * reach,
                colour=_COLOURS[index % 2],
                above=above,
            )
        values: dict[str, float | str] = {
            "gravity": gravity,
            "bodies": _CART.format(**cart._asdict(), end=cart.rail + 0.15, above=above)
            if cart
            else _PIVOT.format(above=above),
            "motors": "".join(f'<motor joint="{joint}"/>' for joint, _ in motors.values()),
        }
        super().__init__("chain.xml", values, [most for _, most in motors.values()], timestep=timestep, **options)
        self.view = View(2 * cart.rail + 0.6 if cart else 2.2 * reach, 2.15 * reach)

    def true_equations(self) -> dict[str, "sympy.Expr"]:
        """The rate of each state away from any end stop. For tests and benchmarks: no learner reads it."""
        import sympy

        from eqlctl.model.mechanics import Mechanics

        count = len(self.observes) // 2
        q, v = (sympy.Matrix(sympy.symbols(names)) for names in (self.observes[:count], self.observes[count:]))
        pivot, heading = sympy.Matrix([q[0] if self._cart else 0, 0]), sympy.Matrix([0])
        mass, potential = sympy.diag(self._cart.mass if self._cart else 0, *[0] * (count - 1)), sympy.S.Zero
        for name, (weight, length) in zip(self.angles, self._rods):
            heading += sympy.Matrix([sympy.Symbol(name)])
            rod = length * sympy.Matrix([sympy.sin(heading[0]), sympy.cos(heading[0])])
            moves, turns = (pivot + rod / 2).jacobian(q), heading.jacobian(q)
            mass += weight * (moves.T * moves + length**2 / 12 * turns.T * turns)
            potential += weight * self._gravity * (pivot + rod / 2)[1]
            pivot += rod
        forces = [-(self._cart.friction if self._cart and not row else self._friction) * v[row] for row in range(count)]
        for name, (joint, _) in self._motors.items():
            forces[self.observes.index(joint)] += sympy.Symbol(name)
        rows = tuple(tuple(mass[min(i, j), max(i, j)] for j in range(count)) for i in range(count))
        return Mechanics(
            tuple(zip(self.observes[:count], self.observes[count:])), rows, potential, tuple(forces)
        ).equations


def _require_two(**pairs: Sequence[float]) -> None:
    for name, pair in pairs.items():
        if np.shape(pair) != (2,):
            raise EqlctlError(f"{name} must be two numbers, not {pair!r}")


class CartDoublePendulum(Chain):
    """Two rods on a cart, driven by `force` (N). Masses, lengths and cart friction are those of PILCO's example."""

    def __init__(
        self,
        *,
        cart_mass: float = 0.5,
        masses: Sequence[float] = (0.5, 0.5),
        lengths: Sequence[float] = (0.6, 0.6),
        cart_friction: float = 0.1,
        hinge_friction: float = 0.0,
        rail: float = 4.8,
        max_force: float = 20.0,
        **options: Any,
    ) -> None:
        _require_two(masses=masses, lengths=lengths)
        require_positive(cart_mass=cart_mass, rail=rail)
        require_not_negative(cart_friction=cart_friction)
        cart = Cart(cart_mass, cart_friction, rail)
        super().__init__(masses, lengths, hinge_friction, {"force": ("x", max_force)}, cart=cart, **options)


class Acrobot(Chain):
    """Two rods on a free pivot, with `torque` (N m) at the elbow alone. The rods are those of Drake's acrobot."""

    def __init__(
        self,
        *,
        masses: Sequence[float] = (1.0, 1.0),
        lengths: Sequence[float] = (1.0, 2.0),
        hinge_friction: float = 0.1,
        max_torque: float = 10.0,
        **options: Any,
    ) -> None:
        _require_two(masses=masses, lengths=lengths)
        super().__init__(masses, lengths, hinge_friction, {"torque": ("theta2", max_torque)}, **options)
