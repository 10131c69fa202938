"""When the inputs act."""

import numpy as np
from scipy.linalg import orth

from eqlctl.learn.expression import Columns, Vocabulary
from eqlctl.learn.expression.terms import products
from eqlctl.learn.prepare.plain import MOST_ROWS, ROWS_PER_COLUMN, generic_library, remainder, tamed
from eqlctl.learn.prepare.scales import independent_samples, thinned, windows
from eqlctl.learn.prepare.transitions import Transitions

MOST_STEPS_EARLY = 2  # by which a logger may be behind with the inputs
EVIDENCE = 300  # a generic fit's error is not white, so even long data is only worth this many samples
GUESS_COST, STEP_COST = 30.0, 0.2  # χ² of a delay and of each step in it: a periodic input fits a period later too
EARLY_COST = 450.0  # under feedback a later input betrays the present motion, so it takes a far better fit
MOST_GAINS = 24  # columns for inputs whose gains vary with the state
QUOTIENT_ERROR = 1e-3


def guess_delay(data: Transitions, states: list[int], vocabulary: Vocabulary, width: int) -> float:
    """The seconds by which the inputs are late when a generic library explains these states' rates clearly best."""
    count = data.states.shape[1]
    pushes = [column - count for column in vocabulary.plain if column >= count]
    mask = thinned(data.valid, 4 * width + 1, MOST_ROWS)
    window = windows(mask, width)[:, mask]
    if not pushes or not states or window.shape[0] < 2 * ROWS_PER_COLUMN:
        return 0.0
    points = data.points()[:, mask]
    library = generic_library(vocabulary, points, window.shape[0], count) @ window.T
    basis = orth((library / (np.linalg.norm(library, axis=1, keepdims=True) + 1e-300)).T)
    factors = tuple(factor for factor in vocabulary.factors if factor.key < count)
    is_few = len(pushes) * (1 + len(factors)) <= min(MOST_GAINS, window.shape[0] / ROWS_PER_COLUMN)
    gains = Columns(vocabulary.blank, points).stacked(products(factors, int(is_few), MOST_GAINS))
    # The largest changes may be impacts, or the very responses to steps of the inputs, so both are tried.
    quotients = data.quotients[mask][:, states].T
    rates = np.vstack([quotients, tamed(quotients)]) @ window.T
    floors, rates = QUOTIENT_ERROR * rates.std(axis=1) + 1e-300, rates - rates @ basis @ basis.T
    before, after = data.time[:-1][mask], data.time[1:][mask]

    def score(steps: float) -> float:
        acting = data.inputs.means(before, after, steps * data.logged_dt).T[pushes]
        columns = (acting[:, None] * gains).reshape(-1, points.shape[1]) @ window.T
        misses = np.abs(remainder(columns - columns @ basis @ basis.T, rates)).mean(axis=1) + floors
        cost = EARLY_COST if steps < 0 else GUESS_COST * bool(steps) + STEP_COST * steps
        return (
            min(EVIDENCE, independent_samples(mask, width)) * 2 * np.log(misses.reshape(2, -1).min(axis=0)).sum() + cost
        )

    longest = data.longest_delay
    best = min(range(-min(MOST_STEPS_EARLY, longest), longest + 1), key=score)
    finer = min((steps for steps in best + np.arange(-2, 3) / 4 if 0 < steps <= longest), key=score, default=best)
    return data.logged_dt * (finer if score(finer) < score(best) - GUESS_COST * bool(best) else best)
