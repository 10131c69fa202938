"""Reading a trained network as equations."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from eqlctl.arrays import Array
from eqlctl.learn.expression import Columns, Factor, Formula, Polynomial, Slot, Vocabulary, argument
from eqlctl.learn.expression.terms import combine, multiply, units_behind
from eqlctl.learn.propose.eql.ensemble import Scaling
from eqlctl.learn.propose.eql.network import PAPER_KINDS, Shape
from eqlctl.model.factors import KINDS

_NEGLIGIBLE_ANGLE, _STRAIGHT_ANGLE = 0.04, 0.15  # radians, RMS
_MAX_TERMS = 40
_FAINT, _FAINT_ABOVE, _FAINT_BELOW = 1e-3, 5e-3, 1e-2  # of the largest term: within the network, and in its output


def as_formula(
    layers: list[Array],
    inputs: Sequence[Polynomial],
    outputs: Scaling,
    kinds: Sequence[str] = PAPER_KINDS,
    first_unit: int | None = None,
) -> Formula:
    """The network as it stands, not multiplied out. Its units are numbered from `first_unit`."""
    sums: dict[Slot, Polynomial] = {}
    first, units = len(inputs) if first_unit is None else first_unit, len(layers[0]) // (len(kinds) + 3)

    def unit(kind: str, polynomial: Polynomial) -> Factor:
        sums[argument(key := first + len(sums))] = polynomial
        return Factor(kind, key)

    def linear(depth: int, row: int) -> Polynomial:
        *weights, bias = layers[depth][row].tolist()
        total = combine([(bias, {(): 1.0}), *((w, value(depth, column)) for column, w in enumerate(weights) if w)])
        return {monomial: constant for monomial, constant in total.items() if constant}

    @cache
    def value(depth: int, column: int) -> Polynomial:
        if depth == 0:
            return inputs[column]
        own = linear(depth - 1, column)
        if column // units > len(kinds):
            return {(unit("bracket", own), unit("bracket", linear(depth - 1, column + units))): 1.0}
        return {(unit(("bracket", *kinds)[column // units], own),): 1.0}

    outer = {}
    for row, (middle, spread) in enumerate(zip(outputs.middle.tolist(), outputs.spread.tolist())):
        above, below = (linear(len(layers) - 1, row + offset) for offset in (0, len(outputs.middle)))
        outer[Slot("numerator", row)] = combine([(spread, above), *[(middle, below)] * bool(middle)])
        outer[Slot("denominator", row)] = below
    return Formula(sums | outer)


class Reading:
    """One member multiplied out into sums of products, with a new unit for each function that it uses.

    Args:
        inputs: the network's inputs as polynomials in the factors of `known`.
        points: (variables, n), on which small terms are told from large ones.
    """

    def __init__(
        self,
        shape: Shape,
        layers: list[Array],
        inputs: Sequence[Polynomial],
        known: Formula,
        vocabulary: Vocabulary,
        points: Array,
        origin: str,
    ) -> None:
        self._layers, self._inputs, self._vocabulary, self._origin = layers, inputs, vocabulary, origin
        self._shape = shape
        self._values: dict[tuple[int, int], Polynomial] = {}
        self._columns = Columns(known, points)
        self.formula = known
        self._units: dict[tuple[int, int], int] = {}  # (layer, row) → unit

    def unit_at(self, depth: int, row: int) -> int | None:
        """The unit for the function on this row of this layer, unless its argument is constant."""
        self._value(depth + 1, row)
        return self._units.get((depth, row))

    def output(self, key: int, scale: float, shift: float) -> Formula:
        """The network's single output, times `scale` plus `shift`, as output `key` of a formula."""
        above, below = (self._linear(len(self._layers) - 1, row) for row in (0, 1))
        above, below = self._trimmed(above, _FAINT_ABOVE), self._trimmed(below, _FAINT_BELOW)
        above = combine([(scale, above), (shift, below)]) if shift else combine([(scale, above)])
        # Without a leading constant the denominator cannot be written as 1 + D.
        lead = below.get(()) or float(np.mean(self._columns.weighted(below))) or 1.0
        slots = Slot("numerator", key), Slot("denominator", key)
        constants = {(slots[0], m): c / lead for m, c in above.items()}
        constants |= {(slots[1], m): c / lead for m, c in below.items() if m}
        return self.formula.with_outputs([key]).changed(constants).restricted(slots)

    def _linear(self, depth: int, row: int) -> Polynomial:
        *weights, bias = self._layers[depth][row].tolist()
        parts = [(w, self._value(depth, column)) for column, w in enumerate(weights) if w]
        return self._trimmed(combine([(bias, {(): 1.0}), *parts]), _FAINT)

    def _value(self, depth: int, column: int) -> Polynomial:
        if depth == 0:
            return self._inputs[column]
        if (depth, column) not in self._values:
            own, kind = self._linear(depth - 1, column), self._shape.kind_of(column)
            if kind == "product":
                own = multiply(own, self._linear(depth - 1, column + self._shape.units))
            elif kind != "bracket":
                own = self._as_unit(kind, own, (depth - 1, column))
            self._values[depth, column] = own
        return self._values[depth, column]

    def _as_unit(self, kind: str, angle: Polynomial, place: tuple[int, int]) -> Polynomial:
        varying = {m: c for m, c in angle.items() if m and abs(c) * self._columns.monomial(m).std() > _NEGLIGIBLE_ANGLE}
        rest = combine([(1.0, angle), (-1.0, varying)])
        phase = float(np.mean(self._columns.weighted(rest)))
        if self._columns.weighted(varying).std() < _STRAIGHT_ANGLE:
            phase += float(np.mean(self._columns.weighted(varying)))
            level, slope = (float(each(self._columns.table, phase)) for each in KINDS[kind][:2])
            return combine([(level - slope * phase, {(): 1.0}), (slope, angle)])
        unit = self._units[place] = self._vocabulary.new_unit(KINDS[kind].family)
        # An exponential's offset is only a size, which the term's own constant holds.
        offset, size = ({}, float(np.exp(phase))) if KINDS[kind].scales else ({(): phase}, 1.0)
        self.formula = self.formula.with_unit(unit, varying | offset, self._origin)
        self._columns.sums = self.formula.sums
        return {(Factor(kind, unit),): size}

    def _trimmed(self, polynomial: Polynomial, share: float) -> Polynomial:
        """Without the terms under this share of the largest, and with a bounded number of terms."""
        sizes = {m: abs(c) * np.sqrt(np.mean(self._columns.monomial(m) ** 2)) for m, c in polynomial.items()}
        order = sorted(sizes, key=lambda monomial: -sizes[monomial])[:_MAX_TERMS]
        return {m: polynomial[m] for m in order if sizes[m] > share * sizes[order[0]]}

    def argument_size(self, unit: int) -> int:
        """How many varying terms the unit and the units behind it have."""
        units = [*units_behind(self.formula.sums, self.formula.sums[argument(unit)]), unit]
        return sum(
            bool(m) for each in units if each >= self._vocabulary.width for m in self.formula.sums[argument(each)]
        )
