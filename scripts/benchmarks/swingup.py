"""From random trials to a balanced pendulum, with default settings."""

from time import perf_counter
from typing import Any

import gymnasium as gym
import measures
import peers

import eqlctl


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
    result = {"swing-up": measures.is_upright(episode, env), "error": error}
    if plant == "standard" and method != "network":
        result["true terms"] = measures.has_true_terms(model, truth)
    assert model.record
    return result | {"exact or noise": model.record.verdict in ("exact", "noise"), "identify s": identify_seconds}
