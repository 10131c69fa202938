"""Run the benchmarks, and say what has got better or worse than the stored baseline. Exits with 1 on a regression."""

import argparse
import hashlib
import logging
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from importlib.metadata import distributions
from pathlib import Path
from time import perf_counter

# The clone is measured, and not a copy that was installed earlier.
sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
sys.path.insert(0, str(Path(__file__).resolve().parent / "benchmarks"))

import comparison
import pages
import registry
from comparison import Results
from harness import Group, Tier

from eqlctl.errors import EqlctlError, require_known
from eqlctl.experiments.grid import run_grid
from eqlctl.files import write_together

ROOT = Path(__file__).resolve().parent.parent
CODE = ("eqlctl", "controllers", "envs", "scripts")
LISTED = ("machines",)  # the groups whose cases are printed one by one


def fingerprint(root: Path, logs: Path | None) -> str:
    """It changes with the code, with any installed package's version, and with the logs."""
    digest = hashlib.sha256(repr(sorted((each.name, each.version) for each in distributions())).encode())
    for folder in [*(root / name for name in CODE), *filter(None, [logs])]:
        for path in sorted(folder.rglob("*")):
            if path.is_file() and "__pycache__" not in path.parts and path.name != comparison.BASELINE.name:
                digest.update(path.relative_to(folder).as_posix().encode() + path.read_bytes())
    return digest.hexdigest()[:16]


def commit() -> str:
    """That of the code, which must have no change beside it."""

    def git(*arguments: str) -> str:
        done = subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, text=True, check=False)
        if done.returncode:
            raise EqlctlError(f"--save needs a git clone: {done.stderr.strip()}")
        return done.stdout.strip()

    if git("status", "--porcelain", "--", *CODE, f":!*{comparison.BASELINE.name}"):
        raise EqlctlError("stored results name their commit, so commit the code before --save")
    return git("rev-parse", "--short", "HEAD")


def run(groups: Sequence[Group], tier: Tier, logs: Path | None, workers: int, baseline: Results) -> Results:
    """The cases that took longest start first, so that the workers end together."""
    code = fingerprint(ROOT, logs)
    journal = ROOT / ".cache" / "scorecard" / f"{code}.jsonl"
    results = {}
    for is_timed in (False, True):
        names = [name for group in groups if group.is_timed == is_timed for name in group.up_to(tier)]
        names.sort(key=lambda name: -baseline.get(name, {}).get("costs", {}).get("seconds", 0))
        cells = [{"name": name} for name in names]
        for row in run_grid(partial(registry.run, logs), cells, workers=1 if is_timed else workers, journal=journal):
            results[row.pop("cell")["name"]] = row
    if fingerprint(ROOT, logs) != code:
        journal.unlink()
        raise EqlctlError("the code changed while the scorecard ran, so its results belong to neither version")
    return results


def report(groups: Sequence[Group], baseline: Results, results: Results) -> bool:
    """Print the comparison, and give whether anything got worse."""
    for group in (each for each in groups if each.name in LISTED):
        _print_cases(group, results)
    before = {name: baseline[name] for name in results if name in baseline}
    print(f"\n{'group':18} {'measure':24} {'now':28} baseline")
    for group in groups:
        now, then = (comparison.figure(group, each) for each in (results, before))
        print(f"{group.name:18} {group.figure:24} {now:28} {then}")
    found = [change for group in groups for change in comparison.changes(group, baseline, results)]
    for title, is_worse in (("Better", False), ("Worse", True)):
        lines = [f"  {change}" for change in found if change.is_worse == is_worse]
        print(f"\n{title}: {len(lines)}", *lines, sep="\n")
    if len(results) > len(before):
        print(f"\n{len(results) - len(before)} cases have no baseline.")
    return any(change.is_worse for change in found)


def _print_cases(group: Group, results: Results) -> None:
    print(f"\n{group.task}")
    for name in (each for each in group.up_to("full") if each in results):
        measures: Mapping = results[name].get("measures", results[name])
        print(f"  {name:30}", *(f"{key} {comparison.shown(value):<11}" for key, value in measures.items()))


def store(baseline: Results, results: Results, at: str) -> None:
    """Cases that did not run keep their results, and those that the registry has lost are dropped."""
    merged = baseline | {name: {"commit": at, **row} for name, row in results.items()}
    comparison.save({name: merged[name] for name in registry.CASES if name in merged})
    write_together({path: text.encode() for path, text in pages.pages(registry.GROUPS, comparison.load()).items()})


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    size = parser.add_mutually_exclusive_group()
    size.add_argument("--quick", dest="tier", action="store_const", const="quick", help="about five minutes")
    size.add_argument("--full", dest="tier", action="store_const", const="full", help="every seed and peer: hours")
    parser.add_argument("--data", type=Path, default=os.environ.get("EQLCTL_DATA"), help="the folder of real logs")
    parser.add_argument("--only", nargs="+", metavar="GROUP", default=list(registry.GROUPS), help="the groups to run")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--save", action="store_true", help="make these results the baseline, and write the pages")
    options = parser.parse_args(arguments)
    tier: Tier = options.tier or "usual"
    began = perf_counter()
    try:
        require_known(options.only, registry.GROUPS, "group")
        if options.data and not (options.data / "machines").is_dir():
            raise EqlctlError(f"{options.data} has no folder 'machines'; docs/benchmarks.md gives the layout")
        at = commit() if options.save else ""
        groups = []
        for group in (registry.GROUPS[name] for name in options.only if registry.GROUPS[name].up_to(tier)):
            if missing := group.lacks(options.data):
                print(f"Skipped {group.name}, which needs {', '.join(missing)}.")
            else:
                groups.append(group)
        if not groups:
            raise EqlctlError(f"nothing is left to run at the size {tier!r}")
        baseline = comparison.load()
        results = run(groups, tier, options.data, options.workers, baseline)
    except EqlctlError as error:
        parser.exit(2, f"error: {error}\n")
    is_worse = report(groups, baseline, results)
    print(f"\n{len(results)} cases in {(perf_counter() - began) / 60:.1f} minutes.")
    if options.save:
        store(baseline, results, at)
    return int(is_worse and not options.save)


if __name__ == "__main__":
    if sys.stderr.isatty():
        logging.basicConfig(level=logging.INFO, format="%(message)s")
    sys.exit(main())
