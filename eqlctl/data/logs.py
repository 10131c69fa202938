"""Trials from logs."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from eqlctl.arrays import Array
from eqlctl.data import timescale
from eqlctl.data.angles import angle_unit, counter_period, to_radians
from eqlctl.data.cells import SECONDS_PER, as_text, to_numbers, unit_of
from eqlctl.data.clock import clock_seconds, is_clock
from eqlctl.data.rates import with_rates
from eqlctl.data.rotations import Rotations, as_rotations, continuous, is_rotation
from eqlctl.data.runs import Run, unbroken_runs
from eqlctl.data.signals import Signals, as_names, rate_names, with_names
from eqlctl.data.sources import Columns, Source, as_sources, read_columns
from eqlctl.data.trial import Trial
from eqlctl.errors import EqlctlError, listing, require_known

_EMPTY = {"", "na", "n/a", "#n/a", "nan", "-nan", "null", "none", "-"}
FEW_WORDS, FEW_WORDS_SHARE = 5, 0.05  # a column with more is not one of numbers


@dataclass
class _Log:
    """Attributes:
    stamps: (n,) in the time column's own numbers. values: (n, states + inputs), NaN where a cell has none.
    scale: seconds per such number, if known. units: what each column says of its unit.
    tally: what was left out, by reason.
    """

    source: str
    stamps: Array
    values: Array
    scale: float | None
    units: dict[str, str]
    tally: Counter[str]
    runs: list[Run] = field(default_factory=list)


def read_logs(
    paths: Source | Iterable[Source],
    *,
    time: str,
    states: Sequence[str],
    inputs: Sequence[str] = (),
    angles: Sequence[str] = (),
    rotations: Rotations = (),
    disturbances: Sequence[str] = (),
    order: int = 1,
    degrees: bool | None = None,
    time_unit: str | None = None,
) -> list[Trial]:
    """One trial for each unbroken run in the logs. What was converted or left out is in each trial's `notes`.

    Args:
        paths: one log or several. Each is a text table, an .xlsx, .parquet or .mat file, a DataFrame, or a mapping
            of arrays.
        time: the column of numbers, dates, times of day or time spans.
        inputs: each row's input acts from that row on.
        angles: the states that are periodic.
        rotations: each four states (w, x, y, z) that are a unit quaternion, body to world.
        disturbances: the columns that are measured and never commanded. They join the inputs.
        order: 2 if the states are positions alone; `<name>_dot` states then follow them.
        degrees: whether the angles are in degrees. By default their names and values tell. Trials are in radians.
        time_unit: "s", "ms", "us", "ns", "min", "h" or "days", for times that are numbers. By default the column's
            name tells, as in `time (ms)`, or a logged rate, or a date since 1970.

    Examples:
        >>> t = np.arange(0, 5, 0.01)
        >>> log = {"time (s)": t, "x": np.sin(t), "force": np.cos(3 * t)}
        >>> (trial,) = eqlctl.read_logs(log, time="time (s)", states=["x"], inputs=["force"], order=2)
        >>> trial.signals.states
        ('x', 'x_dot')
    """
    states, angles, disturbances = as_names(states), as_names(angles), as_names(disturbances)
    inputs = with_names(as_names(inputs), disturbances)
    if time in (*states, *inputs):
        raise EqlctlError(f"{time!r} cannot be both the time and a state or input")
    if time_unit is not None and str(time_unit).lower() not in SECONDS_PER:
        raise EqlctlError(f"unknown time unit {time_unit!r}; choose from s, ms, us, ns, min, h and days")
    require_known(angles, states, "angle")
    derived = rate_names(states, order)
    signals = Signals(
        states=states + derived,
        inputs=inputs,
        angles=tuple(name for name in states if name in angles),
        rotations=as_rotations(rotations),
        disturbances=tuple(name for name in inputs if name in disturbances),
        input_bounds=((0, 0),) * len(inputs),
        derived=derived,
    )
    sources = as_sources(paths)
    logs = [
        _numbers(columns, time, time_unit)
        for place, source in enumerate(sources, 1)
        for columns in read_columns(source, [time, *states, *inputs], f"log {place}")
    ]
    if not logs:
        raise EqlctlError("no logs were given")

    is_angle = np.isin(states, angles)
    notes = _unwrap_counters(logs, states, angles)
    for log in logs:
        _join_rotations(log, signals)
        log.runs = [run for run in _runs(log, is_angle) if len(run.time) > order]
        if not log.runs:
            wanted = listing([time, *states, *inputs])
            raise EqlctlError(f"{log.source} has no {order + 1} rows in a row with numbers for {wanted}")
        if left_out := ", ".join(f"{count} {reason}" for reason, count in log.tally.items() if count):
            notes.append(f"{Path(log.source).name}: left out {left_out}.")
    notes += _settle_time(logs, time, states, is_angle)
    runs = [_in_seconds(run, log) for log in logs for run in log.runs]
    converted, more = to_radians(runs, states, angles, degrees, _shared_units(logs, angles))
    return [
        Trial(
            run.time,
            with_rates(run.time, run.states, is_angle) if derived else run.states,
            run.inputs,
            signals.replace(
                logged_in_degrees=converted,
                input_bounds=np.column_stack([run.inputs.min(0), run.inputs.max(0)]).tolist(),
            ),
            (*notes, *more),
        )
        for run in runs
    ]


def _numbers(columns: Columns, time: str, time_unit: str | None) -> _Log:
    source, cells, short = columns
    if cells[time].empty:
        where = (
            f", line {short[0]}: too few fields, here and in every row below" if short else " has a header and no rows"
        )
        raise EqlctlError(source + where)
    tally = Counter({f"rows with too few fields (first at line {short[0]})": len(short)} if short else {})
    units, has_clock = {name: unit_of(name, column) for name, column in cells.items()}, is_clock(cells[time])
    numbers = to_numbers({name: column for name, column in cells.items() if name != time or not has_clock}, source)
    if has_clock:
        numbers[time] = clock_seconds(cells[time], source)
    timed = np.isfinite(numbers[time])
    for name, values in numbers.items():
        empty = as_text(cells[name][np.isnan(values) & (timed | (name == time))])
        words = empty[~empty.str.lower().isin(_EMPTY)]
        if len(words) > (max(FEW_WORDS, FEW_WORDS_SHARE * len(values)) if np.isfinite(values).any() else 0):
            raise EqlctlError(
                f"{source}, line {words.index[0]}: {words.iloc[0][:40]!r} in column {name!r} is not a number"
            )
        if not np.isfinite(values).any():
            raise EqlctlError(f"{source}: the column {name!r} is empty")
        if len(empty):
            tally[f"cells of {name} with no number (first at line {empty.index[0]})"] = len(empty)
    scale = (
        1.0
        if has_clock
        else SECONDS_PER[time_unit.lower()]
        if time_unit
        else timescale.stated_scale(time, units[time], source)
    )
    stamps = numbers.pop(time)
    return _Log(source, stamps[timed], np.column_stack(list(numbers.values()))[timed], scale, units, tally)


def _shared_units(logs: list[_Log], angles: Sequence[str]) -> dict[str, str]:
    """Each angle's unit, from whichever logs state one. All logs are converted alike, so those must agree."""
    units = {}
    for name in angles:
        stated = {kind: log.source for log in logs if (kind := angle_unit(log.units[name]))}
        if len(stated) > 1:
            raise EqlctlError(
                f"{name!r} is in degrees in {stated['deg']} but in radians in {stated['rad']}; convert one of them"
            )
        units[name] = next(iter(stated), "")
    return units


def _unwrap_counters(logs: list[_Log], states: Sequence[str], angles: Sequence[str]) -> list[str]:
    """In place, and all logs as one, so that they share their zero."""
    notes = []
    for column, name in enumerate(states):
        values = np.concatenate([log.values[:, column] for log in logs])
        known = np.isfinite(values)
        period = counter_period(values[known])
        if period is None or (name in angles and period == 360):
            continue
        if name in angles:
            raise EqlctlError(
                f"the angle {name!r} holds counts that wrap at {period}; "
                "convert it to radians, or do not declare it an angle"
            )
        values[known] = np.unwrap(values[known], period=period)
        values -= period * np.round(np.median(values[known]) / period)
        for log, part in zip(logs, np.split(values, np.cumsum([len(log.values) for log in logs]))):
            log.values[:, column] = part
        notes.append(f"Unwrapped {name}, which wraps at {period} counts.")
    return notes


def _join_rotations(log: _Log, signals: Signals) -> None:
    """In place, so that no change of sign is interpolated across. A tracker that loses its body logs four zeros."""
    for names, columns in zip(signals.rotations, signals.rotation_columns):
        values = log.values[:, columns]
        is_sound, is_logged = is_rotation(values), np.isfinite(values).all(axis=1)
        if is_sound.sum() <= is_logged.sum() / 2:
            raise EqlctlError(f"{log.source}: {listing(names)} is no unit quaternion in most rows")
        log.tally[f"rows in which {listing(names)} is no unit quaternion"] = int((is_logged & ~is_sound).sum())
        values[is_sound], values[~is_sound] = continuous(values[is_sound]), np.nan
        log.values[:, columns] = values


def _runs(log: _Log, is_angle: Array) -> Iterable[Run]:
    if len(log.stamps) < 2:
        return []
    states, inputs = np.split(log.values, [len(is_angle)], axis=1)
    spans = np.fmax.reduce(states) - np.fmin.reduce(states)
    periods = is_angle * np.where((spans > 300) & (spans <= 360), 360, 2 * np.pi)
    return unbroken_runs(log.stamps - log.stamps[0], states, inputs, periods, log.source, log.tally)


def _settle_time(logs: list[_Log], column: str, states: Sequence[str], is_angle: Array) -> list[str]:
    """Give each log a scale. One that shows none takes that of another with a like step, or else is in seconds."""
    open_logs, notes = [log for log in logs if log.scale is None], []
    steps = [timescale.usual_step(log.runs) for log in open_logs]
    shown = [
        timescale.settled_unit(log.runs, log.stamps[0], is_angle, [log.units[name] for name in states])
        for log in open_logs
    ]
    for log, step, own in zip(open_logs, steps, shown):
        alike = (other for other, its_step in zip(shown, steps) if other and 0.1 < step / its_step < 10)
        unit, reason = own or next(alike, ("seconds", ""))
        log.scale = timescale.UNITS[unit]
        if not reason:
            timescale.require_seconds(log.runs, log.stamps[0], column, log.source)
        if step >= timescale.SLOW:
            why = f", going by {reason}" if reason else ""
            read = f"Read {column} as {unit}, which makes a step {step * log.scale:.3g} s{why}."
            notes.append(f"{read} If not, {timescale.ADVICE}.")
    return list(dict.fromkeys(notes))


def _in_seconds(run: Run, log: _Log) -> Run:
    """From zero. Large stamps lose their last digits as floats, which would pass for jitter."""
    assert log.scale is not None
    blur, seconds = 2 * log.scale * np.spacing(np.abs(log.stamps).max()), log.scale * (run.time - run.time[0])
    is_blurred = 1e-12 < blur < np.diff(seconds).min() / 20
    return run._replace(time=np.round(seconds, -math.ceil(math.log10(blur))) if is_blurred else seconds)
