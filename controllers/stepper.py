"""Running the control step from Python, on plans of any of the planner's horizons."""

from collections.abc import Mapping
from typing import NamedTuple

import casadi as ca
import numpy as np

from eqlctl.arrays import Array
from eqlctl.controllers.planning.plan import Plan, Situation
from eqlctl.controllers.step import ControlStep
from eqlctl.model.buffered import Buffered


class Report(NamedTuple):
    """As `ControlStep.report` lays it out. A step that did not plan has no iterations."""

    inputs: Array
    status: int
    stopped: bool
    iterations: int


class Stepper:
    """A step may be run again with another plan, until it is committed.

    Attributes:
        memory, readings: vectors as `ControlStep` lays them out. The caller writes the readings.
    """

    def __init__(self, step: ControlStep, iterations: Mapping[int, ca.Function], parameters: Array) -> None:
        self.step = step
        self._buffers = {stages: Buffered(step.function(each)) for stages, each in iterations.items()}
        self._sense = Buffered(step.sense)
        self.memory = step.first_memory(parameters)
        self.readings = np.zeros(step.readings.size)

    @property
    def buffers(self) -> list[Buffered]:
        return list(self._buffers.values())

    @property
    def parameters(self) -> Array:
        """(2, parameters): as they are tracked now, and their first values. It is a view."""
        return self.step.memory.view(self.memory, "parameters")

    def count(self, name: str) -> int:
        """The memory's `steps` or `phase`."""
        return int(self.memory.item(self.step.memory.spans[name].start))

    def believed(self, name: str) -> Array:
        """That part of the last step's belief."""
        return self.memory[self.step.memory.spans["belief"]][self.step.observer.layout.spans[name]]

    def tell(self, name: str, values: Array | float) -> None:
        """Write that part of the readings."""
        self.readings[self.step.readings.spans[name]] = values

    def reset(self) -> None:
        self.memory = self.step.first_memory(self.parameters)

    def take_over(self, other: "Stepper", has_plan: bool) -> None:
        """Go on from the estimate and the verdict of one on the same signals, and perhaps from its plan."""
        own, given = self.step.memory.spans, other.step.memory.spans
        self.memory[own["observer"]] = self.step.observer.carried_over(
            other.step.observer, other.memory[given["observer"]]
        )
        for name in ("supervisor", "belief", "last_input", "steps"):
            self.memory[own[name]] = other.memory[given[name]]
        if has_plan:
            self.memory[own["phase"]] = other.count("phase")

    def look(self, situation: Situation) -> bool:
        """Write what these readings say into `situation.now`, and keep nothing. Gives whether the step will plan."""
        _, situation.now[:], is_idle = self._sense(self.memory, self.readings, situation.aim)
        return not is_idle.item()

    def run(self, plan: Plan, situation: Situation) -> Report:
        """The step's report. It updates the plan and the situation, but not the memory."""
        self._last = self._buffers[plan.stages]
        memory, readings, vector, aim, course = self._last.inputs
        memory[...] = self.memory
        readings[...] = self.readings
        vector[...] = plan.vector
        aim[...] = situation.aim
        course[...] = situation.course[: plan.stages + 1]
        self._last.run()
        _, vector, situation.aim[:], situation.now[:], report = self._last.outputs
        *inputs, status, stopped, iterations = report[0].tolist()
        if iterations:
            plan.update(vector, int(iterations))
        return Report(np.array(inputs), int(status), bool(stopped), int(iterations))

    def rerun(self, plan: Plan, situation: Situation, not_converged: bool) -> Report:
        """The same step on another plan, as that stands."""
        self.tell("keeps_plan", True)
        self.tell("not_converged", not_converged)
        try:
            return self.run(plan, situation)
        finally:
            self.tell("keeps_plan", False)
            self.tell("not_converged", False)

    def commit(self) -> None:
        self.memory[:] = self._last.outputs[0]
