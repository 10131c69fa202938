"""Equations as sparse sums of products, the form in which they are searched.

Each output is `numerator / denominator`. Both are sums of monomials in the factors: the variables, and the
sin, cos or tanh of a unit. A unit's argument is again such a sum, so one search serves every slot.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from eqlctl.arrays import Array


class Factor(NamedTuple):
    """`kind` is "variable", with `key` its column, or "sin", "cos" or "tanh", with `key` a unit."""

    kind: str
    key: int


class Slot(NamedTuple):
    """One sum. `role` is "numerator" or "denominator", with `key` an output, or "argument", with `key` a unit."""

    role: str
    key: int


Monomial = tuple[Factor, ...]
Polynomial = dict[Monomial, float]
Term = tuple[Slot, Monomial]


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


@dataclass(frozen=True, eq=False)
class Formula:
    """Sums by slot. Units that no output uses stay on offer, and cost nothing.

    Attributes:
        fixed: terms whose constants are not fitted.
        origins: where each unit came from.
        joints: (position, rate) columns, in the mechanical form. Its slots are then those of `lagrange`.
    """

    sums: Mapping[Slot, Polynomial] = field(default_factory=dict)
    fixed: frozenset[Term] = frozenset()
    origins: Mapping[int, str] = field(default_factory=dict)
    joints: tuple[tuple[int, int], ...] = ()

    @cached_property
    def outer_slots(self) -> list[Slot]:
        return [slot for slot in self.sums if slot.role != "argument"]

    @cached_property
    def outputs(self) -> list[int]:
        return [slot.key for slot in self.sums if slot.role in ("numerator", "force")]

    @cached_property
    def live_units(self) -> list[int]:
        return self.units_behind(monomial for slot in self.outer_slots for monomial in self.sums[slot])

    @cached_property
    def terms(self) -> list[Term]:
        """The terms whose constants are fitted, in the order of every Jacobian's columns."""
        slots = self.outer_slots + [argument(unit) for unit in self.live_units]
        return [(slot, m) for slot in slots for m in self.sums[slot] if (slot, m) not in self.fixed]

    @property
    def constants(self) -> list[float]:
        return [self.sums[slot][monomial] for slot, monomial in self.terms]

    def units_behind(self, monomials: Iterable[Monomial]) -> list[int]:
        """Every unit that the monomials depend on, each after those that its own argument uses."""
        ordered: dict[int, None] = {}
        for unit in units_in(monomials):
            if unit not in ordered:
                ordered |= dict.fromkeys([*self.units_behind(self.sums[argument(unit)]), unit])
        return list(ordered)

    def changed(self, constants: Mapping[Term, float], dropped: Iterable[Term] = ()) -> "Formula":
        sums, dropped = dict(self.sums), list(dropped)
        for slot in dict.fromkeys(slot for slot, _ in [*constants, *dropped]):
            sums[slot] = dict(sums.get(slot, {}))
        for (slot, monomial), constant in constants.items():
            sums[slot][monomial] = constant
        for slot, monomial in dropped:
            del sums[slot][monomial]
        return replace(self, sums=sums)

    def moved(self, step: Array) -> "Formula":
        return self.changed(dict(zip(self.terms, (step + self.constants).tolist())))

    def pinned(self, constants: Mapping[Term, float]) -> "Formula":
        return replace(self.changed(constants), fixed=self.fixed | set(constants))

    def with_output(self, output: int) -> "Formula":
        """Adds the output 0 / 1."""
        blank = replace(self, sums={**self.sums, Slot("numerator", output): {}})
        return blank.pinned({(Slot("denominator", output), ()): 1.0})

    def with_blank_outputs(self) -> "Formula":
        """The same units on offer, and every output back at 0 / 1."""
        blank = self.restricted(slot for slot in self.sums if slot.role == "argument")
        for output in self.outputs:
            blank = blank.with_output(output)
        return blank

    def with_unit(self, unit: int, polynomial: Polynomial, origin: str) -> "Formula":
        sums = {**self.sums, argument(unit): polynomial}
        return replace(self, sums=sums, origins={**self.origins, unit: origin})

    def joined(self, other: "Formula") -> "Formula":
        """Both formulas' slots. Where both have one, the other's counts."""
        kept = frozenset(term for term in self.fixed if term[0] not in other.sums)
        return Formula(
            {**self.sums, **other.sums},
            kept | other.fixed,
            {**self.origins, **other.origins},
            other.joints or self.joints,
        )

    def restricted(self, slots: Iterable[Slot]) -> "Formula":
        """These slots, and the units behind them."""
        sums = {slot: self.sums[slot] for slot in slots}
        units = self.units_behind(monomial for polynomial in sums.values() for monomial in polynomial)
        sums |= {argument(unit): self.sums[argument(unit)] for unit in units}
        return Formula(
            sums,
            frozenset(term for term in self.fixed if term[0] in sums),
            {unit: origin for unit, origin in self.origins.items() if argument(unit) in sums},
            self.joints if any(slot.role != "argument" for slot in sums) else (),
        )

    def renamed(self, unit: int, new: int) -> "Formula":
        def rename(monomial: Monomial) -> Monomial:
            return times(tuple(Factor(f.kind, new) if f.kind != "variable" and f.key == unit else f for f in monomial))

        slots = {slot: argument(new) if slot == argument(unit) else slot for slot in self.sums}
        return Formula(
            {slots[slot]: {rename(m): c for m, c in terms.items()} for slot, terms in self.sums.items()},
            frozenset((slots[slot], rename(m)) for slot, m in self.fixed),
            {new if key == unit else key: origin for key, origin in self.origins.items()},
            self.joints,
        )

    def rebased(self, unit: int, onto: int, sign: float, shift: float) -> "Formula":
        """Rewrite the sin and cos of `unit`, whose argument is `sign * argument(onto) + shift`."""
        sin, cos = (Factor("sin", onto),), (Factor("cos", onto),)
        along, across = round(math.cos(shift), 12), round(math.sin(shift), 12)
        swaps: dict[Factor, Polynomial] = {
            Factor("sin", unit): {sin: sign * along, cos: across},
            Factor("cos", unit): {cos: along, sin: -sign * across},
        }
        return self.substituted(swaps)

    def substituted(self, swaps: Mapping[Factor, Polynomial]) -> "Formula":
        def rewrite(monomial: Monomial) -> Polynomial:
            product: Polynomial = {(): 1.0}
            for factor in monomial:
                parts = swaps.get(factor, {(factor,): 1.0})
                product = multiply(product, {part: weight for part, weight in parts.items() if weight})
            return product

        sums = {
            slot: combine((c, rewrite(m)) for m, c in terms.items())
            if any(factor in swaps for monomial in terms for factor in monomial)
            else terms
            for slot, terms in self.sums.items()
        }
        return replace(self, sums=sums)
