"""The curve decoder: from the values of a function on a grid to skeletons that may have made them."""

import random

import numpy as np
import torch
from numpy.polynomial.chebyshev import chebvander
from scipy.interpolate import PchipInterpolator
from torch import Tensor, nn

from eqlctl.arrays import Array
from eqlctl.learn.propose.lstm.grammar import (
    GRID,
    MAX_TOKENS,
    SHAPED,
    SMOOTH,
    TOKENS,
    WIDE_TOKENS,
    Skeleton,
    evaluate,
    is_complete,
    may_follow,
    random_tree,
    shows_its_shape,
    skeleton_of,
)

_CHEBYSHEV = np.linalg.pinv(chebvander(GRID, 21))[1:]
_PADDING = -100


def on_grid(x: Array, y: Array) -> Array:
    """The means of y near each grid point, for x within [-1, 1], with gaps filled smoothly."""
    bins = np.unique(np.round((x + 1) / 2 * (len(GRID) - 1)), return_inverse=True)[1]
    centres, means = (np.bincount(bins, values) / np.bincount(bins) for values in (x, y))
    return PchipInterpolator(centres, means)(GRID.clip(centres[0], centres[-1]))


def features(values: Array, rescaled: Array) -> Tensor:
    """(curves, grid) values → encoder inputs. Where `rescaled`, x and y may have any offset and scale."""
    middle, spread = values.mean(axis=1, keepdims=True), values.std(axis=1, keepdims=True)
    shape = (values - middle) / (spread + 1e-9)
    coefficients = np.arcsinh(shape @ _CHEBYSHEV.T / 1e-4) / 5
    level = np.hstack(
        [np.arcsinh(2 * values[:, ::2]), np.arcsinh(10 * middle), np.log(spread + 1e-6), spread.clip(0, 3)]
    )
    parts = [
        shape,
        np.arcsinh(8 * np.diff(shape)),
        coefficients,
        np.abs(coefficients),
        level * ~rescaled[:, None],
        rescaled[:, None],
    ]
    return torch.tensor(np.hstack(parts), dtype=torch.float32)


class CurveDecoder(nn.Module):
    def __init__(self, tokens: tuple[str, ...] = TOKENS, width: int = 256, hidden: int = 128) -> None:
        super().__init__()
        self.tokens = tokens
        self.first = nn.Linear(features(GRID[None], np.array([False])).shape[1], width)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), nn.GELU(), nn.Linear(width, width)) for _ in range(3)
        )
        self.context = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * hidden))
        self.embedding = nn.Embedding(len(tokens) + 1, hidden)
        self.lstm = nn.LSTM(hidden, hidden, batch_first=True)
        self.head = nn.Linear(hidden, len(tokens))

    def encode(self, inputs: Tensor) -> Tensor:
        state = self.first(inputs)
        for block in self.blocks:
            state = state + block(state)
        return self.context(state)

    def logits(self, context: Tensor, prefixes: Tensor) -> Tensor:
        """(curves, length, tokens) for the token after each place of `prefixes`, which open with the start token."""
        hint, hidden, cell = (part.contiguous() for part in context.chunk(3, dim=1))
        return self.head(self.lstm(self.embedding(prefixes) + hint[:, None], (hidden.tanh()[None], cell[None]))[0])

    def loss(self, inputs: Tensor, skeletons: list[Skeleton]) -> Tensor:
        """Cross-entropy with teacher forcing. Short and long skeletons run apart, to save padding."""
        context, total = self.encode(inputs), torch.zeros(())
        order = np.argsort([len(skeleton) for skeleton in skeletons])
        for group in np.array_split(order, 3):
            targets = torch.tensor(_padded([skeletons[index] for index in group]))
            prefixes = torch.column_stack([torch.full((len(group),), len(self.tokens)), targets[:, :-1].clamp(min=0)])
            total = total + nn.functional.cross_entropy(
                self.logits(context[group], prefixes).mT, targets, reduction="sum"
            )
        return total / len(skeletons)

    @torch.inference_mode()
    def beam(self, values: Array, width: int, *, rescaled: bool) -> list[Skeleton]:
        """The likeliest skeletons, best first. The grammar mask makes every one parse."""
        context = self.encode(features(values[None], np.array([rescaled])))
        growing: list[tuple[float, Skeleton]] = [(0.0, ())]
        finished: list[tuple[float, Skeleton]] = []
        while growing:
            prefixes = torch.tensor([[len(self.tokens), *map(self.tokens.index, prefix)] for _, prefix in growing])
            logits = self.logits(context.expand(len(growing), -1), prefixes)[:, -1].log_softmax(dim=1).tolist()
            longer = [
                (score + gain, (*prefix, token))
                for (score, prefix), row in zip(growing, logits)
                for token, gain, allowed in zip(self.tokens, row, may_follow(prefix, self.tokens))
                if allowed
            ]
            finished = sorted(finished + [entry for entry in longer if is_complete(entry[1])], reverse=True)[:width]
            bar = finished[-1][0] if len(finished) == width else -np.inf
            growing = sorted((e for e in longer if e[0] > bar and not is_complete(e[1])), reverse=True)[: 2 * width]
        return [skeleton for _, skeleton in finished]


def _padded(skeletons: list[Skeleton]) -> list[list[int]]:
    length = max(map(len, skeletons))
    return [[*map(WIDE_TOKENS.index, skeleton), *[_PADDING] * (length - len(skeleton))] for skeleton in skeletons]


def fresh_curves(count: int, rng: np.random.Generator) -> tuple[Tensor, list[Skeleton]]:
    """Training examples: random trees, half of them noisy, and a quarter with x stretched and shifted."""
    trees = random.Random(int(rng.integers(2**62)))
    rescaled = rng.random(count) < 0.25
    stretch = np.where(rescaled, 2 ** rng.uniform(-1, 2, count), 1.0)
    shift = rescaled * stretch * rng.choice([0, 1, 1], count) * rng.uniform(-1.2, 1.2, count)
    values = np.empty((count, len(GRID)))
    skeletons: list[Skeleton] = []
    while len(skeletons) < count:
        row, tree = len(skeletons), random_tree(trees.choice((2, 3, 3, 4, 4, 4, 4, 4, 4, 4, 4, 5)), trees)
        skeleton = skeleton_of(tree)
        # The commonest skeletons are learned first, so most of them are skipped.
        if len(skeleton) <= MAX_TOKENS and (len(skeleton) > 2 or trees.random() < 0.06 * len(skeleton) ** 2):
            values[row] = evaluate(tree, stretch[row] * GRID + shift[row])
            skeletons.append(skeleton)
    level = (rng.random(count) < np.where(rescaled, 0.8, 0.4)) * 10 ** rng.uniform(-3, np.where(rescaled, -0.6, -1.5))
    values += (level * values.std(axis=1))[:, None] * rng.normal(size=values.shape)
    return features(values * np.where(rescaled, rng.choice([-1, 1], count), 1)[:, None], rescaled), skeletons


def fresh_shapes(count: int, rng: np.random.Generator) -> tuple[Tensor, list[Skeleton]]:
    """The same for short trees that hold one of the further kinds, all with x stretched and shifted."""
    trees, values = random.Random(int(rng.integers(2**62))), np.empty((count, len(GRID)))
    skeletons: list[Skeleton] = []
    while len(skeletons) < count:
        tree = random_tree(trees.choice((2, 3, 3, 4)), trees, (*SMOOTH, *SHAPED, *SHAPED))
        if trees.random() < 0.3:  # what is left of a rate often has a slope of its own
            tree = ("+", tree, ("*", ("c", trees.uniform(-2, 2)), ("x",)))
        if len(skeleton := skeleton_of(tree)) > MAX_TOKENS or SHAPED.keys().isdisjoint(skeleton):
            continue
        for _ in range(4):  # frames to try
            x = 2 ** trees.uniform(-1, 2.5) * (GRID + trees.choice((0, 1, 1.5)) * trees.uniform(-1.5, 1.5))
            if shows_its_shape(tree, x) and 1e-3 < np.std(curve := evaluate(tree, x)) < 1e6:
                values[len(skeletons)] = curve
                skeletons.append(skeleton)
                break
    level = (rng.random(count) < 0.7) * 10 ** rng.uniform(-3, -0.8, count)
    values += (level * values.std(axis=1))[:, None] * rng.normal(size=values.shape)
    return features(values * rng.choice([-1, 1], (count, 1)), np.ones(count, dtype=bool)), skeletons
