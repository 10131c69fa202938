"""The system of Hughes, Buddhiraju and Rituraj, "Accelerating Symbolic Regression with Deep Learning" (2017).

A small MLP is fitted to each data set, its weights are the features, and an LSTM decodes them into a tree.
"""

import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from eqlctl.learn.propose.lstm.constants import fit_curve
from eqlctl.learn.propose.lstm.grammar import ARITY, GRID, TOKENS, Skeleton, Tree, evaluate, random_tree, skeleton_of

WORDS = ("end", *TOKENS, "(", ")")
EXAMPLES, TESTED, HIDDEN, EPOCHS, BATCH = 1500, 75, 40, 300, 128


def mlp_weights(values: Tensor) -> Tensor:
    """(examples, 13): weights and biases of 4 tanh units after 3,000 steps of gradient descent at 0.1, L2 0.01.

    All fits start from one point, so that their weights can be compared, and run as one batch.
    """
    x = torch.tensor(GRID, dtype=torch.float32)
    basis = torch.stack([x, torch.ones_like(x)])
    inner, outer = (0.5 * torch.randn(shape).expand(len(values), *shape) for shape in ((4, 2), (1, 4)))
    level = torch.zeros(len(values), 1, 1)
    for _ in range(3000):
        hidden = (inner @ basis).tanh_()
        miss = (torch.baddbmm(level, outer, hidden) - values[:, None]) / len(x)
        by_outer = miss @ hidden.mT
        by_inner = (hidden.square_().neg_().add_(1).mul_(miss) @ basis.T) * outer.mT
        inner, outer = inner - 0.1 * (by_inner + 0.01 * inner), outer - 0.1 * (by_outer + 0.01 * outer)
        level = level - 0.1 * miss.sum(dim=2, keepdim=True)
    return torch.cat([part.flatten(1) for part in (inner, outer, level)], dim=1).nan_to_num().clamp(-100, 100)


def ordered(tree: Tree) -> Tree:
    """Without its constants' values, and with the two operands of + and × in one order."""
    return (tree[0], *sorted(map(ordered, tree[1:]))) if ARITY[tree[0]] else (tree[0],)


def infix(tree: Tree) -> list[str]:
    if ARITY[tree[0]] == 2:
        return ["(", *infix(tree[1]), tree[0], *infix(tree[2]), ")"]
    return [tree[0], "(", *infix(tree[1]), ")"] if ARITY[tree[0]] else [tree[0]]


def read_infix(words: Iterator[str]) -> Tree:
    word = next(words, "end")
    if word == "(":
        left, token, right, _ = read_infix(words), next(words, "end"), read_infix(words), next(words, "end")
        return token, left, right
    if ARITY.get(word) == 1:
        _, inner, _ = next(words, "end"), read_infix(words), next(words, "end")
        return word, inner
    return (word,)


def heap(tree: Tree, depth: int) -> list[str]:
    """The full binary tree, level by level, with "end" where the tree has no node."""
    words, level = [], [tree]
    for _ in range(depth):
        words += [node[0] for node in level]
        level = [child for node in level for child in [*node[1:], ("end",), ("end",)][:2]]
    return words


def read_heap(words: list[str], place: int = 0) -> Tree:
    word = words[place] if place < len(words) else "end"
    return (word, *(read_heap(words, 2 * place + 1 + side) for side in range(ARITY.get(word, 0))))


def parses(tree: Tree) -> bool:
    return ARITY.get(tree[0]) == len(tree) - 1 and all(map(parses, tree[1:]))


class SequenceDecoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.head = nn.LSTM(13 + len(WORDS), HIDDEN, batch_first=True), nn.Linear(HIDDEN, len(WORDS))

    def forward(self, features: Tensor, words: Tensor) -> Tensor:
        """Teacher forcing: the outputs at each place, given the words before it."""
        before = nn.functional.pad(nn.functional.one_hot(words, len(WORDS)).float(), (0, 0, 1, -1))
        return self.head(self.lstm(torch.cat([features[:, None].expand(-1, words.shape[1], -1), before], dim=2))[0])

    def decode(self, features: Tensor, length: int) -> list[Tree]:
        words = torch.zeros(len(features), length, dtype=torch.long)
        for place in range(length):
            words[:, place] = self(features, words)[:, place].argmax(dim=1)
        return [read_infix(WORDS[index] for index in row) for row in words.tolist()]


class TreeDecoder(nn.Module):
    """One cell for every node, and a dense layer each for the state passed to the left and the right child."""

    def __init__(self) -> None:
        super().__init__()
        self.cell, self.head = nn.LSTMCell(13, HIDDEN), nn.Linear(HIDDEN, len(WORDS))
        self.children_of = nn.Linear(2 * HIDDEN, 2 * 2 * HIDDEN)

    def forward(self, features: Tensor, words: Tensor) -> Tensor:
        state, levels = torch.zeros(len(features), 2 * HIDDEN), []
        for level in range(words.shape[1].bit_length()):
            state = self.children_of(state).view(-1, 2 * HIDDEN) if level else state
            hidden, cell = self.cell(features.repeat_interleave(2**level, dim=0), state.chunk(2, dim=1))
            levels.append(self.head(hidden).view(len(features), -1, len(WORDS)))
            state = torch.cat([hidden, cell], dim=1)
        return torch.cat(levels, dim=1)

    def decode(self, features: Tensor, length: int) -> list[Tree]:
        words = self(features, torch.zeros(1, length)).argmax(dim=2)
        return [read_heap([WORDS[index] for index in row]) for row in words.tolist()]


def trained(decoder: Any, features: Tensor, rows: list[list[str]], loss: str) -> list[Tree]:
    """Every example as decoded after training on all but the first TESTED."""
    length = max(map(len, rows))
    words = torch.tensor([[WORDS.index(word) for word in row] + [0] * (length - len(row)) for row in rows])
    optimiser = torch.optim.Adam(decoder.parameters(), 1e-3, fused=True)
    for _ in range(EPOCHS):
        for batch in (TESTED + torch.randperm(len(rows) - TESTED)).split(BATCH):
            outputs = decoder(features[batch], words[batch])
            if loss == "L2":
                value = (outputs - nn.functional.one_hot(words[batch], len(WORDS))).square().sum(dim=2).mean()
            else:
                value = nn.functional.cross_entropy(outputs.flatten(0, 1), words[batch].flatten())
            optimiser.zero_grad()
            value.backward()
            optimiser.step()
    with torch.no_grad():
        return decoder.decode(features, length)


def _folded(tree: Tree) -> Skeleton:
    return skeleton_of(tree) if parses(tree) else ()


def run(depth: int, seed: int) -> dict[str, Any]:
    torch.manual_seed(seed)
    generator, rng = random.Random(seed), np.random.default_rng(seed)
    trees = [random_tree(depth, generator) for _ in range(EXAMPLES)]
    values = np.array([evaluate(tree, GRID) + 0 * GRID for tree in trees])
    features = mlp_weights(torch.tensor(values, dtype=torch.float32)).asinh()
    features = (features - features.mean(dim=0)) / features.std(dim=0)
    shapes, result = list(map(ordered, trees)), {}
    for loss in ("L2", "cross-entropy"):
        for name, decoder, rows in (
            ("sequence", SequenceDecoder(), [[*infix(shape), "end"] for shape in shapes]),
            ("tree", TreeDecoder(), [heap(shape, depth) for shape in shapes]),
        ):
            decoded = trained(decoder, features, rows, loss)[:TESTED]
            with np.errstate(all="ignore"):
                fits = [
                    parses(guess)
                    and fit_curve(_folded(guess), GRID, y, rng, rescaled=False).error <= 1e-3 * y.var() + 1e-12
                    for guess, y in zip(decoded, values)
                ]
            result[f"{name} {loss} exact %"] = 100 * np.mean([guess == shape for guess, shape in zip(decoded, shapes)])
            result[f"{name} {loss} folded %"] = 100 * np.mean(
                [_folded(g) == _folded(s) for g, s in zip(decoded, shapes)]
            )
            result[f"{name} {loss} fits %"] = 100 * np.mean(fits)
    return result
