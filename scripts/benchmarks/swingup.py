"""From random trials to a balanced pendulum, with default settings."""

from time import perf_counter
from typing import Any

import gymnasium as gym
import harness
import measures
import peers

import eqlctl
from eqlctl.experiments.grid import grid


def learn_and_swing(
    seed: int, plant: str = "standard", noise: float = 0.0, seconds: float = 10.0, method: str = "eql"
) -> dict[str, Any]:
    env = gym.make(measures.STANDARD, sensor_noise=noise, **(measures.varied_plant(seed) if plant == "varied" else {}))
    trials, identify = eqlctl.collect(env, trials=2, seconds=seconds, seed=seed), eqlctl.identify
    began = perf_counter()
    model = identify(trials, method=peers.NoNetwork() if method == "no network" else method, seed=seed)
    identify_seconds = perf_counter() - began
    truth = measures.true_model(env)
    error = measures.extrapolation_error(model, truth)
    episode = measures.swing_up(env, measures.default_policy(model, env), seed + 1)
    result = {"swing-up": measures.is_upright(episode, env), "error": error, "error ≤ 1e-2": error <= 1e-2}
    if plant == "standard" and method != "network":
        result["true terms"] = measures.has_true_terms(model, truth)
    assert model.record
    return result | {"exact or noise": model.record.verdict in ("exact", "noise"), "identify s": identify_seconds}


if __name__ == "__main__":
    twenty = harness.seeds(20)
    parts: dict[str, tuple[Any, Any]] = {
        "plants": (learn_and_swing, grid(plant=["standard", "varied"], seed=twenty)),
        "noise": (learn_and_swing, grid(noise=[0.01, 0.03], seed=twenty)),
        "short": (learn_and_swing, grid(seconds=[2], seed=twenty)),
        "network": (learn_and_swing, grid(method=["network"], seconds=[20], seed=twenty)),
        "ablation": (learn_and_swing, grid(method=["no network"], plant=["varied"], seed=twenty)),
    }
    harness.main(__doc__, parts)
