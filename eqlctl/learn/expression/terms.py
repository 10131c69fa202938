"""Factors, their products, and sums of those."""

from collections.abc import Callable, Iterable, Mapping
from itertools import combinations_with_replacement
from math import comb
from typing import NamedTuple

from eqlctl.model.factors import KINDS
from eqlctl.model.form import SIDES


class Factor(NamedTuple):
    """`kind` is "variable", with `key` its column, or one of the table of kinds, with `key` a unit.

    In an argument it may also be "shape": that term adds nothing, and its constant is the kind's shape number `key`.
    """

    kind: str
    key: int

    @property
    def is_of_unit(self) -> bool:
        return self.kind in KINDS


class Slot(NamedTuple):
    """One sum. `role` is "argument", with `key` a unit, or one that a form defines, such as "numerator"."""

    role: str
    key: int


ADDING_ROLES = ("numerator", "force", "hole")  # whose terms add to a rate or a force
OUTPUT_ROLES = ("numerator", "denominator", "force", *SIDES)  # whose key is a state

Monomial = tuple[Factor, ...]
Polynomial = dict[Monomial, float]
Term = tuple[Slot, Monomial]
Sums = Mapping[Slot, Polynomial]


def variable(column: int) -> Factor:
    return Factor("variable", column)


def shape(number: int) -> Monomial:
    return (Factor("shape", number),)


def is_shape(monomial: Monomial) -> bool:
    return len(monomial) == 1 and monomial[0].kind == "shape"


def argument(unit: int) -> Slot:
    return Slot("argument", unit)


def times(*monomials: Monomial) -> Monomial:
    return tuple(sorted(factor for monomial in monomials for factor in monomial))


def moved_term(term: Term, column: Callable[[int], int]) -> Term:
    """For variables that have changed their columns. A unit's key moves as a column of that number would."""
    slot, monomial = term
    slot = slot._replace(key=column(slot.key)) if slot.role in ("argument", *OUTPUT_ROLES) else slot
    return slot, times(tuple(f if f.kind == "shape" else f._replace(key=column(f.key)) for f in monomial))


def multiply(left: Polynomial, right: Polynomial) -> Polynomial:
    return combine((a * b, {times(m, n): 1.0}) for m, a in left.items() for n, b in right.items())


def combine(weighted: Iterable[tuple[float, Polynomial]]) -> Polynomial:
    total: Polynomial = {}
    for weight, polynomial in weighted:
        for monomial, constant in polynomial.items():
            total[monomial] = total.get(monomial, 0.0) + weight * constant
    return total


def units_in(monomials: Iterable[Monomial]) -> list[int]:
    return list(dict.fromkeys(f.key for monomial in monomials for f in monomial if f.is_of_unit))


def units_behind(sums: Sums, monomials: Iterable[Monomial]) -> list[int]:
    """Every unit that the monomials depend on, each after those that its own argument uses."""
    ordered: dict[int, None] = {}
    for unit in units_in(monomials):
        if unit not in ordered:
            ordered |= dict.fromkeys([*units_behind(sums, sums[argument(unit)]), unit])
    return list(ordered)


def products(factors: tuple[Factor, ...], degree: int, count: int) -> list[Monomial]:
    """All products up to `degree`, or up to the highest degree that gives at most `count` of them."""
    while degree > 1 and comb(len(factors) + degree, degree) > count:
        degree -= 1
    return [m for size in range(degree + 1) for m in combinations_with_replacement(sorted(factors), size)]


def near(monomials: list[Monomial], factors: list[Factor]) -> list[Monomial]:
    """Each monomial with one factor more, one fewer, or one exchanged."""
    fewer = [m[:place] + m[place + 1 :] for m in monomials for place in range(len(m))]
    return fewer + [times(m, (factor,)) for m in dict.fromkeys(monomials + fewer) for factor in factors]


def variables_behind(sums: Sums, monomial: Monomial) -> frozenset[int]:
    """The columns that it depends on."""
    inner = [m for unit in units_behind(sums, [monomial]) for m in sums[argument(unit)]]
    return frozenset(f.key for m in [monomial, *inner] for f in m if f.kind == "variable")
