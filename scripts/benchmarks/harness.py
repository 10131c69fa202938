"""What a case of the scorecard is, and how one is run and metered."""

import importlib.util
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, wraps
from pathlib import Path
from time import process_time
from typing import Any, Literal, NamedTuple
from unittest.mock import patch

import numpy as np

from eqlctl.experiments.grid import Row, grid

FIRST_SEED = 1000  # settings are tuned on seeds below this
Tier = Literal["quick", "usual", "full"]
TIERS: tuple[Tier, ...] = ("quick", "usual", "full")  # each includes those before it

_spent: dict[str, float] = Counter()  # type: ignore[assignment]


class Case(NamedTuple):
    arguments: Row
    tier: Tier


class Peer(NamedTuple):
    """Where a peer's figure is: a measure of the same group, or of another one."""

    name: str
    measure: str
    group: str | None = None


@dataclass(frozen=True)
class Group:
    """Cases of one function, which gives a mapping of measures. Each flag or list of flags is judged; true is good.

    Attributes:
        figure: the measure that sums the group up: a flag by its count, a number by its geometric mean.
        errors: each number that is judged → the value below which a change means nothing. Less is better.
        tuned: how far the package's settings were tuned on these cases.
        needs: the optional modules that it imports.
        reads_logs: whether the function takes the folder of real logs first.
        is_timed: whether it compares times, and so runs with nothing beside it.
        is_headline: whether the short page shows it.
    """

    name: str
    task: str
    function: Callable[..., Mapping[str, Any]]
    cases: Sequence[Case]
    figure: str
    errors: Mapping[str, float] = field(default_factory=dict)
    peer: Peer | None = None
    tuned: str = "Other seeds"
    needs: Sequence[str] = ()
    reads_logs: bool = False
    is_timed: bool = False
    is_headline: bool = False

    def up_to(self, tier: Tier) -> dict[str, Row]:
        """Name → arguments of each case of that tier or an earlier one."""
        chosen = (case for case in self.cases if TIERS.index(case.tier) <= TIERS.index(tier))
        return {self.name_of(case.arguments): case.arguments for case in chosen}

    def name_of(self, arguments: Row) -> str:
        return f"{self.name}: " + ", ".join(f"{key}={value}" for key, value in arguments.items())

    def lacks(self, logs: Path | None) -> list[str]:
        """What it needs and does not have."""
        missing = [name for name in self.needs if not importlib.util.find_spec(name)]
        if self.reads_logs and logs is None:
            missing.append("--data")
        return missing


def seeds(count: int, first: int = FIRST_SEED) -> range:
    return range(first, first + count)


def seeded(quick: int, usual: int, full: int, first: int = FIRST_SEED, **axes: Collection[Any]) -> list[Case]:
    """Every combination of the axes, with that many seeds up to each tier."""
    found = []
    for cell in grid(**axes, seed=seeds(full, first)):
        number = cell["seed"] - first
        found.append(Case(cell, "quick" if number < quick else "usual" if number < usual else "full"))
    return found


def sampled(cells: Sequence[Row], quick: int, usual: int) -> list[Case]:
    """These cells, of which that many are drawn for each tier, and the same ones each time."""
    ranks = np.random.default_rng(0).permutation(len(cells))
    tiers = (TIERS[int(rank >= quick) + int(rank >= usual)] for rank in ranks)
    return [Case(*pair) for pair in zip(cells, tiers)]


def shared(function: Callable[..., Any]) -> Callable[..., Any]:
    """For what several cases use. It is made once in each worker, and charged to none: any could be the first."""

    @cache
    @wraps(function)
    def uncharged(*arguments: Any, **options: Any) -> Any:
        before = dict(_spent)
        began = _processor_seconds()
        result = function(*arguments, **options)
        _spent.clear()
        _spent.update(before)
        _spent["seconds"] -= _processor_seconds() - began
        return result

    return uncharged


def metered(function: Callable[..., Mapping[str, Any]], *arguments: Any, **options: Any) -> Row:
    """The function's numbers and flags as `measures`, and what they took as `costs`.

    `learning` is the learner's own count of array entries, and `planning` the stages that the solver improved.
    `seconds` is processor time, and `probes` is that in units of a fixed job that is timed beside it.
    """
    with _counting():
        probe = _probe()
        _spent.clear()
        began = _processor_seconds()
        result = function(*arguments, **options)
        _spent["seconds"] += _processor_seconds() - began
    costs = dict(_spent, probes=_spent["seconds"] / max(probe, _probe()))
    return {"measures": {key: value for key, value in result.items() if key not in ("model", "output")}, "costs": costs}


@contextmanager
def _counting() -> Iterator[None]:
    import eqlctl.learn.identify  # noqa: F401  (so that no case is charged for importing torch)
    from eqlctl.controllers.planning.plan import Plan
    from eqlctl.learn.budget import CALL, Budget

    spend = Budget.spend
    update = Plan.update

    def counted_spend(budget: Budget, entries: float, calls: float = 0) -> None:
        _spent["learning"] += entries + CALL * calls
        spend(budget, entries, calls)

    def counted_update(plan: Plan, vector: Any, iterations: int) -> None:
        _spent["planning"] += iterations * plan.stages
        update(plan, vector, iterations)

    with patch.object(Budget, "spend", counted_spend), patch.object(Plan, "update", counted_update):
        yield


def _processor_seconds() -> float:
    times = os.times()
    return process_time() + times.children_user + times.children_system


def _probe() -> float:
    """The processor time of many small NumPy calls, as in a fit. A busy machine slows both alike."""
    values = np.linspace(0, 1, 2000)
    began = process_time()
    for _ in range(1000):
        np.sin(values).sum()
    return process_time() - began
