"""Evaluating a formula on NumPy columns, CasADi symbols or SymPy symbols."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import sympy

from eqlctl.arrays import Array
from eqlctl.learn.formula import Factor, Formula, Monomial, Slot, argument
from eqlctl.model.operators import FUNCTIONS, operations


class Values:
    """The value of every part of a formula, each computed once."""

    def __init__(self, formula: Formula, variables: Any, table: Mapping[str, Callable[..., Any]]) -> None:
        self.formula, self.variables, self._table = formula, variables, table
        self._monomials: dict[Monomial, Any] = {(): 1}
        self._sums: dict[Slot, Any] = {}

    def monomial(self, monomial: Monomial) -> Any:
        value = self._monomials.get(monomial)
        if value is None:
            last = monomial[-1]
            if len(monomial) > 1:
                value = self.monomial(monomial[:-1]) * self.monomial((last,))
            elif last.kind == "variable":
                value = self.variables[last.key]
            else:
                value = self._table[last.kind](self.total(argument(last.key)))
            self._monomials[monomial] = value
        return value

    def total(self, slot: Slot) -> Any:
        if slot not in self._sums:
            self._sums[slot] = self.weighted(self.formula.sums[slot])
        return self._sums[slot]

    def outputs(self) -> list[Any]:
        return [
            self.total(Slot("numerator", output)) / self.total(Slot("denominator", output))
            for output in self.formula.outputs
        ]

    def slope(self, factor: Factor) -> Any:
        """The derivative of a unit's factor by the unit's argument."""
        if factor.kind == "tanh":
            return 1 - self.monomial((factor,)) ** 2
        other = self.monomial((Factor("cos" if factor.kind == "sin" else "sin", factor.key),))
        return other if factor.kind == "sin" else -other

    def weighted(self, polynomial: Mapping[Monomial, Any]) -> Any:
        return sum(constant * self.monomial(monomial) for monomial, constant in polynomial.items())


class Symbols(Values):
    """A formula in SymPy, over variables with these names."""

    def __init__(self, formula: Formula, names: Sequence[str]) -> None:
        table = {name: entry.sympy for name, entry in FUNCTIONS.items()}
        super().__init__(formula, [sympy.Symbol(name) for name in names], table)
        self._monomials[()] = sympy.S.One

    def weighted(self, polynomial: Mapping[Monomial, Any]) -> Any:
        exact = {m: int(c) if c == round(c) and abs(c) < 1e6 else c for m, c in polynomial.items()}
        return sympy.Add(*(constant * self.monomial(monomial) for monomial, constant in exact.items()))


class Columns(Values):
    """A formula on `points` (variables, n), with the derivatives that fitting needs."""

    def __init__(self, formula: Formula, points: Array) -> None:
        super().__init__(formula, points, operations("numpy"))
        self._monomials[()] = np.ones(points.shape[1])

    def stacked(self, monomials: Sequence[Monomial]) -> Array:
        """(monomials, n)"""
        return np.array([self.monomial(monomial) for monomial in monomials]).reshape(-1, self.variables.shape[1])

    @cached_property
    def predictions(self) -> Array:
        """(outputs, n)"""
        return np.array(self.outputs())

    def effects(self, slot: Slot, monomials: Sequence[Monomial]) -> Array:
        """(monomials, outputs, n): how the outputs change with the constant of each monomial in `slot`."""
        return self.stacked(monomials)[:, None, :] * self._sensitivities[slot]

    def clears_poles(self) -> bool:
        """Whether every denominator stays well above zero on these points."""
        denominators = (self.total(Slot("denominator", output)) for output in self.formula.outputs)
        return all(values.min() > 1e-3 * values.mean() > 0 for values in denominators)

    @cached_property
    def _sensitivities(self) -> dict[Slot, Array]:
        """∂outputs/∂sum for each live slot, by one reverse pass."""
        formula = self.formula
        slots = formula.outer_slots + [argument(unit) for unit in reversed(formula.live_units)]
        found = {slot: np.zeros_like(self.predictions) for slot in slots}
        for row, output in enumerate(formula.outputs):
            inverse = 1 / self.total(Slot("denominator", output))
            found[Slot("numerator", output)][row] = inverse
            found[Slot("denominator", output)][row] = -self.predictions[row] * inverse
        for slot in slots:
            for monomial, constant in formula.sums[slot].items():
                for place, factor in enumerate(monomial):
                    if factor.kind != "variable" and factor.key >= len(self.variables):
                        rest = self.monomial(monomial[:place] + monomial[place + 1 :])
                        found[argument(factor.key)] += found[slot] * (constant * rest * self.slope(factor))
        return found

    def weighted(self, polynomial: Mapping[Monomial, Any]) -> Array:
        return np.fromiter(polynomial.values(), float) @ self.stacked(list(polynomial))
