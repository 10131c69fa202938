"""The first stage of identification: candidates from a search on the weak form."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property

from eqlctl.learn.budget import Budget
from eqlctl.learn.expression import Formula, argument
from eqlctl.learn.expression.forms import QUOTIENT
from eqlctl.learn.expression.prior import MOST_CONSTANTS, is_short, needs_no_unit
from eqlctl.learn.fit.problem import Fit, fit_constants
from eqlctl.learn.fit.rows import RowProblem
from eqlctl.learn.fit.weak import WeakForm
from eqlctl.learn.prepare.dataset import Dataset
from eqlctl.learn.propose.library import propose_linear
from eqlctl.learn.propose.protocol import Proposal, Proposer
from eqlctl.learn.search.descent import PROGRESS, Effort, search
from eqlctl.learn.search.mechanisms import blank_mechanism, first_mechanisms, propose_mechanical
from eqlctl.learn.search.outliers import without_outliers
from eqlctl.learn.search.output import OutputSearch, exchange_units, shared_units
from eqlctl.model.mechanics import MAX_JOINTS

EXPLICIT_EFFORT = Effort(expansions=20, patience=3, most_terms=20)
MECHANICAL_EFFORT = Effort(expansions=15, patience=2, most_terms=120)
CLOSE, SETTLED = 8.0, 1.6  # times the weak form's precision: a miss that could be its error alone, and one that is
OUTCLASSED = 2.0  # a formula that misses by this many times as much as another will not catch up
CORRECTIONS, TRIMMINGS = 2, 3
FEW_STEPS = 0.005  # of the usable ones: a change of fewer needs no new search
GUIDING = 0.1  # a formula that misses by less corrects the quotients
AS_WELL = 1.25  # times the mean miss


@dataclass(frozen=True, eq=False)
class Candidates:
    """Each rate as a quotient, and all of them as a Lagrangian if they are those of joints.

    Attributes:
        guide: the formula by which the quotients were corrected for the `mechanisms`.
    """

    weak: WeakForm
    outputs: list[OutputSearch]
    mechanisms: list[Fit]
    guide: Formula | None = None

    @classmethod
    def listed(cls, dataset: Dataset, proposer: Proposer, budget: Budget) -> "Candidates":
        """The quotients that need no learned unit."""
        effort = replace(
            EXPLICIT_EFFORT, most_terms=min(EXPLICIT_EFFORT.most_terms, MOST_CONSTANTS // len(dataset.learned))
        )
        outputs = [OutputSearch(state, proposer, dataset.vocabulary, effort) for state in dataset.learned]
        return cls(WeakForm(dataset, budget), outputs, []).improved()

    @property
    def score(self) -> float:
        return sum(each.front[0].score for each in self.outputs)

    @cached_property
    def explicit(self) -> Formula:
        return self._merged([each.best for each in self.outputs])

    @cached_property
    def sparse(self) -> Formula:
        return self._merged([each.sparse for each in self.outputs])

    @cached_property
    def linear(self) -> Formula:
        """The best that is linear in the variables, in the sin and cos of the angles, and in dry friction."""
        found = []
        for each in self.outputs:
            problem, blank = self.weak.problem([each.output]), each.vocabulary.blank.with_outputs([each.output])
            found.append(
                search(problem, [blank], propose_linear, each.vocabulary, replace(each.effort, patience=1))[0].formula
            )
        return self._merged(found)

    @cached_property
    def misses(self) -> dict[Formula, float]:
        """Of the formulas that may yet win, the Lagrangian first."""
        misses = {fit.formula: self._view(fit.formula).miss(fit.formula) for fit in self.mechanisms[:1]}
        misses[self.explicit] = self.weak.miss(self.explicit)
        reach = max(OUTCLASSED * min(misses.values()), CLOSE * self.weak.precision)
        return {formula: miss for formula, miss in misses.items() if miss <= reach}

    @property
    def closest(self) -> Formula:
        return min(self.misses, key=self.misses.__getitem__)

    @property
    def miss(self) -> float:
        return self.misses[self.closest]

    @property
    def is_close(self) -> bool:
        """Whether the data may be exact, and the terms all found."""
        return self.miss < CLOSE * self.weak.precision

    def fronts(self, chosen: Fit) -> dict[str, list[Fit]]:
        """Those of the form that was chosen."""
        names = self.weak.dataset.data.signals.states
        explicit = {f"{names[each.output]}'": each.front for each in self.outputs}
        return explicit if chosen.formula.form is QUOTIENT else {"mechanism": self.mechanisms}

    def improved(self, ask: Callable[[OutputSearch, RowProblem], Proposal] | None = None) -> "Candidates":
        """The quotients searched again, with the units that `ask` gives; those that are settled need none."""
        outputs, budget, names = list(map(copy, self.outputs)), self.weak.budget, self.weak.dataset.data.signals.states
        problems = [self.weak.problem([each.output]) for each in outputs]
        for done, (each, problem) in enumerate(zip(outputs, problems)):
            if not (ask and each.front[0].is_at_floor and needs_no_unit(each.best)):
                progress = (
                    f"Rate {done + 1} of {len(outputs)}: {names[each.output]}" if len(outputs) > MAX_JOINTS else ""
                )
                with budget.share(1 / (len(outputs) - done), progress):
                    each.improve(problem, ask(each, problem) if ask and budget.allows() else Proposal())
        exchange_units(outputs, problems)
        return replace(self, outputs=outputs)

    def reshaped(self, guide: Formula) -> "Candidates":
        """With shapes from the library, on quotients that `guide` corrects if the data is clean enough to tell."""
        weak, outputs = self.weak, list(map(copy, self.outputs))
        if not outputs[0].proposer.lists_terms:
            return self
        is_clean = max(weak.dataset.widths[each.output] for each in outputs) == 1
        if is_clean and self.miss < GUIDING and not weak.dataset.data.signals.derived:
            weak = weak.sharpened(guide)
        gains, problems = [], [weak.problem([each.output]) for each in outputs]
        for done, (each, problem) in enumerate(zip(outputs, problems)):
            with weak.budget.share(1 / (len(outputs) - done)):
                before = fit_constants(problem, each.best)
                if weak is not self.weak:
                    each.improve(problem, shared_units(outputs[:done]))
                each.reshape(problem)
            gains.append(before.score - each.front[0].score if before else 0.0)
        if max(gains) < PROGRESS:
            return self
        exchange_units(outputs, problems)
        return replace(self, weak=weak, outputs=outputs).with_mechanisms().trimmed()

    def with_mechanisms(self) -> "Candidates":
        """Many terms of a Lagrangian are near twins. On clean data, correcting the quotients tells them apart."""
        dataset, weak, found = self.weak.dataset, self.weak, self
        joints, vocabulary = dataset.motion.known, dataset.vocabulary
        is_settled = is_short(self.explicit) and weak.miss(self.explicit) < SETTLED * weak.precision
        # Computed rates are too blurred to settle anything.
        if (is_settled and not dataset.data.signals.derived) or not (
            dataset.is_all_joints(MAX_JOINTS) and self.outputs[0].proposer.lists_terms
        ):
            return self
        blank, units = blank_mechanism(joints, vocabulary), shared_units(self.outputs).units.joined(vocabulary.blank)
        with weak.budget.share(2 / 3, "Searching for a Lagrangian"):
            for _ in range(1 + CORRECTIONS * (dataset.motion.stepping.rule == "rk4")):
                problem = weak.problem(blank.outputs)
                starts = [*(fit.formula for fit in found.mechanisms[:1]), *first_mechanisms(blank, problem, vocabulary)]
                starts = [units.joined(start.restricted(start.outer_slots)) for start in starts]
                fits = search(problem, starts, propose_mechanical, vocabulary, MECHANICAL_EFFORT)
                found, guide = (
                    replace(self, mechanisms=fits, guide=weak.guide),
                    fits[0].formula if fits else self.explicit,
                )
                if weak.miss(guide) > (SETTLED if weak.guide else CLOSE) * self.weak.precision:
                    break
                weak = weak.corrected(guide)
        return found

    def trimmed(self) -> "Candidates":
        """Without what the closest formula misses by far, and searched again on the rest.

        The fit with more left in competes: the new one must explain all of the data about as well.
        """
        found, budget = self, self.weak.budget
        for _ in range(TRIMMINGS):
            formula, before = found.closest, found.weak.dataset
            dataset = without_outliers(found._view(formula), formula)
            fewer = replace(found, weak=replace(found.weak, dataset=dataset))
            if (dataset.usable != before.usable).mean() < FEW_STEPS or fewer.is_close or not budget.allows():
                return fewer
            with budget.share(1 / 4):
                fewer = fewer.improved() if formula.form is QUOTIENT else fewer.improved().with_mechanisms()
            whole = dataset.believed & ~dataset.held_out
            if fewer.weak.miss(fewer.closest, whole) > AS_WELL * fewer.weak.miss(formula, whole):
                break
            found = fewer
        return found

    def _view(self, formula: Formula) -> WeakForm:
        return self.weak.corrected(self.guide) if self.guide and formula.form is not QUOTIENT else self.weak

    def _merged(self, formulas: list[Formula]) -> Formula:
        """Every rate's formula in one. A unit that two rates have tuned differently is kept for each."""
        vocabulary = self.weak.dataset.vocabulary
        merged = vocabulary.blank
        for own in (formula.restricted(formula.outer_slots) for formula in formulas):
            for unit in filter(vocabulary.is_learned, [each for each in own.live_units if each in merged.live_units]):
                if own.sums[argument(unit)] != merged.sums[argument(unit)]:
                    own = own.renamed(unit, vocabulary.new_unit(vocabulary.families[unit]))
            merged = merged.joined(own)
        return merged
