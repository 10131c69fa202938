"""The dynamics of a serial chain of rigid links, on numbers of any backend.

The frame of a link is that of the one before, turned by `alpha` about its x axis, moved by `a` along it, turned by
`theta` about the new z axis and moved by `d` along it (Craig's modified Denavit–Hartenberg form). A joint's position
adds to `theta`, or to `d` if it slides. Gravity pulls along -z of the base.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

Vector = tuple[Any, Any, Any]
ZERO: Vector = (0.0, 0.0, 0.0)


class Link(NamedTuple):
    """Attributes:
    mx, my, mz: the mass times its centre. xx, ..., zz: the inertia about the link's origin, in its axes.
    armature: the inertia of the drive, which only its own joint feels.
    """

    alpha: Any
    a: Any
    theta: Any
    d: Any
    mass: Any
    mx: Any
    my: Any
    mz: Any
    xx: Any
    xy: Any
    xz: Any
    yy: Any
    yz: Any
    zz: Any
    armature: Any


GEOMETRY, INERTIAL = slice(0, 4), slice(4, 14)


class _Body(NamedTuple):
    """`inertia` holds xx, xy, xz, yy, yz and zz."""

    mass: Any
    moment: Vector
    inertia: tuple[Any, ...]

    def __add__(self, other: Any) -> "_Body":  # type: ignore[override]
        return _Body(self.mass + other.mass, _sum(self.moment, other.moment), _sum(self.inertia, other.inertia))

    def times(self, spin: Vector) -> Vector:
        (xx, xy, xz, yy, yz, zz), (x, y, z) = self.inertia, spin
        return xx * x + xy * y + xz * z, xy * x + yy * y + yz * z, xz * x + yz * y + zz * z


class _Joint(NamedTuple):
    """`twist` and `turn` are each (cos, sin). `place` is the link's origin in the twisted frame."""

    twist: tuple[Any, Any]
    turn: tuple[Any, Any]
    place: Vector

    def wrench_before(self, force: Vector, torque: Vector) -> tuple[Vector, Vector]:
        force = _about_z(force, *self.turn)
        torque = _sum(_about_z(torque, *self.turn), _cross(self.place, force))
        return _about_x(force, *self.twist), _about_x(torque, *self.twist)

    def body_before(self, body: _Body) -> _Body:
        (xx, xy, xz, yy, yz, zz), (a, _, d) = body.inertia, self.place
        (xx, xy, yy), (xz, yz, _) = _turned(xx, xy, yy, *self.turn), _about_z((xz, yz, 0.0), *self.turn)
        x, y, z = _about_z(body.moment, *self.turn)
        moment = x + body.mass * a, y, z + body.mass * d
        along, up = a * (x + moment[0]), d * (z + moment[2])
        xx, yy, zz = xx + up, yy + (along + up), zz + along
        xy, xz, yz = xy - a * y, xz - a * moment[2] - d * x, yz - d * y
        (yy, yz, zz), (_, xy, xz) = _turned(yy, yz, zz, *self.twist), _about_x((0.0, xy, xz), *self.twist)
        return _Body(body.mass, _about_x(moment, *self.twist), (xx, xy, xz, yy, yz, zz))


class Pose:
    """A chain at some positions. `table` holds the backend's `sin` and `cos`."""

    def __init__(
        self,
        links: Sequence[Link],
        slides: Sequence[bool],
        gravity: Any,
        positions: Sequence[Any],
        table: Mapping[str, Callable[..., Any]],
    ) -> None:
        def cos_and_sin(angle: Any) -> tuple[Any, Any]:
            if isinstance(angle, float):  # a right angle then leaves no operation
                return round(math.cos(angle), 15), round(math.sin(angle), 15)
            return table["cos"](angle), table["sin"](angle)

        self._links, self._slides, self._gravity = links, slides, gravity
        self._joints = [
            _Joint(cos_and_sin(link.alpha), cos_and_sin(link.theta), (link.a, 0.0, link.d + position))
            if slides_here
            else _Joint(cos_and_sin(link.alpha), cos_and_sin(link.theta + position), (link.a, 0.0, link.d))
            for link, slides_here, position in zip(links, slides, positions)
        ]
        self._bodies = [_Body(link.mass, link[5:8], link[8:14]) for link in links]
        # What is symmetric about a turning joint moves as a part of the link before. That saves a quarter of the work.
        for k in (each for each in reversed(range(1, len(links))) if not slides[each]):
            mass, (x, y, z), (xx, xy, xz, yy, yz, zz) = self._bodies[k]
            symmetric = _Body(mass, (0.0, 0.0, z), (yy, 0.0, 0.0, yy, 0.0, 0.0))
            self._bodies[k] = _Body(0.0, (x, y, 0.0), (xx - yy, xy, xz, 0.0, yz, zz))
            self._bodies[k - 1] += self._joints[k]._replace(turn=(1.0, 0.0)).body_before(symmetric)

    def forces(self, rates: Sequence[Any], accelerations: Sequence[Any]) -> list[Any]:
        """M(q) q̈ + C(q, q̇) + g(q), by the recursion of Newton and Euler."""
        spin, spin_up, push, wrenches = ZERO, ZERO, (0.0, 0.0, self._gravity), []
        for joint, body, slides, v, a in zip(self._joints, self._bodies, self._slides, rates, accelerations):
            (cos, sin), place = joint.twist, joint.place
            spin, spin_up, push = (_about_x(each, cos, -sin) for each in (spin, spin_up, push))
            push, (cos, sin) = _sum(push, _swept(spin, spin_up, place)), joint.turn
            spin, spin_up, push = (_about_z(each, cos, -sin) for each in (spin, spin_up, push))
            if slides:
                push = _sum(push, (2 * spin[1] * v, -2 * spin[0] * v, a))
            else:
                spin, spin_up = _sum(spin, (0.0, 0.0, v)), _sum(spin_up, (spin[1] * v, -spin[0] * v, a))
            force = _sum([body.mass * each for each in push], _swept(spin, spin_up, body.moment))
            torque = _sum(body.times(spin_up), _sum(_cross(spin, body.times(spin)), _cross(body.moment, push)))
            wrenches.append((force, torque))
        found, force, torque = list[Any](), ZERO, ZERO
        for k in reversed(range(len(wrenches))):
            force, torque = _sum(force, wrenches[k][0]), _sum(torque, wrenches[k][1])
            found.insert(0, (force if self._slides[k] else torque)[2] + self._links[k].armature * accelerations[k])
            force, torque = self._joints[k].wrench_before(force, torque) if k else (ZERO, ZERO)
        return found

    def mass_matrix(self) -> list[list[Any]]:
        """From the composite of the links beyond each joint."""
        bodies = self._composites()
        rows: list[list[Any]] = [[0.0] * len(bodies) for _ in bodies]
        for k, (mass, (x, y, _), (_, _, xz, _, yz, zz)) in enumerate(bodies):
            force, torque = ((0.0, 0.0, mass), (y, -x, 0.0)) if self._slides[k] else ((-y, x, 0.0), (xz, yz, zz))
            for other in reversed(range(k + 1)):
                rows[k][other] = rows[other][k] = (force if self._slides[other] else torque)[2]
                force, torque = self._joints[other].wrench_before(force, torque) if other else (ZERO, ZERO)
            rows[k][k] = rows[k][k] + self._links[k].armature
        return rows

    def potential(self) -> Any:
        return self._gravity * self._joints[0].body_before(self._composites()[0]).moment[2]

    def _composites(self) -> list[_Body]:
        bodies = list(self._bodies)
        for k in reversed(range(1, len(bodies))):
            bodies[k - 1] += self._joints[k].body_before(bodies[k])
        return bodies


def _sum(left: Sequence[Any], right: Sequence[Any]) -> Any:
    return tuple(a + b for a, b in zip(left, right))


def _cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


def _swept(spin: Vector, spin_up: Vector, place: Vector) -> Vector:
    """The acceleration of a point of a body, less that of its origin."""
    return _sum(_cross(spin_up, place), _cross(spin, _cross(spin, place)))


def _about_x(vector: Vector, cos: Any, sin: Any) -> Vector:
    return vector[0], cos * vector[1] - sin * vector[2], sin * vector[1] + cos * vector[2]


def _about_z(vector: Vector, cos: Any, sin: Any) -> Vector:
    return cos * vector[0] - sin * vector[1], sin * vector[0] + cos * vector[1], vector[2]


def _turned(first: Any, mixed: Any, second: Any, cos: Any, sin: Any) -> Vector:
    """R S Rᵀ for a symmetric S in the plane of the turn."""
    if isinstance(cos, float) and not cos:
        return second, -mixed, first
    square, both, gap = sin * sin, sin * cos, first - second
    shift = square * gap + 2 * both * mixed
    return first - shift, both * gap + (1 - 2 * square) * mixed, second + shift
