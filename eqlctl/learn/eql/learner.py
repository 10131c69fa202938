"""EQL÷ as a source of units and starting formulas for the sparse fit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from eqlctl.arrays import Array
from eqlctl.errors import require_positive
from eqlctl.learn.eql.ensemble import Ensemble
from eqlctl.learn.eql.readout import Reading
from eqlctl.learn.eql.training import Recipe
from eqlctl.learn.fitting import Fit
from eqlctl.learn.formula import Formula, Monomial, Slot, argument, combine, times, units_in, variable
from eqlctl.learn.learner import Lesson, Suggestions
from eqlctl.learn.products import propose_products
from eqlctl.learn.rewrites import distinct_waves
from eqlctl.learn.values import Columns
from eqlctl.learn.vocabulary import Vocabulary


class Round(NamedTuple):
    """A network learns the target or what the formula leaves of it; a stacked one also sees the units found."""

    recipe: Recipe
    on_residual: bool = False
    stacked: bool = False


DYNAMICS_ROUNDS = (
    Round(Recipe(members=16, steps=600, batch=64, strengths=(1e-3, 2e-2))),
    Round(Recipe(members=32, steps=800, batch=64, strengths=(3e-3, 5e-2), screened=4000), on_residual=True),
    Round(Recipe(members=64, steps=1000, batch=64, strengths=(1e-3, 3e-2)), on_residual=True),
    Round(Recipe(depth=2, members=32, steps=1200, batch=64, strengths=(1e-3, 3e-2)), on_residual=True),
)
_SHALLOW = Recipe(depth=1, members=32, steps=1000, batch=64, strengths=(3e-4, 1e-2), screened=20_000, sharpened=4)
_WIDE = replace(_SHALLOW, screened=200_000)
_DEEP = replace(_SHALLOW, depth=2, steps=1500)
TABLE_ROUNDS = (
    Round(_SHALLOW),
    Round(_DEEP),
    Round(_WIDE, stacked=True),
    Round(_WIDE, on_residual=True, stacked=True),
    Round(_DEEP, stacked=True),
    Round(_WIDE, stacked=True),
    Round(_WIDE, on_residual=True, stacked=True),
    Round(replace(_DEEP, depth=3)),
)
LEAST_EXPLAINED = 0.1  # a member that explains less of its target than this has learned nothing
MOST_PAIRS = 16


@dataclass(frozen=True)
class EQL:
    """The EQL÷ identifier. Pass one as `method=` to change its effort.

    Args:
        training: multiplies the number of training steps. At 0 the networks stay untrained.
    """

    training: float = 1.0
    name = "eql"
    lists_terms = True

    def __post_init__(self) -> None:
        if self.training != 0:
            require_positive(training=self.training)

    def rounds(self, is_dynamics: bool) -> int:
        return len(DYNAMICS_ROUNDS) if is_dynamics else 3 * len(TABLE_ROUNDS)

    def propose(self, fit: Fit, vocabulary: Vocabulary) -> Mapping[Slot, Sequence[Monomial]]:
        return propose_products(fit, vocabulary)

    def suggest(self, lesson: Lesson, round_number: int, rng: np.random.Generator) -> Suggestions:
        rounds = DYNAMICS_ROUNDS if lesson.is_dynamics else TABLE_ROUNDS
        recipe, on_residual, stacked = rounds[round_number % len(rounds)]
        recipe = recipe.scaled(self.training)
        order = rng.permutation(len(lesson.target))
        points, target = lesson.points[:, order], _tamed((lesson.residual if on_residual else lesson.target)[order])
        features: list[Monomial] = [(factor,) for factor in lesson.vocabulary.factors]
        known = lesson.core.joined(lesson.best)
        if stacked:
            known, found = _found_features(lesson, known, rng)
            features += found
        if not features or not target.std():
            return Suggestions()
        ensemble = Ensemble(recipe, Columns(known, points).stacked(features), target[None], rng)
        inputs = [
            {feature: 1 / spread, (): -middle / spread}
            for feature, middle, spread in zip(features, ensemble.inputs.middle, ensemble.inputs.spread)
        ]

        origin, offer, ranked, starts = f"EQL÷ unit, round {round_number + 1}", known, [], []
        for member in ensemble.members:
            if member.error > 1 - LEAST_EXPLAINED:
                continue
            reading = Reading(ensemble.layers(member), inputs, known, lesson.vocabulary, points[:, :256], origin)
            for depth, influences in enumerate(ensemble.influences(member)):
                for row in range(recipe.units, 3 * recipe.units):
                    if influences[row] > 0.01 and (unit := reading.wave(depth, row)):
                        size = reading.argument_size(unit)
                        if size <= (2 if lesson.is_dynamics else 8):
                            ranked.append((influences[row] / size**2, unit))
            if not (lesson.is_dynamics or on_residual):
                scale, shift = ensemble.outputs.spread[0], ensemble.outputs.middle[0]
                starts.append(reading.output(lesson.best.outputs[0], scale, shift))
            offer = offer.joined(reading.formula)
        units = [unit for _, unit in sorted(ranked, reverse=True)]
        kept = distinct_waves(units, offer, lesson.best, lesson.vocabulary, points[:, :256])
        return Suggestions(offer.restricted(map(argument, kept)), starts)


def _tamed(target: Array) -> Array:
    """Gross outliers would take all of a squared error's attention."""
    middle = np.median(target)
    reach = 5 * np.quantile(np.abs(target - middle), 0.8)
    return target.clip(middle - reach, middle + reach)


def _found_features(lesson: Lesson, known: Formula, rng: np.random.Generator) -> tuple[Formula, list[Monomial]]:
    """Inputs on which a nested unit is a plain one: the innermost sinusoids found so far, and short products.

    cos(a sin g) first shows as a sinusoid of 2g, so units at half the frequency are among them.
    """
    vocabulary, plain = lesson.vocabulary, [variable(column) for column in lesson.vocabulary.plain]
    used = [factor for formula in (lesson.core, lesson.best) for _, monomial in formula.terms for factor in monomial]
    inner = [f for f in dict.fromkeys(used) if f.kind != "variable" and not units_in(known.sums[argument(f.key)])]
    inner = sorted(inner, key=lambda factor: len(known.sums[argument(factor.key)]) + 2 * rng.random())[:4]
    halves = []
    for unit in units_in([tuple(inner[:2])]):
        half = vocabulary.new_unit()
        known = known.with_unit(half, combine([(0.5, known.sums[argument(unit)])]), known.origins[unit])
        halves += vocabulary.factors_of([half])
    pairs = [times(pair) for pair in combinations_with_replacement([*plain, *inner[:2]], 2)]
    chosen = [pairs[index] for index in rng.permutation(len(pairs))[:MOST_PAIRS]]
    return known, [*((factor,) for factor in [*inner, *halves]), *chosen]
