"""What a formula costs: the gain in fit, in χ² units, that it needs before it is believed."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np

from eqlctl.arrays import Array
from eqlctl.learn.expression.columns import Columns
from eqlctl.learn.expression.forms import QUOTIENT
from eqlctl.learn.expression.formula import LIBRARY, Formula
from eqlctl.learn.expression.terms import ADDING_ROLES, Monomial, Term, argument, variable, variables_behind
from eqlctl.model.factors import FACTOR_COST, FAMILIES, KINDS

TERM_COST, UNIT_COST = 7.0, 2.0  # with its factors' costs, about what the luckiest wrong term gains by chance
LINK_COST = 4.5  # of a number of a chain's link: no search picked it, and only about half of them show in the motion
LIBRARY_COST = 8.0  # of choosing among its kinds, so that a shape does not displace a constant and a slope by luck
NEARBY, NEARBY_POLE_COST = 0.1, 25.0  # a divisor that falls to that share of its mean is more often a stand-in
UNUSUAL_FORCE_COST = 15.0  # most machines are linear in their inputs, and a joint's forces add
READABLE_TERMS, UNREADABLE_COST = 7, 60.0  # an approximation is only of use if it is short
STAND_IN_COST = 25.0  # where the truth is out of reach, a unit or a denominator can mimic some of anything
DEGREE_COST = 3.0  # so can long products: times the square of the factors beyond the first
HIDDEN_STAND_IN_COST = 60.0  # a hidden state is so free that with a few such terms it can mimic most things
MOST_CONSTANTS = 480  # in a whole model, so that their covariance fits in its file
INSIDE_PROBES, AROUND_PROBES = 256, 512


@cache
def term_cost(monomial: Monomial) -> float:
    return TERM_COST + sum(KINDS[f.kind].cost if f.is_of_unit else FACTOR_COST for f in monomial)


def is_short(explicit: Formula, slack: float = 1.0) -> bool:
    """A longer explicit form is neither readable nor likely to be right where a mechanical one fits as well."""
    return len(explicit.terms) <= slack * (READABLE_TERMS + 1) * len(explicit.outputs)


def _degree(formula: Formula, monomial: Monomial) -> int:
    """The most factors that depend on one of its plain variables."""
    behind = [variables_behind(formula.sums, (factor,)) for factor in monomial]
    return max((sum(f.key in each for each in behind) for f in monomial if f.kind == "variable"), default=0)


def needs_no_unit(formula: Formula) -> bool:
    """Not if it is a long quotient, or may hold a unit's series: a variable thrice in a term, one below the line, or
    one times its own listed sinusoid.
    """
    is_series = any(_degree(formula, m) > (0 if slot.role == "denominator" else 2) for slot, m in formula.terms)
    is_series |= any(
        _degree(formula, m) > 1
        for _, m in formula.terms
        if any(f.kind in FAMILIES["sinusoid"] and formula.origins[f.key] == LIBRARY for f in m)
    )
    return not is_series and (formula.form is not QUOTIENT or is_short(formula))


def unit_cost(formula: Formula, unit: int) -> float:
    """Besides that of the terms in its argument."""
    is_fitted = any((argument(unit), monomial) not in formula.fixed for monomial in formula.sums[argument(unit)])
    return UNIT_COST * is_fitted + LIBRARY_COST * (formula.origins.get(unit) == LIBRARY)


def size_of(formula: Formula) -> float:
    """A shape times the square of its own variable is likely a stand-in, as v² tanh(kv) is for v|v|."""
    shaped = [m for _, m in formula.terms if any(f.is_of_unit and KINDS[f.kind].is_lone for f in m)]
    units = sum(unit_cost(formula, unit) for unit in formula.live_units)
    return (
        sum(term_cost(m) for _, m in formula.terms)
        + units
        + STAND_IN_COST * sum(_degree(formula, m) > 2 for m in shaped)
    )


@dataclass(frozen=True, eq=False)
class Prior:
    """Attributes:
    inside, around: points at which divisors are checked: the data with any angles and attitudes, and twice as wide.
    is_approximation: whether each rate should be short enough to read. surcharge: on each term.
    """

    inside: Array
    around: Array
    inputs: frozenset
    hidden: frozenset[int] = frozenset()
    is_approximation: bool = False
    surcharge: float = 0.0

    @classmethod
    def of(
        cls,
        points: Array,
        angles: Sequence[int] = (),
        inputs: Sequence[int] = (),
        hidden: Sequence[int] = (),
        rotations: Sequence[list[int]] = (),
    ) -> "Prior":
        rng, angles = np.random.default_rng(0), list(angles)
        inside = points[:, rng.integers(points.shape[1], size=INSIDE_PROBES)]
        inside[angles] = rng.uniform(-np.pi, np.pi, inside[angles].shape)
        low, high = points.min(axis=1, keepdims=True), points.max(axis=1, keepdims=True)
        around = (low + high) / 2 + (high - low) * rng.uniform(-1, 1, (len(points), AROUND_PROBES))
        around[angles] = rng.uniform(-np.pi, np.pi, around[angles].shape)
        for probes, columns in product((inside, around), rotations):
            probes[columns] = (drawn := rng.normal(size=probes[columns].shape)) / np.linalg.norm(drawn, axis=0)
        return cls(inside, around, frozenset(map(variable, inputs)), frozenset(hidden))

    def admits(self, formula: Formula) -> bool:
        return Columns(formula, self.inside).clears_poles()

    def cost(self, formula: Formula) -> float:
        lengths = Counter(slot.key for slot, _ in formula.terms if slot.role in ("numerator", "denominator", "hole"))
        excess = self.is_approximation * sum(max(0, length - READABLE_TERMS) for length in lengths.values())
        has_pole = not Columns(formula, self.around).clears_poles(NEARBY)
        return (
            size_of(formula)
            + sum(map(self.extra, formula.terms))
            + HIDDEN_STAND_IN_COST * sum(self._is_stand_in(formula, term) for term in formula.terms if self.hidden)
            + NEARBY_POLE_COST * has_pole
            + UNREADABLE_COST * excess
        )

    def _is_stand_in(self, formula: Formula, term: Term) -> bool:
        """A product with a hidden state or in its rate, or an input that acts beside the lag that it drives.

        The sin and cos of an angle do not count, since a force's direction turns with them.
        """
        slot, monomial = term
        factors = [f for f in monomial if not (f.is_of_unit and f.key < len(self.inside))]
        behind = variables_behind(formula.sums, tuple(factors))
        is_product = len(factors) > (slot.role != "denominator") or (
            len(behind) > 1 and not formula.is_held(factors[0].key)
        )
        is_own = slot.role in ("numerator", "denominator") and slot.key in self.hidden
        driving = variables_behind(formula.sums, sum((m for _, m in self._drives(formula)), ()))
        is_bypass = not is_own and slot.role != "argument" and not driving.isdisjoint(behind)
        return is_bypass or (is_product and (is_own or not self.hidden.isdisjoint(behind)))

    def _drives(self, formula: Formula) -> list[Term]:
        """The held terms by which inputs drive hidden lags."""
        held = [term for term in formula.fixed if term[0].role == "numerator" and term[0].key in self.hidden]
        return [term for term in held if self.hidden.isdisjoint(variables_behind(formula.sums, term[1]))]

    def is_leak(self, formula: Formula, term: Term) -> bool:
        """Whether it is a hidden lag's own decay. Equations that are rewritten without that are hard to read."""
        slot = term[0]
        own = [
            each for each in formula.terms if each[0] == slot and variables_behind(formula.sums, each[1]) == {slot.key}
        ]
        return own == [term] and any(each == slot for each, _ in self._drives(formula))

    def extra(self, term: Term) -> float:
        """The cost, beyond its size, of a curved input, a joint force that is no friction, or a likely stand-in."""
        slot, monomial = term
        if slot.role == "link":
            return LINK_COST - TERM_COST
        is_curved = sum(factor in self.inputs for factor in monomial) > (slot.role in ADDING_ROLES)
        is_friction = len(monomial) == 3 and monomial[1:] == (variable(slot.key),) * 2
        is_mixed = slot.role == "force" and len(monomial) > 1 and not is_friction
        learned = [factor for factor in monomial if factor.is_of_unit and factor.key >= len(self.inside)]
        is_flexible = slot.role == "denominator" or any(KINDS[factor.kind].start is None for factor in learned)
        degree = (len(learned) + sum(factor.kind == "variable" for factor in monomial)) * (
            slot.role in ("numerator", "hole")
        )
        stand_in = STAND_IN_COST * is_flexible + DEGREE_COST * max(0, degree - 1) ** 2
        is_foreign = slot.role == "force" and any(
            f.kind == "variable" and f.key != slot.key and f not in self.inputs for f in monomial
        )
        unusual = UNUSUAL_FORCE_COST * (is_curved + 2 * is_mixed) + FACTOR_COST * is_foreign
        return unusual + self.is_approximation * stand_in + self.surcharge
