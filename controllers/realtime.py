"""The real-time solver: one damped Gauss–Newton iteration, as one CasADi function with no branches.

A Riccati sweep along the old plan, with its defects and the input bounds, gives a step and feedback gains.
The model is then run from the present state under that feedback for a few step lengths, and the cheapest run
is the new plan. So a plan is always one that the model can follow, and the work is the same at every call.
"""

from functools import cached_property

import casadi as ca
import numpy as np

from eqlctl.controllers.algebra import box_minimum, clamp, solve_definite, symmetric
from eqlctl.controllers.scales import FAR
from eqlctl.controllers.task import Task
from eqlctl.model.buffered import dense_function

STEP_LENGTHS = (1.0, 0.3, 0.0)
LEAST_DAMPING, MOST_DAMPING = 1e-3, 1e5
ARRIVED = 0.35  # sizes from the reference within which a plan must end
ON_LIMIT = 2.5  # margins; a plan that goes deeper has broken a limit


class Kernels:
    """The functions of one stage, from which an iteration over any number of stages is assembled."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self._iterations: dict[int, ca.Function] = {}

    def iteration(self, stages: int) -> ca.Function:
        """(states, inputs, damping, start, shift, data, lqr) → (states, inputs, damping, summary).

        With `shift` at 1 the plan first drops its first stage. `data` has a column for each stage and one for
        the end. `summary` is the cost, the share of it that this iteration saved, and `_verdict`'s flags.
        """
        if stages not in self._iterations:
            self._iterations[stages] = self._assemble(stages)
        return self._iterations[stages]

    def _assemble(self, stages: int) -> ca.Function:
        task = self.task
        given = [
            ca.MX.sym("states", task.size, stages + 1),
            ca.MX.sym("inputs", task.inputs, stages),
            ca.MX.sym("damping"),
            ca.MX.sym("start", task.size),
            ca.MX.sym("shift"),
            ca.MX.sym("data", task.symbols[2].numel(), stages + 1),
            ca.MX.sym("lqr", task.size * (task.size + task.inputs)),
        ]
        states, inputs, damping, start, shift, data, lqr = given
        states, inputs = (shift * ca.horzcat(old[:, 1:], old[:, -1]) + (1 - shift) * old for old in (states, inputs))
        is_angle = ca.DM([*task.is_angle[: task.states].astype(float), *[0.0] * len(task.remembered)])
        turns = is_angle * 2 * np.pi * ca.floor((start - states[:, 0]) / (2 * np.pi) + 0.5)
        states = ca.horzcat(start, states[:, 1:] + ca.repmat(turns, 1, stages))
        plan = ca.vertcat(states[:, :-1], inputs, data[:, :-1])

        end = self._ending(states[:, -1], data[:, -1], lqr)[1]
        laws = self._backward.mapaccum(stages)(end, ca.vertcat(plan, states[:, 1:])[:, ::-1], damping)[1][:, ::-1]
        runs = []
        for length in STEP_LENGTHS:
            later, used, costs = self._forward.mapaccum(stages)(start, plan, laws, length)
            total = ca.sum2(costs) + self._ending(later[:, -1], data[:, -1], lqr)[0]
            runs.append((ca.fmin(total, 1e300), ca.vertcat(later, used)))
        cost, best = runs[0]
        for total, run in runs[1:]:
            cost, best = ca.fmin(cost, total), (total < cost) * run + (total >= cost) * best
        full, short, still = (total for total, _ in runs)
        slack = 1e-6 * (ca.fabs(cost) + 1e-3)
        damping *= ca.if_else(full <= cost + slack, 0.25, ca.if_else(short <= cost + slack, 1.5, 10))
        states, inputs = ca.horzcat(start, best[: task.size, :]), best[task.size :, :]
        summary = ca.vertcat(cost, (still - cost) / (ca.fabs(cost) + 1), self._verdict(states, data, lqr))
        results = [states, inputs, clamp(damping, LEAST_DAMPING, MOST_DAMPING), summary]
        return ca.Function("iteration", given, [ca.densify(result) for result in results])

    def _verdict(self, states: ca.MX, data: ca.MX, lqr: ca.MX) -> ca.MX:
        """Whether the plan arrives, diverges, and has arrived by half-way.

        It arrives if it keeps to the limits and ends near the reference, where the LQR needs no more input
        than there is. A limit that is broken already is excused for the first quarter of the plan.
        """
        depths, reaches = self._depth.map(states.size2())(states, data)
        excused, half = states.size2() // 4, states.size2() // 2
        keeps_limits = (ca.mmax(depths[excused:]) < ON_LIMIT) * ca.fmax(ca.mmax(depths) < ON_LIMIT, depths[0] > 1)
        arrives = keeps_limits * self._ending(states[:, -1], data[:, -1], lqr)[2]
        return ca.vertcat(arrives, ca.mmax(reaches) > FAR / 2, ca.mmax(reaches[half:]) < ARRIVED / 2)

    @cached_property
    def _depth(self) -> ca.Function:
        task, (z, _, data) = self.task, self.task.symbols
        reference = task.unpack(data)[1]
        weighted = ca.vertcat(task.unpack(data)[2][: task.states] > 0, ca.DM.zeros(len(task.remembered)))
        reach = ca.norm_inf(weighted * task.miss(z, reference) / task.sizes[: task.size])
        return dense_function("depth", [z, data], [ca.mmax(task.overshoots(z, reference)), reach])

    @cached_property
    def _ending(self) -> ca.Function:
        """(state, data, lqr) → the final cost, its Hessian and gradient side by side, whether it has arrived."""
        task, (z, _, data) = self.task, self.task.symbols
        size, lqr = task.size, ca.SX.sym("lqr", task.size * (task.size + task.inputs))
        value, gain = ca.reshape(lqr[: size**2], size, size), ca.reshape(lqr[size**2 :], task.inputs, size)
        reference = task.unpack(data)[1]
        cost, hessian = task.final_cost(z, reference, value)
        holding = reference[task.states :] + gain @ task.miss(z, reference)
        spare = ca.mmin(ca.fmin(holding - task.low, task.high - holding) / task.sizes[size:])
        arrived = (self._depth(z, data)[1] < ARRIVED) * (spare > -0.1)
        return dense_function("ending", [z, data, lqr], [cost, ca.horzcat(hessian, ca.gradient(cost, z)), arrived])

    @cached_property
    def _backward(self) -> ca.Function:
        """(value, stage and next state, damping) → the value a stage earlier, and the stage's [gain, step]."""
        task, (z, u, data) = self.task, self.task.symbols
        size, following, damping = task.size, ca.SX.sym("following", task.size), ca.SX.sym("damping")
        value = ca.SX.sym("value", size, size + 1)
        curvature = symmetric(value[:, :size])
        after = task.advance(z, u, data)
        motion = ca.jacobian(after, ca.vertcat(z, u))
        gradient, hessian = task.expansion(z, u, data)
        gradient += motion.T @ (value[:, size] + curvature @ (task.bounded(after, z) - following))
        hessian = symmetric(hessian + ca.diag(damping / task.sizes**2) + motion.T @ (curvature @ motion))

        by_inputs, mixed = hessian[size:, size:], hessian[size:, :size]
        step, free = box_minimum(by_inputs, gradient[size:], task.low - u, task.high - u)
        mask = ca.diag(free)
        gain = -solve_definite(mask @ by_inputs @ mask + ca.diag(1 - free), mask @ mixed)
        earlier = ca.horzcat(symmetric(hessian[:size, :size] + mixed.T @ gain), gradient[:size] + mixed.T @ step)
        stage = ca.vertcat(z, u, data, following)
        return dense_function("backward", [value, stage, damping], [earlier, ca.vec(ca.horzcat(gain, step))])

    @cached_property
    def _forward(self) -> ca.Function:
        """(state, stage of the old plan, its law, step length) → the next state, the input, the cost."""
        task, (z, u, data) = self.task, self.task.symbols
        state, length = ca.SX.sym("state", task.size), ca.SX.sym("length")
        law = ca.SX.sym("law", task.inputs * (task.size + 1))
        change = ca.reshape(law, task.inputs, task.size + 1) @ ca.vertcat(state - z, length)
        chosen = clamp(u + ca.if_else(ca.fabs(change) < np.inf, change, 0), task.low, task.high)
        after = task.bounded(task.advance(state, chosen, data), state)
        outputs = [after, chosen, task.stage_cost(state, chosen, data)]
        return dense_function("forward", [state, ca.vertcat(z, u, data), law, length], outputs)
