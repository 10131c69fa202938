"""A target as the solver needs it: weights, the nearest steady state, and the LQR that holds it."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from numbers import Real
from typing import Any

import casadi as ca
import numpy as np

from eqlctl.arrays import Array, wrap
from eqlctl.controllers.algebra import clamp, solve_definite, symmetric
from eqlctl.controllers.task import INPUT_WEIGHT, Task
from eqlctl.errors import EqlctlError, require_known
from eqlctl.model.buffered import Buffered, dense_function
from eqlctl.model.model import Model

Course = float | Sequence[float] | Array | Callable[[float], float]
Target = Mapping[str, Course]

UNTARGETED_WEIGHT = 0.05
STEADY = 1e-3  # sizes per radian of the fastest motion
EXACT, HOLDABLE = 0.003, 0.1  # sizes by which the steady state differs from the target


def courses(model: Model, target: Target) -> dict[str, Callable[[float], float]]:
    """Each targeted state as a function of time. The rate of a targeted position follows from it."""
    if not isinstance(target, Mapping) or not target:
        raise EqlctlError(f"target must map at least one state to a value, such as {{{model.states[0]!r}: 0}}")
    require_known(target, model.states, "state in target")
    found = {name: _as_function(name, course, model.dt) for name, course in target.items()}
    for position, (rate, gain) in sorted(model.rates.items()):
        if course := found.get(model.states[position]):
            is_angle = model.states[position] in model.angles
            found.setdefault(model.states[rate], partial(_rate_of, course, model.dt, gain, is_angle))
    return found


def _as_function(name: str, course: Any, dt: float) -> Callable[[float], float]:
    try:
        samples = np.atleast_1d(np.array(course(0.0) if callable(course) else course, dtype=float))
    except (TypeError, ValueError):
        samples = np.array([np.nan])
    if samples.ndim != 1 or not samples.size or not np.isfinite(samples).all():
        raise EqlctlError(f"the target of {name!r} must be a finite number, a sequence of them or a function of time")
    return course if callable(course) else partial(_sample_of, samples, dt)


def _sample_of(samples: Array, dt: float, time: float) -> float:
    return float(samples[min(round(time / dt), len(samples) - 1)])


def _rate_of(course: Callable[[float], float], dt: float, gain: float, is_angle: bool, time: float) -> float:
    change = course(time + dt) - course(time)
    return (wrap(change) if is_angle else change) / dt / gain


class Goal:
    """Attributes:
    weights: (states + inputs,) of each squared distance from the reference.
    rest: (states + inputs,) the steady state nearest the target.
    rest_by_offset: (states, states + inputs) how it moves with an offset on each rate.
    lqr: the cost-to-go matrix at `rest` and the feedback gain, flat.
    parameters: as in `Task`; the caller writes them.
    is_holdable: whether `rest` is steady and close to the target.
    """

    def __init__(self, task: Task, weights: Mapping[str, float]) -> None:
        require_known(weights, task.model.signals.variables, "name in weights")
        self._task, self._own_weights = task, weights
        self.rest: Array
        self.parameters = np.zeros(task.parameters)
        self._settle, self._regulate = Buffered(_steady_state(task)), Buffered(_regulator(task))

    def aim(self, target: Target, time: float) -> None:
        task, model, scales = self._task, self._task.model, self._task.scales
        names, found = model.signals.variables, courses(model, target)
        wanted = np.array([found[name](time) if name in found else scales.middle[i] for i, name in enumerate(names)])
        for name, value, low, high in zip(names, wanted, scales.low, scales.high):
            if name in found and not low <= value <= high:
                raise EqlctlError(f"the target of {name!r}, {value:g}, is outside its limits ({low:g}, {high:g})")
        targeted = np.isin(names, list(found))
        wanted[task.states :] = scales.neutral
        wanted = np.where(targeted, wanted, np.clip(wanted, scales.low, scales.high))
        self.target, self.is_moving = (dict(target), not all(isinstance(course, Real) for course in target.values()))
        self._courses = [(names.index(name), course) for name, course in found.items()]

        # An untargeted rate is damped, and an untargeted state is kept off its limits.
        is_rate = np.isin(np.arange(len(names)), [rate for rate, _ in model.rates.values()])
        relative = np.where(targeted, 1.0, UNTARGETED_WEIGHT * (is_rate | np.isfinite(scales.high - scales.low)))
        relative[task.states :] = INPUT_WEIGHT
        self.weights = relative / scales.size**2
        for name, weight in self._own_weights.items():
            self.weights[names.index(name)] = weight

        # A position need not rest if its rate has a target of its own.
        resting = np.ones(task.states)
        for position, (rate, _) in model.rates.items():
            resting[position] = not targeted[rate]
        self._pulls = np.where(targeted, 1.0, 1e-4), resting
        # An input that enters as its square has no slope at zero, so the search may need another start.
        for share in (None, 0.5, 0.8, 0.2):
            start = (
                wanted if share is None else np.append(wanted[: task.states], task.low + share * (task.high - task.low))
            )
            rest, by_offset, drift = self._settle(start, wanted, *self._pulls, self.parameters)
            is_steady = bool(drift[0, 0] < STEADY)
            is_near = is_steady and bool(np.abs((rest[0] - wanted) / scales.size)[targeted].max() < EXACT)
            if share is None or is_near:
                self.rest, self.rest_by_offset = (
                    (rest[0], by_offset) if is_steady else (wanted, np.zeros_like(by_offset))
                )
                distance = np.abs((self.rest - wanted) / scales.size)[targeted].max()
                self.is_holdable = bool(self.is_moving or (is_steady and distance < HOLDABLE))
            if is_near:
                break
        self._wanted = wanted
        self.regulate()

    def settle(self) -> None:
        """Follow a small change of `parameters` with the steady state."""
        rest, by_offset, drift = self._settle(self.rest, self._wanted, *self._pulls, self.parameters)
        if drift[0, 0] < STEADY:
            self.rest, self.rest_by_offset = rest[0], by_offset

    def regulate(self) -> None:
        data = np.concatenate([[1.0], self.rest, self.weights, np.zeros(self._task.states), self.parameters])
        self.lqr = np.nan_to_num(self._regulate(data)[0][0], posinf=0, neginf=0)

    def references(self, times: Array) -> Array:
        """(times, states + inputs): each moving target's value, with the other states and inputs that hold it."""
        references, scales = np.tile(self.rest, (len(times), 1)), self._task.scales
        columns = [column for column, _ in self._courses]
        for row, time in zip(references, times.tolist()) if self.is_moving else ():
            wanted = np.array([course(time) for _, course in self._courses], dtype=float)
            row[columns] = np.where(np.isfinite(wanted), wanted, row[columns]).clip(
                scales.low[columns], scales.high[columns]
            )
            rest, _, drift = self._settle(row, row, *self._pulls, self.parameters)
            if drift[0, 0] < STEADY:
                row[:] = np.where(self._pulls[0] == 1, row, rest[0])
        return references

    def can_follow(self, time: float) -> bool:
        """Whether the target can be held or, if it moves, is within the limits at this time."""
        scales = self._task.scales
        return self.is_holdable and not (
            self.is_moving
            and not all(scales.low[column] <= course(time) <= scales.high[column] for column, course in self._courses)
        )


def _steady_state(task: Task) -> ca.Function:
    """Gauss–Newton on the distance from the target, with the rates as heavily weighted residuals."""
    scales, count = task.scales, task.states + task.inputs
    point, wanted, pull = (ca.SX.sym(name, count) for name in ("point", "wanted", "pull"))
    resting, offset = ca.SX.sym("resting", task.states), ca.SX.sym("offset", task.states)
    values = ca.SX.sym("parameters", task.parameters)
    rates = task.dynamics(point[: task.states], point[task.states :], values) + offset
    drift = resting * rates / (scales.size[: task.states] * scales.pace)
    residual = ca.vertcat(1e4 * drift, ca.sqrt(pull) * (point - wanted) / scales.size)
    slopes = ca.jacobian(residual, point) @ ca.diag(scales.size)
    step = -solve_definite(slopes.T @ slopes, slopes.T @ residual)
    moved = clamp(
        point + scales.size * step / ca.fmax(1, ca.norm_inf(step * np.where(task.is_angle, 2.0, 0.5))),
        scales.low,
        scales.high,
    )
    outputs = [moved, ca.jacobian(scales.size * step, offset), ca.norm_inf(drift)]
    iterate = dense_function(
        "settle", [point, wanted, pull, resting, values], ca.substitute(outputs, [offset], [0 * offset])
    )
    rest, *others = arguments = iterate.mx_in()
    for _ in range(15):
        rest, by_offset, left = iterate(rest, *others)
    return ca.Function("steady_state", arguments, [rest, by_offset, left])


def _regulator(task: Task) -> ca.Function:
    """The Riccati recursion over a long but finite time, which exists even where some state cannot be steered."""
    z, u, data = task.symbols
    size, both = task.size, ca.vertcat(z, u)
    motion = ca.jacobian(task.advance(z, u, data), both)
    hessian = task.expansion(z, u, data)[1] / 2 + ca.diag(1e-6 / task.sizes**2)
    reference = task.unpack(data)[1]
    at_rest = ca.vertcat(
        reference[: task.states], *(reference[task.states + i] for i in task.remembered), reference[task.states :]
    )
    linearise = dense_function("linearise", [data], ca.substitute([motion, hessian], [both], [at_rest]))

    value, slopes, costs = (
        ca.SX.sym("value", size, size),
        ca.SX.sym("slopes", motion.shape),
        ca.SX.sym("costs", hessian.shape),
    )
    total = costs + slopes.T @ value @ slopes
    gain = -solve_definite(total[size:, size:], total[size:, :size])
    earlier = symmetric(total[:size, :size] + total[:size, size:] @ gain)
    recursion = dense_function("riccati", [value, slopes, costs], [earlier, gain])
    (given,) = linearise.mx_in()
    values, gains = recursion.mapaccum(200)(ca.DM.zeros(size, size), *linearise(given))
    return ca.Function("regulator", [given], [ca.vertcat(ca.vec(values[:, -size:]), ca.vec(gains[:, -size:]))])
