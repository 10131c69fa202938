"""How far a simulation may be off, given the covariance of the parameters."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from eqlctl.arrays import Array

NUDGE = 1e-5  # of a parameter: near the cube root of the machine's precision, as a central difference wants


class Band(NamedTuple):
    """Each (steps + 1, states). The parameters' errors alone are in it, and not those of the terms or the start."""

    path: Array
    low: Array
    high: Array


def band_of(
    path: Array, step: Callable[[Array, int, Array], Array], values: Array, covariance: Array, probability: float
) -> Band:
    """To first order. `step(states, index, parameters)` takes a row of each for every variant."""
    nudges = NUDGE * np.where(values != 0, np.abs(values), np.sqrt(covariance.diagonal()).clip(1e-12, 1))
    variants = values + np.vstack([np.diag(nudges), -np.diag(nudges)])
    states, variances = np.tile(path[0], (len(variants), 1)), np.zeros_like(path)
    for index in range(len(path) - 1):
        states = step(states, index, variants)
        slopes = (states[: len(values)] - states[len(values) :]) / (2 * nudges[:, None])
        variances[index + 1] = np.abs((slopes * (covariance @ slopes)).sum(axis=0))
    reach = ndtri((1 + probability) / 2) * np.sqrt(np.nan_to_num(variances, nan=np.inf, posinf=np.inf))
    return Band(path, path - reach, path + reach)
