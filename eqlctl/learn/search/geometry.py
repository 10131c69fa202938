"""A chain's geometry and drive gains, from many starts on a few samples of its inverse dynamics.

The forces are linear in the inertias and in friction, so those are solved for at each step (variable projection).
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from eqlctl.arrays import Array
from eqlctl.learn.budget import Budget
from eqlctl.learn.expression.physical import GRAVITY, LENGTH
from eqlctl.learn.expression.spatial import Slopes
from eqlctl.learn.fit.inverse import LINK_WORK
from eqlctl.learn.fit.solver import LevenbergMarquardt

MISS, LEAST_MISS = 0.04, 0.002  # of an input's deviation: what a start takes a sample to be off by; and any fit
GAIN_DOUBT, INERTIA_DOUBT = 2.0, 10.0  # the deviation of a gain's logarithm, and of an inertia over the usual one
STARTS, FIRST_STEPS, LATER_STEPS, KEPT = 6, 12, 40, 2  # in a round: so many go a few steps, and the best few go on
ROUNDS, ENOUGH, AGREEING = 10, 3, 0.03  # the most, and how many must end within that much of the best loss
AT_REST = 0.1  # of a rate's deviation
SETTLED = 2e-3  # in loss
WEIGHTLESS = 3  # one start in so many has no gravity, as when a robot's own controller cancels it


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
        return np.append(INERTIA_DOUBT * np.tile(link, len(self.table)), friction)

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


def best_geometry(samples: Samples, is_angle: Array, budget: Budget, rng: np.random.Generator) -> Geometry:
    """Rounds until enough agree: fresh starts, and then hops from the best, link by link, for as long as they gain.

    A joint that was not declared an angle slides, if any other was. Starts and turns also try the other kind.
    """
    size = len(is_angle)

    def drawn(number: int) -> Geometry:
        table = np.column_stack([rng.uniform([-np.pi, -0.3] * 2, [np.pi, 0.3] * 2, (size, 4)), np.zeros(size)])
        slides = tuple((~is_angle & (is_angle.any() ^ (rng.random(size) < (number % 2) / size))).tolist())
        start = Geometry(samples, slides, GRAVITY * (number % WEIGHTLESS < WEIGHTLESS - 1), table)
        return replace(start, table=table * start.is_free)

    def descended(starts: list[Geometry], steps: int) -> list[Geometry]:
        def goes_on(_: Geometry) -> bool:
            budget.spend(5 * LINK_WORK * samples.inputs.size, LINK_WORK)
            return budget.allows()

        found = (LevenbergMarquardt(1e-2, 5.0).minimise(start, steps, SETTLED, goes_on) for start in starts)
        return sorted(found, key=lambda each: each.loss)

    def hopped(best: Geometry) -> Geometry:
        before = np.inf
        while best.loss < before - AGREEING and budget.allows():
            before = best.loss
            for link in reversed(range(size)):
                other = descended(list(_hops(best, link, drawn(0), is_angle[link])), FIRST_STEPS)[0]
                best = descended([other], LATER_STEPS)[0] if other.loss < best.loss else best
        return best

    found: list[Geometry] = []
    for number in range(ROUNDS):
        starts = [drawn(STARTS * number + each) for each in range(STARTS)]
        rough = descended(descended(starts, FIRST_STEPS)[:KEPT], LATER_STEPS)[0]
        # What the first round leaves sets how much the data counts against the priors.
        miss = found[0].miss if found else max(hopped(rough).left, LEAST_MISS)
        found.append(hopped(descended([replace(rough, miss=miss)], LATER_STEPS)[0]))
        best = min(found, key=lambda each: each.loss)
        if sum(each.loss < best.loss + AGREEING for each in found) >= ENOUGH or not budget.allows():
            break
    # Where axes are parallel, slightly twisted ones can mimic them, though only with links that no body could be.
    twists = np.round(best.table[:, 0] / (np.pi / 2)) * np.pi / 2
    tables = [best.table, *(drawn(0).table for _ in range(STARTS))]
    starts = [
        replace(best, table=np.column_stack([twists, each[:, 1:4], best.table[:, 4]]), is_square=True)
        for each in tables
    ]
    square = descended(descended(starts, FIRST_STEPS)[:KEPT], LATER_STEPS)[0]
    return (square if square.loss < best.loss + AGREEING else best).upright()


def _hops(best: Geometry, link: int, fresh: Geometry, is_angle: bool) -> Iterator[Geometry]:
    """With this link placed anew, as either kind of joint; and with all axes from here on meeting, as in a wrist."""
    placed, meeting, slides = best.table.copy(), best.table.copy(), list(best.slides)
    placed[link, :4], placed[link - 1, 2:4] = fresh.table[link, :4], fresh.table[link - 1, 2:4]
    meeting[link:, 1] = meeting[link - 1 :, 3] = 0
    yield from (replace(best, table=table) for table in (placed, meeting))
    if not is_angle:
        slides[link] = not slides[link]
        yield replace(best, table=placed, slides=tuple(slides))
