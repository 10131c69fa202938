"""Running one function over a grid of settings, in parallel, so that no finished work is lost."""

import json
import logging
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import nullcontext
from itertools import product
from pathlib import Path
from typing import Any

from joblib import Parallel, delayed

from eqlctl.errors import EqlctlError
from eqlctl.files import read_bytes

log = logging.getLogger("eqlctl")

Row = dict[str, Any]
MAX_CELLS = 100_000


def grid(**axes: Collection[Any]) -> list[Row]:
    """Every combination of the values along each axis."""
    values = list(axes.values())
    if (count := math.prod(map(len, values))) > MAX_CELLS:
        raise EqlctlError(f"a grid of {count} cells is beyond the limit of {MAX_CELLS}")
    return [dict(zip(axes, cell)) for cell in product(*values)]


def run_grid(
    function: Callable[..., Mapping[str, Any]], cells: Sequence[Row], *, workers: int = 1, journal: Path | None = None
) -> list[Row]:
    """`{"cell": settings, **function(**settings)}` for each cell, in order; or `"failure"`, if it raised.

    Each row is appended to `journal` as it comes. A cell that has a result there is not run again.
    """
    content = read_bytes(journal, limit=1_000_000_000) if journal and journal.exists() else b""
    done, is_cut_short = {_key(row["cell"]): row for row in _rows(content)}, content[-1:] not in (b"", b"\n")
    left = {_key(cell): cell for cell in cells if "failure" in done.get(_key(cell), {"failure": ""})}
    try:
        if journal:
            journal.parent.mkdir(parents=True, exist_ok=True)
        with journal.open("a") if journal else nullcontext() as stream:
            if stream and is_cut_short:
                print(file=stream)
            runs = Parallel(workers, return_as="generator_unordered", batch_size=1)
            for count, line in enumerate(runs(delayed(_run)(function, cell) for cell in left.values()), start=1):
                row = json.loads(line)
                done[_key(row["cell"])] = row
                if stream:
                    print(line, file=stream, flush=True)
                log.info("Finished %d of %d cells", count, len(left))
    except BrokenExecutor as error:
        raise EqlctlError("a worker died, perhaps for want of memory; run the same command to resume") from error
    except OSError as error:
        raise EqlctlError(f"cannot write {journal}: {error.strerror or error}") from error
    return [done[_key(cell)] for cell in cells]


def _run(function: Callable[..., Mapping[str, Any]], cell: Row) -> str:
    try:
        result = function(**cell)
    except Exception as error:
        result = {"failure": f"{type(error).__name__}: {error}"}
    return json.dumps({"cell": cell, **result}, default=lambda value: value.tolist())


def _key(cell: Row) -> str:
    return json.dumps(cell, sort_keys=True)


def _rows(content: bytes) -> list[Row]:
    """Every whole row. A kill may have cut a line short."""
    rows = []
    for line in content.splitlines():
        try:
            row = json.loads(line)
        except ValueError:
            continue
        if isinstance(row, dict) and "cell" in row:
            rows.append(row)
    return rows
