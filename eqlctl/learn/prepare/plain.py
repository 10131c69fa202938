"""Plain least squares on a generic library: a first look at the data that holds no opinion on the plant."""

from collections.abc import Sequence

import numpy as np

from eqlctl.arrays import Array
from eqlctl.data.inference import is_combination
from eqlctl.learn.expression import Columns, Vocabulary
from eqlctl.learn.expression.terms import products
from eqlctl.learn.prepare.transitions import Transitions

MOST_ROWS, MOST_COLUMNS, ROWS_PER_COLUMN = 3000, 150, 8
FINEST_SIGN = 0.25  # of a rate's change over one step: a sharper switch could not be stepped through


def vocabulary_of(data: Transitions, rates: Sequence[int] = (), followers: Sequence[int] = ()) -> Vocabulary:
    """Every variable that varies and does not follow from others, and the units that start on a rate."""
    points = data.points(0)[:, data.valid]
    angles = [column for column in np.flatnonzero(data.signals.is_angle).tolist() if column in data.varying]
    known, plain = [np.ones(points.shape[1]), *np.sin(points[angles]), *np.cos(points[angles])], []
    for column in (each for each in data.varying if each not in data.signals.rotation_columns):
        # Where a sum of states is conserved, any of them may be the one that gives the shortest equations.
        is_state = column < data.states.shape[1]
        if column not in [*angles, *followers] and not is_combination(
            points[column], known[: 1 + 2 * len(angles)] if is_state else known
        ):
            known.append(points[column])
            plain.append(column)
    vocabulary = Vocabulary(len(points), plain, angles, data.signals.rotation_columns)
    for rate in sorted(set(rates) & set(plain)):
        vocabulary.add_rate(rate, points[rate].std(), FINEST_SIGN * data.dt * data.quotients[data.valid, rate].std())
    return vocabulary


def generic_library(vocabulary: Vocabulary, points: Array, rows: int, variables: int) -> Array:
    """(columns, n): products of up to two factors of the first `variables`, as far as `rows` rows can bear them."""
    factors = tuple(factor for factor in vocabulary.factors if factor.key < variables)
    terms = products(factors, 2, min(MOST_COLUMNS, rows // ROWS_PER_COLUMN))
    terms += [(factor,) for factor in vocabulary.factors_of(vocabulary.blank.units)]
    return Columns(vocabulary.blank, points).stacked(terms)


def regression(columns: Array, targets: Array) -> Array:
    """The weights (targets, columns) of columns (columns, n) that come closest to targets (targets, n)."""
    norms = np.linalg.norm(columns, axis=1) + 1e-300
    return np.linalg.lstsq(columns.T / norms, targets.T, rcond=1e-8)[0].T / norms


def remainder(columns: Array, targets: Array) -> Array:
    return targets - regression(columns, targets) @ columns


def tamed(values: Array, share: float = 0.01) -> Array:
    """Rows clipped of that share at each end, or a few impacts would take all of a squared error's attention."""
    return values.clip(*np.quantile(values, [share, 1 - share], axis=-1, keepdims=True))
