"""Limits on states and outputs, as an augmented Lagrangian over the control steps of each stage.

A stage costs ρ max(0, excess + margin + multiplier)² for each limit, in that limit's units. The multiplier grows
until the excess is within the margin, however hard the rest of the cost pulls. The corner of the max is rounded over
a width, so that a sweep sees a limit before the plan is on it.
"""

import math
from functools import reduce
from typing import Any, NamedTuple

import casadi as ca
import numpy as np

from eqlctl.controllers.planning.task import Task
from eqlctl.controllers.symbolic.algebra import clamp

STIFFNESS = 3000.0  # ρ, over the largest weight: most limits then hold before any multiplier has grown
TOLERANCE = 5e-4  # how far a plan may pass a limit on which the reference lies; any other it may not pass at all
RESERVE = 2e-3  # plans aim this far inside, so that the solver's last errors break nothing
DEVIATIONS, QUIET = 3.0, 1e-4  # of the estimate's error make the margin; and what remains of that without any noise
WIDEST_MARGIN = 0.25  # at first nothing is known of a rate that no sensor reads, and a plan still needs room
WANDER = 2.0  # times a disturbance's, since that of the rest of a stage may be as large again
MOST_CHECKS = 6  # evenly spaced in a stage
TILT = 0.01  # of the least radius: slopes are taken so far off the plan, to give an obstacle dead ahead a side

LARGEST_MULTIPLIER, LARGEST_UPDATE = 2.0, 0.5  # it would grow without end where a limit cannot be kept
ACCURACY, FREE = 0.5, 0.01  # of a multiplier's error, and of ρ: the most that a step may promise, and be damped
FIRST_WIDTH, WIDEST, NARROWEST = 0.1, 0.3, 0.005
NARROWING, WIDENING, LEAST_WIDENING = 0.8, 2.0, 0.02  # after a full step; and at most, after one that crossed a limit
CLEAR = 20  # widths from a reference to a limit, at which the rounding no longer moves a steady state


class Iteration(NamedTuple):
    """How an iteration went.

    Attributes:
        is_full: whether the full step was taken.
        promise: the cost that it was to save. is_small: whether that is next to nothing.
        pressures, full_pressures: as `penalty` gives them, for the step that was taken and for the full one.
    """

    is_full: Any
    is_small: Any
    promise: Any
    damping: Any
    pressures: Any
    full_pressures: Any


def stiffness(task: Task) -> ca.Function:
    """(reference, weights, time, values) → ρ, which grows with the cost's largest curvature there."""
    z, u, data = task.symbols
    stage, curvatures = task.stage.split(data), ca.diag(task.expansion(z, u, data)[1]) * task.sizes**2 / 2
    heaviest = ca.substitute([ca.mmax(curvatures)], [z, u, stage.share], [*task.at_rest(stage.reference), ca.SX(1)])[0]
    given = [stage.reference, stage.weights, stage.time, stage.values]
    return ca.Function("stiffness", given, [STIFFNESS * ca.fmax(heaviest, 1)])


def excesses(task: Task, z: ca.SX, after: ca.SX, tangents: ca.SX, data: ca.SX) -> ca.SX:
    """(limits, checks): at the control steps that are left of the stage.

    If there are too many of those, a last check homes in on the worst instant, so that no thin obstacle is missed.
    """
    start, end, share = z[: task.states], after[: task.states], task.stage.split(data).share
    checks, first = min(task.stride, MOST_CHECKS), 1 / (share * task.stride)

    def at(part: ca.SX) -> ca.SX:
        return task.quantities.excess_at(_between(task, start, end, tangents, share, part))

    parts = [ca.SX(1), *(ca.fmax(1 - left / checks / share, first) for left in range(1, checks))]
    found = ca.horzcat(task.quantities.excess_at(end), *map(at, parts[1:]))
    if task.stride <= checks:
        return found
    worst = []
    for row in range(task.limits):
        tried = list(zip(parts, ca.horzsplit(found[row, :])))
        for halving in range(1, math.ceil(math.log2(task.stride / checks)) + 1):
            best, reach = reduce(_worse, tried), 1 / (checks * share * 2**halving)
            tried = [best, *((part, at(part)[row]) for part in (clamp(best[0] + s * reach, first, 1) for s in (-1, 1)))]
        worst.append(at(reduce(_worse, tried)[0])[row])
    return ca.horzcat(found, ca.vertcat(ca.SX(0, 1), *worst))


def _worse(one: tuple[ca.SX, ca.SX], other: tuple[ca.SX, ca.SX]) -> tuple[ca.SX, ca.SX]:
    """Of two (instant, excess) pairs."""
    return one[0] + (other[1] > one[1]) * (other[0] - one[0]), ca.fmax(one[1], other[1])


def tangents_of(task: Task, z: ca.SX, u: ca.SX, after: ca.SX, data: ca.SX) -> ca.SX:
    """(states, 2): the rates at the stage's start and end, times its length."""
    seconds = task.stage.split(data).share * task.seconds
    return seconds * ca.horzcat(*(task.rate(x[: task.states], u, data) for x in (z, after)))


def _between(task: Task, start: ca.SX, end: ca.SX, tangents: ca.SX, share: ca.SX, part: ca.SX) -> ca.SX:
    """The states that far through a stage: on Hermite's cubic, or for a quick one on a line plus a decay."""
    travel = end - start
    bends = tangents - ca.repmat(travel, 1, 2)
    found = start + part * (travel + (1 - part) * (bends @ ca.vertcat(1 - part, -part)))
    for state in np.flatnonzero(task.is_quick).tolist():
        decay = share * task.seconds * task.scales.decays[state]
        shape = ca.expm1(-decay * part) - part * ca.expm1(-decay)
        height = -bends[state, 1] / (ca.expm1(-decay) + decay * ca.exp(-decay))
        found[state] = start[state] + part * travel[state] + height * shape
    return found


def margins(task: Task, z: ca.SX, data: ca.SX) -> ca.SX:
    """(limits,) For the estimate's error, for disturbances that vary within the stage, and a reserve.

    Only the reserve gives way to a reference that is on the limit.
    """
    stage, x = task.stage.split(data), ca.SX.sym("x", task.states)
    slopes = ca.jacobian(task.quantities.excess_at(x), x)
    errors = ca.vertsplit(slopes @ ca.diag(stage.deviation))
    spread = ca.vertcat(ca.SX(0, 1), *(ca.norm_2(row) if row.nnz() > 1 else ca.norm_1(row) for row in errors))
    margin = clamp(DEVIATIONS * spread - QUIET, 0, WIDEST_MARGIN)
    if task.disturbances:
        rates = task.rate(x, task.at_rest(stage.reference)[1], data)
        pushes = ca.jacobian(rates, stage.values[len(task.parameters) :])
        margin += (ca.fabs(slopes @ pushes) + task.seconds / 2 * ca.fabs(slopes @ ca.jacobian(rates, x) @ pushes)) @ (
            WANDER * stage.wander
        )
    return ca.substitute(margin, x, z[: task.states]) + ca.fmin(_clearances(task, data), RESERVE)


def penalty(task: Task, z: ca.SX, u: ca.SX, after: ca.SX, data: ca.SX) -> tuple[ca.SX, ca.SX, ca.SX]:
    """A stage's cost; the pressures, which are how far it is into each margin; and by how much it breaks any limit."""
    stage, excess = task.stage.split(data), excesses(task, z, after, tangents_of(task, z, u, after, data), data)
    depths = _depths(task, z, excess, data)[0]
    cost = stage.stiffness * (ca.sumsqr(depths) / excess.size2() - ca.sumsqr(stage.multipliers))
    worst = ca.vertcat(ca.SX(0, 1), *map(ca.mmax, ca.vertsplit(excess)))
    allowed = TOLERANCE * ca.fmax(1 - _clearances(task, data) / RESERVE, 0)
    return cost, worst + margins(task, z, data), ca.mmax(ca.vertcat(0, worst - allowed))


def expansion(task: Task, z: ca.SX, u: ca.SX, after: ca.SX, data: ca.SX) -> tuple[ca.SX, ca.SX]:
    """That cost's gradient and Gauss–Newton Hessian in (z, after), with the tangents and the margins held."""
    ends, tangents = ca.vertcat(z, after), ca.SX.sym("tangents", task.states, 2)
    excess = excesses(task, z, after, tangents, data)
    tilt = TILT * task.quantities.least_radius * np.tile(task.sizes[: task.size] * np.sin(1 + np.arange(task.size)), 2)
    slopes = ca.substitute(ca.jacobian(excess, ends), ends, ends + tilt)
    depths, values, roots = map(ca.vec, _depths(task, z, excess, data))
    forces = 2 * task.stage.split(data).stiffness / excess.size2() * depths**2 / roots
    terms = [slopes.T @ forces, slopes.T @ (ca.diag(forces * (2 - values / roots) / roots) @ slopes)]
    gradient, hessian = ca.substitute(terms, [tangents], [tangents_of(task, z, u, after, data)])
    return gradient, hessian


def updated(multipliers: Any, widths: Any, stiffness: Any, step: Iteration) -> tuple[Any, Any, Any]:
    """The next multipliers and widths, (limits, stages), and the cost that is at stake in the multipliers' error.

    Multipliers move only when the plan is nearer to its optimum than they are to theirs (Rockafellar's rule), or they
    would wind up. A width grows at just the stages where the full step ran into a limit that the sweep did not see.
    """
    moved = clamp(multipliers + ca.fmin(step.pressures, LARGEST_UPDATE), 0, LARGEST_MULTIPLIER)
    change = stiffness * ca.sumsqr(moved - multipliers)
    is_near = ca.logic_or(step.is_small, step.promise < ACCURACY * change)
    is_due = step.is_full * is_near * (step.damping < FREE * stiffness)
    overshoots = step.full_pressures - ca.fmax(step.pressures, 0)
    wider = clamp(overshoots / 2, widths, ca.fmin(WIDENING * widths + LEAST_WIDENING, WIDEST))
    return ca.if_else(is_due, moved, multipliers), ca.if_else(step.is_full, NARROWING * widths, wider), change


def _depths(task: Task, z: ca.SX, excess: ca.SX, data: ca.SX) -> tuple[ca.SX, ca.SX, ca.SX]:
    """The rounded max(0, value), which is (value + root) / 2; the value; and the root, √(value² + width²)."""
    stage, checks = task.stage.split(data), excess.size2()
    values = excess + ca.repmat(margins(task, z, data) + stage.multipliers, 1, checks)
    widths = stage.widths + clamp(_clearances(task, data) / CLEAR, 1e-6, NARROWEST)
    roots = ca.sqrt(values**2 + ca.repmat(widths**2, 1, checks))
    return (values + roots) / 2, values, roots


def _clearances(task: Task, data: ca.SX) -> ca.SX:
    """(limits,) how far the reference is from each. A path across an obstacle's edge is not meant to stay on it."""
    stage, limited = task.stage.split(data), task.quantities.limited
    is_crossed = ca.sparsify(ca.DM(limited >= task.states)) * (stage.weights[limited.tolist(), 0] == 0)
    return ca.fabs(task.quantities.excess(stage.reference)) + is_crossed
