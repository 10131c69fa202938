"""Checks of the readings against the model's predictions, in CasADi, so that the C export makes them too."""

import math
from typing import NamedTuple

import casadi as ca
import numpy as np

from eqlctl.arrays import Array
from eqlctl.controllers.problem.scales import FAR, Scales
from eqlctl.controllers.symbolic.algebra import clamp
from eqlctl.controllers.symbolic.memory import Memory
from eqlctl.model.model import Model

HUGE = 1e15  # no sensor reads more, and squares of it stay finite
SURE = 5.0  # deviations that noise does not reach
GLITCH = 0.05  # of a state's size: a smaller error does no harm in one step
UNKNOWN_NOISE, LEARNING_STEPS = 0.3, 10  # of that size, allowed for until the noise has been measured
PUSH = 2.0  # sizes by which a second reading may confirm a jump; a larger one takes more readings

WINDOW = 0.3  # radians of the fastest motion over which corrections are summed
TOLERANCE = 0.25  # of the motion that the model explains: more than constants that are 10% off leave
NOISE_MARGIN = 2.5  # deviations of that sum
WEAKEST, WEAKEST_IF_EXACT = 0.04, 1e-4  # of what full input does: friction at rest, of which an exact plant has none
HELD_OUT_MARGIN = 2.0  # times the model's median error
LONE_POSITION, FINDING_STEPS = 0.5, 15  # the weight of a position whose rate is not read, and the steps to find that
ONE_STEP = 0.7  # of the allowance: no single step, such as a push, is enough
LASTING, LEAST_STEPS = 0.3, 3  # radians, and steps, of disagreement that make a mismatch
FORGIVENESS = 0.05  # steps of disagreement that one of agreement cancels
STALE = 0.5  # of an offset: one that was learned from a wrong constant no longer fits when the motion changes
LOAD_MARGIN, LOAD_RADIANS = 1.5, 8.0  # a load is first seen only in part; and the time for which it is excused
STRONGEST_OFFSET = 0.5  # of what full input does: a dead motor looks like a disturbance that cancels it

NOISY, REVERSAL_MEMORY = 0.45, 30  # share of that many steps at which a reading turns back; white noise gives 2/3
REPEATS = 8  # such a sensor repeats one reading in four at most, so this many in a row are no chance


class Usual(NamedTuple):
    """As in `Scales`, for each reading."""

    middle: Array
    size: Array
    is_sized: Array
    is_angle: Array


def believed(memory: Memory, calls: ca.SX, readings: ca.SX, gaps: ca.SX, allowance: ca.SX, usual: Usual) -> ca.SX:
    """A 0/1 mask of the readings to use, given how far each is from its prediction and may plausibly be.

    One that is too far is set aside. The allowance then grows with each step, so a real jump is soon followed; but not
    while a sensor repeats one absurd value, as an error code is repeated.
    """
    doubts, doubted, trusted = (memory.recall(name, len(usual.size)) for name in ("doubts", "doubted", "trusted"))
    away = ca.if_else(usual.is_angle, ca.fmax(ca.fabs(readings) - 2 * np.pi, 0), ca.fabs(readings - usual.middle))
    was_away = ca.fabs(readings - gaps - usual.middle) * ~usual.is_angle
    # An angle that is not wrapped cannot skip whole turns either.
    skipped = usual.is_angle * (calls > 0) * (away > GLITCH) * (ca.fabs(readings - trusted) - np.pi)
    size = ca.fmax(usual.size, was_away)
    unknown = ca.if_else(
        calls > 0, UNKNOWN_NOISE * ca.fmax(0, 1 - calls / LEARNING_STEPS), np.where(usual.is_sized, FAR, np.inf)
    )
    is_plausible = ca.fmax(ca.fabs(gaps), skipped) < allowance + (GLITCH + unknown + PUSH * doubts**2) * size
    # While the estimate rests on one reading, the more usual of the two is believed.
    is_believed = ca.logic_or(
        is_plausible,
        (calls == 1) * ca.logic_or(usual.is_angle * (away == 0) * (ca.fabs(trusted) > 2 * np.pi), away < was_away),
    )
    is_code = (doubts > 0) * (readings == doubted) * (away > PUSH * usual.size)
    memory.keep(doubts=(1 - is_believed) * (doubts + 1 - is_code), doubted=readings)
    memory.keep(trusted=ca.if_else(is_believed, readings, trusted))
    return is_believed


def frozen(memory: Memory, readings: ca.SX) -> ca.SX:
    """Whether a noisy sensor repeats itself. Near rest the model may explain that, but chance does not."""
    before, last_change, reversals, repeats = (
        memory.recall(name, readings.numel()) for name in ("readings", "change", "reversals", "repeats")
    )
    change = readings - before
    fading, repeats = (1 - 1 / REVERSAL_MEMORY) ** (1 + repeats), (change == 0) * (repeats + 1)
    reversals = ca.if_else(repeats, reversals, fading * reversals + (change * last_change < 0) / REVERSAL_MEMORY)
    memory.keep(readings=readings, change=change, reversals=reversals, repeats=repeats)
    return ca.mmax((repeats >= REPEATS) * (reversals > NOISY))


def unresponsive(
    memory: Memory, readings: ca.SX, missed: ca.SX, offsets: ca.SX, pushes: Array, pace: float, dt: float
) -> ca.SX:
    """Whether a reading stays exactly the same while the model says that its state has moved.

    The filter takes that for a slow disturbance, and the controller would wind up against it. Each of these readings is
    of a first-order state, which no stiction can hold.

    Args:
        missed: this step's corrections. pushes: by how much full input changes each rate.
    """
    before, resolution, first, drift, stills = (
        memory.recall(name, readings.numel()) for name in ("levels", "resolutions", "first_offsets", "drifts", "stills")
    )
    change = ca.fabs(readings - before)
    resolution = ca.if_else((change > 0) * ca.logic_or(resolution == 0, change < resolution), change, resolution)
    first, stills = ca.if_else(change > 0, offsets, first), (change == 0) * (stills + 1)
    drift = (change == 0) * (math.exp(-pace * dt) * drift + missed + (offsets - first) * dt)
    memory.keep(levels=readings, resolutions=resolution, first_offsets=first, drifts=drift, stills=stills)
    return ca.mmax((stills >= REPEATS) * (ca.fabs(drift) > WEAKEST * pushes / pace + SURE * resolution))


def mismatch(
    memory: Memory, model: Model, scales: Scales, corrections: ca.SX, jitter: ca.SX, explained: ca.SX, offsets: ca.SX
) -> ca.SX:
    """Whether the readings have lastingly contradicted the model.

    Noise cancels in a fading sum of the filter's corrections, which leaves the motion that the model missed.

    Args:
        corrections: (states,) the estimate minus its prediction. jitter: their variance under sensor noise alone.
        explained: (states,) how far the model's forces moved each state in this step, before they cancel.
        offsets: (states,) the estimated disturbance of each rate.
    """
    count, turn = len(model.states), scales.pace * model.dt
    fading = math.exp(-1 / max(LEAST_STEPS, WINDOW / turn))
    weakest = WEAKEST_IF_EXACT if model.record and model.record.verdict == "exact" else WEAKEST
    expected = weakest * np.maximum(scales.push, scales.size[:count] * scales.pace * (scales.push == 0))
    if model.record:
        held_out = model.record.held_out
        expected += (
            HELD_OUT_MARGIN * np.array([held_out.errors.get(name, 0) for name in model.states]) / held_out.horizon
        )
    motion = fading * memory.recall("motion", count) + explained
    variance = fading**2 * memory.recall("variance", count) + jitter
    noise, window = NOISE_MARGIN * ca.sqrt(variance), model.dt / (1 - fading)
    # No wrong gain misses by over twice the model's own motion. That is a load, which the filter needs time to learn.
    moved = fading * memory.recall("moved", count) + corrections
    load = LOAD_MARGIN * ca.fabs(moved) * (ca.fabs(moved) > 2 * motion + noise)
    load = clamp(
        load, math.exp(-turn / LOAD_RADIANS) * memory.recall("load", count), STRONGEST_OFFSET * scales.push * window
    )
    allowance = TOLERANCE * motion + noise + load + (expected + STALE * ca.fabs(offsets)) * window
    missed = fading * memory.recall("missed", count) + clamp(corrections, -ONE_STEP * allowance, ONE_STEP * allowance)
    is_overpowered = (ca.fabs(offsets) > ca.fmax(STRONGEST_OFFSET * scales.push, TOLERANCE * motion / window)) * (
        scales.push > 0
    )
    disagrees = ca.mmax(ca.logic_or(ca.fabs(missed) > allowance, is_overpowered))

    enough = max(LEAST_STEPS, LASTING / turn)
    evidence = clamp(memory.recall("evidence") + ca.if_else(disagrees, 1, -FORGIVENESS) / enough, 0, 1)
    is_mismatch = ca.logic_or(evidence > 1 - 1e-5, memory.recall("is_mismatch") * (evidence > 0))
    memory.keep(moved=moved, load=load)
    memory.keep(motion=motion, variance=variance, missed=missed, evidence=evidence, is_mismatch=is_mismatch)
    return is_mismatch
