"""From what a controller knows at a step to the data of each stage, for every solver and for C."""

from types import SimpleNamespace
from typing import Any

import casadi as ca
import numpy as np

from eqlctl.controllers.planning import limits
from eqlctl.controllers.planning.task import Task
from eqlctl.controllers.symbolic.algebra import repeated
from eqlctl.controllers.symbolic.layout import Layout


class Stages:
    """A situation is `now`, an `aim` and a `course`.

    Attributes:
        now: the layout of what changes at each step. With `shift` at 1 a plan first drops its first stage, and
            `share` is what is left of the one that is then first. `time` is when that began. `belief` is the
            estimator's state, offset and deviation.
        course: the layout of a column for each stage and one for the end. `reference` holds under the disturbances
            that it was `settled_at`.
    """

    def __init__(self, task: Task, aim: Layout) -> None:
        self.task, self.aim, measured = task, aim, len(task.disturbances)
        self.now = Layout(
            shift=1, share=1, time=1, belief=(task.states, 3), last_input=task.inputs, parameters=len(task.parameters)
        )
        self.course = Layout(
            reference=len(task.quantities.names), settled_at=measured, disturbances=measured, wander=measured
        )
        self._stiffness = limits.stiffness(task)

    def situation(self, stages: int) -> list[ca.MX]:
        """New symbols for now, the aim and the course."""
        course = ca.MX.sym("course", self.course.size, stages + 1)
        return [ca.MX.sym("now", self.now.size), ca.MX.sym("aim", self.aim.size), course]

    def data(self, situation: list[ca.MX], multipliers: Any = None, widths: Any = None) -> tuple[ca.MX, ca.MX]:
        """The plan's first state, and the data of each stage and of the end."""
        task, count = self.task, situation[2].size2()
        now, aim = self.now.split(situation[0]), self.aim.split(situation[1])
        now.state, now.offset, now.deviation = ca.horzsplit(now.belief)
        course = SimpleNamespace(**{name: situation[2][span, :] for name, span in self.course.spans.items()})
        reference = course.reference + ca.repmat(aim.by_offset @ now.offset, 1, count)
        if task.disturbances:
            reference += aim.by_disturbance @ (course.disturbances - course.settled_at)
        share = ca.horzcat(now.share, ca.DM.ones(1, count - 1))
        times = now.time + task.seconds * (np.arange(1.0, count + 1)[None] - share)
        values = ca.vertcat(repeated(now.parameters, count), course.disturbances)
        data = task.stage.table(
            count,
            share=share,
            time=times,
            reference=reference,
            weights=aim.weights,
            offset=now.offset,
            values=values,
            deviation=now.deviation,
            wander=course.wander,
            stiffness=self._stiffness(reference[:, -1], aim.weights, times[-1], values[:, -1]),
            multipliers=ca.DM.zeros(task.limits) if multipliers is None else multipliers,
            widths=ca.DM.zeros(task.limits) if widths is None else widths,
        )
        start = task.aligned(task.quantities.lifted(now.state), reference)
        return ca.vertcat(start, now.last_input[task.remembered, 0]), data
