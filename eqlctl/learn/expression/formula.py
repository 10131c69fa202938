"""Equations as sparse sums of products, the form in which they are searched.

A factor is a variable, or a function of a unit. A unit's argument is again such a sum, so one search serves
every slot.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from eqlctl.learn.expression.forms import QUOTIENT, Form
from eqlctl.learn.expression.physical import Belief
from eqlctl.learn.expression.terms import (
    Factor,
    Monomial,
    Polynomial,
    Slot,
    Sums,
    Term,
    argument,
    combine,
    moved_term,
    multiply,
    times,
    units_behind,
)

LIBRARY = "library"  # the origin of a unit that was listed


@dataclass(frozen=True, eq=False)
class Formula:
    """Sums by slot. A unit that no output uses is spare: it costs nothing, and a search may take it up.

    Attributes:
        fixed: terms whose constants are not fitted.
        origins: where each unit came from.
        form: how the sums give the outputs.
    """

    sums: Sums = field(default_factory=dict)
    fixed: frozenset[Term] = frozenset()
    origins: Mapping[int, str] = field(default_factory=dict)
    form: Form = QUOTIENT

    @cached_property
    def outer_slots(self) -> list[Slot]:
        return [slot for slot in self.sums if slot.role != "argument"]

    @cached_property
    def open_slots(self) -> list[Slot]:
        return list(filter(self.form.is_open, self.outer_slots))

    @cached_property
    def outputs(self) -> list[int]:
        return [slot.key for slot in self.sums if slot.role in ("numerator", "force")]

    @cached_property
    def units(self) -> list[int]:
        return [slot.key for slot in self.sums if slot.role == "argument"]

    @cached_property
    def live_units(self) -> list[int]:
        return units_behind(self.sums, (monomial for slot in self.outer_slots for monomial in self.sums[slot]))

    @cached_property
    def terms(self) -> list[Term]:
        """The terms whose constants are fitted, in the order of every Jacobian's columns."""
        slots = self.outer_slots + [argument(unit) for unit in self.live_units]
        return [(slot, m) for slot in slots for m in self.sums[slot] if (slot, m) not in self.fixed]

    @cached_property
    def bounds(self) -> dict[tuple[int, int], Slot]:
        return self.form.bounds(self.sums)

    @cached_property
    def belief(self) -> Belief | None:
        return self.form.belief(self.sums, self.terms)

    @property
    def library_factors(self) -> list[Factor]:
        factors = dict.fromkeys(factor for _, monomial in self.terms for factor in monomial if factor.is_of_unit)
        return [factor for factor in factors if self.origins.get(factor.key) == LIBRARY]

    def is_held(self, unit: int) -> bool:
        """Whether some weight in its argument is not fitted."""
        return any((argument(unit), monomial) in self.fixed for monomial in self.sums[argument(unit)])

    @property
    def constants(self) -> list[float]:
        return [self.sums[slot][monomial] for slot, monomial in self.terms]

    def changed(self, constants: Mapping[Term, float], dropped: Iterable[Term] = ()) -> "Formula":
        sums, dropped = dict(self.sums), list(dropped)
        for slot in dict.fromkeys(slot for slot, _ in [*constants, *dropped]):
            sums[slot] = dict(sums.get(slot, {}))
        for (slot, monomial), constant in constants.items():
            sums[slot][monomial] = constant
        for slot, monomial in dropped:
            del sums[slot][monomial]
        return replace(self, sums=sums, fixed=self.fixed.difference(dropped))

    def with_constants(self, constants: Iterable[Any]) -> "Formula":
        """Numbers, symbols, or arrays of several values at once, in the order of `terms`."""
        return self.changed(dict(zip(self.terms, constants)))

    def pinned(self, constants: Mapping[Term, float]) -> "Formula":
        return replace(self.changed(constants), fixed=self.fixed | set(constants))

    def with_outputs(self, outputs: Sequence[int]) -> "Formula":
        """The same units, all spare, and these outputs at 0 / 1."""
        units = self.restricted(map(argument, self.units))
        blank = replace(units, sums={**units.sums, **{Slot("numerator", output): {} for output in outputs}})
        return blank.pinned({(Slot("denominator", output), ()): 1.0 for output in outputs})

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
            other.form if other.outer_slots else self.form,
        )

    def restricted(self, slots: Iterable[Slot]) -> "Formula":
        """These slots, and the units behind them."""
        sums = {slot: self.sums[slot] for slot in slots}
        units = units_behind(self.sums, (monomial for polynomial in sums.values() for monomial in polynomial))
        sums |= {argument(unit): self.sums[argument(unit)] for unit in units}
        return Formula(
            sums,
            frozenset(term for term in self.fixed if term[0] in sums),
            {unit: origin for unit, origin in self.origins.items() if argument(unit) in sums},
            self.form if any(slot.role != "argument" for slot in sums) else QUOTIENT,
        )

    def renamed(self, unit: int, new: int) -> "Formula":
        def rename(monomial: Monomial) -> Monomial:
            return times(tuple(Factor(f.kind, new) if f.is_of_unit and f.key == unit else f for f in monomial))

        slots = {slot: argument(new) if slot == argument(unit) else slot for slot in self.sums}
        return Formula(
            {slots[slot]: {rename(m): c for m, c in terms.items()} for slot, terms in self.sums.items()},
            frozenset((slots[slot], rename(m)) for slot, m in self.fixed),
            {new if key == unit else key: origin for key, origin in self.origins.items()},
            self.form,
        )

    def moved(self, column: Callable[[int], int]) -> "Formula":
        """For variables that have changed their columns."""
        sums: dict[Slot, Polynomial] = {}
        for slot, terms in self.sums.items():
            sums[moved_term((slot, ()), column)[0]] = {moved_term((slot, m), column)[1]: c for m, c in terms.items()}
        return Formula(
            sums,
            frozenset(moved_term(term, column) for term in self.fixed),
            {column(unit): origin for unit, origin in self.origins.items()},
            self.form.moved(column),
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
