"""Starts for the search for hidden states and bounds."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np
from scipy.ndimage import uniform_filter1d

from eqlctl.learn.budget import Budget
from eqlctl.learn.expression import Columns, Factor, Formula, Polynomial, Slot, argument, variable
from eqlctl.learn.expression.forms import QUOTIENT
from eqlctl.learn.expression.formula import LIBRARY
from eqlctl.learn.expression.terms import shape, variables_behind
from eqlctl.learn.fit.problem import Fit, fit_constants
from eqlctl.learn.fit.weak import WeakForm
from eqlctl.learn.prepare.dataset import Dataset
from eqlctl.learn.prepare.lags import Lag, lagged, likeliest_lags, with_less_delay
from eqlctl.learn.prepare.widening import columns_after, widened
from eqlctl.learn.propose.library import propose_linear, propose_products
from eqlctl.learn.search.descent import Effort, search
from eqlctl.model.factors import KINDS
from eqlctl.model.form import SIDES

AFRESH = Effort(expansions=6, patience=1, most_terms=8)
SENSOR_LAGS = (0.1, 0.5)  # of the plant's time scale
MOST_TRIED = 4  # inputs, and sensors
SENSOR_UNIT = 10_000  # keys above those of any vocabulary, which therefore does not offer such units as factors
BAND, BAND_NOISE = 0.005, 6.0  # of a state's range and of its noise: the readings of one level lie within their sum
PILED, LEAST_DWELL = 4.0, 0.02  # times the samples in the next band, of which a turn leaves 2.4; and their share of all
HIDDEN_DWELLS = (0.03, 0.12)  # the shares of the time at which a hidden state's bound is first put


def linear_start(dataset: Dataset, budget: Budget) -> Formula:
    return _searched(dataset, dataset.vocabulary.blank, dataset.learned, propose_linear, budget)


def _searched(dataset: Dataset, formula: Formula, states: list[int], propose: object, budget: Budget) -> Formula:
    """With these states' rates from a brief search on the weak form, which takes the guesses for measurements."""
    weak, vocabulary = WeakForm(dataset, budget), dataset.vocabulary
    for state in states:
        blank = vocabulary.blank.with_outputs([state])
        fits = search(weak.problem([state]), [blank], propose, vocabulary, AFRESH)
        formula = formula.joined(fits[0].formula if fits else blank)
    return formula


def lagged_starts(fit: Fit) -> Iterator[tuple[Dataset, list[Formula]]]:
    """With a hidden state that lags behind an input, or behind which a sensor lags."""
    dataset, data = fit.problem.dataset, fit.problem.dataset.data
    formula = dataset.vocabulary.bare(fit.formula)
    for lag in likeliest_lags(dataset, np.zeros((0, len(data.valid))))[:MOST_TRIED]:
        yield _behind_input(with_less_delay(dataset, lag.seconds), formula, lag, fit.problem.budget)
    # Between an input and a position that is alone measured, a lag is the same wherever it stands.
    lone = [position for position, rate in dataset.motion.known if rate not in data.measured]
    read = [s for s in data.measured if s not in lone and s in (*dataset.vocabulary.plain, *dataset.vocabulary.angles)]
    misses = dict(zip(fit.problem.channels, fit.scales / data.spread[fit.problem.channels]))
    for state, share in product(sorted(read, key=lambda each: -misses[each])[:MOST_TRIED], SENSOR_LAGS):
        seconds = max(share * dataset.scale, data.dt)
        yield _behind_sensor(with_less_delay(dataset, seconds), formula, state, seconds, fit.problem.budget)


def _behind_input(dataset: Dataset, formula: Formula, lag: Lag, budget: Budget) -> tuple[Dataset, list[Formula]]:
    """z' = (u - z) / τ, and z acts in the input's place. The input's constant is held, since it only scales z."""
    data, new = dataset.data, dataset.data.states.shape[1]
    wide = widened(dataset, lagged(data, data.acting[:, lag.column - new], lag.seconds))
    formula, z, u = formula.moved(columns_after(new, None)), variable(new), variable(lag.column + 1)
    slot = Slot("numerator", new)

    def driven(rest: Formula, drive: Factor) -> Formula:
        rest = rest.pinned({(Slot("denominator", new), ()): 1.0}) if rest.form is QUOTIENT else rest
        return rest.pinned({(slot, (drive,)): 1 / lag.seconds}).changed({(slot, (z,)): -1 / lag.seconds})

    # A dead zone or a saturation stands before the lag.
    drives = {
        f
        for each, m in formula.terms
        for f in m
        if each.role != "argument" and variables_behind(formula.sums, (f,)) == {u.key}
    }
    drive = drives.pop() if len(drives) == 1 else u
    lagging = (
        formula.substituted({drive: {(z,): 1.0}}) if drive != u else formula.moved(lambda c: new if c == u.key else c)
    )
    starts = [driven(lagging, drive)]
    for propose in (propose_linear, propose_products):
        wide.vocabulary.factors.remove(u)
        starts.append(driven(_searched(wide, wide.vocabulary.blank, dataset.learned, propose, budget), u))
        wide.vocabulary.factors.append(u)
    return wide, starts


def _behind_sensor(
    dataset: Dataset, formula: Formula, state: int, seconds: float, budget: Budget
) -> tuple[Dataset, list[Formula]]:
    """y' = (z - y) / τ, and z takes y's place in the equations."""
    data, new = dataset.data, dataset.data.states.shape[1]
    steps = np.pad(data.quotients[:, state] * data.valid, 1)
    rate = uniform_filter1d((steps[1:] + steps[:-1]) / 2, dataset.widths[state])
    wide, column = widened(dataset, data.states[:, state] + seconds * rate, state), columns_after(new, state)
    unit, kind = (
        SENSOR_UNIT * len(wide.data.signals.hidden),
        "wrapped angle" if data.signals.is_angle[state] else "bracket",
    )
    gap: Polynomial = {(variable(new),): 1.0, (variable(state),): -1.0}

    def read(rest: Formula) -> Formula:
        rest = rest.with_unit(unit, gap, "a sensor's lag").pinned({(argument(unit), m): c for m, c in gap.items()})
        rest = rest.pinned({(Slot("denominator", state), ()): 1.0}) if rest.form is QUOTIENT else rest
        return rest.changed({(Slot("numerator", state), (Factor(kind, unit),)): 1 / seconds})

    linear = _searched(wide, wide.vocabulary.blank, list(map(column, dataset.learned)), propose_linear, budget)
    return wide, [read(formula.moved(column)), read(linear)]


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


def bent(fit: Fit) -> Iterator[Formula]:
    """With a state replaced in every rate by a shape of it that has no constants, as an outflow is by a root.

    What leaves one rate enters another, so such a shape pays only in all of them together.
    """
    vocabulary, formula = fit.problem.dataset.vocabulary, fit.formula
    states = [
        s
        for s in fit.formula.outputs
        if any(m == (variable(s),) and slot.role == "numerator" for slot, m in formula.terms)
    ]
    values = {state: np.sort(fit.linear.columns.variables[state]) for state in states}
    shapes: dict[tuple[str, tuple[float, ...]], list[int]] = {}
    for state, (name, kind) in product(states, KINDS.items()):
        for start in kind.starts(values[state]):
            if (
                kind.has_exponent and start[:2] == (1.0, 0.0)
                if np.isscalar(start.gain) and np.isscalar(start.offset) and all(map(np.isscalar, start.shapes))
                else False
            ):
                shapes.setdefault((name, start.shapes), []).append(state)
    for (name, held), takers in shapes.items():
        for group in [[state] for state in takers] + [takers] * (len(takers) > 1):
            changed = formula
            for state in group:
                unit, x = vocabulary.new_unit(KINDS[name].family), (variable(state),)
                inner: Polynomial = {x: 1.0} | {shape(number): value for number, value in enumerate(held)}
                changed = changed.with_unit(unit, inner, LIBRARY).pinned(
                    {(argument(unit), m): c for m, c in inner.items()}
                )
                curve = Columns(changed, fit.linear.columns.variables).monomial((Factor(name, unit),))
                gain = float(fit.linear.columns.variables[state] @ curve / (curve @ curve))
                terms = [(slot, m) for slot, m in changed.terms if m == x and slot.role != "argument"]
                changed = changed.changed(
                    {(slot, (Factor(name, unit),)): gain * changed.sums[slot][x] for slot, _ in terms}, terms
                )
            yield changed
