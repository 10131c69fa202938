"""Model predictive control on a `Model`, with nothing to tune."""

from collections.abc import Mapping, Sequence
from numbers import Real
from time import perf_counter
from types import MappingProxyType
from typing import Any, Literal

import numpy as np

from eqlctl.arrays import Array
from eqlctl.controllers.episode import Step, status_of
from eqlctl.controllers.estimating.adaptation import adaptation_of
from eqlctl.controllers.estimating.estimator import Estimator
from eqlctl.controllers.planning.aim import Aiming
from eqlctl.controllers.planning.goal import Goal
from eqlctl.controllers.planning.ipopt import Ipopt
from eqlctl.controllers.planning.plan import Plan, Planner, Situation
from eqlctl.controllers.planning.realtime import Solver
from eqlctl.controllers.planning.stages import Stages
from eqlctl.controllers.planning.task import Task
from eqlctl.controllers.problem.actuators import Actuators
from eqlctl.controllers.problem.courses import Target, courses, speeds_of
from eqlctl.controllers.problem.disturbances import Forecaster, commanded, plausible
from eqlctl.controllers.problem.outputs import Outputs, Rule
from eqlctl.controllers.problem.poles import require_no_poles
from eqlctl.controllers.problem.quantities import Quantities
from eqlctl.controllers.problem.scales import scales_of
from eqlctl.controllers.problem.trust import require_radians, require_trusted, warn_of_extrapolation
from eqlctl.controllers.symbolic.compiling import compile_in_place
from eqlctl.data.limits import Limits, checked_limits
from eqlctl.data.signals import Sensors, as_names, float32_bounds
from eqlctl.errors import EqlctlError, require_known, require_positive
from eqlctl.model.model import Model

HORIZONS = (40, 60, 90, 135, 200)  # stages
MAX_STAGES = 1000
UNSETTLED = 0.05  # an iteration that saves more of the cost than this is followed by another
SEARCH_OPERATIONS_PER_SECOND = 5e7  # about a fifth of one core's time, while a new plan is needed


class MPC:
    """A policy: call it with an observation, once a step, and it gives a finite action within bounds.

    It minimises the squared distance from the target, periodic in the angles, with a cost on the inputs and
    the LQR's cost-to-go at the end, within the limits. Weights and horizon come from the model.

    Args:
        target: state or output → a number, a sequence with a value for each step, or a function of the seconds
            since `reset`. The rate of a targeted position follows from it.
        limits: name → (low, high); None leaves a side open. On inputs they replace the range that a log covered.
        outputs: name → a function of a mapping from the states' names to CasADi symbols.
        cost: replaces the stage cost. It takes such a mapping of the states, inputs, outputs and disturbances, which
            also has the attributes `time` and `target`.
        horizon: seconds. By default the shortest over which a plan arrives.
        weights: name → weight of its squared distance, in its own units. An angle's default is 1.
        rate_weights: input name → weight of its squared change from one stage to the next.
        observes: names each observation entry, where that differs from the trials. Missing states are estimated.
        delay: seconds by which actions act late, where that differs from `model.delay`.
        solver: "ipopt" solves each step to convergence, at many times the cost.
        adapt: track the model's parameters while running, or only those that are named.
        compile: run the step as machine code. It needs a C compiler: `cc`, or the one that `CC` names.

    Attributes:
        last: the `Step` that the last call made, with its status and its plan.

    Examples:
        >>> policy = eqlctl.MPC(pendulum, target={"theta": 0})
        >>> policy([0.1, 0.0]).shape, policy.last.status
        ((1,), 'ok')
    """

    def __init__(
        self,
        model: Model,
        *,
        target: Target,
        limits: Limits | None = None,
        outputs: Mapping[str, Rule] | None = None,
        cost: Rule | None = None,
        horizon: float | None = None,
        weights: Mapping[str, float] | None = None,
        rate_weights: Mapping[str, float] | None = None,
        observes: Sequence[str | None] | None = None,
        delay: float | None = None,
        solver: Literal["realtime", "ipopt"] = "realtime",
        adapt: bool | Sequence[str] = False,
        compile: bool = False,
    ) -> None:
        require_known([solver], ["realtime", "ipopt"], "solver")
        if cost and weights:
            raise EqlctlError("give cost or weights, not both: a cost replaces the weighted distance")
        for name, weight in [*(weights or {}).items(), *(rate_weights or {}).items()]:
            if not (isinstance(weight, Real) and 0 <= float(weight) < np.inf):
                raise EqlctlError(f"the weight of {name!r} must be zero or a positive number, not {weight!r}")
        require_trusted(model)
        self._model, plain, self.outputs = model, commanded(model), Outputs(model, outputs)
        self._options: dict[str, Any] = {"limits": limits, "horizon": horizon, "weights": weights, "adapt": adapt}
        self._options |= {"rate_weights": rate_weights, "observes": observes, "delay": delay, "solver": solver}
        self._options |= {"outputs": self.outputs.rules, "compile": compile}
        self._signals, self.actuators = plain.signals, Actuators(plain)
        ends = checked_limits({} if limits is None else limits, plain.signals.variables + self.outputs.names)
        found = courses(plain, self.outputs.names, target)
        wanted, speeds = {name: course(0.0) for name, course in found.items()}, speeds_of(plain, found)
        require_radians(model, "limit", ends)
        own_ends = {name: pair for name, pair in ends.items() if name not in self.outputs.names}
        scales = scales_of(self.actuators.model, own_ends, wanted, speeds)
        point = np.array([wanted.get(name, value) for name, value in zip(plain.signals.variables, scales.middle)])
        require_no_poles(plain, scales, point)
        self._adaptation = adaptation = adaptation_of(plain, scales, point, adapt, model.disturbances)
        narrowed = self.actuators.narrowed(scales)
        quantities = Quantities(plain, narrowed, self.outputs, ends, wanted)
        self.sizes = dict(zip(quantities.names, quantities.size.tolist()))
        self.task = task = Task(
            self.actuators.model,
            narrowed,
            quantities,
            cost,
            rate_weights or {},
            point,
            adaptation.names,
            model.disturbances,
        )
        self.bounds = float32_bounds(scales.low[task.states :], scales.high[task.states :])
        sensors = model.signals.sensors if observes is None else Sensors(as_names(observes), model.disturbances)
        delay = max(0.0, model.delay) if delay is None else delay
        self.estimator = Estimator(plain, scales, sensors, delay, adaptation, plausible(model), quantities)
        self.aiming = Aiming(task)
        self.stages = Stages(task, self.aiming.layout)
        self.solver = Solver(self.stages)
        self._planner = Planner(self.solver, _horizons(task, horizon), not compile)
        self._ipopt = Ipopt(self.stages) if solver == "ipopt" else None
        self._search_budget = SEARCH_OPERATIONS_PER_SECOND * min(model.dt, 0.05) / self.solver.operations
        self.goal = Goal(self.stages, self.aiming, weights or {}, self._planner.horizons)
        self._forecaster = Forecaster(model, sensors, delay, task.stride, len(self.goal.course))
        self._situation = Situation(np.zeros(self.stages.now.size), self.goal.aim, self.goal.course)
        self._point, self._steps = point, 0
        self.target = target
        limited = {name: (low, high) for name, low, high in zip(plain.inputs, *self.bounds) if name in ends}
        warn_of_extrapolation(model, "limit", limited)
        self.reset()
        self._compile()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._compile()

    def _compile(self) -> None:
        if self._options["compile"]:
            compile_in_place([self.estimator.buffered, *self._planner.buffers, *self.goal.buffers])

    @property
    def model(self) -> Model:
        """With the parameters as they are tracked now. Assign one on the same signals to go on with that."""
        values = zip(self._adaptation.names, self.estimator.parameters.tolist())
        changed = {name: value for name, value in values if value != self._model.parameters[name]}
        return self._model.with_parameters(**changed) if changed else self._model

    @model.setter
    def model(self, model: Model) -> None:
        old, adaptation = self._model, self._adaptation
        if not isinstance(model, Model) or _interface(model) != _interface(old):
            raise EqlctlError("the new model must have the same states, inputs, sensors and step; or build a new MPC")
        if adaptation.fits(old, model):
            require_trusted(model)
            require_no_poles(commanded(model), self.task.scales, self._point)
            self.estimator.restart_from(adaptation.values_in(model))
            self._model, self._is_aimed = model, False
            return
        new = MPC(model, target=self.goal.target, cost=self.task.cost, **self._options)
        new.estimator.take_over(self.estimator)
        new._steps, new.last = self._steps, self.last
        if self._plan and (self.task.stride, self._planner.horizons) == (new.task.stride, new._planner.horizons):
            new._plan, new._phase = new._planner.adopted(self._plan), self._phase
        vars(self).update(vars(new))

    @property
    def target(self) -> Target:
        """Assign a new mapping to change it; nothing is rebuilt."""
        return MappingProxyType(self.goal.target)

    @target.setter
    def target(self, target: Target) -> None:
        times = self._steps * self._model.dt + self.task.seconds * np.arange(self._planner.horizons[-1])
        courses(self.task.model, self.outputs.names, target)  # refuses what is no target
        ahead: dict[str, Any] = {
            name: list(map(course, times.tolist())) if callable(course) else course for name, course in target.items()
        }
        require_radians(self._model, "target", ahead)
        warn_of_extrapolation(self._model, "target", ahead)  # first, since the user may have made it an error
        self.goal.set(target, self._steps * self._model.dt)
        self._is_aimed = False

    def reset(self) -> None:
        """Forget the estimate and the plan, as at the start of an episode."""
        self.estimator.reset()
        self._plan: Plan | None = None
        self._steps = self._phase = 0
        self._is_aimed = False
        self.last: Step | None = None

    def __call__(self, observation: Any, disturbances: Target | None = None) -> Any:
        """The action for this step.

        Args:
            disturbances: name → its value now, a forecast with a value for each step from this one on, or a function
                of the seconds since `reset`. One that the observation holds may be left out.
        """
        began, estimator, task = perf_counter(), self.estimator, self.task
        shift = self._phase == task.stride
        phase = 0 if shift else self._phase
        entries = estimator.entries_of(observation)
        if task.disturbances or disturbances is not None:
            forecast = self._forecaster(entries, disturbances, self._steps, phase, estimator.disturbances)
            estimator.update(entries, forecast.readings)
            self.goal.expect(forecast.means, forecast.wander)
            estimator.alarms["bad_observation"] = estimator.alarms["bad_observation"] or forecast.is_unsure
        else:
            estimator.update(entries)
        applies = estimator.alarms
        if estimator.is_blind:  # nothing is known, so do as little as possible
            states, inputs, iterations = estimator.state[None], task.scales.neutral[None], 0
            self._is_aimed = False
        else:
            self._describe(estimator.belief, phase, shift)
            plan, iterations = self._replan(shift)
            self._plan, self._phase = plan, phase + 1
            applies["not_converged"] = self._ipopt and not self._ipopt.polish(plan, self._situation)
            applies["diverged"], applies["replanning"] = plan.diverges, not (plan.arrives and plan.keeps_limits)
            has_failed = self._planner.is_exhausted and not plan.arrives
            applies["unreachable"] = has_failed or not self.goal.can_follow(self._steps * self._model.dt)
            states, inputs = plan.states, plan.inputs
        self._steps += 1
        inputs = self.actuators.commands_for(inputs)
        action = self._signals.action(inputs[0], self.bounds)
        estimator.last_input = self._signals.inputs_of(action)
        planned = states[:, : task.states].copy(), inputs
        self.last = Step(status_of(applies), *planned, perf_counter() - began, iterations)
        return action

    def first_plan(self, state: Array) -> Plan:
        """The plan that a first call would make from `state`, under the usual disturbances. This resets the policy."""
        self.reset()
        belief = np.zeros(self.estimator.layout.size)
        belief[self.estimator.layout.spans["state"]] = state
        self.goal.expect([self.task.model.parameters[name] for name in self.task.disturbances], 0)
        self._describe(belief, 0, False)
        self._is_aimed = False
        return self._planner.first_plan(self._situation)

    def _describe(self, belief: Array, phase: int, shift: bool) -> None:
        """Stages keep their places in time, so the first one shrinks and a converged plan stays converged."""
        task, estimator, now, spans = self.task, self.estimator, self._situation.now, self.stages.now.spans
        time, believed = (self._steps - phase) * self._model.dt, spans["belief"]
        now[spans["share"].start], now[spans["time"].start] = 1 - phase / task.stride, time
        now[believed] = belief[: 3 * task.states]
        if task.remembered:
            now[spans["last_input"]] = self.actuators.effect_of(estimator.last_input)
        if task.parameters:
            now[spans["parameters"]] = estimator.parameters
        if self._is_aimed:
            stages = self._plan.stages if self._plan else 0
            self.goal.follow(time, shift, estimator.parameters, stages)
        else:
            self.goal.begin(time, belief[: task.states], estimator.parameters)
            self._planner.restart()
            self._is_aimed = True

    def _replan(self, shift: bool) -> tuple[Plan, int]:
        plan, planner, situation = self._plan, self._planner, self._situation
        if plan is None:
            plan = planner.first_plan(situation)
            iterations = plan.iterations
        else:
            plan.improve(situation, shift)
            iterations = 1 + (plan.saved >= UNSETTLED)
            if iterations > 1:
                plan.improve(situation)
            if plan.arrives:
                plan = planner.settle(plan, situation, shift)
            elif self.goal.is_holdable:
                plan = planner.challenge(plan, situation, shift, self._search_budget)
        return plan, iterations


def _horizons(task: Task, seconds: float | None) -> list[int]:
    if seconds is None:
        return [stages * task.ideal_stride // task.stride for stages in HORIZONS]
    require_positive(horizon=seconds)
    if seconds > MAX_STAGES * task.seconds:
        raise EqlctlError(
            f"a horizon of {seconds:g} s is beyond the limit of {MAX_STAGES} stages of {task.seconds:g} s"
        )
    return [max(2, round(seconds / task.seconds))]


def _interface(model: Model) -> tuple[Any, ...]:
    signals = model.signals
    return (
        model.states,
        model.inputs,
        model.angles,
        model.disturbances,
        signals.sensors.observes,
        signals.action_values,
        round(model.dt, 9),
    )
