"""Whole expressions of one variable: decode skeletons, fit their constants, and rank them."""

from collections.abc import Iterator

import numpy as np

from eqlctl.arrays import Array
from eqlctl.learn.propose.lstm.constants import EXACT, FRAME, Curve, fit_curve, refit
from eqlctl.learn.propose.lstm.curves import CurveDecoder, on_grid

FIT_ROWS, FINAL_ROWS = 120, 20_000
CONSTANT_COST = 1.5  # times the Bayesian criterion's, since the best of a beam fits better than a chosen one would
RANK_COST = 2.0  # times the logarithm of the place in the beam


def decode_curves(
    decoder: CurveDecoder, x: Array, y: Array, width: int, rng: np.random.Generator, *, rescaled: bool
) -> Iterator[Curve]:
    """Each skeleton of the beam, fitted, with its frame in the user's x. Rows must be in random order."""
    middle, half, unit = ((x.max() + x.min()) / 2, np.ptp(x) / 2, y.std() or 1.0) if rescaled else (0.0, 1.0, 1.0)
    t = (x - middle) / half
    for skeleton in decoder.beam(on_grid(t, y / unit), width, rescaled=rescaled):
        _, formula, error = fit_curve(skeleton, t[:FIT_ROWS], y[:FIT_ROWS] / unit, rng, rescaled=rescaled)
        stretch, shift, scale, level = (formula.sums[slot][monomial] for slot, monomial in FRAME)
        frame = stretch / half, shift - stretch * middle / half, scale * unit, level * unit
        yield Curve(skeleton, formula.changed(dict(zip(FRAME, map(float, frame)))), error * unit**2)


def ranked_curves(
    decoder: CurveDecoder,
    x: Array,
    y: Array,
    width: int,
    rng: np.random.Generator,
    *,
    shapes: CurveDecoder | None = None,
    may_rescale: bool = True,
) -> list[tuple[float, Curve]]:
    """Scored, the best first: by error after fitting constants, then by their number, then by the decoder's order.

    Data over about [-1, 1] is read as it is. Any other, and any that this does not explain exactly, is also read
    with x and y free to shift and scale: by `decoder`, and then by `shapes`, which knows the further kinds of factor.
    """
    x, y = x[:FINAL_ROWS], y[:FINAL_ROWS]

    def scored(curve: Curve, rank: int) -> tuple[float, Curve]:
        return information(curve.error, len(curve.formula.terms), y) + RANK_COST * np.log1p(rank), curve

    found = [scored(refit(fit_curve(("c",), x[:1], y[:1], rng, rescaled=False), x, y, {}), 0)]
    if not np.ptp(x) or np.ptp(y) <= 1e-12 * np.abs(y).max():
        return found
    if np.allclose([x.min(), x.max()], [-1, 1], atol=0.1):
        for rank, curve in enumerate(decode_curves(decoder, x, y, width, rng, rescaled=False)):
            found.append(scored(refit(curve, x, y, {}) if len(x) > FIT_ROWS else curve, rank))
            # The decoder's first exact fit stands; only one with fewer constants could replace it.
            if curve.error <= EXACT * y.var() and len(curve.formula.terms) <= 1:
                break
    for reader in filter(None, (decoder, shapes) if may_rescale else ()):
        if min(curve.error for _, curve in found) <= EXACT * y.var():
            break
        for rank, curve in enumerate(decode_curves(reader, x, y, width, rng, rescaled=True)):
            best = scored(refit(curve, x, y, {}), rank)
            for term, idle in reversed(FRAME.items()):  # each part of the frame has to earn its place
                best = min(best, scored(refit(best[1], x, y, {term: idle}), rank), key=lambda each: each[0])
            found.append(best)
    return sorted(found, key=lambda each: each[0])


def information(error: float, constants: float, y: Array) -> float:
    """A Bayesian information criterion. Lower is better."""
    floor = EXACT * (y.var() + 1e-10 * y.mean() ** 2) + 1e-300
    return len(y) * float(np.log(error + floor)) + CONSTANT_COST * np.log(len(y)) * constants
