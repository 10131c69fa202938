"""Model predictive control on a `Model`, with nothing to tune."""

from collections.abc import Mapping, Sequence
from numbers import Real
from time import perf_counter
from types import MappingProxyType
from typing import Any, Literal

import numpy as np

from eqlctl.arrays import Array
from eqlctl.controllers.episode import Status, Step
from eqlctl.controllers.estimator import estimator
from eqlctl.controllers.goal import Goal, Target, courses
from eqlctl.controllers.ipopt import Ipopt
from eqlctl.controllers.plan import Plan, Planner, Situation
from eqlctl.controllers.poles import require_no_poles
from eqlctl.controllers.realtime import Kernels
from eqlctl.controllers.scales import Limits, scales_of
from eqlctl.controllers.task import Cost, Task
from eqlctl.data.signals import Sensors, as_names
from eqlctl.errors import EqlctlError, listing, require_known, require_positive
from eqlctl.model.buffered import Buffered
from eqlctl.model.model import Model

HORIZONS = (40, 60, 90, 135, 200)  # stages
MAX_STAGES = 1000
UNSETTLED = 0.05  # an iteration that saves more of the cost than this is followed by another
MOST_ITERATIONS = 3
SEARCH_STAGES_PER_SECOND = 30_000  # about a fifth of one core's time, while a new plan is needed


class MPC:
    """A policy: call it with an observation, once a step, and it gives a finite action within bounds.

    It minimises the squared distance from the target, periodic in the angles, with a cost on the inputs, a
    penalty near the limits and the LQR's cost-to-go at the end. Weights and horizon come from the model.

    Args:
        target: state name → a number, a sequence with a value for each step, or a function of the seconds since
            `reset`. The rate of a targeted position follows from it.
        limits: name → (low, high); None leaves a side open. Hard on inputs, soft on states.
        cost: replaces the stage cost. It takes a mapping of state and input names to CasADi symbols.
        horizon: seconds. By default the shortest over which a plan arrives.
        weights: name → weight of its squared distance, in its own units. An angle's default is 1.
        rate_weights: input name → weight of its squared change from one stage to the next.
        observes: names each observation entry, where that differs from the trials. Missing states are estimated.
        delay: seconds by which actions act late, where that differs from `model.delay`.
        solver: "ipopt" solves each step to convergence, at many times the cost.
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
    ) -> None:
        require_known([solver], ["realtime", "ipopt"], "solver")
        if cost and weights:
            raise EqlctlError("give cost or weights, not both: a cost replaces the weighted distance")
        for name, weight in [*(weights or {}).items(), *(rate_weights or {}).items()]:
            if not (isinstance(weight, Real) and 0 <= float(weight) < np.inf):
                raise EqlctlError(f"the weight of {name!r} must be zero or a positive number, not {weight!r}")
        self.model = model
        wanted = {name: course(0.0) for name, course in courses(model, target).items()}
        scales = scales_of(model, limits or {}, wanted)
        self.sizes = dict(zip(model.signals.variables, scales.size.tolist()))
        point = np.array([wanted.get(name, value) for name, value in zip(model.signals.variables, scales.middle)])
        require_no_poles(model, scales, point)
        self.task = task = Task(model, scales, cost, rate_weights or {}, point)
        self._sensors = model.signals.sensors if observes is None else Sensors(as_names(observes))
        self.estimator = estimator(task, self._sensors, max(0.0, model.delay) if delay is None else delay)
        self._estimator = Buffered(self.estimator)
        self.kernels = Kernels(task)
        self._planner = Planner(self.kernels, _horizons(task, horizon))
        self._ipopt = Ipopt(task) if solver == "ipopt" else None
        self._search_budget = round(SEARCH_STAGES_PER_SECOND * min(model.dt, 0.05))
        self.goal = Goal(task, weights or {})
        data = np.zeros((self._planner.horizons[-1] + 1, task.symbols[2].numel()))
        self._situation = Situation(self._estimator.outputs[1][0], data, np.zeros(0))
        self._steps = 0
        self.target = target
        self.reset()

    @property
    def target(self) -> Target:
        """Assign a new mapping to change it; nothing is rebuilt."""
        return MappingProxyType(self.goal.target)

    @target.setter
    def target(self, target: Target) -> None:
        self.goal.aim(target, self._steps * self.model.dt)
        self._situation.lqr = self.goal.lqr
        self._references: Array | None = None
        self._planner.restart()

    def reset(self) -> None:
        """Forget the estimate and the plan, as at the start of an episode."""
        memory, _, last_input = self._estimator.inputs
        memory[:], last_input[:] = 0, np.clip(0, self.task.low, self.task.high)
        self._plan: Plan | None = None
        self._steps = self._phase = 0
        self.target = self.goal.target
        self.last: Step | None = None

    def __call__(self, observation: Any) -> Any:
        began = perf_counter()
        memory, entries, last_input = self._estimator.inputs
        values = self.model.signals.flatten(observation)
        if values.size != entries.size:
            raise EqlctlError(f"the observation has {values.size} entries, not {listing(self._sensors.observes)}")
        entries[0] = values
        self._estimator.run()
        memory[:], _, offsets, faults = self._estimator.outputs
        shift = self._phase == self.task.stride
        self._phase *= not shift
        self._describe_stages(offsets[0], shift)

        inputs: Array
        if self._plan is None and faults[0, 0]:  # nothing is known yet, so do as little as possible
            states, inputs, iterations = self._situation.start[None], last_input, 0
            memory[:], self._references = 0, None
        else:
            self._plan, iterations = self._replan(shift)
            states, inputs = self._plan.states, self._plan.inputs
            self._phase += 1
        self._steps += 1
        action = self.model.signals.action(inputs[0], self.task.action_bounds)
        last_input[0] = self.model.signals.inputs_of(action)
        status = "bad_observation" if faults[0, 0] else self._status()
        self.last = Step(
            status, states[:, : self.task.states].copy(), inputs.copy(), perf_counter() - began, iterations
        )
        return action

    def first_plan(self, state: Array) -> Plan:
        """The plan that a first call would make from `state`. This resets the controller."""
        self.reset()
        self._situation.start[:] = np.append(state, self._estimator.inputs[2][0, self.task.remembered])
        self._describe_stages(np.zeros(len(state)), shift=False)
        return self._planner.first_plan(self._situation)

    def _describe_stages(self, offsets: Array, shift: bool) -> None:
        """Stages keep their places in time, so the first one shrinks and a converged plan stays converged."""
        task, goal, data = self.task, self.goal, self._situation.data
        count = task.states + task.inputs
        if self._references is None or (shift and goal.is_moving):
            times = (self._steps - self._phase) * self.model.dt + task.seconds * np.arange(len(data))
            if self._references is None:
                self._references = goal.references(times)
                data[:, 0], data[:, 1 + count : 1 + 2 * count] = 1.0, goal.weights
            else:
                self._references = np.vstack([self._references[1:], goal.references(times[-1:])])
        data[0, 0] = 1 - self._phase / task.stride
        np.add(self._references, offsets @ goal.rest_by_offset, out=data[:, 1 : 1 + count])
        data[:, 1 + 2 * count :] = offsets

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
        if self._ipopt:
            self._ipopt.polish(plan, situation)
        return plan, iterations

    def _status(self) -> Status:
        plan = self._plan
        assert plan is not None
        if plan.diverges:
            return "diverged"
        if plan.is_outside:
            return "outside_limits"
        if not self.goal.can_follow((self._steps - 1) * self.model.dt) or (
            self._planner.is_exhausted and not plan.arrives
        ):
            return "unreachable"
        return "ok" if plan.arrives else "replanning"


def _horizons(task: Task, seconds: float | None) -> list[int]:
    if seconds is None:
        return [stages * task.ideal_stride // task.stride for stages in HORIZONS]
    require_positive(horizon=seconds)
    if seconds > MAX_STAGES * task.seconds:
        raise EqlctlError(
            f"a horizon of {seconds:g} s is beyond the limit of {MAX_STAGES} stages of {task.seconds:g} s"
        )
    return [max(2, round(seconds / task.seconds))]
