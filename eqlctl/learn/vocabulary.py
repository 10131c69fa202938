"""Which factors a search may use, and in which products."""

from collections.abc import Iterable
from itertools import pairwise

from eqlctl.learn.formula import Factor, Formula, Monomial, Slot, argument, units_in, variable


class Vocabulary:
    """The factors that a search may use. The unit of an angle has the key of the angle's column.

    Args:
        plain: columns that may be factors themselves.
        angles: columns that appear only through their own sin and cos.
    """

    def __init__(self, width: int, plain: Iterable[int], angles: Iterable[int] = ()) -> None:
        self.plain, self.angles = list(plain), list(angles)
        self.factors = [variable(column) for column in self.plain]
        self.factors += [Factor(kind, column) for column in self.angles for kind in ("cos", "sin")]
        self.blank = Formula(origins=dict.fromkeys(self.angles, "declared angle")).pinned(
            {(argument(column), (variable(column),)): 1.0 for column in self.angles}
        )
        self.width = self._next_unit = width
        self.switches: list[int] = []  # units that are read through tanh

    def new_unit(self) -> int:
        self._next_unit += 1
        return self._next_unit

    def offer_switch(self, column: int, width: float) -> None:
        """Offer tanh(variable / width), a smooth sign whose width is then fitted."""
        self.switches.append(self.new_unit())
        self.blank = self.blank.with_unit(self.switches[-1], {(variable(column),): 1 / width}, "smooth sign of a rate")

    def is_wave(self, unit: int) -> bool:
        """Whether `unit` is a learned sinusoid."""
        return unit >= self.width and unit not in self.switches

    def factors_of(self, units: Iterable[int]) -> list[Factor]:
        """The factors that learned units add."""
        return [
            Factor(kind, unit)
            for unit in units
            if unit >= self.width
            for kind in (("cos", "sin") if self.is_wave(unit) else ("tanh",))
        ]

    def allows(self, slot: Slot, monomial: Monomial) -> bool:
        """An angle's sin² is always written as 1 - cos², and its sin and cos are never inside a unit.

        A smooth sign is never squared, nor below the line.
        """
        if slot.role == "argument" and any(unit < self.width for unit in units_in([monomial])):
            return False
        if sum(factor.kind == "tanh" for factor in monomial) > (slot.role in ("numerator", "force")):
            return False
        return not any(a == b and a.kind == "sin" and a.key < self.width for a, b in pairwise(monomial))
