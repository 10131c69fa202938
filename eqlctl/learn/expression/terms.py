"""Factors, their products, and sums of those."""

from collections.abc import Iterable, Mapping
from itertools import combinations_with_replacement
from math import comb
from typing import NamedTuple


class Factor(NamedTuple):
    """`kind` is "variable", with `key` its column, or one of the table of kinds, with `key` a unit."""

    kind: str
    key: int


class Slot(NamedTuple):
    """One sum. `role` is "argument", with `key` a unit, or one that a form defines, such as "numerator"."""

    role: str
    key: int


Monomial = tuple[Factor, ...]
Polynomial = dict[Monomial, float]
Term = tuple[Slot, Monomial]
Sums = Mapping[Slot, Polynomial]


def variable(column: int) -> Factor:
    return Factor("variable", column)


def argument(unit: int) -> Slot:
    return Slot("argument", unit)


def times(*monomials: Monomial) -> Monomial:
    return tuple(sorted(factor for monomial in monomials for factor in monomial))


def multiply(left: Polynomial, right: Polynomial) -> Polynomial:
    return combine((a * b, {times(m, n): 1.0}) for m, a in left.items() for n, b in right.items())


def combine(weighted: Iterable[tuple[float, Polynomial]]) -> Polynomial:
    total: Polynomial = {}
    for weight, polynomial in weighted:
        for monomial, constant in polynomial.items():
            total[monomial] = total.get(monomial, 0.0) + weight * constant
    return total


def units_in(monomials: Iterable[Monomial]) -> list[int]:
    return list(dict.fromkeys(f.key for monomial in monomials for f in monomial if f.kind != "variable"))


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
