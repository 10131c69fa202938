"""Choosing where some of the first layer's sinusoids start.

The loss is flat in a frequency except near the right one, so a fast sinusoid of several inputs is rarely found
from a random start. Trying a random argument costs far less than training one.
"""

import numpy as np
import torch
from torch import Tensor

from eqlctl.learn.propose.eql.network import Shape

_ROWS, _CHUNK, _KEPT = 384, 512, 24
_INPUT_CHANCES = (0.1, 0.6, 0.3)  # of one, two and three inputs; random starts already cover one
_REACHES, _REACH_CHANCES = (3.0, 5.0, 9.0, 14.0), (0.3, 0.4, 0.2, 0.1)  # radians for each deviation of an input


def screened(shape: Shape, weights: Tensor, x: Tensor, y: Tensor, draws: int, rng: np.random.Generator) -> Tensor:
    """The weights, with a few sin units of every other member moved to the arguments that best match `y`."""
    x, y = x[:-1, :_ROWS], y[:, :_ROWS] - y[:, :_ROWS].mean(dim=1, keepdim=True)
    supports = rng.integers(shape.inputs, size=(draws, 3))
    used = np.arange(3) < rng.choice([1, 2, 3], (draws, 1), p=_INPUT_CHANCES)
    supports = np.where(used, supports, -1)
    sizes = used * rng.uniform(-1, 1, (draws, 3)) * rng.choice(_REACHES, (draws, 1), p=_REACH_CHANCES)
    arguments = torch.zeros(draws, shape.inputs).scatter_add_(
        1, torch.tensor(supports.clip(0)), torch.tensor(sizes).float()
    )
    matches = torch.cat([torch.complex((z := part @ x).sin() @ y.T, z.cos() @ y.T) for part in arguments.split(_CHUNK)])
    strength, output = matches.abs().max(dim=1)
    best: dict[frozenset[int], int] = {}
    for draw in strength.argsort(descending=True)[: 50 * _KEPT].tolist():
        best.setdefault(frozenset(supports[draw].tolist()), draw)
    winners = torch.tensor(list(best.values())[:_KEPT])
    starts = torch.column_stack([arguments[winners], matches[winners, output[winners]].angle()])

    weights = weights.clone()
    first = shape.split(weights)[0][::2]
    ranks = (rng.random((len(first), max(1, shape.units // 3))) ** 2 * len(starts)).astype(int)
    first[:, shape.units : shape.units + ranks.shape[1]] = starts[ranks]
    return weights
