"""The values of hidden states: at a start that has no past, and along a trial."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import casadi as ca
import numpy as np
from scipy.optimize import least_squares

from eqlctl.arrays import Array
from eqlctl.data.rates import NOISE_ORDER, white_noise
from eqlctl.data.trial import Trial
from eqlctl.model.buffered import Buffered, dense_function

if TYPE_CHECKING:
    from eqlctl.model.model import Model

MODEL_ERRORS = (1e-7, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1)  # of a state's size in one step; the likeliest is used
LEAST_NOISE = 1e-8  # of that size
TIE_BREAK = 1e-6  # the pull to the middle, on what the rates leave open


def steadiest(rates: Callable[[Array], Array], logged: Array, ranges: Array, bounds: Array) -> Array:
    """The hidden states at which the machine is nearest to rest under some input, as if that had been held before.

    Args:
        rates: of (states + inputs,). ranges, bounds: (states + inputs, 2) the usual and the possible values.
    """
    middle, size = ranges.mean(axis=1)[len(logged) :], np.ptp(ranges, axis=1) + 1e-300
    low, high = (bounds[len(logged) :].T - middle) / size[len(logged) :]

    def point(shares: Array) -> Array:
        return np.append(logged, middle + size[len(logged) :] * shares)

    count = len(rates(point(0 * middle)))
    unit = np.abs(np.nan_to_num(rates(point(0 * middle + 1 / 4)) / size[:count])).max() + 1e-300

    def misses(shares: Array) -> Array:
        return np.append(np.nan_to_num(rates(point(shares)) / size[:count] / unit), TIE_BREAK * shares)

    found = least_squares(misses, np.clip(0, low, high), bounds=(low - 1e-12, high + 1e-12), xtol=1e-14, gtol=1e-14)
    return point(found.x)[len(logged) : count]


def with_hidden_states(model: "Model", runs: Sequence[Trial]) -> list[Trial]:
    """The runs, which have the model's logged states, with a column for each hidden one."""
    signals, count = model.signals.replace(derived=runs[0].signals.derived), len(model.signals.logged)
    dynamics, seconds = model.to_casadi(), ca.SX.sym("seconds")
    x, u = dynamics.sx_in()
    step = ca.Function(
        "step", [x, u, seconds], [model.casadi_step(lambda z: dynamics(z, u), x, seconds, model.stepping)]
    )
    estimates = _filtered(
        step,
        [replace(run, inputs=run.acting_inputs(model.delay)) for run in runs],
        np.array([model.completed(run.states[0]) for run in runs]),
        ~np.isin(signals.logged, signals.derived),
        np.ptp(model.usual_ranges[: len(model.states)], axis=1) / 2,
    )
    return [
        replace(run, states=np.hstack([run.states, each[:, count:]]), signals=signals)
        for run, each in zip(runs, estimates)
    ]


def _filtered(step: ca.Function, runs: Sequence[Trial], starts: Array, is_read: Array, sizes: Array) -> list[Array]:
    """(n, states) for each run: an extended Kalman filter's estimates, each from the samples up to its own.

    Args:
        step: (x, u, seconds) → x. runs: with their inputs as they act. starts: (runs, states).
        is_read: (logged states,) which are measurements. sizes: (states,).
    """
    count, read = len(sizes), np.flatnonzero(is_read).tolist()
    paths = [run.unwrapped_states()[:, read] for run in runs]
    rough = np.vstack([np.zeros((1, len(read))), *(np.diff(path, NOISE_ORDER, axis=0) for path in paths)])
    noise = white_noise(rough, NOISE_ORDER) ** 2 + (LEAST_NOISE * sizes[read]) ** 2
    update, found = _update(step, read, noise, sizes), []
    spread = np.diag(sizes**2)
    spread[read, read] = noise
    for run, path, start in zip(runs, paths, starts):
        table = np.column_stack([path[1:], run.inputs, np.diff(run.time)])
        sweep = Buffered(update.mapaccum(len(table)))
        results = [sweep(np.append(start, spread), table, error) for error in MODEL_ERRORS]
        found.append([(np.vstack([start, beliefs[:, :count]]), surprises.sum()) for beliefs, surprises in results])
    best = int(np.nan_to_num(np.sum([[loss for _, loss in each] for each in found], axis=0), nan=np.inf).argmin())
    return [np.where(np.isfinite(each[best][0]), each[best][0], start) for each, start in zip(found, starts)]


def _update(step: ca.Function, read: list[int], noise: Array, sizes: Array) -> ca.Function:
    """(estimate and covariance, a row of the table, the model's error) → the first a step on, and -2 log-likelihood."""
    count, error = len(sizes), ca.SX.sym("error")
    x, covariance = ca.SX.sym("x", count), ca.SX.sym("covariance", count, count)
    readings, u, seconds = ca.SX.sym("readings", len(read)), ca.SX.sym("u", step.numel_in(1)), ca.SX.sym("seconds")
    estimate = step(x, u, seconds)
    motion, surprise = ca.jacobian(estimate, x), 0
    spread = motion @ covariance @ motion.T + error**2 * ca.diag(sizes**2)
    for row, state in enumerate(read):
        gap, variance = readings[row] - estimate[state], ca.fabs(spread[state, state]) + noise[row]
        gain = spread[:, state] / variance
        estimate, spread = estimate + gain * gap, spread - gain @ spread[state, :]
        surprise += gap**2 / variance + ca.log(variance)
    belief, later = ca.veccat(x, covariance), ca.veccat(estimate, (spread + spread.T) / 2)
    return dense_function("filter", [belief, ca.vertcat(readings, u, seconds), error], [later, surprise])
