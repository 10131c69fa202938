"""Predictions on logs of machines, beside those of the best linear model.

A machine is a folder with `train/*.csv`, `test/*.csv` and `about.json`; the manual's page of benchmarks describes it.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from time import process_time
from typing import Any

import numpy as np
import pandas as pd

import eqlctl
from eqlctl.arrays import Array, wrap

NAMES = (
    *("aero", "airtrack", "battery", "beam", "buck", "ced", "crazyflie", "dryer", "dvrk", "f16", "f1tenth", "flexarm"),
    *("generator", "hoop", "house", "hydraulic", "lwr4", "mirror", "motor", "qube", "servo", "silverbox", "softarm"),
    "winding",
)
ORDERS = (1, 2, 3, 5, 8, 12, 20, 30)
RIDGES = (1e-10, 1e-6, 1e-4)
SETTLING_ROWS = 50  # of each run, or its first quarter, from which no prediction starts
EVERY = 3  # rows between starts
DIVERGED = 1e9  # the error of a prediction that is not finite

Forecast = Callable[[pd.DataFrame, Array], Array]  # (run, rows to start at) → (starts, judged signals)


@dataclass(frozen=True)
class Machine:
    """Attributes:
    read: the arguments of `read_logs`. ahead: seconds. feedback: whether the inputs followed from the readings.
    """

    train: list[pd.DataFrame]
    test: list[pd.DataFrame]
    read: dict[str, Any]
    judged: list[str]
    ahead: float
    feedback: bool = False

    @classmethod
    def load(cls, folder: Path) -> "Machine":
        about = json.loads((folder / "about.json").read_text("utf-8"))
        train = [pd.read_csv(path) for path in sorted(folder.glob("train/*.csv"))]
        test = [pd.read_csv(path) for path in sorted(folder.glob("test/*.csv"))]
        return cls(train, test, about["read"], about["judged"], about["ahead"], about["feedback"])

    @property
    def steps(self) -> int:
        return round(self.ahead / _step_of(self.test[0]))

    def trials(self, runs: list[pd.DataFrame]) -> list[eqlctl.Trial]:
        return eqlctl.read_logs(runs, time="t", time_unit="s", **self.read)

    def errors(self, forecast: Forecast, runs: list[pd.DataFrame]) -> Array:
        """(judged,) the RMS error `ahead` seconds on."""
        misses = [np.zeros((0, len(self.judged)))]
        for run in runs:
            rows = np.arange(min(SETTLING_ROWS, len(run) // 4), len(run) - self.steps, EVERY)
            if rows.size:
                misses.append(forecast(run, rows) - run[self.judged].to_numpy()[rows + self.steps])
        table = np.vstack(misses)
        with np.errstate(invalid="ignore"):
            table = np.where(np.isin(self.judged, self.read.get("angles", [])), wrap(table), table)
        return np.sqrt(np.mean(np.fmin(np.abs(table), DIVERGED) ** 2, axis=0))


def _step_of(run: pd.DataFrame) -> float:
    return float(np.diff(run["t"]).mean())


class Arx:
    """Each state as a linear function of the last `order` rows, by ridge regression on standardised columns.

    With `lead` at 1, the inputs are taken a row later, so that the predicted row's own is among them.
    """

    def __init__(self, machine: Machine, runs: list[pd.DataFrame], order: int, ridge: float, lead: int) -> None:
        self._machine = machine
        self._order = order
        self._lead = lead
        self._states = len(machine.read["states"])
        self._names = [*machine.read["states"], *machine.read.get("inputs", [])]
        whole = pd.concat(runs)[self._names]
        self._mean = whole.mean().to_numpy()
        self._deviation = whole.std().replace(0, 1).to_numpy()
        tables = [self._standardised(run) for run in runs]
        pasts = np.vstack([self._pasts(table, np.arange(len(table) - 1)) for table in tables])
        design = np.column_stack([pasts.reshape(len(pasts), -1), np.ones(len(pasts))])
        targets = np.vstack([table[1:, : self._states] for table in tables])
        penalty = ridge * len(design) * np.eye(design.shape[1])
        self._weights = np.linalg.solve(design.T @ design + penalty, design.T @ targets)

    def _standardised(self, run: pd.DataFrame) -> Array:
        shifted = run[self._names].copy()
        inputs = self._names[self._states :]
        shifted[inputs] = shifted[inputs].shift(-self._lead).ffill()
        return (shifted.to_numpy() - self._mean) / self._deviation

    def _pasts(self, table: Array, rows: Array) -> Array:
        """(rows, order, columns), the latest first. A run's first row stands for those before it."""
        return table[(rows[:, None] - np.arange(self._order)).clip(0)]

    def __call__(self, run: pd.DataFrame, rows: Array) -> Array:
        table = self._standardised(run)
        pasts = self._pasts(table, rows)
        for step in range(1, self._machine.steps + 1):
            latest = table[rows + step]
            predicted = pasts.reshape(len(rows), -1) @ self._weights[:-1] + self._weights[-1]
            latest[:, : self._states] = predicted.clip(-1e6, 1e6)
            pasts = np.concatenate([latest[:, None], pasts[:, :-1]], axis=1)
        judged = [self._names.index(name) for name in self._machine.judged]
        return (self._mean + self._deviation * pasts[:, 0])[:, judged]


def linear_errors(machine: Machine) -> Array:
    """(judged,) of ARX with the settings that do best on the last quarter of the training data, or of holding still."""
    runs = machine.train
    if spare := len(runs) // 4:
        early = runs[:-spare]
        late = runs[-spare:]
    else:
        cuts = [min(3 * len(run) // 4, len(run) - 2 * machine.steps) for run in runs]
        early = [run.iloc[:cut] for run, cut in zip(runs, cuts)]
        late = [run.iloc[cut:] for run, cut in zip(runs, cuts)]

    def validation_error(settings: tuple[int, float, int]) -> float:
        return float(np.log(machine.errors(Arx(machine, early, *settings), late)).mean())

    # Under feedback, the input of a row would give its reading away.
    best = min(product(ORDERS, RIDGES, [0] if machine.feedback else [0, 1]), key=validation_error)
    holding = machine.errors(lambda run, rows: run[machine.judged].to_numpy()[rows], machine.test)
    return np.minimum(machine.errors(Arx(machine, runs, *best), machine.test), holding)


def own_errors(machine: Machine, model: eqlctl.Model) -> Array:
    def forecast(run: pd.DataFrame, rows: Array) -> Array:
        (trial,) = machine.trials([run])
        predicted = model.predict(trial, ahead=machine.steps * _step_of(run))
        return np.column_stack([predicted[name][rows + machine.steps] for name in machine.judged])

    return machine.errors(forecast, machine.test)


def compared(machine: Machine) -> dict[str, Any]:
    """With default settings. Each error is a geometric mean over the judged signals, in their own units."""
    began = process_time()
    model = eqlctl.identify(machine.trials(machine.train))
    seconds = process_time() - began
    ours = float(np.exp(np.log(own_errors(machine, model)).mean()))
    linear = float(np.exp(np.log(linear_errors(machine)).mean()))
    assert model.record
    return {
        "error": ours,
        "linear": linear,
        "ratio": ours / linear,
        "within 1.1": ours / linear <= 1.1,
        "verdict": model.record.verdict,
        "constants": len(model.parameters),
        "s": seconds,
        "model": str(model),
    }


def real(data: str, machine: str) -> dict[str, Any]:
    return compared(Machine.load(Path(data) / "machines" / machine))


def free_run(data: str, machine: str) -> dict[str, Any]:
    """The RMS error of the first judged signal over the test runs, simulated from their first rows."""
    loaded = Machine.load(Path(data) / "machines" / machine)
    model = eqlctl.identify(loaded.trials(loaded.train))
    column = model.states.index(loaded.judged[0])
    misses = []
    for trial in loaded.trials(loaded.test):
        path = model.simulate(trial.states[0], trial.inputs)
        misses.append((path[:, column] - trial.states[:, column])[SETTLING_ROWS:])
    return {"error": np.sqrt(np.mean(np.concatenate(misses) ** 2)), "model": str(model)}
