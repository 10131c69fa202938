"""Stored results, and what has got better or worse since."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from harness import Group

from eqlctl.experiments.grid import Row
from eqlctl.files import write_bytes

BASELINE = Path(__file__).with_name("baseline.jsonl")
CASE_FACTOR = 1.2  # by which one case's error must change to count
GROUP_FACTOR = 1.05  # and a group's figure, in which many small changes add up
# A cost counts if it changes by this factor, and to or from more than this floor.
COSTS = {"learning": (1.3, 5e8), "planning": (1.3, 2e4), "probes": (2.5, 200.0)}
FARTHEST = 1e6  # what a geometric mean takes for an error that is not finite, or for a failure

Results = dict[str, Row]


class Change(NamedTuple):
    """Of one measure, in a case or in a whole group."""

    subject: str
    measure: str
    before: Any
    after: Any
    is_worse: bool

    def __str__(self) -> str:
        return f"{self.subject}: {self.measure} {shown(self.before)} → {shown(self.after)}"


def load(path: Path = BASELINE) -> Results:
    """Case → its `measures` and `costs`, or its `failure`; and the `commit` that gave them."""
    rows = map(json.loads, path.read_text("utf-8").splitlines() if path.exists() else [])
    return {row.pop("case"): row for row in rows}


def save(results: Results, path: Path = BASELINE) -> None:
    lines = (json.dumps({"case": name, **_rounded(row)}, ensure_ascii=False) + "\n" for name, row in results.items())
    write_bytes(path, "".join(lines).encode())


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(each) for key, each in value.items()}
    return float(f"{value:.4g}") if isinstance(value, float) else value


def changes(group: Group, before: Results, after: Results) -> Iterator[Change]:
    """Over the group's cases in `after`. One that raises is worse unless it did so before."""
    names = [name for name in group.up_to("full") if name in after]
    for name in names:
        yield from _changes_of_case(group, name, before.get(name, {}), after[name])
    common = [name for name in names if name in before]
    if group.figure in group.errors and len(common) > 1:
        old, new = (_mean(group, group.figure, [each[name] for name in common]) for each in (before, after))
        yield from _beyond(f"{group.name}, as a whole", group.figure, old, new, GROUP_FACTOR, 0.0)


def _changes_of_case(group: Group, name: str, before: Row, after: Row) -> Iterator[Change]:
    if ("failure" in before) != ("failure" in after):
        yield Change(name, "failure", before.get("failure"), after.get("failure"), "failure" in after)
    if "measures" not in before or "measures" not in after:
        return
    for measure, old in before["measures"].items():
        new = after["measures"].get(measure)
        if is_flags(old) and _misses(new) != _misses(old):
            yield Change(name, measure, old, new, _misses(new) > _misses(old))
        if measure in group.errors:
            yield from _beyond(name, measure, old, new, CASE_FACTOR, group.errors[measure])
    for cost, (factor, floor) in COSTS.items():
        yield from _beyond(name, cost, before["costs"].get(cost, 0), after["costs"].get(cost, 0), factor, floor)


def is_flags(value: Any) -> bool:
    """A measure may be one flag, or a list with one for each run."""
    return isinstance(value, bool | list)


def _flags(value: bool | list[bool] | None) -> list[bool]:
    return value if isinstance(value, list) else [bool(value)]


def _misses(value: bool | list[bool] | None) -> int:
    return _flags(value).count(False)


def _beyond(subject: str, measure: str, old: Any, new: Any, factor: float, floor: float) -> Iterator[Change]:
    ratio = _bounded(new, floor) / _bounded(old, floor)
    if not 1 / factor <= ratio <= factor:
        yield Change(subject, measure, old, new, ratio > 1)


def _bounded(error: float | None, floor: float) -> float:
    if error is None or not math.isfinite(error):
        return FARTHEST * max(1.0, floor)
    return max(error, floor, 1e-300)


def _mean(group: Group, measure: str, rows: Sequence[Row]) -> float:
    values = [_bounded(row.get("measures", {}).get(measure), group.errors.get(measure, 0.0)) for row in rows]
    return float(np.exp(np.log(values).mean()))


def figure(group: Group, results: Mapping[str, Row], measure: str | None = None) -> str:
    """A flag's count, or a number's geometric mean and worst value, over the group's cases among the results."""
    measure = measure or group.figure
    rows = [results[name] for name in group.up_to("full") if name in results]
    values = [row.get("measures", {}).get(measure) for row in rows]
    if all(value is None for value in values):
        return f"{len(rows)} failed" if any("failure" in row for row in rows) else ""
    if any(map(is_flags, values)):
        return shown([flag for value in values for flag in _flags(value)])
    floor = group.errors.get(measure, 0.0)
    worst = max(_bounded(value, 0.0) for value in values)
    if worst <= floor:
        return f"under {shown(floor)}"
    mean = shown(_mean(group, measure, rows))
    return mean if len(rows) == 1 else f"{mean} (worst {shown(worst)})"


def shown(value: Any) -> str:
    if isinstance(value, list):
        return f"{sum(value)} of {len(value)}"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:.3g}" if isinstance(value, float) else str(value)
