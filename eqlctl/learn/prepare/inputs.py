"""The inputs as a function of time, held or smooth."""

from functools import cached_property

import numpy as np
from scipy.interpolate import CubicSpline, PPoly

from eqlctl.arrays import Array, stretches

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(4)


class Inputs:
    """Args:
    time: (n + 1,) seconds. values: (n, inputs), logged at the start of each step.
    is_known: (n,) false between trials and where a value is not believed.
    """

    def __init__(self, time: Array, values: Array, is_known: Array) -> None:
        self.time, self.values, self.is_known = time, values, is_known

    def means(self, start: Array, stop: Array, is_smooth: bool = False) -> Array:
        """(..., inputs) over each span."""
        impulse = self._smooth if is_smooth else self._held
        return self.values[0] + (impulse(stop) - impulse(start)) / (stop - start)[..., None]

    def slopes(self, start: Array, stop: Array, is_smooth: bool) -> Array:
        """Those of the straight lines nearest to the inputs. A step under one is right to third order."""
        impulse, seconds = self._smooth if is_smooth else self._held, stop - start
        middle = sum(weight / 2 * impulse(start + seconds * (1 + node) / 2) for node, weight in zip(_NODES, _WEIGHTS))
        return 12 * ((impulse(start) + impulse(stop)) / 2 - middle) / seconds[..., None] ** 2

    def cover(self, start: Array, stop: Array, is_smooth: bool) -> Array:
        """A mask of the spans over which the inputs are known. A smooth one needs its sample at both ends."""
        is_known = self.is_known & (np.append(self.is_known[1:], False) | (not is_smooth))
        known = np.cumsum(np.append(0, is_known * np.diff(self.time)))
        return np.interp(stop, self.time, known) - np.interp(start, self.time, known) > 0.999 * (stop - start)

    @cached_property
    def _held(self) -> PPoly:
        # Measured from its first value, an input that never varies stays exactly constant.
        return PPoly((self.values - self.values[0])[None], self.time).antiderivative()

    @cached_property
    def _smooth(self) -> PPoly:
        pieces = np.zeros((4, *self.values.shape))
        pieces[3] = self.values - self.values[0]
        for start, stop in stretches(self.is_known):
            if stop - start > 1:
                pieces[:, start : stop - 1] = CubicSpline(self.time[start:stop], pieces[3, start:stop]).c
        return PPoly(pieces, self.time).antiderivative()
