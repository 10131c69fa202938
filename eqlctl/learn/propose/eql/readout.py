"""Reading a trained network as equations."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from eqlctl.arrays import Array
from eqlctl.learn.expression import Columns, Factor, Formula, Polynomial, Slot, Vocabulary, argument
from eqlctl.learn.expression.terms import combine, multiply, units_behind
from eqlctl.learn.propose.eql.ensemble import Scaling

_NEGLIGIBLE_ANGLE, _STRAIGHT_ANGLE = 0.04, 0.15  # radians, RMS
_MAX_TERMS = 40
_FAINT, _FAINT_ABOVE, _FAINT_BELOW = 1e-3, 5e-3, 1e-2  # of the largest term: within the network, and in its output


def as_formula(layers: list[Array], inputs: Sequence[Polynomial], outputs: Scaling) -> Formula:
    """The network as it stands, not multiplied out."""
    sums: dict[Slot, Polynomial] = {}

    def unit(kind: str, polynomial: Polynomial) -> Factor:
        sums[argument(key := len(inputs) + len(sums))] = polynomial
        return Factor(kind, key)

    def linear(depth: int, row: int) -> Polynomial:
        *weights, bias = layers[depth][row].tolist()
        return combine([(bias, {(): 1.0}), *((w, value(depth, column)) for column, w in enumerate(weights) if w)])

    @cache
    def value(depth: int, column: int) -> Polynomial:
        if depth == 0:
            return inputs[column]
        own, units = linear(depth - 1, column), len(layers[0]) // 5
        if column >= 3 * units:
            return {(unit("bracket", own), unit("bracket", linear(depth - 1, column + units))): 1.0}
        return {(unit(("bracket", "sin", "cos")[column // units], own),): 1.0}

    outer = {}
    for row, (middle, spread) in enumerate(zip(outputs.middle.tolist(), outputs.spread.tolist())):
        above, below = (linear(len(layers) - 1, row + offset) for offset in (0, len(outputs.middle)))
        outer[Slot("numerator", row)] = combine([(spread, above), *[(middle, below)] * bool(middle)])
        outer[Slot("denominator", row)] = below
    return Formula(sums | outer)


class Reading:
    """One member multiplied out into sums of products, with a new unit for each sin or cos that it uses.

    Args:
        inputs: the network's inputs as polynomials in the factors of `known`.
        points: (variables, n), on which small terms are told from large ones.
    """

    def __init__(
        self,
        layers: list[Array],
        inputs: Sequence[Polynomial],
        known: Formula,
        vocabulary: Vocabulary,
        points: Array,
        origin: str,
    ) -> None:
        self._layers, self._inputs, self._vocabulary, self._origin = layers, inputs, vocabulary, origin
        self._units = len(layers[0]) // 5
        self._values: dict[tuple[int, int], Polynomial] = {}
        self._columns = Columns(known, points)
        self.formula = known
        self.waves: dict[tuple[int, int], int] = {}  # (layer, row) → unit

    def wave(self, depth: int, row: int) -> int | None:
        """The unit for the sin or cos on this row of this layer, unless its argument is constant."""
        self._value(depth + 1, row)
        return self.waves.get((depth, row))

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
            own, kind = self._linear(depth - 1, column), column // self._units
            if kind == 3:
                own = multiply(own, self._linear(depth - 1, column + self._units))
            elif kind:
                own = self._as_wave(("sin", "cos")[kind - 1], own, (depth - 1, column))
            self._values[depth, column] = own
        return self._values[depth, column]

    def _as_wave(self, kind: str, angle: Polynomial, place: tuple[int, int]) -> Polynomial:
        varying = {m: c for m, c in angle.items() if m and abs(c) * self._columns.monomial(m).std() > _NEGLIGIBLE_ANGLE}
        rest = combine([(1.0, angle), (-1.0, varying)])
        phase = float(np.mean(self._columns.weighted(rest)))
        if self._columns.weighted(varying).std() < _STRAIGHT_ANGLE:
            phase += float(np.mean(self._columns.weighted(varying)))
            level, slope = (np.sin(phase), np.cos(phase)) if kind == "sin" else (np.cos(phase), -np.sin(phase))
            return combine([(level - slope * phase, {(): 1.0}), (slope, angle)])
        unit = self.waves[place] = self._vocabulary.new_unit()
        self.formula = self.formula.with_unit(unit, varying | {(): phase}, self._origin)
        self._columns.sums = self.formula.sums
        return {(Factor(kind, unit),): 1.0}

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
