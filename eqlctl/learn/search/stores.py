"""Changes of a formula that treat a state as a store, which fills up, spills over and drains by a root."""

from collections.abc import Iterator
from functools import partial, reduce
from itertools import product

import numpy as np

from eqlctl.learn.expression import Columns, Factor, Formula, Slot, argument, variable
from eqlctl.learn.expression.formula import LIBRARY
from eqlctl.learn.expression.terms import shape, variables_behind
from eqlctl.learn.fit.problem import Fit
from eqlctl.learn.prepare.dataset import Dataset
from eqlctl.model.factors import KINDS
from eqlctl.model.form import SIDES

BAND, BAND_NOISE = 0.005, 6.0  # of a state's range and of its noise: the readings of one level lie within their sum
PILED, LEAST_DWELL = 2.6, 0.02  # times the samples in the next band, of which a turn leaves 2.4; and their share of all
HIDDEN_DWELLS = (0.03, 0.12)  # the shares of the time at which a hidden state's bound is first put


def dwellers(dataset: Dataset) -> Iterator[tuple[int, int, float]]:
    """(state, side, level) wherever the readings pile up at an extreme. A position's end stop is no such bound."""
    data = dataset.data
    for state, side in product(data.measured, (0, 1)):
        if state not in dataset.motion.positions and not data.signals.is_angle[state]:
            values = data.states[1:][dataset.believed, state]
            depths = np.abs(values - (values.max() if side else values.min()))
            band = BAND * np.ptp(values) + BAND_NOISE * dataset.noise[state]
            piled, beside = (depths < band).mean(), (depths < 2 * band).mean() - (depths < band).mean()
            if piled > max(PILED * beside, LEAST_DWELL):
                yield state, side, float(np.median(values[depths < band]))


def stopped_at_clips(dataset: Dataset, formula: Formula) -> Formula:
    """With a bound held at each level at which readings were clipped."""
    clips = (clip for clip in dataset.clips if clip.state not in dataset.motion.positions)
    return formula.pinned({(Slot(SIDES[side], state), ()): level for state, side, level, _ in clips})


def bounded(fit: Fit) -> Iterator[Formula]:
    """With one more bound: where a measured state dwells, or cutting off a hidden one's extremes."""
    dataset, data = fit.problem.dataset, fit.problem.dataset.data
    levels = list(dwellers(dataset))
    for state, side, share in product(range(len(data.signals.logged), data.states.shape[1]), (0, 1), HIDDEN_DWELLS):
        if state not in dataset.motion.positions and not data.signals.is_angle[state]:
            levels.append((state, side, float(np.quantile(fit.attempt.path[..., state], abs(side - share)))))
    for state, side, level in levels:
        if (state, side) not in fit.formula.bounds:
            yield fit.formula.changed({(Slot(SIDES[side], state), ()): level})


def unbounded(fit: Fit) -> Iterator[Formula]:
    """With one bound fewer."""
    formula = fit.formula
    return (formula.restricted(each for each in formula.sums if each != slot) for slot in formula.bounds.values())


def spilled(fit: Fit) -> Iterator[Formula]:
    """With a hidden state's excess over a level running off within a step, at first to where its own outflow goes."""
    dataset, formula, signals = fit.problem.dataset, fit.formula, fit.problem.dataset.data.signals
    for state, share in product(range(len(signals.logged), len(signals.states)), HIDDEN_DWELLS):
        own = formula.sums.get(Slot("numerator", state), {})
        flows = [m for m in own if variables_behind(formula.sums, m) == {state}]
        if len(flows) == 1 and own[flows[0]] < 0 and (state, 1) not in formula.bounds:
            unit, level = dataset.vocabulary.new_unit("ramp"), np.quantile(fit.attempt.path[..., state], 1 - share)
            weir = formula.with_unit(unit, {(): -float(level)}, LIBRARY).pinned(
                {(argument(unit), (variable(state),)): 1.0}
            )
            gains = {
                slot: formula.sums[slot][m] / -own[flows[0]]
                for slot, m in formula.terms
                if m == flows[0] and slot.role == "numerator"
            }
            excess = (Factor("ramp", unit),)
            weir = weir.changed({(slot, excess): gain / dataset.data.dt for slot, gain in gains.items()})
            yield weir.pinned({(Slot("numerator", state), excess): -1 / dataset.data.dt})


def bent(fit: Fit) -> Iterator[Formula]:
    """With a state, or each that can be, replaced in every rate by a simple power of it, as an outflow is by a root.

    What leaves one rate enters another, so such a shape pays only in all of them together.
    """
    formula, points = fit.formula, fit.linear.columns.variables
    takers: dict[tuple[str, float], list[int]] = {}
    powers = tuple(factor for factor in formula.library_factors if KINDS[factor.kind].has_exponent)
    states = [each for each in formula.outputs if (variable(each),) in formula.sums.get(Slot("numerator", each), {})]
    for state in sorted(set(states) - variables_behind(formula.sums, powers)):  # a second power would begin a series
        for name, kind in KINDS.items():
            for start in kind.starts(np.sort(points[state])) if kind.has_exponent else ():
                if not any(map(np.ndim, (start.gain, start.offset, *start.shapes))) and start.shapes[0] > 0:
                    takers.setdefault((name, start.shapes[0]), []).append(state)
    for (name, exponent), states in takers.items():
        for group in [[state] for state in states] + [states] * (len(states) > 1):
            yield reduce(partial(_with_power, fit, name, exponent), group, formula)


def _with_power(fit: Fit, kind: str, exponent: float, formula: Formula, state: int) -> Formula:
    unit, x, points = fit.problem.dataset.vocabulary.new_unit(kind), (variable(state),), fit.linear.columns.variables
    formula = formula.with_unit(unit, {}, LIBRARY).pinned(
        {(argument(unit), x): 1.0, (argument(unit), shape(0)): exponent}
    )
    curve = Columns(formula, points).monomial((Factor(kind, unit),))
    slots = [slot for slot, monomial in formula.terms if monomial == x and slot.role == "numerator"]
    gain = float(points[state] @ curve / (curve @ curve))
    return formula.changed(
        {(slot, (Factor(kind, unit),)): gain * formula.sums[slot][x] for slot in slots}, [(slot, x) for slot in slots]
    )
