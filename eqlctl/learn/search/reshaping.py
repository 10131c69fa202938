"""Putting a shape from the library in place of the terms that stand in for it.

Beside its stand-ins a shape has nothing left to explain, so growing a formula would never reach it. The terms that
are curved in a variable are dropped first, and the library is asked what explains the gap.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import log
from typing import NamedTuple

from eqlctl.learn.expression import Factor, Formula, Monomial, Polynomial, Slot, Term, Vocabulary, variable
from eqlctl.learn.expression.forms import QUOTIENT
from eqlctl.learn.expression.prior import LIBRARY_COST, TERM_COST, needs_no_unit
from eqlctl.learn.expression.terms import ADDING_ROLES, products, variables_behind
from eqlctl.learn.fit.problem import Fit, fit_constants
from eqlctl.learn.propose.shapes import COARSE, Axis, Guess, as_angles, guesses, pair_axes, single_axes
from eqlctl.learn.search.descent import PROGRESS, Effort, Propose, best_first, score_of, search, settled, sparse_score
from eqlctl.model.factors import KINDS

MOST_SHAPES = 4  # rounds, each of which adds or exchanges one
MOST_VARIABLES, MOST_PAIRED = 8, 4  # that are tried for one output; and in pairs or as undeclared angles
MOST_BENDS = 2  # functions of one variable in one output, if one of them is a shape
MOST_LISTED = 15  # terms of a fresh start
CLOSE_GUESS = 0.3  # of what the best guess explains: a coarse grid may put the right one this far behind
ROUGH_STEPS = 3
PRUNING = Effort(expansions=3, patience=1, margin=0.0)


class Breadth(NamedTuple):
    """Attributes:
    degrees: of the polynomials from which to start afresh.
    gaps: how many are filled, besides those in the linear start.
    alone, sloped: guesses that are fitted in each, without a slope beside them and with one.
    pruned: fits that are then pruned.
    """

    degrees: tuple[int, ...]
    gaps: int
    alone: int
    sloped: int
    pruned: int


SINGLES, PAIRS, SIMULATED = Breadth((1, 2), 2, 12, 3, 5), Breadth((1,), 2, 3, 2, 4), Breadth((1,), 1, 5, 1, 3)


@dataclass(frozen=True, eq=False)
class _Gap:
    """A fit that lacks a shape on these variables, and the guesses at it."""

    bare: Fit
    guesses: list[Guess]
    columns: frozenset[int]
    is_linear: bool

    @property
    def left(self) -> float:
        return min(guess.left for guess in self.guesses)


def reshaped(fit: Fit, propose: Propose, vocabulary: Vocabulary, effort: Effort) -> list[Fit]:
    """The front of the formulas that shapes lead to from this fit of one output."""
    front, best, has_paired, (slot,) = [fit], fit, False, _slots(fit.formula)

    def onward(found: list[Fit]) -> list[Fit]:
        """From the best, and from the best short one, which may only lack a factor."""
        starts = dict.fromkeys(min(found, key=key).formula for key in (score_of, sparse_score) if found)
        grown = search(fit.problem, map(vocabulary.bare, starts), propose, vocabulary, effort)
        return [each for each in found + grown if _is_tidy(each.formula, slot, vocabulary)]

    for done in range(MOST_SHAPES):
        if not (fit.problem.budget.allows() and (suspects := _suspects(best, slot, vocabulary))):
            break
        found = _with_shape(best, slot, single_axes(suspects), vocabulary, SINGLES)
        if not done and len(vocabulary.plain) <= MOST_PAIRED:
            blank = as_angles(vocabulary.blank.with_outputs([slot.key]), vocabulary)
            waves = search(fit.problem, [blank], propose, vocabulary, effort)[:1]
            found += (each for each in waves if needs_no_unit(each.formula))
        found = onward(found)
        formula = min([*front, *found], key=score_of).formula
        if not has_paired and any(len(_bends(formula, slot, {each}, vocabulary)) > 1 for each in _used(formula)):
            plain = [each for each in dict.fromkeys([*suspects, *_used(formula)]) if each in vocabulary.plain]
            pairs, has_paired = pair_axes(plain[:MOST_PAIRED], best.linear.columns.variables), True
            found += onward(_with_shape(best, slot, pairs, vocabulary, PAIRS))
        front = best_first(front + found)
        # A long series may still be ahead of the first shape, so the next round builds on that shape all the same.
        shaped = min((each for each in found if each.formula.library_factors), key=score_of, default=best)
        is_promising = not done and shaped.cost < best.cost
        if shaped is best or not (shaped.score < best.score - PROGRESS or is_promising):
            break
        best = shaped
    return front


def recast(fit: Fit, vocabulary: Vocabulary, also: Collection[int] = ()) -> list[Fit]:
    """The same through the integrator, where finer differences show: for each shape, and each series in a variable.

    The columns in `also` are tried even where a rate has only a slope in them.
    """
    found = [fit]
    for slot in _slots(fit.formula):
        best = min(found, key=score_of)
        curved = {each: _curved(best.formula, slot, {each}, vocabulary) for each in _used(best.formula)}
        library = set(best.formula.library_factors)
        columns = [
            column
            for column, terms in curved.items()
            if len(terms) > (column in vocabulary.plain)
            or (column in also and (variable(column),) in best.formula.sums[slot])
            or any(library.intersection(m) or _follows_on(m, column, best.formula.sums[slot]) for _, m in terms)
        ]
        found += _with_shape(best, slot, single_axes(columns[:MOST_PAIRED]), vocabulary, SIMULATED)
    best = min(found, key=score_of)
    shared = filter(None, (settled(fit.problem, each, vocabulary, best) for each in _sharing(best.formula, vocabulary)))
    return [*found[1:], *(_pruned(each, vocabulary) for each in shared)]


def _sharing(formula: Formula, vocabulary: Vocabulary) -> Iterator[Formula]:
    """For each output that is curved where others have a shape, a linear start with those terms of theirs."""
    library = set(formula.library_factors)
    for slot in _slots(formula) if _is_plain_quotient(formula) else ():
        theirs = [m for place, m in formula.terms if place != slot and library.intersection(m)]
        columns = {column for m in theirs for column in variables_behind(formula.sums, m)}
        if any(_curved(formula, slot, {column}, vocabulary) for column in columns):
            yield _fresh(formula, slot, 1, vocabulary).changed({(slot, monomial): 0.0 for monomial in theirs})


def _is_plain_quotient(formula: Formula) -> bool:
    return formula.form is QUOTIENT and all((Slot("denominator", key), ()) in formula.fixed for key in formula.outputs)


def _fresh(formula: Formula, slot: Slot, degree: int, vocabulary: Vocabulary) -> Formula:
    """With one output replaced by every product up to that degree, at zero."""
    listed = (m for m in products(tuple(vocabulary.factors), degree, MOST_LISTED) if vocabulary.allows(slot, m))
    return formula.changed({}, _own_terms(formula, slot)).changed({(slot, monomial): 0.0 for monomial in listed})


def _pruned(fit: Fit, vocabulary: Vocabulary) -> Fit:
    effort = replace(PRUNING, most_terms=len(fit.formula.terms))
    return next(iter(search(fit.problem, [fit.formula], lambda *_: {}, vocabulary, effort, fit)), fit)


def _follows_on(monomial: Monomial, column: int, present: Polynomial) -> bool:
    """Whether the same term with one power less of this variable is there too, as in a series."""
    return any(f == variable(column) and monomial[:i] + monomial[i + 1 :] in present for i, f in enumerate(monomial))


def _bends(formula: Formula, slot: Slot, columns: set[int] | frozenset[int], vocabulary: Vocabulary) -> set[Monomial]:
    """The different functions of these variables in the curved terms."""
    curved = _curved(formula, slot, columns, vocabulary)
    return {tuple(f for f in m if variables_behind(formula.sums, (f,)) <= columns) for _, m in curved}


def _is_tidy(formula: Formula, slot: Slot, vocabulary: Vocabulary) -> bool:
    """A shape that needs a series beside it is one more stand-in."""
    own = {factor for _, monomial in _own_terms(formula, slot) for factor in monomial}
    axes = {variables_behind(formula.sums, (f,)) for f in formula.library_factors if f in own and KINDS[f.kind].is_lone}
    return all(len(_bends(formula, slot, columns, vocabulary)) <= MOST_BENDS for columns in axes)


def _slots(formula: Formula) -> list[Slot]:
    return [slot for slot in formula.open_slots if slot.role in ADDING_ROLES]


def _used(formula: Formula) -> list[int]:
    return sorted({each for _, m in formula.terms for each in variables_behind(formula.sums, m)})


def _own_terms(formula: Formula, slot: Slot) -> list[Term]:
    return [term for term in formula.terms if term[0] in (slot, Slot("denominator", slot.key))]


def _curved(formula: Formula, slot: Slot, columns: set[int] | frozenset[int], vocabulary: Vocabulary) -> list[Term]:
    """One output's terms that are not linear in these variables together. For an angle, only those in it alone."""
    found = []
    for place, monomial in _own_terms(formula, slot):
        own = [f for f in monomial if variables_behind(formula.sums, (f,)) <= columns]
        is_bent = len(own) > (place == slot) or any(f.is_of_unit and f.key in vocabulary.families for f in own)
        if is_bent and (columns.isdisjoint(vocabulary.angles) or (len(own) == len(monomial) and place == slot)):
            found.append((place, monomial))
    return found


def _suspects(fit: Fit, slot: Slot, vocabulary: Vocabulary) -> list[int]:
    """The variables with several curved terms or a learned unit, or against which the residual has a shape."""
    formula, varying = fit.formula, [*vocabulary.plain, *vocabulary.angles]
    suspects = []
    for column in [each for each in dict.fromkeys([*_used(formula), *varying]) if each in varying][:MOST_VARIABLES]:
        curved = _curved(formula, slot, {column}, vocabulary)
        is_learned = any(f.is_of_unit and f.key in vocabulary.families for _, monomial in curved for f in monomial)
        if len(curved) > 1 or is_learned or _pays(fit, _guesses(fit, slot, single_axes([column])[0], vocabulary)):
            suspects.append(column)
    return suspects


def _pays(fit: Fit, found: list[Guess]) -> bool:
    gain = -fit.problem.evidence * log(min(guess.left for guess in found) + 1e-12) if found else 0.0
    return bool(gain > TERM_COST + LIBRARY_COST) and not fit.is_at_floor


def _guesses(fit: Fit, slot: Slot, axis: Axis, vocabulary: Vocabulary, hints: Sequence[Monomial] = ()) -> list[Guess]:
    """A shape of one variable may multiply that variable, whatever it multiplies now, or any other factor."""
    sums, units = fit.formula.sums, fit.formula.units

    def is_beside(factor: Factor) -> bool:
        is_at_hand = not factor.is_of_unit or factor.key in units  # a hint may come from another formula
        return is_at_hand and axis.columns.isdisjoint(variables_behind(sums, (factor,)))

    rests = [tuple(filter(is_beside, monomial)) for monomial in [*hints, *sums[slot]]]
    own = [(variable(column),) for column in axis.columns if column in vocabulary.plain]
    cofactors = list(dict.fromkeys([(), *rests, *own, *((factor,) for factor in vocabulary.factors)]))
    return guesses(fit, slot, axis, vocabulary, cofactors[: 1 if len(axis.columns) > 1 else None])


def _with_shape(fit: Fit, slot: Slot, axes: list[Axis], vocabulary: Vocabulary, breadth: Breadth) -> list[Fit]:
    """Pruned fits with a new shape on one of the axes."""
    gaps = sorted(_gaps(fit, slot, axes, vocabulary, breadth.degrees), key=lambda gap: gap.left)
    linear = {gap.columns: gap for gap in reversed(gaps) if gap.is_linear}
    chosen = [*linear.values(), *[gap for gap in gaps if not gap.is_linear][: breadth.gaps]]
    chosen += sorted(gaps, key=lambda gap: gap.bare.loss + log(gap.left + COARSE))[:1]
    tried = [each for gap in dict.fromkeys(chosen) for each in _filled(gap, vocabulary, breadth)]
    tidy = sorted((each for each in tried if _is_tidy(each.formula, slot, vocabulary)), key=score_of)
    best = [*tidy[: breadth.pruned], *sorted(tidy, key=sparse_score)[: breadth.sloped]]
    return [_pruned(each, vocabulary) for each in dict.fromkeys(best)]


def _gaps(fit: Fit, slot: Slot, axes: list[Axis], vocabulary: Vocabulary, degrees: Sequence[int]) -> Iterator[_Gap]:
    """In this formula and in low polynomials, each with and without what is curved along an axis."""
    fresh = [_fresh(fit.formula, slot, degree, vocabulary) for degree in degrees if _is_plain_quotient(fit.formula)]
    bases = list(map(vocabulary.bare, [fit.formula, *fresh]))
    fits: dict[frozenset[Term], Fit | None] = {frozenset(fit.formula.terms): fit}
    for axis in (each for each in axes if fit.problem.budget.allows()):
        seen = set()
        for place, base in enumerate(bases):
            curved = _curved(base, slot, axis.columns, vocabulary)
            for dropped in [curved, []] if len(_bends(base, slot, axis.columns, vocabulary)) < MOST_BENDS else [curved]:
                if (key := frozenset((formula := base.changed({}, dropped)).terms)) not in fits:
                    fits[key] = fit_constants(fit.problem, formula, fit, ROUGH_STEPS)
                if key not in seen and (bare := fits[key]):
                    found = _guesses(bare, slot, axis, vocabulary, [monomial for _, monomial in dropped])
                    yield from [_Gap(bare, found, axis.columns, place == 1)] * _pays(bare, found)
                seen.add(key)


def _filled(gap: _Gap, vocabulary: Vocabulary, breadth: Breadth) -> Iterator[Fit]:
    """Most shapes stand alone. Beside a slope their constants are far harder to find, so only the likeliest get one."""
    bare, close = gap.bare, [each for each in gap.guesses if 1 - each.left > (1 - CLOSE_GUESS) * (1 - gap.left)]
    for guess, has_slope in [*product(close[: breadth.alone], [False]), *product(close[: breadth.sloped], [True])]:
        formula = guess.added_to(bare.formula, vocabulary, has_slope=has_slope)
        if bare.problem.budget.allows() and (fit := settled(bare.problem, formula, vocabulary, bare)):
            yield fit
