"""Equations of about the same size that fit as well, yet disagree somewhere within the ranges of the data."""

from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np

from eqlctl.arrays import Array
from eqlctl.data.rotations import normalised
from eqlctl.learn.expression import Columns, Monomial, Slot, Symbols, Vocabulary, variable
from eqlctl.learn.expression.prior import term_cost
from eqlctl.learn.expression.terms import near, products, variables_behind
from eqlctl.learn.fit.problem import Fit
from eqlctl.learn.judge.writing import place_of
from eqlctl.learn.propose.library import FEW
from eqlctl.learn.search.descent import affordable, unit_effects
from eqlctl.learn.search.mechanisms import propose_for
from eqlctl.model.printing import show

POINTS = 400
ERRORS = 3.0  # the promise of `noise`: within this many times the error that the covariance predicts
EXACT = 3e-4  # of a rate's deviation: safely inside the promise of `exact`, which is 0.1%
VAGUE = 0.05  # of a rate's deviation: with a larger predicted error, `noise` would promise next to nothing
VAGUE_CONSTANTS = "these constants from others"
ODDS, LONG_ODDS = 6.0, 9.0  # χ² by which a rival may be behind: one in twenty, and one in a hundred
SIMPLE = 3  # factors: a term this short is in doubt wherever noise could hide it
DISCOUNT = 1.5  # on a term at long odds, or one that only might be hidden
NEXT_TERM = 2.5  # standard errors: about the size of what the data fails to show of a series


class Rivals:
    """Compared at points drawn evenly within the ranges, each variable on its own.

    Attributes:
        errors: (outputs,) what the covariance predicts there, as a share of each rate's deviation.
        found: what the data cannot tell, by how many promised errors it matters.
        widening: of the standard errors. Several terms in one variable may be a series that noise has cut short,
            so they allow for its next term.
    """

    def __init__(self, fit: Fit, ranges: Mapping[str, tuple[float, float]]) -> None:
        self._fit, self._signals = fit, fit.problem.dataset.data.signals
        rng, (low, high) = np.random.default_rng(0), np.transpose(list(ranges.values()))
        points = normalised(rng.uniform(low, high, (POINTS, len(low))), self._signals.rotation_columns).T
        if self._signals.action_values:
            points[-1] = rng.choice(self._signals.action_values, POINTS)
        self._columns, self._symbols = Columns(fit.formula, points), Symbols(fit.formula, self._signals.variables)
        self._effects = self._columns.jacobian()
        self._pulls = np.tensordot(fit.covariance, self._effects, 1)
        # A constant rate has no deviation. It is set against one that would just move its state within the log.
        data = fit.problem.dataset.data
        slowest = data.spread[list(fit.formula.outputs)] / data.seconds[data.valid].sum()
        deviations = np.maximum(self._columns.predictions.std(axis=1), slowest)
        self.errors = np.sqrt(np.abs(np.einsum("kon,kon->o", self._pulls, self._effects)) / POINTS) / deviations
        self._promised = deviations * (EXACT if fit.is_at_floor else np.maximum(ERRORS * self.errors, 1e-9))
        self.found: dict[str, float] = {}
        self.widening = 1.0
        candidates = affordable(fit, propose_for(fit.formula, self._candidates)(fit, fit.problem.dataset.vocabulary))
        for slot in dict.fromkeys(slot for slot, _ in candidates):
            if not fit.problem.budget.is_out_of_time():
                self.found |= self._neighbours(slot, [monomial for each, monomial in candidates if each == slot])

    def compare(self, other: Fit, what: str) -> None:
        """Adds another fit of the same samples, if it is a rival."""
        fit = self._fit
        if (
            other.formula.outputs == fit.formula.outputs
            and fit.problem.evidence * (other.loss - fit.loss) + other.cost - fit.cost < ODDS
        ):
            gap = self._disagreement(
                Columns(other.formula, self._columns.variables).predictions - self._columns.predictions
            )
            self.found[what] = max(float(gap), self.found.get(what, 0.0))

    def outcome(self) -> tuple[str | None, float]:
        """The worst rival if it breaks the promise, and the widening that brings a nearer one within one error."""
        worst = max(self.found, key=self.found.__getitem__, default=None)
        gap = self.found[worst] if worst else 0.0
        is_exact = self._fit.is_at_floor
        if gap > (widening := 1.0 if is_exact else self.widening):
            return worst, widening
        widening = widening if is_exact else max(widening, ERRORS * gap)
        is_vague = widening * self.errors.max() > (EXACT if is_exact else VAGUE)
        return VAGUE_CONSTANTS if is_vague else None, widening

    def _disagreement(self, changes: Array) -> Array:
        """(..., outputs, points) → (...), in promised errors."""
        return np.nan_to_num(np.sqrt(np.mean(changes**2, axis=-1)) / self._promised, nan=np.inf).max(axis=-1)

    def _neighbours(self, slot: Slot, monomials: list[Monomial]) -> Iterator[tuple[str, float]]:
        """To first order: the worst formulas with one of these terms added, or exchanged for a present one."""
        fit, linear, terms = self._fit, self._fit.linear, self._fit.formula.terms
        effects, lengths = unit_effects(fit, [(slot, monomial) for monomial in monomials])
        # Each new term, less the present ones that would make up for it: in the data, and within the ranges.
        shares = effects @ linear.jacobian.T @ fit.covariance / fit.inflation
        own = effects - shares @ linear.jacobian
        changes = self._columns.effects(slot, monomials) / lengths[:, None, None] - np.tensordot(
            shares, self._effects, 1
        )
        free, reach = np.einsum("ij,ij->i", own, own) + 1e-20, self._disagreement(changes)
        size, error = own @ linear.residual / free, np.sqrt(fit.inflation / free)
        behind = np.array([term_cost(monomial) for monomial in monomials]) - (size / error) ** 2
        is_simple = np.array([len(monomial) <= SIMPLE for monomial in monomials])
        doubt = np.maximum(np.abs(size) * (behind < LONG_ODDS), error * is_simple) / DISCOUNT
        gaps = reach * np.maximum(np.abs(size) * (behind < ODDS), doubt)

        # Near an operating point, a constant and a power are two terms of a series.
        present = [m for each, m in terms if each.key == slot.key and each.role not in ("argument", "link")]
        shapes = Counter(map(self._variables, present + [m for m in present if len(m) > 1 and () in present]))
        is_next = np.array([len(each) == 1 and shapes[each] > 1 for each in map(self._variables, monomials)])
        remainders = np.where(is_next, error * reach, 0)
        self.widening = max(self.widening, float(np.hypot(1, ERRORS * NEXT_TERM * remainders.max())))
        if fit.is_at_floor:  # what is left is no noise that averages out: all of it may be a series' remainder
            gaps = np.maximum(gaps, remainders * max(NEXT_TERM, float(np.linalg.norm(linear.residual))))
        yield self._text(slot, monomials[gaps.argmax()]), gaps.max()

        left = fit.formula.constants - size[:, None] * shares
        variances, exchanges = fit.covariance.diagonal() + (error[:, None] * shares) ** 2, []
        for new, old in np.argwhere(behind[:, None] + left**2 / variances - [term_cost(m) for _, m in terms] < ODDS):
            pull = left[new, old] / variances[new, old]
            change = (size[new] + pull * error[new] ** 2 * shares[new, old]) * changes[new] - pull * self._pulls[old]
            if terms[old][0].role not in ("argument", "parameter", "link"):
                exchanges.append((float(self._disagreement(change)), new, old))
        for gap, new, old in sorted(exchanges)[-1:]:
            where = "" if terms[old][0] == slot else f" in the {self._place(terms[old][0])}"
            yield f"{self._text(slot, monomials[new])} in place of {self._product(terms[old][1])}{where}", gap

    def _variables(self, monomial: Monomial) -> frozenset[int]:
        """Those that it depends on; none if one is a declared angle, whose sin and cos are no series."""
        found = variables_behind(self._fit.formula.sums, monomial)
        return found if found.isdisjoint(self._fit.problem.dataset.vocabulary.angles) else frozenset()

    def _candidates(self, fit: Fit, vocabulary: Vocabulary) -> dict[Slot, list[Monomial]]:
        """Short products and the neighbours of present terms, also of variables that follow from others."""
        formula, dataset = fit.formula, fit.problem.dataset
        others = [variable(column) for column in dataset.data.varying if column not in vocabulary.columns]
        factors = (*vocabulary.factors, *vocabulary.factors_of(formula.units), *others)
        listed = {"numerator": products(factors, 3, FEW), "denominator": products(factors, 2, FEW // 4)}
        listed["hole"] = listed["numerator"]
        return {
            slot: [
                m
                for m in dict.fromkeys(listed[slot.role] + near(list(polynomial), list(factors)))
                if vocabulary.allows(slot, m)
            ]
            for slot, polynomial in formula.sums.items()
            if slot.role in listed and slot in formula.open_slots
        }

    def _product(self, monomial: Monomial) -> str:
        return show(self._symbols.monomial(monomial)) if monomial else "a constant"

    def _place(self, slot: Slot) -> str:
        return place_of(slot, self._symbols, [f"{name}'" for name in self._signals.states])

    def _text(self, slot: Slot, monomial: Monomial) -> str:
        return f"whether the {self._place(slot)} has {self._product(monomial)}"
