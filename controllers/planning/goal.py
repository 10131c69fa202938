"""A target as the solver needs it: an aim, and the course of references over the stages."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from eqlctl.arrays import Array
from eqlctl.controllers.planning.aim import STEADY, Aiming
from eqlctl.controllers.planning.roles import roles
from eqlctl.controllers.planning.stages import Stages
from eqlctl.controllers.problem.courses import Target, courses, rate_of
from eqlctl.errors import EqlctlError, require_known
from eqlctl.model.buffered import Buffered

FOLLOWED = 0.01  # sizes by which the nearest pose may miss a moving output
MOST_ROUNDS = 4  # of settling, for one reference of a moving target
RENEWED_REFERENCES = 12  # the first, one at each step, while the parameters or the disturbances may change


class Goal:
    """Attributes:
    aim: the vector that `Aiming` lays out.
    course: (stages + 1, ·) a row of `Stages.course` for each stage.
    allowed: (2, quantities) the least and the most that a target may be: within the limits, and where the model holds.
    """

    def __init__(
        self,
        stages: Stages,
        aiming: Aiming,
        weights: Mapping[str, float],
        horizons: Sequence[int],
        trusted: Mapping[str, tuple[float, float]],
    ) -> None:
        self._task, self._layout, self._own_weights = stages.task, aiming.layout, weights
        require_known(weights, self._task.quantities.names, "name in weights")
        quantities = self._task.quantities
        low, high = np.transpose([trusted.get(name, (-np.inf, np.inf)) for name in quantities.names])
        self.allowed = np.array([np.maximum(low, quantities.low), np.minimum(high, quantities.high)])
        self._aim, self._settle, self._renew = map(Buffered, (aiming.aim, aiming.settle, aiming.renew))
        self._spans, self._columns = aiming.layout.spans, stages.course.spans
        self.aim, self.course = np.zeros(aiming.layout.size), np.zeros((horizons[-1] + 1, stages.course.size))
        self._rates = np.flatnonzero(stages.task.model.is_rate).tolist()
        self._turn, self._first_horizon = 0, horizons[0] * stages.task.seconds

    @property
    def buffers(self) -> list[Buffered]:
        return [self._aim, self._settle, self._renew]

    @property
    def rest(self) -> Array:
        return self.aim[self._spans["rest"]]

    @property
    def is_holdable(self) -> bool:
        return self.is_moving or bool(self.aim[self._spans["is_holdable"].start])

    def expect(self, disturbances: ArrayLike, wander: ArrayLike) -> None:
        """Each (stages + 1, disturbances), as in `Forecast`."""
        self.course[:, self._columns["disturbances"]], self.course[:, self._columns["wander"]] = disturbances, wander

    def set(self, target: Target, time: float) -> None:
        """Check a target and take it. `begin` then aims at it."""
        task, quantities = self._task, self._task.quantities
        found = courses(task.model, quantities.outputs.names, target)
        for name, low, high in zip(quantities.names, quantities.low, quantities.high):
            if name in found and not low <= (value := found[name](time)) <= high:
                raise EqlctlError(f"the target of {name!r}, {value:g}, is outside its limits ({low:g}, {high:g})")
        self.target, self.is_moving = dict(target), not all(isinstance(each, Real) for each in target.values())
        self._targeted, self._courses = [quantities.names.index(name) for name in found], list(found.values())
        self._outputs = [place for place in self._targeted if place >= task.states]

    def begin(self, time: float, state: Array, parameters: Array) -> None:
        """Aim from this state, and lay the course from the stage that begins at `time`."""
        self.aim[:] = self._aim(self.wish(time), state, self._values(parameters, 0))[0]
        self.hold()
        stays, must_rest = (self.aim[self._spans[name]] for name in ("stays", "must_rest"))
        self._is_carrier = stays * must_rest * (1 - self._task.model.is_position)
        for stage in range(len(self.course) * self.is_moving):
            self._refer(stage, max(0, stage - 1), time, parameters)

    def follow(self, time: float, shift: bool, parameters: Array, stages: int) -> None:
        """Keep up with a moving target, a little at each step. Plans have that many stages."""
        task = self._task
        if shift:
            kept = slice(self._columns["disturbances"].start)
            self.course[:-1, kept] = self.course[1:, kept]
            self._refer(len(self.course) - 1, -2, time, parameters)
        if task.parameters or task.disturbances:
            self._turn = (self._turn + 1) % min(RENEWED_REFERENCES, stages + 1)
            self._refer(self._turn, max(0, self._turn - 1), time, parameters)
        if shift:
            self.aim[:] = self._near(0, time)
            self.aim[self._spans["time"]] = time + stages * task.seconds
            end = self.course[stages, self._columns["reference"]]
            self.aim[:] = self._renew(self.aim, self._values(parameters, 0), end)[0]

    def can_follow(self, time: float) -> bool:
        """Whether a moving target is where it is allowed to be, and a pose gives it."""
        (low, high), sizes = self.allowed, self._task.quantities.size
        rest, wanted = self.rest, self.aim[self._spans["wanted"]]
        is_within = all(
            low[place] <= course(time) <= high[place] for place, course in zip(self._targeted, self._courses)
        )
        return is_within and all(abs(rest[place] - wanted[place]) < FOLLOWED * sizes[place] for place in self._outputs)

    def wish(self, time: float) -> Array:
        """An aim with the parts that its caller writes."""
        aim = np.zeros(self._layout.size)
        for name, values in roles(self._task, self._targeted, self.target, self.is_moving, self._own_weights).items():
            aim[self._spans[name]] = values
        aim[self._spans["time"]] = time + self._first_horizon
        self._write_target(aim, time)
        return aim

    def _write_target(self, aim: Array, time: float) -> None:
        """A course that is not finite, or not allowed, stands still."""
        quantities, model = self._task.quantities, self._task.model
        wanted, speeds = aim[self._spans["wanted"]], aim[self._spans["speeds"]]
        for place, course in zip(self._targeted, self._courses):
            if math.isfinite(value := course(time)):
                wanted[place] = min(max(value, self.allowed.item(0, place)), self.allowed.item(1, place))
            is_angle = quantities.names[place] in model.angles
            is_free = wanted[place] == value and place not in self._rates
            speed = rate_of(course, model.dt, 1.0, is_angle, time) if is_free else 0.0
            speeds[place] = speed if math.isfinite(speed) else 0.0

    def _values(self, parameters: Array, stage: int) -> Array:
        return np.concatenate([parameters, self.course[stage, self._columns["disturbances"]]])

    def hold(self) -> None:
        """Lay the course on the aim's steady state."""
        self.course[:, self._columns["reference"]] = self.rest
        self.course[:, self._columns["settled_at"]] = self.aim[self._spans["settled_at"]]

    def _near(self, stage: int, time: float) -> Array:
        """The aim for the target at this time, starting from that stage's reference."""
        task, aim, reference = self._task, self.aim.copy(), self.course[stage, self._columns["reference"]]
        wanted, point, stays = (aim[self._spans[name]] for name in ("wanted", "point", "stays"))
        wanted[: task.states] += stays * (reference - wanted)[: task.states]
        self._write_target(aim, time)
        point[:] = np.where(aim[self._spans["is_targeted"]], wanted, reference)[: len(point)]
        return aim

    def _refer(self, stage: int, beside: int, time: float, parameters: Array) -> None:
        """Write a stage's reference: the target then, with the other states and the inputs that keep to it."""
        task, row, columns = self._task, self.course[stage], self._columns
        aim, values = self._near(beside, time + stage * task.seconds), self._values(parameters, stage)
        aim, reached = self._settled(aim, values)
        if reached is None:
            reached, row[columns["settled_at"]] = (self.course[beside, columns[n]] for n in ("reference", "settled_at"))
        else:
            row[columns["settled_at"]] = row[columns["disturbances"]]
            # Those states do not rest but move from one reference to the next, as a heading does in a bend.
            speeds = (reached - self.course[beside, columns["reference"]])[: task.states] / task.seconds
            if stage != beside and (speeds := speeds * self._is_carrier).any():
                aim[self._spans["speeds"]][: task.states] += speeds
                moving = self._settled(aim, values)[1]
                inputs = slice(task.states, task.states + task.inputs)
                reached[inputs] = (reached if moving is None else moving)[inputs]
        row[columns["reference"]] = np.where(aim[self._spans["is_targeted"]], aim[self._spans["wanted"]], reached)

    def _settled(self, aim: Array, values: Array) -> tuple[Array, Array | None]:
        """The aim after its search, and the quantities there if they are steady."""
        for _ in range(MOST_ROUNDS):
            (aim,), (reached,), drift, length = self._settle(aim, values)
            if length < STEADY:
                break
        return aim, reached if drift < STEADY else None
