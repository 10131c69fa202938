"""How the data is read through the integrator: its substeps, the inputs' delay and hold, the rates' gains."""

from dataclasses import replace
from itertools import takewhile

import numpy as np

from eqlctl.arrays import Array
from eqlctl.learn.expression import Columns
from eqlctl.learn.expression.prior import TERM_COST
from eqlctl.learn.fit.problem import Fit, refitted
from eqlctl.learn.fit.shooting import ShootingLinear
from eqlctl.learn.prepare.delay import EARLY_COST, MOST_STEPS_EARLY
from eqlctl.learn.prepare.kinematics import FLOW, MOST_SUBSTEPS
from eqlctl.learn.prepare.plain import remainder
from eqlctl.model.stepping import MAX_SUBSTEPS

SUBSTEPS = (1, 2, 3, 4, 5, 8, 12, 20, 32)
SAME_PATH = 0.5  # χ²: an integrator that changes the path by less moves no constant by its standard error
PERFECT = 1e-3  # of the rounding floor: only the simulator's own rule leaves so little
NEAR_FLOOR = 100.0  # times the rounding floor: less than any sensor's noise, and so an integrator's error
SAME_RATES = 2e-5  # of their deviation: far inside the promise of `exact`
DELAY_COST, FRACTION_COST = 2 * TERM_COST, TERM_COST  # of any delay, and of one between two whole steps
DELAY_STEPS, DELAY_NUDGE = 4, 0.05  # Gauss–Newton steps, and the share of a logged step that gives the slope
SURE = 4.0  # standard errors
STEPS = 4  # of the solver: a change of reading moves the constants little


def best_reading(fit: Fit) -> Fit:
    fit = _with_best_substeps(_with_single_step(_with_best_rule(fit)))
    if fit.is_at_floor or not fit.problem.dataset.has_inputs or not fit.problem.budget.allows():
        return fit
    return min((_with_best_delay(each) for each in (fit, other_hold(fit)) if each), key=_score)


def other_hold(fit: Fit) -> Fit | None:
    """The fit with smooth inputs in place of held ones or the reverse, if they could be either."""
    dataset, data = fit.problem.dataset, fit.problem.dataset.data
    if not (dataset.may_be_smooth and dataset.has_inputs):
        return None
    # A held input lags the smooth one through its samples by half a step.
    lag = data.logged_dt / 2 * bool(data.inputs.may_be_smooth[~data.inputs.is_disturbance].any())
    delay = data.delay and max(0.0, data.delay + lag * (-1 if data.is_smooth else 1))
    return refitted(fit, STEPS, dataset=dataset.reading(is_smooth=not data.is_smooth, delay=delay))


def miscalibrated(fit: Fit) -> dict[tuple[int, int], float]:
    """The gain of each (position, rate) that was taken to have a gain of 1, where the data clearly shows another."""
    dataset, linear = fit.problem.dataset, fit.linear
    assert isinstance(linear, ShootingLinear)
    pairs = [pair for pair in dataset.motion.known if pair[0] not in fit.formula.outputs and not fit.is_at_floor]
    found = {pair: _estimate(fit, linear.hastened(*pair)) for pair in pairs if pair[1] in dataset.data.measured}
    return {pair: 1 + shift for pair, (shift, error) in found.items() if abs(shift) > SURE * error}


def delay_covariance(fit: Fit) -> Array | float:
    """What the error of a delay that was fitted between two whole steps adds to the covariance of the constants."""
    if not (_steps_late(fit) % 1 and isinstance(fit.linear, ShootingLinear)):
        return 0.0
    change = _delay_effect(fit)
    shifts = fit.covariance @ fit.linear.jacobian @ change[0] / fit.inflation * _estimate(fit, change)[1]
    return np.outer(shifts, shifts)


def _delay_effect(fit: Fit) -> Array:
    """(1, rows) for each logged step."""
    dataset, linear = fit.problem.dataset, fit.linear
    assert isinstance(linear, ShootingLinear)
    nudged = dataset.reading(delay=dataset.data.delay + DELAY_NUDGE * dataset.data.logged_dt)
    later = replace(fit.problem, dataset=nudged).simulate(fit.formula, fit.attempt.path[:, 0]) or fit.attempt
    return linear.reduce(((fit.attempt.miss - later.miss) * linear.scale).reshape(len(later.miss), -1, 1)) / DELAY_NUDGE


def _estimate(fit: Fit, change: Array) -> tuple[float, float]:
    """To first order, one more constant with this effect (1, rows), and its standard error."""
    (effect,) = remainder(fit.linear.jacobian, change)
    information = effect @ effect + 1e-300
    return effect @ fit.linear.residual / information, np.sqrt(fit.inflation / information)


def _steps_late(fit: Fit) -> float:
    return round(fit.problem.dataset.data.delay / fit.problem.dataset.data.logged_dt, 9)


def _score(fit: Fit) -> float:
    steps, is_smooth = _steps_late(fit), fit.problem.dataset.data.is_smooth
    return (
        fit.score
        + (EARLY_COST if steps < 0 else DELAY_COST * bool(steps))
        + FRACTION_COST * bool(steps % 1)
        + is_smooth
    )


def _with_best_delay(fit: Fit) -> Fit:
    dataset, found = fit.problem.dataset, [fit]
    step = dataset.data.logged_dt
    for _ in range(DELAY_STEPS if dataset.data.longest_delay and dataset.data.delay >= 0 else 0):
        last, steps = found[-1], _steps_late(found[-1])
        if last.is_at_floor:
            break
        shift, error = _estimate(last, _delay_effect(last))
        wanted = float(np.clip(steps + shift, 0, dataset.data.longest_delay))
        moved = abs(wanted - steps) > error and refitted(last, STEPS, dataset=dataset.reading(delay=wanted * step))
        if not (moved and moved.loss < last.loss):
            break
        found.append(moved)
    # A logger is behind by whole rows, which under a rough input no slope points to.
    early = range(-min(MOST_STEPS_EARLY, dataset.data.longest_delay) * (not dataset.data.signals.observation_space), 0)
    last = found[-1]
    for whole in sorted({*early, 0, round(_steps_late(last))} - set(map(_steps_late, found))):
        if abs(whole - _steps_late(last)) <= dataset.data.stride + 1 and not last.is_at_floor:
            found += filter(None, [refitted(last, STEPS, dataset=dataset.reading(delay=whole * step))])
    return min(found, key=_score)


def _with_best_rule(fit: Fit) -> Fit:
    """Damping adds to the lead by which a map's substeps were counted, so they are counted anew, or it is a flow."""
    dataset, stepping, best = fit.problem.dataset, fit.problem.dataset.motion.stepping, fit
    if not dataset.motion.may_be_flow or fit.is_at_floor:
        return fit
    flow = refitted(fit, STEPS, dataset=dataset.stepped(FLOW))
    for counts in (range(stepping.substeps + 1, MOST_SUBSTEPS + 1), range(stepping.substeps - 1, 0, -1)):
        for substeps in takewhile(lambda _: fit.problem.budget.allows(), counts):
            other = refitted(best, STEPS, dataset=dataset.stepped(stepping.replace(substeps=substeps)))
            if not (other and other.score < best.score - SAME_PATH):
                break
            best = other
    return flow if flow and flow.score < best.score + TERM_COST and not best.is_at_floor else best


def _with_single_step(fit: Fit) -> Fit:
    """Substeps are counted upward from a flow's, which passes over a simulator that takes one step a sample."""
    dataset = fit.problem.dataset
    if fit.is_at_floor or dataset.motion.stepping.rule != "rk4" or (fit.scales > NEAR_FLOOR * fit.problem.floors).any():
        return fit
    single = refitted(fit, STEPS, dataset=dataset.stepped(FLOW.replace(substeps=1)))
    return single if single and single.is_at_floor else fit


def _with_best_substeps(fit: Fit) -> Fit:
    """The fewest that integrate finely enough; or, since a simulator has its own, a number that fits better."""
    problem, dataset, stepping = fit.problem, fit.problem.dataset, fit.problem.dataset.motion.stepping
    best, coarser = fit, None
    # Within a group of samples the inputs change at each, so the finer counts are whole for each sample.
    stride = dataset.data.stride
    counts = [n for n in SUBSTEPS if n < stride] + [n * stride for n in SUBSTEPS if n * stride <= MAX_SUBSTEPS]
    for substeps in counts if stepping.rule == "rk4" else ():
        if not problem.budget.allows():
            break
        finer = dataset.stepped(stepping.replace(substeps=substeps))
        attempt = replace(problem, dataset=finer).simulate(fit.formula, fit.attempt.path[:, 0])
        change = (attempt.residual - coarser.residual) / best.scales[:, None] if attempt and coarser else np.inf
        if coarser and problem.evidence * np.mean(np.square(change)) < SAME_PATH:
            is_other = coarser.problem.segments.seconds.size != best.problem.segments.seconds.size
            enough = refitted(best, STEPS, dataset=coarser.problem.dataset) if is_other else None
            return enough if enough and enough.score < best.score + TERM_COST else best
        coarser, other = (
            attempt,
            refitted(best, STEPS, dataset=finer) if attempt and substeps > stepping.substeps else None,
        )
        if other and _is_simulators_own(best, other):
            break
        best = other if other and other.loss < best.loss else best
    return best


def _is_simulators_own(fit: Fit, finer: Fit) -> bool:
    """Whether a count leaves nothing at all. That is no proof if other constants do as well with a finer one."""
    if not (np.abs(fit.attempt.residual).mean(axis=1) < PERFECT * fit.problem.floors).all():
        return False
    columns = fit.linear.columns
    change = Columns(finer.formula, columns.variables).predictions - columns.predictions
    is_same = (np.abs(change).mean(axis=1) <= SAME_RATES * columns.predictions.std(axis=1)).all()
    return bool(is_same or finer.score > fit.score + TERM_COST)
