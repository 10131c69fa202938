"""How well a chain's geometry and drive gains explain a few samples of its inverse dynamics.

The forces are linear in the inertias and in friction, so those are solved for at each step (variable projection).
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from eqlctl.arrays import Array
from eqlctl.learn.expression.physical import LENGTH
from eqlctl.learn.expression.spatial import Slopes

MISS = 0.04  # of an input's deviation: what a sample is at first taken to be off by
GAIN_DOUBT, INERTIA_DOUBT = 2.0, 10.0  # the deviation of a gain's logarithm, and of an inertia over the usual one
AT_REST = 0.1  # of a rate's deviation
ZZ = 9  # its place among a link's linear constants


class Samples(NamedTuple):
    """Attributes:
    positions, rates, accelerations, inputs: (n, joints), with each input's sign that of its push.
    friction: (n, joints, shapes) that it may take. inertias: (joints,) about what each joint feels, in input units.
    """

    positions: Array
    rates: Array
    accelerations: Array
    inputs: Array
    friction: Array
    inertias: Array


def usual_links(inertias: Array) -> Array:
    """(links, 11): the inertial parameters and the armature of a ball, given what each joint feels."""
    share = np.sqrt(inertias * inertias.max()) / len(inertias)
    mass, ball = share / (LENGTH / 2) ** 2, share / 4
    return np.column_stack([mass, *[0 * mass] * 3, *np.outer([1, 0, 0, 1, 0, 1], ball), inertias / 4])


@dataclass(frozen=True, eq=False)
class Geometry:
    """A point of the search. `table` is (links, 5): alpha, a, theta, d and the logarithm of the gain."""

    samples: Samples
    slides: tuple[bool, ...]
    gravity: float
    table: Array
    miss: float = MISS
    is_square: bool = False  # whether each alpha is held
    is_round: bool = False  # whether the last link is symmetric about its axis, so that only its zz shows

    @property
    def gains(self) -> Array:
        return np.exp(self.table[:, 4])

    @cached_property
    def is_free(self) -> Array:
        return self.is_seen & ~(self.is_square & (np.arange(self.table.shape[1]) == 0))

    @property
    def is_seen(self) -> Array:
        """Nothing shows where the base is, where the last frame lies on its axis, or one unit of force."""
        is_seen = np.ones(self.table.shape, bool)
        is_seen[0, [1, 3, 4]] = is_seen[-1, 2:4] = False
        return is_seen

    @cached_property
    def loss(self) -> float:
        _, _, linear, residual = self._projected
        return float(np.log(residual @ residual + linear @ linear + np.sum((self._precisions * self.table) ** 2)))

    def normal_equations(self) -> tuple[Array, Array]:
        (columns, factor, linear, residual), (count, size) = self._projected, self.samples.inputs.shape
        inertial = (linear[: 11 * size] * self._units[: 11 * size]).reshape(size, 11)
        by_geometry = (
            self._slopes.by_geometry(inertial[:, :10])[0] / self.gains[:, None, None] * self._weights[..., None]
        )
        by_gain = -(columns[:, : 11 * size] @ linear[: 11 * size]).reshape(count, size, 1, 1) * np.eye(size)[..., None]
        jacobian = np.concatenate([by_geometry, by_gain], axis=3).reshape(count * size, -1)[:, self.is_free.ravel()]
        mixed, precisions = columns.T @ jacobian, self._precisions[self.is_free] ** 2
        gram = jacobian.T @ jacobian - mixed.T @ cho_solve(factor, mixed) + np.diag(precisions + 1e-3)
        return gram, jacobian.T @ residual - precisions * self.table[self.is_free]

    def moved(self, step: Array, share: float) -> "Geometry":
        table = self.table.copy()
        table[self.is_free] += step / max(1, np.abs(step).max())
        return replace(self, table=table)

    def mixed(self, other: "Geometry", taken: Any) -> "Geometry":
        return other if taken else self

    @property
    def left(self) -> float:
        """The share of the inputs that it misses."""
        return self.miss * float(self._projected[3].std())

    @property
    def last_zz(self) -> float:
        return float(self._projected[2][11 * (len(self.table) - 1) + ZZ])

    def upright(self) -> "Geometry":
        """With turning joints alone, a chain that is inverted through its base, and gravity with it, moves the same."""
        if any(self.slides) or self._slopes.origins[..., 2].mean() >= 0:
            return self
        table = self.table * [1, -1, 1, -1, 1]
        table[0, 0] += np.pi
        return replace(self, table=table)

    @cached_property
    def _slopes(self) -> Slopes:
        return Slopes(self.table[:, :4], self.slides, self.gravity, *self.samples[:3])

    @cached_property
    def _weights(self) -> Array:
        """(n, joints, 1). Dry friction holds a joint at rest against any force, so there its input says nothing."""
        is_moving = np.abs(self.samples.rates) > AT_REST * self.samples.rates.std(axis=0)
        return (is_moving / (self.miss * self.samples.inputs.std(axis=0)))[..., None]

    @property
    def _precisions(self) -> Array:
        return np.tile([0, 1 / LENGTH, 0, 1 / LENGTH, 1 / GAIN_DOUBT], (len(self.table), 1))

    @cached_property
    def _units(self) -> Array:
        """The deviation of each linear constant."""
        samples = self.samples
        mass, ball, armature = usual_links(np.full(len(self.table), samples.inertias.max()))[0, [0, 4, 10]]
        link = [mass, *[np.sqrt(mass * ball)] * 3, *[ball] * 6, armature]
        friction = samples.inputs.std(axis=0)[:, None] / (samples.friction.std(axis=0) + 1e-300)
        links = INERTIA_DOUBT * np.tile(link, (len(self.table), 1))
        links[-1, :ZZ] *= not self.is_round
        return np.append(links, friction)

    @cached_property
    def _projected(self) -> tuple[Array, Any, Array, Array]:
        """The weighted columns of the linear constants, the factor of their Gram matrix, they, and the residual."""
        samples, (count, size) = self.samples, self.samples.inputs.shape
        own = np.eye(size)[..., None]
        links = np.concatenate([self._slopes.by_inertia, samples.accelerations[..., None, None] * own], axis=3)
        parts = [links / self.gains[:, None, None], samples.friction[:, :, None] * own]
        columns = np.concatenate([part.reshape(count, size, -1) for part in parts], axis=2) * self._weights
        columns, target = (
            columns.reshape(count * size, -1) * self._units,
            (samples.inputs * self._weights[..., 0]).ravel(),
        )
        gram = columns.T @ columns
        factor = cho_factor(gram + np.diag(1 + 1e-12 * gram.diagonal()), check_finite=False)
        linear = cho_solve(factor, columns.T @ target, check_finite=False)
        return columns, factor, linear, target - columns @ linear
