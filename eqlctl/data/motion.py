"""What the motion in a log shows of its units, with no model."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.ndimage import gaussian_filter1d

from eqlctl.arrays import Array
from eqlctl.data.runs import Run

SPANS = (1, 4, 16, 64)  # rows over which noise is averaged; the clearest counts
MOST_ROWS, MOST_RUNS = 20_000, 50
FASTEST = 0.75  # the quantile of a rate above which motion outweighs noise
RATE_MISS = 0.3  # of a position's change


def rate_gains(runs: Sequence[Run], *, may_be_steady: bool = False) -> dict[tuple[int, int], float]:
    """(position, rate) columns → the gain in Δposition = gain · ∫ rate dt, where there is one."""
    best: dict[tuple[int, int], tuple[float, float]] = {}
    for span, long in _spans(runs):
        sums = [np.cumsum(np.diff(run.time)[:, None] * (run.states[1:] + run.states[:-1]) / 2, axis=0) for run in long]
        changes = np.concatenate([run.states[1 + span :] - run.states[1:-span] for run in long])
        integrals = np.concatenate([each[span:] - each[:-span] for each in sums])
        stride = 1 + len(changes) * changes.shape[1] // MOST_ROWS
        changes, integrals = changes[::stride], integrals[::stride]
        for rate, integral in enumerate(integrals.T):
            # The rate has to vary, or any two signals that drift would pass.
            fast = np.abs(integral - np.median(integral))
            rows = (fast > np.quantile(fast, FASTEST)) & (integral != 0)
            if not rows.any() or not (may_be_steady or np.ptp(integral[rows]) > np.abs(integral[rows]).max() / 2):
                continue
            ratios = changes[rows] / integral[rows, None]
            gains = np.median(ratios, axis=0)
            misses = np.quantile(np.abs(ratios - gains), FASTEST, axis=0) / (np.abs(gains) + 1e-300)
            for position in np.flatnonzero((misses < RATE_MISS) & (gains > 0)).tolist():
                best[position, rate] = min(best.get((position, rate), (np.inf, 0)), (misses[position], gains[position]))
    return {pair: gain for pair, (_, gain) in sorted(best.items(), key=lambda each: each[1]) if pair[0] != pair[1]}


def unexplained(runs: Sequence[Run], column: int, forces: Sequence[Callable[[Array], list[Array]]]) -> Array:
    """For each guess at how a position's force depends on it, the share of its acceleration that is left.

    That is of what its speed and the inputs leave. An average of rows keeps any linear law between them exact.
    """
    found = [np.ones(len(forces))]
    for span, long in _spans(runs):
        shares = []
        for force in (lambda _: [], *forces):
            parts = []
            for run in long:
                position = run.states[:, column]
                speed = np.diff(position) / np.diff(run.time)
                rows = np.column_stack(
                    [np.diff(speed), speed[1:], run.inputs[1:], run.inputs[:-1], *force(position[1:-1])]
                )
                parts.append(gaussian_filter1d(rows, span / 2, axis=0)[2 * span : -2 * span])
            table = np.concatenate(parts)
            table = (table - table.mean(axis=0)) / (table.std(axis=0) + 1e-300)
            shares.append(np.std(table[:, 0] - table[:, 1:] @ np.linalg.lstsq(table[:, 1:], table[:, 0])[0]))
        found.append(np.array(shares[1:]) / (shares[0] + 1e-300))
    return min(found, key=np.min)


def _spans(runs: Sequence[Run]) -> list[tuple[int, list[Run]]]:
    """Each span with the first rows of the longest runs, if they hold it many times."""
    longest = sorted(runs, key=lambda run: -len(run.time))[:MOST_RUNS]
    rows = MOST_ROWS // len(longest) + 4 * SPANS[-1]
    cut = [Run(run.time[:rows], run.states[:rows], run.inputs[: rows - 1]) for run in longest]
    found = [(span, [run for run in cut if len(run.time) > 5 * span + 2]) for span in SPANS]
    return [(span, long) for span, long in found if sum(len(run.time) for run in long) > 16 * span]
