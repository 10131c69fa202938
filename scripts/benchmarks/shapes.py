"""Plants that need the library's shapes: their terms with and without noise, and a new set-point under MPC."""

from time import perf_counter
from typing import Any

import numpy as np
import peers
import plants
import verdicts
from plants import Plant

import eqlctl

SWING = "{2}*%s - {9.81}*sin(a) - {0.3}*w"
RATE = "{7.2e10}*exp(-8750/T)*c"
# name → the plant, its step, and the longest that an input is held
PLANTS: dict[str, tuple[Plant, float, float]] = {
    "dead zone": (plants.swing(SWING % "deadzone(u, {0.3})"), 0.02, 0.3),
    "saturation": (plants.swing(SWING % "Max(-1.2, Min(1.2, u))"), 0.02, 0.3),
    "drag": (plants.slide("{6}*u - {7}*x - {0.5}*v*Abs(v)"), 0.02, 0.3),
    "torsion spring": (plants.swing("{8}*u - {3}*a - {9.81}*sin(a) - {0.3}*w"), 0.02, 0.3),
    "cogging": (plants.swing("{6}*u - {4}*sin(a) - {0.9}*sin(12*a) - {0.5}*w"), 0.02, 0.3),
    "Hill": (Plant({"p": "{3}*u**2.6/(1 + {1.2}*u**2.6) - {1.2}*p"}, {"u": (0, 2)}, (1.2,), ()), 0.02, 0.3),
    "neuron": (Plant({"r": "{6}/(1 + exp(-{1.5}*u - {0.4}*r)) - {4}*r"}, plants.U, (0.9,), ()), 0.02, 0.3),
    "Gompertz": (Plant({"n": "{0.8}*u*n - {2}*n*log(n)"}, plants.U, (1,), ()), 0.02, 0.3),
    "bicycle": (
        Plant(
            {"h": "{0.4}*s*tan(steer)", "s": "{2}*gas - {0.5}*s"},
            {"steer": (-0.6, 0.6), "gas": (0, 2)},
            (0, 4),
            (),
            ("h",),
        ),
        0.05,
        0.5,
    ),
    "tanks": (
        Plant({"g": "{0.04}*u - 0.05*sqrt(g)", "h": "0.05*sqrt(g) - {0.04}*sqrt(h)"}, {"u": (0.5, 3.8)}, (2, 3), ()),
        2.0,
        100.0,
    ),
    "reactor": (
        Plant({"c": f"1 - c - {RATE}", "T": f"350 - T + 170*{RATE} + 2.09*(u - T)"}, {"u": (285, 303)}, (0.9, 318), ()),
        0.02,
        1.5,
    ),
}
SET_POINTS = {"tanks": {"h": 3.0}, "reactor": {"T": 314.0}}


def logged(name: str, noise: float, seed: int) -> tuple[eqlctl.Model, eqlctl.Trial]:
    """The truth and one trial of 800 steps. `noise` is a share of each state's deviation."""
    (plant, dt, hold), rng = PLANTS[name], np.random.default_rng(seed)
    truth = plant.model(dt, rng)
    trial = plants.simulate(truth, plant.rest, plants.random_levels(truth, rng, hold=hold), 800 * dt)
    return truth, plants.noisy(trial, noise * trial.states.std(axis=0), rng)


def reaches(model: eqlctl.Model, truth: eqlctl.Model, start: Any, target: dict[str, float]) -> bool:
    """Within 0.5% after 500 steps, on the true plant."""
    policy = eqlctl.MPC(model, target=target)
    end = plants.simulate(truth, start, lambda _, x: policy(x).tolist(), 500 * truth.dt).states[-1]
    return all(abs(end[truth.states.index(name)] / value - 1) < 0.005 for name, value in target.items())


def learn(plant: str, noise: float, method: str, seed: int) -> dict[str, Any]:
    (truth, trial), identify, began = logged(plant, noise, seed), eqlctl.identify, perf_counter()
    model = identify(trial, method=peers.NoNetwork() if method == "no network" else method, seed=seed)
    result = {"s": perf_counter() - began, "error": verdicts.errors(model, truth)[0], "model": str(model)}
    result["true terms"] = not eqlctl.testing.differences(model, truth, rtol=np.inf)
    if plant in SET_POINTS:
        result["set-point"] = reaches(model, truth, trial.states[-1], SET_POINTS[plant])
    return result
