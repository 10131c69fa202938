"""The network alone, as in the paper: a sweep over depth and λ, and one of its members chosen."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from eqlctl.errors import EqlctlError
from eqlctl.learn.expression import Formula, Slot, argument, variable
from eqlctl.learn.propose.eql.ensemble import Ensemble, Member
from eqlctl.learn.propose.eql.readout import as_formula
from eqlctl.learn.propose.eql.training import Recipe, Sample
from eqlctl.regress.equations import Option, Split

RECIPE = Recipe(members=32, steps=1500, batch=64, strengths=(3e-4, 1e-2), sharpened=8, sharpening_steps=100)
FINAL_ROWS, FINAL_STEPS, LEAST_SHARPENING = 5000, 20, 8
CONNECTED = 1e-3  # a unit's least influence on the outputs
MOST_WRITTEN = 20_000  # operations in a network's equations, written out


def network_alone(
    data: Split, depths: Sequence[int], budget: float, rng: np.random.Generator
) -> tuple[Option, list[Option]]:
    """The chosen member, and the others."""
    found = []
    for depth in depths:
        steps, sharpening = RECIPE.steps * depth * budget, RECIPE.sharpening_steps * min(budget, 1)
        recipe = RECIPE._replace(
            depth=depth, steps=max(1, round(steps)), sharpening_steps=max(LEAST_SHARPENING, round(sharpening))
        )
        ensemble = Ensemble(recipe, data.training.points, data.training.targets, rng)
        found += [(_option(ensemble, member), ensemble, member) for member in ensemble.members]
    found = [entry for entry in found if _written_size(entry[0].formula) < MOST_WRITTEN]
    if not (options := [option for option, _, _ in found]):
        raise EqlctlError("no network became sparse enough to write down; raise the budget")
    chosen = data.select(options)
    ensemble, member = next(entry[1:] for entry in found if entry[0] is chosen)
    final = ensemble.sharpen([member], Sample(*(part[:, :FINAL_ROWS] for part in ensemble.data)), FINAL_STEPS)
    return _option(ensemble, final[0]) if final else chosen, [each for each in options if each is not chosen]


def _option(ensemble: Ensemble, member: Member) -> Option:
    inputs = ensemble.inputs.polynomials([(variable(column),) for column in range(ensemble.shape.inputs)])
    connected = sum(int((each[: 4 * ensemble.shape.units] > CONNECTED).sum()) for each in ensemble.influences(member))
    return Option(as_formula(ensemble.layers(member), inputs, ensemble.outputs), connected)


def _written_size(formula: Formula) -> int:
    @cache
    def size(slot: Slot) -> int:
        return sum(1 + sum(1 if f.kind == "variable" else size(argument(f.key)) for f in m) for m in formula.sums[slot])

    return sum(map(size, formula.outer_slots))
