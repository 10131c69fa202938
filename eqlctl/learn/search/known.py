"""The search when the user gives equations: their parameters, the terms of their holes, and the other states' rates."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import sympy
from scipy.linalg import orth

from eqlctl.arrays import Array
from eqlctl.errors import EqlctlError, listing
from eqlctl.learn.budget import Budget
from eqlctl.learn.expression import Columns, Formula, Polynomial, Slot, Vocabulary
from eqlctl.learn.expression.forms import Given, hole
from eqlctl.learn.expression.known import Known
from eqlctl.learn.expression.prior import TERM_COST
from eqlctl.learn.fit.problem import Fit, Problem, fit_constants
from eqlctl.learn.fit.shooting import ShootingProblem
from eqlctl.learn.fit.weak import WeakForm
from eqlctl.learn.fit.whiteness import is_explained, is_nearly_white
from eqlctl.learn.prepare.dataset import Dataset
from eqlctl.learn.prepare.lags import lagged
from eqlctl.learn.prepare.widening import widened
from eqlctl.learn.propose.protocol import Credited, Proposal, Proposer, Request, Terms
from eqlctl.learn.search.approximation import approximation
from eqlctl.learn.search.calibration import MOST_EVIDENCE, denoised, polished, refined, weighed
from eqlctl.learn.search.candidates import EXPLICIT_EFFORT
from eqlctl.learn.search.descent import Propose, search, sparse_score
from eqlctl.learn.search.outliers import with_fewer_outliers, without_outliers
from eqlctl.learn.search.output import OutputSearch
from eqlctl.learn.search.reshaping import recast
from eqlctl.learn.search.selection import EXPLAINING_SHARE, Selection
from eqlctl.learn.search.unmeasured import recalibrated
from eqlctl.model.operators import Program

STARTS, DECADES, START_STEPS = 12, 2.0, 40  # parameters without a guess start at 1, and then this far to either side
SMALL_STARTS = (1e-3, 1e-6)  # a divisor that starts too large runs off to infinity, while one too small grows
ROUNDS = 2  # of the proposer's units
SHAPES = 2  # that the library may add
SAMPLE, SAME = 512, 1e-5  # points on which effects are compared; the share of one that differencing may leave over


def select_known(dataset: Dataset, known: Known, proposer: Proposer, budget: Budget, seed: int) -> Selection:
    dataset, formula = _posed(dataset.across_clips() if known.hidden else dataset, known)
    rng, weak = np.random.default_rng(seed), WeakForm(dataset, budget)
    finder = _Finder(Credited(proposer), dataset.vocabulary, dataset.data.points(), budget, rng)
    formula = finder.with_other_rates(formula, weak)
    propose = finder.propose if formula.open_slots else None
    if known.hidden:  # without their values there is no weak form

        def fitted(data: Dataset) -> Fit:
            problem = ShootingProblem(data, data.training, data.horizon, budget, most_evidence=MOST_EVIDENCE)
            return recalibrated(data, _from_many_starts(problem, formula, known, rng), budget)

        fit = fitted(dataset)
        if dataset.data.delay and budget.allows():  # before they were known, their lag may have passed for it
            fit = min(fitted(dataset.reading(delay=0.0)), fit, key=lambda each: each.score)
        return Selection(finder.reshaped(polished(fit, propose)) if propose else fit, [], {}, weak)

    with budget.share(EXPLAINING_SHARE):
        formula = _from_many_starts(weak.problem(formula.outputs), finder.sketched(formula), known, rng)
        formula, sure = finder.filled(weak, formula, Proposal())
        weak = replace(weak, dataset=without_outliers(weak, formula))
        fits = finder.calibrated(weak, formula, propose)
        for number in range(min(ROUNDS, proposer.rounds(is_dynamics=True)) if propose else 0):
            if any(map(is_explained, fits)) or not budget.allows():
                break
            other = finder.filled(weak, formula, finder.units(weak, formula, number))[0]
            if other.live_units != formula.live_units:
                fits += finder.calibrated(weak, other, propose)
    if explained := list(filter(is_explained, fits)):
        return Selection(explained[0], [], {}, weak)
    with budget.share(1, "Fitting for prediction from logged states"):
        starts = {tuple(each.terms): (each, propose) for each in (formula, sure, *(fit.formula for fit in fits[-1:]))}
        return Selection(approximation(weak.dataset, list(starts.values()), fits, budget, sure), [], {}, weak)


def _posed(dataset: Dataset, known: Known) -> tuple[Dataset, Formula]:
    """The data with a column for each hidden state, and the equations with their holes empty."""
    data = dataset.data
    for name in known.hidden:  # any guess that moves will do, since the start of each segment is fitted
        signal = data.acting[:, 0] if data.signals.inputs else data.states[1:, data.measured[0]]
        dataset = widened(dataset, lagged(data, signal, dataset.scale), name=name)
    signals, pairs, rates = dataset.data.signals, dict(dataset.motion.known), {}
    for name, rate in known.equations.items():
        state, other = signals.states.index(name), getattr(rate, "name", None)
        pairs.pop(state, None)
        if other in signals.states and other != name:
            pairs[state] = signals.states.index(other)
        else:
            rates[state] = rate
    if still := [signals.states[state] for state in rates if state not in dataset.data.moving]:
        raise EqlctlError(f"{listing(still)} never moves in these trials, so its equation in known cannot be fitted")
    if not rates:
        raise EqlctlError("known only says which state is the rate of which, and that is found without it")
    positions = tuple(sorted({*dataset.motion.positions, *pairs}))
    dataset = replace(dataset, motion=replace(dataset.motion, known=tuple(pairs.items()), positions=positions))

    names = [*signals.variables, *known.parameters, *known.holes]
    form = Given(
        Program(list(rates.values()), names),
        columns=tuple(range(len(signals.variables))),
        states=tuple(rates),
        written=(tuple(rates.values()), tuple(map(sympy.Symbol, names))),
    )
    sums: dict[Slot, Polynomial] = {Slot("numerator", state): {} for state in rates}
    sums |= {Slot("parameter", place): {(): 1.0} for place in range(len(known.parameters))}
    sums |= {hole(place): {} for place in range(len(known.holes))}
    blank = dataset.vocabulary.blank
    return dataset, replace(blank, sums={**blank.sums, **sums}, form=form)


def _from_many_starts(problem: Problem, formula: Formula, known: Known, rng: np.random.Generator) -> Formula:
    """The first fit that no later one clearly beats, so that of equivalent values those near the guesses are taken."""
    guesses = np.array([1.0 if guess is None else guess for guess in known.parameters.values()])
    is_open = np.array([guess is None for guess in known.parameters.values()], dtype=bool)
    spreads = np.where(is_open, DECADES, DECADES / 4)
    slots = [Slot("parameter", place) for place in range(len(guesses))]

    def rank(fit: Fit) -> float:
        """A mass and a length that have both changed their sign may fit just as well."""
        return fit.score + 2 * TERM_COST * sum(
            fit.formula.sums[slot][()] * guess < 0 for slot, guess in zip(slots, guesses)
        )

    best: Fit | None = None
    starts = [guesses * 10 ** (spreads * rng.uniform(-1, 1, len(guesses)) * bool(n)) for n in range(STARTS)]
    starts += [np.where(is_open, small, guesses) for small in SMALL_STARTS if is_open.any()]
    for values in starts if known.parameters else starts[:1]:
        start = formula.changed({(slot, ()): value for slot, value in zip(slots, values.tolist())})
        fit = fit_constants(problem, start, steps=START_STEPS) if problem.budget.allows() or not best else None
        best = fit if fit and (not best or rank(fit) < rank(best) - TERM_COST) else best
    if not best:
        raise EqlctlError("the known equations are not finite on these trials; give guesses near the true values")
    return best.formula


def _emptied(formula: Formula) -> Formula:
    return formula.changed({}, [term for term in formula.terms if term[0].role == "hole"])


def _with_own_effects(terms: Terms, formula: Formula, points: Array) -> Terms:
    """Without a hole's terms that the present constants can make already: one would rob a parameter of its meaning.

    Beside (u - friction)/M, a share of u in the friction leaves M free to take any value.
    """
    if not formula.terms:
        return terms
    columns, found = Columns(formula, points[:, :: points.shape[1] // SAMPLE + 1]), dict(terms)

    def unit_rows(effects: Array) -> Array:
        rows = np.nan_to_num(effects.reshape(len(effects), -1), posinf=0, neginf=0)
        return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-300)

    basis = orth(unit_rows(columns.jacobian()).T, SAME)
    for slot in (each for each in terms if each.role == "hole" and terms[each]):
        shares = np.linalg.norm(unit_rows(columns.effects(slot, list(terms[slot]))) @ basis, axis=1)
        found[slot] = [monomial for monomial, share in zip(terms[slot], shares) if 1 - share**2 > SAME**2]
    return found


@dataclass(frozen=True)
class _Finder:
    proposer: Proposer
    vocabulary: Vocabulary
    points: Array
    budget: Budget
    rng: np.random.Generator

    def with_other_rates(self, formula: Formula, weak: WeakForm) -> Formula:
        """A first search for each state that has no equation."""
        for state in (each for each in weak.dataset.learned if each not in formula.outputs):
            own, problem = OutputSearch(state, self.proposer, self.vocabulary, EXPLICIT_EFFORT), weak.problem([state])
            own.improve(problem, Proposal())
            if self.proposer.lists_terms:
                own.reshape(problem)
            formula = replace(formula.joined(own.best.restricted(own.best.outer_slots)), form=formula.form)
        return formula

    def propose(self, fit: Fit, vocabulary: Vocabulary) -> Terms:
        """A term that a proposer offers for a given rate is offered to the holes."""
        terms, slots = self.proposer.propose_terms(fit, vocabulary), fit.formula.open_slots
        offers = [m for slot in terms if slot.role == "numerator" and slot not in slots for m in terms[slot]]
        found = {slot: terms[slot] for slot in terms if slot in slots or slot.role == "argument"}
        for slot in (each for each in slots if each.role == "hole" and each not in found):
            found[slot] = list(dict.fromkeys(offers))
            vocabulary.sources |= {(slot, monomial): self.proposer.name for monomial in offers}
        return _with_own_effects(_with_own_effects(found, fit.formula, self.points), _emptied(fit.formula), self.points)

    def sketched(self, formula: Formula) -> Formula:
        """With each state's factors in the holes. Empty ones would bias the parameters beyond a linear step's reach."""
        factors = (*self.vocabulary.factors, *self.vocabulary.factors_of(self.vocabulary.blank.units))
        terms = [(each,) for each in factors if not (each.kind == "variable" and each.key in self.vocabulary.inputs)]
        holes = _with_own_effects({slot: terms for slot in formula.sums if slot.role == "hole"}, formula, self.points)
        return formula.changed({(slot, monomial): 0.0 for slot in holes for monomial in holes[slot]})

    def filled(self, weak: WeakForm, formula: Formula, proposal: Proposal) -> tuple[Formula, Formula]:
        """The best formula on the weak form, with the proposed units to hand; and the one with terms beyond doubt."""
        if not formula.open_slots:
            return formula, formula
        effort = replace(EXPLICIT_EFFORT, most_terms=len(formula.terms) + EXPLICIT_EFFORT.most_terms)
        starts = [proposal.units.joined(start) for start in (formula, _emptied(formula))]
        fits = search(weak.problem(formula.outputs), starts, self.propose, self.vocabulary, effort)
        best, sure = (fits[0].formula, min(fits, key=sparse_score).formula) if fits else (formula, formula)
        return self.vocabulary.bare(best), self.vocabulary.bare(sure)

    def calibrated(self, weak: WeakForm, formula: Formula, propose: Propose | None) -> list[Fit]:
        fit = denoised(weak.dataset, formula, self.budget)
        return [self.reshaped(with_fewer_outliers(polished(fit, propose)))] if fit else []

    def reshaped(self, fit: Fit) -> Fit:
        """With the library's shapes in the place of series, and of slopes while more than noise is left."""
        for _ in range(SHAPES * self.proposer.lists_terms):
            if fit.is_at_floor or not self.budget.allows():
                break
            also = () if is_nearly_white(fit) and is_explained(fit) else self.vocabulary.plain
            best = min([fit, *recast(fit, self.vocabulary, also)], key=lambda each: each.score)
            if best is fit:
                break
            fit = weighed(refined(best, self.propose))
        return fit

    def units(self, weak: WeakForm, formula: Formula, number: int) -> Proposal:
        """From the proposer, which is shown what each open rate would have to be."""
        found = Formula()
        for state, request in self._requests(weak, formula):
            with self.budget.share(1 / 4, f"Looking for new factors of {weak.dataset.data.signals.states[state]}"):
                found = found.joined(self.proposer.propose_units(request, number, self.rng).units)
        return Proposal(found)

    def _requests(self, weak: WeakForm, formula: Formula) -> Iterator[tuple[int, Request]]:
        problem = weak.problem(formula.outputs)
        attempt = problem.attempt(formula)
        assert attempt
        for slot in (each for each in formula.open_slots if each.role != "denominator"):
            effects = problem.smooth(attempt.columns.effects(slot, [()])[0]) / problem.floors[:, None]
            gaps = (effects * attempt.residual / problem.floors[:, None]).sum(axis=0) / (
                (effects**2).sum(axis=0) + 1e-300
            )
            state = formula.outputs[int(np.abs(effects).mean(axis=1).argmax())]
            blank, points = self.vocabulary.blank.with_outputs([state]), problem.smooth(problem.points)
            target = gaps + problem.smooth(attempt.columns.total(slot) + 0 * problem.points[0])
            yield state, Request(self.vocabulary, points, target, blank, blank, gaps, True, self.budget)
