"""Expression trees of one variable, and their skeletons: prefix tokens with the constants left open."""

import random
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from eqlctl.model.factors import KINDS
from eqlctl.model.operators import operations

SMOOTH = ("sin", "cos", "tanh")
# Each further kind of factor, with the range from which its shape is drawn. A kink's place follows from its argument.
SHAPED: dict[str, tuple[float, ...]] = {
    "exp": (),
    "log": (),
    "abs": (),
    "ramp": (),
    "tan": (),
    "logistic": (),
    "power": (-2, 3.5),
    "odd power": (0.2, 2.5),
    "Hill": (1, 5),
    "Arrhenius": (-20, -1),
    "dead zone": (1, 1),
    "saturation": (1, 1),
}
TOKENS = ("c", "x", *SMOOTH, "+", "*")
WIDE_TOKENS = (*TOKENS, *SHAPED)
ARITY = dict.fromkeys(WIDE_TOKENS, 1) | {"c": 0, "x": 0, "+": 2, "*": 2}
MAX_TOKENS = 15
GRID = np.linspace(-1, 1, 50)

Tree = tuple[Any, ...]  # (token, *children, *shapes), or ("c", value)
Skeleton = tuple[str, ...]


def random_tree(depth: int, rng: random.Random, functions: Sequence[str] = SMOOTH, *, is_root: bool = True) -> Tree:
    """Each node is an operator, a function, a constant in [-5, 5] or x with equal chance.

    The root is no leaf, and every node at the full depth is one; a·sin(x + b) has depth 4.
    """
    kind = rng.randrange(2, 4) if depth == 1 else rng.randrange(2 if is_root else 4)
    if kind >= 2:
        return ("c", rng.uniform(-5, 5)) if kind == 2 else ("x",)
    token = rng.choice(("+", "*") if kind == 0 else functions)
    shapes = [rng.uniform(*SHAPED[token])] if SHAPED.get(token) else []
    return (token, *(random_tree(depth - 1, rng, functions, is_root=False) for _ in range(ARITY[token])), *shapes)


def evaluate(tree: Tree, x: Any) -> Any:
    if not ARITY[tree[0]]:
        return x if tree[0] == "x" else tree[1]
    if ARITY[tree[0]] == 1:
        return KINDS[tree[0]].value(operations("numpy"), np.float64(evaluate(tree[1], x)), *tree[2:])
    left, right = (evaluate(child, x) for child in tree[1:])
    return left + right if tree[0] == "+" else left * right


def shows_its_shape(tree: Tree, x: Any) -> bool:
    """Whether each function's argument lies within its domain, and crosses any kink."""
    if not all(shows_its_shape(child, x) for child in tree[1 : 1 + ARITY[tree[0]]]):
        return False
    if tree[0] not in SHAPED or len(z := np.sort(np.atleast_1d(evaluate(tree[1], x)))) == 1:
        return True
    slopes = KINDS[tree[0]].slope(operations("numpy"), z, *tree[2:])
    is_inside = {"tan": np.abs(z).max() < 1.45} | dict.fromkeys(("log", "power", "Hill", "Arrhenius"), z[0] > 0)
    return bool(is_inside.get(tree[0], True) and np.std(slopes) > 0.1 * np.abs(slopes).mean())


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


def may_follow(prefix: Sequence[str], tokens: Sequence[str]) -> list[bool]:
    """The grammar mask: the tokens after which the expression can still be finished within MAX_TOKENS."""
    open_places = 1 + sum(ARITY[token] - 1 for token in prefix)
    return [len(prefix) + open_places + ARITY[token] <= MAX_TOKENS for token in tokens]


def is_complete(prefix: Sequence[str]) -> bool:
    return sum(ARITY[token] - 1 for token in prefix) == -1
