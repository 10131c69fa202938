"""Arms of two and three joints: a step's time beside Crocoddyl's, and reaching tool positions."""

import tempfile
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import casadi as ca
import compiled
import numpy as np
from crocoddyl_peer import Crocoddyl

import eqlctl
from eqlctl.arrays import Array
from eqlctl.envs.chains import Chain

MASS, LENGTH = 1.0, 0.5
SECONDS_A_TARGET = 2.5
FINAL_WEIGHTS = (1, 10, 100)  # times a stage's. Crocoddyl gets the one that costs least.


def arm(joints: int, friction: float) -> Chain:
    """Uniform rods in a vertical plane, whose motors have 1.5 times the torque that holds them out level."""
    level = [9.81 * MASS * LENGTH * (joints - k) ** 2 / 2 for k in range(joints)]
    motors = {f"torque{k + 1}": (f"theta{k + 1}", 1.5 * level[k]) for k in range(joints)}
    return Chain([MASS] * joints, [LENGTH] * joints, friction, motors, dt=0.01, timestep=0.002)


def learned(env: Chain, seed: int) -> eqlctl.Model:
    """From short trials, since these motors would soon spin the rods faster than the samples can follow."""
    return eqlctl.identify(eqlctl.collect(env, seed=seed, trials=20, seconds=1.0), seed=seed)


def drive(env: Chain, policy: Any, targets: Array, weights: Array, seed: int) -> tuple[Array, float]:
    """The seconds that each call took, and the weighted squares of the distances from each target's steady state."""
    env.reset(seed=seed)
    truth, times, cost = env.data, [], 0.0
    for angles in targets:
        if isinstance(policy, eqlctl.MPC):
            policy.target = dict(zip(env.angles, angles))
        else:
            policy.set_target(angles)
        leans = np.sin(np.cumsum(angles))
        holding = -9.81 * MASS * LENGTH * np.cumsum((leans * (np.arange(len(leans))[::-1] + 0.5))[::-1])[::-1]
        for _ in range(round(SECONDS_A_TARGET / env.dt)):
            state, began = env.state, perf_counter()
            action = policy(state)
            times.append(perf_counter() - began if isinstance(policy, eqlctl.MPC) else policy.last.time)
            env.step(action)
            cost += (
                env.dt
                * weights
                @ np.concatenate([state[: len(angles)] - angles, truth.qvel, truth.ctrl - holding]) ** 2
            )
    return np.array(times), float(cost)


def speed(joints: int, seed: int) -> dict[str, Any]:
    env = arm(joints, 0.0)
    model, rng = learned(env, seed), np.random.default_rng(seed)
    targets = env.rest[:joints] + rng.uniform(-1, 1, (4, joints))
    weights = np.concatenate([np.ones(joints), np.full(joints, 0.02), 0.1 / env.action_space.high**2])  # type: ignore[attr-defined]
    options: dict[str, Any] = {"target": dict(zip(env.angles, targets[0]))}
    options["weights"] = dict(zip(model.signals.variables, weights.tolist()))
    began = perf_counter()
    policy = eqlctl.MPC(model, **options)
    policy(env.reset(seed=seed)[0])
    result = {"build and first call s": perf_counter() - began, "stages": len(policy.last.inputs)}  # type: ignore[union-attr]
    with tempfile.TemporaryDirectory() as folder:
        eqlctl.export_c(policy, folder, start=dict(zip(model.states, env.state)))
        exported = compiled.CompiledPolicy(model, compiled.build(Path(folder), "-O2"))
    peers = [Crocoddyl(env, weights, int(result["stages"]), policy.task.stride, final) for final in FINAL_WEIGHTS]
    runs = {"Crocoddyl": min((drive(env, peer, targets, weights, seed) for peer in peers), key=lambda run: run[1])}
    began = perf_counter()
    policies = {"Python": policy, "compiled": eqlctl.MPC(model, **options, compile=True), "exported": exported}
    result["compiling s"] = perf_counter() - began
    runs |= {name: drive(env, each, targets, weights, seed) for name, each in policies.items()}
    for name, (times, cost) in runs.items():
        median, slow = np.quantile(times[1:], [0.5, 0.99])
        result |= {f"{name} ms": 1e3 * median, f"{name} p99/median": slow / median, f"{name} cost": cost}
        result[f"{name} share"] = median / np.median(runs["Crocoddyl"][0][1:])
    return result


def tool(v: Any, wave: Any, joints: int = 3) -> Any:
    return LENGTH * sum(wave(sum(v[f"theta{k + 1}"] for k in range(rod + 1))) for rod in range(joints))


def reach(seed: int) -> dict[str, Any]:
    """20 positions that are uniform over the disc that the tool can reach, each given 4 s."""
    env, rng, misses, statuses = arm(3, 0.1), np.random.default_rng(seed), [], []
    outputs: dict[str, Any] = {"across": partial(tool, wave=ca.sin), "up": partial(tool, wave=ca.cos)}
    policy = eqlctl.MPC(learned(env, seed), outputs=outputs, target={"across": 0, "up": -1})
    observation = env.reset(seed=seed)[0]
    for place in 3 * LENGTH * np.sqrt(rng.random(20)) * np.exp(2j * np.pi * rng.random(20)):
        policy.target = {"across": place.real, "up": place.imag}
        for _ in range(round(4 / env.dt)):
            observation = env.step(policy(observation))[0]
            statuses.append(policy.last and policy.last.status)
        angles = dict(zip(env.observes, env.state))
        misses.append(abs(tool(angles, np.sin) + 1j * tool(angles, np.cos) - place))
    return {"within 1 mm": int(np.sum(np.less(misses, 1e-3))), "worst mm": 1e3 * max(misses)} | {
        "share ok": statuses.count("ok") / len(statuses)
    }
