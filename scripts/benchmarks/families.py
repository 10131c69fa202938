"""Plants whose terms and constants are drawn at random, so that no one of them can be tuned to."""

from collections.abc import Callable, Sequence
from typing import Any

import machines
import numpy as np
import pandas as pd
import plants
import verdicts
from plants import Plant

Family = Callable[[np.random.Generator], Plant]


def _sum(rng: np.random.Generator, always: Sequence[str], optional: Sequence[str]) -> str:
    """Those terms, and one or two of the others. Each is written with its usual constant, which moves by up to 2."""
    terms = [*always, *rng.choice(optional, rng.integers(1, 3), replace=False)]
    return " + ".join(f"{2 ** rng.uniform(-1, 1):.3f}*({term})" for term in terms)


def oscillator(rng: np.random.Generator) -> Plant:
    extras = ["-6*x**3", "-0.6*v*Abs(v)", "-0.7*tanh(8*v)", "-1.5*x**2*v", "1.5*u*x", "1", "-0.2*v**3"]
    return plants.slide(_sum(rng, ["4*u", "-9*x", "-0.8*v"], extras))


def pendulum(rng: np.random.Generator) -> Plant:
    extras = ["-2*cos(a)", "3*sin(a)*cos(a)", "-0.7*tanh(8*w)", "1.5*u*cos(a)", "-0.2*w*Abs(w)"]
    inertia = rng.choice(["1", f"1 + {rng.uniform(0.2, 0.8):.3f}*cos(a)**2"])
    return plants.swing(f"({_sum(rng, ['4*u', '-9*sin(a)', '-0.6*w'], extras)})/({inertia})")


def stores(rng: np.random.Generator) -> Plant:
    """Two amounts, of which the first is fed and feeds the second."""
    first = _sum(rng, ["3*u", "-2*p"], ["-0.8*p**2", "-0.8*p*q", "-0.7*u*p", "1"])
    second = _sum(rng, ["2*p", "-2*q"], ["-0.8*q**2", "0.5*p**2", "-0.7*u*q", "-1.5*q/(1 + q)"])
    return Plant({"p": first, "q": second}, {"u": (0.1, 2)}, (1, 1), (1, 0))


def linear(rng: np.random.Generator) -> Plant:
    """Three states that exchange energy and each lose some, so that it is stable."""
    coupling = np.triu(rng.uniform(2, 6, (3, 3)) * rng.choice([-1, 1], (3, 3)), 1)
    coupling[0, 2] *= rng.integers(2)
    matrix = coupling - coupling.T - np.diag(rng.uniform(0.5, 4, 3))
    rates = {name: " + ".join(f"{c:.3f}*{other}" for c, other in zip(row, "pqr")) for name, row in zip("pqr", matrix)}
    rates["r"] += f" + {rng.uniform(2, 8):.3f}*u"
    return Plant(rates, plants.U, (0, 0, 0), (0, 0, 1))


FAMILIES: dict[str, Family] = {"oscillator": oscillator, "pendulum": pendulum, "stores": stores, "linear": linear}


def measured(family: str, seed: int) -> dict[str, Any]:
    """Every state is logged, at a rate and with a noise that are drawn too."""
    rng = np.random.default_rng([seed, list(FAMILIES).index(family)])
    plant = FAMILIES[family](rng)
    truth, trials = plants.logged(plant, "random", rng.choice([25, 50, 200]), rng.choice(verdicts.NOISES), seed)
    return verdicts.judged(truth, trials, seed)


def as_a_real_log(family: str, seed: int) -> machines.Machine:
    """One state is read, with noise and in counts. The input acts late and through a lag, and a load wanders."""
    rng = np.random.default_rng([seed, list(FAMILIES).index(family), 1])
    plant = FAMILIES[family](rng)
    rates = {name: rate.replace("*u", "*(drive + load)") for name, rate in plant.equations.items()}
    rates["drive"] = f"{rng.uniform(8, 40):.3f}*(u - drive)"
    low, high = plant.inputs["u"]
    load = rng.choice([0.002, 0.02]) * (high - low)
    whole = Plant(rates, plant.inputs | {"load": (-load, load)}, (), (), plant.angles)
    truth = whole.model(0.04)
    has_rate = family in ("oscillator", "pendulum")
    read = truth.states[1 if family == "stores" else 0]
    late = int(rng.integers(3))
    noise = rng.choice([0.002, 0.02])
    runs = []
    for _ in range(2):
        trial = plants.simulate(truth, [*plant.rest, (low + high) / 2], plants.random_levels(truth, rng, 0.6, 0.6), 40)
        values = trial.states[:, truth.states.index(read)]
        count = noise * values.std()
        readings = count * np.round(rng.normal(values, count) / count)
        rows = len(trial.inputs) - late
        runs.append(pd.DataFrame({"t": trial.time[:rows], read: readings[:rows], "u": trial.inputs[late:, 0]}))
    declared = {"states": [read], "inputs": ["u"], "angles": list(plant.angles), "order": 2 if has_rate else 1}
    return machines.Machine(runs[:1], runs[1:], declared, [read], 0.6)


def sensed(family: str, seed: int) -> dict[str, Any]:
    return machines.compared(as_a_real_log(family, seed))
