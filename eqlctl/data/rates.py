"""A sensor's noise, and the rate of a position that is logged without one."""

import math

import numpy as np
from scipy.signal import oaconvolve

from eqlctl.arrays import Array

NOISE_ORDER = 4  # smooth motion all but vanishes in differences of this order
MAD = 1.48  # a normal distribution's deviation over its median absolute value
ROUNDING_NOISE = 1 / math.sqrt(12)  # of a sensor's resolution
LEAST_DIFFERENCES, LEAST_STAIRS = 20, 5
RATE_NOISE, MOST_BLUR = 0.03, 0.05  # of a rate's deviation: the noise to smooth down to, and what one step may lose
WIDTHS = (0.3, 0.7, 1, 1.5, 2, 3, 5, 8, 12, 18, 27, 40, 60, 90, 135, 200)  # of a Gaussian, in samples
GAUSSIAN_GAIN, DIFFERENCE_WIDTH = 0.38, 0.66  # white noise leaves gain / width^1.5 in a slope; a difference has a width


def white_noise(differences: Array, order: int) -> Array:
    """Its deviation, from differences of that order along the first axis."""
    return MAD * np.median(np.abs(differences), axis=0) / math.sqrt(math.comb(2 * order, order))


def staircase(changes: Array) -> tuple[float, float]:
    """The height of the stairs of a sensor that is logged faster than its reading changes, and their length.

    Most of its differences are zero, so they show no noise. (0, 1) for any other sensor.
    """
    moves = np.abs(changes) > 1e-9 * np.abs(changes).max()
    stairs = np.abs(changes[1:-1])[moves[1:-1] & ~moves[2:] & ~moves[:-2]]
    if len(stairs) < LEAST_STAIRS:
        return 0.0, 1.0
    return float(np.median(stairs)), float(np.median(np.diff(np.flatnonzero(moves))))


def rate_of(position: Array, time: Array) -> Array:
    """Central differences, smoothed just enough to bring the noise down."""
    rate = best = np.gradient(position, time, edge_order=2)
    if len(time) <= LEAST_DIFFERENCES:
        return rate
    height, length = staircase(np.diff(position))
    noise = float(white_noise(np.diff(position, NOISE_ORDER), NOISE_ORDER))
    noise, signal = max(noise, ROUNDING_NOISE * height * math.sqrt(length)), 0.0
    for width in (each for each in WIDTHS if 2 * each < len(time)):
        reach = round(4 * width)
        shape = np.exp(-0.5 * (np.arange(-reach, reach + 1) / width) ** 2)
        smooth = oaconvolve(np.pad(rate, reach, "symmetric"), shape / shape.sum(), "valid")
        if smooth.var() < (1 - MOST_BLUR) ** 2 * signal:
            break
        best, left = smooth, GAUSSIAN_GAIN * noise / np.median(np.diff(time)) / max(width, DIFFERENCE_WIDTH) ** 1.5
        if left < RATE_NOISE * smooth.std():
            break
        signal = smooth.var() - (2 * left) ** 2  # at least, since the noise is only known roughly
    return best if np.ptp(position) else 0 * rate


def with_rates(time: Array, positions: Array, is_angle: Array) -> Array:
    """(n, positions) → (n, 2 · positions)"""
    whole = np.where(is_angle, np.unwrap(positions, axis=0), positions)
    return np.column_stack([positions, *(rate_of(position, time) for position in whole.T)])
