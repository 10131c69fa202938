"""Second-order steps on one member's remaining weights.

Adam leaves units that share one job, and constants a little off. Levenberg–Marquardt steps under a concave
penalty merge the former, and steps without it settle the latter.
"""

import numpy as np
import torch
from torch import Tensor

from eqlctl.learn.eql.network import Shape, backward, forward
from eqlctl.learn.eql.training import SMALL_WEIGHT, Sample

MAX_WEIGHTS = 350
_LEAST_DENOMINATOR = 0.01


@torch.inference_mode()
def sharpened(shape: Shape, weights: Tensor, data: Sample, steps: int) -> Tensor:
    """Minimise mean squared error + λ Σ √|w|, with λ falling to a share of that error and then to zero."""
    weights = weights.clone()
    if (weights != 0).sum() > MAX_WEIGHTS:
        weights[weights.abs().argsort(descending=True)[MAX_WEIGHTS:]] = 0
    rows, columns = _places(shape)
    lightness = torch.where(shape.is_bias(), 0.1, 1.0).double()
    damping, error = 1e-3, _error(shape, weights, data)
    for step in range(steps):
        progress = step / steps
        strength = 0.0 if progress > 0.85 else max(min(error, 1.0) * 0.05, 1e-3 * 1e-3**progress)
        weights[weights.abs() < SMALL_WEIGHT] = 0
        active = weights.nonzero()[:, 0]
        gram, gradient, error = _normal_equations(shape, weights, data, rows[active], columns[active])
        present, price = weights[active].double(), strength * lightness[active]
        ridge = price / 4 * present.abs() ** -1.5
        gram, gradient = gram + ridge.diag(), gradient - ridge * present
        for _ in range(5):
            factor, failed = torch.linalg.cholesky_ex(
                gram + (damping * (gram.diag().mean() * 1e-3 + gram.diag())).diag()
            )
            trial = weights.clone()
            trial[active] += torch.cholesky_solve(gradient[:, None], factor)[:, 0].float()
            saved = price @ (present.abs().sqrt() - trial[active].abs().sqrt())
            if not failed and _error(shape, trial, data) < error + saved:
                weights, damping = trial, max(damping / 5, 1e-7)
                break
            damping = min(damping * 6, 1e3)
    return torch.where(weights.abs() < SMALL_WEIGHT, 0.0, weights)


def _places(shape: Shape) -> tuple[Tensor, Tensor]:
    """For each weight, its row among all layers' sums and its column among all layers' inputs."""
    offsets = np.cumsum([(0, 0), *shape.layers], axis=0)
    grids = [np.indices(layer).reshape(2, -1) + offset[:, None] for layer, offset in zip(shape.layers, offsets)]
    rows, columns = torch.tensor(np.hstack(grids))
    return rows, columns


def _error(shape: Shape, weights: Tensor, data: Sample) -> float:
    return float((forward(shape.split(weights[None]), data.x, _LEAST_DENOMINATOR).output - data.y).square().mean())


def _normal_equations(
    shape: Shape, weights: Tensor, data: Sample, rows: Tensor, columns: Tensor
) -> tuple[Tensor, Tensor, float]:
    # One copy of the member for each output gives every output's derivatives in one backward pass.
    layers = shape.split(weights.expand(shape.outputs, -1))
    run = forward(layers, data.x, _LEAST_DENOMINATOR)
    deltas = torch.cat(backward(layers, run, torch.eye(shape.outputs)[:, :, None]), dim=1)
    inputs = torch.cat([layer_inputs[0] for layer_inputs in run.inputs])
    jacobian = (deltas.index_select(1, rows) * inputs.index_select(0, columns)).transpose(0, 1).flatten(1)
    residual = (data.y - run.output[0]).flatten()
    count = len(residual)
    return (
        (jacobian @ jacobian.T).double() / count,
        (jacobian @ residual).double() / count,
        float(residual.square().mean()),
    )
