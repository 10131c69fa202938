"""The first stage of identification: each rate fitted on its own, to windowed difference quotients."""

import numpy as np
from scipy.ndimage import binary_dilation

from eqlctl.arrays import Array
from eqlctl.learn.fitting import Fit
from eqlctl.learn.formula import Formula, Vocabulary
from eqlctl.learn.prepare import Transitions, window_width, windows
from eqlctl.learn.rows import Probes, RowProblem
from eqlctl.learn.values import Columns

MAX_POINTS = 3000
# Model error is not white, so even long data is only worth this many samples when choosing terms.
MAX_EVIDENCE = 150.0
QUOTIENT_ERROR = 1e-3  # finer terms would fit the quotient's own error; calibration looks for them


class WeakForm:
    """Difference quotients paired with the state `fraction` of the way through each transition."""

    def __init__(self, data: Transitions, fraction: float, vocabulary: Vocabulary) -> None:
        self._data = data
        self.points = data.points(fraction)
        self.probes = Probes(self.points[:, data.valid], vocabulary.angles)
        self._widths = {state: window_width(data, state) for state in data.moving}

    def problem(self, state: int, mask: Array) -> RowProblem:
        width = self._widths[state]
        mask = _thinned(mask, max(4 * width, 10))
        window = windows(mask, width)[:, mask] if width > 1 else None
        evidence = min(MAX_EVIDENCE, mask.sum() / max(1, width / 2))
        targets = self._data.quotients[mask, state][None]
        return RowProblem(
            self.points[:, mask], targets, self.probes, evidence=evidence, window=window, precision=QUOTIENT_ERROR
        )

    def is_close(self, state: int, fit: Fit) -> bool:
        """Whether what is left of a rate could be the error of the quotient alone."""
        return bool(fit.scales[0] < 10 * QUOTIENT_ERROR * self._data.quotients[self._data.valid, state].std())

    def outliers(self, formula: Formula, trusted: Array) -> Array:
        """A mask of the transitions that the formula misses by far more than it misses the trusted ones."""
        data = self._data
        gross = np.zeros_like(trusted)
        for state, predicted in zip(formula.outputs, Columns(formula, self.points).predictions):
            miss = np.where(data.valid, np.nan_to_num(data.quotients[:, state] - predicted, nan=1e30), 0.0)
            least = 0.05 * data.quotients[trusted, state].std()
            for width in {1, self._widths[state]}:
                shape = np.hanning(width + 2)[1:-1]
                smooth = np.abs(np.convolve(miss, shape / shape.sum(), "same"))
                gross |= smooth > max(least, 5 * np.quantile(smooth[trusted], 0.8))
        return binary_dilation(gross) & data.valid


def _thinned(mask: Array, block: int) -> Array:
    """Evenly spread blocks of the mask, with about MAX_POINTS transitions in all."""
    share = MAX_POINTS / mask.sum()
    blocks = (np.cumsum(mask) - 1) // block
    return mask & (np.floor((blocks + 1) * share) > np.floor(blocks * share))
