"""Whether the rates follow an input's past, as they do through a state that is not measured."""

from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

from eqlctl.arrays import Array
from eqlctl.learn.expression import Columns
from eqlctl.learn.expression.terms import products
from eqlctl.learn.prepare.dataset import Dataset
from eqlctl.learn.prepare.delay import MOST_GAINS
from eqlctl.learn.prepare.plain import MOST_ROWS, ROWS_PER_COLUMN, generic_library, remainder
from eqlctl.learn.prepare.scales import WINDOW_OVERLAP, thinned, windows
from eqlctl.learn.prepare.transitions import Transitions

LONGEST, PER_DECADE = 4.0, 4  # time scales of the plant; and the lags that are tried in each decade up to that


class Lag(NamedTuple):
    """Of one input. `left` is the share of some rate's unexplained part that remains beside it."""

    left: float
    column: int
    seconds: float


def lagged(data: Transitions, values: Array, seconds: float) -> Array:
    """(n + 1,) z with seconds · z' = values - z, given the values (n,) over each step."""
    pole = np.exp(-data.dt / seconds)
    return np.append(values[0], values[0] + lfilter([1 - pole], [1, -pole], values - values[0]))


def with_less_delay(dataset: Dataset, seconds: float) -> Dataset:
    """A fit that lacks a lag takes it for a delay."""
    return dataset.reading(delay=max(0.0, dataset.data.delay - seconds)) if dataset.data.delay > 0 else dataset


def likeliest_lags(dataset: Dataset, explained: Array) -> list[Lag]:
    """For each input, beside a generic library and the rates (k, n) that some equations give. The best is first."""
    data, vocabulary, count = dataset.data, dataset.vocabulary, dataset.data.states.shape[1]
    width = max(dataset.widths[state] for state in dataset.learned)
    mask = thinned(dataset.training, WINDOW_OVERLAP * width + 1, MOST_ROWS)
    window, points = windows(mask, width)[:, mask], data.points()[:, mask]
    library = generic_library(vocabulary, points, window.shape[0], vocabulary.width)
    library = np.vstack([library, np.nan_to_num(explained[:, mask], posinf=0, neginf=0)]) @ window.T
    rates = remainder(library, data.quotients[mask][:, dataset.learned].T @ window.T)
    # An input's gain may vary with a pose.
    gains = Columns(vocabulary.blank, points).stacked(
        products(tuple(f for f in vocabulary.factors if f.key in vocabulary.angles), 1, MOST_GAINS)
    )
    if window.shape[0] < len(library) + ROWS_PER_COLUMN * len(gains):
        return []

    def tried(column: int, seconds: float) -> Lag:
        earlier = with_less_delay(dataset, seconds).data
        past = lagged(earlier, earlier.acting[:, column - count], seconds)
        columns = remainder(library, gains * (past[1:] + past[:-1])[mask] @ window.T)
        left = np.abs(remainder(columns, rates)).mean(axis=1) / (np.abs(rates).mean(axis=1) + 1e-300)
        return Lag(float(left.min()), column, seconds)

    ends = data.dt / 2, max(data.dt, LONGEST * dataset.scale)
    lags = np.geomspace(*ends, 1 + round(PER_DECADE * np.log10(ends[1] / ends[0]))).tolist()
    return sorted(min(tried(column, each) for each in lags) for column in vocabulary.plain if column >= count)
