"""Turning a log's text cells into numbers and times."""

import re
import warnings
from collections.abc import Mapping

import numpy as np
import pandas as pd

from eqlctl.arrays import Array
from eqlctl.errors import EqlctlError

_SECONDS_PER = {
    "ms": 1e-3,
    "msec": 1e-3,
    "millis": 1e-3,
    "us": 1e-6,
    "µs": 1e-6,
    "μs": 1e-6,
    "micros": 1e-6,
    "ns": 1e-9,
}
_SECONDS_PER |= {"min": 60.0, "h": 3600.0, "days": 86_400.0, "s": 1.0, "sec": 1.0}


def unit_of(column: str) -> str:
    """What follows a column's name, as in `time (ms)`, `angle [deg]` or `time_ms`; in lower case."""
    match = re.search(r"[(\[]\s*([^()\[\]]+?)\s*[)\]]\s*$|[_ ]([^\W_]+)$", column)
    return (match[1] or match[2]).lower() if match else ""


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


def in_seconds(values: Array, column: str, source: str) -> Array:
    """A numeric time column, by the unit in its name. Without one it is taken as seconds."""
    known = values[np.isfinite(values)]
    is_serial = len(known) > 2 and known.min() > 36_500 and known.max() < 55_000 and np.median(np.diff(known)) < 9e-4
    if is_serial and unit_of(column) not in _SECONDS_PER:
        raise EqlctlError(
            f"{source}: {known[0]} in column {column!r} could be seconds or a spreadsheet's date, in days; "
            f"rename the column to '{column} (s)' or '{column} (days)'"
        )
    return values * _SECONDS_PER.get(unit_of(column), 1.0)


def clock_seconds(cells: "pd.Series[str]") -> Array:
    """Seconds since the first stamp; NaN where a cell is none."""
    texts = cells.str.normalize("NFKC").str.strip().str.replace(r"(:\d\d),(\d)", r"\1.\2", regex=True)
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
