"""What the term decoder sees: how products of the factors match the residual of the present formula."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from eqlctl.arrays import Array
from eqlctl.learn.expression import Monomial, Slot, Vocabulary, times
from eqlctl.learn.fit.problem import Fit

MAX_DEGREE = 5
MATCH_FEATURES = 10
STEP_FEATURES = MATCH_FEATURES + 4


class Matcher:
    """Statistics of one slot. Every one is unchanged by the scale of a factor."""

    def __init__(self, fit: Fit, slot: Slot, vocabulary: Vocabulary) -> None:
        self.slot, self._vocabulary, self._budget = slot, vocabulary, fit.problem.budget
        self.factors = vocabulary.factors + vocabulary.factors_of(fit.formula.units)
        self._linear, self.present = fit.linear, fit.formula.sums[slot]
        self._basis = np.linalg.qr(fit.linear.jacobian.T)[0]
        residual = fit.linear.residual - self._basis @ (self._basis.T @ fit.linear.residual)
        self._residual = residual / (np.linalg.norm(residual) + 1e-300)
        self._size = _standard(np.abs(self._residual)[None])[0]
        used = [monomial for each, monomial in fit.formula.terms if each.role != "argument"]
        self._parts = {m[:i] + m[i + 1 :] for m in used for i in range(len(m))} | set(used)
        self._known: dict[Monomial, Array] = {}

    def match(self, monomials: Sequence[Monomial]) -> Array:
        """(monomials, MATCH_FEATURES). The first is the correlation with the residual, given the present terms."""
        if new := [monomial for monomial in dict.fromkeys(monomials) if monomial not in self._known]:
            self._budget.spend(2 * len(new) * self._linear.work, 30 * len(new))
            effects = np.nan_to_num(self._linear.effects(self.slot, new), posinf=0, neginf=0)
            effects /= np.sqrt(np.einsum("ij,ij->i", effects, effects))[:, None] + 1e-300
            novelty = (1 - ((effects @ self._basis) ** 2).sum(axis=1)).clip(1e-9)
            plain, sizes = np.abs(effects @ self._residual), np.abs(effects)
            partial = np.where(novelty > 1e-8, plain / np.sqrt(novelty), 0).clip(0, 1)
            columns = [
                partial,
                np.log(partial + 1e-2) / 2 + 1,
                -np.log(1 - partial**2 + 1e-4) / 3,
                plain,
                np.log(novelty + 1e-4) / 4,
                2 * _standard(sizes) @ self._size,  # a factor of a missing term scales the residual's size
                sizes.mean(axis=1) * np.sqrt(effects.shape[1]),
                np.abs(effects.mean(axis=1)) * np.sqrt(effects.shape[1]),
                [monomial in self.present for monomial in new],
                [monomial in self._parts for monomial in new],
            ]
            self._known.update(zip(new, np.array(columns, dtype=np.float32).T))
        return np.array([self._known[monomial] for monomial in monomials])

    @cached_property
    def pairs(self) -> Array:
        """(factors, factors, MATCH_FEATURES + 2): each product's match, whether it is a square, or of one unit."""
        count = len(self.factors)
        both = self.match([times((a, b)) for a in self.factors for b in self.factors]).reshape(count, count, -1)
        related = np.array([[a.key == b.key for b in self.factors] for a in self.factors])
        return np.dstack([both, np.eye(count), related]).astype(np.float32)

    def steps(self, prefixes: Sequence[Monomial]) -> tuple[Array, Array]:
        """Features (prefixes, factors + 1, STEP_FEATURES) of each next factor and of stopping, and a mask of them."""
        options = [[*(times(prefix, (factor,)) for factor in self.factors), prefix] for prefix in prefixes]
        matches = self.match([monomial for row in options for monomial in row]).reshape(
            len(prefixes), len(options[0]), -1
        )
        extra = np.zeros((*matches.shape[:2], 4), dtype=np.float32)
        extra[..., 0] = 3 * (matches[..., 0] - matches[:, -1:, 0])
        extra[:, :-1, 1] = [[prefix.count(factor) for factor in self.factors] for prefix in prefixes]
        extra[:, :-1, 2] = [factor.kind != "variable" for factor in self.factors]
        extra[..., 3] = self.slot.role == "denominator"
        allowed = np.array(
            [[len(m) <= MAX_DEGREE and self._vocabulary.allows(self.slot, m) for m in row] for row in options]
        )
        allowed[:, -1] = [prefix not in self.present for prefix in prefixes]
        return np.dstack([matches, extra]), allowed


def _standard(rows: Array) -> Array:
    centred = rows - rows.mean(axis=1, keepdims=True)
    return centred / (np.sqrt(np.einsum("ij,ij->i", centred, centred))[:, None] + 1e-300)
