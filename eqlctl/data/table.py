"""Finding the wanted columns in a delimited text file."""

import csv
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple, TextIO

import pandas as pd

from eqlctl.errors import EqlctlError, listing

MAX_ROWS = 5_000_000
MAX_PREAMBLE = 1000  # lines above the header
MAX_LINE = 1_000_000
_DELIMITERS = (",", ";", "\t", "|", " ")
_COMMENTS = ("#", "%", "//")


class Header(NamedTuple):
    delimiter: str
    fields: list[str]
    columns: list[int]


class NoHeader(EqlctlError):
    missing: int  # names that the closest header lacks


def read_table(stream: TextIO, names: Sequence[str], path: str) -> tuple[dict[str, pd.Series], list[int]]:
    """The text of each named column, indexed by line number; and the lines left out for lacking fields."""
    return _read(enumerate(_lines(stream, path), start=1), names, path)


def places_of(fields: list[str], names: Sequence[str], source: str) -> list[int]:
    """Letter case and spacing of the names do not matter, unless two fields differ in nothing else."""
    if header := _match(fields, names, "", source):
        return header.columns
    raise _no_header(source, fields, names)


def _lines(stream: TextIO, path: str) -> Iterator[str]:
    while line := stream.readline(MAX_LINE):
        if len(line) == MAX_LINE:
            raise EqlctlError(f"{path} has a line longer than the limit of {MAX_LINE} characters")
        yield line


def _read(lines: Iterator[tuple[int, str]], names: Sequence[str], path: str) -> tuple[dict[str, pd.Series], list[int]]:
    header, number = _find_header(lines, names, path), 0

    def content() -> Iterator[str]:
        nonlocal number
        for number, line in lines:  # noqa: B007
            if not line.lstrip().startswith(_COMMENTS) or line.lstrip()[1:4] in ("N/A", "DIV", "VAL", "REF", "NUM"):
                yield line.strip() if header.delimiter == " " else line

    def rows() -> Iterator[list[str]]:
        # Read loosely, a stray quote would swallow every line after it.
        last = number
        try:
            for row in csv.reader(content(), delimiter=header.delimiter, skipinitialspace=True, strict=True):
                yield row
                last = number
        except csv.Error as error:
            raise EqlctlError(f"{path}: a quote after line {last or 1} is not closed properly ({error})") from error

    cells: list[list[str]] = [[] for _ in names]
    numbers, short = [], []
    for row in rows():
        if not any(row):
            continue
        if not (row[0][:1].isdigit() or row[-1][:1].isdigit()) and _overlap(row, names) == len(set(_keys(names))):
            header = _match(row, names, header.delimiter, path) or header  # logs pasted one below another
        elif any(row[len(header.fields) :]):
            raise EqlctlError(
                f"{path}, line {number}: {len(row)} fields under a header of {len(header.fields)}; "
                "if commas are decimal marks here, save the file with semicolons between the fields"
            )
        elif len(row) < (len(header.fields) if header.delimiter == " " else max(header.columns) + 1):
            short.append(number)
        else:
            numbers.append(number)
            for column, index in zip(cells, header.columns):
                column.append(row[index])
            if len(numbers) > MAX_ROWS:
                raise EqlctlError(f"{path} has more than the limit of {MAX_ROWS} rows")
    lines_read = pd.Index(numbers)
    return {name: pd.Series(column, index=lines_read, dtype=object) for name, column in zip(names, cells)}, short


def _find_header(lines: Iterator[tuple[int, str]], names: Sequence[str], path: str) -> Header:
    closest: list[str] = []
    for _, line in islice(lines, MAX_PREAMBLE):
        for delimiter in _DELIMITERS:
            # NumPy writes its header as a comment.
            for text in dict.fromkeys([line.strip(" \n").lstrip("#% "), line.strip(" \n")]):
                fields = next(
                    csv.reader([text[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True), []
                )
                header = _match(fields, names, delimiter, path)
                # A title or a comment may well mention the names among other words.
                if header and not _is_prose(header, line):
                    return header
                if not header and _overlap(fields, names) > _overlap(closest, names):
                    closest = fields
    raise _no_header(path, closest, names)


def _no_header(source: str, fields: Sequence[str], names: Sequence[str]) -> NoHeader:
    missing = [name for name, key in zip(names, _keys(names)) if key not in _keys(fields)] or names
    found = (
        f"its columns are {listing(field[:40] for field in fields[:60])}" if fields else "no header names any of them"
    )
    refusal = NoHeader(f"{source} has no column {listing(missing)}; {found}")
    refusal.missing = len(missing)
    return refusal


def _is_prose(header: Header, line: str) -> bool:
    return header.delimiter == " " and any(mark in line for mark in ",;:\t")


def _overlap(fields: Sequence[str], names: Sequence[str]) -> int:
    return len(set(_keys(fields)) & set(_keys(names)))


def _keys(names: Sequence[str]) -> list[str]:
    return [" ".join(name.split()).casefold() for name in names]


def _match(fields: list[str], names: Sequence[str], delimiter: str, path: str) -> Header | None:
    keys, places = _keys(fields), []
    for name, key in zip(names, _keys(names)):
        exact = [index for index, field in enumerate(fields) if field.strip() == name]
        places.append(
            exact or [index for index, other in enumerate(keys) if other == key and fields[index].strip() not in names]
        )
    if not all(places):
        return None
    for name, found in zip(names, places):
        if len(found) > 1:
            raise EqlctlError(f"{path} has {len(found)} columns called {name!r}; rename all but one")
    return Header(delimiter, fields, [found[0] for found in places])
