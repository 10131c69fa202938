"""The rigid chain as a form: its links are constants that are always there, and its forces are holes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from eqlctl.arrays import Array
from eqlctl.learn.expression.forms import CENTRAL_NUDGE, Form
from eqlctl.learn.expression.physical import FIELDS, GAIN, Belief
from eqlctl.learn.expression.spatial import Slopes
from eqlctl.learn.expression.terms import Slot, Sums, Term
from eqlctl.learn.expression.values import Values
from eqlctl.model.chain import accelerations
from eqlctl.model.links import GEOMETRY, Link, Pose
from eqlctl.model.mechanics import eliminate
from eqlctl.model.operators import Program

LINK_OPERATIONS = 200  # that each link adds to a simulation, in the budget's units for one term
BLOCK = 200  # samples whose slopes are worked out at a time, so that they stay in the cache


def link_term(place: int) -> Term:
    """For that place in the vector of a `Belief`."""
    return Slot("link", int(place)), ()


@dataclass(frozen=True)
class RigidChain(Form):
    """Row k reads  (M(q) q̈ + C(q, q̇) + g(q))ₖ = gainₖ · Slot("force", rate),  where that sum holds ±1 times an input.

    The link terms come first among a formula's. Any other state's rate is the sum in Slot("numerator", state).

    Attributes:
        joints: (position, rate) columns, from the base to the tip. usual: as in `Belief`.
        given: in a refit, the forces as a function of the variables and of each Slot("parameter", ·).
    """

    joints: tuple[tuple[int, int], ...]
    slides: tuple[bool, ...]
    usual: Array = field(compare=False)
    given: Program | None = None

    @property
    def has_given_terms(self) -> bool:  # type: ignore[override]
        return self.given is not None

    @property
    def operations(self) -> int:
        return LINK_OPERATIONS * len(self.joints)

    def vector(self, sums: Sums) -> list[Any]:
        return [sums[link_term(place)[0]][()] for place in range(len(self.usual))]

    def rows(self, sums: Sums) -> list[list[Any]]:
        vector = self.vector(sums)
        return [vector[start : start + len(FIELDS)] for start in range(0, len(vector) - 1, len(FIELDS))]

    def belief(self, sums: Sums, terms: Sequence[Term]) -> Belief:
        free = np.array([slot.key for slot, _ in terms if slot.role == "link"], int)
        return Belief(self.usual, np.array(self.vector(sums)), free)

    def is_open(self, slot: Slot) -> bool:
        return super().is_open(slot) and slot.role not in ("link", "parameter")

    def moved(self, column: Callable[[int], int]) -> "RigidChain":
        return replace(self, joints=tuple((column(position), column(rate)) for position, rate in self.joints))

    def outputs(self, values: Values) -> list[Any]:
        rates, gains = [values.variables[rate] for _, rate in self.joints], self._gains(values)
        forces = [gain * force for gain, force in zip(gains, self.forces(values))]
        others = [values.total(slot) for slot in values.sums if slot.role == "numerator"]
        return accelerations(self._pose(values), rates, forces) + others

    def forces(self, values: Values) -> list[Any]:
        """Before the gains."""
        if self.given is None:
            return [values.total(Slot("force", rate)) for _, rate in self.joints]
        parameters = [values.total(slot) for slot in values.sums if slot.role == "parameter"]
        return self.given.run(values.table, [*values.variables, *parameters])

    def by_parameters(self, values: Values) -> dict[Slot, Array]:
        """(joints, n) the slopes of given forces, by differences."""
        slopes = {}
        for slot in (each for each in values.sums if each.role == "parameter"):
            value = values.sums[slot][()]
            step = CENTRAL_NUDGE * (abs(value) or 1.0)
            above, under = (
                np.array(self.forces(Values({**values.sums, slot: {(): value + each}}, values.variables, values.table)))
                for each in (step, -step)
            )
            slopes[slot] = (above - under) / (2 * step)
        return slopes

    def needed(self, values: Values, rates_of_rates: Array) -> Array:
        """(joints, n): what each force's sum would have to be for these accelerations."""
        forces = self._pose(values).forces([values.variables[rate] for _, rate in self.joints], list(rates_of_rates))
        return np.array(forces) / np.array(self._gains(values))[:, None]

    def slopes(self, values: Values, rates_of_rates: Array) -> Array:
        """(link terms, joints, n): those of `needed`."""
        rows, gravity = np.array(self.rows(values.sums)), self.vector(values.sums)[-1]
        positions, rates = (values.variables[list(columns)].T for columns in zip(*self.joints))
        by_gain = -self.needed(values, rates_of_rates).T[..., None, None] * np.eye(len(rows))[..., None]
        found = np.empty((len(positions), len(rows), len(self.usual)))
        for block in (slice(start, start + BLOCK) for start in range(0, len(found), BLOCK)):
            motion = positions[block], rates[block], rates_of_rates.T[block]
            by_links, found[block, :, -1] = Slopes(rows[:, GEOMETRY], self.slides, gravity, *motion).by_links(
                rows, motion[2]
            )
            found[block, :, :-1] = np.concatenate([by_links, by_gain[block]], axis=3).reshape(*by_links.shape[:2], -1)
        return found.T / rows[:, GAIN, None]

    def seeds(self, values: Values, outputs: Array) -> dict[Slot, Array]:
        size, count = len(self.joints), outputs.shape[1]
        masses = np.array([[entry + np.zeros(count) for entry in row] for row in self._pose(values).mass_matrix()])
        yields = np.zeros((count, len(outputs), size))
        yields[:, :size] = np.transpose(
            eliminate(list(masses), list(np.diag(self._gains(values))[..., None]))[0], (2, 0, 1)
        )
        by_links = -(yields @ self.slopes(values, outputs[:size]).T).T
        seeds = {link_term(place)[0]: each for place, each in enumerate(by_links)}
        seeds |= {Slot("force", rate): each for (_, rate), each in zip(self.joints, yields.T)}
        seeds |= {slot: np.einsum("noj,jn->on", yields, each) for slot, each in self.by_parameters(values).items()}
        others = [slot for slot in values.sums if slot.role == "numerator"]
        return seeds | dict(zip(others, np.eye(len(outputs))[size:, :, None]))

    def _gains(self, values: Values) -> list[Any]:
        return [row[GAIN] for row in self.rows(values.sums)]

    def _pose(self, values: Values) -> Pose:
        links, gravity = [Link(*row[:GAIN]) for row in self.rows(values.sums)], self.vector(values.sums)[-1]
        return Pose(links, self.slides, gravity, [values.variables[q] for q, _ in self.joints], values.table)
