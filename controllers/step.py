"""One control step as one CasADi function, which Python calls and C exports."""

from typing import Any

import casadi as ca
import numpy as np

from eqlctl.arrays import Array
from eqlctl.controllers.monitoring.supervisor import PLANNER_ALARMS, Supervisor
from eqlctl.controllers.observer import Observer
from eqlctl.controllers.planning.aim import Aiming
from eqlctl.controllers.planning.opening import opening
from eqlctl.controllers.planning.realtime import FLAGS, Solver
from eqlctl.controllers.problem.actuators import Actuators
from eqlctl.controllers.symbolic.algebra import either, repeated
from eqlctl.controllers.symbolic.layout import Layout
from eqlctl.model.buffered import dense_function

UNSETTLED = 0.05  # an iteration that saves more of the cost than this is followed by another


class ControlStep:
    """The observer, one or two iterations on the plan, and the supervisor.

    Attributes:
        memory: the layout of what it carries on besides the plan and the aim. `phase` is the steps that have gone of
            the plan's first stage, and is 0 until the first whole observation. `parameters` stand beside their first
            values.
        readings: the layout of what it is given. `disturbances` are as `Forecast.readings`. The flags are 0 unless its
            caller also lays a moving course or searches for plans. With `keeps_plan` the given plan is not improved.
        report: the layout of what it gives.
        sense: its first part, (memory, readings, aim) → (memory, `Stages.now`, whether not to plan).
    """

    def __init__(
        self, observer: Observer, supervisor: Supervisor, solver: Solver, aiming: Aiming, actuators: Actuators
    ) -> None:
        self.observer = observer
        self.supervisor = supervisor
        self._solver = solver
        self._aiming = aiming
        self._actuators = actuators
        self._task = task = solver.task
        self.memory = Layout(
            observer=observer.memory.size,
            supervisor=supervisor.memory.size,
            belief=observer.layout.size,
            last_input=task.inputs,
            parameters=(len(task.parameters), 2),
            phase=1,
            steps=1,
        )
        self.readings = Layout(
            observation=len(observer.sensors.observes),
            disturbances=(len(task.disturbances), 2),
            **dict.fromkeys(("is_moving", "is_unsure", "is_astray", "is_exhausted", "not_converged", "keeps_plan"), 1),
        )
        self.report = Layout(inputs=task.inputs, status=1, stopped=1, iterations=1)
        self.sense = self._sense()

    def first_memory(self, parameters: Array) -> Array:
        """As after a reset, with these parameters (2, parameters)."""
        memory = np.zeros(self.memory.size)
        self.memory.view(memory, "last_input")[:] = self._actuators.commands_for(self._task.scales.neutral[None])
        self.memory.view(memory, "parameters")[:] = parameters
        return memory

    def function(self, iteration: ca.Function) -> ca.Function:
        """(memory, readings, plan, aim, course) → (memory, plan, aim, now, report), on plans of that iteration.

        Unless the target is moving, the course's references are the aim's. A disturbance that it gives as NaN is taken
        to stay as it is.
        """
        plan, _, aim, course = iteration.mx_in()
        stages = course.size2() - 1
        memory = ca.MX.sym("memory", self.memory.size)
        readings = ca.MX.sym("readings", self.readings.size)
        sensed, now, is_idle = self.sense(memory, readings, aim)
        is_first = memory[self.memory.spans["phase"]] == 0
        keeps_plan = ca.logic_or(is_idle, readings[self.readings.spans["keeps_plan"]])
        is_moving = readings[self.readings.spans["is_moving"]]
        believed = self._belief(sensed)
        planning = self._planning(iteration, stages)
        new_plan, new_aim, iterations = planning(
            1 - keeps_plan, is_first, is_moving, believed.is_braking, believed.disturbances, plan, now, aim, course
        )

        spans = self._solver.plan(stages).spans
        effects = new_plan[spans["inputs"].start : spans["inputs"].start + self._task.inputs]
        arguments = self._briefing()(sensed, readings, effects, new_plan[spans["flags"]], new_aim)
        kept, inputs, status = self.supervisor.function(*arguments)
        later = self.memory.join(self.memory.split(sensed), supervisor=kept, last_input=inputs)
        stopped = kept[self.supervisor.memory.spans["stop"]] > 0
        report = self.report.join(inputs=inputs, status=status, stopped=stopped, iterations=iterations)
        given = [memory, readings, plan, aim, course]
        return dense_function(f"step_{stages}", given, [later, new_plan, new_aim, now, report])

    def _belief(self, memory: Any) -> Any:
        return self.observer.layout.split(memory[self.memory.spans["belief"]])

    def _sense(self) -> ca.Function:
        task = self._task
        sizes = {"memory": self.memory.size, "readings": self.readings.size, "aim": self._aiming.layout.size}
        given = [ca.SX.sym(name, size) for name, size in sizes.items()]
        old = self.memory.split(given[0])
        read = self.readings.split(given[1])
        aim = self._aiming.layout.split(given[2])
        weighed = ca.logic_or(aim.weights > 0, aim.is_targeted)
        behind_outputs = ca.DM(1.0 * task.quantities.outputs.reads.T) @ weighed[task.states + task.inputs :, 0]
        is_weighed = weighed[: task.states] + behind_outputs > 0
        aimed = aim.rest[: task.states]
        kept, belief, values = self.observer.function(
            old.observer, read.observation, old.last_input, old.parameters, read.disturbances, is_weighed, aimed
        )
        believed = self.observer.layout.split(belief)
        is_idle = ca.logic_or(believed.is_blind, self.supervisor.memory.split(old.supervisor).stop)

        # Stages keep their places in time, so the first one shrinks and a converged plan stays converged.
        shift = old.phase == task.stride
        phase = old.phase * (1 - shift)
        now = self._solver.stages.now.join(
            shift=shift,
            share=1 - phase / task.stride,
            time=(old.steps - phase) * task.model.dt,
            belief=ca.horzcat(believed.state, believed.offset, believed.deviation),
            last_input=self._actuators.effect(believed.last_input),
            parameters=values,
        )
        later = self.memory.join(
            old,
            observer=kept,
            belief=belief,
            parameters=ca.horzcat(values, old.parameters[:, 1]),
            phase=ca.if_else(is_idle, old.phase, phase + 1),
            steps=old.steps + 1,
        )
        return ca.Function("sense", given, [later, now, ca.densify(is_idle)])

    def _planning(self, iteration: ca.Function, stages: int) -> ca.Function:
        """(whether to plan, three flags, disturbances, plan, now, aim, course) → (plan, aim, iterations)"""
        task, aiming, layouts = self._task, self._aiming, self._solver.stages
        flags = [ca.MX.sym("is_first"), ca.MX.sym("is_moving"), ca.MX.sym("is_braking")]
        given = [*flags, ca.MX.sym("measured", len(task.disturbances)), *iteration.mx_in()]
        is_first, is_moving, is_braking, measured, plan, now, aim, course = given
        present = layouts.now.split(now)
        rows = {name: course[span, :] for name, span in layouts.course.spans.items()}
        if task.disturbances:
            is_given = ca.fabs(rows["disturbances"]) < np.inf
            rows["disturbances"] = ca.if_else(is_given, rows["disturbances"], repeated(measured, stages + 1))
        values = ca.vertcat(present.parameters, rows["disturbances"][:, 0])

        # The machine may be switched on anywhere, such as at another heading.
        symbols = aiming.aim.mx_in()
        anew = either("aim_anew", symbols, [aiming.aim(*symbols)], symbols[:1])
        aim = anew(is_first * (1 - is_moving), aim, present.belief[:, 0], values)
        is_varying = bool(task.parameters or task.disturbances)
        if is_varying or task.reads_time:
            is_due = (1 - is_moving) * ca.logic_or(is_varying, present.shift)
            aim = self._renewal()(is_due, aim, values, present.time + stages * task.seconds)
        # Without a sensor that it needs, the controller leaves a moving course and brings the machine to rest.
        here = task.quantities.of(
            present.belief[:, 0] * ca.DM(1.0 * ~task.model.is_rate), task.at_rest(rows["reference"][:, 0])[1]
        )
        rows["reference"] = ca.if_else(is_braking, repeated(here, stages + 1), rows["reference"])
        for row, name in (("reference", "rest"), ("settled_at", "settled_at")):
            if rows[row].numel():
                rows[row] = ca.if_else(is_moving, rows[row], repeated(aim[aiming.layout.spans[name]], stages + 1))
        course = layouts.course.table(stages + 1, **rows)

        plan = opening(self._solver, iteration)(is_first, plan, now, aim, course)
        plan = iteration(plan, now, aim, course)
        is_unsettled = plan[self._solver.plan(stages).spans["flags"].start + FLAGS.index("saved")] >= UNSETTLED
        symbols = iteration.mx_in()
        unshifted = layouts.now.join(layouts.now.split(symbols[1]), shift=0)
        again = either("again", symbols, [iteration(symbols[0], unshifted, *symbols[2:])], symbols[:1])
        plan = again(is_unsettled, plan, now, aim, course)
        return either("planning", given, [plan, aim, 1 + is_unsettled], [given[-4], given[-2], ca.MX(0)])

    def _renewal(self) -> ca.Function:
        """(whether to, aim, values, the time at which plans end) → the aim, following a small change of either."""
        layout = self._aiming.layout
        vector, values, _ = self._aiming.renew.mx_in()
        time = ca.MX.sym("time")
        aim = layout.split(vector)
        renewed = self._aiming.renew(layout.join(aim, time=time), values, aim.rest)
        return either("renewal", [vector, values, time], [renewed], [vector])

    def _briefing(self) -> ca.Function:
        """(memory, readings, the plan's first input, its flags, aim) → the supervisor's arguments."""
        task, command = self._task, self._actuators.command
        sizes = self.memory.size, self.readings.size, task.inputs, len(FLAGS), self._aiming.layout.size
        given = [ca.SX.sym("given", size) for size in sizes]
        memory = self.memory.split(given[0])
        read = self.readings.split(given[1])
        flags = dict(zip(FLAGS, ca.vertsplit(given[3])))
        aim = self._aiming.layout.split(given[4])
        is_unholdable = ca.if_else(read.is_moving, read.is_astray, 1 - aim.is_holdable)
        alarms = {
            "diverged": flags["diverges"],
            "replanning": 1 - flags["arrives"] * flags["keeps_limits"],
            "unreachable": ca.logic_or(is_unholdable, read.is_exhausted * (1 - flags["arrives"])),
            "not_converged": read.not_converged,
            "bad_observation": read.is_unsure,
        }
        arguments = [
            memory.supervisor,
            memory.belief,
            command(given[2]),
            ca.vertcat(*(alarms[name] for name in PLANNER_ALARMS)),
            aim.rest[: task.states],
            command(task.at_rest(aim.rest)[1]),
            ca.vertcat(memory.parameters[:, 0], self._belief(given[0]).disturbances),
        ]
        return dense_function("briefing", given, arguments)
