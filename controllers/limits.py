"""Limits on states and outputs, as an augmented Lagrangian over every control step of a stage.

A stage costs ρ max(0, excess + margin + multiplier)² for each limit, in that limit's units. The multiplier grows
until the excess is within the margin, however hard the rest of the cost pulls.
"""

from typing import Any

import casadi as ca
import numpy as np

from eqlctl.controllers.algebra import clamp
from eqlctl.controllers.task import Task

STIFFNESS = 3000.0  # ρ, over the largest weight: a few updates then suffice, and a step may still cross a limit
TOLERANCE = 5e-4  # a plan that goes farther beyond a limit has broken it
RESERVE = 2e-3  # plans aim this far inside, so that the solver's last errors break nothing
DEVIATIONS, QUIET = 3.0, 1e-4  # of the estimate's error make the margin; and what remains of that without any noise
LARGEST_MULTIPLIER = 2.0  # it would grow without end where a limit cannot be kept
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
    return noise + ca.fmin(ca.fabs(task.quantities.excess(stage.reference)), RESERVE)


def penalty(task: Task, z: ca.SX, u: ca.SX, after: ca.SX, data: ca.SX) -> tuple[ca.SX, ca.SX, ca.SX]:
    """A stage's cost; how far it is into each margin, at worst; and its largest excess."""
    stage, margin = task.stage.split(data), margins(task, z, data)
    excess = excesses(task, z, after, bend_of(task, z, u, after, data), data)
    depths = ca.fmax(excess + ca.repmat(margin + stage.multipliers, 1, excess.size2()), 0)
    worst = ca.vertcat(ca.SX(0, 1), *map(ca.mmax, ca.vertsplit(excess)))
    return stage.stiffness / excess.size2() * ca.sumsqr(depths), worst + margin, ca.mmax(ca.vertcat(0, worst))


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


def updated(multipliers: Any, pressures: Any) -> Any:
    return clamp(multipliers + pressures, 0, LARGEST_MULTIPLIER)
