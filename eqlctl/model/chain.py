"""The rigid chain: M(q) q̈ + C(q, q̇) + g(q) = Q, from a table of links."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import casadi as ca
import numpy as np
import sympy

from eqlctl.arrays import Array
from eqlctl.errors import EqlctlError
from eqlctl.model.links import INERTIAL, Link, Pose
from eqlctl.model.mechanics import Trace, eliminate
from eqlctl.model.opaque import opaque
from eqlctl.model.operators import TRACED, operations

MAX_LINKS = 7


@dataclass(frozen=True)
class Chain:
    """What would be pages of terms is a function by name, such as `acceleration1(q, q̇, Q)`, which SymPy can evaluate,
    differentiate and lambdify.

    Attributes:
        joints: (position, rate) names, from the base to the tip. slides: whether each slides, or else turns.
        links: each a `Link`, in metres, radians, and the unit of mass that makes the first joint's input a force.
        forces: Q on each joint: its input, friction and whatever else is no part of a rigid body.
    """

    joints: tuple[tuple[str, str], ...]
    slides: tuple[bool, ...]
    links: tuple[Link, ...]
    gravity: sympy.Expr
    forces: tuple[sympy.Expr, ...]

    def __post_init__(self) -> None:
        size, names = len(self.joints), {name for joint in self.joints for name in joint}
        if not 1 <= size <= MAX_LINKS or {len(self.slides), len(self.links), len(self.forces)} != {size}:
            raise EqlctlError(f"a chain has 1 to {MAX_LINKS} joints, each with a link and a force")
        if len(names) < 2 * size or any(len(link) != len(Link._fields) for link in self.links):
            raise EqlctlError(f"a chain needs distinct joints, and {len(Link._fields)} numbers for each link")
        object.__setattr__(self, "links", tuple(Link(*link) for link in self.links))

    @cached_property
    def mass(self) -> tuple[tuple[sympy.Expr, ...], ...]:
        def entry(row: int, column: int) -> sympy.Expr:
            return self._named(f"M{row + 1}{column + 1}", lambda pose, *_: pose.mass_matrix()[row][column])

        upper = {(i, j): entry(i, j) for j in range(len(self.joints)) for i in range(j + 1)}
        return tuple(
            tuple(upper[min(i, j), max(i, j)] for j in range(len(self.joints))) for i in range(len(self.joints))
        )

    @cached_property
    def potential(self) -> sympy.Expr:
        return self._named("V", lambda pose, *_: pose.potential())

    @cached_property
    def equations(self) -> dict[str, sympy.Expr]:
        def acceleration(joint: int, pose: Pose, rates: list[Any], forces: list[Any]) -> Any:
            return accelerations(pose, rates, forces)[joint]

        found = {position: sympy.Symbol(rate) for position, rate in self.joints}
        for joint, (_, rate) in enumerate(self.joints):
            given = *self._symbols[1], *self.forces
            found[rate] = self._named(f"acceleration{joint + 1}", partial(acceleration, joint), given)
        return found

    def traced_mass(self, trace: Trace) -> list[list[Any]]:
        return self._pose(trace).mass_matrix()

    def traced_potential(self, trace: Trace) -> Any:
        return self._pose(trace).potential()

    def traced_imbalance(self, trace: Trace, rates_of_rates: Sequence[Any]) -> list[Any]:
        needed = self._pose(trace).forces(list(map(trace, self._symbols[1])), rates_of_rates)
        return [trace(force) - each for force, each in zip(self.forces, needed)]

    @property
    def _symbols(self) -> list[list[sympy.Symbol]]:
        return [list(map(sympy.Symbol, names)) for names in zip(*self.joints)]

    def _pose(self, trace: Trace, positions: Sequence[Any] | None = None, table: Any = TRACED) -> Pose:
        links = [Link(*map(trace, link)) for link in self.links]
        return Pose(links, self.slides, trace(self.gravity), positions or list(map(trace, self._symbols[0])), table)

    def _named(self, name: str, compute: Callable[..., Any], further: Sequence[sympy.Expr] = ()) -> sympy.Expr:
        """Of the positions and any further arguments: the rates and the forces."""
        size = len(self.joints)

        def build() -> ca.Function:
            given = ca.SX.sym("arguments", size + len(further))
            positions, rates, forces = (given.elements()[start:][:size] for start in (0, size, 2 * size))
            pose = self._pose(float, positions, operations("casadi"))
            return ca.Function(name, [given], [ca.SX(compute(pose, rates, forces))])

        return opaque(name, build)(*self._symbols[0], *further)


def accelerations(pose: Pose, rates: Sequence[Any], forces: Sequence[Any]) -> list[Any]:
    needed = pose.forces(rates, [0.0] * len(rates))
    return eliminate(pose.mass_matrix(), [force - each for force, each in zip(forces, needed)])[0]


def about_centre(link: Link) -> tuple[float, Array, Array]:
    """The mass, its centre (3,), and the inertia about that (3, 3)."""
    mass, *moment, xx, xy, xz, yy, yz, zz = map(float, link[INERTIAL])
    centre, inertia = np.divide(moment, mass or np.inf), np.array([[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]])
    return mass, centre, inertia - mass * (centre @ centre * np.eye(3) - np.outer(centre, centre))
