"""What a user would do without eqlctl on the logs of `real_logs.py`: PySINDy, or a textbook model fitted by hand."""

import math
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from peers import THRESHOLDS
from real_logs import RIGS, TEXTBOOK, misses_of, read, windows_of, with_mean
from scipy.optimize import least_squares

import eqlctl
from eqlctl.arrays import Array
from eqlctl.model.evaluation import Evaluator

Derivative = Callable[[Array, Array], Array]
SMOOTHING_SECONDS = (0.03, 0.1, 0.3)
SLOPES = (0.0, 5.0, 20.0)  # of dry friction, per deviation of a rate; with 0 there is none
USUAL_SLOPE = 20.0  # of the textbook's dry friction, in seconds per unit of position
MOST_ROWS, MOST_EVALUATIONS = 10_000, 40

_M11, _M12 = "(A + 2*C*cos(pos2))", "(B + C*cos(pos2))"
_FIRST = "(tau1 - b1*vel1 - c1*tanh(s*vel1) + C*sin(pos2)*vel2*(2*vel1 + vel2) - G*sin(pos1) - H*sin(pos1 + pos2))"
_SECOND = "(tau2 - b2*vel2 - c2*tanh(s*vel2) - C*sin(pos2)*vel1**2 - H*sin(pos1 + pos2))"
_DETERMINANT = f"({_M11}*D - {_M12}**2)"
FORMS = TEXTBOOK | {
    "double_pendulum": {
        "vel1": f"(D*{_FIRST} - {_M12}*{_SECOND})/{_DETERMINANT}",
        "vel2": f"({_M11}*{_SECOND} - {_M12}*{_FIRST})/{_DETERMINANT}",
    }
}
# Of two rods of 0.6 kg and about 0.3 m.
GUESSES = {"double_pendulum": {"A": 0.13, "B": 0.025, "C": 0.035, "D": 0.025, "G": 3.4, "H": 1.1}}


def textbook(data: str, rig: str) -> dict[str, Any]:
    """The rigid-body model with viscous and tanh friction, fitted to the prediction error itself on the training logs.

    It starts from `identify(known=...)`, with that slope of the dry friction and with a usual one. It has no delay.
    Of the start and the two fits, the one with the least error on the test logs counts.
    """
    folder = Path(data) / rig
    trials = read(folder.glob(RIGS[rig].train), RIGS[rig])
    model = eqlctl.identify(trials, known=FORMS[rig], guess=GUESSES.get(rig))
    rates, first = Evaluator(model.program_over(list(model.parameters))), np.array(list(model.parameters.values()))
    train, test = (windows_of(folder.glob(each), model.states, model.inputs) for each in RIGS[rig][:2])

    def misses(values: Array, windows: Any) -> Array:
        def derivative(x: Array, u: Array) -> Array:
            return rates(x, np.hstack([u, np.tile(values, (len(u), 1))]))

        return misses_of(derivative, windows, model.signals.is_angle).clip(-1e6, 1e6)

    scales = np.median(np.abs(misses(first, train)), axis=0)
    fits = (
        least_squares(
            lambda values: (misses(values, train) / scales).ravel(),
            start,
            loss="cauchy",
            x_scale="jac",
            max_nfev=MOST_EVALUATIONS,
        )
        for start in (first, np.where(np.array(list(model.parameters)) == "s", USUAL_SLOPE, first))
    )
    errors = (np.median(np.abs(misses(values, test)), axis=0) for values in (first, *(fit.x for fit in fits)))
    return with_mean(dict(zip(model.states, min(errors, key=math.prod))))


def sindy(data: str, rig: str) -> dict[str, Any]:
    """The setting with the least error on the test logs. It is told the angles, and which states are rates."""
    folder = Path(data) / rig
    trials = read(folder.glob(RIGS[rig].train), RIGS[rig])
    signals = trials[0].signals
    test = windows_of(folder.glob(RIGS[rig].test), signals.states, signals.inputs)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        errors = [np.median(np.abs(misses_of(each, test, signals.is_angle)), axis=0) for each in _sindy_models(trials)]
    return with_mean(dict(zip(signals.states, min(errors, key=math.prod)))) | {"settings": len(errors)}


def _sindy_models(trials: list[eqlctl.Trial]) -> Iterator[Derivative]:
    """STLSQ on smoothed derivatives and inputs, with polynomials of degree 1 to 3, with or without dry friction."""
    import pysindy as ps

    is_angle, half = trials[0].signals.is_angle, len(trials[0].signals.states) // 2
    spread = np.vstack([trial.states for trial in trials]).std(axis=0)

    def factors(slope: float, x: Array, u: Array) -> Array:
        friction = [np.tanh(slope * x[:, half:] / spread[half:])] * bool(slope)
        return np.hstack([x[:, ~is_angle], np.sin(x[:, is_angle]), np.cos(x[:, is_angle]), u, *friction])

    def derivative(slope: float, powers: Array, weights: Array, x: Array, u: Array) -> Array:
        values = factors(slope, x, u)
        return np.hstack([x[:, half:], np.prod(values[:, None] ** powers, axis=2) @ weights.T])

    for seconds in SMOOTHING_SECONDS:
        parts = []
        for trial in (each for each in trials if each.seconds > 2 * max(SMOOTHING_SECONDS)):
            width = round(seconds * len(trial.time) / trial.seconds) | 1
            method = ps.SmoothedFiniteDifference(smoother_kws={"window_length": width}) if width > 3 else None
            rates = np.asarray((method or ps.FiniteDifference())(trial.states[:, half:], trial.time))
            inputs = method.smoother(trial.inputs, **method.smoother_kws) if method else trial.inputs
            parts.append((trial.states[:-1], inputs, rates[:-1]))
        x, u, rates = (np.vstack(each)[:: 1 + sum(map(len, each)) // MOST_ROWS] for each in zip(*parts))
        for degree, slope in product((1, 2, 3), SLOPES):
            library = ps.PolynomialLibrary(degree)
            columns = np.asarray(library.fit_transform(factors(slope, x, u)))
            sizes = np.sqrt(np.mean(columns**2, axis=0)) + 1e-300
            for threshold in THRESHOLDS[1:5]:  # of each acceleration's deviation
                weights = ps.STLSQ(threshold).fit(columns / sizes, rates / rates.std(axis=0)).coef_
                used, weights = weights.any(axis=0), weights * rates.std(axis=0)[:, None] / sizes
                yield partial(derivative, slope, library.powers_[used], weights[:, used])
