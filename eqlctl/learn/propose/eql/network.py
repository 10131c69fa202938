"""Many EQL÷ networks as one tensor.

A hidden layer maps its inputs linearly to z, then gives `units` each of z, sin z, cos z and z·z'. The output
is a/b for two linear maps a and b where b > θ, and 0 elsewhere. Networks this small are bound by per-call
overhead, so the backward pass is written out and every member shares each call.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

TEST_THRESHOLD = 1e-4
HIDDEN_GAIN, OUTPUT_GAIN, FIRST_DENOMINATOR = 0.7, 0.3, 1.5  # products stay tame, and no pole is near, at the start
FIRST_REACHES, DEEP_REACHES = (1.5, 2.5, 4.0, 8.0), (1.0, 2.0, 4.0)  # radians for each deviation of an input
FAINT = 0.1  # of their usual size: weights that start out of the way


@dataclass(frozen=True)
class Shape:
    inputs: int
    outputs: int
    depth: int
    units: int = 10

    @cached_property
    def layers(self) -> list[tuple[int, int]]:
        """(rows, columns) of each weight matrix. The last column is the bias."""
        widths = [self.inputs] + [4 * self.units] * self.depth
        return list(zip([5 * self.units] * self.depth + [2 * self.outputs], [width + 1 for width in widths]))

    @cached_property
    def size(self) -> int:
        return sum(rows * columns for rows, columns in self.layers)

    def split(self, weights: Tensor) -> list[Tensor]:
        """(members, size) → a view (members, rows, columns) of each layer."""
        parts = weights.split([rows * columns for rows, columns in self.layers], dim=1)
        return [part.unflatten(1, layer) for part, layer in zip(parts, self.layers)]

    @cached_property
    def places(self) -> Tensor:
        """(2, size): for each weight, its row among all layers' sums and its column among all layers' inputs."""
        offsets = np.cumsum([(0, 0), *self.layers], axis=0)[..., None]
        return torch.tensor(
            np.hstack([np.indices(layer).reshape(2, -1) + at for layer, at in zip(self.layers, offsets)])
        )

    def is_bias(self) -> Tensor:
        mask = torch.zeros(1, self.size, dtype=torch.bool)
        for layer in self.split(mask):
            layer[:, :, -1] = True
        return mask[0]


class Pass(NamedTuple):
    """A forward pass. Every tensor is (members, ·, samples)."""

    inputs: list[Tensor]  # of each layer, with a last row of ones
    sums: list[Tensor]  # z of each hidden layer
    denominator: Tensor
    inverse: Tensor  # 1/b where b > θ, else 0
    output: Tensor


def forward(layers: list[Tensor], x: Tensor, threshold: float = TEST_THRESHOLD) -> Pass:
    """`x` is (inputs + 1, samples), with a last row of ones."""
    inputs, sums = [x.expand(len(layers[0]), -1, -1)], []
    for layer in layers[:-1]:
        sums.append(torch.bmm(layer, inputs[-1]))
        same, sine, cosine, left, right = sums[-1].chunk(5, dim=1)
        inputs.append(torch.cat([same, sine.sin(), cosine.cos(), left * right, inputs[0][:, -1:]], dim=1))
    numerator, denominator = torch.bmm(layers[-1], inputs[-1]).chunk(2, dim=1)
    inverse = torch.where(denominator > threshold, denominator.reciprocal(), 0.0)
    return Pass(inputs, sums, denominator, inverse, numerator * inverse)


def backward(layers: list[Tensor], run: Pass, by_output: Tensor, by_denominator: Tensor | float = 0.0) -> list[Tensor]:
    """The loss's derivative by each layer's z, sample by sample, given that by the outputs and denominators."""
    by_numerator = by_output * run.inverse
    deltas = [torch.cat([by_numerator, by_denominator - by_numerator * run.output], dim=1)]
    for layer, sums in zip(layers[:0:-1], run.sums[::-1]):
        same, sine, cosine, product = torch.bmm(layer[:, :, :-1].mT, deltas[0]).chunk(4, dim=1)
        _, sine_sum, cosine_sum, left, right = sums.chunk(5, dim=1)
        parts = [same, sine_sum.cos().mul_(sine), cosine_sum.sin().mul_(cosine).neg_(), product * right, product * left]
        deltas.insert(0, torch.cat(parts, dim=1))
    return deltas


def with_ones(points: np.ndarray) -> Tensor:
    return torch.tensor(np.vstack([points, np.ones(points.shape[1])]), dtype=torch.float32)


def initial_weights(shape: Shape, members: int, rng: np.random.Generator) -> Tensor:
    """Random weights for inputs of unit deviation.

    Gradients find a frequency only from nearby. So most sin and cos units start on one or two inputs, and
    members differ in how high those frequencies reach.
    """
    layers = []
    for index, (rows, columns) in enumerate(shape.layers):
        is_output = index == shape.depth
        weights = rng.normal(
            0, (OUTPUT_GAIN if is_output else HIDDEN_GAIN) / np.sqrt(columns), (members, rows, columns)
        )
        if is_output:
            weights[:, shape.outputs :] *= FAINT
            weights[:, shape.outputs :, -1] = FIRST_DENOMINATOR
        else:
            waves = weights[:, shape.units : 3 * shape.units]
            reach = rng.choice(DEEP_REACHES if index else FIRST_REACHES, (members, 1, 1))
            ranks = rng.random((members, 2 * shape.units, columns - 1)).argsort(axis=2)
            chosen = ranks < rng.choice([1, 1, 1, 2], (members, 2 * shape.units, 1))
            waves[..., :-1] = np.where(chosen, reach * rng.uniform(-1, 1, chosen.shape), FAINT * waves[..., :-1])
        layers.append(weights.reshape(members, -1))
    return torch.tensor(np.hstack(layers), dtype=torch.float32)
