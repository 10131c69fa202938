"""The EQL÷ paper's controller: try many random input sequences on the model, and apply the best one's first."""

from collections.abc import Callable, Mapping
from time import perf_counter
from typing import Any

import numpy as np

from eqlctl.arrays import Array
from eqlctl.controllers.episode import Step, status_of
from eqlctl.controllers.estimating.estimator import Estimator
from eqlctl.controllers.problem.courses import Target
from eqlctl.controllers.problem.disturbances import Forecaster, commanded, plausible
from eqlctl.controllers.problem.scales import scales_of
from eqlctl.controllers.problem.trust import require_trusted
from eqlctl.data.signals import float32_bounds
from eqlctl.errors import require_positive, require_whole
from eqlctl.model.model import Model
from eqlctl.model.stepping import STABLE


class RandomShooting:
    """A policy that needs no derivatives of its cost, and is far slower and rougher than `MPC`, whose filter it shares.

    Args:
        cost: takes a mapping of state and input names to arrays (sequences,), and gives the cost of one step.
        horizon: seconds.
        hold: steps for which each random input is held.

    Examples:
        >>> policy = eqlctl.RandomShooting(pendulum, cost=lambda v: -np.cos(v["theta"]))
        >>> policy([3.0, 0.0]).shape
        (1,)
    """

    def __init__(
        self,
        model: Model,
        *,
        cost: Callable[[Mapping[str, Array]], Array],
        sequences: int = 1000,
        horizon: float = 1.2,
        hold: int = 6,
        seed: int = 0,
    ) -> None:
        require_positive(horizon=horizon)
        require_whole(1, sequences=sequences, hold=hold)
        require_trusted(model)
        plain, sensors = commanded(model), model.signals.sensors
        self._scales, self._signals = scales_of(plain, {}, {}), plain.signals
        delay = max(0.0, model.delay)
        self._estimator = Estimator(plain, self._scales, sensors, delay, disturbances=plausible(model))
        self._forecaster = Forecaster(model, sensors, delay, 1, 1)
        self._model, self._cost, self._hold, self._seed = model, cost, hold, seed
        stable = self._scales.stepping(hold * model.dt, STABLE / 2).substeps
        self._pieces = min(hold, stable) if model.stepping.rule == "rk4" else hold  # others hold only at dt
        self._shape = (max(1, round(horizon / model.dt / hold)), sequences, len(plain.inputs))
        self._low, self._high = np.transpose(plain.signals.input_bounds)
        self.reset()

    @property
    def model(self) -> Model:
        return self._model

    def reset(self) -> None:
        self._estimator.reset()
        self._rng = np.random.default_rng(self._seed)
        self._steps = 0
        self.last: Step | None = None

    def __call__(self, observation: Any, disturbances: Target | None = None) -> Any:
        """Disturbances are given as to `MPC`, but are taken to stay as they are now."""
        began, signals, estimator, model = perf_counter(), self._signals, self._estimator, self.model
        entries = estimator.entries_of(observation)
        estimator.update(
            entries, self._forecaster(entries, disturbances, self._steps, 0, estimator.disturbances).readings
        )
        self._steps += 1
        acting, is_disturbance = np.zeros((self._shape[1], len(model.inputs))), model.signals.is_disturbance
        acting[:, is_disturbance] = estimator.disturbances
        inputs = self._rng.uniform(self._low, self._high, self._shape)
        paths, costs = [np.tile(estimator.state, (self._shape[1], 1))], np.zeros(self._shape[1])
        with np.errstate(all="ignore"):
            for held in inputs:
                acting[:, ~is_disturbance] = held
                states = paths[-1]
                for _ in range(self._pieces):
                    states = model.step(states, acting, self._hold * model.dt / self._pieces)
                paths.append(states)
                costs += self._cost(dict(zip(model.signals.variables, [*paths[-1].T, *acting.T])))
        best = int(np.where(np.isfinite(costs), costs, np.inf).argmin())
        diverges = not np.isfinite(costs[best])
        if diverges or self._estimator.is_blind:
            inputs[:, best] = self._scales.neutral
        action = signals.action(inputs[0, best], float32_bounds(self._low, self._high))
        self._estimator.last_input = signals.inputs_of(action)
        status = status_of(self._estimator.alarms | {"diverged": diverges})
        self.last = Step(
            status, np.array([states[best] for states in paths]), inputs[:, best], perf_counter() - began, 1
        )
        return action
