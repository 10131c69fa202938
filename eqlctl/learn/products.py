"""Proposing terms by listing products of the factors."""

from functools import cache
from itertools import combinations_with_replacement
from math import comb

from eqlctl.learn.fitting import Fit
from eqlctl.learn.formula import Factor, Monomial, Slot, argument, times
from eqlctl.learn.vocabulary import Vocabulary

MAX_DEGREE = 8
_LISTED_DEGREE, _LISTED_COUNT = 4, 1100


def propose_products(fit: Fit, vocabulary: Vocabulary) -> dict[Slot, list[Monomial]]:
    """Every short product, each offered unit times a shorter one, and the neighbours of present terms."""
    formula, plain = fit.formula, tuple(vocabulary.factors)
    offered = vocabulary.factors_of(slot.key for slot in formula.sums if slot.role == "argument")
    live = vocabulary.factors_of(formula.live_units)
    used = list(dict.fromkeys(m for slot, m in formula.terms if slot.role != "argument"))
    proposals: dict[Slot, list[Monomial]] = {}
    for slot in formula.outer_slots:
        present = list(formula.sums[slot])
        if slot.role == "denominator":
            listed = products(plain, 2, 200) + products(tuple(live), 2, 100) + [(f,) for f in offered]
            listed += near(present, [*plain, *live])
        else:
            shorter = products(plain, 2, _LISTED_COUNT // max(len(offered), 1))
            listed = products(plain, _LISTED_DEGREE, _LISTED_COUNT) + products(tuple(live), 2, 100)
            listed += [times((factor,), rest) for factor in offered for rest in shorter]
            listed += near(present, [*plain, *live]) + used + [times(m, (f,)) for m in present for f in offered]
        proposals[slot] = [m for m in dict.fromkeys(listed) if len(m) <= MAX_DEGREE and vocabulary.allows(slot, m)]
    ranks = {f.key: (len(formula.units_behind(formula.sums[argument(f.key)])), f.key) for f in offered}
    for unit in filter(vocabulary.is_wave, formula.live_units):
        # A unit joins only the argument of one that ranks above it, so no cycle forms however many join at once.
        inner = [*plain, *(factor for factor in offered if ranks[factor.key] < ranks[unit])]
        close = near(list(formula.sums[argument(unit)]), [f for f in inner if f in plain or f in live])
        listed = list(dict.fromkeys([(), *((factor,) for factor in inner), *close]))
        proposals[argument(unit)] = [m for m in listed if len(m) <= 3 and vocabulary.allows(argument(unit), m)]
    return proposals


def products(factors: tuple[Factor, ...], degree: int, count: int) -> list[Monomial]:
    """All products up to `degree`, or up to the highest degree that gives at most `count` of them."""
    while degree > 1 and comb(len(factors) + degree, degree) > count:
        degree -= 1
    return list(_products(factors, degree))


@cache
def _products(factors: tuple[Factor, ...], degree: int) -> tuple[Monomial, ...]:
    ordered = sorted(factors)
    return tuple(m for size in range(degree + 1) for m in combinations_with_replacement(ordered, size))


def near(monomials: list[Monomial], factors: list[Factor]) -> list[Monomial]:
    """Each monomial with one factor more, one fewer, or one exchanged."""
    fewer = [m[:place] + m[place + 1 :] for m in monomials for place in range(len(m))]
    return fewer + [times(m, (factor,)) for m in dict.fromkeys(monomials + fewer) for factor in factors]
