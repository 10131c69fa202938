"""The EQL÷ paper's controller: try many random input sequences on the model, and apply the best one's first."""

from collections.abc import Callable, Mapping
from time import perf_counter
from typing import Any

import numpy as np

from eqlctl.arrays import Array
from eqlctl.controllers.episode import Status, Step
from eqlctl.data.signals import float32_bounds
from eqlctl.errors import EqlctlError, listing, require_positive, require_whole
from eqlctl.model.model import Model


class RandomShooting:
    """A policy that needs no derivatives, and is far slower and rougher than `MPC`.

    Args:
        cost: takes a mapping of state and input names to arrays (sequences,), and gives the cost of one step.
        horizon: seconds. hold: steps for which each random input is held.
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
        if not model.inputs:
            raise EqlctlError("the model has no input, so nothing can steer")
        self.model, self._cost, self._hold, self._seed = model, cost, hold, seed
        self._shape = (max(1, round(horizon / model.dt / hold)), sequences, len(model.inputs))
        self._low, self._high = np.transpose(model.signals.input_bounds)
        self.reset()

    def reset(self) -> None:
        self._rng = np.random.default_rng(self._seed)
        self.last: Step | None = None

    def __call__(self, observation: Any) -> Any:
        began, signals = perf_counter(), self.model.signals
        entries = signals.flatten(observation)
        if len(entries) != len(signals.sensors.observes):
            raise EqlctlError(f"the observation has {len(entries)} entries, not {listing(signals.sensors.observes)}")
        start = signals.sensors.read(entries)
        inputs = self._rng.uniform(self._low, self._high, self._shape)
        paths, costs = [np.tile(start, (self._shape[1], 1))], np.zeros(self._shape[1])
        with np.errstate(all="ignore"):
            for held in inputs:
                paths.append(self.model.step(paths[-1], held, self._hold * self.model.dt))
                costs += self._cost(dict(zip(signals.variables, [*paths[-1].T, *held.T])))
        best = int(np.where(np.isfinite(costs), costs, np.inf).argmin())
        if not np.isfinite(costs[best]):
            inputs[:, best] = np.clip(0, self._low, self._high)
        status: Status = (
            "bad_observation" if not np.isfinite(start).all() else "ok" if np.isfinite(costs[best]) else "diverged"
        )
        self.last = Step(
            status, np.array([states[best] for states in paths]), inputs[:, best], perf_counter() - began, 1
        )
        return signals.action(inputs[0, best], float32_bounds(self._low, self._high))
