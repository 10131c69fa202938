"""A target as the solver needs it: weights, the nearest steady state, and the LQR that holds it."""

from collections.abc import Callable, Mapping, Sequence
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
HOLDABLE = 0.1  # sizes by which the steady state may differ from the target


def courses(model: Model, target: Target) -> dict[str, Callable[[float], float]]:
    """Each targeted state as a function of time. The rate of a targeted position follows from it."""
    if not isinstance(target, Mapping) or not target:
        raise EqlctlError(f"target must map at least one state to a value, such as {{{model.states[0]!r}: 0}}")
    require_known(target, model.states, "state in target")
    found = {name: _as_function(name, course, model.dt) for name, course in target.items()}
    for position, (rate, gain) in sorted(model.rates.items()):
        if course := found.get(model.states[position]):
            is_angle = model.states[position] in model.angles
            found.setdefault(model.states[rate], _rate_of(course, model.dt, gain, is_angle))
    return found


def _as_function(name: str, course: Any, dt: float) -> Callable[[float], float]:
    try:
        samples = np.atleast_1d(np.array(course(0.0) if callable(course) else course, dtype=float))
    except (TypeError, ValueError):
        samples = np.array([np.nan])
    if samples.ndim != 1 or not samples.size or not np.isfinite(samples).all():
        raise EqlctlError(f"the target of {name!r} must be a finite number, a sequence of them or a function of time")
    return course if callable(course) else lambda time: float(samples[min(round(time / dt), len(samples) - 1)])


def _rate_of(course: Callable[[float], float], dt: float, gain: float, is_angle: bool) -> Callable[[float], float]:
    def rate(time: float) -> float:
        change = course(time + dt) - course(time)
        return (wrap(change) if is_angle else change) / dt / gain

    return rate


class Goal:
    """Attributes:
    weights: (states + inputs,) of each squared distance from the reference.
    rest: (states + inputs,) the steady state nearest the target.
    rest_by_offset: (states, states + inputs) how it moves with an offset on each rate.
    lqr: the cost-to-go matrix at `rest` and the feedback gain, flat.
    is_holdable: whether `rest` is steady and close to the target.
    """

    def __init__(self, task: Task, weights: Mapping[str, float]) -> None:
        require_known(weights, task.model.signals.variables, "name in weights")
        self._task, self._own_weights = task, weights
        self._settle, self._regulate = Buffered(_steady_state(task)), Buffered(_regulator(task))

    def aim(self, target: Target, time: float) -> None:
        task, model, scales = self._task, self._task.model, self._task.scales
        names, found = model.signals.variables, courses(model, target)
        wanted = np.array([found[name](time) if name in found else scales.middle[i] for i, name in enumerate(names)])
        for name, value, low, high in zip(names, wanted, scales.low, scales.high):
            if name in found and not low <= value <= high:
                raise EqlctlError(f"the target of {name!r}, {value:g}, is outside its limits ({low:g}, {high:g})")
        targeted = np.isin(names, list(found))
        wanted[task.states :] = np.clip(0, task.low, task.high)
        wanted = np.where(targeted, wanted, np.clip(wanted, scales.low, scales.high))
        self.target, self.is_moving = (dict(target), not all(isinstance(course, Real) for course in target.values()))
        self.targeted = targeted[: task.states]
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
        rest, self.rest_by_offset, drift = self._settle(wanted, np.where(targeted, 1.0, 1e-4), resting)
        self.rest = rest[0]
        distance = np.abs((self.rest - wanted) / scales.size)[targeted].max()
        self.is_holdable = bool(drift[0, 0] < 1e-3 and (self.is_moving or distance < HOLDABLE))
        if not drift[0, 0] < 1e-3:
            self.rest, self.rest_by_offset = wanted, np.zeros_like(self.rest_by_offset)
        data = np.concatenate([[1.0], self.rest, self.weights, np.zeros(task.states)])
        self.lqr = np.nan_to_num(self._regulate(data)[0][0], posinf=0, neginf=0)

    def references(self, times: Array) -> Array:
        """(times, states + inputs). A course that is not finite at some time holds `rest` there."""
        references = np.tile(self.rest, (len(times), 1))
        for column, course in self._courses if self.is_moving else ():
            references[:, column] = [course(time) for time in times.tolist()]
        scales = self._task.scales
        return np.where(np.isfinite(references), references, self.rest).clip(scales.low, scales.high)


def _steady_state(task: Task) -> ca.Function:
    """Gauss–Newton on the distance from the target, with the rates as heavily weighted residuals."""
    scales, count = task.scales, task.states + task.inputs
    point, wanted, pull = (ca.SX.sym(name, count) for name in ("point", "wanted", "pull"))
    resting, offset = ca.SX.sym("resting", task.states), ca.SX.sym("offset", task.states)
    rates = task.dynamics(point[: task.states], point[task.states :]) + offset
    drift = resting * rates / (scales.size[: task.states] * scales.pace)
    residual = ca.vertcat(1e4 * drift, ca.sqrt(pull) * (point - wanted) / scales.size)
    slopes = ca.jacobian(residual, point) @ ca.diag(scales.size)
    step = -solve_definite(slopes.T @ slopes, slopes.T @ residual)
    moved = clamp(point + scales.size * step / ca.fmax(1, 2 * ca.norm_inf(step)), scales.low, scales.high)
    outputs = [moved, ca.jacobian(scales.size * step, offset), ca.norm_inf(drift)]
    iterate = dense_function("settle", [point, wanted, pull, resting], ca.substitute(outputs, [offset], [0 * offset]))
    arguments = iterate.mx_in()[1:]
    rest = arguments[0]
    for _ in range(15):
        rest, by_offset, left = iterate(rest, *arguments)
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
