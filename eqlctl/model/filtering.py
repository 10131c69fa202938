"""An extended Kalman filter along a trial. Each estimate rests only on the readings up to its own row.

Nothing tells it how noisy the machine and its sensors are. The best filter has white innovations, so it allows for
more process noise while a sensor's successive innovations agree in sign, and for less while they alternate. Its
covariance is in units of each state's recent innovations, so the user's units do not matter.
"""

from typing import TYPE_CHECKING

import casadi as ca
import numpy as np

from eqlctl.arrays import Array
from eqlctl.data.signals import Signals
from eqlctl.data.trial import Trial
from eqlctl.model.buffered import Buffered, dense_function

if TYPE_CHECKING:
    from eqlctl.model.model import Model

MEMORY = 100  # steps over which the innovations' variance is averaged
LEAST_INNOVATION = 1e-8  # of a state's size
UNKNOWN = 1e8  # the first variance of a state that no sensor reads
LOG_RATIOS = (-20.0, 10.0)  # the range of log(process noise / sensor noise)
SLOWEST_TUNING = 0.05  # the least step of that logarithm
BLOCK = 64  # rows in one call of CasADi


class Filter:
    """For trials with these signals. It reads each of their states that was not derived."""

    def __init__(self, model: "Model", signals: Signals) -> None:
        self._model = model
        self._read = [column for column, name in enumerate(signals.states) if name not in signals.derived]
        self._count = len(model.states)
        self._sizes = np.ptp(model.usual_ranges[: self._count], axis=1) / 2
        self._sizes[self._sizes == 0] = 1.0
        self._sweep = Buffered(self._update().mapaccum(BLOCK))

    def estimates(self, trial: Trial, inputs: Array) -> Array:
        """(n, states), with angles unwrapped. `inputs` (n - 1, inputs) are the trial's as they act."""
        readings = trial.unwrapped_states()[:, self._read]
        table = np.column_stack([readings[1:], inputs, np.diff(trial.time)])
        table = np.pad(table, ((0, -len(table) % BLOCK), (0, 0)), "edge")
        start = np.zeros(self._count)
        start[self._read] = readings[0]
        if not trial.signals.hidden:
            start = self._model.completed(start[: len(trial.signals.states)])
        belief = np.concatenate([start, self._first_covariance.ravel(), np.zeros(3 * len(self._read) + 1)])
        found = [start[None]]
        for block in np.split(table, len(table) // BLOCK):
            (beliefs,) = self._sweep(belief, block)
            belief = beliefs[-1]
            found.append(beliefs[:, : self._count].copy())
        return np.vstack(found)[: len(trial.time)]

    @property
    def _first_covariance(self) -> Array:
        return np.diag(np.where(np.isin(range(self._count), self._read), 1.0, UNKNOWN))

    def _update(self) -> ca.Function:
        """(belief, a row of readings, inputs and seconds) → the belief a step later."""
        model = self._model
        count = self._count
        correction = self._correction()
        belief = ca.MX.sym("belief", correction.numel_out(0))
        row = ca.MX.sym("row", len(self._read) + len(model.inputs) + 1)
        readings, u, seconds = ca.vertsplit(row, [0, len(self._read), row.numel() - 1, row.numel()])
        x = belief[:count]
        dynamics = model.to_casadi()
        predicted = model.casadi_step(lambda state: dynamics(state, u), x, seconds, model.stepping)

        # The step rule on the linearised equations takes one Jacobian, however many substeps there are.
        symbols = dynamics.sx_in()
        slopes = ca.Function("slopes", symbols, [ca.jacobian(dynamics(*symbols), symbols[0])])(x, u)
        is_position = ca.repmat(ca.DM(model.is_position), 1, count)
        motion = model.stepping.advance(lambda each: slopes @ each, ca.MX.eye(count), seconds, is_position)
        later = correction(belief, predicted, ca.densify(motion), readings, seconds)
        return dense_function("filter", [belief, row], [later])

    def _correction(self) -> ca.Function:
        """(belief, the predicted states, their slopes in the last ones, readings, seconds) → the next belief."""
        count = self._count
        read = self._read
        x = ca.SX.sym("x", count)
        covariance = ca.SX.sym("covariance", count, count)
        variances = ca.SX.sym("variances", len(read))
        last = ca.SX.sym("last_innovations", len(read))
        log_ratios = ca.SX.sym("log_ratios", len(read))
        steps = ca.SX.sym("steps")
        predicted = ca.SX.sym("predicted", count)
        motion = ca.SX.sym("motion", count, count)
        readings = ca.SX.sym("readings", len(read))
        seconds = ca.SX.sym("seconds")
        belief = ca.veccat(x, covariance, variances, last, log_ratios, steps)

        innovations = readings - predicted[read]
        new_variances = variances + (innovations**2 - variances) / ca.fmin(steps + 1, MEMORY)
        deviations = ca.sqrt(new_variances) + LEAST_INNOVATION * self._sizes[read]
        agreement = ca.tanh(innovations * last / deviations**2)
        new_ratios = log_ratios + ca.fmax(2 / ca.sqrt(steps + 4), SLOWEST_TUNING) * agreement
        new_ratios = ca.fmin(ca.fmax(new_ratios, LOG_RATIOS[0]), LOG_RATIOS[1])
        units, process = self._process_noise(deviations, ca.exp(new_ratios), seconds)

        # Half of the noise enters before the step, so that a rate's also reaches its position.
        scaled = ca.diag(1 / units) @ motion @ ca.diag(units)
        spread = scaled @ (covariance + ca.diag(process) / 2) @ scaled.T + ca.diag(process) / 2
        spread = ca.triu2symm(ca.triu(spread))
        estimate = predicted
        for place, state in enumerate(read):
            gain = spread[:, state] / (ca.fabs(spread[state, state]) + 1)
            estimate = estimate + units * gain * (readings[place] - estimate[state]) / units[state]
            spread = ca.triu2symm(ca.triu(spread - gain @ spread[state, :]))
        later = ca.veccat(self._model.casadi_unit(estimate), spread, new_variances, innovations, new_ratios, steps + 1)

        # Where the model has run away, the filter starts again from the readings.
        restart = ca.SX(ca.DM(self._model.usual_ranges[:count].mean(axis=1)))
        restart[read] = readings
        restart = ca.veccat(restart, self._first_covariance, ca.SX.zeros(3 * len(read) + 1))
        later = ca.if_else(ca.sumsqr(later) < np.inf, later, restart)
        return dense_function("correction", [belief, predicted, motion, readings, seconds], [later])

    def _process_noise(self, deviations: ca.SX, ratios: ca.SX, seconds: ca.SX) -> tuple[ca.SX, ca.SX]:
        """Each state's unit, and the variance of its noise in that unit, from those of the sensors.

        A rate that nothing reads takes over its position's noise. Any other unread state has the sensors' mean.
        """
        units = ca.SX(self._sizes * ca.exp(ca.sum1(ca.log(deviations / self._sizes[self._read])) / len(self._read)))
        process = ca.repmat(ca.exp(ca.sum1(ca.log(ratios)) / len(self._read)), self._count)
        units[self._read] = deviations
        process[self._read] = ratios
        for position, (rate, gain) in sorted(self._model.rates.items()):
            if rate not in self._read:
                units[rate] = units[position] / (abs(gain) * seconds)
                # A small gain grows only as the fourth root of a rate's noise, and as the root of a position's.
                process[rate] = process[position] * ca.fmin(process[position], 1)
                process[position] = 0
        return units, process
