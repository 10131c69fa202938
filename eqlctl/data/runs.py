"""From a log's rows to unbroken runs: restarts, repeated stamps, gaps and columns logged at different rates."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.ndimage import median_filter

from eqlctl.arrays import Array, stretches
from eqlctl.data.trial import mean_inputs
from eqlctl.errors import EqlctlError

GAP, LONG_GAP = 1.6, 5.0  # usual steps
NEARBY = 21  # steps whose median is the usual one; as many evenly spaced cells show a steady logging rate
BACKWARD, MOST_RESTARTS = 0.9, 0.25  # of the steps that go back in time: a log with the newest first; a shuffled one
MOST_SHARED = 0.3  # of the steps that move the states but not the time: more are no glitches, but a coarse clock
MOSTLY = 0.7  # of an input's cells, or of their spacings: the rest are exceptions
JUMP = 0.2  # of an input's deviation: a larger step is not smooth


class Run(NamedTuple):
    """time (n,), states (n, ·) and inputs (n - 1, ·)"""

    time: Array
    states: Array
    inputs: Array


def unbroken_runs(
    time: Array, states: Array, inputs: Array, periods: Array, source: str, tally: Counter[str]
) -> Iterator[Run]:
    """NaN marks an empty cell. `periods` is each state's period, or 0. `tally` counts what is left out, by reason."""
    if np.mean(np.diff(time) < 0) > BACKWARD:  # newest first
        time, states, inputs = time[::-1], states[::-1], inputs[::-1]
    steps = np.diff(time)
    is_full = np.asarray(np.isfinite(states).all(axis=1))
    if np.mean((steps == 0) & is_full[1:] & is_full[:-1] & np.diff(states, axis=0).any(axis=1)) > MOST_SHARED:
        raise EqlctlError(f"{source}: many rows share a time stamp; save the time column with more digits")
    if np.mean(steps < 0) > MOST_RESTARTS:
        raise EqlctlError(f"{source}: the rows are not in time order; sort each run by time")
    for rows in np.split(np.arange(len(time)), np.flatnonzero(steps < 0) + 1):
        yield from _split(*_merge_repeats(time[rows], states[rows], inputs[rows], tally), periods, tally)


def _merge_repeats(time: Array, states: Array, inputs: Array, tally: Counter[str]) -> tuple[Array, Array, Array]:
    """Rows with one stamp become one row. Where their states disagree, one stamp is wrong, so none is used."""
    firsts = np.flatnonzero(np.diff(time, prepend=-np.inf))
    values = np.hstack([states, inputs])
    low, high = np.fmin.reduceat(values, firsts), np.fmax.reduceat(values, firsts)
    conflict = (low < high).any(axis=1)
    tally["rows whose time stamp is repeated"] += len(time) - len(firsts) + int(conflict.sum())
    return time[firsts][~conflict], low[~conflict, : states.shape[1]], low[~conflict, states.shape[1] :]


def _split(time: Array, states: Array, inputs: Array, periods: Array, tally: Counter[str]) -> Iterator[Run]:
    if len(time) < 2 or not np.isfinite(np.hstack([states, inputs])).any(axis=0).all():
        return
    inputs = np.array([_held(column) for column in inputs.T]).reshape(-1, len(time)).T
    kept, states = _aligned(time, states, periods)
    if kept.sum() < 2:
        return
    edges, unknown = time[kept], np.isnan(inputs[:-1]).any(axis=1)
    held = np.nan_to_num(inputs[:-1]) if kept.all() else mean_inputs(time, np.nan_to_num(inputs[:-1]), edges)
    blind = np.diff(np.cumsum([0, *unknown])[kept]) > 0

    # Across a short gap a smooth input is as good as known; a rough one is not.
    rows = np.diff(time)
    usual = median_filter(rows, NEARBY, mode="mirror")
    jumps = np.abs(np.diff(inputs, axis=0)) > JUMP * np.nanstd(inputs, axis=0)
    is_rough = (jumps | (jumps.mean(axis=0) > 0.5)).any(axis=1)
    blind |= np.diff(np.cumsum([0, *((rows > GAP * usual) & is_rough)])[kept]) > 0
    blind |= np.diff(edges) > LONG_GAP * median_filter(np.diff(edges), NEARBY, mode="mirror")
    tally["steps across a gap"] += int(blind.sum())
    for start, stop in stretches(~blind):
        yield Run(edges[start : stop + 1], states[start : stop + 1], held[start:stop])


def _held(column: Array) -> Array:
    """An input that is often empty is logged on change or at a slower rate, and holds its value meanwhile.

    One that is logged at a steady rate is unknown through a long silence.
    """
    is_known, rows = np.isfinite(column), np.arange(len(column))
    if is_known.mean() > MOSTLY:
        return column
    latest, spacings = np.maximum.accumulate(np.where(is_known, rows, 0)), np.diff(rows[is_known])
    if (
        len(spacings) >= NEARBY
        and np.mean(np.abs(np.log(spacings / (usual := np.median(spacings)))) < np.log(GAP)) > MOSTLY
    ):
        silences = np.bincount(latest)[latest]
        return np.where(silences > LONG_GAP * usual, column, column[latest])
    return column[latest]


def _aligned(time: Array, states: Array, periods: Array) -> tuple[Array, Array]:
    """A mask of the rows that have every state, and those states.

    Where sensors take turns, the rows of the slowest are used, and the others are interpolated to them.
    """
    known = np.isfinite(states)
    complete, slowest = np.asarray(known.all(axis=1)), known[:, known.sum(axis=0).argmin()]
    if complete.sum() >= 0.5 * slowest.sum():
        return complete, states[complete]
    kept = slowest & np.maximum.accumulate(known).all(axis=1) & np.maximum.accumulate(known[::-1])[::-1].all(axis=1)
    columns = [
        np.interp(time[kept], time[mask], np.unwrap(values[mask], period=period) if period else values[mask])
        for values, mask, period in zip(states.T, known.T, periods)
    ]
    return kept, np.column_stack(columns)
