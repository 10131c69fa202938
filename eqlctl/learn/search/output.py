"""The search for one output's quotient, over rounds of proposals."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from eqlctl.errors import EqlctlError
from eqlctl.learn.expression import Formula, Vocabulary, argument
from eqlctl.learn.fit.problem import Fit, fit_constants
from eqlctl.learn.fit.rows import RowProblem
from eqlctl.learn.propose.protocol import Proposal, Proposer, Request
from eqlctl.learn.search.descent import PROGRESS, Effort, best_first, search, sparse_score
from eqlctl.learn.search.reshaping import reshaped


@dataclass
class OutputSearch:
    output: int
    proposer: Proposer
    vocabulary: Vocabulary
    effort: Effort
    front: list[Fit] = field(default_factory=list)

    @property
    def best(self) -> Formula:
        """The best formula so far, without the units that it does not use."""
        return (
            self.vocabulary.bare(self.front[0].formula)
            if self.front
            else self.vocabulary.blank.with_outputs([self.output])
        )

    @property
    def sparse(self) -> Formula:
        """The formula whose every term is beyond doubt. Lesser terms would blur what a missing unit leaves behind."""
        return self.vocabulary.bare(min(self.front, key=sparse_score).formula)

    def ask(self, problem: RowProblem, round_number: int, rng: np.random.Generator, *, is_dynamics: bool) -> Proposal:
        points, target = problem.smooth(problem.points), problem.smooth(problem.targets)
        residual = problem.residual(self.sparse)
        request = Request(
            self.vocabulary, points, target[0], self.best, self.sparse, residual[0], is_dynamics, problem.budget
        )
        return self.proposer.propose_units(request, round_number, rng)

    def improve(self, problem: RowProblem, proposal: Proposal) -> None:
        """Search with the proposed units to hand: onward from the best, afresh, and from the proposed formulas.

        The fresh start matters because a polynomial that has stood in for a missing unit leaves it nothing to add.
        """
        starts, blank = [self.best, self.sparse] if self.front else [self.best], self.best.with_outputs([self.output])
        self.front = []  # the data may have changed, so old scores no longer hold
        self._explore(problem, [*(proposal.units.joined(start) for start in starts), blank])
        if not self.front:
            raise EqlctlError("the data's values are too large to fit; rescale them")
        blank = proposal.units.joined(self.best).with_outputs([self.output])
        for start in [Formula(), *proposal.starts] if proposal.units.sums else proposal.starts:
            if len(start.terms) <= 2 * self.effort.most_terms and problem.budget.allows():
                before = self.front[0]
                self._explore(problem, [blank.joined(start)])
                if self.front[0].score < before.score - PROGRESS:
                    gained = set(self.best.terms).intersection(start.terms).difference(before.formula.terms)
                    self.vocabulary.sources |= dict.fromkeys(gained, self.proposer.name)

    def reshape(self, problem: RowProblem) -> None:
        """Search with the library's shapes in place of what may stand in for them."""
        if fit := fit_constants(problem, self.best):
            fits = [each for each in self.front if each.problem is problem]
            self.front = best_first(fits + reshaped(fit, self.proposer.propose_terms, self.vocabulary, self.effort))

    def _explore(self, problem: RowProblem, starts: list[Formula]) -> None:
        self.front = best_first(
            self.front + search(problem, starts, self.proposer.propose_terms, self.vocabulary, self.effort)
        )


def shared_units(searches: Sequence[OutputSearch], receiver: OutputSearch | None = None) -> Proposal:
    """The units that the others have learned. One that shows clearly in one output often hides in another."""
    units = Formula()
    for each in searches:
        if each is not receiver:
            units = units.joined(
                each.best.restricted(map(argument, filter(each.vocabulary.is_learned, each.best.live_units)))
            )
    return Proposal(units)


def exchange_units(searches: Sequence[OutputSearch], problems: Sequence[RowProblem]) -> None:
    """Search each output again with the others' units."""
    for each, problem in zip(searches, problems):
        if (shared := shared_units(searches, each)).units.sums and problem.budget.allows():
            each.improve(problem, shared)
