"""How the forces that a rigid chain needs depend on its links, at many samples at once.

Vectors are spatial, (angular, linear), in the base's frame. Each of a link's four geometric numbers acts as a joint
that stands still, so its slope is that of the inverse dynamics by a joint's position (Singh, Russell and Wensing,
"Efficient analytical derivatives of rigid-body dynamics using spatial vector algebra", 2022).
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from eqlctl.arrays import Array
from eqlctl.model.links import INERTIAL

_SKEW = np.cross(np.eye(3)[:, None], np.eye(3)).transpose(0, 2, 1)  # Σ vₖ SKEW[k] is the matrix of v × ·
_MOTION = np.zeros((6, 6, 6))  # likewise for a spatial motion
_MOTION[:3, :3, :3] = _MOTION[:3, 3:, 3:] = _MOTION[3:, 3:, :3] = _SKEW
_FORCE = -_MOTION.transpose(0, 2, 1)  # v ×* ·
_BY_MOTION = _FORCE.transpose(2, 1, 0)  # · ×* f
_INERTIAS = np.zeros((10, 6, 6))  # the spatial inertia for one unit of each inertial parameter
_INERTIAS[0, 3:, 3:], _INERTIAS[1:4, :3, 3:], _INERTIAS[1:4, 3:, :3] = np.eye(3), _SKEW, -_SKEW
_INERTIAS[range(4, 10), *np.triu_indices(3)] = _INERTIAS[range(4, 10), *np.triu_indices(3)[::-1]] = 1


class Slopes:
    """Of M(q) q̈ + C(q, q̇) + g(q), without the armatures.

    Args:
        geometry: (joints, 4). positions, rates, accelerations: (n, joints).

    Attributes:
        by_inertia: (n, joints, links, 10), in which the forces are linear. origins: (n, links, 3).
    """

    def __init__(
        self,
        geometry: Array,
        slides: Sequence[bool],
        gravity: float,
        positions: Array,
        rates: Array,
        accelerations: Array,
    ) -> None:
        count, size = positions.shape
        frames, origins, is_slide = np.zeros((count, size + 1, 3, 3)), np.zeros((count, size + 1, 3)), np.array(slides)
        frames[:, 0] = np.eye(3)  # row k of a frame is its axis k
        turns, shifts = geometry[:, 2] + positions * ~is_slide, geometry[:, 3] + positions * is_slide
        for k, (alpha, a) in enumerate(geometry[:, :2]):
            x, y, z = frames[:, k].transpose(1, 0, 2)
            y, z = np.cos(alpha) * y + np.sin(alpha) * z, np.cos(alpha) * z - np.sin(alpha) * y
            cos, sin = np.cos(turns[:, k, None]), np.sin(turns[:, k, None])
            frames[:, k + 1] = np.stack([cos * x + sin * y, cos * y - sin * x, z], axis=1)
            origins[:, k + 1] = origins[:, k] + a * x + shifts[:, k, None] * z
        self.origins, self._screws = origins[:, 1:], np.zeros((count, size, 4, 6))
        for place, axis, origin in ((0, frames[:, :-1, 0], origins[:, :-1]), (2, frames[:, 1:, 2], self.origins)):
            self._screws[:, :, place, :3] = self._screws[:, :, place + 1, 3:] = axis
            self._screws[:, :, place, 3:] = np.cross(origin, axis)
        self._axes = self._screws[:, np.arange(size), 2 + is_slide]

        moves = self._axes * rates[..., None]
        self._velocities = np.cumsum(moves, axis=1)
        self._crossing = np.tensordot(self._velocities, _MOTION, 1)
        changes = self._axes * accelerations[..., None] + (self._crossing @ moves[..., None])[..., 0]
        self._base = np.eye(6)[5] * gravity
        self._accelerations = self._base + np.cumsum(changes, axis=1)
        self._into = np.zeros((count, size, 6, 6))  # takes a motion into each link's frame
        self._into[..., :3, :3] = self._into[..., 3:, 3:] = frames[:, 1:]
        self._into[..., 3:, :3] = -frames[:, 1:] @ np.tensordot(self.origins, _SKEW, 1)
        v, a = ((self._into @ each[..., None])[..., 0] for each in (self._velocities, self._accelerations))
        momenta, pushes = (np.tensordot(each, _INERTIAS.transpose(2, 1, 0), 1) for each in (v, a))
        self._wrenches = self._into.mT @ (pushes + np.tensordot(v, _FORCE, 1) @ momenta)
        self.by_inertia = (self._axes[:, None] @ self._wrenches).transpose(0, 2, 1, 3) * self._is_carried[..., None]

    @cached_property
    def _is_carried(self) -> Array:
        """(joints, links)"""
        return np.tri(self._axes.shape[1]).T

    def by_geometry(self, inertial: Array) -> tuple[Array, Array]:
        """Given (links, 10): the slopes (n, joints, links, 4), and those by gravity (n, joints)."""

        def composite(values: Array) -> Array:
            return np.cumsum(values[:, ::-1], axis=1)[:, ::-1]

        def before(values: Array, first: Array | float) -> Array:
            return np.concatenate([first + 0 * values[:, :1], values[:, :-1]], axis=1)

        own = self._into.mT @ np.tensordot(inertial, _INERTIAS, 1) @ self._into
        dragged, momenta = own @ self._crossing, (own @ self._velocities[..., None])[..., 0]
        inertias, coriolis = composite(own), composite(np.tensordot(momenta, _BY_MOTION, 1) - dragged - dragged.mT)
        wrenches = composite((self._wrenches @ inertial[..., None])[..., 0])
        crossing, screws = before(self._crossing, 0.0), self._screws.mT
        swung = crossing @ screws
        pushed = np.tensordot(before(self._accelerations, self._base), _MOTION, 1) @ screws + crossing @ swung
        axes = self._axes[:, :, None]
        by_push, by_swing = ((axes @ each)[:, None, :, 0] for each in (inertias, coriolis))
        passed = coriolis @ swung + inertias @ pushed + np.tensordot(wrenches, _BY_MOTION, 1) @ screws
        is_beyond = self._is_carried[..., None] > 0  # (links, joints): the joint lies beyond the link's geometry
        slopes = np.where(is_beyond, by_swing @ swung + by_push @ pushed, self._axes[:, None] @ passed)
        return slopes.transpose(0, 2, 1, 3), by_push[:, 0, :, 5]

    def by_links(self, links: Array, accelerations: Array) -> tuple[Array, Array]:
        """Given (links, fields of `Link`): the slopes (n, joints, links, fields), and those by gravity."""
        by_geometry, by_gravity = self.by_geometry(links[:, INERTIAL])
        by_armature = accelerations[..., None, None] * np.eye(len(links))[..., None]
        return np.concatenate([by_geometry, self.by_inertia, by_armature], axis=3), by_gravity
