"""Whether the inputs still do what the model says.

What the model missed is expressed as the inputs that would have done the same, in their half-ranges. Beside the
inputs' own effect, that tells a load, which they overcome, from a motor that is dead, reversed or overpowered.
"""

from typing import NamedTuple

import casadi as ca
import numpy as np

from eqlctl.controllers.estimating.filter import Correction, Filter, Prediction
from eqlctl.controllers.monitoring.agreement import LEAST_STEPS, NOISE_MARGIN, fading_of, known_errors
from eqlctl.controllers.symbolic.algebra import clamp, solve_definite
from eqlctl.controllers.symbolic.memory import Memory

SATURATED = 0.05  # half-ranges from a bound
LARGEST = 6.0  # half-ranges: a push counts for no more in one step
WRONG_CONSTANTS = 0.15  # of the forces that act with no input
CANCELLED, WORKING = 0.8, 0.6  # shares of an input's effect that are missing: it then has none; it clearly has one
LEAST_MISS = 0.6  # half-ranges that must be missing, more than friction and a load take
REVERSED = (1.4, 2.6)  # shares that are missing if its sign is wrong; 2 with the right size
GROWTH = 2.0  # by which the miss must grow along with the input: a constant push cannot, within those shares
NO_EFFECT, WRONG_EFFECT = 3.0, 0.7  # radians of the fastest motion that a saturated input is given
SLOWLY = 0.3  # of that pace: for an input that is not yet saturated, and for forgetting at the aim
AWAY = 0.1  # sizes from the aim, beyond which the inputs should be doing something about it
CLOSING, CLOSING_RADIANS = 0.99, 2.0  # of the mean distance over that time: a machine that is nearer is on its way
LOOK_AHEAD = 0.5  # radians within which a limit counts as about to be crossed
ESCAPE = 2.0  # radians for which the machine may move on outward, beyond a limit
RIDGE = 1e-4  # inputs that do the same share a miss


class Finding(NamedTuple):
    """Whether an input is failing to work as it should, and whether control is lost."""

    is_suspect: ca.SX
    is_lost: ca.SX


def sides_of(kalman: Filter, acting: ca.SX) -> ca.SX:
    """(inputs,) +1 at the upper bound, -1 at the lower, and else 0."""
    scales = kalman.scales
    slack = SATURATED * scales.half_ranges
    return (acting >= scales.high[kalman.count :] - slack) - (acting <= scales.low[kalman.count :] + slack)


def judge(kalman: Filter, prediction: Prediction, correction: Correction, acting: ca.SX, misses: ca.SX) -> Finding:
    """`acting` are the inputs of the last step, and `misses` (states,) how far each weighed state is from its aim."""
    estimate = correction.estimate
    memory, count, inputs = kalman.memory, kalman.count, acting.numel()
    dt = kalman.model.dt
    turn = kalman.scales.pace * dt
    fading = fading_of(kalman)

    def averaged(name: str, values: ca.SX) -> ca.SX:
        mean = fading * memory.recall(name, values.numel()) + (1 - fading) * values
        memory.keep(**{name: mean})
        return mean

    projection = _as_inputs(kalman, estimate[:count])
    # A rate that no sensor reads has to be found first.
    is_known = prediction.calls > (0 if kalman.is_read.all() else LEAST_STEPS)
    unexplained = is_known * ((estimate - prediction.mean)[:count] / dt + kalman.offsets(prediction.mean))
    miss = averaged("miss", clamp(projection @ unexplained, -LARGEST, LARGEST))
    effect = clamp(projection @ _as_seen(kalman, prediction, correction), -LARGEST, LARGEST)
    effect = averaged("effect", is_known * effect)
    variance = averaged("miss_variance", is_known * ca.fmin(projection**2 @ correction.jitter / dt**2, LARGEST**2))
    noise = NOISE_MARGIN * ca.sqrt(variance * (1 - fading) / (1 + fading))
    errors = WRONG_CONSTANTS * ca.fabs(projection @ prediction.free) + ca.fabs(projection) @ known_errors(kalman)
    least = LEAST_MISS + ca.fmin(errors, LARGEST)

    opposed = -ca.sign(effect) * miss
    is_reversed = _is_reversed(opposed, ca.fabs(effect), noise)
    has_wrong_sign = _has_wrong_sign(memory, miss, effect, noise, least)

    # Some input cancels any steady load. A dead motor differs in that the machine comes no nearer to its aim.
    distance = ca.norm_inf(misses / kalman.scales.size[:count])
    earlier = memory.recall("distance")
    memory.keep(distance=earlier + (distance - earlier) * min(1.0, turn / CLOSING_RADIANS))
    is_away = distance > AWAY
    is_closing = distance < CLOSING * earlier
    side = sides_of(kalman, acting)
    is_cancelled = is_away * (opposed > CANCELLED * ca.fabs(effect))
    is_failing = -side * miss > ca.fmax(CANCELLED * ca.fabs(effect), least)
    is_working = (opposed < WORKING * ca.fabs(effect)) * (ca.fabs(effect) > LEAST_MISS / 2)
    forgiven = ca.fmax(is_working, SLOWLY * (1 - is_away))
    change = ca.if_else(is_failing, 1, ca.if_else(is_cancelled * (opposed > least), SLOWLY, -forgiven))
    change = ca.if_else(is_closing * (1 - is_reversed), ca.fmin(change, 0), change)
    patience = ca.fmax(ca.if_else(is_reversed, WRONG_EFFECT, NO_EFFECT) / turn, 2 * LEAST_STEPS)
    evidence = clamp(memory.recall("failing", inputs) + change / patience, 0, 1)
    failing_steps = is_failing * (1 - is_closing) * (memory.recall("failing_steps", inputs) + 1)
    memory.keep(failing=evidence, failing_steps=failing_steps)

    rates = averaged("net_rates", prediction.driven + unexplained)
    # An input that is saturated at its neutral value, as a heater on a hot day, is already what a stop would send.
    is_straining = ca.mmax((-side * miss > LEAST_MISS / 2) * (side * effect > LEAST_MISS / 2))
    is_leaving, has_escaped = _against_limits(kalman, estimate[:count], rates, is_straining)
    is_overpowered = is_leaving * (failing_steps * turn > max(2 * LEAST_STEPS * turn, WRONG_EFFECT))
    is_lost = ca.mmax((evidence >= 1) + is_overpowered) + has_wrong_sign + has_escaped > 0
    return Finding(ca.mmax(is_cancelled + is_failing + evidence) > 0, is_lost)


def _is_reversed(opposed: ca.SX, effect: ca.SX, noise: ca.SX) -> ca.SX:
    return (opposed > REVERSED[0] * effect) * (opposed < REVERSED[1] * effect + noise)


def _has_wrong_sign(memory: Memory, miss: ca.SX, effect: ca.SX, noise: ca.SX, least: ca.SX) -> ca.SX:
    """Of any one input, or of all together, as when two motors' cables are swapped."""
    effects = ca.fabs(effect)
    opposed = -ca.sign(effect) * miss
    if effect.numel() > 1:
        total = ca.norm_2(effect) + 1e-12
        effects = ca.vertcat(effects, total)
        opposed = ca.vertcat(opposed, -ca.dot(miss, effect) / total)
        noise, least = (ca.vertcat(each, ca.dot(each, ca.fabs(effect)) / total) for each in (noise, least))
    is_reversed = _is_reversed(opposed, effects, noise)
    first = memory.recall("first_miss", effects.numel())
    first = is_reversed * ca.if_else(first > 0, first, ca.fmax(opposed, noise))
    memory.keep(first_miss=first)
    return ca.mmax(is_reversed * (opposed > ca.fmax(GROWTH * first, least + noise)))


def _as_seen(kalman: Filter, prediction: Prediction, correction: Correction) -> ca.SX:
    """(states,) the inputs' effect on the rates, as the filter would have found it if it had not been told of them.

    The filter finds a miss late, more so under noise or from positions alone. This has the same lag.
    """
    dt = kalman.model.dt
    error = kalman.memory.recall("effect_error", kalman.size)
    offsets = -kalman.offsets(error)
    pushed = ca.SX(kalman.size, 1)
    pushed[: kalman.count] = dt * (prediction.driven - prediction.free)
    before = after = prediction.motion @ (error + pushed / 2) + pushed / 2
    for gain, state in zip(ca.horzsplit(correction.gains), kalman.read):
        after = after - gain * after[state]
    # Tracked parameters take each correction in at once, so they carry no error on.
    kept = ca.vertcat(after[: kalman.first_tracked], ca.SX(kalman.size - kalman.first_tracked, 1))
    kalman.memory.keep(effect_error=ca.if_else(ca.sumsqr(kept) < np.inf, kept, 0))
    return (before - after)[: kalman.count] / dt + offsets


def _as_inputs(kalman: Filter, state: ca.SX) -> ca.SX:
    """(inputs, states): from a change of the rates to the inputs that come nearest to it, by least squares.

    An input may act through hidden lags, which are taken to have settled.
    """
    scales, count = kalman.scales, kalman.count
    neutral = kalman.neutral_at(state)
    columns = []
    for column in range(neutral.numel()):
        low, high = ca.SX(neutral), ca.SX(neutral)
        low[column] = scales.low[count + column]
        high[column] = scales.high[count + column]
        columns.append((kalman.rates(state, high) - kalman.rates(state, low)) / 2)
    through = ca.SX.eye(count)
    lags = [each for each in range(count) if each not in kalman.pushed and not kalman.model.is_position[each]]
    if lags:
        x = ca.SX.sym("x", count)
        slopes = ca.substitute(ca.jacobian(kalman.rates(x, neutral), x)[:, lags], x, state)
        leak = RIDGE * scales.pace * ca.SX.eye(len(lags))
        through -= slopes @ ca.solve(slopes[lags, :] - leak, ca.SX.eye(count)[lags, :])
    weights = ca.diag(ca.sparsify(ca.DM(np.isin(range(count), kalman.pushed) / scales.size[:count])))
    gains = weights @ through @ ca.horzcat(*columns)
    gram = gains.T @ gains
    projection = solve_definite(gram + ca.diag(RIDGE * ca.diag(gram) + 1e-12 * scales.pace**2), gains.T @ weights)
    return ca.if_else(ca.sumsqr(projection) < np.inf, projection, 0)


def _against_limits(kalman: Filter, state: ca.SX, rates: ca.SX, is_straining: ca.SX) -> tuple[ca.SX, ca.SX]:
    """Whether a limit is about to be crossed at these rates; and whether it has long been left ever farther behind."""
    quantities = kalman.quantities
    pace = kalman.scales.pace
    now, later = (quantities.excess_at(quantities.lifted(each)) for each in (state, state + LOOK_AHEAD / pace * rates))
    is_escaping = is_straining * ca.mmax(ca.vertcat(0, (now > 0) * (later > now)))
    escaping = is_escaping * (kalman.memory.recall("escaping") + 1)
    kalman.memory.keep(escaping=escaping)
    return ca.mmax(ca.vertcat(0, later > ca.fmax(now, 0))), escaping * pace * kalman.model.dt > ESCAPE
