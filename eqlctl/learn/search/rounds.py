"""The first stage of identification: rounds of proposals and search on the weak form."""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from eqlctl.learn.budget import Budget
from eqlctl.learn.expression.forms import QUOTIENT
from eqlctl.learn.expression.formula import Formula
from eqlctl.learn.expression.prior import READABLE_TERMS, TERM_COST
from eqlctl.learn.fit.problem import Fit
from eqlctl.learn.fit.rows import RowProblem
from eqlctl.learn.fit.weak import WeakForm
from eqlctl.learn.prepare.dataset import Dataset
from eqlctl.learn.propose.library import propose_linear
from eqlctl.learn.propose.protocol import Proposal, Proposer
from eqlctl.learn.search.descent import Effort, search
from eqlctl.learn.search.mechanisms import blank_mechanism, first_mechanisms, propose_mechanical
from eqlctl.learn.search.outliers import without_outliers
from eqlctl.learn.search.output import OutputSearch, shared_units
from eqlctl.model.mechanics import MAX_JOINTS
from eqlctl.model.stepping import Stepping

EXPLICIT_EFFORT = Effort(expansions=20, patience=3, most_terms=20)
MECHANICAL_EFFORT = Effort(expansions=15, patience=2, most_terms=120)
MOST_CONSTANTS = 480  # in a whole model, so that their covariance fits in its file
CLOSE = 8.0  # times the weak form's precision: a miss that could be the quotients' error alone
CORRECTIONS, TRIMMINGS = 2, 3
FEW_STEPS = 0.005  # of the usable ones: a change of fewer needs no new search
AS_WELL = 1.25  # times the mean miss
OUTCLASSED = 2.0  # a formula that misses by this many times as much as another will not catch up
CLOSER = 0.7  # of a miss: a smaller gain is what any extra terms bring
READING_COST = 2 * TERM_COST  # of a delay, or of a map in place of a flow


def is_short(explicit: Formula, slack: float = 1.0) -> bool:
    """A longer explicit form is neither readable nor likely to be right where a mechanical one fits as well."""
    return len(explicit.terms) <= slack * (READABLE_TERMS + 1) * len(explicit.outputs)


class WeakSearch:
    """Each rate as a quotient, and all of them as a Lagrangian if they are those of joints.

    Attributes:
        version: counts the rounds that brought something new.
    """

    def __init__(self, dataset: Dataset, proposer: Proposer, budget: Budget) -> None:
        self.weak, self._proposer, self._budget = WeakForm(dataset, budget), proposer, budget
        most = min(EXPLICIT_EFFORT.most_terms, MOST_CONSTANTS // len(dataset.learned))
        effort = replace(EXPLICIT_EFFORT, most_terms=most)
        self.outputs = [OutputSearch(state, proposer, dataset.vocabulary, effort) for state in dataset.learned]
        self.mechanisms: list[Fit] = []
        self._corrected, self.version = self.weak, 0
        self._improve(lambda *_: Proposal())

    @classmethod
    def of_readings(cls, dataset: Dataset, proposer: Proposer, budget: Budget) -> list["WeakSearch"]:
        """Only equations can confirm a delay, or tell a map from a flow where no position has a rate.

        Gives the search of the flow, and then that of a map if it is ahead.
        """

        def begun(reading: Dataset) -> WeakSearch:
            with budget.share(1 / 3):
                return cls(reading, proposer, budget)

        best = begun(dataset)
        if (
            dataset.data.delay
            and budget.allows()
            and (prompt := begun(dataset.reading(delay=0.0))).score < best.score + READING_COST
        ):
            best, dataset = prompt, prompt.weak.dataset
        if dataset.pairs or not dataset.data.is_uniform or not budget.allows():
            return [best]
        as_map = begun(replace(dataset, motion=replace(dataset.motion, stepping=Stepping(rule="euler"))))
        return [best, as_map] if as_map.score < best.score - READING_COST else [best]

    @property
    def score(self) -> float:
        return sum(each.front[0].score for each in self.outputs)

    @property
    def explicit(self) -> Formula:
        return self.merged(lambda each: each.best)

    def merged(self, pick: Callable[[OutputSearch], Formula]) -> Formula:
        """Every rate's best formula in one. A unit that two rates have tuned differently is kept for each."""
        vocabulary = self.weak.dataset.vocabulary
        merged = vocabulary.blank
        for each in self.outputs:
            own = pick(each).restricted(pick(each).outer_slots)
            for unit in own.live_units:
                if unit in merged.live_units and vocabulary.is_sinusoid(unit):
                    own = own.renamed(unit, vocabulary.new_unit())
            merged = merged.joined(own)
        return merged

    def contenders(self) -> list[tuple[Formula, WeakForm]]:
        """The formulas that may yet win, closest first, each with the weak form that it was fitted to."""
        found = [(self.explicit, self.weak), *((each.formula, self._corrected) for each in self.mechanisms[:1])]
        misses = [weak.miss(formula) for formula, weak in found]
        reach = max(OUTCLASSED * min(misses), CLOSE * self.weak.precision)
        return [found[index] for index in np.argsort(misses) if misses[index] <= reach]

    @cached_property
    def linear(self) -> Formula:
        """The best that is linear in the variables, in the sin and cos of the angles, and in dry friction."""
        vocabulary, merged = self.weak.dataset.vocabulary, self.weak.dataset.vocabulary.blank
        for each in self.outputs:
            problem, blank = self.weak.problem([each.output]), vocabulary.blank.with_outputs([each.output])
            merged = merged.joined(
                search(problem, [blank], propose_linear, vocabulary, replace(each.effort, patience=1))[0].formula
            )
        return merged

    def approximations(self) -> list[Formula]:
        """Where to start if nothing explains the data. A learned unit may only stand in, so it has to help much."""
        listed = list({(each.form, frozenset(each.terms)): each for each in self._listed}.values())
        best = self.contenders()[0][0]
        return [best] * (self.weak.miss(best) < CLOSER * min(map(self.weak.miss, listed))) + listed

    @property
    def miss(self) -> float:
        formula, weak = self.contenders()[0]
        return weak.miss(formula)

    def is_close(self) -> bool:
        """Whether the data may be exact, and the terms all found."""
        return self.miss < CLOSE * self.weak.precision

    def rounds(self, rng: np.random.Generator) -> Iterator[int]:
        """Yields each round's number once it is done. Round 0 has only the listed terms, and the proposer's follow."""
        self._conclude()
        self._listed = sorted((formula for formula, _ in self.contenders()), key=lambda each: each.form is QUOTIENT)
        self.sure = self.merged(lambda each: each.sparse) if self._listed[-1].form is QUOTIENT else None
        self._listed += filter(None, [self.sure])
        yield 0
        total = self._proposer.rounds(is_dynamics=True)
        for number in range(total):
            # Units reach a Lagrangian through the quotients, which show nothing once they are far behind it.
            if self._budget.allows() and any(formula.form is QUOTIENT for formula, _ in self.contenders()):
                with self._budget.share(1 / (total - number + 1), f"Looking for new factors, round {number + 1}"):
                    before = self.score
                    self._improve(partial(OutputSearch.ask, round_number=number, rng=rng, is_dynamics=True))
                    if self.score < before - TERM_COST:
                        self._conclude()
            yield number + 1

    def _conclude(self) -> None:
        self._search_mechanisms()
        self._trim()
        self.version += 1

    def _trim(self) -> None:
        """Leave out what the closest formula misses by far, and search again on the rest.

        The fit with nothing left out competes: the new one must explain all of the data about as well.
        """
        for _ in range(TRIMMINGS):
            (formula, view), before = self.contenders()[0], self.weak.dataset
            dataset, state = (
                without_outliers(view, formula),
                ([copy(each) for each in self.outputs], self.mechanisms, self._corrected, self.weak),
            )
            self.weak, self._corrected = replace(self.weak, dataset=dataset), replace(self._corrected, dataset=dataset)
            if (
                (dataset.usable != before.usable).sum() < FEW_STEPS * before.usable.sum()
                or self.is_close()
                or not self._budget.allows()
            ):
                return
            with self._budget.share(1 / 4):
                self._improve(lambda *_: Proposal())
                if self.mechanisms and formula.form is not QUOTIENT:
                    self._search_mechanisms()
            whole = dataset.believed & ~dataset.held_out
            if self.weak.miss(self.contenders()[0][0], whole) > AS_WELL * self.weak.miss(formula, whole):
                self.outputs, self.mechanisms, self._corrected, self.weak = state
                return

    def _improve(self, propose: Callable[[OutputSearch, RowProblem], Proposal]) -> None:
        problems = [self.weak.problem([each.output]) for each in self.outputs]
        for done, (each, problem) in enumerate(zip(self.outputs, problems)):
            if (
                each.front
                and each.front[0].is_at_floor
                and is_short(each.best)
                and each.front[0].problem.targets.size == problem.targets.size
            ):
                continue
            with self._budget.share(1 / (len(problems) - done)):
                each.improve(problem, propose(each, problem) if self._budget.allows() else Proposal())
        for each, problem in zip(self.outputs, problems):
            if (shared := shared_units(self.outputs, each)).units.sums and self._budget.allows():
                each.improve(problem, shared)

    def _search_mechanisms(self) -> None:
        """Many terms of a Lagrangian are near twins. On clean data, correcting the quotients tells them apart."""
        dataset, weak, explicit = self.weak.dataset, self.weak, self.explicit
        joints, vocabulary = dataset.motion.known, dataset.vocabulary
        has_joints = 2 <= len(joints) <= MAX_JOINTS and {rate for _, rate in joints} == set(dataset.learned)
        if not (has_joints and self._proposer.lists_terms) or (
            is_short(explicit) and weak.miss(explicit) < 1.6 * weak.precision
        ):
            return
        blank, units = blank_mechanism(joints, vocabulary), shared_units(self.outputs).units.joined(vocabulary.blank)
        with self._budget.share(2 / 3, "Searching for a Lagrangian"):
            for _ in range(1 + CORRECTIONS):
                known = [fit.formula for fit in self.mechanisms[:1]]
                problem = weak.problem(blank.outputs)
                starts = [*known, *first_mechanisms(blank, problem, vocabulary)]
                starts = [units.joined(start.restricted(start.outer_slots)) for start in starts]
                self.mechanisms, self._corrected = (
                    search(problem, starts, propose_mechanical, vocabulary, MECHANICAL_EFFORT),
                    weak,
                )
                guide = self.mechanisms[0].formula if self.mechanisms else explicit
                if weak.miss(guide) > CLOSE * weak.precision * (3 if weak.guide else 1) or weak is (
                    weak := weak.corrected(guide)
                ):
                    break
