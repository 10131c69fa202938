"""What an identifier contributes to the shared search: units, starting points and proposals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from eqlctl.arrays import Array
from eqlctl.learn.fitting import Fit
from eqlctl.learn.formula import Formula, Monomial, Slot, Vocabulary
from eqlctl.learn.rows import RowProblem
from eqlctl.learn.search import Effort, Found, pareto, search

CORE_EVIDENCE = 35.0


@dataclass(frozen=True)
class Lesson:
    """What a learner is shown, for one output.

    Attributes:
        points: (variables, n). target: (n,).
        best: the best formula so far; 0 / 1 in the first round.
        residual: (n,) what the core of the formula leaves unexplained.
    """

    vocabulary: Vocabulary
    points: Array
    target: Array
    best: Formula
    residual: Array
    is_dynamics: bool


@dataclass(frozen=True)
class Suggestions:
    """Units to offer as factors, and whole formulas to start from."""

    units: Formula = field(default_factory=Formula)
    starts: Sequence[Formula] = ()


class Learner(Protocol):
    @property
    def name(self) -> str: ...

    def rounds(self, is_dynamics: bool) -> int:
        """How many times `suggest` may be asked while the data stays unexplained."""

    def suggest(self, lesson: Lesson, round_number: int, rng: np.random.Generator) -> Suggestions: ...

    def propose(self, fit: Fit, vocabulary: Vocabulary) -> Mapping[Slot, Sequence[Monomial]]:
        """Terms to try adding to each slot of the fitted formula."""


def improve(
    problem: RowProblem,
    best: Formula,
    suggestions: Suggestions,
    learner: Learner,
    vocabulary: Vocabulary,
    effort: Effort,
) -> list[Found]:
    """Search with new units on offer: onward from `best`, afresh, and from the learner's own formulas.

    The fresh start matters because a polynomial that has stood in for a missing unit leaves it nothing to add.
    The first search of all goes without new units, which could stand in for plain terms in the same way.
    """
    found: list[Found] = []

    def explore(starts: list[Formula]) -> None:
        found.extend(search(problem, starts, learner.propose, vocabulary, effort))
        found[:] = sorted(pareto(found), key=lambda candidate: candidate.score)

    explore([suggestions.units.joined(best) if best.terms else best])
    offer = suggestions.units.joined(found[0].fit.formula)
    if suggestions.units.sums:
        explore([] if best.terms else [offer])
        explore([offer.with_blank_outputs()])
    explore([offer.with_blank_outputs().joined(start) for start in suggestions.starts])
    return found


def core_of(front: Sequence[Found]) -> Formula:
    """The formula whose every term is beyond doubt. Lesser terms would blur what a missing unit leaves behind."""
    return min(front, key=lambda found: CORE_EVIDENCE * found.fit.misfit + found.cost).fit.formula
