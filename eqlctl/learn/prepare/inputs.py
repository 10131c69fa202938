"""The inputs as a function of time, held or smooth."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy.interpolate import CubicSpline, PPoly

from eqlctl.arrays import Array, stretches

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(4)


@dataclass(frozen=True, eq=False)
class Inputs:
    """Attributes:
    time: (n + 1,) seconds. values: (n, inputs), logged at the start of each step.
    is_known: (n,) false between trials and where a value is not believed.
    is_disturbance, may_be_smooth: masks of the inputs that no delay holds up, and of those that a smooth reading bends.
    """

    time: Array
    values: Array
    is_known: Array
    is_disturbance: Array
    may_be_smooth: Array

    def means(self, start: Array, stop: Array, delay: float, is_smooth: bool = False) -> Array:
        """(..., inputs) over each span."""
        impulse = partial(self._impulse, delay, is_smooth)
        return self.values[0] + (impulse(stop) - impulse(start)) / (stop - start)[..., None]

    def slopes(self, start: Array, stop: Array, delay: float, is_smooth: bool) -> Array:
        """Those of the straight lines nearest to the inputs. A step under one is right to third order."""
        impulse, seconds = partial(self._impulse, delay, is_smooth), stop - start
        middle = sum(weight / 2 * impulse(start + seconds * (1 + node) / 2) for node, weight in zip(_NODES, _WEIGHTS))
        return 12 * ((impulse(start) + impulse(stop)) / 2 - middle) / seconds[..., None] ** 2

    def cover(self, start: Array, stop: Array, is_smooth: bool) -> Array:
        """A mask of the spans over which the inputs are known. A smooth one needs its sample at both ends."""
        is_known = self.is_known & (np.append(self.is_known[1:], False) | (not is_smooth))
        known = np.cumsum(np.append(0, is_known * np.diff(self.time)))
        return np.interp(stop, self.time, known) - np.interp(start, self.time, known) > 0.999 * (stop - start)

    def _impulse(self, delay: float, is_smooth: bool, time: Array) -> Array:
        impulse = self._smooth if is_smooth else self._held
        late = impulse(time - delay)
        return np.where(self.is_disturbance, impulse(time), late) if delay and self.is_disturbance.any() else late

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
                curve = CubicSpline(self.time[start:stop], pieces[3, start:stop]).c
                pieces[:, start : stop - 1] = np.where(self.may_be_smooth, curve, pieces[:, start : stop - 1])
        return PPoly(pieces, self.time).antiderivative()
