"""Arms of up to seven joints and quadrotors, each from 20 s of safe trials to a task."""

import math
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
import robots
from crocoddyl_peer import Crocoddyl

import eqlctl
from eqlctl.controllers.episode import run_episode
from eqlctl.envs.arm import Arm
from eqlctl.envs.quadrotor import Quadrotor
from eqlctl.testing import differences

REACHED = 0.01  # rad or m
LAP = 8.0  # s, round a figure of eight 2 m by 1 m
DRY_FRICTION = 0.05  # of each motor's largest torque


def learned(env: Any, seed: int) -> tuple[eqlctl.Model, dict[str, Any]]:
    """`collect` raises if a limit is broken."""
    trials = eqlctl.collect(env, seed=seed)
    reach = max(
        np.abs(trial.states[:, trial.signals.states.index(name)]).max() / high
        for trial in trials
        for name, (_, high) in env.limits.items()
    )
    began = perf_counter()
    model = eqlctl.identify(trials, seed=seed)
    assert model.record
    return model, {"share of the limits": reach, "s": perf_counter() - began, "verdict": model.record.verdict}


def arm_of(kind: Any, seed: int, noise: float = 0.0) -> Arm:
    """A number of joints, a maker's arm, or six joints that are partly "sliding" or have "dry friction"."""
    if kind in robots.MAKERS:
        return robots.makers_arm(kind, sensor_noise=noise)
    links = robots.random_links(kind if isinstance(kind, int) else 6, seed, slides=2 * (kind == "sliding"))
    arm = Arm(links=links, sensor_noise=noise)
    arm.model.dof_frictionloss[:] = [
        DRY_FRICTION * link.max_input * link.gain * (kind == "dry friction") for link in links
    ]
    return arm


def far_error(kind: Any, noise: float, seed: int) -> dict[str, Any]:
    env = arm_of(kind, seed, noise)
    model, found = learned(env, seed)
    return found | {"error %": 100 * robots.far_error(model, env)}


def arm(kind: Any, noise: float, seed: int) -> dict[str, Any]:
    """The target is a random pose within 80% of the limits, to be held through the last of 4 s."""
    env, rng = arm_of(kind, seed, noise), np.random.default_rng(seed)
    model, found = learned(env, seed)
    found |= {"chain": type(model.mechanics).__name__ == "Chain", "error %": 100 * robots.far_error(model, env)}
    target = {name: 0.8 * rng.uniform(*ends) for name, ends in env.limits.items()}
    episode = run_episode(env, eqlctl.MPC(model, target=target, limits=env.limits), steps=400, seed=seed + 1)
    reached = episode.holds(target, REACHED + noise, seconds=1) and not episode.touched_stop
    return found | {"reached": reached, "last miss": episode.misses(target)[-100:].max()}


def speed(kind: Any, seed: int) -> dict[str, Any]:
    """The median step on the way to four poses. Ours keeps the joints' limits too, and has its filter."""
    env, rng = arm_of(kind, seed), np.random.default_rng(seed)
    model, joints = eqlctl.identify(eqlctl.collect(env, seed=seed), seed=seed), list(env.limits)
    policy = eqlctl.MPC(model, target=env.target, limits=env.limits)
    weights = np.repeat([1, 1, 0.1], len(joints)) / np.square(list(policy.sizes.values()))
    peer, times = Crocoddyl(env, weights, 40, policy.task.stride, 10.0), dict[str, list[float]]()
    poses = rng.uniform(-1, 1, (4, len(joints)))
    runs: dict[str, Any] = {"ours": policy, "Crocoddyl": peer}
    for name, each in runs.items():
        env.reset(seed=seed)
        for pose in poses:
            policy.target = dict(zip(joints, pose))
            peer.set_target(pose)
            for _ in range(100):
                env.step(each(env.state))
                times.setdefault(name, []).append(each.last.time)
    ours, theirs = (1e3 * float(np.median(each)) for each in times.values())
    slow = 1e3 * np.quantile(times["ours"], 0.99)
    return {"ms": ours, "99th percentile ms": slow, "Crocoddyl ms": theirs, "ratio": ours / theirs}


def wave(size: float, laps: float, time: float) -> float:
    return size * math.sin(2 * math.pi * laps * time / LAP)


def quadrotor(noise: float, seed: int) -> dict[str, Any]:
    """A waypoint within 1.5 m along each axis, held through the last of 6 s; then two laps, judged after 3 s."""
    env, rng = Quadrotor(**robots.random_quadrotor(seed), sensor_noise=noise), np.random.default_rng(seed)
    model, found = learned(env, seed)
    waypoint = dict(zip("xyz", rng.uniform(-1.5, 1.5, 3)))
    eight: dict[str, Callable[[float], float]] = {
        "x": partial(wave, 1.0, 1),
        "y": partial(wave, 0.5, 2),
        "z": partial(wave, 0, 0),
    }
    there, around = (
        run_episode(
            env, eqlctl.MPC(model, target=target, limits=env.limits), steps=round(seconds / env.dt), seed=seed + 1
        )
        for target, seconds in zip([waypoint, eight], (6, 2 * LAP))
    )
    gaps = np.linalg.norm(around.states[:, :3] - [[each(t) for each in eight.values()] for t in around.time], axis=1)
    steps = 1e3 * np.append(there.step_times[1:], around.step_times[1:])
    return found | {
        "true terms": not differences(model, env.true_equations()),
        "waypoint mm": 1e3 * np.linalg.norm(there.misses(waypoint)[-100:], axis=1).max(),
        "eight RMS mm": 1e3 * np.sqrt(np.mean(gaps[around.time > 3] ** 2)),
        "no crash": not (there.touched_stop or around.touched_stop),
        "step ms": np.median(steps),
        "slowest step ms": steps.max(),
    }
