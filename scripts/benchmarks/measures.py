"""The plants and measures that the benchmarks and the regression tests share."""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import sympy

import eqlctl
from eqlctl import Model
from eqlctl.arrays import Array, wrap
from eqlctl.controllers.episode import Episode, run_episode

WHOLE_RAIL: dict[str, Any] = {"x": (None, None)}  # as limits, for trials that run into the stops
STANDARD = "eqlctl/CartPendulum-v0"
STANDARD_BOX = (3, np.pi, 5, 15)


def true_model(env: gym.Env) -> Model:
    plant: Any = env.unwrapped
    inputs = dict(zip(plant.input_names, zip(plant.action_space.low.tolist(), plant.action_space.high.tolist())))
    return Model.from_equations(
        plant.true_equations(), inputs=inputs, dt=plant.dt, angles=plant.angles, rotations=plant.rotations
    )


def extrapolation_error(model: Model, truth: Model, box: Sequence[float] = STANDARD_BOX) -> float:
    """RMS error of the worst acceleration over its deviation, at 5,000 uniform points within ±`box`."""

    def accelerations(points: Array) -> Array:
        return model.derivative(*np.split(points, [len(box)], axis=1))[:, len(box) // 2 :]

    return acceleration_error(accelerations, truth, box, model.signals.input_bounds)


def acceleration_error(
    accelerations: Callable[[Array], Array], truth: Model, box: Sequence[float] = STANDARD_BOX, bounds: Any = None
) -> float:
    """The same for any function of rows of states and inputs. Inputs beyond the true ones do nothing."""
    rng, bounds = np.random.default_rng(0), np.transpose(bounds or truth.signals.input_bounds)
    x, u = rng.uniform(-1, 1, (5000, len(box))) * box, rng.uniform(bounds[0], bounds[1], (5000, bounds.shape[1]))
    expected = truth.derivative(x, u[:, : len(truth.inputs)])[:, len(box) // 2 :]
    miss = accelerations(np.hstack([x, u])) - expected
    return float(np.nan_to_num(np.sqrt(np.mean(miss**2, axis=0)) / expected.std(axis=0), nan=np.inf).max())


def terms(equation: sympy.Expr) -> tuple[set[sympy.Expr], ...]:
    """The terms above and below the line, without their constants and with sin² eliminated."""
    squares = {wave**2: 1 - sympy.cos(wave.args[0]) ** 2 for wave in equation.atoms(sympy.sin)}
    parts = (sympy.expand(sympy.expand(part).subs(squares)) for part in sympy.fraction(equation))
    return tuple(set(part.as_coefficients_dict()) for part in parts)


def has_true_terms(model: Model, truth: Model) -> bool:
    return all(terms(model.equations[name]) == terms(truth.equations[name]) for name in truth.states)


def varied_plant(seed: int) -> dict[str, Any]:
    """Masses, length and friction within a factor of 2, and a spring, a tilt or bumps of 0.5 to 2 N at 1 m."""
    rng = np.random.default_rng(seed)
    standard = {"cart_mass": 1.0, "pole_mass": 0.3, "pole_length": 0.6, "cart_friction": 0.1, "hinge_friction": 0.002}
    plant: dict[str, Any] = {name: value * 2 ** rng.uniform(-1, 1) for name, value in standard.items()}
    force, weight = rng.uniform(0.5, 2), 9.81 * (plant["cart_mass"] + plant["pole_mass"])
    extras: list[dict[str, Any]] = [
        {"spring": force},
        {"cubic_spring": force},
        {"tilt": np.arcsin(force / weight)},
        {"bumps": (force, rng.uniform(2, 6), rng.uniform(-np.pi, np.pi))},
    ]
    return plant | extras[seed % 4]


def default_policy(model: Model, env: gym.Env, **options: Any) -> eqlctl.MPC:
    plant: Any = env.unwrapped
    return eqlctl.MPC(model, target=plant.target, limits=plant.limits, **options)


def swing_up(env: gym.Env, policy: Any, seed: int, seconds: float | None = None, start: Any = None) -> Episode:
    plant: Any = env.unwrapped
    steps = round((seconds or plant.run_seconds) / plant.dt)
    return run_episode(env, policy, steps=steps, seed=seed, options=None if start is None else {"state": start})


def is_upright(episode: Episode, env: gym.Env) -> bool:
    """Every true angle within 0.2 rad of its target for the last 5 s, and no stop touched."""
    plant: Any = env.unwrapped
    angles = {name: value for name, value in plant.target.items() if name in plant.angles}
    return largest_lean(episode, env) <= 0.2 and episode.holds(angles, 0.2, seconds=5) and not episode.touched_stop


def largest_lean(episode: Episode, env: gym.Env) -> float:
    """Of any rod from upright, over the last 5 s. It is the sum of the relative angles up to that rod."""
    plant: Any = env.unwrapped
    is_rod = [name[:5] == "theta" and name in plant.angles and name in plant.target for name in plant.observes]
    leans = np.cumsum(episode.states[:, np.flatnonzero(is_rod)], axis=1)
    return float(np.abs(wrap(leans[episode.time >= episode.time[-1] - 5])).max())
