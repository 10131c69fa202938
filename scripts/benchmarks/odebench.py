"""ODEBench: learn each system from its first start, and test it along the trajectory from its second."""

import json
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import peers
from scipy.integrate import solve_ivp

import eqlctl
from eqlctl.arrays import Array
from eqlctl.model.printing import show

TIME = np.linspace(0, 10, 512)
MOST_CALLS = 100_000  # of a learned model in one simulation


def systems(data: str) -> list[dict[str, Any]]:
    return json.loads((Path(data) / "odebench.json").read_text())


def path_of(rates: Any, start: Any, tolerance: float) -> Array:
    """(512, states); NaN if the integration fails."""
    calls = iter(range(MOST_CALLS))
    with np.errstate(all="ignore"):
        run = solve_ivp(
            lambda _, x: np.ravel(rates(x[None])) * (1 if next(calls, None) is not None else np.nan),
            TIME[[0, -1]],
            start,
            "DOP853",
            TIME,
            rtol=tolerance,
            atol=tolerance / 100,
        )
    return run.y.T if run.success else np.full((len(TIME), len(start)), np.nan)


def fit(data: str, learner: str, noise: float, place: int) -> dict[str, Any]:
    """`noise` multiplies each sample by 1 + noise · N(0, 1)."""
    system = systems(data)[place]
    names = [f"x_{index}" for index in range(len(system["rates"]))]
    rates = eqlctl.Model.from_equations(
        {name: rate.replace("cot(", "1/tan(") for name, rate in zip(names, system["rates"])}, inputs={}, dt=1
    ).derivative
    paths = [path_of(rates, start, 1e-12) for start in system["starts"]]
    seen = paths[0] * np.random.default_rng(place).normal(1, noise, paths[0].shape)
    identify, began, result = eqlctl.identify, perf_counter(), {"id": system["id"]}
    if learner == "PySINDy":
        learned = peers.sindy_flow(TIME, seen, paths[1], rates(paths[1]))
    else:
        trial = eqlctl.Trial(TIME, seen, np.zeros((len(TIME) - 1, 0)), eqlctl.Signals(states=tuple(names)))
        model = identify(trial, method=peers.NoNetwork() if learner == "no network" else learner)
        assert model.record
        learned = model.derivative
        result |= {"verdict": model.record.verdict, "model": "; ".join(map(show, model.equations.values()))}
    result["s"] = perf_counter() - began
    miss = np.linalg.norm(learned(paths[1]) - rates(paths[1])) / np.linalg.norm(rates(paths[1]))
    result |= {"error": float(np.nan_to_num(miss, nan=np.inf)), "right": bool(miss < 0.01)}
    for name, path in zip(("first", "second"), paths):
        left = np.sum((path_of(learned, path[0], 1e-8) - path) ** 2) / np.sum((path - path.mean(axis=0)) ** 2)
        result[name] = bool(left < 0.1)
    return result
