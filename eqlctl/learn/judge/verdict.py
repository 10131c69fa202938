"""The verdict on the chosen formula: given once, on blocks that chose nothing."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from eqlctl.arrays import Array, wrap
from eqlctl.learn.expression import Columns
from eqlctl.learn.expression.terms import variables_behind
from eqlctl.learn.fit.inverse import InverseProblem
from eqlctl.learn.fit.problem import ROUNDING, Fit, fit_constants
from eqlctl.learn.fit.shooting import ShootingProblem, with_starts_fitted
from eqlctl.learn.fit.whiteness import gross_misses, is_explained
from eqlctl.learn.judge.rivals import EXACT, VAGUE_CONSTANTS, Rivals
from eqlctl.learn.judge.separation import interchangeable, separated
from eqlctl.learn.judge.writing import form_of, is_written, name_of
from eqlctl.learn.prepare.excitation import unseen_levels
from eqlctl.learn.prepare.lags import likeliest_lags
from eqlctl.learn.search.approximation import PRECISION
from eqlctl.learn.search.calibration import refined, weighed
from eqlctl.learn.search.descent import settled
from eqlctl.learn.search.mechanisms import in_input_units
from eqlctl.learn.search.reading import delay_covariance, miscalibrated, other_hold
from eqlctl.learn.search.rewrites import snapped
from eqlctl.learn.search.squaring import squared
from eqlctl.model.record import Verdict

FINAL_STEPS, FINAL_WORK = 20_000, 5e8  # the most for the last fit, and for each of its steps
MOST_MISSED = 0.02  # of the steps, left out for their residual alone
POOR, WORSE = 0.7, 2.0  # of the better trivial predictor's error on average, and of coasting's in any one state
IDLE = 0.3  # of its usual error: where coasting misses by less, the plant is at rest and nothing could beat it
WHOLE_CIRCLE = 0.3  # radians: an angle whose samples leave no wider gap has covered it all
SUGGESTIVE = 0.6  # of what the equations and a generic library leave of a rate: what a lagged input must cut it to


class Judgement(NamedTuple):
    """`fit` has the terms of `trained`, or some of them, with their constants fitted to the held-out blocks too.

    `believed` is a mask of the steps that no check has faulted.
    """

    trained: Fit
    fit: Fit
    covariance: Array
    verdict: Verdict
    ranges: dict[str, tuple[float, float]]
    believed: Array
    confounded: tuple[str, ...]
    notes: list[str]


def judge(chosen: Fit, others: Sequence[Fit], hidden: int = 0, names: Sequence[str] = ()) -> Judgement:
    """`exact` and `noise` need a residual at rounding level or white, few steps left out, and no rival.

    `hidden` states were searched for. `names` are the constants' own, in a refit of equations that the user gave.
    """
    final, tested = _on_all_data(chosen), _on_held_out(chosen)
    dataset, data = final.problem.dataset, final.problem.dataset.data
    is_white = tested is not None and is_explained(tested) and is_explained(final)
    believed = _reproduced(final) if is_white else dataset.usable
    points = np.hstack([data.states[:-1], data.acting])[believed].T
    for (state, side), slot in final.formula.bounds.items():  # a hidden state's fitted start may lie beyond its bound
        if data.signals.states[state] in data.signals.hidden:
            points[state] = (np.maximum, np.minimum)[side](points[state], final.formula.sums[slot][()])
    angles = periodic_angles(final)
    ranges = {name: _covered(values, name in angles) for name, values in zip(data.signals.variables, points)}
    doubts, widening = _doubts(final, others, ranges) if is_white else ([], 1.0)
    followers = [each for each in dataset.followers if each.is_wholly or doubts or not is_white]
    notes = list(dict.fromkeys(each.note for each in followers)) or doubts
    verdict: Verdict = "approximate"
    if is_white and not notes:
        verdict = "exact" if final.is_at_floor else "noise"
    elif not (is_white and final.formula.terms) and _is_poor(chosen):
        verdict = "poor"
    if (added := len(data.signals.hidden)) < hidden:
        notes.append(f"Added {added} of the {hidden} hidden states allowed: no more predicted clearly better.")
    elif isinstance(final.problem, InverseProblem):
        misses = ", ".join(f"{share:.1%}" for share in final.scales / final.problem.sizes)
        notes.append(f"The chain is fitted to the inputs that the motion needs. It typically misses them by {misses}.")
    elif not (is_white or followers or data.signals.hidden):
        notes += _lag_notes(final)
    confounded = tuple(data.signals.variables[each.column] for each in followers)
    covariance = widening**2 * final.covariance
    if names or is_written(final.formula):
        covariance, unseparated = _for_written(final, widening, names or form_of(final)[1])
        notes = unseparated + [note for note in notes if not (unseparated and VAGUE_CONSTANTS in note)]
        verdict = "approximate" if unseparated and verdict != "poor" else verdict
    covariance = covariance + delay_covariance(final)
    return Judgement(chosen, final, covariance, verdict, ranges, believed, confounded, notes)


def periodic_angles(fit: Fit) -> list[str]:
    """The declared angles, less any that stands in the equations itself, as on a torsion spring."""
    signals, own = fit.problem.dataset.data.signals, [f for f in fit.formula.library_factors if f.kind == "angle"]
    own += [f for slot, monomial in fit.formula.terms if slot.role == "force" for f in monomial if not f.is_of_unit]
    wound = [signals.variables[column] for column in variables_behind(fit.formula.sums, tuple(own))]
    if is_written(fit.formula):
        points = fit.linear.columns.variables
        rates = Columns(fit.formula, points).predictions
        for name in signals.angles:
            turned = points + 2 * np.pi * (np.array(signals.variables) == name)[:, None]
            change = np.abs(Columns(fit.formula, turned).predictions - rates).mean(axis=1)
            wound += [name] * bool((change > ROUNDING * np.abs(rates).mean(axis=1)).any())
    return [name for name in signals.angles if name not in wound]


def _doubts(final: Fit, others: Sequence[Fit], ranges: dict[str, tuple[float, float]]) -> tuple[list[str], float]:
    """What stands between a white residual and a promise, and the widening of the standard errors."""
    dataset = final.problem.dataset
    if (missed := dataset.missed.sum() / dataset.believed.sum() + gross_misses(final).mean()) > MOST_MISSED:
        return [f"The equations miss {missed:.1%} of the steps by far, too many for a verdict on the rest."], 1.0
    if dataset.data.signals.hidden:
        left = "rounding error" if final.is_at_floor else "sensor noise"
        return [f"The equations leave only {left}, but so would others in which the hidden states are redefined."], 1.0
    names = dataset.data.signals.states
    gains = [
        f"{names[position]} moves at {gain:.4g} times {names[rate]}, which the equations leave out. Check both sensors."
        for (position, rate), gain in miscalibrated(final).items()
    ]
    if notes := gains + unseen_levels(dataset.data, partial(_is_curved, final)):
        return notes, 1.0
    rivals = Rivals(final, ranges)
    if other := other_hold(final):
        rivals.compare(other, "whether the inputs are held or smooth")
    for other in filter(None, (fit_constants(final.problem, each.formula, final) for each in others)):
        rivals.compare(other, "these equations from others of a different form")
    if final.problem.budget.is_out_of_time():
        return ["No time was left to check whether other equations fit as well."], 1.0
    worst, widening = rivals.outcome()
    advice = "Record for longer, with the inputs moved at random and each on its own."
    return [f"The data cannot tell {worst}, which matters within its ranges. {advice}"] if worst else [], widening


def _for_written(fit: Fit, widening: float, names: Sequence[str]) -> tuple[Array, list[str]]:
    """The covariance, and a note on each group of constants that the data cannot separate.

    The user vouches for the terms that were given, so only the errors of those that were searched for are widened.
    """
    covariance, groups = separated(fit)
    is_searched = np.array([slot.role != "parameter" for slot, _ in fit.formula.terms])
    notes = [
        f"The data cannot separate {', '.join(names[each] for each in group)}, so none has a value of its own. "
        "Write a number for one that you know."
        if len(group) > 1
        else f"The data does not show {names[group[0]]}, so its value means nothing. "
        "Give a guess near its true value, or write a number for it."
        for group in groups
    ]
    if shared := ", ".join(name_of(slot, fit.formula) for slot in interchangeable(fit)):
        notes.append(f"The data cannot separate {shared}: a term of one could as well be in another. Use one name.")
    return covariance * np.where(np.outer(is_searched, is_searched), widening**2, 1), notes


def _lag_notes(fit: Fit) -> list[str]:
    dataset = fit.problem.dataset
    lags = likeliest_lags(dataset, Columns(fit.formula, dataset.data.points()).predictions)
    return [
        f"What the equations miss follows the past of {dataset.data.signals.variables[column]}, over about "
        f"{seconds:.2g} s, as if a state were not measured. Measure it, or try hidden=1 (--hidden 1)."
        for left, column, seconds in lags[:1]
        if left < SUGGESTIVE
    ]


def _is_curved(fit: Fit, column: int, low: float, high: float) -> bool:
    """Whether the rates bend between two values of a variable."""
    points, rates = fit.linear.columns.variables.copy(), []
    for points[column] in (low, (2 * low + high) / 3, high):
        rates.append(Columns(fit.formula, points.copy()).predictions)
    bend = np.abs((2 * rates[0] + rates[2]) / 3 - rates[1]).mean(axis=1)
    return bool((bend > EXACT * fit.linear.columns.predictions.std(axis=1)).any())


def _on_all_data(chosen: Fit) -> Fit:
    dataset, formula = chosen.problem.dataset, chosen.formula
    work, least = (
        chosen.linear.work * (len(formula.terms) + 4 * dataset.data.states.shape[1] + formula.form.operations),
        chosen.problem.most_steps,
    )
    most = int(np.clip(least * FINAL_WORK / work, least, FINAL_STEPS))
    problem = replace(chosen.problem, mask=dataset.fitted, most_steps=most, precision=ROUNDING)
    final = settled(problem, in_input_units(formula, dataset.data.states.shape[1]), dataset.vocabulary, chosen)
    if final and problem.free_starts:
        # A term that only the training blocks supported was luck. None is added, so the verdict's blocks stay fresh.
        final = refined(
            weighed(final), None if formula.form.has_given_terms and not is_written(formula) else lambda *_: {}
        )
    return squared(snapped(final, dataset.vocabulary)) if final else chosen


def _on_held_out(chosen: Fit) -> Fit | None:
    """The constants stay as they are; only the starts are fitted."""
    dataset = chosen.problem.dataset
    problem = replace(chosen.problem, mask=dataset.held_out & ~dataset.missed)
    return with_starts_fitted(problem, chosen.formula) if problem.free_starts and problem.mask.any() else None


def _reproduced(fit: Fit) -> Array:
    """A mask of the usable steps, less the segments with a gross miss: no promise reaches to where those alone lie."""
    problem, mask = fit.problem, fit.problem.dataset.usable.copy()
    for first, *_, last in problem.segments.rows[np.nonzero(problem.counted)[0][gross_misses(fit)]]:
        mask[first:last] = False
    return mask if mask.any() else problem.dataset.usable


def _covered(values: Array, is_angle: bool) -> tuple[float, float]:
    """The range of the values. For an angle, the arc that leaves out the widest gap."""
    if not is_angle:
        return float(values.min()), float(values.max())
    around = np.sort(wrap(values))
    gaps = np.diff(around, append=around[0] + 2 * np.pi)
    if gaps.max() < WHOLE_CIRCLE:
        return -np.pi, np.pi
    low = float(around[(gaps.argmax() + 1) % len(around)])
    return low, low + 2 * np.pi - float(gaps.max())


def _is_poor(chosen: Fit) -> bool:
    """Whether held-out steps are, on average, predicted little better than by coasting or by a constant."""
    dataset = chosen.problem.dataset
    problem = ShootingProblem(dataset, dataset.held_out, dataset.horizon, chosen.problem.budget, free_starts=False)
    problem = replace(problem, most_steps=max(problem.most_steps, chosen.problem.most_steps))
    blank = dataset.vocabulary.blank.with_outputs(dataset.learned)
    attempts = (
        problem.attempt(chosen.formula),
        problem.attempt(blank),
        replace(problem, mask=dataset.believed).attempt(blank),
    )
    own, coasting, usual = (each.errors if each else np.inf for each in attempts)
    states, floors = dataset.data.states[:-1][dataset.believed], PRECISION * dataset.data.spread + 1e-300
    coasting = np.maximum(coasting, IDLE * usual)
    trivial = np.minimum(coasting, np.abs(states - np.median(states, axis=0)).mean(axis=0))
    is_little_better = np.mean((own / trivial.clip(1e-300))[problem.channels]) > POOR
    logged = [state for state in dataset.data.moving if state < len(dataset.data.signals.logged)]
    return bool(is_little_better or (own > WORSE * coasting + floors)[logged].any())
