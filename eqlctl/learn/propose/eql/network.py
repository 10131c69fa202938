"""Many EQL÷ networks as one tensor.

A hidden layer maps its inputs linearly to z, then gives `units` each of z, of each kind's function of z, and of z·z'.
The paper's kinds are sin and cos. The output
is a/b for two linear maps a and b where b > θ, and 0 elsewhere. Networks this small are bound by per-call
overhead, so the backward pass is written out and every member shares each call.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from eqlctl.model.factors import KINDS
from eqlctl.model.operators import operations

PAPER_KINDS = ("sin", "cos")
WIDE_KINDS = (*PAPER_KINDS, "tanh", "logistic", "exp", "abs")  # those that have a slope everywhere and no shape to fit
TEST_THRESHOLD = 1e-4
HIDDEN_GAIN, OUTPUT_GAIN, FIRST_DENOMINATOR = 0.7, 0.3, 1.5  # products stay tame, and no pole is near, at the start
FIRST_REACHES, DEEP_REACHES = (1.5, 2.5, 4.0, 8.0), (1.0, 2.0, 4.0)  # radians for each deviation of an input
PAIRED_REACH = 0.5, 1.8
FAINT = 0.1  # of their usual size: weights that start out of the way


@dataclass(frozen=True)
class Shape:
    inputs: int
    outputs: int
    depth: int
    units: int = 10
    kinds: tuple[str, ...] = PAPER_KINDS

    @property
    def width(self) -> int:
        """The outputs of a hidden layer."""
        return (len(self.kinds) + 2) * self.units

    def kind_of(self, row: int) -> str:
        """What a hidden layer's output is of the sum on the same row."""
        return ("bracket", *self.kinds, "product")[row // self.units]

    @cached_property
    def layers(self) -> list[tuple[int, int]]:
        """(rows, columns) of each weight matrix. The last column is the bias."""
        widths = [self.inputs] + [self.width] * self.depth
        return list(zip([self.width + self.units] * self.depth + [2 * self.outputs], [width + 1 for width in widths]))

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

    kinds: tuple[str, ...]
    inputs: list[Tensor]  # of each layer, with a last row of ones
    sums: list[Tensor]  # z of each hidden layer
    denominator: Tensor
    inverse: Tensor  # 1/b where b > θ, else 0
    output: Tensor


def forward(
    layers: list[Tensor], x: Tensor, threshold: float = TEST_THRESHOLD, kinds: tuple[str, ...] = PAPER_KINDS
) -> Pass:
    """`x` is (inputs + 1, samples), with a last row of ones."""
    inputs, sums = [x.expand(len(layers[0]), -1, -1)], []
    for layer in layers[:-1]:
        sums.append(torch.bmm(layer, inputs[-1]))
        same, *arguments, left, right = sums[-1].chunk(len(kinds) + 3, dim=1)
        bent = [KINDS[kind].value(operations("torch"), z) for kind, z in zip(kinds, arguments)]
        inputs.append(torch.cat([same, *bent, left * right, inputs[0][:, -1:]], dim=1))
    numerator, denominator = torch.bmm(layers[-1], inputs[-1]).chunk(2, dim=1)
    inverse = torch.where(denominator > threshold, denominator.reciprocal(), 0.0)
    return Pass(kinds, inputs, sums, denominator, inverse, numerator * inverse)


def backward(layers: list[Tensor], run: Pass, by_output: Tensor, by_denominator: Tensor | float = 0.0) -> list[Tensor]:
    """The loss's derivative by each layer's z, sample by sample, given that by the outputs and denominators."""
    by_numerator = by_output * run.inverse
    deltas = [torch.cat([by_numerator, by_denominator - by_numerator * run.output], dim=1)]
    for layer, sums in zip(layers[:0:-1], run.sums[::-1]):
        same, *by_bent, product = torch.bmm(layer[:, :, :-1].mT, deltas[0]).chunk(len(run.kinds) + 2, dim=1)
        _, *arguments, left, right = sums.chunk(len(run.kinds) + 3, dim=1)
        bent = [
            KINDS[kind].slope(operations("torch"), z).mul_(by) for kind, z, by in zip(run.kinds, arguments, by_bent)
        ]
        deltas.insert(0, torch.cat([same, *bent, product * right, product * left], dim=1))
    return deltas


def with_ones(points: np.ndarray) -> Tensor:
    return torch.tensor(np.vstack([points, np.ones(points.shape[1])]), dtype=torch.float32)


def initial_weights(shape: Shape, members: int, rng: np.random.Generator, *, paired: bool = False) -> Tensor:
    """Random weights for inputs of unit deviation.

    Gradients find a frequency only from nearby. So most sin and cos units start on one or two inputs, and
    members differ in how high those frequencies reach. If `paired`, each of the first layer's sines starts slow, on one
    input, and beside its cosine, as an angle would give them.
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
        elif paired and not index:
            inputs = np.eye(columns)[
                (rng.integers(shape.inputs, size=(members, 1)) + range(shape.units)) % shape.inputs
            ]
            weights[:, shape.units : 3 * shape.units] = np.tile(
                inputs * rng.uniform(*PAIRED_REACH, (members, shape.units, 1)), (1, 2, 1)
            )
        elif shape.kinds:
            waves = weights[:, shape.units : 3 * shape.units]
            reach = rng.choice(DEEP_REACHES if index else FIRST_REACHES, (members, 1, 1))
            ranks = rng.random((members, 2 * shape.units, columns - 1)).argsort(axis=2)
            chosen = ranks < rng.choice([1, 1, 1, 2], (members, 2 * shape.units, 1))
            waves[..., :-1] = np.where(chosen, reach * rng.uniform(-1, 1, chosen.shape), FAINT * waves[..., :-1])
        layers.append(weights.reshape(members, -1))
    return torch.tensor(np.hstack(layers), dtype=torch.float32)
