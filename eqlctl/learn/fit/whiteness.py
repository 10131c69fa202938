"""Whether a simulation's residual is sensor noise and nothing else."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from eqlctl.arrays import Array
from eqlctl.learn.fit.problem import Fit
from eqlctl.learn.fit.shooting import GROSS, ShootingLinear

DRAWS = 64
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
    linear, counted, rng = fit.linear, fit.problem.counted, np.random.default_rng(0)
    assert isinstance(linear, ShootingLinear)
    shape = (*linear.scale.shape, 1 + DRAWS)
    rows = (fit.attempt.miss + fit.problem.floors * rng.normal(size=shape[:-1])) * linear.scale
    signs = np.where(np.arange(1 + DRAWS) * rng.integers(2, size=shape, dtype=bool), -1, 1)
    totals = np.zeros(shape)
    totals[counted] = linear.reduce((rows[..., None] * signs).reshape(shape[0], -1, shape[-1])).T.reshape(
        -1, *shape[2:]
    )
    energy, excess, correlation = (totals**2).sum(axis=(0, 1)) + 1e-300, 0.0, 0.0
    for width in np.unique(np.geomspace(2, max(2, shape[1] // 2), 3).astype(int)):
        sums = np.pad(totals, ((0, 0), (width, width - 1), (0, 0), (0, 0))).cumsum(axis=1)
        smooth = np.log(((sums[:, width:] - sums[:, :-width]) ** 2).sum(axis=(0, 1)) / energy + 1e-300)
        above = smooth[:, 0] - smooth[:, 1:].mean(axis=1)
        excess = max(excess, (above / (smooth[:, 1:].std(axis=1) + 1e-9)).max())
        correlation = np.expm1(above.max()) if width == 2 else correlation
    return Whiteness(float(excess), float(correlation))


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
