"""Whether the model is off: the readings have lastingly contradicted it. Control may still work."""

import math

import casadi as ca
import numpy as np

from eqlctl.arrays import Array
from eqlctl.controllers.estimating.filter import LEARNING_STEPS, Correction, Filter, Prediction
from eqlctl.controllers.symbolic.algebra import clamp

WINDOW = 0.3  # radians of the fastest motion over which corrections are summed
TOLERANCE = 0.25  # of the motion that the model explains: more than constants that are 10% off leave
NOISE_MARGIN = 3.5  # deviations of that sum
WEAKEST, WEAKEST_IF_EXACT = 0.04, 1e-4  # of what full input does: friction at rest, of which an exact plant has none
HELD_OUT_MARGIN = 2.0  # times the model's median error
LONE_POSITION, FINDING_STEPS = 0.5, 15  # the weight of a position whose rate is not read, and the steps to find that
ONE_STEP = 0.7  # of the allowance: no single step, such as a push, is enough
LASTING, LEAST_STEPS = 0.3, 3  # radians, and steps, of disagreement that make a mismatch
FORGIVENESS = 0.1  # steps of disagreement that one of agreement cancels
STALE = 0.5  # of an offset: one that was learned from a wrong constant no longer fits when the motion changes
LOAD_MARGIN, LOAD_RADIANS = 1.5, 8.0  # a load is first seen only in part; and the time for which it is excused
STRONGEST_LOAD = 0.5  # of what full input does


def fading_of(kalman: Filter) -> float:
    """The share of a sum over the window that is left after a step."""
    return math.exp(-1 / max(LEAST_STEPS, WINDOW / (kalman.scales.pace * kalman.model.dt)))


def underrating(calls: ca.SX) -> ca.SX:
    """By how much the sensors' noise may be larger than it seems, until it has been measured for a while."""
    return 1 + LEARNING_STEPS / (calls + 1)


def known_errors(kalman: Filter) -> Array:
    """(states,) by how much the model's held-out error says that each rate may be off."""
    model = kalman.model
    if not model.record:
        return np.zeros(len(model.states))
    held_out = model.record.held_out
    return HELD_OUT_MARGIN * np.array([held_out.errors.get(name, 0) for name in model.states]) / held_out.horizon


def mismatch(
    kalman: Filter, prediction: Prediction, correction: Correction, is_faulty: ca.SX, is_suspect: ca.SX
) -> ca.SX:
    """Noise cancels in a fading sum of the filter's corrections, which leaves the motion that the model missed.

    The flag is also raised when a sensor `is_faulty`. It clears once the filter has caught up. But the filter catches
    up with a dead sensor or motor too, so the flag stays while another monitor `is_suspect`.
    """
    model, scales, memory, count = kalman.model, kalman.scales, kalman.memory, kalman.count
    turn = scales.pace * model.dt
    fading = fading_of(kalman)
    window = model.dt / (1 - fading)
    weights = _weights(kalman, prediction.calls)
    corrections = weights * (correction.estimate - prediction.mean)[:count]
    push = np.where(scales.push > 0, scales.push, scales.size[:count] * scales.pace)
    weakest = WEAKEST_IF_EXACT if model.record and model.record.verdict == "exact" else WEAKEST
    expected = weakest * push + known_errors(kalman) + STALE * ca.fabs(kalman.offsets(correction.estimate))
    motion = fading * memory.recall("motion", count) + model.dt * prediction.forces
    variance = fading**2 * memory.recall("variance", count) + (weights > 0) * correction.jitter
    noise = NOISE_MARGIN * ca.sqrt(variance) * underrating(prediction.calls)

    # No wrong gain misses by over twice the model's own motion. That is a load, which the filter needs time to learn.
    moved = fading * memory.recall("moved", count) + corrections
    load = LOAD_MARGIN * ca.fabs(moved) * (ca.fabs(moved) > 2 * motion + noise)
    excused = math.exp(-turn / LOAD_RADIANS) * memory.recall("load", count)
    load = clamp(load, excused, STRONGEST_LOAD * scales.push * window)
    allowance = TOLERANCE * motion + noise + load + expected * window
    missed = fading * memory.recall("missed", count) + clamp(corrections, -ONE_STEP * allowance, ONE_STEP * allowance)
    disagrees = ca.mmax(ca.fabs(missed) > allowance)

    was_mismatch = memory.recall("is_mismatch")
    forgiven = FORGIVENESS * (1 - was_mismatch * is_suspect)
    enough = max(LEAST_STEPS, LASTING / turn)
    evidence = clamp(memory.recall("evidence") + ca.if_else(disagrees, 1, -forgiven) / enough, is_faulty, 1)
    is_mismatch = ca.logic_or(evidence > 1 - 1e-5, was_mismatch * (evidence > 0))
    memory.keep(moved=moved, load=load, motion=motion, variance=variance, missed=missed)
    memory.keep(evidence=evidence, is_mismatch=is_mismatch)
    return is_mismatch


def _weights(kalman: Filter, calls: ca.SX) -> ca.SX:
    """The weight of each state's correction as evidence against the model.

    A state that no sensor reads has to be found first. If it is a rate, a wrong force shows in its position too,
    and by more than the position's own motion accounts for.
    """
    weights = np.where(kalman.is_lone, LONE_POSITION, 1.0) * ~kalman.is_hidden
    return weights * (calls > 0 if kalman.is_read.all() else ca.fmin(calls / FINDING_STEPS, 1) ** 2)
