"""The control step and a setter of targets on one memory, which also holds the plan and the aim."""

from collections.abc import Mapping

import casadi as ca
import numpy as np

from eqlctl.controllers.mpc import MPC
from eqlctl.controllers.problem.scales import HUGE
from eqlctl.controllers.status import STATUSES
from eqlctl.controllers.symbolic.algebra import repeated
from eqlctl.controllers.symbolic.layout import Layout
from eqlctl.errors import EqlctlError, require_known


class Standalone:
    """Attributes:
    layout: of the memory. first: its values after a reset.
    told: the disturbances that the observation lacks. The caller writes them into the memory.
    """

    def __init__(self, policy: MPC, start: Mapping[str, float] | None) -> None:
        self._policy = policy
        model, task, goal = policy.model, policy.task, policy.goal
        if task.parameters:
            raise EqlctlError("the C export does not adapt; export MPC(policy.model, ...), built without adapt")
        if goal.is_moving:
            raise EqlctlError("the C export needs a fixed target, not a reference trajectory; its setter can move it")
        if not model.record and not start:
            raise EqlctlError("give the state at which the first plan begins, as start={...} (or --start)")
        require_known(start or {}, model.states, "state in start")
        wanted = goal.wish(0.0)[policy.aiming.layout.spans["wanted"]][: task.states]
        usual = model.record.start if model.record else dict(zip(model.states, wanted.tolist()))
        state = np.array([{**usual, **(start or {})}[name] for name in model.states])
        self._plan = policy.first_plan(state)
        if not goal.is_holdable:
            raise EqlctlError("no steady state is near the target, so there is nothing safe to export")
        if not (self._plan.arrives and self._plan.keeps_limits):
            place = ", ".join(f"{name}={value:.3g}" for name, value in zip(model.states, state))
            raise EqlctlError(
                f"no first plan reaches the target from {place}, so there is nothing safe to export; "
                "if the machine begins elsewhere, give that as start={...} (or --start)"
            )

        control = policy.step
        self.told = [name for name in task.disturbances if name not in control.observer.sensors.disturbances]
        # A target may be set before the first step, and is then aimed at from the start.
        memory = control.first_memory(np.zeros((2, 0)))
        belief = memory[control.memory.spans["belief"]]
        belief[control.observer.layout.spans["state"]] = state
        belief[control.observer.layout.spans["disturbances"]] = goal.aim[policy.aiming.layout.spans["settled_at"]]
        first = {"told": np.full(len(self.told), np.nan), "control": memory, "aim": goal.aim, "plan": self._plan.vector}
        self.layout = Layout(**{name: len(values) for name, values in first.items()})
        self.first = np.concatenate(list(first.values()))

    @property
    def stop_place(self) -> int:
        """Where the memory holds the status with which the controller stopped, or 0."""
        control = self._policy.step
        spans = (
            self.layout.spans["control"],
            control.memory.spans["supervisor"],
            control.supervisor.memory.spans["stop"],
        )
        return sum(span.start for span in spans)

    def step(self, name: str) -> ca.Function:
        """(memory, observation) → (memory, inputs, status)"""
        policy, control, stages = self._policy, self._policy.step, self._plan.stages
        sensors = control.observer.sensors
        memory = ca.MX.sym("memory", self.layout.size)
        observation = ca.MX.sym("observation", len(sensors.observes))
        old = self.layout.split(memory)
        measured = dict(zip(self.told, ca.vertsplit(old.told)))
        measured |= {each: observation[place] for each, place in sensors.disturbances.items()}
        readings = dict.fromkeys(control.readings.shapes, ca.MX(0))
        readings["observation"] = observation
        readings["disturbances"] = repeated(ca.vcat([measured[each] for each in policy.task.disturbances]), 2)
        course = np.zeros((policy.stages.course.size, stages + 1))
        course[policy.stages.course.spans["disturbances"]] = np.nan  # there is no forecast
        step = control.function(policy.solver.iteration(stages))
        kept, plan, aim, _, report = step(old.control, control.readings.join(**readings), old.plan, old.aim, course)
        reported = control.report.split(report)
        later = self.layout.join(old, control=kept, aim=aim, plan=plan)
        return ca.Function(name, [memory, observation], [later, reported.inputs, reported.status])

    def setter(self, name: str) -> ca.Function:
        """(memory, a value for each name in the target) → (memory, status). One that is refused changes nothing."""
        policy, control, layout = self._policy, self._policy.step, self._policy.aiming.layout
        places = [policy.task.quantities.names.index(each) for each in policy.goal.target]
        memory = ca.MX.sym("memory", self.layout.size)
        values = ca.MX.sym("target", len(places))
        old = self.layout.split(memory)
        believed = control.observer.layout.split(control.memory.split(old.control).belief)
        wish = ca.MX(ca.DM(policy.goal.wish(0.0)))
        wish[[layout.spans["wanted"].start + place for place in places]] = values
        measured = dict(zip(policy.task.disturbances, ca.vertsplit(believed.disturbances)))
        for told, value in zip(self.told, ca.vertsplit(old.told)):
            measured[told] = ca.if_else(ca.fabs(value) < HUGE, value, measured[told])
        aim = policy.aiming.aim(wish, believed.state, ca.vcat(list(measured.values())))
        low, high = policy.goal.allowed[:, places].clip(-HUGE, HUGE)
        is_taken = ca.mmin((low <= values) * (values <= high)) * layout.split(aim).is_holdable
        later = self.layout.join(old, aim=ca.if_else(is_taken, aim, old.aim))
        return ca.Function(name, [memory, values], [later, (1 - is_taken) * STATUSES.index("unreachable")])
