"""Unit quaternions (w, x, y, z), which turn body coordinates into those of the world."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from eqlctl.arrays import Array
from eqlctl.errors import EqlctlError

NORM_SLACK = 0.25  # beyond any sensor's noise: four numbers whose norm is farther from 1 are no rotation

Rotations = Iterable[Sequence[str]]


def as_rotations(rotations: Rotations) -> tuple[Any, ...]:
    """Four names alone are one rotation."""
    found = list(rotations) if isinstance(rotations, Iterable) else [rotations]
    found = [found] if found and all(isinstance(each, str) for each in found) else found  # type: ignore[list-item]
    if not all(isinstance(each, Sequence) and not isinstance(each, str) and len(each) == 4 for each in found):
        raise EqlctlError(
            f"a rotation is four names, scalar first, as in [('qw', 'qx', 'qy', 'qz')]; not {rotations!r}"
        )
    return tuple(tuple(map(str, each)) for each in found)


def product(p: Sequence[Any], q: Sequence[Any]) -> list[Any]:
    """p ⊗ q, on components of any backend."""
    (a, b, c, d), (w, x, y, z) = p, q
    return [
        a * w - b * x - c * y - d * z,
        a * x + b * w + c * z - d * y,
        a * y - b * z + c * w + d * x,
        a * z + b * y - c * x + d * w,
    ]


def matrix(q: Sequence[Any]) -> list[list[Any]]:
    """Its columns are the body's axes in the world."""
    w, x, y, z = q
    return [
        [1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)],
        [2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)],
        [2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)],
    ]


def rate(q: Sequence[Any], spin: Sequence[Any], in_body: bool) -> list[Any]:
    """q' = ½ q ⊗ (0, ω) for an angular velocity in the body's axes, and ½ (0, ω) ⊗ q in the world's."""
    half = [0, *(each / 2 for each in spin)]
    return product(q, half) if in_body else product(half, q)


def turns(before: Array, after: Array, in_body: bool = True) -> Array:
    """(..., 4) each → (..., 3): the axis times the angle of the shortest turn from one to the other."""
    back, later = list(np.moveaxis(before * [1, -1, -1, -1], -1, 0)), list(np.moveaxis(after, -1, 0))
    cosine, *rest = product(back, later) if in_body else product(later, back)
    sine = np.linalg.norm(rest, axis=0) + 1e-300
    return np.stack([each * np.copysign(2 * np.arctan2(sine, np.abs(cosine)) / sine, cosine) for each in rest], -1)


def normalised(states: Array, columns: Array) -> Array:
    """A copy of (..., states) in which each row of `columns` (rotations, 4) has norm 1."""
    states = np.array(states, dtype=float)
    states[..., columns] /= np.linalg.norm(states[..., columns], axis=-1, keepdims=True)
    return states


def continuous(path: Array) -> Array:
    """(n, 4) with each sample on the side of the one before. It is the same for q as for -q."""
    sides = np.append(path[0, np.abs(path[0]).argmax()], (path[1:] * path[:-1]).sum(axis=1))
    return path * np.cumprod(np.where(sides < 0, -1.0, 1.0))[:, None]


def is_rotation(values: Array) -> Array:
    """(..., 4) → (...)"""
    return np.abs(np.linalg.norm(values, axis=-1) - 1) < NORM_SLACK
