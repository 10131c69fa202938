"""The named columns of a log, whatever holds it."""

import codecs
import io
import os
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import charset_normalizer
import numpy as np
import pandas as pd
import pyarrow.parquet
import scipy.io

from eqlctl.data.table import MAX_LINE, MAX_ROWS, NoHeader, places_of, read_table
from eqlctl.errors import EqlctlError, listing
from eqlctl.files import PathLike, read_bytes

Source: TypeAlias = PathLike | pd.DataFrame | Mapping[str, Any]

MAX_BYTES = 2_000_000_000


class Columns(NamedTuple):
    """Attributes:
    cells: name → its column, indexed by line or row number.
    short: the lines that were left out for lacking fields.
    """

    source: str
    cells: dict[str, pd.Series]
    short: Sequence[int] = ()


def as_sources(sources: Any) -> list[Source]:
    is_one = isinstance(sources, str | pd.DataFrame | Mapping) or not isinstance(sources, Iterable)
    return [sources] if is_one else list(sources)


def read_columns(source: Source, names: Sequence[str], label: str) -> list[Columns]:
    """One table, or one for each sheet that has the columns. `label` names a source that is no file."""
    if isinstance(source, pd.DataFrame):
        levels = {name or "index": source.index.get_level_values(k) for k, name in enumerate(source.index.names)}
        columns = [*source.items(), *(each for each in levels.items() if each[0] not in source.columns)]
        return [_typed(label, columns, names)]
    if isinstance(source, Mapping):
        return [_typed(label, list(_flattened(source)), names)]
    if not isinstance(source, str | os.PathLike):
        raise EqlctlError(f"a log is a path, a DataFrame or a mapping of arrays, not {type(source).__name__}")
    content, suffix = read_bytes(source, limit=MAX_BYTES), Path(source).suffix.lower()
    try:
        return list(_READERS.get(suffix, _text)(str(source), content, names))
    except EqlctlError:
        raise
    except Exception as error:  # each library has its own errors for a damaged file
        raise EqlctlError(f"cannot read {source} as a {suffix} file: {error}") from error


def _text(source: str, content: bytes, names: Sequence[str]) -> Iterator[Columns]:
    matches = charset_normalizer.from_bytes(content.removeprefix(codecs.BOM_UTF8), threshold=1)
    decoded = max(matches, key=partial(_likelihood, names), default=None)
    if decoded is None:
        raise EqlctlError(f"{source} is not text; a log is a text table or one of {listing(_READERS)}")
    yield Columns(source, *read_table(io.TextIOWrapper(io.BytesIO(decoded.output()), "utf-8"), names, source))


def _likelihood(names: Sequence[str], match: charset_normalizer.CharsetMatch) -> tuple[int, bool]:
    """A few accents among many digits fit most encodings alike, so the names that are wanted decide."""
    head = match.raw[:MAX_LINE].decode(match.encoding, "ignore").casefold()
    return sum(name.casefold() in head for name in names), "utf_8" in match.could_be_from_charset


def _workbook(source: str, content: bytes, names: Sequence[str]) -> Iterator[Columns]:
    """A sheet has the titles and units rows of a text table, so it is read as one."""
    if sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(content)).infolist()) > MAX_BYTES:
        raise EqlctlError(f"{source} unpacks to more than the limit of {MAX_BYTES / 1e6:g} MB")
    sheets = pd.read_excel(io.BytesIO(content), None, header=None, dtype=object, engine="openpyxl")
    refusals = []
    for title, sheet in sheets.items():
        label = f"{source}, sheet {title!r}" if len(sheets) > 1 else source
        try:
            yield Columns(label, *read_table(io.StringIO(sheet.to_csv(header=False, index=False)), names, label))
        except NoHeader as refusal:
            refusals.append(refusal)
    if len(refusals) == len(sheets):
        raise min(refusals, key=lambda refusal: refusal.missing)


def _parquet(source: str, content: bytes, names: Sequence[str]) -> Iterator[Columns]:
    _require_few(pyarrow.parquet.read_metadata(io.BytesIO(content)).num_rows, source)
    yield from read_columns(pd.read_parquet(io.BytesIO(content)), names, source)


def _matlab(source: str, content: bytes, names: Sequence[str]) -> Iterator[Columns]:
    if scipy.io.matlab.matfile_version(io.BytesIO(content))[0] > 1:
        raise EqlctlError(f"{source} is a MATLAB 7.3 file; save it again with the option -v7")
    variables = scipy.io.loadmat(io.BytesIO(content), simplify_cells=True)
    yield _typed(source, list(_flattened({k: v for k, v in variables.items() if not k.startswith("__")})), names)


_READERS = {".xlsx": _workbook, ".parquet": _parquet, ".mat": _matlab}


def _flattened(variables: Mapping[Any, Any]) -> Iterator[tuple[Any, Any]]:
    """A struct's field is `name.field`, and a matrix's columns are `name_1`, `name_2` and so on."""
    for name, value in variables.items():
        if isinstance(value, Mapping):
            yield from ((f"{name}.{field}", each) for field, each in _flattened(value))
        elif isinstance(value, np.ndarray) and value.ndim == 2:
            columns = value.T if len(value) >= value.shape[1] else value
            yield from ((name if len(columns) == 1 else f"{name}_{k}", each) for k, each in enumerate(columns, 1))
        else:
            yield name, value


def _typed(source: str, columns: list[tuple[Any, Any]], names: Sequence[str]) -> Columns:
    cells = {}
    for name, place in zip(names, places_of([str(field) for field, _ in columns], names, source)):
        values = columns[place][1]
        if not pd.api.types.is_list_like(values) or getattr(values, "ndim", 1) != 1:
            raise EqlctlError(f"{source}: {name!r} must hold one value for each row")
        _require_few(len(values), source)
        cells[name] = pd.Series(values).infer_objects().set_axis(pd.RangeIndex(1, len(values) + 1))
    if len(set(map(len, cells.values()))) > 1:
        lengths = ", ".join(f"{name!r} has {len(column)}" for name, column in cells.items())
        raise EqlctlError(f"{source}: each column needs as many rows, but {lengths}")
    return Columns(source, cells)


def _require_few(rows: int, source: str) -> None:
    if rows > MAX_ROWS:
        raise EqlctlError(f"{source} has more than the limit of {MAX_ROWS} rows")
