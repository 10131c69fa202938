"""The network alone, as in the paper: a sweep over depth and λ, and one of its members chosen."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from eqlctl.errors import EqlctlError
from eqlctl.learn.expression import Formula, Slot, argument, variable
from eqlctl.learn.propose.eql.ensemble import Ensemble, Member
from eqlctl.learn.propose.eql.readout import as_formula
from eqlctl.learn.propose.eql.training import PAPER_RECIPE, Recipe, Sample
from eqlctl.regress.equations import Option, Split

OWN_RECIPE = PAPER_RECIPE._replace(members=48, units=5, strengths=(1e-4, 2e-3), sharpened=12, pruning=0.2, paired=True)
OWN_ENSEMBLES = 2
FINAL_ROWS, FINAL_STEPS, LEAST_SHARPENING = 5000, 20, 8
SIMPLE = 3  # units
MOST_WRITTEN = 20_000  # operations in a network's equations, written out


def network_alone(
    data: Split, depths: Sequence[int], budget: float, rng: np.random.Generator
) -> list[tuple[Option, list[Option]]]:
    """For each output, the chosen member and the others, as formulas of that output alone."""

    def trained(recipe: Recipe, depth: int, rows: slice) -> list[_Entry]:
        steps, sharpening = recipe.steps * depth * budget, recipe.sharpening_steps * min(budget, 1)
        recipe = recipe._replace(
            depth=depth, steps=max(1, round(steps)), sharpening_steps=max(LEAST_SHARPENING, round(sharpening))
        )
        ensemble = Ensemble(recipe, data.training.points, data.training.targets[rows], rng)
        return [_Entry(ensemble, member, rows.start) for member in ensemble.members]

    shared, results = [entry for depth in depths for entry in trained(PAPER_RECIPE, depth, slice(0, None))], []
    for row in range(len(data.training.targets)):
        own = data.output(row)
        chosen, entry, others = _chosen(own, shared, row)
        # The outputs of one network share its units and its penalty, which an output that is not simple pays for.
        if 2 in depths and chosen.size > SIMPLE:
            more = [each for _ in range(OWN_ENSEMBLES) for each in trained(OWN_RECIPE, 2, slice(row, row + 1))]
            chosen, entry, others = _chosen(own, [*shared, *more], row)
        sample = Sample(*(part[:, :FINAL_ROWS] for part in entry.ensemble.data))
        final = [
            entry._replace(member=each).option(row)
            for each in entry.ensemble.sharpen([entry.member], sample, FINAL_STEPS)
        ]
        results.append((own.select([chosen, *final]) if own.extrapolation else (*final, chosen)[0], others))
    return results


class _Entry(NamedTuple):
    """A member whose first output is that row of the targets."""

    ensemble: Ensemble
    member: Member
    first_row: int

    def option(self, row: int) -> Option:
        """Its size is the number of connected units."""
        inputs = self.ensemble.inputs.polynomials([(variable(column),) for column in range(self.ensemble.shape.inputs)])
        whole = as_formula(self.ensemble.layers(self.member), inputs, self.ensemble.outputs)
        outer = {Slot(role, 0): whole.sums[Slot(role, row - self.first_row)] for role in ("numerator", "denominator")}
        formula = Formula({argument(unit): whole.sums[argument(unit)] for unit in whole.units} | outer).restricted(
            outer
        )
        return Option(formula, len(formula.live_units))


def _chosen(data: Split, entries: list[_Entry], row: int) -> tuple[Option, _Entry, list[Option]]:
    found = [
        (option, entry) for entry in entries if _written_size((option := entry.option(row)).formula) < MOST_WRITTEN
    ]
    if not found:
        raise EqlctlError("no network became sparse enough to write down; raise the budget")
    chosen = data.select([option for option, _ in found])
    return chosen, next(entry for option, entry in found if option is chosen), [o for o, _ in found if o is not chosen]


def _written_size(formula: Formula) -> int:
    @cache
    def size(slot: Slot) -> int:
        return sum(1 + sum(1 if f.kind == "variable" else size(argument(f.key)) for f in m) for m in formula.sums[slot])

    return sum(map(size, formula.outer_slots))
