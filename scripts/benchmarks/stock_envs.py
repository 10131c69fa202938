"""Gymnasium's own envs, learned from random play and then controlled with default settings."""

from dataclasses import replace
from typing import Any

import gymnasium as gym
import harness
import numpy as np

import eqlctl
from eqlctl.arrays import wrap
from eqlctl.controllers.episode import run_episode

DECLARED: dict[str, dict[str, Any]] = {
    "Pendulum-v1": {"observes": ["cos(theta)", "sin(theta)", "omega"]},
    "MountainCarContinuous-v0": {"observes": ["x", "v"], "dt": 1.0, "seconds": 999},
    "CartPole-v1": {
        "observes": ["x", "v", "theta", "omega"],
        "angles": ["theta"],
        "dt": 0.02,
        "action_values": [-10, 10],
    },
    "InvertedPendulum-v5": {"observes": ["x", "theta", "v", "omega"], "angles": ["theta"]},
    "InvertedDoublePendulum-v5": {"observes": ["x", "sin(a)", "sin(b)", "cos(a)", "cos(b)", "v", "wa", "wb", None]},
    "Reacher-v5": {"observes": ["cos(a)", "cos(b)", "sin(a)", "sin(b)", None, None, "wa", "wb", None, None]},
}
RAILS = {"CartPole-v1": 2.4, "InvertedPendulum-v5": 1.0, "InvertedDoublePendulum-v5": 1.0}


def learned(name: str, seed: int) -> tuple[gym.Env, eqlctl.Model]:
    """From 20 s of random play; from two episodes of MountainCar."""
    env = gym.make(name)
    return env, eqlctl.identify(eqlctl.collect(env, seed=seed, **DECLARED[name]), seed=seed)


def mean_return(env: gym.Env, model: eqlctl.Model) -> float:
    policy = eqlctl.MPC(model, target={"theta": 0})
    return float(np.mean([run_episode(env, policy, steps=200, seed=seed).reward for seed in harness.seeds(50)]))


def pendulum(seed: int) -> dict[str, Any]:
    env, model = learned("Pendulum-v1", seed)
    written = eqlctl.Model.from_equations(
        {"theta": "omega", "omega": "15*sin(theta) + 3*u"}, inputs={"u": (-2, 2)}, dt=model.dt
    )
    truth = replace(model, form=written.form, estimates=written.estimates)
    is_right = not eqlctl.testing.differences(model, truth, rtol=0.01)
    return {
        "15 and 3 within 1%": is_right,
        "return": mean_return(env, model),
        "true equations": mean_return(env, truth),
    }


def mountain_car(seed: int) -> dict[str, Any]:
    env, model = learned("MountainCarContinuous-v0", seed)
    episode = run_episode(env, eqlctl.MPC(model, target={"x": 0.5}, limits={"x": (-1.2, 0.6)}), steps=999, seed=seed)
    is_right = not eqlctl.testing.differences(model, {"v": "0.0015*u - 0.0025*cos(3*x)"}, rtol=0.01)
    return {"cos 3x": is_right, "flag": episode.terminated, "steps": len(episode.inputs)}


def balance(name: str, seed: int) -> dict[str, Any]:
    env, model = learned(name, seed)
    policy = eqlctl.MPC(
        model, target=dict.fromkeys(["x", *model.angles], 0.0), limits={"x": (-RAILS[name], RAILS[name])}
    )
    episode = run_episode(env, policy, steps=1000, seed=seed)
    return {"full episode": not episode.terminated, "return": episode.reward}


def reacher(seed: int) -> dict[str, Any]:
    """The env's own target, as the joint angles of an arm of 0.1 m and 0.11 m, within one 50-step episode."""
    env, model = learned("Reacher-v5", seed)
    observation, _ = env.reset(seed=seed)
    x, y = observation[4:6]
    elbow = np.arccos(np.clip((x**2 + y**2 - 0.1**2 - 0.11**2) / (2 * 0.1 * 0.11), -1, 1))
    shoulder = np.arctan2(y, x) - np.arctan2(0.11 * np.sin(elbow), 0.1 + 0.11 * np.cos(elbow))
    policy = eqlctl.MPC(model, target={"a": wrap(shoulder), "b": min(elbow, 2.99)})
    for _ in range(50):
        observation, *_ = env.step(policy(observation))
    distance = float(np.hypot(*observation[8:]))
    return {"within 1 cm": distance < 0.01, "mm": 1000 * distance}


def solved(name: str, seed: int) -> dict[str, Any]:
    """Whether the env's own task is done. For the pendulum, the return must be within 2% of the true equations'."""
    if name == "Pendulum-v1":
        found = pendulum(seed)
        return {"solved": found["15 and 3 within 1%"] and found["return"] > 1.02 * found["true equations"]}
    if name == "MountainCarContinuous-v0":
        return {"solved": mountain_car(seed)["flag"]}
    if name == "Reacher-v5":
        return {"solved": reacher(seed)["within 1 cm"]}
    return {"solved": balance(name, seed)["full episode"]}


def trained_in_the_model(seed: int) -> dict[str, Any]:
    """SAC never sees the real env until it is scored."""
    from stable_baselines3 import SAC
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.monitor import Monitor

    env, model = learned("Pendulum-v1", seed)
    dream = eqlctl.ModelEnv(
        model,
        reward=lambda v: -(v["theta"] ** 2 + 0.1 * v["omega"] ** 2 + 0.001 * v["u"] ** 2),
        start=lambda rng: rng.uniform([-np.pi, -1], [np.pi, 1]),
        max_steps=200,
    )
    agent = SAC(
        "MlpPolicy", dream, learning_rate=1e-3, batch_size=128, policy_kwargs={"net_arch": [64, 64]}, seed=seed
    ).learn(12_000)
    env.reset(seed=seed)
    return {"cost in the real env": -evaluate_policy(agent, Monitor(env), n_eval_episodes=50)[0]}
