"""The EQL÷ paper's controller: try many random input sequences on the model, and apply the best one's first."""

from collections.abc import Callable, Mapping
from time import perf_counter
from typing import Any

import numpy as np

from eqlctl.arrays import Array
from eqlctl.controllers.estimating.adaptation import FIXED
from eqlctl.controllers.monitoring.fallback import OnFault
from eqlctl.controllers.monitoring.supervisor import PLANNER_ALARMS, Supervisor
from eqlctl.controllers.observer import Observer
from eqlctl.controllers.problem.courses import Target
from eqlctl.controllers.problem.disturbances import Forecaster, commanded, plausible
from eqlctl.controllers.problem.outputs import Outputs
from eqlctl.controllers.problem.quantities import Quantities
from eqlctl.controllers.problem.scales import scales_of
from eqlctl.controllers.problem.trust import require_trusted
from eqlctl.controllers.status import STATUSES, Step
from eqlctl.errors import require_positive, require_whole
from eqlctl.interrupts import interruptible
from eqlctl.model.buffered import Buffered
from eqlctl.model.model import Model
from eqlctl.model.stepping import STABLE


class RandomShooting:
    """A policy that needs no derivatives of its cost, and is far slower and rougher than `MPC`, whose checks it shares.

    Args:
        cost: takes a mapping of state and input names to arrays (sequences,), and gives the cost of one step.
        horizon: seconds.
        hold: steps for which each random input is held.
        on_fault: as for `MPC`. With no target, the steady state that it may hold is the middle of the data.

    Examples:
        >>> policy = eqlctl.RandomShooting(pendulum, cost=lambda v: -np.cos(v["theta"]))
        >>> policy([3.0, 0.0]).shape
        (1,)
    """

    @interruptible()
    def __init__(
        self,
        model: Model,
        *,
        cost: Callable[[Mapping[str, Array]], Array],
        sequences: int = 1000,
        horizon: float = 1.2,
        hold: int = 6,
        seed: int = 0,
        on_fault: OnFault = "auto",
    ) -> None:
        require_positive(horizon=horizon)
        require_whole(1, sequences=sequences, hold=hold)
        require_trusted(model)
        plain, sensors = commanded(model), model.signals.sensors
        self._scales, self._signals = scales_of(plain, {}, {}), plain.signals
        delay = max(0.0, model.delay)
        quantities = Quantities(plain, self._scales, Outputs(model, None), {}, {})
        self._observer = Observer(plain, self._scales, quantities, sensors, delay, FIXED, plausible(model))
        self._supervisor = Supervisor(
            plain, self._scales, quantities, self._observer.layout, model.disturbances, on_fault
        )
        self._observe = Buffered(self._observer.function)
        self._supervise = Buffered(self._supervisor.function)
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
        self._observed = np.zeros(self._observer.memory.size)
        self._supervised = np.zeros(self._supervisor.memory.size)
        self._sent = self._scales.neutral
        self._rng = np.random.default_rng(self._seed)
        self._steps = 0
        self.last: Step | None = None

    def __call__(self, observation: Any, disturbances: Target | None = None) -> Any:
        """Disturbances are given as to `MPC`, but are taken to stay as they are now."""
        began = perf_counter()
        entries = self._observer.entries_of(observation)
        readings = self._forecaster(entries, disturbances, self._steps, 0, None).readings
        self._steps += 1
        self._observed, (belief,), _ = self._observe(self._observed, entries, self._sent, 0, readings, 1, np.nan)
        state, measured = (belief[self._observer.layout.spans[name]] for name in ("state", "disturbances"))
        states, inputs, cost = self._best_sequence(state, measured)
        alarms = [name == "diverged" and not np.isfinite(cost) for name in PLANNER_ALARMS]
        planned = inputs[0] if np.isfinite(cost) else belief[self._observer.layout.spans["neutral"]]
        steady = np.split(self._scales.middle, [len(state)])
        self._supervised, (self._sent,), code = self._supervise(
            self._supervised, belief, planned, alarms, *steady, measured
        )
        stopped = bool(self._supervised[0, self._supervisor.memory.spans["stop"]].item())
        self.last = Step(STATUSES[int(code.item())], states, inputs, perf_counter() - began, 1, stopped)
        return self._signals.action(self._sent, self._supervisor.bounds)

    def _best_sequence(self, state: Array, disturbances: Array) -> tuple[Array, Array, float]:
        """Its states (holds + 1, states), its inputs (holds, inputs) and its cost."""
        model = self._model
        is_disturbance = model.signals.is_disturbance
        acting = np.zeros((self._shape[1], len(model.inputs)))
        acting[:, is_disturbance] = disturbances
        inputs = self._rng.uniform(self._low, self._high, self._shape)
        paths = [np.tile(state, (self._shape[1], 1))]
        costs = np.zeros(self._shape[1])
        with np.errstate(all="ignore"):
            for held in inputs:
                acting[:, ~is_disturbance] = held
                states = paths[-1]
                for _ in range(self._pieces):
                    states = model.step(states, acting, self._hold * model.dt / self._pieces)
                paths.append(states)
                costs += self._cost(dict(zip(model.signals.variables, [*paths[-1].T, *acting.T])))
        best = int(np.where(np.isfinite(costs), costs, np.inf).argmin())
        return np.array([states[best] for states in paths]), inputs[:, best], costs[best]
