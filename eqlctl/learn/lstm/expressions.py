"""Whole expressions of one variable: decode skeletons, fit their constants, and rank them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import sympy

from eqlctl.arrays import Array
from eqlctl.learn.lstm.constants import EXACT, IDENTITY, Curve, fit_curve, information, predict, refit
from eqlctl.learn.lstm.curves import CurveDecoder, on_grid
from eqlctl.learn.lstm.grammar import NUMPY, evaluate, tree_of

_FIT_ROWS, FINAL_ROWS = 120, 20_000
_SYMPY = NUMPY | {"sin": sympy.sin, "cos": sympy.cos, "tanh": sympy.tanh}


class Expression(NamedTuple):
    """A curve in the user's x, with the number of its constants that were fitted."""

    curve: Curve
    fitted: int
    score: float

    def __call__(self, x: Array) -> Array:
        return predict(self.curve.skeleton, np.append(self.curve.constants, self.curve.frame)[None], x)[0][0]

    def in_sympy(self, x: sympy.Symbol) -> sympy.Expr:
        stretch, shift, scale, level = (int(v) if v in (0, 1) else v for v in self.curve.frame.tolist())
        tree = tree_of(self.curve.skeleton, [sympy.Float(value) for value in self.curve.constants.tolist()])
        return scale * evaluate(tree, stretch * x + shift, _SYMPY) + level


def decode_curves(
    decoder: CurveDecoder, x: Array, y: Array, width: int, rng: np.random.Generator, *, rescaled: bool
) -> Iterator[Curve]:
    """Each skeleton of the beam, fitted, with its frame in the user's x. Rows must be in random order."""
    middle, half = ((x.max() + x.min()) / 2, np.ptp(x) / 2) if rescaled else (0.0, 1.0)
    t = (x - middle) / half
    unit = (y.std() or 1.0) if rescaled else 1.0
    for skeleton in decoder.beam(on_grid(t, y / unit), width, rescaled=rescaled):
        curve = fit_curve(skeleton, t[:_FIT_ROWS], y[:_FIT_ROWS] / unit, rng, rescaled=rescaled)
        stretch, shift, scale, level = curve.frame
        frame = np.array([stretch / half, shift - stretch * middle / half, scale * unit, level * unit])
        yield curve._replace(frame=frame, error=curve.error * unit**2)


def ranked_expressions(
    decoder: CurveDecoder, x: Array, y: Array, width: int, rng: np.random.Generator, *, may_rescale: bool = True
) -> list[Expression]:
    """The best first: by error after fitting constants, then by their number, then by the decoder's own order.

    Data over about [-1, 1] is read as it is. Any other, and any that this does not explain exactly, is also read
    with x and y free to shift and scale.
    """
    x, y = x[:FINAL_ROWS], y[:FINAL_ROWS]
    found = [_scored(Curve(("c",), np.array([y.mean()]), IDENTITY, float(y.var())), 0, 0, y)]
    if not np.ptp(x) or np.ptp(y) <= 1e-12 * np.abs(y).max():
        return found
    if np.allclose([x.min(), x.max()], [-1, 1], atol=0.1):
        for rank, curve in enumerate(decode_curves(decoder, x, y, width, rng, rescaled=False)):
            found.append(
                _scored(refit(curve, np.zeros(4, dtype=bool), x, y) if len(x) > _FIT_ROWS else curve, 0, rank, y)
            )
            # The decoder's first exact fit stands; only one with fewer constants could replace it.
            if curve.error <= EXACT * y.var() and len(curve.constants) <= 1:
                break
    if may_rescale and min(each.curve.error for each in found) > EXACT * y.var():
        for rank, curve in enumerate(decode_curves(decoder, x, y, width, rng, rescaled=True)):
            found.append(_undressed(curve, rank, x, y))
    return sorted(found, key=lambda expression: expression.score)


def _scored(curve: Curve, frame_constants: int, rank: int, y: Array) -> Expression:
    fitted = len(curve.constants) + frame_constants
    return Expression(curve, fitted, information(curve.error, fitted, y) + 2 * np.log1p(rank))


def _undressed(curve: Curve, rank: int, x: Array, y: Array) -> Expression:
    """The curve with each entry of its frame that the data does not need put back to the identity."""
    free = np.ones(4, dtype=bool)
    best = _scored(refit(curve, free, x, y), 4, rank, y)
    for entry in (3, 1, 2, 0):
        fewer = free & (np.arange(4) != entry)
        plainer = refit(best.curve._replace(frame=np.where(fewer, best.curve.frame, IDENTITY)), fewer, x, y)
        if (rival := _scored(plainer, int(fewer.sum()), rank, y)).score < best.score:
            best, free = rival, fewer
    return best
