"""What an identifier contributes to the shared search: units, starting points and proposals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from eqlctl.arrays import Array
from eqlctl.errors import EqlctlError
from eqlctl.learn.fitting import Fit
from eqlctl.learn.formula import Formula, Monomial, Slot, argument
from eqlctl.learn.rows import RowProblem
from eqlctl.learn.search import Effort, Found, pareto, search
from eqlctl.learn.values import Columns
from eqlctl.learn.vocabulary import Vocabulary

CORE_EVIDENCE = 35.0


@dataclass(frozen=True)
class Lesson:
    """What a learner is shown, for one output.

    Attributes:
        points: (variables, n). target: (n,).
        best: the best formula so far; 0 / 1 in the first round.
        core: see `Study.core`. residual: (n,) what it leaves unexplained.
    """

    vocabulary: Vocabulary
    points: Array
    target: Array
    best: Formula
    core: Formula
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

    @property
    def lists_terms(self) -> bool:
        """Whether terms may come from a list. The mechanical form's do."""

    def rounds(self, is_dynamics: bool) -> int:
        """How many times `suggest` may be asked while the data stays unexplained."""

    def suggest(self, lesson: Lesson, round_number: int, rng: np.random.Generator) -> Suggestions: ...

    def propose(self, fit: Fit, vocabulary: Vocabulary) -> Mapping[Slot, Sequence[Monomial]]:
        """Terms to try adding to each slot of the fitted formula."""


@dataclass
class Study:
    """The search for one output's formula, over rounds of suggestions."""

    output: int
    learner: Learner
    vocabulary: Vocabulary
    effort: Effort
    front: list[Found] = field(default_factory=list)

    @property
    def best(self) -> Formula:
        """The best formula so far, without the units that it does not use."""
        return self._bare(self.front[0].fit.formula) if self.front else self.vocabulary.blank.with_output(self.output)

    @property
    def core(self) -> Formula:
        """The formula whose every term is beyond doubt. Lesser terms would blur what a missing unit leaves behind."""
        sure = min(self.front, key=lambda found: CORE_EVIDENCE * found.fit.misfit + found.cost, default=None)
        return self._bare(sure.fit.formula) if sure else self.best

    @property
    def waves(self) -> Formula:
        """The learned sinusoids of the best formula, to offer to other outputs."""
        best = self.best
        return best.restricted(argument(unit) for unit in best.live_units if self.vocabulary.is_wave(unit))

    def ask(
        self, problem: RowProblem, round_number: int, rng: np.random.Generator, *, is_dynamics: bool
    ) -> Suggestions:
        residual = problem.targets - Columns(self.core, problem.points).predictions
        points, target, residual = map(problem.smooth, (problem.points, problem.targets[0], residual[0]))
        lesson = Lesson(self.vocabulary, points, target, self.best, self.core, residual, is_dynamics)
        return self.learner.suggest(lesson, round_number, rng)

    def improve(self, problem: RowProblem, suggestions: Suggestions) -> None:
        """Search with new units on offer: onward from the best, afresh, and from the learner's own formulas.

        The fresh start matters because a polynomial that has stood in for a missing unit leaves it nothing to add.
        The first search of all goes without new units, which could stand in for plain terms in the same way.
        """
        first, best, core = not self.front, self.best, self.core
        self.front = []  # the data may have changed, so old scores no longer hold
        self._explore(problem, [best] if first else [suggestions.units.joined(each) for each in (best, core)])
        if not self.front:
            self._explore(problem, [best.with_blank_outputs()])
        if not self.front:
            raise EqlctlError("the data's values are too large to fit; rescale them")
        offer = suggestions.units.joined(self.best)
        if suggestions.units.sums:
            self._explore(problem, [offer] if first else [])
            self._explore(problem, [offer.with_blank_outputs()])
        for start in suggestions.starts:
            if len(start.terms) <= 2 * self.effort.max_terms:
                self._explore(problem, [offer.with_blank_outputs().joined(start)])

    def _explore(self, problem: RowProblem, starts: list[Formula]) -> None:
        found = search(problem, starts, self.learner.propose, self.vocabulary, self.effort)
        self.front = sorted(pareto(self.front + found), key=lambda candidate: candidate.score)

    def _bare(self, formula: Formula) -> Formula:
        return self.vocabulary.blank.joined(formula.restricted(formula.outer_slots))


def shared_waves(studies: Sequence[Study], receiver: Study | None) -> Suggestions:
    units = Formula()
    for study in studies:
        units = units if study is receiver else units.joined(study.waves)
    return Suggestions(units)
