"""The first stage of identification: each rate fitted on its own, to windowed difference quotients."""

from collections.abc import Iterator
from copy import copy

import numpy as np
from scipy.ndimage import binary_dilation

from eqlctl.arrays import Array
from eqlctl.learn.formula import Formula
from eqlctl.learn.kinematics import Motion
from eqlctl.learn.prepare import Transitions, window_width, windows
from eqlctl.learn.rows import Probes, RowProblem
from eqlctl.learn.values import Columns
from eqlctl.learn.vocabulary import Vocabulary

MAX_POINTS = 3000
# Model error is not white, so even long data is only worth this many samples when choosing terms.
MAX_EVIDENCE = 150.0
QUOTIENT_ERROR = 1e-3  # finer terms would fit the quotient's own error; calibration looks for them


class WeakForm:
    """Difference quotients paired with the state `fraction` of the way through each transition."""

    close = 8 * QUOTIENT_ERROR  # a miss that could be the quotient's error alone

    def __init__(self, data: Transitions, fraction: float, vocabulary: Vocabulary) -> None:
        self._data = data
        self.points = data.points(fraction)
        self.probes = Probes(
            self.points[:, data.valid], vocabulary.angles, range(data.states.shape[1], len(self.points))
        )
        self._rates, self._precision, self._fraction = data.quotients, QUOTIENT_ERROR, fraction
        self._widths = {state: window_width(data, state) for state in data.moving}

    def problem(self, states: list[int], mask: Array) -> RowProblem:
        width = max(self._widths[state] for state in states)
        mask = _thinned(mask, max(4 * width, 10))
        window = windows(mask, width)[:, mask] if width > 1 else None
        evidence = min(MAX_EVIDENCE, mask.sum() / max(1, width / 3)) * len(states)
        points, targets = np.ascontiguousarray(self.points[:, mask]), self._rates[mask][:, states].T
        return RowProblem(points, targets, self.probes, evidence=evidence, window=window, precision=self._precision)

    def corrected(self, formula: Formula, motion: Motion) -> "WeakForm":
        """The same, less the error that a quotient makes over one step of `formula`."""
        data, count = self._data, self._data.states.shape[1]

        def rate(states: Array) -> Array:
            rates = motion.rates(Columns(formula, np.vstack([states, data.inputs.T])), count)
            return np.array(np.broadcast_arrays(data.seconds, *rates)[1:])

        start, stepping = data.states[:-1].T, motion.stepping.replace(substeps=max(4, motion.stepping.substeps))
        change = stepping.advance(rate, start, data.seconds, 0) - start
        error = change / data.seconds - rate(start + self._fraction * change)
        finer = copy(self)
        finer._rates, finer._precision = (
            data.quotients - np.nan_to_num(error.T, posinf=0, neginf=0),
            self._precision / 15,
        )
        return finer

    def suited_to(self, formula: Formula, motion: Motion, mask: Array) -> "WeakForm":
        """With or without the correction, whichever the formula was fitted to."""
        views = [self, self.corrected(formula, motion)] if motion.stepping.rule == "rk4" else [self]
        return min(views, key=lambda view: view.miss(formula, mask))

    def miss(self, formula: Formula, mask: Array) -> float:
        """The worst rate's typical residual, as a share of that rate's deviation."""
        problem = self.problem(formula.outputs, mask)
        residual = problem.smooth(problem.targets - Columns(formula, problem.points).predictions)
        return float(
            np.nan_to_num(
                np.median(np.abs(residual), axis=1) / (problem.targets.std(axis=1) + 1e-300), nan=np.inf
            ).max()
        )

    def outliers(self, formula: Formula, trusted: Array) -> Array:
        """A mask of the transitions that the formula misses by far more than it misses the trusted ones."""
        gross = np.zeros_like(trusted)
        for state, miss in self._misses(formula):
            for width in {1, self._widths[state]}:
                gross |= self._stands_out(state, miss, width, trusted, ratio=5.0, least=0.05)
        return binary_dilation(gross) & self._data.valid

    def pushes(self, formula: Formula, trusted: Array) -> Array:
        """A mask of the stretches over which the formula misses steadily to one side."""
        gross, width = np.zeros_like(trusted), self._data.horizon
        for state, miss in self._misses(formula):
            gross |= self._stands_out(state, miss, width, trusted, ratio=2.5, least=0.15)
        return binary_dilation(gross, iterations=max(1, width // 3)) & self._data.valid

    def _misses(self, formula: Formula) -> Iterator[tuple[int, Array]]:
        for state, predicted in zip(formula.outputs, Columns(formula, self.points).predictions):
            yield state, np.where(self._data.valid, np.nan_to_num(self._rates[:, state] - predicted, nan=1e30), 0.0)

    def _stands_out(self, state: int, miss: Array, width: int, trusted: Array, *, ratio: float, least: float) -> Array:
        """Where the smoothed miss is over `ratio` times the usual one, and over `least` of the rate's deviation."""
        shape = np.hanning(width + 2)[1:-1]
        smooth = np.abs(np.convolve(miss, shape / shape.sum(), "same"))
        return smooth > max(least * self._rates[trusted, state].std(), ratio * np.quantile(smooth[trusted], 0.8))


def _thinned(mask: Array, block: int) -> Array:
    """Evenly spread blocks of the mask, with about MAX_POINTS transitions in all."""
    share = MAX_POINTS / mask.sum()
    blocks = (np.cumsum(mask) - 1) // block
    return mask & (np.floor((blocks + 1) * share) > np.floor(blocks * share))
