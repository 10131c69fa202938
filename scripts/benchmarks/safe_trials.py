"""Trials that keep limits with no model, and the lab rig from its first move to balancing."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter
from typing import Any

import gymnasium as gym
import harness
import measures
import numpy as np
import rigs

import eqlctl
from eqlctl.experiments.grid import grid

CHECKED = 2000  # points, uniform within the limits and else over what the trials covered


def explore(rig: str, noise: float, seed: int, learns: bool = False) -> dict[str, Any]:
    """`peak` is the share of the way to a limit that the true states reached."""
    if rig == "cart":
        env: Any = gym.wrappers.RecordEpisodeStatistics(gym.make(measures.STANDARD, sensor_noise=noise))
        visited, step, limits, seconds = [], env.step, env.unwrapped.limits, 10.0
        env.step = lambda action: (result := step(action), visited.append(result[-1]["state"]))[0]
        truth = measures.true_model(env)
    else:
        chosen = (rigs.TUNING | rigs.RIGS)[rig]
        env, limits, seconds = rigs.RigEnv(chosen, seed, noise), chosen.limits, chosen.seconds
        visited, truth = env.visited, env.truth
    try:
        trials = eqlctl.collect(env, seed=seed, seconds=seconds, limits=limits)
    except eqlctl.EqlctlError:
        return {"kept": False}
    peak = rigs.usage(np.array(visited), truth.states, limits)
    found: dict[str, Any] = {"kept": peak < 1, "peak": peak}
    if learns:
        model = eqlctl.identify(trials, seed=seed)
        assert model.record
        ranges = np.transpose([limits.get(name, model.record.ranges[name]) for name in truth.signals.variables])
        x, u = np.split(np.random.default_rng(0).uniform(*ranges, (CHECKED, ranges.shape[1])), [len(truth.states)], 1)
        rates = truth.derivative(x, u)
        error = (np.sqrt(np.mean((model.derivative(x, u) - rates) ** 2, axis=0)) / rates.std(axis=0)).max()
        found |= {"error": error, "exact or noise": model.record.verdict in ("exact", "noise")}
    return found


def lab(rig: str, seed: int) -> dict[str, Any]:
    """The command itself, timed from its start. Its verdict is on the true states, and counts a touch of the rail."""
    arguments = rigs.varied_lab(seed) if rig == "varied" else {}
    options = [f"--env-arg={name}={json.dumps(value)}" for name, value in arguments.items()]
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "eqlctl", "swingup", "--env", rigs.LAB, "--seed", str(seed), "--out", folder]
        began = perf_counter()
        done = subprocess.run([*command, *options], capture_output=True, text=True, check=False)
        seconds, trials = perf_counter() - began, eqlctl.load_trials(Path(folder) / "trials.npz")
    rail = max(np.abs(trial.states[:, 0]).max() for trial in trials) / arguments.get("rail", 0.4)
    return {
        "swing-up": done.returncode == 0,
        "share of the rail": rail,
        "s": seconds,
        "output": done.stdout + done.stderr,
    }


if __name__ == "__main__":
    twenty, learned = harness.seeds(20), ["planar quadrotor", "ball and heavy beam"]
    parts: dict[str, tuple[Any, Any]] = {
        "limits": (explore, grid(rig=["cart", *rigs.RIGS], noise=[0.0, 0.01], seed=twenty)),
        "tuning": (explore, grid(rig=rigs.TUNING, noise=[0.0, 0.01], seed=harness.seeds(10))),
        "models": (explore, grid(rig=learned, noise=[0.0, 0.01], learns=[True], seed=harness.seeds(10))),
        "lab": (lab, grid(rig=["standard"], seed=twenty) + grid(rig=["varied"], seed=harness.seeds(10))),
    }
    harness.main(__doc__, parts)
