"""Plants with a state that is not measured, or one that stops at a bound, and the real cascaded tanks."""

from dataclasses import replace
from pathlib import Path
from time import perf_counter
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from plants import Plant, noisy, random_levels, simulate

import eqlctl

U, FLOW = {"u": (-2.0, 2.0)}, {"u": (0.1, 2.0)}


def _plant(rates: dict[str, str], inputs: Any = U, rest: float = 0.0, angles: tuple[str, ...] = ()) -> Plant:
    return Plant(rates, inputs, (rest,) * len(rates), (), angles)


# The last state of each is hidden. The search was tuned on these ...
TUNING = {
    "motor": _plant({"w": "{9}*i - {0.8}*w", "i": "{20}*u - {12}*i - {2}*w"}),
    "driven pendulum": _plant(
        {"a": "w", "w": "{4}*i - {9.81}*sin(a) - {0.3}*w", "i": "{10}*u - {10}*i"}, angles=("a",)
    ),
    "thermometer": _plant({"y": "4*(T - y)", "T": "{10} - {0.5}*T + {8}*u"}, FLOW, 36),
    "slow encoder": _plant({"y": "12*(a - y)", "w": "{4}*u - {9.81}*sin(a) - {0.3}*w", "a": "w"}, angles=("y",)),
    "two tanks": _plant({"h": "{2}*sqrt(Abs(g)) - {1.8}*sqrt(Abs(h))", "g": "{2}*u - {2}*sqrt(Abs(g))"}, FLOW, 1),
}
# ... and these were only reported.
PLANTS = {
    "valve": _plant({"x": "v", "v": "{6}*p - {7}*x - {4}*x**3 - {0.8}*v", "p": "{6}*u - {6}*p"}),
    "voice coil": _plant({"x": "v", "v": "{10}*i - {12}*x - {0.5}*v", "i": "{15}*u - {15}*i - {3}*v"}),
    "tachometer": _plant({"a": "w", "y": "15*(w - y)", "w": "{5}*u - {8}*sin(a) - {0.6}*w"}, angles=("a",)),
    "jacket": _plant({"T": "{1.5}*J - {2}*T", "J": "{5}*u - {3}*J + {1}*T"}, FLOW, 2),
}


def logs(name: str, noise: float, seed: int) -> list[eqlctl.Trial]:
    """Three trials of 10 s from rest, without the last state. `noise` is a share of each state's deviation."""
    rng, plant = np.random.default_rng(seed), (TUNING | PLANTS)[name]
    truth = plant.model(0.02, rng)
    signals = truth.signals.replace(states=truth.states[:-1])
    trials = [simulate(truth, plant.rest, random_levels(truth, rng, hold=0.6), 10) for _ in range(3)]
    trials = [replace(trial, states=trial.states[:, :-1], signals=signals) for trial in trials]
    deviations = np.vstack([trial.states for trial in trials]).std(axis=0)
    return [
        noisy(trial, noise * np.where(signals.is_angle, deviations.clip(max=1), deviations), rng) for trial in trials
    ]


def learn(plant: str, noise: float, seed: int) -> dict[str, Any]:
    """The error is of predictions 1 s ahead on a third trial, as a share of each state's deviation."""
    *trials, test = logs(plant, noise, seed)
    identify, found = eqlctl.identify, dict[str, Any]()
    for hidden in (0, 1):
        began = perf_counter()
        model = identify(trials, hidden=hidden, seed=seed)
        errors = np.array(list(model.score(test, horizon=1).errors.values())) / test.unwrapped_states().std(axis=0)
        assert model.record
        found |= {f"error % with {hidden}": 100 * errors.max(), f"s with {hidden}": perf_counter() - began}
        found |= {"suggested": "hidden=1" in " ".join(model.record.notes)} if not hidden else {}
    return found | {"found": len(model.hidden) == 1, "model": str(model)}


def tanks_without_spill(data: str, hidden: int, seed: int) -> dict[str, Any]:
    """Without the search's move for a store that spills into the next, which was written for this rig."""
    with patch("eqlctl.learn.search.unmeasured.spilled", lambda _: ()):
        return tanks(data, hidden, seed)


def tanks(data: str, hidden: int, seed: int) -> dict[str, Any]:
    """The RMS error of a free run over the test input, from the first level."""
    table = pd.read_csv(Path(data) / "tanks" / "dataBenchmark.csv")
    log = {"t": 4.0 * np.arange(len(table)), "y": table["yEst"], "u": table["uEst"]}
    trials, identify = eqlctl.read_logs(log, time="t", states=["y"], inputs=["u"], time_unit="s"), eqlctl.identify
    began = perf_counter()
    model = identify(trials, hidden=hidden, seed=seed)
    run = model.simulate([table["yVal"][0]], table["uVal"][:-1])[:, 0]
    return {"s": perf_counter() - began, "RMS": np.sqrt(np.mean((run - table["yVal"]) ** 2)), "model": str(model)}
