"""Limits on states and outputs, as an augmented Lagrangian over every control step of a stage.

A stage costs ρ max(0, excess + margin + multiplier)² for each limit, in that limit's units. The multiplier grows
until the excess is within the margin, however hard the rest of the cost pulls.
"""

from typing import Any, NamedTuple

import casadi as ca
import numpy as np

from eqlctl.controllers.algebra import clamp
from eqlctl.controllers.task import Task

STIFFNESS = 3000.0  # ρ, over the largest weight: a few updates then suffice, and a step may still cross a limit
TOLERANCE = 5e-4  # a plan that goes farther beyond a limit has broken it
RESERVE = 2e-3  # plans aim this far inside, so that the solver's last errors break nothing
DEVIATIONS, QUIET = 3.0, 1e-4  # of the estimate's error make the margin; and what remains of that without any noise
LARGEST_MULTIPLIER = 2.0  # it would grow without end where a limit cannot be kept
import os
E = lambda k, v: float(os.environ.get(k, v))
LEAST_FIRMNESS, FIRMER, SOFTER, CREEP, WALL, FREE, ACCURACY = E("LF", 1e-3), E("FI", 4), E("SO", .1), E("CR", 1.5), E("WA", .02), E("FR", .1), E("AC", .5)
DEEP, SHALLOW, FIRST_FIRMNESS = E("DE", .5), E("SH2", .05), E("FF", .03)
STIFFNESS = E("ST", 3000)
MOST_CHECKS = 8  # in a stage
TILT = 1e-3  # sizes off the plan at which slopes are taken, so that an obstacle that is dead ahead has a side


def excesses(task: Task, z: ca.SX, after: ca.SX, bend: ca.SX, data: ca.SX) -> ca.SX:
    """(limits, checks): at the control steps that are left of the stage, on a parabola through its ends."""
    x, travel, share = z[: task.states], (after - z)[: task.states], task.stage.split(data).share
    checks = min(task.stride, MOST_CHECKS)
    parts = [1 - ca.fmin(left / checks, share - 1 / task.stride) / share for left in range(1, checks)]
    points = [after[: task.states], *(x + part * (travel + (1 - part) * bend) for part in parts)]
    return ca.horzcat(*map(task.quantities.excess_at, points))


def bend_of(task: Task, z: ca.SX, u: ca.SX, after: ca.SX, data: ca.SX) -> ca.SX:
    """What gives that parabola the right slope at its start."""
    x = z[: task.states]
    return task.stage.split(data).share * task.seconds * task.rate(x, u, data) - (after[: task.states] - x)


def margins(task: Task, z: ca.SX, data: ca.SX) -> ca.SX:
    """(limits,) The reserve gives way to a reference that is on the limit. The margin for noise does not."""
    stage, x = task.stage.split(data), ca.SX.sym("x", task.states)
    errors = ca.jacobian(task.quantities.excess_at(x), x) @ ca.diag(stage.deviation)
    spread = [ca.norm_2(row) if row.nnz() > 1 else ca.norm_1(row) for row in ca.vertsplit(errors)]
    noise = ca.fmax(DEVIATIONS * ca.substitute(ca.vertcat(ca.SX(0, 1), *spread), x, z[: task.states]) - QUIET, 0)
    return noise + reserves(task, data)


def reserves(task: Task, data: ca.SX) -> ca.SX:
    """(limits,) They give way to a reference that is on the limit, but not to a path that crosses an obstacle's edge."""
    stage, limited = task.stage.split(data), task.quantities.limited
    is_firm = ca.sparsify(ca.DM(limited >= task.states)) * (stage.weights[limited.tolist(), 0] == 0)
    return ca.fmin(ca.fabs(task.quantities.excess(stage.reference)) + is_firm, RESERVE)


def penalty(task: Task, z: ca.SX, u: ca.SX, after: ca.SX, data: ca.SX) -> tuple[ca.SX, ca.SX, ca.SX]:
    """A stage's cost; how far it is into each margin, at worst; and its largest excess."""
    stage, margin = task.stage.split(data), margins(task, z, data)
    excess = excesses(task, z, after, bend_of(task, z, u, after, data), data)
    depths = ca.fmax(excess + ca.repmat(margin + stage.multipliers, 1, excess.size2()), 0)
    worst = ca.vertcat(ca.SX(0, 1), *map(ca.mmax, ca.vertsplit(excess)))
    cost = stage.stiffness * (ca.sumsqr(depths) / excess.size2() - ca.sumsqr(stage.multipliers))
    return cost, worst + margin, ca.mmax(ca.vertcat(0, worst + reserves(task, data) * TOLERANCE / RESERVE))


def expansion(task: Task, z: ca.SX, u: ca.SX, after: ca.SX, data: ca.SX) -> tuple[ca.SX, ca.SX]:
    """That cost's gradient and Gauss–Newton Hessian in (z, after), with the bend and the margins held."""
    stage, ends, bend = task.stage.split(data), ca.vertcat(z, after), ca.SX.sym("bend", task.states)
    excess = excesses(task, z, after, bend, data)
    tilt = TILT * np.tile(task.sizes[: task.size] * np.sin(1 + np.arange(task.size)), 2)
    slopes = ca.substitute(ca.jacobian(excess, ends), ends, ends + tilt)
    depths = ca.vec(excess + ca.repmat(margins(task, z, data) + stage.multipliers, 1, excess.size2()))
    weight = 2 * stage.stiffness / excess.size2()
    terms = [slopes.T @ (weight * ca.fmax(depths, 0)), slopes.T @ (ca.diag(weight * (depths > 0)) @ slopes)]
    gradient, hessian = ca.substitute(terms, [bend], [bend_of(task, z, u, after, data)])
    return gradient, hessian


class Step(NamedTuple):
    """How an iteration went.

    Attributes:
        is_full: whether the full step was taken. promise: the cost that it was to save; is_small: whether that is little.
        overshoot: how much farther than the step that was taken the full one went toward any limit.
    """

    is_full: Any
    is_small: Any
    promise: Any
    damping: Any
    overshoot: Any
    is_safe: Any


def updated(multipliers: Any, firmness: Any, aim: Any, pressures: Any, step: Step) -> tuple[Any, Any, Any]:
    """The next multipliers and firmness, and the cost that is at stake in the multipliers' error.

    ρ is `firmness` times its full value, at which `multipliers` are counted. A step that runs into a limit which the
    sweep did not see softens them all, so that the next one gets there. Multipliers are updated only when the plan is
    nearer to its optimum than they are to theirs (Rockafellar's rule); otherwise they would wind up.
    """
    stiffness, moved = firmness * aim.stiffness, clamp(multipliers + firmness * pressures, 0, LARGEST_MULTIPLIER)
    change = stiffness * ca.sumsqr((moved - multipliers) / firmness)
    depth = ca.mmax(pressures)
    is_free = step.is_full * (step.damping < FREE * stiffness) * (depth < DEEP)
    is_due = is_free * ca.logic_or(step.is_small, step.promise < ACCURACY * change)
    factor = ca.if_else(step.is_full, ca.if_else(is_due, FIRMER, CREEP), ca.if_else((step.overshoot > WALL) * (depth < SHALLOW), SOFTER, 1))
    factor = ca.if_else((depth > DEEP) + (1 - step.is_safe), FIRMER, factor)
    return ca.if_else(is_due, moved, multipliers), clamp(firmness * factor, LEAST_FIRMNESS, 1), change
