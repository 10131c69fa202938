"""The sensors' noise and the plant's own time scale, of which every span is a share."""

import numpy as np
from scipy import sparse

from eqlctl.arrays import Array, stretches
from eqlctl.data.rates import LEAST_DIFFERENCES, NOISE_ORDER, ROUNDING_NOISE, staircase, white_noise
from eqlctl.learn.prepare.transitions import Transitions

TURN = 0.5  # radians of a sinusoid: the change that is timed. It is small, so that quick events count.
SMALL_STEP, MOVE_NOISE = 0.4, 4.0  # of a state's deviation; times its noise, the least change that is motion
WEAK_NOISE = 0.01  # of a rate's deviation: what a window should bring the noise down to
WINDOW_OVERLAP = 4


def sensor_noise(data: Transitions) -> tuple[Array, Array, Array]:
    """(states,) each one's noise, the samples that it lasts, and the height of its stairs.

    The noise is read from differences, less what the inputs explain of them.
    """
    stairs, lasting = np.transpose([staircase(changes) for changes in np.diff(data.states, axis=0)[data.valid].T])
    order = min(NOISE_ORDER, data.usual_length)
    whole = data.unbroken(order)
    if order < 3 or whole.sum() < LEAST_DIFFERENCES:
        return np.zeros_like(stairs), lasting, stairs
    rough, drive = np.diff(data.states, order, axis=0)[whole], np.diff(data.acting, order - 1, axis=0)[whole]
    is_calm = (np.abs(drive) <= 1e-9 * np.abs(data.acting).max(axis=0)).all(axis=1)
    rough = rough[is_calm] if is_calm.sum() >= LEAST_DIFFERENCES else rough - drive @ np.linalg.lstsq(drive, rough)[0]
    stairs = np.minimum(stairs, np.abs(rough).max(axis=0))
    return np.maximum(white_noise(rough, order), ROUNDING_NOISE * stairs), lasting, stairs


def time_scale(data: Transitions, noise: Array) -> float:
    """Seconds in which the quickest state moves as far as a sinusoid of its size does in one radian."""
    scales, before = [], np.zeros(len(data.moving))
    states, target = data.states[:, data.moving], (TURN * data.spread[data.moving]) ** 2
    lags = np.unique(np.geomspace(1, max(1, data.usual_length // 2), 60).astype(int))
    for earlier, lag in zip([0, *lags], lags):
        changes = np.mean((states[lag:] - states[:-lag])[data.unbroken(lag)] ** 2, axis=0) - 2 * noise[data.moving] ** 2
        moved = np.sqrt(changes.clip(0) / target)
        scales = lag / moved  # if no lag is long enough, the motion is taken to go on
        if (is_past := moved >= 1).any():
            scales = (earlier + (lag - earlier) * (1 - before) / (moved - before))[is_past]
            break
        before = moved
    return min(float(min(scales)) / TURN, data.valid.sum()) * data.dt


def is_resolved(data: Transitions, noise: Array) -> bool:
    """Whether each state covers most of its way in small steps. Rest between quick moves lengthens the time scale."""
    for state in data.measured:
        changes = np.sort(np.abs(np.diff(data.states[:, state]))[data.valid] - MOVE_NOISE * noise[state]).clip(0)
        if changes[np.searchsorted(changes.cumsum(), changes.sum() / 2)] > SMALL_STEP * data.spread[state]:
            return False
    return True


def hann(width: int) -> Array:
    """(width,) a window of sum 1, without its zero ends."""
    shape = np.hanning(width + 2)[1:-1]
    return shape / shape.sum()


def independent_samples(mask: Array, width: int) -> float:
    """What the masked steps are worth under such a window, which blurs over about a third of its width."""
    return mask.sum() / max(1, width / 3)


def window_width(noise: float, rates: Array, dt: float, longest: int) -> int:
    """The narrowest Hann window, in steps, under which a state's noise no longer hides its rate."""
    for width in range(1, longest):
        if noise / dt * np.linalg.norm(np.diff(hann(width), prepend=0, append=0)) < WEAK_NOISE * rates.std():
            return width
    return longest


def windows(mask: Array, width: int) -> sparse.csr_array:
    """(rows, n): overlapping Hann windows, each of sum 1, that lie within the masked stretches."""
    columns, weights = [], []
    for start, stop in stretches(mask):
        span = min(width, stop - start)
        if 2 * span < width:
            continue
        shape = hann(span)
        for first in range(start, stop - span + 1, max(1, span // WINDOW_OVERLAP)):
            columns.append(np.arange(first, first + span))
            weights.append(shape)
    if not columns:
        return windows(mask, width // 2) if mask.any() else sparse.csr_array((0, len(mask)))
    bounds = np.cumsum([0, *map(len, columns)])
    return sparse.csr_array((np.concatenate(weights), np.concatenate(columns), bounds), (len(columns), len(mask)))


def thinned(mask: Array, block: int, most: int) -> Array:
    """Evenly spread blocks of the mask, with about `most` steps in all."""
    share, blocks = most / max(1, mask.sum()), (np.cumsum(mask) - 1) // block
    return mask & (np.ceil((blocks + 1) * share) > np.ceil(blocks * share))
