"""Training an ensemble in the paper's three phases: free, under L1, and with small weights held at zero."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from eqlctl.learn.propose.eql.network import PAPER_KINDS, Shape, backward, forward

L1_BEGINS, L1_ENDS = 0.25, 0.95
SMALL_WEIGHT = 1e-3
LEARNING_RATE = 0.02  # twenty times the paper's, for a run that is far shorter
EPOCHS_PER_LAYER = 10_000  # the paper's run, to which the threshold schedule is stretched
PENALTY_EVERY = 50
OUTPUT_BOUND = 10.0
_CULL_AT, _LEAST_CULLED, _CULL_ROWS = (0.2, 0.5), 8, 512  # the worse half of the members is dropped at these points
_MEAN_RATE, _SQUARE_RATE, _EPSILON = 0.1, 0.01, 1e-4  # Adam's, with a short memory for a short run
_STEEPEST = 4.0  # the error's gradient is clipped against near-poles
_PROGRESS, _RATE_SHARES = (0, 0.045, 0.62, 1), (0.1, 1, 1, 0.05)  # the learning rate warms up, holds and falls
STEP_WORK = 10_000  # of one layer of one member


class Recipe(NamedTuple):
    """How one ensemble is trained. Members take L1 strengths spread evenly in log between the two given."""

    depth: int = 1
    members: int = 32
    steps: int = 1500
    batch: int = 96
    strengths: tuple[float, float] = (1e-4, 1e-2)
    units: int = 10
    kinds: tuple[str, ...] = PAPER_KINDS
    screened: int = 0  # how many random arguments are tried as starts for sinusoids
    sharpened: int = 0  # how many of the best members go on to second-order steps
    sharpening_steps: int = 50
    pruning: float = 1.0  # multiplies their penalty; with less, more rows are used, so that faint terms stay
    paired: bool = False  # see `initial_weights`

    @property
    def work(self) -> int:
        return STEP_WORK * self.steps * self.members * self.depth

    def scaled(self, share: float) -> "Recipe":
        """The same recipe with this share of every kind of step."""
        counts: dict[str, Any] = {
            name: round(share * getattr(self, name)) for name in ("steps", "screened", "sharpening_steps")
        }
        return self._replace(**counts)


PAPER_RECIPE = Recipe(batch=64, strengths=(3e-4, 1e-2), sharpened=8, sharpening_steps=100)  # for the network alone


class Sample(NamedTuple):
    """Scaled data: x is (inputs + 1, n) with a last row of ones, and y is (outputs, n)."""

    x: Tensor
    y: Tensor


def squared_errors(shape: Shape, weights: Tensor, data: Sample) -> Tensor:
    """(members,), and infinite for a member that has gone NaN."""
    errors = (forward(shape.split(weights), data.x, kinds=shape.kinds).output - data.y).square().mean(dim=(1, 2))
    return torch.where(errors.isfinite() & weights.isfinite().all(dim=1), errors, torch.inf)


def threshold_at(progress: float, depth: int) -> float:
    """θ = 1 / √(epoch + 1)"""
    return (progress * depth * EPOCHS_PER_LAYER + 1) ** -0.5


@torch.inference_mode()
def train(
    shape: Shape, recipe: Recipe, weights: Tensor, data: Sample, unlabelled: Tensor, rng: np.random.Generator
) -> Tensor:
    """The weights (survivors, size) after minimising mean squared error + λ·L1 + mean max(θ - b, 0).

    Every 50th step uses `unlabelled` points from a wider range instead, and penalises only small denominators
    and large outputs there.
    """
    weights = weights.clone()
    strengths = torch.tensor(np.geomspace(*recipe.strengths, len(weights)), dtype=torch.float32)[:, None]
    pull = strengths * torch.where(shape.is_bias(), 0.0, 1.0)
    mean, square, alive = torch.zeros_like(weights), torch.zeros_like(weights), torch.ones_like(weights)
    # Division is a hazard where none is needed, so two members in every four keep a constant denominator.
    shape.split(alive)[-1][torch.arange(len(weights)) % 4 > 1, shape.outputs :, :-1] = 0
    layers, check = shape.split(weights), Sample(data.x[:, :_CULL_ROWS], data.y[:, :_CULL_ROWS])
    culls = {int(share * recipe.steps) for share in _CULL_AT}
    for step in range(recipe.steps):
        progress = step / recipe.steps
        if step in culls:
            kept = _hopeful(squared_errors(shape, weights, check))
            weights, pull, mean, square, alive = (part[kept] for part in (weights, pull, mean, square, alive))
            layers = shape.split(weights)
        if step == int(L1_ENDS * recipe.steps):
            alive = (weights.abs() >= SMALL_WEIGHT).float()

        threshold = threshold_at(progress, shape.depth)
        if step % PENALTY_EVERY == PENALTY_EVERY - 1:
            run = forward(layers, unlabelled[:, _batch(unlabelled, recipe, rng)], threshold, shape.kinds)
            by_output = run.output.sign() * (run.output.abs() > OUTPUT_BOUND)
        else:
            rows = _batch(data.x, recipe, rng)
            run = forward(layers, data.x[:, rows], threshold, shape.kinds)
            by_output = (run.output - data.y[:, rows]).mul_(2).clamp_(-_STEEPEST, _STEEPEST)
        deltas = backward(layers, run, by_output, (run.denominator < threshold) * -1.0)
        parts = [torch.bmm(delta, inputs.mT).flatten(1) for delta, inputs in zip(deltas, run.inputs)]
        gradient = torch.cat(parts, dim=1).div_(run.output.shape[2])

        # Adam, with L1 as a proximal step so that weights reach zero exactly.
        mean.lerp_(gradient, _MEAN_RATE)
        square.lerp_(gradient.square_(), max(_SQUARE_RATE, 1 / (step + 1)))
        rate = LEARNING_RATE * np.interp(progress, _PROGRESS, _RATE_SHARES)
        step_size = square.sqrt().add_(_EPSILON).reciprocal_().mul_(rate)
        weights.addcmul_(mean, step_size, value=-1)
        weights.mul_(alive)
        if L1_BEGINS <= progress < L1_ENDS:
            shrink = step_size.mul_(pull)
            weights.sub_(torch.minimum(weights.abs(), shrink).copysign_(weights))
    return weights[squared_errors(shape, weights, check).isfinite()]


def _batch(x: Tensor, recipe: Recipe, rng: np.random.Generator) -> slice:
    """Rows are shuffled beforehand, so a slice is a random batch."""
    start = int(rng.integers(max(1, x.shape[1] - recipe.batch + 1)))
    return slice(start, start + recipe.batch)


def _hopeful(errors: Tensor) -> Tensor:
    """The better of each pair of neighbours, so that the sweep over λ keeps its spread."""
    if len(errors) < _LEAST_CULLED:
        return torch.arange(len(errors))
    pairs = errors[: len(errors) // 2 * 2].view(-1, 2)
    return 2 * torch.arange(len(pairs)) + pairs.argmin(dim=1)
