"""Plants with several joints, each from two random trials of 10 s."""

import warnings
from time import perf_counter
from typing import Any

import gymnasium as gym
import measures
import numpy as np
from scipy.linalg import solve_discrete_are, solve_discrete_lyapunov

import eqlctl
from eqlctl.envs.chains import Chain
from eqlctl.envs.plant import HINGE_NOISE

PLANTS = ["CartDoublePendulum", "Furuta", "Acrobot"]


def arm(joints: int) -> Chain:
    """Rods of 1 kg and 0.5 m, with a motor on every joint."""
    motors = {f"torque{k + 1}": (f"theta{k + 1}", 1.5 * (joints - k) ** 1.5) for k in range(joints)}
    return Chain([1.0] * joints, [0.5] * joints, 0.1, motors)


def learn(env: gym.Env, seed: int) -> tuple[eqlctl.Model, dict[str, Any]]:
    """Error is measured over any angles, |x| ≤ 3, |x_dot| ≤ 5 and angular rates up to 8 rad/s."""
    trials, identify = eqlctl.collect(env, seed=seed), eqlctl.identify
    began = perf_counter()
    model = identify(trials, seed=seed)
    seconds = perf_counter() - began
    box = [np.pi if name in model.angles else {"x": 3, "x_dot": 5}.get(name, 8) for name in model.states]
    error = measures.extrapolation_error(model, measures.true_model(env), box)
    return model, {"error": error, "mechanical": model.mechanics is not None, "identify s": seconds}


def swing(plant: str, noise: float, seed: int) -> dict[str, Any]:
    env = gym.make(f"eqlctl/{plant}-v0", sensor_noise=noise)
    model, result = learn(env, seed)
    warnings.simplefilter("ignore", eqlctl.EqlctlWarning)  # the trials never reach the top
    began = perf_counter()
    policy = measures.default_policy(model, env)
    built, episode = perf_counter() - began, measures.swing_up(env, policy, seed + 1)
    median, slow = np.quantile(episode.step_times[1:], [0.5, 0.99])
    return result | {
        "rods upright": measures.largest_lean(episode, env) <= 0.2 and not episode.touched_stop,
        "largest lean": measures.largest_lean(episode, env),
        "swing-up": measures.is_upright(episode, env),
        "median step ms": 1e3 * median,
        "p99/median": slow / median,
        "build and first call s": built + episode.step_times[0],
    }


def arms(joints: int, seed: int) -> dict[str, Any]:
    return learn(arm(joints), seed)[1]


def least_sway(noise: float) -> dict[str, Any]:
    """The acrobot's deviations at the top under the best linear control of each, with the true model and any torque."""
    truth, nudge = measures.true_model(gym.make("eqlctl/Acrobot-v0")), 1e-6
    motion = np.transpose([truth.step(nudge * each, [0]) / nudge for each in np.eye(4)])
    drive, sensors = truth.step(np.zeros(4), [nudge])[:, None] / nudge, np.diag(noise * np.repeat(HINGE_NOISE, 2)) ** 2
    doubt = solve_discrete_are(motion.T, np.eye(4), 1e-16 * np.eye(4), sensors)
    corrections, found = doubt @ np.linalg.solve(doubt + sensors, doubt), {}
    for name, row in {"elbow": np.array([0, 1, 0, 0]), "upper rod's lean": np.array([1, 1, 0, 0])}.items():
        value = solve_discrete_are(motion, drive, np.outer(row, row) + 1e-9 * np.eye(4), 1e-9)
        gain = np.linalg.solve(1e-9 + drive.T @ value @ drive, drive.T @ value @ motion)
        found[name] = np.sqrt(
            row @ (solve_discrete_lyapunov(motion - drive @ gain, corrections) + doubt - corrections) @ row
        )
    return found
