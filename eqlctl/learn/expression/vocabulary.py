"""Which factors a search may use, and in which products."""

from collections.abc import Callable, Iterable
from itertools import chain, pairwise

import sympy

from eqlctl.data.rotations import matrix
from eqlctl.learn.expression.formula import LIBRARY, Formula
from eqlctl.learn.expression.terms import (
    ADDING_ROLES,
    Factor,
    Monomial,
    Polynomial,
    Slot,
    Term,
    argument,
    moved_term,
    times,
    units_in,
    variable,
    variables_behind,
)
from eqlctl.model.factors import FAMILIES, KINDS

MOST_LONE = 2  # in a term


class Vocabulary:
    """The factors that a search may use. The unit of an angle has the key of the angle's column.

    Args:
        plain: columns that may be factors themselves.
        angles: columns that appear only through their own sin and cos.
        rotations: each four columns that appear only through the entries of their matrix, which are the same for
            q and -q. Those are units with negative keys.

    Attributes:
        blank: the units that every search has to hand. families: that of each learned unit.
        sharpest: for some units, the largest deviation of the argument that the data could resolve.
        nests: whether a unit may stand in another's argument. wrapped: the angles whose logged values wrap.
        inputs: the columns that a controller will choose.
        sources: who offered a term, or the units of an origin, unless it was the library.
    """

    def __init__(
        self, width: int, plain: Iterable[int], angles: Iterable[int] = (), rotations: Iterable[Iterable[int]] = ()
    ) -> None:
        self.width, self.plain, self.angles = width, list(plain), list(angles)
        self.factors = [variable(column) for column in self.plain]
        self.factors += [Factor(kind, column) for column in self.angles for kind in FAMILIES["sinusoid"]]
        self.blank = Formula(origins=dict.fromkeys(self.angles, "declared angle")).pinned(
            {(argument(column), (variable(column),)): 1.0 for column in self.angles}
        )
        self.rotations = [list(map(int, columns)) for columns in rotations]
        for unit, entry in enumerate(
            chain.from_iterable(map(_matrix_entries, self.rotations)), -9 * len(self.rotations)
        ):
            self.factors.append(Factor("bracket", unit))
            self.blank = self.blank.with_unit(unit, entry, "declared rotation")
            self.blank = self.blank.pinned({(argument(unit), monomial): c for monomial, c in entry.items()})
        self.families: dict[int, str] = {}
        self.sharpest: dict[int, float] = {}
        self.nests = True
        self.wrapped: set[int] = set()
        self.inputs: set[int] = set()
        self.sources: dict[Term | str, str] = {}

    def widened(self, column: Callable[[int], int]) -> "Vocabulary":
        """For one more column, and with the others moved."""
        turned = (map(column, columns) for columns in self.rotations)
        found = Vocabulary(self.width + 1, map(column, self.plain), map(column, self.angles), turned)
        found.blank, found.nests, found.wrapped = self.blank.moved(column), self.nests, set(map(column, self.wrapped))
        found.inputs = set(map(column, self.inputs))
        found.families = {column(unit): family for unit, family in self.families.items()}
        found.sharpest = {column(unit): most for unit, most in self.sharpest.items()}
        for key, source in self.sources.items():
            found.sources[key if isinstance(key, str) else moved_term(key, column)] = source
        return found

    @property
    def columns(self) -> list[int]:
        """Those on which some factor depends."""
        return [*self.plain, *self.angles, *chain(*self.rotations)]

    @property
    def entries(self) -> list[Factor]:
        """Those of the rotations' matrices."""
        return [factor for factor in self.factors if factor.key < 0]

    def add_plain(self, column: int) -> None:
        self.plain.append(column)
        self.factors.append(variable(column))

    def new_unit(self, family: str = "sinusoid") -> int:
        self.families[unit := self.width + len(self.families)] = family
        return unit

    def add_rate(self, column: int, deviation: float, resolution: float) -> None:
        """Add a unit of each kind that starts on a rate, such as the smooth sign of dry friction."""
        for kind in KINDS.values():
            if kind.start:
                unit = self.new_unit(kind.family)
                self.sharpest[unit] = max(kind.start, deviation / resolution)
                polynomial: Polynomial = {(variable(column),): kind.start / deviation}
                self.blank = self.blank.with_unit(unit, polynomial, f"{kind.family} of a rate")

    def offers(self, kind: str, columns: frozenset[int]) -> bool:
        """Whether the library may put this kind on these variables. A rate has its own smooth sign already."""
        if kind in ("angle", "wrapped angle"):
            return (kind == "angle") == self.wrapped.isdisjoint(columns)
        if KINDS[kind].has_cusp and columns <= self.inputs:  # a plan that rests there has no slope to go by
            return False
        rates = [variables_behind(self.blank.sums, (Factor(kind, unit),)) for unit in self.sharpest]
        return not (KINDS[kind].start and columns in rates)

    def source_of(self, formula: Formula, term: Term) -> str:
        slot, monomial = term
        units = [slot.key] * (slot.role == "argument") + units_in([monomial])
        keys: list[Term | str] = [*(formula.origins[unit] for unit in units), term]
        return next((self.sources[key] for key in keys if key in self.sources), LIBRARY)

    def bare(self, formula: Formula) -> Formula:
        """Without the learned units that it does not use."""
        return self.blank.joined(formula.restricted(formula.outer_slots))

    def is_learned(self, unit: int) -> bool:
        """Not if every search has it to hand."""
        return unit in self.families and unit not in self.sharpest

    def is_sinusoid(self, unit: int) -> bool:
        """Whether `unit` is a learned one."""
        return self.families.get(unit) == "sinusoid"

    def factors_of(self, units: Iterable[int]) -> list[Factor]:
        """The factors that learned units add."""
        return [Factor(kind, unit) for unit in units if unit in self.families for kind in FAMILIES[self.families[unit]]]

    def allows(self, slot: Slot, monomial: Monomial) -> bool:
        """An angle's sin² is always written as 1 - cos², and its sin and cos are never inside a unit."""
        if slot.role == "argument" and any(unit < self.width or not self.nests for unit in units_in([monomial])):
            return False
        lone = [f.kind for f in monomial if f.is_of_unit and KINDS[f.kind].is_lone]
        if len(lone) > (MOST_LONE if slot.role in ADDING_ROLES else 0) or len(set(lone)) < len(lone):
            return False
        return not any(a == b and a.kind == "sin" and a.key < self.width for a, b in pairwise(monomial))


def _matrix_entries(columns: list[int]) -> list[Polynomial]:
    quaternion = sympy.symbols("w x y z")
    return [
        {
            times(*((variable(column),) * power for column, power in zip(columns, powers))): float(constant)
            for powers, constant in sympy.Poly(entry, *quaternion).terms()
        }
        for entry in chain(*matrix(quaternion))
    ]
