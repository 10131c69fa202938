"""How the sums of a formula give its outputs, and how a term in one of them would change those."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import sympy

from eqlctl.arrays import Array
from eqlctl.data.signals import MAX_VARIABLES
from eqlctl.learn.expression.physical import Belief
from eqlctl.learn.expression.terms import Monomial, Slot, Sums, Term
from eqlctl.learn.expression.values import Values
from eqlctl.model.form import SIDES
from eqlctl.model.mechanics import MAX_JOINTS, eliminate
from eqlctl.model.operators import Program

POTENTIAL = Slot("potential", 0)
CENTRAL_NUDGE = 1e-5  # of a value: near the cube root of the machine's precision
MECHANICAL_ROLES = ("mass", "potential", "force")


def mass(row: int, column: int) -> Slot:
    return Slot("mass", MAX_JOINTS * min(row, column) + max(row, column))


def hole(number: int) -> Slot:
    """A sum that stands for a name in given equations. Its key is no state's."""
    return Slot("hole", MAX_VARIABLES + number)


class Form(ABC):
    """A form needs only `outputs`. Without `seeds` or `effects`, derivatives are taken by differences."""

    has_given_terms = False  # no search may change them, and some may be redundant

    @property
    def operations(self) -> int:
        """What an evaluation takes, besides the terms."""
        return 0

    @abstractmethod
    def outputs(self, values: Values) -> list[Any]: ...

    def bounds(self, sums: Sums) -> dict[tuple[int, int], Slot]:
        """(state, side) → the slot whose constant it stops at; side 0 is below."""
        return {(slot.key, SIDES.index(slot.role)): slot for slot in sums if slot.role in SIDES}

    def belief(self, sums: Sums, terms: Sequence[Term]) -> Belief | None:
        """About the first of the terms, if the data alone cannot settle them."""
        return None

    def is_open(self, slot: Slot) -> bool:
        """Whether a search may add terms to this outer slot."""
        return slot.role not in SIDES

    def moved(self, column: Callable[[int], int]) -> "Form":
        """For states that have changed their columns."""
        return self

    def divisors(self, values: Values) -> list[Any]:
        """What must stay positive."""
        return []

    def seeds(self, values: Values, outputs: Array) -> dict[Slot, Array]:
        """∂outputs/∂sum, (outputs, n), for each outer slot."""
        return {}

    def effects(self, values: Values, slot: Slot, monomials: Sequence[Monomial], outputs: Array) -> Array | None:
        """(monomials, outputs, n), for a slot that has no seed."""
        return None


class Quotient(Form):
    """Output k is the sum in Slot("numerator", k) over that in Slot("denominator", k)."""

    def outputs(self, values: Values) -> list[Any]:
        return [values.total(above) / values.total(below) for above, below in self._pairs(values)]

    def divisors(self, values: Values) -> list[Any]:
        return [values.total(below) for _, below in self._pairs(values) if any(values.sums[below])]

    def seeds(self, values: Values, outputs: Array) -> dict[Slot, Array]:
        seeds = {}
        for own, output, (above, below) in zip(np.eye(len(outputs))[..., None], outputs, self._pairs(values)):
            seeds[above] = own / values.total(below)
            seeds[below] = -output * seeds[above]
        return seeds

    def _pairs(self, values: Values) -> list[tuple[Slot, Slot]]:
        return [(slot, Slot("denominator", slot.key)) for slot in values.sums if slot.role == "numerator"]


class NetworkQuotient(Quotient):
    has_given_terms = True


QUOTIENT, NETWORK = Quotient(), NetworkQuotient()


@dataclass(frozen=True)
class Lagrangian(Form):
    """Row k reads  d/dt (M q̇)ₖ - ½ q̇ᵀ (∂M/∂qₖ) q̇ + ∂V/∂qₖ - Qₖ = 0,  which is linear in every slot.

    `joints` holds (position, rate) columns. The slots are `mass(i, j)`, POTENTIAL and Slot("force", rate).
    Any other state's rate is the sum in Slot("numerator", state), and follows the accelerations.
    """

    joints: tuple[tuple[int, int], ...]

    def outputs(self, values: Values) -> list[Any]:
        drives = [0] * len(self.joints)
        for slot, polynomial in values.sums.items():
            if polynomial and slot.role in MECHANICAL_ROLES:
                slopes = [values.total_slope(slot, position) for position, _ in self.joints if slot.role != "force"]
                rows = self._imbalance(values, slot, values.total(slot), slopes, [0] * len(drives))
                drives = [drive - row for drive, row in zip(drives, rows)]
        return eliminate(self._masses(values), drives)[0] + [values.total(slot) for slot in _numerators(values)]

    def moved(self, column: Callable[[int], int]) -> "Lagrangian":
        return Lagrangian(tuple((column(position), column(rate)) for position, rate in self.joints))

    def divisors(self, values: Values) -> list[Any]:
        return eliminate(self._masses(values), [0.0] * len(self.joints))[1]

    def effects(self, values: Values, slot: Slot, monomials: Sequence[Monomial], outputs: Array) -> Array | None:
        if slot.role == "numerator":
            own = np.eye(len(outputs))[len(self.joints) + _numerators(values).index(slot)]
            return values.stacked(monomials)[:, None] * own[:, None]
        if slot.role not in MECHANICAL_ROLES:
            return None
        rows = -self.imbalances(values, slot, monomials, outputs)
        changes = eliminate(self._masses(values), list(rows.transpose(1, 0, 2)))[0]
        return np.stack(changes + [0 * changes[0]] * (len(outputs) - len(changes)), axis=1)

    def imbalances(self, values: Values, slot: Slot, monomials: Sequence[Monomial], accelerations: Array) -> Array:
        """(monomials, joints, n): what each adds to the rows at these accelerations."""
        amounts = values.stacked(monomials)
        slopes = np.zeros((0 if slot.role == "force" else len(self.joints), *amounts.shape))
        for by_position, (position, _) in zip(slopes, self.joints):
            for row, monomial in zip(by_position, monomials):
                row[:] = values.monomial_slope(monomial, position)
        rows = self._imbalance(values, slot, amounts, list(slopes), list(accelerations))
        return np.stack(np.broadcast_arrays(amounts, *rows)[1:], axis=1)

    def _masses(self, values: Values) -> list[list[Any]]:
        return [[values.total(mass(i, j)) for j in range(len(self.joints))] for i in range(len(self.joints))]

    def _imbalance(self, values: Values, slot: Slot, amount: Any, slopes: list, accelerations: list) -> list[Any]:
        """What a sum in `slot` adds to each row, given its value and its derivative by each position."""
        if slot.role == "force":
            return [-amount if rate == slot.key else 0 for _, rate in self.joints]
        if slot.role == "potential":
            return slopes
        speeds = [values.variables[rate] for _, rate in self.joints]
        i, j = divmod(slot.key, MAX_JOINTS)
        change = sum(slope * speed for slope, speed in zip(slopes, speeds))
        rows = [slope * (speeds[i] * speeds[j] * (-0.5 if i == j else -1)) for slope in slopes]
        for row, other in {i: j, j: i}.items():
            rows[row] = rows[row] + amount * accelerations[other] + change * speeds[other]
        return rows


@dataclass(frozen=True)
class Given(Form):
    """Output k is the program's for state k, if it has one, plus Slot("numerator", k) over any denominator.

    Attributes:
        program: of the variables in `columns`, each Slot("parameter", ·) and each hole. It gives the rates of `states`.
        stops: the parameters that are bounds.
        written: if the user gave the rates, they and the symbols of the program's arguments. No term is added to them.
    """

    program: Program
    columns: tuple[int, ...]
    states: tuple[int, ...]
    stops: tuple[tuple[tuple[int, int], Slot], ...] = ()
    written: tuple[tuple[sympy.Expr, ...], tuple[sympy.Symbol, ...]] | None = field(default=None, compare=False)
    has_given_terms = True

    def bounds(self, sums: Sums) -> dict[tuple[int, int], Slot]:
        return dict(self.stops) | super().bounds(sums)

    def moved(self, column: Callable[[int], int]) -> "Given":
        return replace(self, columns=tuple(map(column, self.columns)), states=tuple(map(column, self.states)))

    def is_open(self, slot: Slot) -> bool:
        is_written = self.written and slot.role == "numerator" and slot.key in self.states
        return super().is_open(slot) and not (is_written or slot.role == "parameter")

    def arguments(self, values: Values) -> list[Any]:
        return [*(values.variables[column] for column in self.columns), *map(values.total, unknowns(values.sums))]

    def outputs(self, values: Values) -> list[Any]:
        return self._outputs(values, self.arguments(values))

    def divisors(self, values: Values) -> list[Any]:
        return [values.total(slot) for slot, terms in values.sums.items() if slot.role == "denominator" and any(terms)]

    def seeds(self, values: Values, outputs: Array) -> dict[Slot, Array]:
        seeds, arguments = {}, self.arguments(values)
        for own, slot in zip(np.eye(len(outputs))[..., None], _numerators(values)):
            below = Slot("denominator", slot.key)
            seeds[slot] = own / values.total(below) if below in values.sums else own
            seeds |= {below: -seeds[slot] * self.own(values, slot)} if below in values.sums else {}
        # The program is opaque, so it is differenced, once for a slot however many terms are tried in it.
        for place, slot in enumerate(unknowns(values.sums), len(self.columns)):
            step = CENTRAL_NUDGE * (np.abs(arguments[place]).max() or 1.0)
            above, under = (
                [*arguments[:place], arguments[place] + each, *arguments[place + 1 :]] for each in (step, -step)
            )
            seeds[slot] = (np.array(self._outputs(values, above)) - self._outputs(values, under)) / (2 * step)
        return seeds

    def _outputs(self, values: Values, arguments: list[Any]) -> list[Any]:
        rates = dict(zip(self.states, self.program.run(values.table, arguments)))
        return [rates.get(slot.key, 0) + self.own(values, slot) for slot in _numerators(values)]

    def own(self, values: Values, slot: Slot) -> Any:
        """The learned part of a state's rate, given its numerator's slot."""
        below = Slot("denominator", slot.key)
        return values.total(slot) / values.total(below) if below in values.sums else values.total(slot)


def unknowns(sums: Sums) -> list[Slot]:
    """The parameters and the holes, in the order in which a given program takes them."""
    return [slot for role in ("parameter", "hole") for slot in sums if slot.role == role]


def _numerators(values: Values) -> list[Slot]:
    return [slot for slot in values.sums if slot.role == "numerator"]
