"""Other ways to write a formula, which adding or dropping one term at a time would not reach."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import combinations, islice

import numpy as np

from eqlctl.arrays import Array
from eqlctl.learn.fitting import Fit, Problem, fit_constants
from eqlctl.learn.formula import (
    Factor,
    Formula,
    Monomial,
    Polynomial,
    Slot,
    argument,
    combine,
    multiply,
    times,
    units_in,
    variable,
)
from eqlctl.learn.values import Columns
from eqlctl.learn.vocabulary import Vocabulary

SAME_WAVE, FLAT_WAVE = 0.25, 0.25  # radians, RMS
LEAST_TURN = 0.3  # over less, products of the factors do as well as a new sinusoid
FLAT_SWITCH, SHARP_SWITCH = 1.0, 400.0  # a rate's deviation in widths; beyond the latter no step could follow it
MOST_OFFERED = 8


def tidied(formula: Formula, vocabulary: Vocabulary) -> Formula:
    """The same function with every phase within ±π/4, and each denominator led by ±1."""
    for unit in filter(vocabulary.is_wave, formula.live_units):
        phase = formula.sums[argument(unit)].get((), 0.0)
        if np.isfinite(phase) and (shift := round(phase / (np.pi / 2)) * np.pi / 2):
            formula = formula.changed({(argument(unit), ()): phase - shift}).rebased(unit, unit, 1.0, shift)
    for slot, monomial in formula.fixed:
        if slot.role == "denominator" and (lead := abs(formula.sums[slot][monomial])) not in (0, 1):
            both = slot, Slot("numerator", slot.key)
            formula = formula.changed({(each, m): c / lead for each in both for m, c in formula.sums[each].items()})
    return formula


def flattened(formula: Formula, columns: Columns, vocabulary: Vocabulary) -> Formula:
    """Each unit that is all but straight over the data, replaced by its tangent; and each sign that is too
    sharp, blunted. The same object if there is none.
    """
    for unit in filter(vocabulary.is_wave, reversed(formula.live_units)):
        angle = columns.total(argument(unit))
        if angle.std() < FLAT_WAVE:
            sin, cos = float(np.sin(angle.mean())), float(np.cos(angle.mean()))
            turn = combine([(1.0, formula.sums[argument(unit)]), (-float(angle.mean()), {(): 1.0})])
            swaps = {
                Factor(kind, unit): combine([(level, {(): 1.0}), (slope, turn)])
                for kind, level, slope in (("sin", sin, cos), ("cos", cos, -sin))
            }
            formula = formula.substituted(swaps)
    for unit in set(vocabulary.switches) & set(formula.live_units):
        sharpness, terms = columns.total(argument(unit)).std(), [t for t in formula.terms if t[0] == argument(unit)]
        if terms and sharpness > SHARP_SWITCH:
            formula = formula.pinned({(slot, m): formula.sums[slot][m] * SHARP_SWITCH / sharpness for slot, m in terms})
        elif sharpness < FLAT_SWITCH:
            formula = formula.substituted({Factor("tanh", unit): formula.sums[argument(unit)]})
            formula = formula.joined(vocabulary.blank.restricted([argument(unit)]))
    return formula


def alignment(columns: Columns, unit: int, other: int) -> tuple[float, float] | None:
    """(sign, shift) if `argument(unit)` is close to `sign * argument(other) + shift` on the data."""
    for sign in (1.0, -1.0):
        gap = columns.total(argument(unit)) - sign * columns.total(argument(other))
        if gap.std() < SAME_WAVE * min(1.0, columns.total(argument(unit)).std()):
            return sign, float(gap.mean())
    return None


def distinct_waves(
    units: Iterable[int], offer: Formula, best: Formula, vocabulary: Vocabulary, points: Array
) -> list[int]:
    """The first few of `offer`'s units that turn far enough and repeat neither each other nor one in use."""
    columns = Columns(offer.joined(best), points)
    kept: list[int] = []
    in_use = [unit for unit in best.live_units if vocabulary.is_wave(unit)]
    for unit in units:
        is_new = not any(alignment(columns, unit, other) for other in in_use + kept)
        is_allowed = all(
            vocabulary.allows(argument(unit), m)
            for each in offer.units_behind([(Factor("sin", unit),)])
            if each >= vocabulary.width
            for m in offer.sums[argument(each)]
        )
        if is_new and is_allowed and columns.total(argument(unit)).std() > LEAST_TURN:
            kept.append(unit)
        if len(kept) == MOST_OFFERED:
            break
    return kept


def rewrites(fit: Fit, vocabulary: Vocabulary) -> Iterator[Formula]:
    formula, columns = fit.formula, fit.linear.columns
    waves = [unit for unit in formula.live_units if vocabulary.is_wave(unit)]
    merged = formula
    for first, second in combinations(waves, 2):
        if {first, second} <= set(merged.live_units) and (found := alignment(columns, second, first)):
            merged = merged.rebased(second, first, *found)
    if merged is not formula:
        yield merged
    for unit in waves:
        if doubled := _doubled(formula, unit):
            yield doubled
        yield from islice(_beats(formula, unit, vocabulary), 1)
    for output in () if formula.joints else formula.outputs:
        slot = Slot("denominator", output)
        plain = [m for m in formula.sums[slot] if m and all(unit < vocabulary.width for unit in units_in([m]))]
        if plain and (slot, ()) in formula.fixed and np.median(columns.total(slot)) > 20:
            yield _without_the_one(formula, slot, plain, columns)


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
    formula = replace(formula.changed({}, [(below, ())]), fixed=formula.fixed - {(below, ())})
    return formula.pinned({(below, pivot): formula.sums[below][pivot]})


def snapped(problem: Problem, fit: Fit, vocabulary: Vocabulary) -> Fit:
    """The fit with each frequency that it cannot tell from a whole number set to that number."""
    errors = dict(zip(fit.formula.terms, fit.standard_errors()))
    for (slot, monomial), error in errors.items():
        value = fit.formula.sums[slot][monomial]
        is_frequency = slot.role == "argument" and monomial and vocabulary.is_wave(slot.key)
        if is_frequency and round(value) and abs(value - round(value)) < 3 * error < 0.03:
            trial = fit_constants(problem, fit.formula.pinned({(slot, monomial): float(round(value))}), fit)
            if trial and problem.evidence * (trial.misfit - fit.misfit) < 9:
                fit = trial
    return fit
