"""Plants with several joints, each from two random trials of 10 s."""

from time import perf_counter
from typing import Any

import gymnasium as gym
import harness
import measures
import numpy as np

import eqlctl
from eqlctl.envs.chains import Chain
from eqlctl.experiments.grid import grid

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
    if noise:
        return result | {"≤ 3%": result["error"] <= 0.03}
    episode = measures.swing_up(env, measures.default_policy(model, env), seed + 1)
    return result | {
        "≤ 1e-3": result["error"] <= 1e-3,
        "swing-up": measures.is_upright(episode, env),
        "median step ms": 1e3 * np.median(episode.step_times),
        "first plan s": episode.step_times[0],
    }


def arms(joints: int, seed: int) -> dict[str, Any]:
    return learn(arm(joints), seed)[1]


if __name__ == "__main__":
    parts: dict[str, tuple[Any, Any]] = {
        "plants": (swing, grid(noise=[0.0, 0.01], plant=PLANTS, seed=harness.seeds(10))),
        "arms": (arms, grid(joints=[3], seed=harness.seeds(10)) + grid(joints=[1, 2, 4], seed=harness.seeds(2))),
    }
    harness.main(__doc__, parts)
