"""Evaluating a formula on NumPy columns, CasADi symbols or SymPy symbols."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import sympy

from eqlctl.arrays import Array
from eqlctl.learn.formula import Factor, Formula, Monomial, Slot, argument
from eqlctl.learn.lagrange import imbalance, mass, system
from eqlctl.model.mechanics import eliminate
from eqlctl.model.operators import FUNCTIONS, operations


class Values:
    """The value of every part of a formula, each computed once."""

    def __init__(self, formula: Formula, variables: Any, table: Mapping[str, Callable[..., Any]]) -> None:
        self.formula, self.variables, self._table = formula, variables, table
        self._monomials: dict[Monomial, Any] = {(): 1}
        self._sums: dict[Slot, Any] = {}
        self._slopes: dict[tuple[Slot, int], Any] = {}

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
        if self.formula.joints:
            return eliminate(*system(self))[0]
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

    def monomial_slope(self, monomial: Monomial, column: int) -> Any:
        """The derivative by a variable; the integer 0 if it does not occur."""
        total = 0
        for place, factor in enumerate(monomial):
            inner = (
                int(factor.key == column)
                if factor.kind == "variable"
                else self.total_slope(argument(factor.key), column)
            )
            if not (isinstance(inner, int) and inner == 0):
                outer = 1 if factor.kind == "variable" else self.slope(factor)
                total = total + inner * outer * self.monomial(monomial[:place] + monomial[place + 1 :])
        return total

    def total_slope(self, slot: Slot, column: int) -> Any:
        if (slot, column) not in self._slopes:
            slopes = ((c, self.monomial_slope(m, column)) for m, c in self.formula.sums[slot].items())
            self._slopes[slot, column] = sum(c * slope for c, slope in slopes if not isinstance(slope, int) or slope)
        return self._slopes[slot, column]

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
        if not self.formula.joints:
            return self.stacked(monomials)[:, None, :] * self._sensitivities[slot]
        if slot.role == "argument":
            return np.array([self._nudged(slot, monomial) for monomial in monomials])
        rows = -self.imbalances(slot, monomials, self.predictions)
        return np.stack(eliminate(self._masses, list(rows.transpose(1, 0, 2)))[0], axis=1)

    def imbalances(self, slot: Slot, monomials: Sequence[Monomial], accelerations: Array) -> Array:
        """(monomials, joints, n): what each adds to the Euler–Lagrange equations at these accelerations."""
        amounts = self.stacked(monomials)
        slopes = np.zeros((0 if slot.role == "force" else len(self.formula.joints), *amounts.shape))
        for rows, (position, _) in zip(slopes, self.formula.joints):
            for row, monomial in zip(rows, monomials):
                row[:] = self.monomial_slope(monomial, position)
        return np.stack(
            np.broadcast_arrays(amounts, *imbalance(self, slot, amounts, list(slopes), list(accelerations)))[1:], axis=1
        )

    def clears_poles(self) -> bool:
        """Whether every denominator stays well above zero on these points, or the mass matrix positive definite."""
        if self.formula.joints:
            divisors = eliminate(self._masses, [0.0] * len(self._masses))[1]
        else:
            divisors = [self.total(Slot("denominator", output)) for output in self.formula.outputs]
        return all(values.min() > 1e-3 * values.mean() > 0 for values in divisors)

    @cached_property
    def _masses(self) -> list[list[Array]]:
        joints = range(len(self.formula.joints))
        return [[self.total(mass(row, column)) for column in joints] for row in joints]

    def _nudged(self, slot: Slot, monomial: Monomial) -> Array:
        step = 1e-6 / (np.abs(self.monomial(monomial)).max() + 1e-300)
        nudged = self.formula.changed({(slot, monomial): self.formula.sums[slot].get(monomial, 0.0) + step})
        return (Columns(nudged, self.variables).predictions - self.predictions) / step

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
