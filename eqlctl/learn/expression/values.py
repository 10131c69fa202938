"""Evaluating sums of products, and their derivatives, on NumPy arrays or on CasADi or SymPy symbols."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from eqlctl.arrays import Array
from eqlctl.learn.expression.terms import (
    Factor,
    Monomial,
    Polynomial,
    Slot,
    Sums,
    argument,
    is_shape,
    shape,
    units_behind,
    variable,
)
from eqlctl.model.factors import KINDS

NUDGE = 1e-7  # of a value: near the root of the machine's precision, as a forward difference wants


class Values:
    """The value of every part, each computed once. `table` holds a backend's operations."""

    def __init__(self, sums: Sums, variables: Any, table: Mapping[str, Callable[..., Any]], one: Any = 1) -> None:
        self.sums, self.variables, self.table = sums, variables, table
        self._monomials: dict[Monomial, Any] = {(): one}
        self._known: dict[Any, Any] = {}

    def monomial(self, monomial: Monomial) -> Any:
        value = self._monomials.get(monomial)
        if value is None:
            last = monomial[-1]
            if len(monomial) > 1:
                value = self.monomial(monomial[:-1]) * self.monomial((last,))
            elif last.kind == "variable":
                value = self.variables[last.key]
            elif last.kind == "shape":
                value = 0 * self._monomials[()]
            else:
                value = KINDS[last.kind].value(self.table, self.total(argument(last.key)), *self.shapes(last))
            self._monomials[monomial] = value
        return value

    def shapes(self, factor: Factor) -> list[Any]:
        return [self.sums[argument(factor.key)][shape(number)] for number in range(KINDS[factor.kind].shapes)]

    def define(self, factor: Factor, value: Any) -> None:
        """Until `forget`, a factor of no kind has this value."""
        self._monomials[(factor,)] = value

    def forget(self) -> None:
        """Frees the products, of which a search looks at thousands."""
        self._monomials = {(): self._monomials[()]}

    def stacked(self, monomials: Sequence[Monomial]) -> Array:
        """(monomials, n), on arrays."""
        return np.array([self.monomial(monomial) for monomial in monomials]).reshape(-1, len(self.variables[0]))

    def total(self, slot: Slot) -> Any:
        if slot not in self._known:
            self._known[slot] = self.weighted(self.sums[slot])
        return self._known[slot]

    def weighted(self, polynomial: Polynomial) -> Any:
        return sum(constant * self.monomial(monomial) for monomial, constant in polynomial.items())

    def slope(self, factor: Factor) -> Any:
        """The derivative of a unit's factor by the unit's argument."""
        if factor not in self._known:
            self._known[factor] = KINDS[factor.kind].slope(
                self.table, self.total(argument(factor.key)), *self.shapes(factor)
            )
        return self._known[factor]

    def monomial_slope(self, monomial: Monomial, column: int) -> Any:
        """The derivative by a variable; the integer 0 if it does not occur."""
        total = 0
        for place, factor in enumerate(monomial):
            is_variable = not factor.is_of_unit
            inner = int(factor == variable(column)) if is_variable else self.total_slope(argument(factor.key), column)
            if not (isinstance(inner, int) and inner == 0):
                outer = 1 if is_variable else self.slope(factor)
                total = total + inner * outer * self.monomial(monomial[:place] + monomial[place + 1 :])
        return total

    def total_slope(self, slot: Slot, column: int) -> Any:
        if (slot, column) not in self._known:
            slopes = ((c, self.monomial_slope(m, column)) for m, c in self.sums[slot].items())
            self._known[slot, column] = sum(c * slope for c, slope in slopes if not isinstance(slope, int) or slope)
        return self._known[slot, column]

    def adjoints(self, seeds: Mapping[Slot, Any]) -> dict[Slot, Any]:
        """From ∂outputs/∂sum for outer slots, the same for every learned unit behind them, by one reverse pass.

        That by a unit's shape is under `shape_slot`.
        """
        found = dict(seeds)
        units = units_behind(self.sums, (monomial for slot in seeds for monomial in self.sums[slot]))
        for slot in [*seeds, *(argument(unit) for unit in reversed(units) if unit >= len(self.variables))]:
            for monomial, constant in self.sums[slot].items():
                for place, factor in enumerate(monomial):
                    if factor.is_of_unit and factor.key >= len(self.variables):
                        inner, rest = argument(factor.key), self.monomial(monomial[:place] + monomial[place + 1 :])
                        found[inner] = found.get(inner, 0) + found[slot] * (constant * rest * self.slope(factor))
                        for number, slope in enumerate(self._shape_slopes(factor)):
                            key = shape_slot(inner, shape(number))
                            found[key] = found.get(key, 0) + found[slot] * (constant * rest * slope)
        return found

    def _shape_slopes(self, factor: Factor) -> Iterator[Any]:
        shapes, z = self.shapes(factor), self.total(argument(factor.key))
        for number, size in enumerate(shapes):
            step = NUDGE * (np.abs(size) + (size == 0))
            moved = [each + step * (place == number) for place, each in enumerate(shapes)]
            yield (KINDS[factor.kind].value(self.table, z, *moved) - self.monomial((factor,))) / step

    def effect(self, adjoints: Mapping[Slot, Any], slot: Slot, monomial: Monomial) -> Any:
        """∂outputs/∂constant of one term."""
        return adjoints[shape_slot(slot, monomial)] if is_shape(monomial) else adjoints[slot] * self.monomial(monomial)


def shape_slot(slot: Slot, monomial: Monomial) -> Slot:
    return Slot(f"shape {monomial[0].key}", slot.key)
