"""Seconds from a column of dates, times of day or time spans. pandas parses them."""

import warnings

import numpy as np
import pandas as pd

from eqlctl.arrays import Array
from eqlctl.data.cells import as_text
from eqlctl.errors import EqlctlError

HOUR, DAY = 3600, 86_400
SAMPLE = 200  # cells that tell a column's kind
_CLOCK = r"\d:\d|\d[-/.]\s*\d+[-/.]\s*\d|\d+\W*[^\W\d]{3,}\W*\d|^[^\W\d]{3,}\W+\d|\d days?$"
_SPAN = r"[\d:.]+|-?\d+ days?,? ?\+?[\d:.]*"


def is_clock(cells: pd.Series) -> bool:
    if cells.dtype.kind in "mM":
        return True
    texts = as_text(cells.head(SAMPLE))
    is_grouped_number = texts.str.fullmatch(r"\d{1,3}(\.\d{3})+(,\d*)?")
    return bool((texts.str.contains(_CLOCK) & ~is_grouped_number)[texts != ""].astype(float).mean() > 0.5)


def clock_seconds(cells: pd.Series, source: str) -> Array:
    """Seconds since the first stamp; NaN where a cell is none."""
    if cells.dtype.kind in "mM":
        return _seconds(cells)
    texts = as_text(cells).str.replace(r"(:\d\d),(\d)", r"\1.\2", regex=True)
    head = texts[texts != ""].head(SAMPLE)
    if (short := head.str.fullmatch(r"\d+:\d+")).mean() > 0.9:
        raise EqlctlError(f"{source}: the time {head[short].iloc[0]!r} could be hours or minutes; write it as hh:mm:ss")
    if (head.str.fullmatch(_SPAN) & head.str.contains(":|day")).mean() > 0.5:
        lacks_hours = texts.str.count(":") == 1
        spans = pd.to_timedelta(
            texts.mask(lacks_hours, "0:" + texts).where(texts.str.contains(":|day")), errors="coerce"
        )
        return _unwrapped(_seconds(spans), HOUR if lacks_hours.mean() > 0.5 else DAY)
    is_year_first = head.str.match(r"\d{4}").mean() > 0.5
    readings = [_unwrapped(_dated(texts, day_first), DAY) for day_first in (False, True)[: 1 if is_year_first else 2]]
    # Only differences matter, and the wrong order of day and month makes them uneven.
    ranks = [(np.isnan(seconds).sum(), _unevenness(seconds)) for seconds in readings]
    if ranks[0] == ranks[-1] and not np.allclose(readings[0], readings[-1], equal_nan=True):
        raise EqlctlError(f"{source}: {head.iloc[-1]!r} could begin with the day or the month; write it as yyyy-mm-dd")
    return readings[ranks.index(min(ranks))]


def _dated(texts: pd.Series, day_first: bool) -> Array:
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        stamps = pd.to_datetime(texts, errors="coerce", utc=True, dayfirst=day_first)
        # Loggers leave out a fraction that is zero, so a few stamps may have another layout.
        rest = texts[stamps.isna() & texts.str.contains(_CLOCK)]
        others = pd.to_datetime(rest, errors="coerce", utc=True, dayfirst=day_first, format="mixed")
    return _seconds(pd.concat([stamps.drop(rest.index), others]).reindex(texts.index) if len(rest) else stamps)


def _seconds(stamps: pd.Series) -> Array:
    return ((stamps - stamps.min()) / pd.Timedelta(seconds=1)).to_numpy(float, copy=True, na_value=np.nan)


def _unwrapped(seconds: Array, period: int) -> Array:
    """A clock that shows no date starts again at midnight, and one that shows no hours on the hour."""
    known = np.isfinite(seconds)
    if seconds[known].max(initial=0) < period:
        seconds[known] = np.unwrap(seconds[known], period=period)
    return seconds


def _unevenness(seconds: Array) -> float:
    """The longest step in usual ones, to the nearest whole, since months differ in length."""
    steps = np.abs(np.diff(seconds[np.isfinite(seconds)]))
    return float(np.round(steps.max() / np.median(steps[steps > 0]))) if steps.any() else 0.0
