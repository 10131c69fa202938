"""What the real-time solver does at one stage: a step of the Riccati sweep back, and of the run forward."""

from typing import NamedTuple

import casadi as ca
import numpy as np

from eqlctl.controllers.planning import limits
from eqlctl.controllers.planning.task import Task
from eqlctl.controllers.symbolic.algebra import box_minimum, clamp, symmetric
from eqlctl.controllers.symbolic.vectorising import as_symbols
from eqlctl.model.buffered import dense_function
from eqlctl.model.model import DIVERGED

ARRIVED = 0.35  # sizes from the reference within which a plan must end
SPARE_INPUT = 0.1  # sizes by which the LQR may ask for more than there is, where a plan ends


class Backward(NamedTuple):
    """A value is `_packed`. A law is the stage's feedback gain and its step, side by side.

    Attributes:
        whole: (value, state, input, data, where they lead, the plan's next state, damping) → the value a stage
            earlier, law.
        expansion: the five in the middle → terms. That part needs no later stage, so all can be done at once.
        recursion: (value, terms, damping) → as `whole`.
    """

    whole: ca.Function
    expansion: ca.Function
    recursion: ca.Function


def backward(task: Task) -> Backward:
    (z, u, data), size = task.symbols, task.size
    after, following, damping = ca.SX.sym("after", size), ca.SX.sym("following", size), ca.SX.sym("damping")
    upper, slope, saving = (
        ca.SX.sym("curvature", ca.Sparsity.upper(size)),
        ca.SX.sym("slope", size),
        ca.SX.sym("saving"),
    )
    curvature, stage = ca.triu2symm(upper), [z, u, data, after, following]
    found = [*limits.expansion(task, z, u, after, data), *task.expansion(z, u, data), *task.motion(z, u, data, after)]
    entries, terms, found = as_symbols([after - following, task.low - u, task.high - u, *found])
    defect, low, high, gradient, hessian, own_gradient, own_hessian, *motion = found

    gradient += ca.vertcat(ca.SX(size, 1), slope + curvature @ defect)
    hessian += ca.diagcat(ca.SX(size, size), curvature)
    for factor in motion:
        factor = ca.vertcat(ca.SX.eye(factor.size2())[:size, :], factor)
        gradient, hessian = factor.T @ gradient, symmetric(factor.T @ (hessian @ factor))
    # Damping keeps the linearisation true, so a state that no rate depends on needs none, however far it goes.
    damped = ca.sparsify(ca.DM(np.append(task.is_felt, np.ones(len(task.sizes) - task.states)) / task.sizes**2))
    gradient, hessian = gradient + own_gradient, symmetric(hessian + own_hessian + ca.diag(damping * damped))

    by_inputs, mixed = hessian[size:, size:], hessian[size:, :size]
    step, gain = box_minimum(by_inputs, gradient[size:], mixed, low, high)
    saved = saving - ca.dot(step, gradient[size:] + by_inputs @ step / 2)
    earlier = _packed(hessian[:size, :size] + mixed.T @ gain, gradient[:size] + mixed.T @ step, saved)
    value, results = _packed(curvature, slope, saving), [earlier, ca.vec(ca.horzcat(gain, step))]
    return Backward(
        dense_function("backward", [value, *stage, damping], ca.substitute(results, [terms], [entries])),
        dense_function("expansion", stage, [entries]),
        dense_function("recursion", [value, terms, damping], results),
    )


def forward(task: Task) -> ca.Function:
    """(state, the old plan's state and input, data, law, step length) → next state, input, cost, pressures, breach."""
    z, u, data = task.symbols
    state, length, law = (
        ca.SX.sym("state", task.size),
        ca.SX.sym("length"),
        ca.SX.sym("law", task.inputs, task.size + 1),
    )
    change = law @ ca.vertcat(state - z, length)
    chosen = clamp(u + ca.if_else(ca.fabs(change) < np.inf, change, 0), task.low, task.high)
    after = clamp(task.advance(state, chosen, data), -DIVERGED, DIVERGED)  # a runaway stays comparable
    penalty, pressures, breach = limits.penalty(task, state, chosen, after, data)
    results = [after, chosen, task.running_cost(state, chosen, data) + penalty, pressures, breach]
    return dense_function("forward", [state, z, u, data, ca.vec(law), length], results)


def ending(task: Task) -> ca.Function:
    """(state, data, the LQR's value and gain) → the final cost, its `_packed` value, whether it arrives, whether near.

    It is near the reference if the LQR there needs no more input than there is. Nothing can get near a reference that
    is beyond a limit, as on a path through an obstacle, so there any plan arrives.
    """
    z, _, data = task.symbols
    value, gain = ca.SX.sym("value", task.size, task.size), ca.SX.sym("gain", task.inputs, task.size)
    reference = task.stage.split(data).reference
    cost, hessian = task.final_cost(z, reference, value)
    holding = task.at_rest(reference)[1] + gain @ task.miss(z, reference)
    spare = ca.mmin(ca.fmin(holding - task.low, task.high - holding) / task.sizes[task.size :])
    is_barred = ca.mmax(ca.vertcat(0, task.quantities.excess(reference))) > limits.RESERVE
    is_near = (reach(task)(z, data) < ARRIVED) * (spare > -SPARE_INPUT)
    results = [cost, _packed(hessian, ca.gradient(cost, z), 0), ca.logic_or(is_barred, is_near), is_near]
    return dense_function("ending", [z, data, value, gain], results)


def extension(task: Task) -> ca.Function:
    """(state, data, the LQR's gain) → the state a stage later under the LQR, and its input."""
    (z, _, data), gain = task.symbols, ca.SX.sym("gain", task.inputs, task.size)
    reference = task.stage.split(data).reference
    chosen = clamp(task.at_rest(reference)[1] + gain @ task.miss(z, reference, ca.sin), task.low, task.high)
    after = clamp(task.advance(z, chosen, data), -DIVERGED, DIVERGED)
    return dense_function("extension", [z, data, gain], [after, chosen])


def reach(task: Task) -> ca.Function:
    """(state, data) → the sizes by which the farthest weighted state or output is from its reference."""
    (z, u, data), quantities = task.symbols, task.quantities
    stage, first = task.stage.split(data), task.states + task.inputs
    outputs = (quantities.of(z[: task.states], u) - stage.reference)[first:, 0]
    misses = ca.vertcat(task.miss(z, stage.reference)[: task.states], 0 * u, outputs)
    return dense_function("reach", [z, data], [ca.norm_inf((stage.weights > 0) * misses / quantities.size)])


def _packed(curvature: ca.SX, slope: ca.SX, saving: ca.SX | float) -> ca.SX:
    """The cost-to-go's Hessian and gradient, and what the later stages' steps are expected to save."""
    return ca.vertcat(*ca.triu(ca.densify(curvature)).nonzeros(), ca.densify(slope), saving)
