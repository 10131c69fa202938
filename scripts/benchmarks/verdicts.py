"""An audit of the verdict: what it promised, against the true error within the ranges of the data."""

from collections import Counter
from time import perf_counter
from typing import Any

import harness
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
    identify, began = eqlctl.identify, perf_counter()
    model = identify(trials, seed=seed)
    seconds, (error, ratio) = perf_counter() - began, errors(model, truth)
    assert model.record
    return {"verdict": model.record.verdict, "error": error, "ratio": ratio, "s": seconds, "model": str(model)}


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


def tabulate(title: str, rows: list[Row]) -> None:
    print(f"\n## {title}: {len(rows)} fits, the slowest in {max(row.get('s', 0) for row in rows):.0f} s")
    plain = plants.PLAIN | plants.TUNING_PLAIN
    groups: dict[tuple[str, str], Counter[str]] = {}
    for row in rows:
        key = "plain" if row["cell"]["plant"] in plain else "shaped", row["cell"]["excitation"]
        groups.setdefault(key, Counter())[row.get("verdict", "failure")] += 1
    for key, counts in groups.items():
        print(*key, dict(sorted(counts.items())))
    for verdict in ("exact", "noise", "approximate", "poor"):
        if found := [row for row in rows if row.get("verdict") == verdict]:
            bins = np.histogram([row["error"] for row in found], [0, 1e-3, 1e-2, 1e-1, np.inf])[0]
            print(f"{verdict}: {len(found)}; true error under 0.1%, 1%, 10% and above: {bins.tolist()}", end="; ")
            ratio = np.median([row["ratio"] for row in found])
            print(f"worst {max(row['error'] for row in found):.2g}, median ratio {ratio:.2f}")
    for row in rows:
        if "failure" in row or {"exact": row["error"] > 1e-3, "noise": row["ratio"] > 3}.get(row["verdict"]):
            print(
                "broken:",
                row["cell"],
                row.get("failure") or f"{row['verdict']}, error {row['error']:.2g}, ratio {row['ratio']:.2g}",
            )


if __name__ == "__main__":
    parts: dict[str, tuple[Any, Any]] = {
        "tuning": (audit, cells(plants.TUNING_PLAIN | plants.TUNING_SHAPED, 0)),
        "report": (audit, cells(plants.PLAIN | plants.SHAPED, harness.FIRST_SEED)),
    }
    harness.main(__doc__, parts, show=tabulate)
