"""Running a benchmark's cells on the package's grid runner, and printing them as a table."""

import argparse
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from eqlctl.experiments.grid import Row, run_grid

FIRST_SEED = 1000  # settings were tuned on seeds below this


def seeds(count: int) -> range:
    return range(FIRST_SEED, FIRST_SEED + count)


def main(
    description: str | None,
    parts: Mapping[str, tuple[Callable[..., Mapping[str, Any]], Sequence[Row]]],
    alone: Sequence[str] = (),
    needs_data: bool = False,
    show: Callable[[str, list[Row]], None] | None = None,
) -> None:
    """Run each part's function on its cells. The parts named in `alone` measure time, so they use one worker."""
    parser = argparse.ArgumentParser(description=description)
    if needs_data:
        parser.add_argument("data", help="the folder of logs")
    parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts), help="the parts to run")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--out", type=Path, help="a folder that keeps each result, so that a run can be resumed")
    arguments = parser.parse_args()
    for name in arguments.only:
        journal = arguments.out / f"{name}.jsonl" if arguments.out else None
        function, cells = parts[name]
        function = partial(function, arguments.data) if needs_data else function
        (show or report)(
            name, run_grid(function, cells, workers=1 if name in alone else arguments.workers, journal=journal)
        )


def report(title: str, rows: list[Row]) -> None:
    """Print a line for each group of cells that differ only in their seed.

    A flag is counted, with the seeds that missed. A number gives its median, [least, greatest] and mean.
    """
    groups: dict[str, list[Row]] = {}
    for row in rows:
        groups.setdefault(" ".join(f"{k}={v}" for k, v in row["cell"].items() if k != "seed"), []).append(row)
    print(f"\n## {title}")
    for label, group in groups.items():
        fields = dict.fromkeys(key for row in group for key in row if key not in ("cell", "failure"))
        print(f"{label}: " + "; ".join(filter(None, (_summary(group, key) for key in fields))), flush=True)
        for row in group:
            if "failure" in row:
                print(f"  seed {row['cell'].get('seed')} failed: {row['failure']}")


def _summary(group: list[Row], key: str) -> str:
    values = [row[key] for row in group if key in row]
    if isinstance(values[0], bool):
        missed = [row["cell"].get("seed") for row in group if not row.get(key)]
        return f"{key} {sum(values)} of {len(group)}" + (f" (missed {missed})" if 0 < len(missed) <= 4 else "")
    if isinstance(values[0], str):
        return f"{key} {values[0]}" if len(group) == 1 else ""
    spread = f" [{min(values):.3g}, {max(values):.3g}] mean {np.mean(values):.4g}" if len(values) > 1 else ""
    return f"{key} {np.median(values):.4g}{spread}"
