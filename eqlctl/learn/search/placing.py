"""The search for a chain's geometry: where each joint's axis lies, from many starts."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from eqlctl.arrays import Array
from eqlctl.learn.budget import Budget
from eqlctl.learn.expression.physical import GRAVITY
from eqlctl.learn.fit.inverse import LINK_WORK
from eqlctl.learn.fit.solver import LevenbergMarquardt
from eqlctl.learn.search.geometry import Geometry, Samples

STARTS, FIRST_STEPS, LATER_STEPS, KEPT = 6, 12, 40, 2  # in a round: so many go a few steps, and the best few go on
ROUNDS, ENOUGH, AGREEING = 10, 3, 0.03  # the most, and how many must end within that much of the best loss
MIMICRY = 0.2  # in loss, a tenth of the error: what free twists gain from the quotients' own; later fits free them
SETTLED = 2e-3  # in loss
LEAST_MISS = 0.002  # of an input's deviation: the error of a difference quotient
REACH = 0.3  # m, of the lengths that a start draws
WEIGHTLESS = 3  # one start in so many has no gravity, as when a robot's own controller cancels it


def best_geometry(samples: Samples, is_angle: Array, budget: Budget, rng: np.random.Generator) -> Geometry:
    """Rounds until enough agree: fresh starts, and then hops from the best, link by link, for as long as they gain."""
    search, found = _Search(samples, is_angle, budget, rng), list[Geometry]()
    for number in range(ROUNDS):
        rough = search.best_from([search.drawn(STARTS * number + each) for each in range(STARTS)])
        # What the first round leaves sets how much the data counts against the priors.
        miss = found[0].miss if found else max(search.hopped(rough).left, LEAST_MISS)
        found.append(search.hopped(search.descended([replace(rough, miss=miss)])[0]))
        best = min(found, key=lambda each: each.loss)
        if sum(each.loss < best.loss + AGREEING for each in found) >= ENOUGH or not budget.allows():
            break
    return search.squared(search.with_round_tip(best)).upright()


@dataclass(frozen=True)
class _Search:
    samples: Samples
    is_angle: Array
    budget: Budget
    rng: np.random.Generator

    def drawn(self, number: int = 0) -> Geometry:
        """A joint that was not declared an angle slides, if any other was. Every other start may change its kind."""
        size, is_angle = len(self.is_angle), self.is_angle
        table = np.column_stack([self.rng.uniform(-1, 1, (size, 4)) * ([np.pi, REACH] * 2), np.zeros(size)])
        slides = tuple((~is_angle & (is_angle.any() ^ (self.rng.random(size) < (number % 2) / size))).tolist())
        start = Geometry(self.samples, slides, GRAVITY * (number % WEIGHTLESS < WEIGHTLESS - 1), table)
        return replace(start, table=table * start.is_free)

    def descended(self, starts: Iterable[Geometry], steps: int = LATER_STEPS) -> list[Geometry]:
        """The best first."""

        def goes_on(_: Geometry) -> bool:
            self.budget.spend(5 * LINK_WORK * self.samples.inputs.size, LINK_WORK)
            return self.budget.allows()

        found = (LevenbergMarquardt(1e-2, 5.0).minimise(start, steps, SETTLED, goes_on) for start in starts)
        return sorted(found, key=lambda each: each.loss)

    def best_from(self, starts: Iterable[Geometry]) -> Geometry:
        return self.descended(self.descended(starts, FIRST_STEPS)[:KEPT])[0]

    def hopped(self, best: Geometry) -> Geometry:
        before = np.inf
        while best.loss < before - AGREEING and self.budget.allows():
            before = best.loss
            for link in reversed(range(len(best.slides))):
                other = self.descended(self._hops(best, link), FIRST_STEPS)[0]
                best = self.descended([other])[0] if other.loss < best.loss else best
        return best

    def with_round_tip(self, best: Geometry) -> Geometry:
        """If that fits as well. A symmetric last link hardly couples, so a free one on any axis can mimic it."""
        last = len(best.slides) - 1
        starts = [replace(self._placed(best, last), is_round=True) for _ in range(STARTS * (not best.slides[last]))]
        return next((g for g in self.descended(starts) if g.last_zz > 0 and g.loss < best.loss + AGREEING), best)

    def squared(self, best: Geometry) -> Geometry:
        """If that fits as well. Twisted axes can mimic parallel ones, though only with links that no body could be."""
        twists = np.round(best.table[:, 0] / (np.pi / 2)) * np.pi / 2
        places = [each.table[:, 1:4] for each in (best, *(self.drawn() for _ in range(STARTS)))]
        tables = (np.column_stack([twists, each, best.table[:, 4]]) for each in places)
        square = self.best_from(replace(best, table=table, is_square=True) for table in tables)
        return square if square.loss < best.loss + MIMICRY else best

    def _placed(self, best: Geometry, link: int) -> Geometry:
        """With this link's axis drawn anew."""
        table, fresh = best.table.copy(), self.drawn().table
        table[link, :4], table[link - 1, 2:4] = fresh[link, :4], fresh[link - 1, 2:4]
        return replace(best, table=table)

    def _hops(self, best: Geometry, link: int) -> Iterator[Geometry]:
        """That, as either kind of joint; and with all axes from here on meeting, as in a wrist."""
        placed, meeting = self._placed(best, link), best.table.copy()
        meeting[link:, 1] = meeting[link - 1 :, 3] = 0
        yield from (placed, replace(best, table=meeting))
        if not self.is_angle[link]:
            yield replace(placed, slides=tuple(slides != (k == link) for k, slides in enumerate(best.slides)))
