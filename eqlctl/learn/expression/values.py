"""Evaluating sums of products, and their derivatives, on NumPy arrays or on CasADi or SymPy symbols."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from eqlctl.arrays import Array
from eqlctl.learn.expression.terms import Factor, Monomial, Polynomial, Slot, Sums, argument, units_behind
from eqlctl.model.factors import KINDS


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
            else:
                value = KINDS[last.kind].value(self.table, self.total(argument(last.key)))
            self._monomials[monomial] = value
        return value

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
            self._known[factor] = KINDS[factor.kind].slope(self.table, self.total(argument(factor.key)))
        return self._known[factor]

    def monomial_slope(self, monomial: Monomial, column: int) -> Any:
        """The derivative by a variable; the integer 0 if it does not occur."""
        total = 0
        for place, factor in enumerate(monomial):
            is_variable = factor.kind == "variable"
            inner = int(factor.key == column) if is_variable else self.total_slope(argument(factor.key), column)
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
        """From ∂outputs/∂sum for outer slots, the same for every learned unit behind them, by one reverse pass."""
        found = dict(seeds)
        units = units_behind(self.sums, (monomial for slot in seeds for monomial in self.sums[slot]))
        for slot in [*seeds, *(argument(unit) for unit in reversed(units) if unit >= len(self.variables))]:
            for monomial, constant in self.sums[slot].items():
                for place, factor in enumerate(monomial):
                    if factor.kind != "variable" and factor.key >= len(self.variables):
                        inner, rest = argument(factor.key), self.monomial(monomial[:place] + monomial[place + 1 :])
                        found[inner] = found.get(inner, 0) + found[slot] * (constant * rest * self.slope(factor))
        return found
