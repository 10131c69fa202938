"""Turning a log's cells into numbers, and finding the unit that a column states."""

import re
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
SECONDS_PER = {
    name + plural: seconds for seconds, names in _TIME_UNITS.items() for name in names.split() for plural in ("", "s")
}
_TRUTHS = {"true": "1", "false": "0"}


def unit_of(column: str, cells: pd.Series) -> str:
    """In lower case: a units row's entry, or the end of the name, as in `time (ms)`, `t/ms`, `TimeUS` or `millis`."""
    first = str(cells.iloc[0]).strip(" ([])").lower()
    if first in SECONDS_PER or first.startswith(("deg", "rad", "°")):
        return first
    match = re.search(
        r"[(\[]\s*([^()\[\]]+?)\s*[)\]]\s*$|(?:[_ /]|(?<=[a-z])(?=[A-Z]))([^\W_]+)$|^([a-z]{5,})$", column
    )
    return match[match.lastindex or 0].lower() if match else ""


def as_text(cells: pd.Series) -> pd.Series:
    """With typeset and full-width characters made plain."""
    return cells.astype(object).where(cells.notna(), "").map(str).astype(object).str.normalize("NFKC").str.strip()


def to_numbers(columns: Mapping[str, pd.Series], source: str) -> dict[str, Array]:
    """Each column as floats, NaN where a cell holds no finite number. The series' index is the line number.

    The decimal mark is the one that the file uses where it cannot be a thousands separator.
    """
    numbers = {name: _floats(cells) for name, cells in columns.items()}
    odd = pd.concat([as_text(cells[np.isnan(numbers[name])]) for name, cells in columns.items()])
    if not odd.str.contains(r"\d|true|false", case=False).any():
        return numbers
    texts = {
        name: as_text(cells).str.lower().str.replace("[\\s'’]", "", regex=True).str.replace("[−–]", "-", regex=True)
        for name, cells in columns.items()
        if cells.dtype.kind not in "biuf"
    }
    thousands = _thousands_separator(pd.concat(texts.values()), source)
    for name, cells in texts.items():
        grouped = cells.str.fullmatch(rf"{_grouped(thousands)}([{',.'.replace(thousands, '')}]\d*)?")
        plain = cells.mask(grouped, cells.str.replace(thousands, "")).str.replace(",", ".")
        numbers[name] = _floats(plain.replace(_TRUTHS))
    return numbers


def _thousands_separator(cells: pd.Series, source: str) -> str:
    grouped = {mark: cells.str.fullmatch(_grouped(mark)) for mark in ",."}
    has_comma, has_point = ((cells.str.fullmatch(_decimal(mark)) & ~grouped[mark]).any() for mark in ",.")
    doubtful = cells[grouped[","] | (grouped["."] & has_comma)]
    if len(doubtful) and has_comma == has_point:
        raise EqlctlError(
            f"{source}, line {doubtful.index[0]}: {doubtful.iloc[0]!r} could hold a decimal mark or a thousands "
            "separator; save the file with one decimal mark and no thousands separators"
        )
    return "." if has_comma else ","


def _floats(cells: pd.Series) -> Array:
    if cells.dtype.kind in "mMc":
        return np.full(len(cells), np.nan)
    try:
        values = cells.to_numpy(float, na_value=np.nan)
    except (TypeError, ValueError):  # pandas then tells what is a number, but its own conversion drops digits
        values = cells[pd.to_numeric(cells, errors="coerce").notna()].astype(float).reindex(cells.index).to_numpy()
    return np.where(np.isfinite(values), values, np.nan)


def _grouped(mark: str) -> str:
    return rf"[+-]?[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+"


def _decimal(mark: str) -> str:
    return rf"[+-]?[\d{',.'.replace(mark, '')}]*[{mark}]\d+(?:[eE][+-]?\d+)?"
