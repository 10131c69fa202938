"""Starts for the search for a hidden state: it lags behind an input, or a sensor lags behind it."""

from collections.abc import Iterator
from itertools import product

import numpy as np
from scipy.ndimage import uniform_filter1d

from eqlctl.learn.budget import Budget
from eqlctl.learn.expression import Columns, Factor, Formula, Polynomial, Slot, Vocabulary, argument, variable
from eqlctl.learn.expression.forms import QUOTIENT
from eqlctl.learn.expression.terms import variables_behind
from eqlctl.learn.fit.problem import Fit
from eqlctl.learn.fit.weak import WeakForm
from eqlctl.learn.prepare.dataset import Dataset
from eqlctl.learn.prepare.lags import Lag, lagged, likeliest_lags, with_less_delay
from eqlctl.learn.prepare.widening import columns_after, widened
from eqlctl.learn.propose.library import propose_linear, propose_products
from eqlctl.learn.propose.protocol import Terms
from eqlctl.learn.search.descent import Effort, Propose, search

AFRESH = Effort(expansions=6, patience=1, most_terms=8)
SENSOR_LAGS = (0.1, 0.5)  # of the plant's time scale
MOST_TRIED = 4  # inputs, and sensors
SENSOR_UNIT = 10_000  # keys above those of any vocabulary, which therefore does not offer such a unit as a factor

Starts = tuple[Dataset, list[Formula]]


def linear_start(dataset: Dataset, budget: Budget) -> Formula:
    return _searched(dataset, dataset.learned, propose_linear, budget)


def lagged_starts(fit: Fit) -> Iterator[Starts]:
    """Each with one more state than the fit, from its own terms and from fresh ones."""
    dataset, data, budget = fit.problem.dataset, fit.problem.dataset.data, fit.problem.budget
    vocabulary, formula = dataset.vocabulary, dataset.vocabulary.bare(fit.formula)
    lags = likeliest_lags(dataset, Columns(formula, data.points()).predictions)[:MOST_TRIED]
    # A short lag has passed for part of the delay.
    for lag in lags + [
        each._replace(seconds=data.delay / 2) for each in lags if data.dt <= data.delay < 2 * each.seconds
    ]:
        yield _behind_input(with_less_delay(dataset, lag.seconds), formula, lag, budget)
    # Between an input and a position that is alone measured, a lag is the same wherever it stands.
    lone = [position for position, rate in dataset.motion.known if rate not in data.measured]
    read = [state for state in data.measured if state not in lone and state in (*vocabulary.plain, *vocabulary.angles)]
    misses = dict(zip(fit.problem.channels, fit.scales / data.spread[fit.problem.channels]))
    for state, share in product(sorted(read, key=lambda each: -misses[each])[:MOST_TRIED], SENSOR_LAGS):
        if budget.allows():
            seconds = max(share * dataset.scale, data.dt)
            yield _behind_sensor(with_less_delay(dataset, seconds), formula, state, seconds, budget)


def fed_back(fit: Fit) -> Iterator[Formula]:
    """With a state acting back on the hidden one that drives it, as a motor's speed does on its current.

    Two lags in a row are pushed to equal rates by data that swings, and from there no slope leads on.
    """
    sums, signals = fit.formula.sums, fit.problem.dataset.data.signals
    for hidden in range(len(signals.logged), len(signals.states)):
        own, z = Slot("numerator", hidden), (variable(hidden),)
        for slot in (each for each in sums if each.role == "numerator" and each != own and z in sums[each]):
            if z in sums.get(own, {}) and (variable(slot.key),) not in sums[own]:
                yield fit.formula.changed({(own, (variable(slot.key),)): -(sums[own][z] ** 2) / sums[slot][z] / 4})


def _behind_input(dataset: Dataset, formula: Formula, lag: Lag, budget: Budget) -> Starts:
    """z' = (u - z) / τ, and z acts in the input's place. The input's constant is held, since it only scales z."""
    data, new = dataset.data, dataset.data.states.shape[1]
    wide = widened(dataset, lagged(data, data.acting[:, lag.column - new], lag.seconds))
    formula, z, u = formula.moved(columns_after(new, None)), variable(new), variable(lag.column + 1)

    def driven(rest: Formula, drive: Factor) -> Formula:
        slot = Slot("numerator", new)
        return (
            _with_output(rest, new)
            .pinned({(slot, (drive,)): 1 / lag.seconds})
            .changed({(slot, (z,)): -1 / lag.seconds})
        )

    def without_input(propose: Propose) -> Propose:
        def proposed(fit: Fit, vocabulary: Vocabulary) -> Terms:
            return {slot: [m for m in terms if u not in m] for slot, terms in propose(fit, vocabulary).items()}

        return proposed

    # A dead zone or a saturation stands before the lag.
    outer = {factor for slot in formula.outer_slots for monomial in formula.sums[slot] for factor in monomial}
    drives = [factor for factor in outer if variables_behind(formula.sums, (factor,)) == {u.key}]
    if len(drives) == 1 and drives != [u] and not formula.form.has_given_terms:
        starts = [driven(formula.substituted({drives[0]: {(z,): 1.0}}), drives[0])]
    else:
        starts = [driven(formula.moved(lambda column: new if column == u.key else column), u)]
    for propose in map(without_input, () if formula.form.has_given_terms else (propose_linear, propose_products)):
        starts.append(driven(_searched(wide, dataset.learned, propose, budget), u))
    return wide, starts


def _behind_sensor(dataset: Dataset, formula: Formula, state: int, seconds: float, budget: Budget) -> Starts:
    """y' = (z - y) / τ, and z takes y's place in the equations."""
    data, new = dataset.data, dataset.data.states.shape[1]
    steps = np.pad(data.quotients[:, state] * data.valid, 1)
    rate = uniform_filter1d((steps[1:] + steps[:-1]) / 2, dataset.widths[state])
    wide, column = widened(dataset, data.states[:, state] + seconds * rate, state), columns_after(new, state)
    unit = SENSOR_UNIT * len(wide.data.signals.hidden)
    gap: Polynomial = {(variable(new),): 1.0, (variable(state),): -1.0}
    factor = Factor("wrapped angle" if data.signals.is_angle[state] else "bracket", unit)

    def read(rest: Formula) -> Formula:
        rest = rest.with_unit(unit, gap, "a sensor's lag").pinned({(argument(unit), m): c for m, c in gap.items()})
        return _with_output(rest, state).changed({(Slot("numerator", state), (factor,)): 1 / seconds})

    if formula.form.has_given_terms:
        return wide, [read(formula.moved(column))]
    linear = _searched(wide, list(map(column, dataset.learned)), propose_linear, budget)
    return wide, [read(formula.moved(column)), read(linear)]


def _with_output(formula: Formula, state: int) -> Formula:
    return formula.pinned({(Slot("denominator", state), ()): 1.0}) if formula.form is QUOTIENT else formula


def _searched(dataset: Dataset, states: list[int], propose: Propose, budget: Budget) -> Formula:
    """These states' rates from a brief search on the weak form, which takes the guesses for measurements."""
    weak, vocabulary, formula = WeakForm(dataset, budget), dataset.vocabulary, dataset.vocabulary.blank
    for state in states:
        blank = vocabulary.blank.with_outputs([state])
        fits = search(weak.problem([state]), [blank], propose, vocabulary, AFRESH)
        formula = formula.joined(fits[0].formula if fits else blank)
    return formula
