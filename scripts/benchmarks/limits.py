"""Limits in closed loop, with default weights: a car past obstacles on its path, and limits on states."""

import warnings
from functools import partial
from typing import Any, NamedTuple

import casadi as ca
import numpy as np
from plants import Plant, slide, swing
from rigs import Rig, RigEnv

import eqlctl
from eqlctl.arrays import Array, wrap

_CAR = {"x": "v*cos(h)", "y": "v*sin(h)", "h": "{2}*v*steer", "v": "{1}*drive - {0.2}*v"}
CAR = Rig(Plant(_CAR, {"steer": (-0.6, 0.6), "drive": (-3, 3)}, (0,) * 4, (), ("h",)), {}, (1, 1, 1, 2), 0.05)
_SWAY = "(u + 0.09*w**2*sin(a) - 2.2*sin(a)*cos(a))/(1.3 - 0.225*cos(a)**2)"
_POLE = {"x": "v", "a": "w", "v": _SWAY, "w": f"24.5*sin(a) - 2.5*cos(a)*{_SWAY}"}
_CART = Plant(_POLE, {"u": (-10, 10)}, (0, np.pi, 0, 0), (), ("a",))
_TANKS = {"upper": "{0.5}*u - {0.3}*sqrt(upper)", "lower": "0.3*sqrt(upper) - 0.25*sqrt(lower)"}
_UP = {"x": 0.0, "a": 0.0}


class Job(NamedTuple):
    """Each target lasts the rig's `seconds`."""

    rig: Rig
    targets: list[dict[str, float]]
    weights: dict[str, float] | None = None


_AXIS = slide("{2.5}*u")
JOBS = {
    "speed": Job(Rig(_AXIS, {"v": (-1, 1)}, (1, 1), seconds=8), [{"x": 3}, {"x": -1}]),
    "speed, weight 10,000": Job(Rig(_AXIS, {"v": (-1, 1)}, (1, 1), seconds=6), [{"x": 3}, {"x": 1}], {"x": 1e4}),
    "target on the limit": Job(Rig(_AXIS, {"x": (-1, 1)}, (1, 1), seconds=6), [{"x": 1}, {"x": -1}], {"x": 100}),
    "pendulum's rate": Job(
        Rig(swing("{2}*u - {9.81}*sin(a)", 9), {"w": (-2, 2)}, (1, 2), 0.01, 5), [{"a": 3}, {"a": 1}]
    ),
    "short rail": Job(Rig(_CART, {"x": (-0.3, 0.3)}, (0.3, 1, 1, 3)), [_UP]),
    "cart's speed": Job(Rig(_CART, {"x": (-2, 2), "v": (-1.2, 1.2)}, (1, 1, 1, 3)), [_UP, {"x": 1.5, "a": 0}]),
    "pole's lean": Job(
        Rig(_CART._replace(rest=(1, 0, 0, 0)), {"x": (-2, 2), "a": (-0.1, 0.1)}, (0.2, 0.2, 0.4, 0.6)),
        [{"x": -1, "a": 0}, {"x": 1, "a": 0}],
    ),
    "upper tank": Job(
        Rig(Plant(_TANKS, {"u": (0, 4)}, (0.5, 0.5), ()), {"upper": (0, 3.2)}, (2, 2), 0.2, 200), [{"lower": 4}]
    ),
}


def _summary(calls: list[Any]) -> dict[str, Any]:
    times = [call.time for call in calls[1:]]
    return {
        "share ok": np.mean([call.status == "ok" for call in calls]),
        "median ms": 1e3 * np.median(times),
        "slowest later ms": 1e3 * max(times),
        "first call s": calls[0].time,
    }


def states(job: str, noise: float, seed: int) -> dict[str, Any]:
    """On the true equations. `beyond %` is of half the range of the limits; below zero, they were never reached."""
    rig, targets, weights = JOBS[job]
    env, calls = RigEnv(rig, seed, noise), []
    policy = eqlctl.MPC(env.truth, target=targets[0], limits=rig.limits, weights=weights)
    observation = env.reset(seed=seed)[0]
    for target in targets:
        policy.target = target
        for _ in range(round(rig.seconds / rig.dt)):
            observation = env.step(policy(observation))[0]
            calls.append(policy.last)
    path = dict(zip(env.truth.states, np.transpose(env.visited)))
    beyond = max((np.abs(path[name] - np.mean(ends)) / np.ptp(ends) * 2 - 1).max() for name, ends in rig.limits.items())
    miss = max(abs(wrap(path[name][-1] - value)) for name, value in targets[-1].items())
    return {"kept": bool(beyond <= 1e-3), "beyond %": 100 * beyond, "arrived": bool(miss < 0.1)} | _summary(calls)


def _gap(centre: Array, radius: float, v: Any) -> Any:
    return ca.hypot(v["x"] - centre[0], v["y"] - centre[1]) - radius


def obstacles(path: str, noise: float, seed: int) -> dict[str, Any]:
    """A learned car follows 25 s of a path at 1 to 2.5 m/s, with three discs of 0.3 to 1 m centred on it."""
    warnings.simplefilter("ignore", eqlctl.EqlctlWarning)  # the path leaves the ground that the trials covered
    env, rng, calls = RigEnv(CAR, seed, noise), np.random.default_rng(seed), []
    model, speed = eqlctl.identify(eqlctl.collect(env, seed=seed), seed=seed), rng.uniform(1, 2.5)
    course = {
        "line": {"x": lambda t: speed * t, "y": lambda t: 0.0},
        "wave": {"x": lambda t: speed * t, "y": lambda t: 1 - np.cos(0.5 * t)},
        "circle": {"x": lambda t: 12 * np.sin(speed * t / 12), "y": lambda t: 12 - 12 * np.cos(speed * t / 12)},
    }[path]
    centres = np.array([[course[name](time) for name in "xy"] for time in np.add([5, 11, 17], rng.uniform(-1, 1, 3))])
    radii = rng.uniform(0.3, 1, 3)
    gaps: dict[str, Any] = {f"gap {k}": partial(_gap, *disc) for k, disc in enumerate(zip(centres, radii))}
    policy = eqlctl.MPC(model, target=course, outputs=gaps, limits=dict.fromkeys(gaps, (0, None)))
    env.visited.clear()
    observation = env.reset(seed=seed)[0]
    for _ in range(500):
        observation = env.step(policy(observation))[0]
        calls.append(policy.last)
    places = np.array(env.visited)[:, :2]
    least = (np.linalg.norm(places[:, None] - centres, axis=2) - radii).min()
    misses = np.linalg.norm(places - [[course[name](env.dt * step) for name in "xy"] for step in range(501)], axis=1)
    return {"clear": bool(least >= 0), "least gap mm": 1e3 * least, "back on the path": bool(misses[-1] < 0.1)} | {
        "farthest off m": misses[100:].max(),
        **_summary(calls),
    }
