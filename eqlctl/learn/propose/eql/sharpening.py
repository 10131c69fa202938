"""Second-order steps on one member's remaining weights.

Adam leaves units that share one job, and constants a little off. Levenberg–Marquardt steps under a concave
penalty merge the former, and steps without it settle the latter.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from eqlctl.arrays import Array
from eqlctl.learn.fit.solver import LevenbergMarquardt
from eqlctl.learn.propose.eql.network import Shape, backward, forward
from eqlctl.learn.propose.eql.training import SMALL_WEIGHT, Sample

MOST_WEIGHTS = 350  # the steps' cost grows with its square
LEAST_DENOMINATOR = 0.01
ERROR_SHARE, FIRST_STRENGTH, PENALTY_ENDS = 0.05, 1e-3, 0.85
BIAS_SHARE = 0.1  # of the penalty: a bias adds no connection
STEADY = 1e-3  # of the mean curvature: it keeps a weight that the data hardly sees from running off


class _Member:
    """Weights, with the loss: mean squared error + Σ price · √|w|."""

    def __init__(self, shape: Shape, weights: Tensor, data: Sample, prices: Tensor) -> None:
        self._shape, self.weights, self._data, self._prices = shape, weights, data, prices
        self._active = weights.nonzero()[:, 0]
        self.error = float(
            (forward(shape.split(weights[None]), data.x, LEAST_DENOMINATOR, shape.kinds).output - data.y)
            .square()
            .mean()
        )
        self.loss = self.error + float(prices @ weights.abs().sqrt())

    def normal_equations(self) -> tuple[Array, Array]:
        shape, (x, y), present = self._shape, self._data, self.weights[self._active].double()
        # One copy of the member for each output gives every output's derivatives in one backward pass.
        layers = shape.split(self.weights.expand(shape.outputs, -1))
        run, (rows, columns) = forward(layers, x, LEAST_DENOMINATOR, shape.kinds), shape.places[:, self._active]
        deltas = torch.cat(backward(layers, run, torch.eye(shape.outputs)[:, :, None]), dim=1).index_select(1, rows)
        jacobian = (
            (deltas * torch.cat([each[0] for each in run.inputs]).index_select(0, columns)).transpose(0, 1).flatten(1)
        )
        ridge = self._prices[self._active] / 4 * present.abs() ** -1.5
        gram = (jacobian @ jacobian.T).double() / y.numel() + ridge.diag()
        gradient = (jacobian @ (y - run.output[0]).flatten()).double() / y.numel() - ridge * present
        return (gram + STEADY**2 * gram.diag().mean() * torch.eye(len(gram))).numpy(), gradient.numpy()

    def moved(self, step: Array, share: float) -> "_Member":
        return _Member(
            self._shape, self.weights.index_add(0, self._active, torch.tensor(step).float()), self._data, self._prices
        )

    def mixed(self, other: "_Member", taken: Any) -> "_Member":
        return other if taken else self


@torch.inference_mode()
def sharpened(shape: Shape, weights: Tensor, data: Sample, steps: int, pruning: float) -> Tensor:
    """Minimise mean squared error + λ Σ √|w|, with λ falling to a share of that error and then to zero."""
    weights = weights.index_fill(0, weights.abs().argsort(descending=True)[MOST_WEIGHTS:], 0)
    shares, solver = torch.where(shape.is_bias(), BIAS_SHARE, 1.0), LevenbergMarquardt(1e-3, factor=5.0)
    member = _Member(shape, weights, data, shares)
    for progress in np.arange(steps) / steps:
        strength = (
            pruning
            * max(min(member.error, 1.0) * ERROR_SHARE, FIRST_STRENGTH ** (1 + progress))
            * (progress <= PENALTY_ENDS)
        )
        member = _Member(shape, torch.nn.functional.hardshrink(member.weights, SMALL_WEIGHT), data, strength * shares)
        member = solver.minimise(member, 1, 0.0, lambda each: bool(each.weights.any()))
    return torch.nn.functional.hardshrink(member.weights, SMALL_WEIGHT)
