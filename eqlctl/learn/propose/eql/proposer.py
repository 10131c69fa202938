"""EQL÷ as a source of units and starting formulas for the sparse fit."""

from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from eqlctl.arrays import Array
from eqlctl.errors import require_positive
from eqlctl.learn.expression import (
    Columns,
    Factor,
    Formula,
    Monomial,
    Polynomial,
    Slot,
    Vocabulary,
    argument,
    times,
    variable,
)
from eqlctl.learn.expression.terms import combine, multiply, units_in
from eqlctl.learn.fit.problem import Fit
from eqlctl.learn.propose.eql.ensemble import Ensemble
from eqlctl.learn.propose.eql.network import WIDE_KINDS
from eqlctl.learn.propose.eql.readout import Reading
from eqlctl.learn.propose.eql.training import Recipe
from eqlctl.learn.propose.library import SAMPLE, distinct_units, propose_products
from eqlctl.learn.propose.protocol import Proposal, Request, Terms


class Round(NamedTuple):
    """A network learns the target or what the formula leaves of it; a stacked one also sees the units found."""

    recipe: Recipe
    on_residual: bool = False
    stacked: bool = False


_SHARP = Recipe(members=16, steps=1000, batch=64, strengths=(1e-3, 1e-2), sharpened=3)
DYNAMICS_ROUNDS = (
    Round(Recipe(members=16, steps=600, batch=64, strengths=(1e-3, 2e-2))),
    Round(Recipe(members=32, steps=800, batch=64, strengths=(3e-3, 5e-2), screened=4000), on_residual=True),
    Round(Recipe(members=64, steps=1000, batch=64, strengths=(1e-3, 3e-2)), on_residual=True),
    Round(_SHARP._replace(depth=2, kinds=(), units=6)),  # products and division alone
    Round(_SHARP._replace(kinds=WIDE_KINDS, units=3)),
)
_SHALLOW = Recipe(depth=1, members=32, steps=1000, batch=64, strengths=(3e-4, 1e-2), screened=20_000, sharpened=4)
_WIDE = _SHALLOW._replace(screened=200_000)
_DEEP = _SHALLOW._replace(depth=2, steps=1500)
TABLE_ROUNDS = (
    Round(_SHALLOW),
    Round(_DEEP),
    Round(_WIDE, stacked=True),
    Round(_WIDE, on_residual=True, stacked=True),
    Round(_DEEP, stacked=True),
    Round(_WIDE, stacked=True),
    Round(_WIDE, on_residual=True, stacked=True),
    Round(_DEEP._replace(depth=3)),
)
LEAST_EXPLAINED = 0.1  # a member that explains less of its target than this has learned nothing
LEAST_INFLUENCE = 0.01  # of a unit on the output
MOST_DYNAMIC_TERMS, MOST_TABLE_TERMS = 2, 8  # in an argument; along trajectories, longer ones are mostly stand-ins
MOST_PAIRS, MOST_INNER = 16, 4  # extra inputs of a stacked network
OUTLIER = 5.0  # times the distance from the median that four in five stay within


@dataclass(frozen=True)
class EQL:
    """The EQL÷ identifier. Pass one as `method=` to change its effort.

    Args:
        training: multiplies the number of training steps. At 0 the networks stay untrained.

    Examples:
        >>> eqlctl.identify(trials, method=eqlctl.EQL(training=2)).record.method
        'eql'
    """

    training: float = 1.0
    name, source = "eql", "network"
    lists_terms = True

    def __post_init__(self) -> None:
        if self.training != 0:
            require_positive(training=self.training)

    def rounds(self, is_dynamics: bool) -> int:
        return len(DYNAMICS_ROUNDS) if is_dynamics else 3 * len(TABLE_ROUNDS)

    def propose_terms(self, fit: Fit, vocabulary: Vocabulary) -> Terms:
        return propose_products(fit, vocabulary)

    def propose_units(self, request: Request, round_number: int, rng: np.random.Generator) -> Proposal:
        rounds = DYNAMICS_ROUNDS if request.is_dynamics else TABLE_ROUNDS
        recipe, on_residual, stacked = rounds[round_number % len(rounds)]
        recipe = recipe.scaled(self.training)
        order = rng.permutation(len(request.target))
        points, target = request.points[:, order], clipped((request.residual if on_residual else request.target)[order])
        features: list[Monomial] = [(factor,) for factor in request.vocabulary.factors]
        known = request.sparse.joined(request.best)
        if stacked:
            known, more = _found_features(request, known, rng)
            features += more
        if not features or not target.std():
            return Proposal()
        ensemble = Ensemble(recipe, Columns(known, points).stacked(features), target[None], rng)
        request.budget.spend(recipe.work)
        inputs = ensemble.inputs.polynomials(features)
        origin, found, ranked, starts = f"EQL÷ unit, round {round_number + 1}", known, [], []
        for member in ensemble.members:
            if member.error > 1 - LEAST_EXPLAINED:
                continue
            reading = Reading(
                ensemble.shape, ensemble.layers(member), inputs, known, request.vocabulary, points[:, :SAMPLE], origin
            )
            for depth, influences in enumerate(ensemble.influences(member)):
                for row in range(recipe.units, ensemble.shape.width - recipe.units):
                    if influences[row] > LEAST_INFLUENCE and (unit := reading.unit_at(depth, row)):
                        size = reading.argument_size(unit)
                        if size <= (MOST_DYNAMIC_TERMS if request.is_dynamics else MOST_TABLE_TERMS):
                            ranked.append((influences[row] / size**2, unit))
            if recipe.sharpened and not on_residual:
                scale, shift = ensemble.outputs.spread[0], ensemble.outputs.middle[0]
                start = reading.output(request.best.outputs[0], scale, shift)
                starts.append(_in_the_language(start, request.vocabulary) if request.is_dynamics else start)
            found = found.joined(reading.formula)
        units = [unit for _, unit in sorted(ranked, reverse=True)]
        return Proposal(distinct_units(units, found, request.best, request.vocabulary, points), starts)


@dataclass(frozen=True)
class Network(EQL):
    """`method="network"`: no search for terms."""

    name = "network"


def _in_the_language(formula: Formula, vocabulary: Vocabulary) -> Formula:
    """With each angle's sin² written as 1 - cos², and without the terms that a search could not hold."""

    def reduced(monomial: Monomial) -> Polynomial:
        for sin, cos in ((Factor("sin", angle), Factor("cos", angle)) for angle in vocabulary.angles):
            if monomial.count(sin) > 1:
                place = monomial.index(sin)
                rest = reduced(monomial[:place] + monomial[place + 2 :])
                return multiply(rest, {(): 1.0, (cos, cos): -1.0})
        return {monomial: 1.0}

    def is_allowed(slot: Slot, monomial: Monomial) -> bool:
        inner = [(argument(unit), m) for unit in units_in([monomial]) for m in formula.sums[argument(unit)]]
        return all(vocabulary.allows(*term) for term in [(slot, monomial), *inner])

    sums = dict(formula.sums)
    for slot in formula.outer_slots:
        terms = combine((constant, reduced(monomial)) for monomial, constant in sums[slot].items())
        sums[slot] = {monomial: constant for monomial, constant in terms.items() if is_allowed(slot, monomial)}
    return vocabulary.bare(replace(formula, sums=sums))


def clipped(target: Array) -> Array:
    """Gross outliers would take all of a squared error's attention."""
    gaps = np.abs(target - (middle := np.median(target)))
    reach = OUTLIER * max(np.quantile(gaps, 0.8), gaps.mean())  # the quantile is 0 for a target that is mostly flat
    return target.clip(middle - reach, middle + reach)


def _found_features(request: Request, known: Formula, rng: np.random.Generator) -> tuple[Formula, list[Monomial]]:
    """Inputs on which a nested unit is a plain one: the innermost sinusoids found so far, and short products.

    cos(a sin g) first shows as a sinusoid of 2g, so units at half the frequency are among them.
    """
    vocabulary, plain = request.vocabulary, [variable(column) for column in request.vocabulary.plain]
    used = [
        factor for formula in (request.sparse, request.best) for _, monomial in formula.terms for factor in monomial
    ]
    inner = [f for f in dict.fromkeys(used) if f.kind != "variable" and not units_in(known.sums[argument(f.key)])]
    inner = sorted(inner, key=lambda factor: len(known.sums[argument(factor.key)]) + 2 * rng.random())[:MOST_INNER]
    halves = []
    for unit in units_in([tuple(inner[:2])]):
        half = vocabulary.new_unit()
        known = known.with_unit(half, combine([(0.5, known.sums[argument(unit)])]), known.origins[unit])
        halves += vocabulary.factors_of([half])
    pairs = [times(pair) for pair in combinations_with_replacement([*plain, *inner[:2]], 2)]
    chosen = [pairs[index] for index in rng.permutation(len(pairs))[:MOST_PAIRS]]
    return known, [*((factor,) for factor in [*inner, *halves]), *chosen]
