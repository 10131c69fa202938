"""EQL÷ as a source of units and starting formulas for the sparse fit."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from eqlctl.arrays import Array
from eqlctl.errors import require_positive
from eqlctl.learn.eql.network import Shape, backward, forward, with_ones
from eqlctl.learn.eql.readout import Reading, matrices
from eqlctl.learn.eql.training import Recipe, Sample, as_sample, squared_errors, train
from eqlctl.learn.fitting import Fit
from eqlctl.learn.formula import Formula, Monomial, Polynomial, Slot, Vocabulary, argument
from eqlctl.learn.learner import Lesson, Suggestions
from eqlctl.learn.products import propose_products
from eqlctl.learn.rewrites import alignment
from eqlctl.learn.values import Columns


class Round(NamedTuple):
    recipe: Recipe
    on_residual: bool


DYNAMICS_ROUNDS = (
    Round(Recipe(members=16, steps=600, batch=64, strengths=(1e-3, 2e-2)), on_residual=False),
    Round(Recipe(members=32, steps=800, batch=64, strengths=(3e-3, 5e-2)), on_residual=True),
    Round(Recipe(members=64, steps=1000, batch=64, strengths=(1e-3, 3e-2)), on_residual=True),
    Round(Recipe(depth=2, members=32, steps=1200, batch=64, strengths=(1e-3, 3e-2)), on_residual=True),
)
LEAST_EXPLAINED = 0.1  # a member that explains less of its target than this has learned nothing
LEAST_TURN = 0.6  # radians, RMS: over less, products of the inputs do as well
MOST_UNITS = 8


@dataclass(frozen=True)
class EQL:
    """The EQL÷ identifier. Pass one as `method=` to change its effort.

    Args:
        training: multiplies the number of gradient steps. At 0 the networks stay untrained.
    """

    training: float = 1.0
    name = "eql"

    def __post_init__(self) -> None:
        if self.training != 0:
            require_positive(training=self.training)

    def rounds(self, is_dynamics: bool) -> int:
        return len(DYNAMICS_ROUNDS)

    def propose(self, fit: Fit, vocabulary: Vocabulary) -> Mapping[Slot, Sequence[Monomial]]:
        return propose_products(fit, vocabulary)

    def suggest(self, lesson: Lesson, round_number: int, rng: np.random.Generator) -> Suggestions:
        recipe, on_residual = DYNAMICS_ROUNDS[round_number]
        recipe = replace(recipe, steps=round(recipe.steps * self.training))
        target = lesson.residual if on_residual else lesson.target
        order = rng.permutation(len(target))
        points, target = lesson.points[:, order], _tamed(target[order])
        features = [(factor,) for factor in lesson.vocabulary.factors]
        if not features or not target.std():
            return Suggestions()
        inputs, scaled = _standardised(features, Columns(lesson.best, points))
        data = as_sample(scaled, target[None] / target.std())
        shape = Shape(len(inputs), 1, recipe.depth, recipe.units)
        weights = train(shape, recipe, data, wider_range(scaled, rng), rng)
        errors = squared_errors(shape, weights, data)
        origin = f"EQL÷ unit, round {round_number + 1}"
        members = [
            (Reading(matrices(shape, weights[m]), inputs, lesson.best, lesson.vocabulary, points[:, :256], origin), m)
            for m in errors.argsort().tolist()
            if errors[m] < 1 - LEAST_EXPLAINED
        ]
        ranked = [
            (influence / reading.argument_size(unit) ** 2, reading, unit)
            for reading, member in members
            for influence, unit in _waves(shape, weights[member], data, reading)
            if reading.argument_size(unit) <= 2
        ]
        return Suggestions(_distinct(ranked, lesson, points[:, :256]))


def wider_range(scaled: Array, rng: np.random.Generator) -> Tensor:
    """Unlabelled points from a box twice as wide as the data's."""
    low, high = scaled.min(axis=1, keepdims=True), scaled.max(axis=1, keepdims=True)
    return with_ones((low + high) / 2 + (high - low) * rng.uniform(-1, 1, (len(scaled), 1024)))


def _tamed(target: Array) -> Array:
    """Gross outliers would take all of a squared error's attention."""
    middle = np.median(target)
    reach = 5 * np.quantile(np.abs(target - middle), 0.8)
    return target.clip(middle - reach, middle + reach)


def _standardised(features: list[Monomial], columns: Columns) -> tuple[list[Polynomial], Array]:
    """Features of unit deviation. Only one far from zero is centred, since a shift makes products dense."""
    values = columns.stacked(features)
    spread, middle = values.std(axis=1) + 1e-300, values.mean(axis=1)
    middle = np.where(np.abs(middle) > 1.5 * spread, middle, 0.0)
    inputs = [
        {m: 1 / s, (): -c / s} if c else {m: 1 / s} for m, s, c in zip(features, spread.tolist(), middle.tolist())
    ]
    return inputs, (values - middle[:, None]) / spread[:, None]


def _waves(shape: Shape, weights: Tensor, data: Sample, reading: Reading) -> Iterator[tuple[float, int]]:
    """The surviving sin and cos units, with how much the output moves with each one's argument."""
    layers = shape.split(weights[None])
    run = forward(layers, data.x[:, :512])
    for depth, delta in enumerate(backward(layers, run, torch.ones_like(run.output))[:-1]):
        influence = delta[0].square().mean(dim=1).sqrt()
        for row in range(shape.units, 3 * shape.units):
            if influence[row] > 0.01 and (unit := reading.wave(depth, row)):
                yield float(influence[row]), unit


def _distinct(ranked: list[tuple[float, Reading, int]], lesson: Lesson, points: Array) -> Formula:
    """The most influential units, without repeats of each other or of those already in use."""
    offer = Formula()
    taken = [unit for unit in lesson.best.live_units if lesson.vocabulary.is_wave(unit)]
    room = len(taken) + MOST_UNITS
    for _, reading, unit in sorted(ranked, key=lambda entry: -entry[0]):
        wider = offer.joined(reading.formula.restricted([argument(unit)]))
        columns = Columns(wider.joined(lesson.best), points)
        turns = columns.total(argument(unit)).std() > LEAST_TURN
        if turns and len(taken) < room and not any(alignment(columns, unit, other) for other in taken):
            offer = wider
            taken.append(unit)
    return offer
