"""Trials from CSV logs."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from eqlctl.arrays import Array
from eqlctl.data.cells import clock_seconds, in_seconds, is_clock, is_time_unit, to_numbers, unit_of
from eqlctl.data.rates import rate_of
from eqlctl.data.runs import Run, unbroken_runs
from eqlctl.data.signals import Signals, as_names
from eqlctl.data.table import read_columns
from eqlctl.data.trial import Trial
from eqlctl.errors import EqlctlError, listing, require_known
from eqlctl.files import PathLike

_EMPTY = {"", "na", "n/a", "#n/a", "nan", "-nan", "null", "none", "-"}
_DEGREES = {"deg", "degree", "degrees", "°"}


def read_logs(
    paths: PathLike | Iterable[PathLike],
    *,
    time: str,
    states: Sequence[str],
    inputs: Sequence[str] = (),
    angles: Sequence[str] = (),
    order: int = 1,
    degrees: bool | None = None,
) -> list[Trial]:
    """One trial for each unbroken run in the files. What was left out, and why, is in each trial's `notes`.

    Args:
        time: the column of seconds, or of dates or times of day. A unit in its name, as in `time (ms)`, is obeyed.
        inputs: each row's input acts from that row on.
        angles: the states that are periodic.
        order: 2 if the states are positions alone; `<name>_dot` states then follow them.
        degrees: whether the angles are in degrees. By default their names and values tell. Trials are in radians.
    """
    files = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    states, inputs, angles = as_names(states), as_names(inputs), as_names(angles)
    if order not in (1, 2):
        raise EqlctlError(f"order must be 1 or 2, not {order!r}")
    if time in (*states, *inputs):
        raise EqlctlError(f"{time!r} cannot be both the time and a state or input")
    require_known(angles, states, "angle")
    derived = tuple(f"{name}_dot" for name in states) if order == 2 else ()
    signals = Signals(
        states=states + derived,
        inputs=inputs,
        angles=tuple(name for name in states if name in angles),
        input_bounds=((0, 0),) * len(inputs),
        derived=derived,
    )

    runs, notes = [], []
    units: dict[str, str] = {}
    for path in files:
        tally: Counter[str] = Counter()
        found = [run for run in _read(path, time, states, inputs, angles, tally, units) if len(run.time) > order]
        if not found:
            raise EqlctlError(
                f"{path} has no {order + 1} rows in a row with numbers for {listing([time, *states, *inputs])}"
            )
        runs += found
        if left_out := ", ".join(f"{count} {reason}" for reason, count in tally.items() if count):
            notes.append(f"{Path(path).name}: left out {left_out}.")
    if not runs:
        raise EqlctlError("no log files were given")
    if not is_time_unit(units[time]) and (step := np.median(np.diff(runs[0].time))) >= 1:
        notes.append(f"Read {time} as seconds, which makes a step {step:g} s. If it is not, put its unit in its name.")
    if converted := _to_radians(runs, states, angles, degrees, units):
        notes.append(f"Converted {listing(converted)} from degrees to radians.")
    held = np.concatenate([run.inputs for run in runs])
    signals = signals.replace(
        logged_in_degrees=tuple(converted),
        input_bounds=tuple(zip(held.min(axis=0).tolist(), held.max(axis=0).tolist())),
    )
    is_angle = np.isin(states, angles)
    return [
        Trial(
            run.time - run.time[0],
            _with_rates(run, is_angle) if derived else run.states,
            run.inputs,
            signals,
            tuple(notes),
        )
        for run in runs
    ]


def _read(
    path: PathLike,
    time: str,
    states: Sequence[str],
    inputs: Sequence[str],
    angles: Sequence[str],
    tally: Counter[str],
    units: dict[str, str],
) -> list[Run]:
    """The file's runs. `tally` gets what was left out, and `units` what each column says of its unit."""
    texts, short = read_columns(path, [time, *states, *inputs])
    if short:
        tally[f"rows with too few fields (first at line {short[0]})"] = len(short)
    if texts[time].empty and not short:
        raise EqlctlError(f"{path} has a header and no rows")
    if texts[time].empty:
        raise EqlctlError(f"{path}, line {short[0]}: too few fields, here and in every row below")
    units |= {name: unit_of(name, cells) for name, cells in texts.items()}
    has_clock = is_clock(texts[time])
    numbers = to_numbers({name: cells for name, cells in texts.items() if name != time or not has_clock}, str(path))
    stamps = (
        clock_seconds(texts[time], str(path)) if has_clock else in_seconds(numbers[time], time, units[time], str(path))
    )
    timed = np.isfinite(stamps)
    units[time] = "s" if has_clock else units[time]
    for name, values in (numbers | {time: stamps}).items():
        cells = texts[name][np.isnan(values) & (timed | (name == time))]
        words = cells[~cells.str.strip().str.lower().isin(_EMPTY)]
        if len(words) > max(5, 0.05 * len(values)) or (len(words) and not np.isfinite(values).any()):
            raise EqlctlError(
                f"{path}, line {words.index[0]}: {words.iloc[0][:40]!r} in column {name!r} is not a number"
            )
        if not np.isfinite(values).any():
            raise EqlctlError(f"{path}: the column {name!r} is empty")
        if len(cells):
            tally[f"cells of {name} with no number (first at line {cells.index[0]})"] = len(cells)
    if timed.sum() < 2:
        return []
    table = np.column_stack([numbers[name] for name in (*states, *inputs)])[timed]
    spans = np.fmax.reduce(table) - np.fmin.reduce(table)
    periods = np.array(
        [(name in angles) * (360 if 300 < span <= 360 else 2 * np.pi) for name, span in zip(states, spans)]
    )
    measured, held = np.split(table, [len(states)], axis=1)
    return list(unbroken_runs(stamps[timed] - stamps[timed][0], measured, held, periods, str(path), tally))


def _to_radians(
    runs: list[Run], states: Sequence[str], angles: Sequence[str], degrees: bool | None, units: dict[str, str]
) -> list[str]:
    """Convert, in place, each angle that is in degrees and any state that is its rate in degrees; give their names."""
    seconds = np.concatenate([np.diff(run.time) for run in runs])
    before, after = (np.concatenate([run.states[part] for run in runs]) for part in (np.s_[:-1], np.s_[1:]))
    in_degrees = [
        name
        for name in angles
        if (_looks_like_degrees(runs, states.index(name), units[name]) if degrees is None else degrees)
    ]
    for name in list(in_degrees):
        speed = (((after - before)[:, states.index(name)] + 180) % 360 - 180) / seconds
        misses = np.median(np.abs((before + after).T / 2 - speed), axis=1)
        rate = states[int(misses.argmin())]
        if misses.min() < 0.6 * np.median(np.abs(speed)) and rate not in angles:
            in_degrees.append(rate)
    for run in runs:
        run.states[:, np.isin(states, in_degrees)] *= np.pi / 180
    return in_degrees


def _looks_like_degrees(runs: list[Run], column: int, unit: str) -> bool:
    angle = np.concatenate([run.states[:, column] for run in runs])
    if unit in _DEGREES or unit.startswith("rad") or np.ptp(angle) < 2 * np.pi + 0.1:
        return unit in _DEGREES
    steps = np.abs(np.concatenate([np.diff(run.states[:, column]) for run in runs]))
    if np.quantile(steps, 0.8) > 1.5 or (np.ptp(angle) <= 360 and steps.max() > 340):
        return True
    # Otherwise the motion tells: forces depend on the sin and cos of the angle in its right unit.
    spaced = [(run.states[:: 1 + len(run.time) // 500, column], run.time[:: 1 + len(run.time) // 500]) for run in runs]
    spaced = [(values, time) for values, time in spaced if len(time) > 2]
    if not spaced:
        return False
    bends = np.concatenate([np.gradient(np.gradient(values, time), time) for values, time in spaced])
    angle = np.concatenate([values for values, _ in spaced])
    explained = []
    for radians in (angle, np.radians(angle)):
        design = np.column_stack([np.ones_like(angle), np.sin(radians), np.cos(radians)])
        explained.append((design @ np.linalg.lstsq(design, bends)[0]).var() / (bends.var() + 1e-300))
    return bool(
        explained[1] > 0.3
        and explained[1] > 5 * explained[0]
        and np.quantile(steps / np.median(np.diff(runs[0].time)), 0.9) > 10
    )


def _with_rates(run: Run, is_angle: Array) -> Array:
    positions = np.where(is_angle, np.unwrap(run.states, axis=0), run.states)
    return np.column_stack([run.states, *(rate_of(position, run.time) for position in positions.T)])
