"""The values of hidden states at a start that has no past."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import least_squares

from eqlctl.arrays import Array

TIE_BREAK = 1e-6  # the pull to the middle, on what the rates leave open


def steadiest(rates: Callable[[Array], Array], logged: Array, ranges: Array, bounds: Array) -> Array:
    """The hidden states at which the machine is nearest to rest under some input, as if that had been held before.

    Args:
        rates: of (states + inputs,). ranges, bounds: (states + inputs, 2) the usual and the possible values.
    """
    middle, size = ranges.mean(axis=1)[len(logged) :], np.ptp(ranges, axis=1) + 1e-300
    low, high = (bounds[len(logged) :].T - middle) / size[len(logged) :]

    def point(shares: Array) -> Array:
        return np.append(logged, middle + size[len(logged) :] * shares)

    count = len(rates(point(0 * middle)))
    unit = np.abs(np.nan_to_num(rates(point(0 * middle + 1 / 4)) / size[:count])).max() + 1e-300

    def misses(shares: Array) -> Array:
        return np.append(np.nan_to_num(rates(point(shares)) / size[:count] / unit), TIE_BREAK * shares)

    found = least_squares(misses, np.clip(0, low, high), bounds=(low - 1e-12, high + 1e-12), xtol=1e-14, gtol=1e-14)
    return point(found.x)[len(logged) : count]
