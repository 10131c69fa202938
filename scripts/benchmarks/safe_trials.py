"""Trials that keep limits with no model, and the lab rig from its first move to balancing."""

import json
import subprocess
import sys
from time import perf_counter
from typing import Any

import gymnasium as gym
import measures
import numpy as np
import rigs
from plants import Plant

import eqlctl

PACKAGED = {"cart": measures.STANDARD, "Quadrotor": "eqlctl/Quadrotor-v0"}
CHECKED = 2000  # points, uniform within the limits and else over what the trials covered


class Watched(gym.Wrapper):
    """Keeps a packaged env's true states."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.visited: list[Any] = []

    def step(self, action: Any) -> Any:
        result = super().step(action)
        self.visited.append(result[-1]["state"])
        return result


def explore(rig: str, noise: float, seed: int, learns: bool = False) -> dict[str, Any]:
    """`peak` is the share of the way to a limit that the true states reached."""
    env: Any
    if rig in PACKAGED:
        env = Watched(gym.make(PACKAGED[rig], sensor_noise=noise))
        limits, seconds, truth = env.unwrapped.limits, 10.0, measures.true_model(env)
    else:
        chosen = (rigs.TUNING | rigs.RIGS)[rig]
        env, limits, seconds = rigs.RigEnv(chosen, seed, noise), chosen.limits, chosen.seconds
        truth = env.truth
    try:
        trials = eqlctl.collect(env, seed=seed, seconds=seconds, limits=limits)
    except eqlctl.EqlctlError:
        return {"kept": False}
    peak = rigs.usage(np.array(env.visited), truth.states, limits)
    found: dict[str, Any] = {"kept": peak < 1, "peak": peak}
    if learns:
        model = eqlctl.identify(trials, seed=seed)
        assert model.record
        low, high = np.transpose([limits.get(name, model.record.ranges[name]) for name in truth.signals.variables])
        x, u = np.split(np.random.default_rng(0).uniform(low, high, (CHECKED, len(low))), [len(truth.states)], 1)
        rates = truth.derivative(x, u)
        error = (np.sqrt(np.mean((model.derivative(x, u) - rates) ** 2, axis=0)) / rates.std(axis=0)).max()
        found |= {"error": error, "exact or noise": model.record.verdict in ("exact", "noise")}
    return found


def lab(rig: str, seed: int) -> dict[str, Any]:
    """The command itself, timed from its start. Its verdict is on the true states, and counts a touch of the rail."""
    arguments: dict[str, Any] = rigs.varied_lab(seed) if rig == "varied" else {}
    options = [f"--env-arg={name}={json.dumps(value)}" for name, value in arguments.items()]
    command, began = [sys.executable, "-m", "eqlctl", "swingup", "--env", rigs.LAB, "--seed", str(seed)], perf_counter()
    done = subprocess.run([*command, *options], capture_output=True, text=True, check=False)
    found = {"swing-up": done.returncode == 0, "s": perf_counter() - began, "output": done.stdout + done.stderr}
    eqlctl.collect(env := Watched(gym.make(rigs.LAB, **arguments)), seed=seed)  # the same trials again
    return found | {"share of the rail": np.abs(env.visited)[:, 0].max() / arguments.get("rail", 0.4)}


def random_rig(rng: np.random.Generator) -> tuple[rigs.Rig, float]:
    """A mass, a spring, a joint or a motor whose gain is from 3 to 3,000, and acts up to 0.2 s late; and its noise."""
    gain = 3 * 10 ** rng.uniform(0, 3)
    loss = rng.uniform(0.1, 2)
    stiffness = rng.uniform(2, 20)
    reach = rng.uniform(0.5, 2)
    dt = float(rng.choice([0.01, 0.02, 0.05]))
    kinds = [
        {"x": "v", "v": f"{gain}*u - {loss}*v"},
        {"x": "v", "v": f"{gain}*u - {loss}*v - {stiffness}*x"},
        {"x": "v", "v": f"{gain}*u - {loss}*v - {stiffness}*sin(x)"},
        {"x": f"{gain}*u - {loss}*x"},
    ]
    rates = kinds[rng.integers(len(kinds))]
    plant = Plant(rates, {"u": (-1, 1)}, (0,) * len(rates), ())
    late = int(rng.uniform(0, 0.2 + dt) / dt)
    seen = int(rng.integers(1, len(rates) + 1))
    rig = rigs.Rig(plant, {"x": (-reach, reach)}, (reach,) * len(rates), dt, 5.0, seen, late)
    return rig, float(rng.choice([0, 0.001, 0.01]))


def explore_random(seed: int) -> dict[str, Any]:
    """`kept` holds for the true states, whether or not the trials were `completed`."""
    rig, noise = random_rig(np.random.default_rng([seed, 2]))
    env = rigs.RigEnv(rig, seed, noise)
    try:
        eqlctl.collect(env, seed=seed, seconds=rig.seconds, limits=rig.limits)
        is_complete = True
    except eqlctl.EqlctlError:
        is_complete = False
    peak = rigs.usage(np.array(env.visited), env.truth.states, rig.limits)
    return {"kept and completed": is_complete and peak < 1, "kept": peak < 1, "peak": peak}
