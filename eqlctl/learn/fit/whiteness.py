"""Whether a simulation's residual is sensor noise and nothing else."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from eqlctl.arrays import Array
from eqlctl.learn.fit.problem import Fit
from eqlctl.learn.fit.shooting import GROSS, ShootingLinear

DRAWS = 64
BLOCK = 200_000  # entries of the draws that are held at a time
SURE = 4.5  # deviations of the draws; a fit takes a few dozen such tests
NEARLY_WHITE, CHANCE = 0.25, 3.0  # correlation between neighbours, and deviations of that in a short log


class Whiteness(NamedTuple):
    """Attributes:
    excess: by how many deviations the residual is smoother than noise, at worst.
    correlation: the same between neighbours, as a correlation.
    """

    excess: float
    correlation: float


_found: WeakKeyDictionary[Fit, Whiteness] = WeakKeyDictionary()


def whiteness(fit: Fit) -> Whiteness:
    return _found.get(fit) or _found.setdefault(fit, _against_shuffled(fit))


def _against_shuffled(fit: Fit) -> Whiteness:
    """Fitting the starts colours even white noise, so the residual is set against itself with its signs shuffled."""
    linear, rng = fit.linear, np.random.default_rng(0)
    assert isinstance(linear, ShootingLinear)
    rows = (fit.attempt.miss + fit.problem.floors * rng.normal(size=linear.scale.shape)) * linear.scale
    flips = rng.integers(2, size=(*rows.shape, 1 + DRAWS), dtype=bool) & (np.arange(1 + DRAWS) > 0)
    draws = (
        np.where(each, -rows[..., None], rows[..., None])
        for each in np.array_split(flips, min(1 + flips.size // BLOCK, DRAWS), axis=3)
    )
    smooth = np.concatenate([_smoothness(each, linear, fit.problem.counted) for each in draws], axis=2)
    above = smooth[..., 0] - smooth[..., 1:].mean(axis=2)
    excess = (above / (smooth[..., 1:].std(axis=2) + 1e-9)).max(initial=0)
    return Whiteness(float(excess), float(np.expm1(above[0].max())))


def _smoothness(draws: Array, linear: ShootingLinear, counted: Array) -> Array:
    """(segments, samples, channels, k) → (widths, channels, k): log(energy of moving sums / whole energy)."""
    count, length, channels, k = draws.shape
    totals, kept = np.zeros_like(draws), []
    totals[counted] = linear.reduce(draws.reshape(count, -1, k)).T.reshape(-1, channels, k)
    for width in np.unique(np.geomspace(2, max(2, length // 2), 3).astype(int)):
        sums = np.pad(totals, ((0, 0), (width, width - 1), (0, 0), (0, 0))).cumsum(axis=1)
        kept.append(((sums[:, width:] - sums[:, :-width]) ** 2).sum(axis=(0, 1)))
    return np.log(np.array(kept) / ((totals**2).sum(axis=(0, 1)) + 1e-300) + 1e-300)


def gross_misses(fit: Fit) -> Array:
    """(samples,) a mask of those that are missed by far."""
    bars = GROSS * fit.scales + fit.problem.dataset.stairs[fit.problem.channels] / 2
    return (np.abs(fit.attempt.residual) > bars[:, None]).any(axis=0)


def is_explained(fit: Fit) -> bool:
    """Whether the residual is at rounding level, or white."""
    if fit.is_at_floor or not fit.problem.free_starts:
        return fit.problem.free_starts
    # A few large misses blunt the test, but not the correlation.
    found, chance = whiteness(fit), CHANCE / np.sqrt(fit.weights.shape[1])
    return found.excess < SURE and found.correlation < max(NEARLY_WHITE, chance)


def is_nearly_white(fit: Fit) -> bool:
    return whiteness(fit).correlation < NEARLY_WHITE
