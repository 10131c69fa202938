"""An audit of the verdict: what it promised, against the true error within the ranges of the data."""

from typing import Any

import numpy as np
import plants

import eqlctl
from eqlctl.experiments.grid import Row

RATES, NOISES = (20, 50, 200, 1000), (0.0, 0.001, 0.01, 0.03)
EXCITATIONS = ["random"] * 8 + ["narrow"] * 4 + ["dithered"] * 4 + ["steps"] * 2 + ["feedback"] * 2


def errors(model: eqlctl.Model, truth: eqlctl.Model) -> tuple[float, float]:
    """The worst rate's RMS error over its deviation, at points uniform within `record.ranges`; and the worst ratio of
    such an error to the one that the covariance predicts.
    """
    assert model.record
    low, high = np.transpose(list(model.record.ranges.values()))
    x, u = np.split(np.random.default_rng(1).uniform(low, high, (2000, len(low))), [len(model.states)], axis=1)
    rates, expected = model.derivative(x, u), truth.derivative(x, u)
    slopes = np.zeros((len(model.parameters), *rates.shape))
    for slope, (name, value) in zip(slopes, model.parameters.items()):
        slope[:] = (model.with_parameters(**{name: value * (1 + 1e-6)}).derivative(x, u) - rates) / (1e-6 * value)
    predicted = np.sqrt(np.abs(np.einsum("jns,jk,kns->s", slopes, model.covariance, slopes)) / len(x))
    miss = np.sqrt(np.mean((rates - expected) ** 2, axis=0))
    return float((miss / expected.std(axis=0)).max()), float((miss / (predicted + 1e-12)).max())


def audit(plant: str, excitation: str, rate: int, noise: float, seed: int) -> dict[str, Any]:
    truth, trials = plants.logged(plants.ALL[plant], excitation, rate, noise, seed)
    return judged(truth, trials, seed)


def judged(truth: eqlctl.Model, trials: list[eqlctl.Trial], seed: int) -> dict[str, Any]:
    """`exact` promises an error under 0.1%, and `noise` one within three times what the covariance predicts."""
    model = eqlctl.identify(trials, seed=seed)
    error, ratio = errors(model, truth)
    assert model.record
    verdict = model.record.verdict
    is_kept = {"exact": error <= 1e-3, "noise": ratio <= 3}.get(verdict, True)
    found = {"verdict": verdict, "promise kept": is_kept, "promised": verdict in ("exact", "noise")}
    return found | {"error": error, "ratio": ratio, "model": str(model)}


def cells(names: Any, first_seed: int) -> list[Row]:
    """Twenty fits of each plant. Every excitation meets every rate and noise, over the plants."""
    return [
        {
            "plant": name,
            "excitation": excitation,
            "rate": RATES[(row + number) % 4],
            "noise": NOISES[(row + row // 4 + number // 4 + 2 * number) % 4],
            "seed": first_seed + 20 * number + row,
        }
        for number, name in enumerate(names)
        for row, excitation in enumerate(EXCITATIONS)
    ]
