"""An ensemble trained on data in the user's units."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from eqlctl.arrays import Array
from eqlctl.learn.expression import Monomial, Polynomial
from eqlctl.learn.propose.eql.network import Shape, backward, forward, initial_weights, with_ones
from eqlctl.learn.propose.eql.screening import screened
from eqlctl.learn.propose.eql.sharpening import sharpened
from eqlctl.learn.propose.eql.training import Recipe, Sample, squared_errors, train

SHARPENING_ROWS, RANKING_ROWS, UNLABELLED_ROWS = 600, 2000, 1024
FAR_FROM_ZERO = 1.5  # deviations
WEIGHT_COST = 0.01  # in the logarithm of the error, when members are ranked


@dataclass(frozen=True)
class Scaling:
    """(value - middle) / spread, by row. Only a row far from zero is centred: a shift makes products dense."""

    middle: Array
    spread: Array

    @classmethod
    def of(cls, values: Array) -> "Scaling":
        spread, middle = values.std(axis=1), values.mean(axis=1)
        return cls(np.where(np.abs(middle) > FAR_FROM_ZERO * spread, middle, 0.0), np.where(spread > 0, spread, 1.0))

    def __call__(self, values: Array) -> Array:
        return (values - self.middle[:, None]) / self.spread[:, None]

    def polynomials(self, features: Sequence[Monomial]) -> list[Polynomial]:
        """The scaled rows, given what they were made from."""
        rows = zip(features, self.middle.tolist(), self.spread.tolist())
        return [{feature: 1 / spread, (): -middle / spread} for feature, middle, spread in rows]


class Member(NamedTuple):
    weights: Tensor
    error: float  # mean squared, as a share of the targets' variance


class Ensemble:
    """Attributes:
    members: those that survived training, the best first.
    """

    def __init__(self, recipe: Recipe, features: Array, targets: Array, rng: np.random.Generator) -> None:
        """`features` is (inputs, n) and `targets` (outputs, n), with the rows in random order."""
        self.shape = Shape(len(features), len(targets), recipe.depth, recipe.units, recipe.kinds)
        self.inputs, self.outputs = Scaling.of(features), Scaling.of(targets)
        scaled = self.inputs(features)
        self.data = Sample(with_ones(scaled), torch.tensor(self.outputs(targets), dtype=torch.float32))
        low, high = scaled.min(axis=1, keepdims=True), scaled.max(axis=1, keepdims=True)
        wider = with_ones((low + high) / 2 + (high - low) * rng.uniform(-1, 1, (len(scaled), UNLABELLED_ROWS)))
        weights = initial_weights(self.shape, recipe.members, rng, paired=recipe.paired)
        if recipe.screened:
            weights = screened(self.shape, weights, *self.data, recipe.screened, rng)
        weights = train(self.shape, recipe, weights, self.data, wider, rng)
        self._pruning, rows = recipe.pruning, min(RANKING_ROWS, round(SHARPENING_ROWS / recipe.pruning))
        self._sample = Sample(self.data.x[:, :rows], self.data.y[:, :rows])
        self.members = self._ranked(weights)
        if recipe.sharpened:
            self.members = self.sharpen(self.members[: recipe.sharpened], self._sample, recipe.sharpening_steps)

    def sharpen(self, members: list[Member], data: Sample, steps: int) -> list[Member]:
        results = [sharpened(self.shape, member.weights, data, steps, self._pruning) for member in members]
        return self._ranked(torch.stack(results)) if results else []

    def layers(self, member: Member) -> list[Array]:
        return [layer[0].double().numpy() for layer in self.shape.split(member.weights[None])]

    def influences(self, member: Member) -> list[Array]:
        """For each hidden layer, the RMS change of the outputs with each of its sums."""
        layers = self.shape.split(member.weights[None])
        run = forward(layers, self._sample.x, kinds=self.shape.kinds)
        return [
            delta[0].square().mean(dim=1).sqrt().numpy()
            for delta in backward(layers, run, torch.ones_like(run.output))[:-1]
        ]

    def _ranked(self, weights: Tensor) -> list[Member]:
        errors = squared_errors(self.shape, weights, Sample(*(part[:, :RANKING_ROWS] for part in self.data))).tolist()
        members = [Member(each, error) for each, error in zip(weights, errors) if np.isfinite(error)]
        return sorted(
            members, key=lambda member: np.log(member.error + 1e-8) + WEIGHT_COST * int(member.weights.count_nonzero())
        )
