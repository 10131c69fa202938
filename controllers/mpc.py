"""Model predictive control on a `Model`, with nothing to tune."""

from collections.abc import Mapping, Sequence
from numbers import Real
from time import perf_counter
from types import MappingProxyType
from typing import Any, Literal

import numpy as np

from eqlctl.arrays import Array
from eqlctl.controllers.actuators import Actuators
from eqlctl.controllers.adaptation import adaptation_of
from eqlctl.controllers.episode import Status, Step, status_of
from eqlctl.controllers.estimator import Estimator
from eqlctl.controllers.goal import Goal, Target, courses
from eqlctl.controllers.ipopt import Ipopt
from eqlctl.controllers.plan import Plan, Planner, Situation
from eqlctl.controllers.poles import require_no_poles
from eqlctl.controllers.realtime import Kernels
from eqlctl.controllers.scales import scales_of
from eqlctl.controllers.task import Cost, Task
from eqlctl.controllers.trust import require_trusted, warn_of_extrapolation
from eqlctl.data.limits import Limits
from eqlctl.data.signals import Sensors, as_names, float32_bounds
from eqlctl.errors import EqlctlError, require_known, require_positive
from eqlctl.model.model import Model

HORIZONS = (40, 60, 90, 135, 200)  # stages
MAX_STAGES = 1000
UNSETTLED = 0.05  # an iteration that saves more of the cost than this is followed by another
MOST_ITERATIONS = 3
RENEWAL_STEPS, RENEWED_STAGES = 10, 2  # while parameters are tracked: between two LQRs, and references a step
SEARCH_STAGES_PER_SECOND = 30_000  # about a fifth of one core's time, while a new plan is needed


class MPC:
    """A policy: call it with an observation, once a step, and it gives a finite action within bounds.

    It minimises the squared distance from the target, periodic in the angles, with a cost on the inputs, a
    penalty near the limits and the LQR's cost-to-go at the end. Weights and horizon come from the model.

    Args:
        target: state name → a number, a sequence with a value for each step, or a function of the seconds since
            `reset`. The rate of a targeted position follows from it.
        limits: name → (low, high); None leaves a side open. Soft on states. Hard on inputs, where they replace
            the range that a log covered.
        cost: replaces the stage cost. It takes a mapping of state and input names to CasADi symbols.
        horizon: seconds. By default the shortest over which a plan arrives.
        weights: name → weight of its squared distance, in its own units. An angle's default is 1.
        rate_weights: input name → weight of its squared change from one stage to the next.
        observes: names each observation entry, where that differs from the trials. Missing states are estimated.
        delay: seconds by which actions act late, where that differs from `model.delay`.
        solver: "ipopt" solves each step to convergence, at many times the cost.
        adapt: track the model's parameters while running, or only those that are named.
    """

    def __init__(
        self,
        model: Model,
        *,
        target: Target,
        limits: Limits | None = None,
        cost: Cost | None = None,
        horizon: float | None = None,
        weights: Mapping[str, float] | None = None,
        rate_weights: Mapping[str, float] | None = None,
        observes: Sequence[str | None] | None = None,
        delay: float | None = None,
        solver: Literal["realtime", "ipopt"] = "realtime",
        adapt: bool | Sequence[str] = False,
    ) -> None:
        require_known([solver], ["realtime", "ipopt"], "solver")
        if cost and weights:
            raise EqlctlError("give cost or weights, not both: a cost replaces the weighted distance")
        for name, weight in [*(weights or {}).items(), *(rate_weights or {}).items()]:
            if not (isinstance(weight, Real) and 0 <= float(weight) < np.inf):
                raise EqlctlError(f"the weight of {name!r} must be zero or a positive number, not {weight!r}")
        require_trusted(model)
        self._options: dict[str, Any] = {"limits": limits, "horizon": horizon, "weights": weights, "adapt": adapt}
        self._options |= {"rate_weights": rate_weights, "observes": observes, "delay": delay, "solver": solver}
        wanted = {name: course(0.0) for name, course in courses(model, target).items()}
        self._model, self.actuators = model, Actuators(model)
        scales = scales_of(self.actuators.model, limits or {}, wanted)
        self.sizes = dict(zip(model.signals.variables, scales.size.tolist()))
        point = np.array([wanted.get(name, value) for name, value in zip(model.signals.variables, scales.middle)])
        require_no_poles(model, scales, point)
        self._adaptation = adaptation = adaptation_of(model, scales, point, adapt)
        self.task = task = Task(
            self.actuators.model, self.actuators.narrowed(scales), cost, rate_weights or {}, point, adaptation.names
        )
        self.bounds = float32_bounds(scales.low[task.states :], scales.high[task.states :])
        sensors = model.signals.sensors if observes is None else Sensors(as_names(observes))
        self.estimator = Estimator(
            model, scales, sensors, max(0.0, model.delay) if delay is None else delay, adaptation
        )
        self.kernels = Kernels(task)
        self._planner = Planner(self.kernels, _horizons(task, horizon))
        self._ipopt = Ipopt(task) if solver == "ipopt" else None
        self._search_budget = round(SEARCH_STAGES_PER_SECOND * min(model.dt, 0.05))
        self.goal = Goal(task, weights or {})
        self.goal.parameters[:] = self.estimator.parameters
        data = np.zeros((self._planner.horizons[-1] + 1, task.symbols[2].numel()))
        self._situation = Situation(np.zeros(task.size), data, np.zeros(0))
        self._steps = 0
        self.target = target
        limited = {name: (low, high) for name, low, high in zip(model.inputs, *self.bounds) if name in (limits or {})}
        warn_of_extrapolation(model, "limit", limited)
        self.reset()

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
            require_no_poles(model, self.task.scales, self.goal.rest)
            self.estimator.restart_from(adaptation.values_in(model))
            self._model, self.goal.parameters[:] = model, self.estimator.parameters
            self._aim(self.goal.target)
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
        self._aim(target)
        times = self._steps * self._model.dt + self.task.seconds * np.arange(self._planner.horizons[-1])
        ahead: dict[str, Any] = {
            name: list(map(course, times.tolist())) if callable(course) else course for name, course in target.items()
        }
        warn_of_extrapolation(self._model, "target", ahead)

    def _aim(self, target: Target) -> None:
        self.goal.aim(target, self._steps * self._model.dt)
        self._situation.lqr = self.goal.lqr
        self._references: Array | None = None
        self._planner.restart()

    def reset(self) -> None:
        """Forget the estimate and the plan, as at the start of an episode."""
        self.estimator.reset()
        self._plan: Plan | None = None
        self._steps = self._phase = 0
        self._aim(self.goal.target)
        self.last: Step | None = None

    def __call__(self, observation: Any) -> Any:
        began, estimator = perf_counter(), self.estimator
        estimator.update(observation)
        applies = estimator.alarms
        if estimator.is_blind:  # nothing is known, so do as little as possible
            states, inputs, iterations = estimator.start[None], self.task.scales.neutral[None], 0
            self._references = None
        else:
            shift = self._phase == self.task.stride
            self._phase *= not shift
            self._describe_stages(estimator.start, estimator.offsets, shift)
            self._plan, iterations = self._replan(shift)
            applies["not_converged"] = self._ipopt and not self._ipopt.polish(self._plan, self._situation)
            applies |= self._prospects(self._plan)
            states, inputs = self._plan.states, self._plan.inputs
            self._phase += 1
        self._steps += 1
        inputs = self.actuators.commands_for(inputs)
        action = self._model.signals.action(inputs[0], self.bounds)
        estimator.last_input = self._model.signals.inputs_of(action)
        planned = states[:, : self.task.states].copy(), inputs
        self.last = Step(status_of(applies), *planned, perf_counter() - began, iterations)
        return action

    def first_plan(self, state: Array) -> Plan:
        """The plan that a first call would make from `state`. This resets the controller."""
        self.reset()
        self._describe_stages(state, np.zeros(len(state)), shift=False)
        return self._planner.first_plan(self._situation)

    def _describe_stages(self, state: Array, offsets: Array, shift: bool) -> None:
        """Stages keep their places in time, so the first one shrinks and a converged plan stays converged."""
        task, goal, data = self.task, self.goal, self._situation.data
        count = task.states + task.inputs
        self._situation.start = np.append(state, self.actuators.effect_of(self.estimator.last_input)[task.remembered])
        if self._references is None or (shift and goal.is_moving):
            times = (self._steps - self._phase) * self._model.dt + task.seconds * np.arange(len(data))
            if self._references is None:
                self._references = goal.references(times)
                data[:, 0], data[:, 1 + count : 1 + 2 * count] = 1.0, goal.weights
            else:
                self._references = np.vstack([self._references[1:], goal.references(times[-1:])])
        if self._adaptation.tracked:
            self._follow_parameters(self._references)
        data[0, 0] = 1 - self._phase / task.stride
        np.add(self._references, offsets @ goal.rest_by_offset, out=data[:, 1 : 1 + count])
        data[:, 1 + 2 * count :] = np.append(offsets, goal.parameters)

    def _follow_parameters(self, references: Array) -> None:
        """The steady states and the LQR depend on them. Each step renews a few, in turn."""
        goal, stages = self.goal, self._plan.stages if self._plan else 0
        goal.parameters[:] = self.estimator.parameters
        if self._steps % RENEWAL_STEPS == 0:
            goal.regulate()
            self._situation.lqr = goal.lqr
        elif self._steps % RENEWAL_STEPS == 1 or not goal.is_moving:
            goal.settle()
        if goal.is_moving:
            rows = (RENEWED_STAGES * self._steps + np.arange(RENEWED_STAGES)) % (stages + 1)
            references[rows] = goal.references((self._steps - self._phase) * self._model.dt + self.task.seconds * rows)
        else:
            references[:] = goal.rest

    def _replan(self, shift: bool) -> tuple[Plan, int]:
        plan, planner, situation = self._plan, self._planner, self._situation
        if plan is None:
            plan = planner.first_plan(situation)
            iterations = plan.iterations
        else:
            for iterations in range(1, MOST_ITERATIONS + 1):
                plan.improve(situation, shift and iterations == 1)
                if plan.saved < UNSETTLED:
                    break
            if plan.arrives:
                plan = planner.settle(plan, situation, shift)
            elif self.goal.is_holdable:
                plan = planner.challenge(plan, situation, shift, self._search_budget)
        return plan, iterations

    def _prospects(self, plan: Plan) -> dict[Status, bool]:
        has_failed = self._planner.is_exhausted and not plan.arrives
        is_unreachable = has_failed or not self.goal.can_follow(self._steps * self._model.dt)
        return {"diverged": plan.diverges, "unreachable": is_unreachable, "replanning": not plan.arrives}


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
    return model.states, model.inputs, model.angles, signals.sensors.observes, signals.action_values, round(model.dt, 9)
