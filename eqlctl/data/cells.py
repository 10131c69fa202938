"""Turning a log's text cells into numbers and times."""

import re
import warnings
from collections.abc import Mapping

import numpy as np
import pandas as pd

from eqlctl.arrays import Array
from eqlctl.errors import EqlctlError

_TIME_UNITS = {
    1e-9: "ns nanos nanosecond",
    1e-6: "us µs μs usec micros microsecond",
    1e-3: "ms msec millis millisecond",
    1.0: "s sec second",
    60.0: "min minute",
    3600.0: "h hr hour",
    86_400.0: "day",
}
_SECONDS_PER = {
    name + plural: seconds for seconds, names in _TIME_UNITS.items() for name in names.split() for plural in ("", "s")
}


def unit_of(column: str, cells: "pd.Series[str]") -> str:
    """In lower case: a units row's entry, or the end of the name, as in `time (ms)`, `t/ms`, `TimeUS` or `millis`."""
    first = cells.iloc[0].strip(" ([])").lower()
    if first in _SECONDS_PER or first.startswith(("deg", "rad", "°")):
        return first
    match = re.search(
        r"[(\[]\s*([^()\[\]]+?)\s*[)\]]\s*$|(?:[_ /]|(?<=[a-z])(?=[A-Z]))([^\W_]+)$|^([a-z]{5,})$", column
    )
    return match[match.lastindex or 0].lower() if match else ""


def to_numbers(columns: Mapping[str, "pd.Series[str]"], source: str) -> dict[str, Array]:
    """Each column as floats, NaN where a cell holds no number. The series' index is the line number.

    The decimal mark is the one that the file uses where it cannot be a thousands separator.
    """
    numbers = {name: _floats(cells) for name, cells in columns.items()}
    odd = pd.concat([cells[np.isnan(numbers[name])] for name, cells in columns.items()])
    if not odd.str.contains(r"\d").any():
        return numbers
    texts = {
        name: cells.str.normalize("NFKC").str.replace("[\\s'’]", "", regex=True).str.replace("[−–]", "-", regex=True)
        for name, cells in columns.items()
    }
    every = pd.concat(texts.values())
    shown = {mark: every[every.str.fullmatch(_decimal(mark)) & ~every.str.fullmatch(_grouped(mark))] for mark in ",."}
    doubtful = every[every.str.fullmatch(_grouped(",")) | (every.str.fullmatch(_grouped(".")) & bool(len(shown[","])))]
    if len(doubtful) and bool(len(shown[","])) == bool(len(shown["."])):
        raise EqlctlError(
            f"{source}, line {doubtful.index[0]}: {doubtful.iloc[0]!r} could hold a decimal mark or a thousands "
            "separator; save the file with one decimal mark and no thousands separators"
        )
    thousands = "." if len(shown[","]) else ","
    for name, cells in texts.items():
        grouped = cells.str.fullmatch(rf"{_grouped(thousands)}([{',.'.replace(thousands, '')}]\d*)?")
        numbers[name] = _floats(cells.mask(grouped, cells.str.replace(thousands, "")).str.replace(",", "."))
    return numbers


def is_clock(cells: "pd.Series[str]") -> bool:
    """Whether a time column holds dates or times of day, not numbers."""
    return bool(cells.head(200).str.contains(r"\d:\d").mean() > 0.5)


def in_seconds(values: Array, column: str, unit: str, source: str) -> Array:
    """A numeric time column. Without a unit it is taken as seconds."""
    known = values[np.isfinite(values)]
    if unit not in _SECONDS_PER:
        advice = "rename the column with its unit, as in 'time (s)', 'time (ms)' or 'time (days)'"
        if column.rstrip().endswith((")", "]")) and unit:
            raise EqlctlError(f"{source}: the unit of {column!r} is not known; {advice}")
        if len(known) > 2 and known.min() > 36_500 and known.max() < 55_000 and np.median(np.diff(known)) < 9e-4:
            raise EqlctlError(f"{source}: {known[0]} in {column!r} could be seconds or a spreadsheet's date; {advice}")
    return values * _SECONDS_PER.get(unit, 1.0)


def is_time_unit(unit: str) -> bool:
    return unit in _SECONDS_PER


def clock_seconds(cells: "pd.Series[str]", source: str) -> Array:
    """Seconds since the first stamp; NaN where a cell is none."""
    texts = cells.str.normalize("NFKC").str.strip().str.replace(r"(:\d\d),(\d)", r"\1.\2", regex=True)
    if (short := texts.head(200).str.fullmatch(r"\d+:\d+")).mean() > 0.9:
        raise EqlctlError(
            f"{source}: the time {texts.head(200)[short].iloc[0]!r} could be hours or minutes; write it as hh:mm:ss"
        )
    if texts.head(200).str.fullmatch(r"[\d:.]+").mean() > 0.5:
        spans = pd.to_timedelta(texts.mask(texts.str.count(":") == 1, "0:" + texts), errors="coerce")
        seconds = spans.dt.total_seconds().to_numpy(copy=True)
        known = np.isfinite(seconds)
        passed_midnight = np.diff(seconds[known], prepend=0) < -86_000
        seconds[known] += 86_400 * np.cumsum(passed_midnight)
        return seconds
    readings = []
    for day_first in (False, True):
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            stamps = pd.to_datetime(texts, errors="coerce", utc=True, dayfirst=day_first)
            # Loggers leave out a fraction that is zero, so a few stamps may have another layout.
            stamps = stamps.fillna(
                pd.to_datetime(texts[stamps.isna()], errors="coerce", utc=True, dayfirst=day_first, format="mixed")
            )
        readings.append((stamps - stamps.min()).dt.total_seconds().to_numpy())
        if (
            np.isfinite(readings[-1]).all()
            and stamps.dt.date.iloc[0] == stamps.dt.date.iloc[-1]
            and readings[-1].max() < 86_400
        ):
            break
    # Only differences matter, so day and month count only across midnight, where one order makes it one day.
    return min(readings, key=lambda seconds: (np.isnan(seconds).sum(), np.nanmax(np.append(seconds, 0))))


def _floats(cells: "pd.Series[str]") -> Array:
    try:
        values = np.array(cells.tolist(), dtype=float)
    except ValueError:
        values = np.array([_float(cell) for cell in cells.tolist()])
    return np.where(np.isfinite(values), values, np.nan)


def _float(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        return np.nan


def _grouped(mark: str) -> str:
    return rf"[+-]?[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+"


def _decimal(mark: str) -> str:
    return rf"[+-]?[\d{',.'.replace(mark, '')}]*[{mark}]\d+(?:[eE][+-]?\d+)?"
