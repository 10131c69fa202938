"""Choosing columns of a linear least-squares problem, where each column has a cost."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from eqlctl.arrays import Array

_GREEDY_STEPS = 8  # enough to see terms that pay only together
_FIRST_PICKS, _LATER_PICKS = 10, 3
_COST_PER_LIKENESS = 0.01  # so that of two stand-ins that are about as like, the simpler is listed too
_RIDGE = 1e-7  # keeps dependent columns solvable
TWIN_POWER = 8  # of a term's cost when pruning: steep, so that of near twins the costlier goes


def shortlist(jacobian: Array, residual: Array, candidates: Array, costs: Array, evidence: float) -> list[int]:
    """The candidates (rows of unit length) worth a closer look: to add, alone or together, or to swap in."""
    if not len(candidates):
        return []
    basis, triangle = np.linalg.qr(jacobian.T)
    overlap = candidates @ basis
    free = 1 - np.einsum("ij,ij->i", overlap, overlap)
    residual = residual - basis @ (basis.T @ residual)
    match = candidates @ residual
    chosen: list[int] = []
    if len(jacobian):
        # A stand-in for a term explains the part of that term which the other terms cannot.
        duals = np.linalg.pinv(triangle, rcond=_RIDGE).T
        along = overlap @ (duals / (np.linalg.norm(duals, axis=0) + 1e-300))
        likeness = along**2 / (along**2 + free[:, None].clip(0) + 1e-12)
        chosen += likeness.argmax(axis=0).tolist()
        chosen += (likeness - _COST_PER_LIKENESS * costs[:, None]).argmax(axis=0).tolist()
    for step in range(_GREEDY_STEPS):
        explained = np.where(free > 1e-10, match**2 / free.clip(1e-10), 0) / (residual @ residual + 1e-300)
        worth = -evidence * np.log1p(-explained.clip(0, 1 - 1e-12)) - costs
        best = np.argsort(-worth)[: _LATER_PICKS if step else _FIRST_PICKS]
        chosen += best.tolist()
        if free[best[0]] <= 1e-10:
            break
        direction = candidates[best[0]] - basis @ (basis.T @ candidates[best[0]])
        direction /= np.linalg.norm(direction)
        basis, along = np.column_stack([basis, direction]), candidates @ direction
        share = direction @ residual
        residual, match, free = residual - share * direction, match - share * along, free - along**2
    return list(dict.fromkeys(chosen))


class Choice(NamedTuple):
    score: float
    columns: frozenset[int]


class Subsets:
    """Minimise `evidence * log(|target - chosen columns|² + offset) + cost of the chosen columns`.

    Args:
        columns: (m, rows), each of unit length.
        kept: mask of the columns that may not be dropped.
    """

    def __init__(
        self, columns: Array, target: Array, costs: Array, kept: Array, *, evidence: float, offset: float
    ) -> None:
        count = len(columns)
        ridge = np.eye(count, count + 1) * _RIDGE
        triangle = np.asarray(np.linalg.qr(np.vstack([np.column_stack([columns.T, target]), ridge]), mode="r"))
        self._columns, self._target = triangle[:, :count], triangle[:, count]
        self._costs, self._kept, self._evidence, self._offset = costs, kept, evidence, offset
        self._known: dict[frozenset[int], tuple[float, Array, Array, Array]] = {}

    def solve(self, subset: Iterable[int]) -> dict[int, float]:
        order = sorted(subset)
        return dict(zip(order, np.linalg.lstsq(self._columns[:, order], self._target)[0].tolist()))

    def score(self, subset: frozenset[int]) -> float:
        return self._scores(subset)[0]

    def additions(self, subset: frozenset[int], count: int) -> Iterator[Choice]:
        scores = self._scores(subset)[1]
        return (Choice(scores[new], subset | {new}) for new in np.argsort(scores)[:count].tolist())

    def removals(self, subset: frozenset[int], count: int) -> Iterator[Choice]:
        scores, order = self._scores(subset)[2], sorted(subset)
        return (Choice(scores[old], subset - {order[old]}) for old in np.argsort(scores)[:count])

    def swaps(self, subset: frozenset[int], count: int) -> Iterator[Choice]:
        scores, order = self._scores(subset)[3], sorted(subset)
        for place in np.argsort(scores, axis=None)[:count].tolist():
            old, new = divmod(place, scores.shape[1])
            yield Choice(scores[old, new], subset - {order[old]} | {new})

    def descend(self, subset: frozenset[int], most: int) -> Choice:
        """Drop, swap and add single columns for as long as that pays, ending with at most `most`."""
        for _ in range(4 * len(self._costs)):
            score = self.score(subset)
            removal = next(self.removals(subset, 1), None)
            if removal and (removal.score < score or (len(subset) > most and removal.score < np.inf)):
                subset = removal.columns
                continue
            moves = [*self.swaps(subset, 1), *self.additions(subset, int(len(subset) < most))]
            best = min(moves, key=lambda move: move.score, default=None)
            if best is None or best.score > score - 1e-3:
                break
            subset = best.columns
        return Choice(self.score(subset), subset)

    def _scores(self, subset: frozenset[int]) -> tuple[float, Array, Array, Array]:
        """The subset's score, and that after each addition (m,), removal (k,) and swap (k, m)."""
        if subset not in self._known:
            order = sorted(subset)
            basis, triangle = np.linalg.qr(self._columns[:, order])
            residual = self._target - basis @ (basis.T @ self._target)
            others = self._columns - basis @ (basis.T @ self._columns)
            free, match = np.einsum("ij,ij->j", others, others) + 1e-300, residual @ others
            duals = basis @ np.linalg.inv(triangle).T
            duals /= np.linalg.norm(duals, axis=0)
            lost, along = self._target @ duals, duals.T @ self._columns
            error, cost = residual @ residual, self._costs[order].sum()
            without, saved = error + lost**2, cost - self._costs[order]
            regained = (match + lost[:, None] * along) ** 2 / (free + along**2)

            added = self._fitness(error - match**2 / free) + cost + self._costs
            removed = self._fitness(without) + saved
            swapped = self._fitness(without[:, None] - regained) + saved[:, None] + self._costs
            added[order] = swapped[:, order] = np.inf
            removed[self._kept[order]] = swapped[self._kept[order]] = np.inf
            self._known[subset] = float(self._fitness(error) + cost), added, removed, swapped
        return self._known[subset]

    def _fitness(self, squared_error: Array) -> Array:
        return self._evidence * np.log(np.maximum(squared_error, 0) + self._offset + 1e-12)


def backward_path(columns: Array, target: Array, costs: Array) -> Iterator[tuple[Array, float]]:
    """(constants, squared error) with all columns (m, rows), then after dropping the least useful, one by one."""
    lengths = np.linalg.norm(columns, axis=1) + 1e-150
    scaled = columns / lengths[:, None]
    gram, match, kept = scaled @ scaled.T + 1e-10 * np.eye(len(scaled)), scaled @ target, np.arange(len(scaled))
    while len(kept):
        # The inverse is made afresh every few steps, since updating it loses digits.
        inverse = np.linalg.inv(gram[np.ix_(kept, kept)])
        solved = inverse @ match[kept]
        error = float(np.sum((target - solved @ scaled[kept]) ** 2))
        for _ in range(1 + len(kept) // 10):
            constants = np.zeros(len(scaled))
            constants[kept] = solved / lengths[kept]
            yield constants, error
            losses = solved**2 / np.abs(np.diag(inverse))
            worst = int((losses / costs[kept] ** TWIN_POWER).argmin())
            pull, rest = inverse[worst] / inverse[worst, worst], np.arange(len(kept)) != worst
            solved, error = (solved - solved[worst] * pull)[rest], error + losses[worst]
            inverse, kept = (inverse - np.outer(inverse[worst], pull))[np.ix_(rest, rest)], kept[rest]
