"""Expression trees of one variable, and their skeletons: prefix tokens with the constants left open."""

import operator
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

ARITY = {"c": 0, "x": 0, "sin": 1, "cos": 1, "tanh": 1, "+": 2, "*": 2}
TOKENS = tuple(ARITY)
MAX_TOKENS = 15
GRID = np.linspace(-1, 1, 50)
NUMPY: dict[str, Callable[..., Any]] = {
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
    "+": operator.add,
    "*": operator.mul,
}

Tree = tuple[Any, ...]  # (token, *children), or ("c", value)
Skeleton = tuple[str, ...]


def random_tree(depth: int, rng: random.Random, *, is_root: bool = True) -> Tree:
    """Each node is an operator, a function, a constant in [-5, 5] or x with equal chance.

    The root is no leaf, and every node at the full depth is one; a·sin(x + b) has depth 4.
    """
    kind = rng.randrange(2, 4) if depth == 1 else rng.randrange(2 if is_root else 4)
    if kind >= 2:
        return ("c", rng.uniform(-5, 5)) if kind == 2 else ("x",)
    token = rng.choice(("+", "*") if kind == 0 else ("sin", "cos", "tanh"))
    return (token, *(random_tree(depth - 1, rng, is_root=False) for _ in range(ARITY[token])))


def evaluate(tree: Tree, x: Any) -> Any:
    if not ARITY[tree[0]]:
        return x if tree[0] == "x" else tree[1]
    return NUMPY[tree[0]](*(evaluate(child, x) for child in tree[1:]))


def skeleton_of(tree: Tree) -> Skeleton:
    """Constants folded, and the operands of each chain of + or × merged and sorted. No other identity is used."""
    token = tree[0]
    if not ARITY[token]:
        return (token,)
    if ARITY[token] == 1:
        inner = skeleton_of(tree[1])
        return inner if inner == ("c",) else (token, *inner)
    parts = [skeleton_of(operand) for operand in _chain(tree, token)]
    parts = sorted([part for part in parts if part != ("c",)] + [("c",)] * (("c",) in parts), key=lambda p: (len(p), p))
    return tuple(each for part in parts[:-1] for each in (token, *part)) + parts[-1]


def _chain(tree: Tree, token: str) -> Iterator[Tree]:
    for child in tree[1:]:
        yield from _chain(child, token) if child[0] == token else [child]


def may_follow(prefix: Sequence[str]) -> list[bool]:
    """The grammar mask: the tokens after which the expression can still be finished within MAX_TOKENS."""
    open_places = 1 + sum(ARITY[token] - 1 for token in prefix)
    return [len(prefix) + open_places + ARITY[token] <= MAX_TOKENS for token in TOKENS]


def is_complete(prefix: Sequence[str]) -> bool:
    return sum(ARITY[token] - 1 for token in prefix) == -1
