"""Putting a shape from the library in place of the terms that stand in for it.

Beside its stand-ins a shape has nothing left to explain, so growing a formula would never reach it. The terms that
are curved in a variable are dropped first, and the library is asked what explains the gap.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from math import log

from eqlctl.learn.expression import Formula, Monomial, Slot, Term, Vocabulary, variable
from eqlctl.learn.expression.forms import QUOTIENT
from eqlctl.learn.expression.prior import LIBRARY_COST, TERM_COST, is_short
from eqlctl.learn.expression.terms import products, variables_behind
from eqlctl.learn.fit.problem import Fit, fit_constants
from eqlctl.learn.propose.shapes import COARSE, Axis, Guess, as_angles, guesses, pair_axes, single_axes
from eqlctl.learn.search.descent import PROGRESS, Effort, Propose, best_first, search, settled

MOST_SHAPES = 4  # rounds, each of which adds or exchanges one
MOST_VARIABLES, MOST_PAIRED = 8, 4  # that are tried for one output, and in pairs or as undeclared angles
MOST_QUADRATIC = 15  # terms of a fresh start
GAPS, FITTED, PRUNED = 2, 10, 5  # in a round: gaps of each sort whose guesses are fitted; guesses for each; fits that are pruned
CLOSE_GUESS = 0.3  # of what the best guess explains: a coarse grid may put the right one this far behind
ROUGH_STEPS = 3
PRUNING = Effort(expansions=3, patience=1, margin=0.0)


@dataclass(frozen=True, eq=False)
class _Gap:
    """A fit that lacks a shape on one axis, and the guesses at it."""

    bare: Fit
    guesses: list[Guess]
    is_linear: bool

    @property
    def left(self) -> float:
        return min(guess.left for guess in self.guesses)


def reshaped(fit: Fit, propose: Propose, vocabulary: Vocabulary, effort: Effort) -> list[Fit]:
    """The front of the formulas that shapes lead to from this fit of one output."""
    front, has_paired = [fit], False
    for done in range(MOST_SHAPES):
        best = front[0]
        if not (fit.problem.budget.allows() and (suspects := _suspects(best, vocabulary))):
            break
        found = _with_shape(best, single_axes(suspects), vocabulary, is_fresh=True)
        if not done and len(vocabulary.plain) <= MOST_PAIRED:
            blank = as_angles(vocabulary.blank.with_outputs(best.formula.outputs), vocabulary)
            found += (each for each in search(fit.problem, [blank], propose, vocabulary, effort)[:1] if is_short(each.formula))
        found = _onward(found, best, propose, vocabulary, effort)
        if not has_paired and not (_gains(found, best, TERM_COST) and _is_plain(found[0].formula, vocabulary)):
            plain = [each for each in dict.fromkeys([*suspects, *_used(best.formula)]) if each in vocabulary.plain]
            pairs = pair_axes(plain[:MOST_PAIRED], best.linear.columns.variables)
            found += _onward(_with_shape(best, pairs, vocabulary, is_fresh=True), best, propose, vocabulary, effort)
            has_paired = True
        if not _gains(front := best_first(front + found), best, PROGRESS):
            break
    return front


def recast(fit: Fit, vocabulary: Vocabulary) -> list[Fit]:
    """Fits with another kind in place of each of the library's, since the weak form barely tells some kinds apart."""
    axes = dict.fromkeys(variables_behind(fit.formula.sums, (f,)) for f in fit.formula.library_factors)
    columns = [column for each in axes if len(each) == 1 for column in each]
    return [each for axis in single_axes(columns) for each in _with_shape(fit, [axis], vocabulary, is_fresh=False)]


def _is_plain(formula: Formula, vocabulary: Vocabulary) -> bool:
    return all(len(_curved(formula, frozenset([column]), vocabulary)) <= 1 for column in _used(formula))


def _gains(fits: list[Fit], fit: Fit, least: float) -> bool:
    return any(each.score < fit.score - least for each in fits)


def _onward(found: list[Fit], best: Fit, propose: Propose, vocabulary: Vocabulary, effort: Effort) -> list[Fit]:
    starts = [vocabulary.bare(each.formula) for each in sorted(found, key=lambda each: each.score)[:2]]
    return best_first(found + search(best.problem, starts, propose, vocabulary, effort))


def _slots(formula: Formula) -> list[Slot]:
    return [slot for slot in formula.outer_slots if slot.role in ("numerator", "force")]


def _used(formula: Formula) -> list[int]:
    return sorted({each for _, m in formula.terms for each in variables_behind(formula.sums, m)})


def _curved(formula: Formula, columns: frozenset[int], vocabulary: Vocabulary) -> list[Term]:
    """The terms that are not linear in these variables together. An angle's own sin and cos count as linear."""
    found = []
    for slot, monomial in (term for term in formula.terms if term[0].role in ("numerator", "denominator", "force")):
        own = [f for f in monomial if not columns.isdisjoint(variables_behind(formula.sums, (f,)))]
        is_bent = len(own) > 1 or (own and slot.role == "denominator")
        if columns.isdisjoint(vocabulary.angles) or (len(own) == len(monomial) and slot.role != "denominator"):
            found += [(slot, monomial)] * bool(
                is_bent or any(f.key in vocabulary.families for f in own if f.is_of_unit)
            )
    return found


def _suspects(fit: Fit, vocabulary: Vocabulary) -> list[int]:
    """The variables with several curved terms or a learned unit, or against which the residual has a shape."""
    formula, varying = fit.formula, [*vocabulary.plain, *vocabulary.angles]
    suspects = []
    for column in [each for each in dict.fromkeys([*_used(formula), *varying]) if each in varying][:MOST_VARIABLES]:
        curved = _curved(formula, frozenset([column]), vocabulary)
        is_learned = any(f.is_of_unit and f.key in vocabulary.families for _, monomial in curved for f in monomial)
        if len(curved) > 1 or is_learned or _pays(fit, _guesses(fit, single_axes([column])[0], vocabulary)):
            suspects.append(column)
    return suspects


def _pays(fit: Fit, found: list[Guess]) -> bool:
    gain = -fit.problem.evidence * log(min(guess.left for guess in found) + 1e-12) if found else 0.0
    return gain > TERM_COST + LIBRARY_COST and not fit.is_at_floor


def _guesses(fit: Fit, axis: Axis, vocabulary: Vocabulary, hints: tuple[Monomial, ...] = ()) -> list[Guess]:
    """A shape of one variable may multiply another factor, or whatever that variable multiplies now."""
    formula, found = fit.formula, []
    for slot in _slots(formula):
        present = [*hints, *formula.sums[slot]]
        rests = [tuple(f for f in m if axis.columns.isdisjoint(variables_behind(formula.sums, (f,)))) for m in present]
        own = [(variable(column),) for column in axis.columns if column in vocabulary.plain]
        cofactors = list(dict.fromkeys([(), *own, *rests, *((factor,) for factor in vocabulary.factors)]))
        found.append(guesses(fit, slot, axis, vocabulary, cofactors[: 1 if len(axis.columns) > 1 else None]))
    return min(filter(None, found), key=lambda each: each[0].left, default=[])


def _with_shape(fit: Fit, axes: list[Axis], vocabulary: Vocabulary, *, is_fresh: bool) -> list[Fit]:
    """Pruned fits with a new shape on one of the axes: in this formula or, if `is_fresh`, also in a low polynomial."""
    problem, bases = fit.problem, [vocabulary.bare(fit.formula)]
    if is_fresh and fit.formula.form is QUOTIENT:
        blank = vocabulary.blank.with_outputs(fit.formula.outputs)
        for listed in (products(tuple(vocabulary.factors), degree, MOST_QUADRATIC) for degree in (1, 2)):
            bases.append(blank.changed({(s, m): 0.0 for s in _slots(blank) for m in listed if vocabulary.allows(s, m)}))
    fits: dict[frozenset[Term], Fit | None] = {frozenset(fit.formula.terms): fit}
    gaps: dict[tuple[Axis, frozenset[Term]], _Gap] = {}
    for axis, base in ((axis, base) for axis in axes for base in bases if problem.budget.allows()):
        curved = _curved(base, axis.columns, vocabulary)
        for dropped in [curved, []] if curved and is_fresh else [curved]:
            if (key := frozenset((formula := base.changed({}, dropped)).terms)) not in fits:
                fits[key] = fit_constants(problem, formula, fit, ROUGH_STEPS)
            hints = tuple(monomial for _, monomial in dropped)
            if (axis, key) not in gaps and (bare := fits[key]):
                gaps[axis, key] = _Gap(bare, _guesses(bare, axis, vocabulary, hints), base in bases[1:2])
    # The gaps that a guess explains best, in the linear start and elsewhere, and the one that it leaves the least of.
    open_gaps = sorted((gap for gap in gaps.values() if _pays(gap.bare, gap.guesses)), key=lambda gap: gap.left)
    chosen = [[gap for gap in open_gaps if gap.is_linear == side][:GAPS] for side in (True, False)]
    chosen.append(sorted(open_gaps, key=lambda gap: gap.bare.loss + log(gap.left + COARSE))[:1])
    tried = [each for gap in dict.fromkeys(chain(*chosen)) for each in _fitted(gap.bare, gap.guesses, vocabulary)]
    pruning = replace(PRUNING, most_terms=max([len(each.formula.terms) for each in tried], default=0))
    best = sorted(tried, key=lambda each: each.score)[:PRUNED]
    return [
        found for each in best for found in search(problem, [each.formula], _nothing, vocabulary, pruning, each)[:1]
    ]


def _fitted(bare: Fit, found: list[Guess], vocabulary: Vocabulary) -> Iterator[Fit]:
    close = (each for each in found if 1 - each.left > (1 - CLOSE_GUESS) * (1 - found[0].left))
    for guess in islice(close, FITTED):
        if bare.problem.budget.allows() and (
            fit := settled(bare.problem, guess.added_to(bare.formula, vocabulary), vocabulary, bare)
        ):
            yield fit


def _nothing(fit: Fit, vocabulary: Vocabulary) -> dict[Slot, list[Monomial]]:
    return {}
