"""A file of equations, as `eqlctl fit --known` takes it."""

import re
from collections.abc import Collection
from pathlib import Path

import charset_normalizer
import sympy

from eqlctl.errors import EqlctlError
from eqlctl.files import read_bytes
from eqlctl.model.parsing import with_free_names

MAX_BYTES, MAX_NODES = 1_000_000, 20_000
_LINE = re.compile(r"(?:`([^`]+)`|([^\W\d]\w*))\s*(['’′]?)\s*=(.*)")


def read_known(path: Path, states: Collection[str]) -> dict[str, sympy.Expr]:
    """Each line is `state' = rate`, or `name = value` for use in the lines below. A `#` begins a comment."""
    rates: dict[str, sympy.Expr] = {}
    values: dict[sympy.Symbol, sympy.Expr] = {}
    text = str(charset_normalizer.from_bytes(read_bytes(path, limit=MAX_BYTES), threshold=1).best() or "")
    for number, line in enumerate(text.splitlines(), 1):
        if not (line := re.sub(r"(`[^`]*`)|#.*", lambda match: match[1] or "", line).strip()):
            continue
        try:
            if not (match := _LINE.fullmatch(line)):
                raise EqlctlError("write state' = rate, or name = value")
            name, value = match[1] or match[2], with_free_names(match[4]).xreplace(values)
            used = {symbol.name for each in (*rates.values(), *values.values()) for symbol in each.free_symbols}
            if name in rates or sympy.Symbol(name) in values:
                raise EqlctlError(f"{name!r} is given twice")
            if not match[3] and (name in states or name in used):
                raise EqlctlError(f"write {name}' for a rate, and give a value above the lines that use it")
            if sum(1 for _ in zip(range(MAX_NODES), sympy.preorder_traversal(value))) == MAX_NODES:
                raise EqlctlError(f"written out, it has more than the limit of {MAX_NODES} operations")
        except EqlctlError as error:
            raise EqlctlError(f"{path}, line {number}: {error}") from error
        if match[3]:
            rates[name] = value
        else:
            values[sympy.Symbol(name)] = value
    if not rates:
        raise EqlctlError(f"{path} has no line of the form state' = rate")
    return rates
