"""Rods that swing freely, as an encoder logs them, and plants with many states."""

from time import perf_counter
from typing import Any

import numpy as np
import plants
import sympy

import eqlctl
from eqlctl.model.mechanics import Mechanics

COUNTS = 40_000  # of an encoder, in one turn


def rods(count: int, rng: np.random.Generator, drag: float = 0.0) -> eqlctl.Model:
    """Each angle is from upright. The hinges have viscous friction, and the air drags at the square of each rate."""
    q, v = (sympy.symbols(f"{name}1:{count + 1}") for name in ("theta", "omega"))
    mass, potential, pivot = sympy.zeros(count), 0, sympy.zeros(2, 1)
    for k, (weight, length, share) in enumerate(rng.uniform([0.08, 0.15, 0.4], [0.25, 0.25, 0.7], (count, 3)).tolist()):
        rod = length * sympy.Matrix([sympy.sin(q[k]), sympy.cos(q[k])])
        moves = (pivot + share * rod).jacobian(q)
        mass += weight * moves.T * moves + sympy.diag(*(weight * length**2 / 10 * (j == k) for j in range(count)))
        potential, pivot = potential + 9.81 * weight * (pivot + share * rod)[1], pivot + rod
    hinges = [rng.uniform(5e-5, 3e-4) * (v[k] - (v[k - 1] if k else 0)) for k in range(count)] + [0]
    forces = tuple(hinges[k + 1] - hinges[k] - drag * v[k] * sympy.sqrt(v[k] ** 2) for k in range(count))
    rows = tuple(tuple(mass[min(i, j), max(i, j)] for j in range(count)) for i in range(count))
    equations = Mechanics(tuple((a.name, b.name) for a, b in zip(q, v)), rows, potential, forces).equations
    return eqlctl.Model.from_equations(equations, inputs={}, dt=0.001, angles=[a.name for a in q])


def free_swings(truth: eqlctl.Model, rng: np.random.Generator, reach: float, seconds: float = 8) -> list[eqlctl.Trial]:
    """Three runs at 1 kHz from within `reach` of hanging. The rates are differenced from encoders, and smoothed."""
    count, trials = len(truth.angles), []
    for _ in range(3):
        start = [*(np.pi + reach * rng.uniform(0.6, 1, count) * rng.choice([-1, 1])), *[0] * count]
        run = plants.simulate(truth, start, lambda *_: [], seconds)
        angles = np.round(run.states[:, :count] * COUNTS / (2 * np.pi)) * 2 * np.pi / COUNTS
        rates = np.array([np.convolve(np.gradient(each, truth.dt), [0.25, 0.5, 0.25], "same") for each in angles.T]).T
        trials.append(eqlctl.Trial(run.time[2:-2], np.hstack([angles, rates])[2:-2], run.inputs[2:-2], truth.signals))
    return trials


def quadrotor() -> eqlctl.Model:
    """Thirteen states: position, a quaternion, velocity and body rates. The inputs are the rotors' forces."""
    lift = "(f1 + f2 + f3 + f4)"
    equations = {
        **{axis: f"v{axis}" for axis in "xyz"},
        **{"qw": "-(qx*p + qy*q + qz*r)/2", "qx": "(qw*p + qy*r - qz*q)/2"},
        **{"qy": "(qw*q + qz*p - qx*r)/2", "qz": "(qw*r + qx*q - qy*p)/2"},
        **{"vx": f"2*(qx*qz + qw*qy)*{lift}", "vy": f"2*(qy*qz - qw*qx)*{lift}"},
        "vz": f"(1 - 2*qx**2 - 2*qy**2)*{lift} - 9.81",
        **{"p": "8*(f2 - f4) - 0.8*q*r", "q": "8*(f3 - f1) + 0.8*p*r", "r": "f1 - f2 + f3 - f4"},
    }
    return eqlctl.Model.from_equations(equations, inputs={f"f{k}": (1.5, 3.5) for k in range(1, 5)}, dt=0.02)


def springs(count: int) -> eqlctl.Model:
    """Masses in a row, with a force on each end."""
    equations = {f"x{k}": f"v{k}" for k in range(count)}
    for k in range(count):
        pulls = [f"20*x{j}" if 0 <= j < count else f"5*u{int(j > 0)}" for j in (k - 1, k + 1)]
        equations[f"v{k}"] = f"{' + '.join(pulls)} - 41*x{k} - 0.2*v{k}"
    return eqlctl.Model.from_equations(equations, inputs={"u0": (-1, 1), "u1": (-1, 1)}, dt=0.02)


def identified(truth: eqlctl.Model, trials: list[eqlctl.Trial], **options: Any) -> dict[str, Any]:
    identify, began = eqlctl.identify, perf_counter()
    model = identify(trials, **options)
    seconds = perf_counter() - began
    assert model.record
    x, u = (np.vstack(part) for part in zip(*((trial.states[:-1], trial.inputs) for trial in trials)))
    expected = truth.derivative(x, u)
    error = np.sqrt(np.mean((model.derivative(x, u) - expected) ** 2, axis=0)) / expected.std(axis=0)
    found = {"Lagrangian": bool(model.mechanics), "verdict": model.record.verdict, "constants": len(model.parameters)}
    return found | {"error on the data": error.max(), "s": seconds, "model": str(model)}


def swing(count: int, reach: float, seed: int) -> dict[str, Any]:
    rng = np.random.default_rng(seed)
    truth = rods(count, rng, drag=2e-6)
    return identified(truth, free_swings(truth, rng, reach), seed=seed)


def many_states(plant: str, noise: float, max_seconds: float | None, seed: int) -> dict[str, Any]:
    """Four runs of 250 rows."""
    rng, truth = np.random.default_rng(seed), quadrotor() if plant == "quadrotor" else springs(31)
    starts = [np.eye(13)[3] if plant == "quadrotor" else rng.normal(0, 0.3, 62) for _ in range(4)]
    trials = [plants.simulate(truth, start, plants.random_levels(truth, rng), 5) for start in starts]
    trials = [plants.noisy(trial, noise * trial.states.std(axis=0), rng) for trial in trials]
    return identified(truth, trials, seed=seed, max_seconds=max_seconds)
