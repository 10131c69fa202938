"""What a controller sends once it has stopped."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Literal

import casadi as ca
import numpy as np

from eqlctl.controllers.problem.quantities import Quantities
from eqlctl.controllers.problem.scales import Scales
from eqlctl.controllers.symbolic.algebra import clamp, least_squares, repeated
from eqlctl.errors import EqlctlError, listing, require_known
from eqlctl.model.buffered import dense_function
from eqlctl.model.model import Model
from eqlctl.model.stepping import STABLE

OnFault = Literal["auto", "neutral", "hold", "continue"] | Mapping[str, float]
CHOICES = ("auto", "neutral", "hold", "continue")

STAGE_RADIANS, QUARTER_STAGES = 0.25, 48  # the model is watched under the neutral input for four such quarters
SLOWING, AT_REST = 0.9, 1e-3  # of its speed half of that time earlier; and sizes in a radian
LIMIT_SLACK = 0.02  # of a size: a machine may come to rest on a limit
FRICTION = 0.3  # of what full input does: a smaller offset may be friction, which ends with the motion
STEADY = 0.05  # sizes in a radian
NEWTON_STEPS, DAMPING = 4, 1e-3


def fallback(
    model: Model, scales: Scales, quantities: Quantities, named: Sequence[str], on_fault: OnFault
) -> ca.Function:
    """(a steady state, its input, the neutral input, an offset, the values of the `named`) → the input to send.

    "auto" takes the neutral input if the model comes to rest within the limits under it. Otherwise that would drop a
    drone or a load, so it takes the input that holds the steady state still, if there is one.
    """
    count = len(model.states)
    dynamics = model.casadi_over(named)
    sizes = {"state": count, "guess": len(model.inputs), "neutral": len(model.inputs), "offset": count}
    given = [ca.MX.sym(name, size) for name, size in (sizes | {"values": len(named)}).items()]
    state, guess, neutral, offset, values = given
    still = state * ca.DM(1.0 * ~model.is_rate)
    holding, drift = _holding(dynamics, scales)(still, guess, offset, values)
    is_latched = ca.DM(1.0 * np.isin(range(len(model.inputs)), list(model.signals.set_points)))
    holding = ca.if_else(is_latched, neutral, holding)
    if isinstance(on_fault, Mapping):
        chosen = ca.vertcat(*_with_own(model, scales, on_fault, ca.vertsplit(neutral)))
    elif on_fault not in CHOICES:
        raise EqlctlError(f"on_fault must be {listing(CHOICES)}, or map inputs to values, not {on_fault!r}")
    elif on_fault == "auto":
        # A value that the user declared as safe is not second-guessed.
        is_declared = ca.DM(1.0 * np.isin(model.inputs, [name for name, _ in model.signals.safe_inputs]))
        load = offset * (ca.fabs(offset) > FRICTION * scales.push)
        comes_to_rest = _comes_to_rest(model, dynamics, scales, quantities)(still, neutral, load, values)
        chosen = ca.if_else((drift < STEADY) * (1 - comes_to_rest) * (1 - is_declared), holding, neutral)
    else:
        chosen = holding if on_fault == "hold" else neutral
    return dense_function("fallback", given, [chosen])


def _with_own(model: Model, scales: Scales, own: Mapping[str, float], inputs: list[ca.MX]) -> list[ca.MX]:
    require_known(own, model.inputs, "input in on_fault")
    for name, value in own.items():
        place = model.signals.variables.index(name)
        low, high = scales.low[place], scales.high[place]
        if not (isinstance(value, Real) and low <= value <= high):
            raise EqlctlError(f"on_fault needs a number from {low:g} to {high:g} for {name!r}, not {value!r}")
        inputs[model.inputs.index(name)] = ca.MX(float(value))
    return inputs


def _holding(dynamics: ca.Function, scales: Scales) -> ca.Function:
    """(state, a first guess, offset, values) → the input that keeps it stillest, and the drift that is left."""
    x, u, values = dynamics.sx_in()
    count = x.numel()
    offset = ca.SX.sym("offset", count)
    drift = (dynamics(x, u, values) + offset) / (scales.size[:count] * scales.pace)
    slopes = ca.vertcat(ca.jacobian(drift, u) @ ca.diag(scales.half_ranges), DAMPING * ca.SX.eye(u.numel()))
    change = -scales.half_ranges * least_squares(slopes, ca.vertcat(drift, ca.SX(u.numel(), 1)))
    better = clamp(u + ca.if_else(ca.sumsqr(change) < np.inf, change, 0), scales.low[count:], scales.high[count:])
    newton = dense_function("newton", [x, u, offset, values], [better, ca.norm_inf(drift)])
    state, inputs, *others = given = newton.mx_in()
    for _ in range(NEWTON_STEPS):
        inputs, left = newton(state, inputs, *others)
    return ca.Function("holding", given, [inputs, left])


def _comes_to_rest(model: Model, dynamics: ca.Function, scales: Scales, quantities: Quantities) -> ca.Function:
    """(state, input, offset, values) → whether it slows down under that input, and stays within the limits."""
    x, u, values = dynamics.sx_in()
    seconds = STAGE_RADIANS / scales.pace
    offset = ca.SX.sym("offset", x.numel())
    stepping = scales.stepping(seconds, STABLE / 2)
    later = model.casadi_step(lambda each: dynamics(each, u, values) + offset, x, seconds, stepping)
    # A wrong comparison is false, so a run that diverges neither slows nor stays within.
    speed = ca.norm_2((later - x) / scales.size[: x.numel()]) / STAGE_RADIANS
    is_within = ca.mmin(ca.vertcat(speed < np.inf, quantities.excess_at(quantities.lifted(later)) < LIMIT_SLACK))
    stage = dense_function("unpowered", [x, u, offset, values], [later, speed, is_within])
    state, inputs, load, values = given = stage.mx_in()
    states, speeds, are_within = stage.mapaccum(QUARTER_STAGES)(state, inputs, load, repeated(values, QUARTER_STAGES))
    quarter = ca.Function("quarter", given, [states[:, -1], ca.mmax(speeds), ca.mmin(are_within)])
    _, peaks, are_within = quarter.mapaccum(4)(state, inputs, load, repeated(values, 4))
    is_slowing = peaks[3] < ca.fmax(SLOWING * peaks[1], AT_REST)
    return ca.Function("comes_to_rest", given, [ca.mmin(are_within) * is_slowing])
