"""Model predictive control on a `Model`, with nothing to tune."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from time import perf_counter
from types import MappingProxyType
from typing import Any, Literal

import numpy as np

from eqlctl.arrays import Array
from eqlctl.controllers.estimating.adaptation import adaptation_of
from eqlctl.controllers.monitoring.fallback import OnFault
from eqlctl.controllers.monitoring.supervisor import Supervisor
from eqlctl.controllers.observer import Observer
from eqlctl.controllers.planning.aim import Aiming
from eqlctl.controllers.planning.goal import Goal
from eqlctl.controllers.planning.ipopt import Ipopt
from eqlctl.controllers.planning.plan import Plan, Planner, Situation
from eqlctl.controllers.planning.realtime import Solver
from eqlctl.controllers.planning.stages import Stages
from eqlctl.controllers.planning.task import Task
from eqlctl.controllers.problem import tilt, trust
from eqlctl.controllers.problem.actuators import Actuators
from eqlctl.controllers.problem.courses import Target, courses, speeds_of
from eqlctl.controllers.problem.disturbances import Forecaster, commanded, plausible
from eqlctl.controllers.problem.outputs import Outputs, Rule
from eqlctl.controllers.problem.poles import require_no_poles
from eqlctl.controllers.problem.quantities import Quantities
from eqlctl.controllers.problem.scales import scales_of
from eqlctl.controllers.status import STATUSES, Step
from eqlctl.controllers.step import ControlStep
from eqlctl.controllers.stepper import Report, Stepper
from eqlctl.controllers.symbolic.compiling import compile_in_place
from eqlctl.data.limits import Limits, checked_limits
from eqlctl.data.signals import Neutral, Sensors, as_names
from eqlctl.errors import EqlctlError, require_known, require_positive
from eqlctl.interrupts import interruptible
from eqlctl.model.model import Model

HORIZONS = (40, 60, 90, 135, 200)  # stages
MAX_STAGES = 1000
SEARCH_OPERATIONS_PER_SECOND = 5e7  # about a fifth of one core's time, while a new plan is needed


class MPC:
    """A policy: call it with an observation, once a step, and it gives a finite action within bounds.

    It minimises the squared distance from the target, periodic in the angles, with a cost on the inputs and
    the LQR's cost-to-go at the end, within the limits. Weights and horizon come from the model.

    Args:
        target: state or output → a number, a sequence with a value for each step, or a function of the seconds
            since `reset`. The rate of a targeted position follows from it.
        limits: name → (low, high); None leaves a side open. On inputs they replace the range that a log covered. A
            body that steers by tilting gets an output `tilt` of at most 40°, unless you target or limit its attitude.
        outputs: name → a function of a mapping from the states' names to CasADi symbols.
        cost: replaces the stage cost. It takes such a mapping of the states, inputs, outputs and disturbances, which
            also has the attributes `time` and `target`.
        horizon: seconds. By default the shortest over which a plan arrives.
        weights: name → weight of its squared distance, in its own units. An angle's default is 1.
        rate_weights: input name → weight of its squared change from one stage to the next.
        observes: names each observation entry, where that differs from the trials. Missing states are estimated.
        delay: seconds by which actions act late, where that differs from `model.delay`.
        neutral: input name → its safe value, or the name of the state for which it is a set-point. By default as in
            the trials, or else the value nearest to zero.
        on_fault: what to send once control is lost, until `reset`. "auto" is the neutral input, unless the machine
            would not come to rest within its limits under that. It is then the input that holds the target still, as
            "hold" always is. A mapping gives values by input name. With "continue" the controller never stops.
        solver: "ipopt" solves each step to convergence, at many times the cost.
        adapt: track the model's parameters while running, or only those that are named.
        compile: run the step as machine code. It needs a C compiler: `cc`, or the one that `CC` names.

    Attributes:
        last: the `Step` that the last call made, with its status, its plan, and whether it has `stopped`.

    Examples:
        >>> policy = eqlctl.MPC(pendulum, target={"theta": 0})
        >>> policy([0.1, 0.0]).shape, policy.last.status
        ((1,), 'ok')
    """

    @interruptible()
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
        neutral: Neutral | None = None,
        on_fault: OnFault = "auto",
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
        trust.require_trusted(model)
        model = _with_neutral(model, neutral)
        plain = commanded(model)
        self._model = model
        self._signals = plain.signals
        own_outputs = Outputs(model, outputs)
        self._options: dict[str, Any] = {"limits": limits, "horizon": horizon, "weights": weights, "adapt": adapt}
        self._options |= {"rate_weights": rate_weights, "observes": observes, "delay": delay, "solver": solver}
        self._options |= {"outputs": own_outputs.rules, "compile": compile, "neutral": neutral, "on_fault": on_fault}
        self.outputs, ends = _outputs_and_limits(model, own_outputs, target, {} if limits is None else limits)
        found = courses(plain, self.outputs.names, target)
        wanted = {name: course(0.0) for name, course in found.items()}
        trust.require_radians(model, "limit", ends)
        self._trusted = trust.trusted_ranges(model)

        actuators = self.actuators = Actuators(plain)
        own_ends = {name: pair for name, pair in ends.items() if name not in self.outputs.names}
        scales = scales_of(actuators.model, own_ends, wanted, speeds_of(plain, found))
        self._point = np.array([wanted.get(name, value) for name, value in zip(plain.signals.variables, scales.middle)])
        require_no_poles(plain, scales, self._point)
        adaptation = self._adaptation = adaptation_of(plain, scales, self._point, adapt, model.disturbances)
        narrowed = actuators.narrowed(scales)
        quantities = Quantities(plain, narrowed, self.outputs, ends, wanted)
        self.sizes = dict(zip(quantities.names, quantities.size.tolist()))
        names = adaptation.names, model.disturbances
        task = self.task = Task(actuators.model, narrowed, quantities, cost, rate_weights or {}, self._point, *names)
        self.aiming = Aiming(task)
        self.stages = Stages(task, self.aiming.layout)
        self.solver = Solver(self.stages)
        self._planner = Planner(self.solver, _horizons(task, horizon), not compile)
        self._ipopt = Ipopt(self.stages) if solver == "ipopt" else None
        self._search_budget = SEARCH_OPERATIONS_PER_SECOND * min(model.dt, 0.05) / self.solver.operations
        self.goal = Goal(self.stages, self.aiming, weights or {}, self._planner.horizons, self._trusted)
        self._situation = Situation(np.zeros(self.stages.now.size), self.goal.aim, self.goal.course)

        sensors = model.signals.sensors if observes is None else Sensors(as_names(observes), model.disturbances)
        delay = max(0.0, model.delay) if delay is None else delay
        observer = Observer(plain, scales, quantities, sensors, delay, adaptation, plausible(model))
        supervisor = Supervisor(plain, scales, quantities, observer.layout, [*names[0], *names[1]], on_fault)
        self.bounds = supervisor.bounds
        self.step = ControlStep(observer, supervisor, self.solver, self.aiming, actuators)
        self._stepper = Stepper(self.step, self._planner.iterations, adaptation.values_in(plain))
        self._forecaster = Forecaster(model, sensors, delay, task.stride, len(self.goal.course))
        self.target = target
        limited = {name: (low, high) for name, low, high in zip(plain.inputs, *self.bounds) if name in ends}
        trust.warn_of_extrapolation(model, "limit", limited)
        self.reset()
        self._compile()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._compile()

    def _compile(self) -> None:
        if self._options["compile"]:
            compile_in_place([*self._stepper.buffers, *self._planner.buffers, *self.goal.buffers])

    @property
    def model(self) -> Model:
        """With the parameters as they are tracked now. Assign one on the same signals to go on with that."""
        values = zip(self._adaptation.names, self._stepper.parameters[0].tolist())
        changed = {name: value for name, value in values if value != self._model.parameters[name]}
        return self._model.with_parameters(**changed) if changed else self._model

    @model.setter
    def model(self, model: Model) -> None:
        if not isinstance(model, Model) or _interface(model) != _interface(self._model):
            raise EqlctlError("the new model must have the same states, inputs, sensors and step; or build a new MPC")
        model = _with_neutral(model, dict(self._model.signals.safe_inputs))
        if self._adaptation.fits(self._model, model):
            trust.require_trusted(model)
            require_no_poles(commanded(model), self.task.scales, self._point)
            self._stepper.parameters[:] = self._adaptation.values_in(model)
            self._model = model
            self._is_aimed = False
            return
        new = MPC(model, target=self.goal.target, cost=self.task.cost, **self._options)
        is_alike = (self.task.stride, self._planner.horizons) == (new.task.stride, new._planner.horizons)
        if self._plan and is_alike:
            new._plan = new._planner.adopted(self._plan)
        new._stepper.take_over(self._stepper, has_plan=new._plan is not None)
        new.last = self.last
        vars(self).update(vars(new))

    @property
    def target(self) -> Target:
        """Assign a new mapping to change it; nothing is rebuilt."""
        return MappingProxyType(self.goal.target)

    @target.setter
    def target(self, target: Target) -> None:
        now = self._stepper.count("steps") * self._model.dt
        times = now + self.task.seconds * np.arange(self._planner.horizons[-1])
        courses(self.task.model, self.outputs.names, target)  # refuses what is no target
        ahead: dict[str, Any] = {
            name: list(map(course, times.tolist())) if callable(course) else course for name, course in target.items()
        }
        trust.require_radians(self._model, "target", ahead)
        trust.require_near_the_data(self._trusted, ahead)
        trust.warn_of_extrapolation(self._model, "target", ahead)  # first, since the user may have made it an error
        self.goal.set(target, now)
        self._stepper.tell("is_moving", self.goal.is_moving)
        self._is_aimed = False

    def reset(self) -> None:
        """Forget the estimate, the plan and any stop, as at the start of an episode."""
        self._stepper.reset()
        self._plan: Plan | None = None
        self._is_aimed = False
        self.last: Step | None = None

    def __call__(self, observation: Any, disturbances: Target | None = None) -> Any:
        """The action for this step.

        Args:
            disturbances: name → its value now, a forecast with a value for each step from this one on, or a function
                of the seconds since `reset`. One that the observation holds may be left out.
        """
        began = perf_counter()
        stepper = self._stepper
        entries = self.step.observer.entries_of(observation)
        stepper.tell("observation", entries)
        if self.task.disturbances or disturbances is not None:
            self._forecast(entries, disturbances)
        searched = 0
        if self._plan is None:
            searched = self._begin()
        elif self.goal.is_moving or not self._is_aimed:
            self._follow(self._plan)
        stepper.tell("is_exhausted", self._planner.is_exhausted)
        report = stepper.run(self._plan or self._planner.unused, self._situation)
        iterations = searched + report.iterations
        if self._plan and report.iterations:
            report = self._reconsider(self._plan) or report
        stepper.commit()

        if self._plan and iterations and not report.stopped:
            states = self._plan.states[:, : self.task.states].copy()
            inputs = self.actuators.commands_for(self._plan.inputs)
        else:
            states = stepper.believed("state")[None].copy()
            inputs = report.inputs[None]
        action = self._signals.action(report.inputs, self.bounds)
        self.last = Step(STATUSES[report.status], states, inputs, perf_counter() - began, iterations, report.stopped)
        return action

    def first_plan(self, state: Array) -> Plan:
        """The plan that a first call would search out from `state`, under the usual disturbances. This resets."""
        self.reset()
        task = self.task
        self.goal.expect([task.model.parameters[name] for name in task.disturbances], 0)
        layout, now = self.stages.now, self._situation.now
        now[:] = 0
        layout.view(now, "share")[:] = 1
        layout.view(now, "belief")[0] = state
        layout.view(now, "last_input")[:] = self.actuators.effect_of(self._signals.neutral(self.bounds, state))
        layout.view(now, "parameters")[:] = self._stepper.parameters[0]
        self._aim_from(state, 0.0)
        self._is_aimed = False
        return self._planner.first_plan(self._situation)

    def _forecast(self, entries: Array, disturbances: Target | None) -> None:
        stepper = self._stepper
        phase = stepper.count("phase") % self.task.stride
        last = stepper.believed("disturbances") if self._plan else None
        forecast = self._forecaster(entries, disturbances, stepper.count("steps"), phase, last)
        stepper.tell("disturbances", forecast.readings.ravel())
        stepper.tell("is_unsure", forecast.is_unsure)
        self.goal.expect(forecast.means, forecast.wander)

    def _aim_from(self, state: Array, time: float) -> None:
        self.goal.begin(time, state, self._stepper.parameters[0])
        self._planner.restart()
        self._is_aimed = True

    def _begin(self) -> int:
        """Search for a first plan, once there is a whole observation. Gives the iterations that it took."""
        time = self._stepper.count("steps") * self._model.dt
        if not self._stepper.look(self._situation):
            if not self._is_aimed:
                self._aim_from(self.task.scales.middle[: self.task.states], time)
            return 0
        self._aim_from(self.stages.now.view(self._situation.now, "belief")[0], time)
        self._plan = self._planner.first_plan(self._situation)
        self._stepper.tell("is_astray", self.goal.is_moving and not self.goal.can_follow(time))
        return self._plan.iterations

    def _follow(self, plan: Plan) -> None:
        """Lay the course for a new or a moving target."""
        stepper = self._stepper
        steps = stepper.count("steps")
        phase = stepper.count("phase")
        start = (steps - phase % self.task.stride) * self._model.dt
        if self._is_aimed:
            self.goal.follow(start, phase == self.task.stride, stepper.parameters[0], plan.stages)
        else:
            self._aim_from(stepper.believed("state"), start)
        stepper.tell("is_astray", self.goal.is_moving and not self.goal.can_follow(steps * self._model.dt))

    def _reconsider(self, plan: Plan) -> Report | None:
        """Search for a better plan than the step's own. If there is one, the step is made again with it."""
        stepper, situation = self._stepper, self._situation
        shift = bool(situation.now.item(self.stages.now.spans["shift"].start))
        may_change = self._ipopt or not plan.arrives or (shift and plan.is_early)
        if may_change and not self.goal.is_moving:
            self.goal.hold()
        if plan.arrives:
            self._plan = self._planner.settle(plan, situation, shift)
        elif self.goal.is_holdable:
            self._plan = self._planner.challenge(plan, situation, shift, self._search_budget)
        assert self._plan
        if self._plan is plan and not self._ipopt:
            return None
        has_failed = self._ipopt is not None and not self._ipopt.polish(self._plan, situation)
        return stepper.rerun(self._plan, situation, has_failed)


def _with_neutral(model: Model, neutral: Neutral | None) -> Model:
    signals = model.signals.with_neutral({} if neutral is None else neutral)
    return model if signals is model.signals else replace(model, signals=signals)


def _outputs_and_limits(
    model: Model, outputs: Outputs, target: Target, limits: Limits
) -> tuple[Outputs, dict[str, tuple[float, float]]]:
    """The user's, with the default limit on a body's tilt."""
    named = [name for each in (target, limits) if isinstance(each, Mapping) for name in each]
    rule = tilt.tilt_of(model, outputs, named)
    names = commanded(model).signals.variables + outputs.names
    if rule is None:
        return outputs, checked_limits(limits, names)
    ends = {tilt.NAME: (-np.inf, tilt.MOST_TILT)} | checked_limits(limits, (*names, tilt.NAME))
    return Outputs(model, outputs.rules | {tilt.NAME: rule}), ends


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
