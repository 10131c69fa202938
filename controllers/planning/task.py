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
from eqlctl.controllers.problem.outputs import Named, Rule, traced
from eqlctl.controllers.problem.quantities import Quantities
from eqlctl.controllers.problem.scales import QUICK, Scales
from eqlctl.controllers.symbolic.algebra import aligned, convexified, wrapped
from eqlctl.controllers.symbolic.layout import Layout
from eqlctl.controllers.symbolic.linearisation import (
    Motion,
    differentiated_motion,
    implicit_dynamics,
    midpoint_motion,
    steep_inputs,
)
from eqlctl.data.rotations import normalised
from eqlctl.errors import EqlctlError, require_known
from eqlctl.model.model import Model
from eqlctl.model.stepping import Stepping

STAGE_ANGLE = 0.22  # radians of the fastest motion in one stage
COST_STAGES = 40  # over whose times the size of a user's cost is measured
FAR_WEIGHT = 5.0  # the LQR understates the cost of ending far round the circle, where inputs saturate


class Task:
    """Attributes:
    stride: control steps per stage.
    is_felt: (states,) whether any rate depends on each. is_quick: whether it is limited and settles within a stage.
    stage: the layout of a stage's `data`. `share` is the part of a whole stage that is left of it, `offset` is added to
        each rate, `deviation` is the estimate's error, and `values` are the `parameters` and then the `disturbances`.
        `wander` is as in `Forecast`, and the rest as in `limits`.
    advance: (state, input, data) → the next stage's state.
    running_cost: (state, input, data) → the cost, without that of the limits.
    cost: the user's, in a form that can be pickled. reads_time: whether it does.
    """

    def __init__(
        self,
        model: Model,
        scales: Scales,
        quantities: Quantities,
        cost: Rule | None,
        rate_weights: Mapping[str, float],
        rest: Array,
        parameters: Sequence[str],
        disturbances: Sequence[str],
    ) -> None:
        require_known(rate_weights, model.inputs, "input in rate_weights")
        self.model, self.scales, self.quantities = model, scales, quantities
        self.states, self.inputs, self.limits = len(model.states), len(model.inputs), len(quantities.limited)
        self.remembered = [model.inputs.index(name) for name in rate_weights]
        self.size = self.states + len(self.remembered)
        self.low, self.high = scales.low[self.states :], scales.high[self.states :]
        self.parameters, self.disturbances, named = parameters, disturbances, [*parameters, *disturbances]
        self.dynamics = model.casadi_over(named)
        self.is_felt = np.array(ca.which_depends(self.dynamics(*(given := self.dynamics.sx_in())), given[0], 1, False))
        self.ideal_stride = max(1, round(STAGE_ANGLE / scales.pace / model.dt))
        is_coarse_map = model.stepping.rule != "rk4" and model.stepping.substeps * self.ideal_stride <= 2
        self.stride = 1 if is_coarse_map else self.ideal_stride
        self.seconds = self.stride * model.dt
        self.is_quick = quantities.quick_within(self.seconds)
        own = model.stepping.substeps * self.stride * int(self.is_quick.any())
        stepping = model.stepping if is_coarse_map else scales.stepping(self.seconds, own=own)
        self._steep = steep_inputs(model)
        is_smooth = (
            stepping == Stepping() and self.seconds * scales.stiffness <= QUICK and not (model.bounds or self._steep)
        )
        self._implicit = implicit_dynamics(model, named) if is_smooth else None
        input_sizes = scales.size[self.states :]
        self.sizes = np.concatenate([scales.size[: self.states], input_sizes[self.remembered], input_sizes])
        count = len(quantities.names)
        self.stage = Layout(
            share=1,
            time=1,
            reference=count,
            weights=count,
            offset=self.states,
            values=len(named),
            deviation=self.states,
            wander=len(disturbances),
            stiffness=1,
            multipliers=self.limits,
            widths=self.limits,
        )

        z, u, data = self.symbols
        stage, x = self.stage.split(data), z[: self.states]
        after = model.casadi_step(lambda each: self.rate(each, u, data), x, stage.share * self.seconds, stepping)
        self.advance = ca.Function("advance", [z, u, data], [ca.vertcat(after, u[self.remembered, 0])])

        self.cost: Rule | None = None
        if cost is None:
            gaps = self.aligned(quantities.of(x, u), stage.reference) - stage.reference
            running, unit = ca.dot(stage.weights, self._squares(gaps)), 1.0
        else:
            running, unit = self._users_cost(cost, x, u, data, rest)
        self.reads_time = bool(ca.depends_on(running, stage.time))
        changes = ca.dot(ca.DM(list(rate_weights.values())), (u[self.remembered, 0] - z[self.states :, 0]) ** 2)
        self.running_cost = ca.Function("running_cost", [z, u, data], [stage.share * running + changes / unit])

    @property
    def symbols(self) -> tuple[ca.SX, ca.SX, ca.SX]:
        """New symbols for a plan's state, an input and a stage's data."""
        return ca.SX.sym("z", self.size), ca.SX.sym("u", self.inputs), ca.SX.sym("data", self.stage.size)

    def rate(self, x: ca.SX, u: ca.SX, data: ca.SX) -> ca.SX:
        stage = self.stage.split(data)
        # The filter puts no offset on a position.
        return self.dynamics(x, u, stage.values) + stage.offset * ca.sparsify(ca.DM(1 - self.model.is_position))

    def motion(self, z: ca.SX, u: ca.SX, data: ca.SX, after: ca.SX) -> Motion:
        """With quick decays, bounds, steep inputs or a simulator's map, no smooth flow stands for the step itself."""
        stage, x = self.stage.split(data), z[: self.states]
        if self._implicit is None:
            step = self.advance(z, u, data)[: self.states]
            return differentiated_motion(step, x, u, self._steep, self.low, self.high).remembering(self.remembered)
        travel, seconds = after[: self.states] - x, stage.share * self.seconds
        middle, rate = x + travel / 2, travel / seconds - stage.offset
        motion = midpoint_motion(self.model, self._implicit, middle, rate, u, stage.values, seconds)
        return motion.remembering(self.remembered)

    def expansion(self, z: ca.SX, u: ca.SX, data: ca.SX) -> tuple[ca.SX, ca.SX]:
        """The running cost's gradient in (z, u), and a convex Hessian: Gauss–Newton's for the weighted distances."""
        point, stage, cost = ca.vertcat(z, u), self.stage.split(data), self.running_cost(z, u, data)
        others = ca.substitute(cost, stage.weights, ca.SX.zeros(stage.weights.numel()))
        hessian = convexified(ca.hessian(others, point)[0], self.sizes)
        if self.cost is None:
            slopes = ca.jacobian(self.quantities.of(z[: self.states], u), point)
            hessian += slopes.T @ ca.diag(2 * stage.share * stage.weights) @ slopes
        return ca.gradient(cost, point), hessian

    def at_rest(self, reference: Any) -> tuple[Any, Any]:
        """The plan's state and the input that a reference holds."""
        inputs = reference[self.states : self.states + self.inputs]
        return ca.vertcat(reference[: self.states], inputs[self.remembered, 0]), inputs

    def aligned(self, states: Any, others: Any) -> Any:
        return aligned(states, others, self.model.signals.rotation_columns)

    def miss(self, z: ca.SX, reference: ca.SX, turn: Callable[[ca.SX], ca.SX] = wrapped) -> ca.SX:
        """A plan's state minus the reference, with `turn` applied to each periodic one."""
        gaps, is_periodic = (
            ca.vertsplit(self.aligned(z, reference) - self.at_rest(reference)[0]),
            self.quantities.is_periodic,
        )
        return ca.vertcat(*(turn(gap) if i < self.states and is_periodic[i] else gap for i, gap in enumerate(gaps)))

    def final_cost(self, z: ca.SX, reference: ca.SX, value: ca.SX) -> tuple[ca.SX, ca.SX]:
        """The LQR cost-to-go, made periodic in the angles, and its Gauss–Newton Hessian."""
        miss = self.miss(z, reference, ca.sin)
        slopes = ca.jacobian(miss, z)
        cost, hessian = ca.bilin(value, miss, miss), 2 * slopes.T @ value @ slopes
        for angle in np.flatnonzero(self.quantities.is_periodic).tolist():
            gap = z[angle] - reference[angle]
            cost += FAR_WEIGHT * value[angle, angle] * (1 - ca.cos(gap)) ** 2
            hessian[angle, angle] += 2 * FAR_WEIGHT * value[angle, angle] * ca.sin(gap) ** 2
        return cost, hessian

    def _squares(self, gaps: ca.SX) -> ca.SX:
        """For an angle, a smooth periodic stand-in for the square that equals it near 0 and at ±π."""
        squares = []
        for gap, is_periodic in zip(ca.vertsplit(gaps), self.quantities.is_periodic):
            versine = 1 - ca.cos(gap)
            squares.append(versine * (2 + (np.pi**2 - 4) / 4 * versine) if is_periodic else gap**2)
        return ca.vertcat(*squares)

    def _users_cost(self, cost: Rule, x: ca.SX, u: ca.SX, data: ca.SX, rest: Array) -> tuple[ca.SX, float]:
        """The user's cost, zero at the first target and divided by a unit that makes it as large as the default."""
        names, quantities, stage = self.quantities.names, self.quantities, self.stage.split(data)
        symbols = ca.SX.sym("v", len(names) + len(self.disturbances)), ca.SX.sym("t"), ca.SX.sym("target", len(names))
        given = Named("the cost", [*names, *self.disturbances], symbols[0])
        given.time, given.target = symbols[1], Named("the cost's target", names, symbols[2])
        function = ca.Function("cost", symbols, [traced(cost, given, "the cost")])
        self.cost = partial(_by_name, function)

        usual = ca.DM([self.model.parameters[name] for name in self.disturbances])
        at_first = ca.Function("first", [x, u], [ca.vertcat(quantities.of(x, u), usual)])
        around = rest + self.scales.size * np.random.default_rng(0).uniform(-1, 1, (64, len(rest)))
        around = normalised(np.vstack([rest, around]), self.model.signals.rotation_columns)
        points = at_first(*np.split(around.T, [self.states]))
        times, first = np.linspace(0, COST_STAGES * self.seconds, points.size2())[None], points[: len(names), 0]
        costs, bases = (function(each, times, first).full().ravel() for each in (points, points[:, 0]))
        base, unit = bases[0], float(np.nanmean(np.abs(np.append(costs - bases, 0))))
        if not (np.isfinite(base) and 0 < unit < np.inf):
            raise EqlctlError("the cost is constant or not finite near the target; use casadi.sin, not math.sin")
        values = ca.vertcat(quantities.of(x, u), stage.values[len(self.parameters) :, 0])
        return (function(values, stage.time, stage.reference) - base) / unit, unit


def _by_name(function: ca.Function, given: Named) -> Any:
    return function(ca.vertcat(*given.values()), given.time, ca.vertcat(*given.target.values()))
