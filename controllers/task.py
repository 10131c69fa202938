"""The optimal control problem, in CasADi: one stage's motion and cost, and the cost of where a plan ends.

A plan's state is the model's state, then the previous value of each input that has a rate cost. All that may
change while a controller runs enters as data, so a new target rebuilds nothing.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import casadi as ca
import numpy as np

from eqlctl.arrays import Array
from eqlctl.controllers.algebra import clamp, convexified, wrapped
from eqlctl.controllers.scales import FAR, Scales
from eqlctl.errors import EqlctlError, listing, require_known
from eqlctl.model.buffered import dense_function
from eqlctl.model.model import Model

Cost = Callable[[Mapping[str, Any]], Any]

STAGE_ANGLE = 0.22  # radians of the fastest motion in one stage
INPUT_WEIGHT = 0.1
FAR_WEIGHT = 5.0  # the LQR understates the cost of ending far round the circle, where inputs saturate
LIMIT_MARGIN = 0.03  # of a state's size, or of the room it has: its penalty begins this far inside a limit
LIMIT_WEIGHT = 3.0  # the cost of a stage that is on the limit itself


class _Names(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        raise EqlctlError(f"the cost uses {name!r}, but the model has only {listing(self)}")


class Task:
    """Attributes:
    stride: control steps per stage.
    advance: (state, input, data) → the next stage's state.
    stage_cost: (state, input, data) → cost.
    expansion: (state, input, data) → the cost's gradient, and its Hessian made convex.

    `data` is a stage's share of a whole stage, then its reference for states and inputs, their weights, an
    offset on each rate, and the parameters that are no numbers in these functions.
    """

    def __init__(
        self,
        model: Model,
        scales: Scales,
        cost: Cost | None,
        rate_weights: Mapping[str, float],
        rest: Array,
        parameters: Sequence[str],
    ) -> None:
        require_known(rate_weights, model.inputs, "input in rate_weights")
        self.model, self.scales = model, scales
        self.states, self.inputs = len(model.states), len(model.inputs)
        self.remembered = [model.inputs.index(name) for name in rate_weights]
        self.size = self.states + len(self.remembered)
        self.low, self.high = scales.low[self.states :], scales.high[self.states :]
        self.is_angle = np.isin(model.signals.variables, model.angles)
        self.dynamics, self.parameters = model.casadi_over(parameters), len(parameters)
        self.ideal_stride = max(1, round(STAGE_ANGLE / scales.pace / model.dt))
        is_coarse_map = model.stepping.rule != "rk4" and model.stepping.substeps * self.ideal_stride <= 2
        self.stride = 1 if is_coarse_map else self.ideal_stride
        self.seconds = self.stride * model.dt
        stepping = model.stepping if is_coarse_map else scales.stepping(self.seconds)
        input_sizes = scales.size[self.states :]
        self.sizes = np.concatenate([scales.size[: self.states], input_sizes[self.remembered], input_sizes])

        z, u, data = self.symbols
        share, reference, weights, offset, values = self.unpack(data)
        x, point = z[: self.states], ca.vertcat(z[: self.states], u)
        after = model.casadi_step(
            lambda state: self.dynamics(state, u, values) + offset, x, share * self.seconds, stepping
        )
        self.advance = ca.Function("advance", [z, u, data], [ca.vertcat(after, *(u[i] for i in self.remembered))])

        self.cost: Cost | None = None  # the user's, in a form that can be pickled
        if cost is None:
            running, self.unit = ca.dot(weights, self._squares(point - reference)), 1.0
        else:
            running, self.unit = self._users_cost(cost, point, rest)
        change = sum(
            weight * (u[column] - z[self.states + place]) ** 2
            for place, (column, weight) in enumerate(zip(self.remembered, rate_weights.values()))
        )
        total = share * (running + self.penalty(x, reference)) + change / self.unit
        self.stage_cost = dense_function("stage_cost", [z, u, data], [total])
        self.expansion = ca.Function("expansion", [z, u, data], self.expand(total, ca.vertcat(z, u)))

    @property
    def symbols(self) -> tuple[ca.SX, ca.SX, ca.SX]:
        """New symbols for a plan's state, an input and a stage's data."""
        data = 1 + 2 * (self.states + self.inputs) + self.states + self.parameters
        return ca.SX.sym("z", self.size), ca.SX.sym("u", self.inputs), ca.SX.sym("data", data)

    def unpack(self, data: ca.SX) -> list[ca.SX]:
        """share, reference, weights, offset, parameters"""
        variables = self.states + self.inputs
        return ca.vertsplit(data, np.cumsum([0, 1, variables, variables, self.states, self.parameters]).tolist())

    def expand(self, cost: ca.SX, point: ca.SX) -> list[ca.SX]:
        hessian, gradient = ca.hessian(cost, point)
        scale = ca.diag(self.sizes[: point.numel()])
        unscale = ca.diag(1 / self.sizes[: point.numel()])
        return [gradient, unscale @ convexified(scale @ hessian @ scale) @ unscale]

    def miss(self, z: ca.SX, reference: ca.SX, turn: Callable[[ca.SX], ca.SX] = wrapped) -> ca.SX:
        """A plan's state minus the reference, with `turn` applied to each angle."""
        gaps = ca.vertsplit(
            z - ca.vertcat(reference[: self.states], *(reference[self.states + i] for i in self.remembered))
        )
        return ca.vertcat(*(turn(gap) if i < self.states and self.is_angle[i] else gap for i, gap in enumerate(gaps)))

    def final_cost(self, z: ca.SX, reference: ca.SX, value: ca.SX) -> tuple[ca.SX, ca.SX]:
        """The LQR cost-to-go, made periodic in the angles, and its Gauss–Newton Hessian."""
        miss = self.miss(z, reference, ca.sin)
        slopes = ca.jacobian(miss, z)
        cost, hessian = (ca.bilin(value, miss, miss) + self.penalty(z, reference), 2 * slopes.T @ value @ slopes)
        for angle in np.flatnonzero(self.is_angle).tolist():
            gap = z[angle] - reference[angle]
            cost += FAR_WEIGHT * value[angle, angle] * (1 - ca.cos(gap)) ** 2
            hessian[angle, angle] += 2 * FAR_WEIGHT * value[angle, angle] * ca.sin(gap) ** 2
        return cost, hessian + ca.hessian(self.penalty(z, reference), z)[0]

    def overshoots(self, z: ca.SX, reference: ca.SX) -> ca.SX:
        """How far each limited state is into its margin: 1 on the limit itself."""
        scales, depths = self.scales, [ca.SX(0)]
        for state in range(self.states):
            value, low, high = z[state], scales.low[state], scales.high[state]
            if self.is_angle[state] and np.isfinite(high - low):
                value = reference[state] + wrapped(value - reference[state])
            for side, limit in ((1, high), (-1, low)):
                if np.isfinite(limit):
                    room = abs(limit - scales.middle[state]) or np.inf
                    margin = LIMIT_MARGIN * min(scales.size[state], room, (high - low) / 2)
                    begins = clamp(side * reference[state], side * limit - margin, side * limit)
                    depths.append(ca.fmax(side * value - begins, 0) / margin)
        return ca.vertcat(*depths)

    def penalty(self, z: ca.SX, reference: ca.SX) -> ca.SX:
        return LIMIT_WEIGHT * ca.sumsqr(self.overshoots(z, reference))

    def bounded(self, z: ca.SX, anchor: ca.SX) -> ca.SX:
        """Keeps a runaway prediction finite, and so comparable."""
        reach = FAR * self.sizes[: self.size]
        return clamp(z, anchor - reach, anchor + reach)

    def _squares(self, gaps: ca.SX) -> ca.SX:
        """For an angle, a smooth periodic stand-in for the square that equals it near 0 and at ±π."""
        squares = []
        for gap, is_angle in zip(ca.vertsplit(gaps), self.is_angle):
            chord = 2 - 2 * ca.cos(gap)
            squares.append(chord + (np.pi**2 - 4) / 16 * chord**2 if is_angle else gap**2)
        return ca.vertcat(*squares)

    def _users_cost(self, cost: Cost, point: ca.SX, rest: Array) -> tuple[ca.SX, float]:
        """The user's cost, zero at the target and divided by a unit that makes it as large as the default."""
        symbol = ca.SX.sym("v", point.numel())
        try:
            expression = ca.SX(cost(_Names(zip(self.model.signals.variables, ca.vertsplit(symbol)))))
        except (RuntimeError, NotImplementedError, TypeError) as error:
            raise EqlctlError(
                f"the cost must be built with casadi's functions, without `if` or `max`: {error}"
            ) from error
        if not expression.is_scalar():
            raise EqlctlError(f"the cost must be one number, not shape {expression.shape}")
        function = ca.Function("cost", [symbol], [expression])
        self.cost = partial(_by_name, function)
        around = rest + self.scales.size * np.random.default_rng(0).uniform(-1, 1, (64, len(rest)))
        base = float(function(rest))
        unit = float(np.nanmean(np.abs(np.append(function(around.T).full() - base, 0))))
        if not (np.isfinite(base) and 0 < unit < np.inf):
            raise EqlctlError("the cost is constant or not finite near the target; use casadi.sin, not math.sin")
        return (function(point) - base) / unit, unit


def _by_name(function: ca.Function, variables: Mapping[str, Any]) -> Any:
    return function(ca.vertcat(*variables.values()))
