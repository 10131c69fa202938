"""What a user waits for: start-up, the whole command, a sweep on two workers, and a log of a million rows."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

import eqlctl

BUILD = """
import sys, eqlctl
eqlctl.MPC(eqlctl.load(sys.argv[1]), target={"x": 0, "theta": 0})
assert "torch" not in sys.modules
"""


def timed(*arguments: object) -> tuple[float, float]:
    """Seconds and peak MB of one Python process, which must succeed."""
    began = perf_counter()
    with subprocess.Popen(
        [sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{arguments} ended with status {status}")
    return perf_counter() - began, usage.ru_maxrss / 1e3


def commands(seed: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        seconds, megabytes = timed("-m", "eqlctl", "swingup", "--seed", seed, "--out", folder)
        return {
            "swingup s": seconds,
            "swingup MB": megabytes,
            "--help s": timed("-m", "eqlctl", "--help")[0],
            "load and build s": timed("-c", BUILD, Path(folder) / "model.json")[0],
        }


def sweep(seeds: int) -> dict[str, Any]:
    seconds = []
    for workers in (1, 2):
        with tempfile.TemporaryDirectory() as folder:
            options = "--seeds", seeds, "--seconds", "2,10", "--noise", "0,0.01", "--workers", workers, "--out", folder
            seconds.append(timed("-m", "eqlctl", "sweep", *options)[0])
    return {"one worker s": seconds[0], "two workers s": seconds[1], "speed-up": seconds[0] / seconds[1]}


def long_log(rows: int) -> dict[str, Any]:
    """Runs of 500 rows from a noisy pendulum, one below another in one file."""
    truth = eqlctl.Model.from_equations(
        {"theta": "omega", "omega": "2*u - 9.81*sin(theta) - 0.1*omega"},
        inputs={"u": (-2, 2)},
        dt=0.02,
        angles=["theta"],
    )
    rng, runs = np.random.default_rng(0), rows // 500
    states, table = rng.uniform(-3, 3, (runs, 2)), np.empty((runs, 500, 4))
    for row, inputs in enumerate(rng.uniform(-2, 2, (500, runs, 1))):
        table[:, row] = np.column_stack([np.full(runs, 0.02 * row), rng.normal(states, 0.003), inputs])
        states = truth.step(states, inputs)
    with tempfile.TemporaryDirectory() as folder:
        log, out = Path(folder) / "log.csv", Path(folder) / "model.json"
        np.savetxt(log, table.reshape(-1, 4), "%.6f", ",", header="t,theta,omega,u", comments="")
        columns = "--time", "t", "--states", "theta,omega", "--inputs", "u", "--angles", "theta"
        seconds, megabytes = timed("-m", "eqlctl", "fit", log, *columns, "--out", out)
        return {
            "right within 1%": not eqlctl.testing.differences(eqlctl.load(out), truth),
            "s": seconds,
            "MB": megabytes,
        }
