"""How the sums of a formula give its outputs, and how a term in one of them would change those."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from eqlctl.arrays import Array
from eqlctl.learn.expression.terms import Monomial, Slot, Sums
from eqlctl.learn.expression.values import Values
from eqlctl.model.form import SIDES
from eqlctl.model.mechanics import MAX_JOINTS, eliminate
from eqlctl.model.operators import Program

POTENTIAL = Slot("potential", 0)
MECHANICAL_ROLES = ("mass", "potential", "force")


def mass(row: int, column: int) -> Slot:
    return Slot("mass", MAX_JOINTS * min(row, column) + max(row, column))


class Form(ABC):
    """A form needs only `outputs`. Without `seeds` or `effects`, derivatives are taken by differences."""

    has_given_terms = False  # no search may change them, and some may be redundant

    @abstractmethod
    def outputs(self, values: Values) -> list[Any]: ...

    def bounds(self, sums: Sums) -> dict[tuple[int, int], Slot]:
        """(state, side) → the slot whose constant it stops at; side 0 is below."""
        return {(slot.key, SIDES.index(slot.role)): slot for slot in sums if slot.role in SIDES}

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
    """Output k is that of `program` on the variables and each Slot("parameter", ·), plus Slot("numerator", k)."""

    program: Program
    stops: tuple[tuple[tuple[int, int], Slot], ...] = ()  # the parameters that are bounds
    has_given_terms = True

    def bounds(self, sums: Sums) -> dict[tuple[int, int], Slot]:
        return dict(self.stops)

    def outputs(self, values: Values) -> list[Any]:
        parameters = [values.total(slot) for slot in values.sums if slot.role == "parameter"]
        rates = self.program.run(values.table, [*values.variables, *parameters])
        return [rates[slot.key] + values.total(slot) for slot in _numerators(values)]

    def seeds(self, values: Values, outputs: Array) -> dict[Slot, Array]:
        return dict(zip(_numerators(values), np.eye(len(outputs))[..., None]))


def _numerators(values: Values) -> list[Slot]:
    return [slot for slot in values.sums if slot.role == "numerator"]
