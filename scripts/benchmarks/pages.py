"""The manual's figures, from stored results."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from comparison import Results, figure, is_flags, shown
from harness import Group

DOCS = Path(__file__).parents[2] / "docs"
_GENERATED = re.compile(r"(<!-- generated -->\n).*?(<!-- end -->\n)", re.DOTALL)
MOST_ROWS = 30  # a group with more cases is given by its measures, and not case by case
_HEAD = """# Scorecard

`scripts/scorecard.py --save` writes this page from `scripts/benchmarks/baseline.jsonl`, which holds every case.
[Benchmarks](benchmarks.md) gives the methods. A number that sums up several cases is their geometric mean.
"""


def pages(groups: Mapping[str, Group], results: Results) -> dict[Path, str]:
    """The text of each page, with its generated parts up to date."""
    short = DOCS / "benchmarks.md"
    table = _headlines(groups, results)
    sections = (_section(group, results) for group in groups.values())
    return {
        short: _GENERATED.sub(lambda match: match[1] + table + match[2], short.read_text("utf-8")),
        DOCS / "scorecard.md": "\n".join([_HEAD, *filter(None, sections)]),
    }


def _headlines(groups: Mapping[str, Group], results: Results) -> str:
    rows = []
    names: list[str] = []
    for group in groups.values():
        if group.is_headline and (ours := figure(group, results)):
            theirs = ""
            if peer := group.peer:
                theirs = figure(groups[peer.group or group.name], results, peer.measure)
                theirs = theirs and f"{peer.name}: {theirs}"
            rows.append([group.task, ours, theirs, group.tuned, f"`{group.name}`"])
            names += group.up_to("full")
    header = ["Task", "eqlctl", "Best peer", "Tuned on", "`--only`"]
    return f"{_table(header, rows)}\nMeasured at {_commits(results, names)}.\n"


def _section(group: Group, results: Results) -> str:
    rows = {name: results[name] for name in group.up_to("full") if name in results}
    if not rows:
        return ""
    measures = list(dict.fromkeys(measure for row in rows.values() for measure in row.get("measures", ())))
    if len(rows) > MOST_ROWS:
        judged = [each for each in measures if each in group.errors or _is_flag(rows.values(), each)]
        table = _table(["Measure", "All cases"], [[each, figure(group, results, each)] for each in judged])
    else:
        cells = [
            [name.split(": ", 1)[1], *(shown(row.get("measures", {}).get(each, "")) for each in measures)]
            for name, row in rows.items()
        ]
        table = _table(["Case", *measures], cells)
    counted = f"{len(rows)} of its {len(group.cases)} cases, at {_commits(results, rows)}"
    return f"## {group.name}\n\n{group.task}: {figure(group, results)}. From {counted}.\n\n{table}"


def _is_flag(rows: Iterable[Mapping], measure: str) -> bool:
    return any(is_flags(row.get("measures", {}).get(measure)) for row in rows)


def _commits(results: Results, names: Iterable[str]) -> str:
    commits = dict.fromkeys(results[name]["commit"] for name in names if name in results)
    return f"commit{'s' if len(commits) > 1 else ''} {', '.join(commits)}"


def _table(header: list[str], rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(cells)} |\n" for cells in [header, ["---"] * len(header), *rows])
