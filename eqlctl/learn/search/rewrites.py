"""Other ways to write a formula, which adding or dropping one term at a time would not reach."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, islice, product

import numpy as np

from eqlctl.learn.expression import (
    Columns,
    Factor,
    Formula,
    Monomial,
    Polynomial,
    Slot,
    Vocabulary,
    argument,
    times,
    variable,
)
from eqlctl.learn.expression.forms import QUOTIENT
from eqlctl.learn.expression.terms import combine, is_shape, multiply, units_in
from eqlctl.learn.fit.problem import Fit, fit_constants
from eqlctl.learn.propose.library import alignment
from eqlctl.model.factors import KINDS

SWITCHING = 1.0  # the least deviation of a smooth sign's argument
SAME_SHAPE = 0.05  # of its deviation: two factors that differ by less are tried as one
DWARFED = 20.0  # a denominator this large has no use for its 1
SNAP_ERRORS, SNAP_REACH = 3.0, 0.03  # a frequency within both of a whole number is taken for it


def tidied(formula: Formula, vocabulary: Vocabulary) -> Formula:
    """The same function with each argument led by a plus, each phase within ±π/4, and each denominator led by ±1."""
    for unit in formula.live_units:
        factors, inner = vocabulary.factors_of([unit]), formula.sums[argument(unit)]
        is_symmetric = factors and all(KINDS[f.kind].parity for f in factors)
        if is_symmetric and next((c for m, c in inner.items() if m), 0) < 0:
            formula = formula.changed({(argument(unit), m): -c for m, c in inner.items()})
            formula = formula.substituted({f: {(f,): KINDS[f.kind].parity} for f in factors})
    for unit in filter(vocabulary.is_sinusoid, formula.live_units):
        phase = formula.sums[argument(unit)].get((), 0.0)
        if np.isfinite(phase) and (shift := round(phase / (np.pi / 2)) * np.pi / 2):
            formula = formula.changed({(argument(unit), ()): phase - shift}).rebased(unit, unit, 1.0, shift)
    for slot, monomial in formula.fixed:
        if slot.role == "denominator" and (lead := abs(formula.sums[slot][monomial])) not in (0, 1):
            both = slot, Slot("numerator", slot.key)
            formula = formula.changed({(each, m): c / lead for each in both for m, c in formula.sums[each].items()})
    return formula


def flattened(fit: Fit, vocabulary: Vocabulary) -> Formula:
    """Each unit that is all but straight over the data, replaced by its tangent; and each that is too sharp,
    blunted. The same object if there is none.
    """
    formula, columns = fit.formula, fit.linear.columns
    for unit in (each for each in reversed(formula.live_units) if each in vocabulary.families):
        slot, factors = argument(unit), vocabulary.factors_of([unit])
        angle, sharpest = columns.total(slot), vocabulary.sharpest.get(unit, np.inf) * fit.problem.resolution
        if angle.std() > sharpest and (terms := [term for term in formula.terms if term[0] == slot]):
            formula = formula.pinned({term: formula.sums[slot][term[1]] * sharpest / angle.std() for term in terms})
        elif angle.std() < _straight(formula, unit, vocabulary):
            middle = float(angle.mean()) * (unit not in vocabulary.sharpest)
            turn = combine([(1.0, formula.sums[slot]), (-middle, {(): 1.0})])
            swaps = {}
            for factor in factors:
                level, slope = (float(each(columns.table, middle)) for each in KINDS[factor.kind][:2])
                swaps[factor] = combine([(level, {(): 1.0}), (slope, turn)])
            formula = formula.substituted(swaps)
            formula = formula.joined(vocabulary.blank.restricted([slot])) if slot in vocabulary.blank.sums else formula
    return formula


def _straight(formula: Formula, unit: int, vocabulary: Vocabulary) -> float:
    """A smooth sign is there to switch. A held argument is as straight as it was meant to be."""
    if unit in vocabulary.sharpest:
        return SWITCHING
    return 0.0 if formula.is_held(unit) else KINDS[vocabulary.factors_of([unit])[0].kind].straight


def rewrites(fit: Fit, vocabulary: Vocabulary) -> Iterator[Formula]:
    formula, columns = fit.formula, fit.linear.columns
    waves = [unit for unit in formula.live_units if vocabulary.is_sinusoid(unit)]
    merged = formula
    for first, second in combinations(waves, 2):
        if {first, second} <= set(merged.live_units) and (found := alignment(columns, second, first)):
            merged = merged.rebased(second, first, *found)
    shapes = [f for f in formula.library_factors if KINDS[f.kind].is_lone]
    for kept, twin in combinations(shapes, 2):
        one, other = (columns.monomial((f,)) for f in (kept, twin))
        ratio = float(one @ other / (one @ one))
        if np.std(other - ratio * one) < SAME_SHAPE * other.std():
            merged = merged.substituted({twin: {(kept,): ratio}})
    if merged is not formula:
        yield merged
    for unit in (each for each in waves if not formula.is_held(each)):
        if doubled := _doubled(formula, unit):
            yield doubled
        yield from islice(_beats(formula, unit, vocabulary), 1)
    for factor in dict.fromkeys(f for _, m in formula.terms for f in m if f.kind == "saturation"):
        unit = vocabulary.new_unit("dead zone")  # beside its own argument, a saturation may be a dead zone
        inner = {m: c for m, c in formula.sums[argument(factor.key)].items() if not is_shape(m)}
        if any(m in formula.sums[slot] for slot in formula.outer_slots for m in inner):
            swap = inner | {(Factor("dead zone", unit),): -1.0}
            yield formula.renamed(factor.key, unit).substituted({factor._replace(key=unit): swap})
    for slot, monomial in formula.terms:  # a smooth sign gains little until it is much sharper
        if slot.role == "argument" and slot.key in vocabulary.sharpest and fit.problem.resolution == 1:
            sharpened = formula.sums[slot][monomial] * vocabulary.sharpest[slot.key] / columns.total(slot).std()
            yield formula.pinned({(slot, monomial): sharpened})
    for output in formula.outputs if formula.form is QUOTIENT else ():
        slot = Slot("denominator", output)
        plain = [m for m in formula.sums[slot] if m and all(unit < vocabulary.width for unit in units_in([m]))]
        if plain and (slot, ()) in formula.fixed and np.median(columns.total(slot)) > DWARFED:
            yield _without_the_one(formula, slot, plain, columns)
        yield from _as_turned_inputs(formula, output, vocabulary, columns)
        if list(formula.sums[slot]) == [()]:
            yield from _as_quotients(formula, output, vocabulary)


def as_sines(formula: Formula, vocabulary: Vocabulary) -> Iterator[Formula]:
    """With a·x - b·x³ as (a/ω) sin ωx, where ω² = 6b/a, and the higher powers of x dropped."""
    for slot, x in product(formula.outer_slots, map(variable, vocabulary.plain)):
        slope, cubic = (formula.sums[slot].get((x,) * power, 0.0) for power in (1, 3))
        series = [(slot, monomial) for monomial in formula.sums[slot] if set(monomial) == {x}]
        if slope * cubic < 0 and formula.fixed.isdisjoint(series):  # a held term sets the scale of its quotient
            unit, frequency = vocabulary.new_unit(), (-6 * cubic / slope) ** 0.5
            sine = formula.with_unit(unit, {(x,): frequency}, "a series in the search")
            yield sine.changed({(slot, (Factor("sin", unit),)): slope / frequency}, series)


def _as_quotients(formula: Formula, output: int, vocabulary: Vocabulary) -> Iterator[Formula]:
    """A sum that holds b·x² - c·x³ may be the series of one over 1 + (c/b)·x, which would cancel those powers."""
    above, below = Slot("numerator", output), Slot("denominator", output)
    for x in map(variable, vocabulary.plain):
        square, cube = (formula.sums[above].get((x,) * power) for power in (2, 3))
        if square and cube:
            raised = multiply(formula.sums[above], {(): 1.0, (x,): -cube / square})
            kept = {(above, m): constant for m, constant in raised.items() if m.count(x) < 2}
            yield formula.changed({}, [(above, m) for m in formula.sums[above]]).changed(
                kept | {(below, (x,)): -cube / square}
            )


def _as_turned_inputs(formula: Formula, output: int, vocabulary: Vocabulary, columns: Columns) -> Iterator[Formula]:
    """A force that turns with a body is an entry of its matrix times a sum of inputs.

    While the body is nearly level, that entry alone or those inputs alone pass for it, and no single product does.
    """
    above, below = Slot("numerator", output), Slot("denominator", output)
    inputs, own = [variable(column) for column in vocabulary.plain if column in vocabulary.inputs], formula.sums[above]
    used = [factor for slot in (above, below) for monomial in formula.sums[slot] for factor in monomial]
    for entry in (each for each in vocabulary.entries if each in used and inputs and (below, ()) in formula.fixed):
        products = [times((entry, each)) for each in inputs]
        if not all(each in own for each in products):
            kept = [m for m in own if {entry, *inputs}.isdisjoint(m)]
            monomials = list(dict.fromkeys([(), *kept, *products]))
            target = columns.total(above) / columns.total(below)
            constants = np.linalg.lstsq(columns.stacked(monomials).T, target)[0].tolist()
            bare = formula.changed({}, [(above, m) for m in own] + [(below, m) for m in formula.sums[below] if m])
            yield bare.changed({(above, m): constant for m, constant in zip(monomials, constants)})


def _doubled(formula: Formula, unit: int) -> Formula | None:
    """For a unit that appears only in pairs, the same function in the sin and cos of twice its argument."""
    sin, cos = Factor("sin", unit), Factor("cos", unit)
    halves: dict[Monomial, Polynomial] = {
        (): {(): 1.0},
        (cos, cos): {(): 0.5, (cos,): 0.5},
        (cos, sin): {(sin,): 0.5},
        (sin, sin): {(): 0.5, (cos,): -0.5},
    }
    sums = {}
    for slot, terms in formula.sums.items():
        parts = []
        for monomial, constant in terms.items():
            own = tuple(factor for factor in monomial if factor in (sin, cos))
            if own not in halves:
                return None
            parts.append((constant, multiply(halves[own], {tuple(f for f in monomial if f not in own): 1.0})))
        sums[slot] = combine(parts)
    sums[argument(unit)] = combine([(2.0, formula.sums[argument(unit)])])
    return replace(formula, sums=sums)


def _beats(formula: Formula, unit: int, vocabulary: Vocabulary) -> Iterator[Formula]:
    """Two close frequencies pass for one under an envelope: (1 - δ²x²/2) cos g ≈ (cos(g + δx) + cos(g - δx)) / 2."""
    for slot, monomial in formula.terms:
        for x in map(variable, vocabulary.plain) if unit in units_in([monomial]) else ():
            enveloped = times(monomial, (x, x))
            ratio = formula.sums[slot].get(enveloped, 0.0) / (formula.sums[slot][monomial] or 1.0)
            if ratio < 0:
                split, pair = formula.changed({}, [(slot, enveloped)]), (vocabulary.new_unit(), vocabulary.new_unit())
                for new, side in zip(pair, (1, -1)):
                    angle = combine([(1.0, formula.sums[argument(unit)]), (side * (-2 * ratio) ** 0.5, {(x,): 1.0})])
                    split = split.with_unit(new, angle, formula.origins[unit])
                yield split.substituted(
                    {Factor(kind, unit): {(Factor(kind, new),): 0.5 for new in pair} for kind in ("sin", "cos")}
                )


def _without_the_one(formula: Formula, below: Slot, pivots: list[Monomial], columns: Columns) -> Formula:
    """N / D in place of N / (1 + D), with the largest of `pivots` pinned instead."""
    sizes = {m: np.abs(formula.sums[below][m] * columns.monomial(m)).mean() for m in pivots}
    pivot = max(sizes, key=lambda monomial: sizes[monomial])
    formula = formula.changed({}, [(below, ())])
    return formula.pinned({(below, pivot): formula.sums[below][pivot]})


def snapped(fit: Fit, vocabulary: Vocabulary) -> Fit:
    """The fit with each frequency that it cannot tell from a whole number set to that number; and each exponent
    likewise to a half or a third.
    """
    for (slot, monomial), error in zip(fit.formula.terms, np.sqrt(fit.covariance.diagonal())):
        value = fit.formula.sums[slot][monomial]
        kinds = [KINDS[f.kind] for f in vocabulary.factors_of([slot.key])] if slot.role == "argument" else []
        is_frequency = kinds and monomial and vocabulary.is_sinusoid(slot.key)
        is_exponent = kinds and kinds[0].has_exponent and is_shape(monomial)
        whole = min((round(value * n) / n for n in (1, 2, 3)[: 3 if is_exponent else 1]), key=lambda n: abs(n - value))
        if (is_frequency or is_exponent) and whole and abs(value - whole) < SNAP_ERRORS * error < SNAP_REACH:
            trial = fit_constants(fit.problem, fit.formula.pinned({(slot, monomial): whole}), fit)
            if trial and fit.problem.evidence * (trial.loss - fit.loss) < SNAP_ERRORS**2:
                fit = trial
    return fit
