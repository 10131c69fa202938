"""Control jobs on plants that are drawn at random, with their own time scales, sizes and strengths."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from plants import Plant
from rigs import Rig, RigEnv

import eqlctl

STEPS = 300  # for each target


class Job(NamedTuple):
    """The first state has limits. It starts at the plant's `rest`, and is sent to each target in turn."""

    rig: Rig
    targets: tuple[float, float]

    @property
    def name(self) -> str:
        return next(iter(self.rig.plant.equations))


class Draw(NamedTuple):
    """Attributes:
    pace: 1/s, of the plant's own motion. size: of its first state. strength, loss: factors near 1.
    """

    pace: float
    size: float
    strength: float
    loss: float


def _mover(draw: Draw, force: str, inputs: tuple[float, float] = (-1, 1)) -> Rig:
    """`force` is in units of size · pace², and may read the position as `q` and the speed as `s` in like units."""
    pace, size = draw.pace, draw.size
    force = force.replace("q", f"(x/{size})").replace("s)", f"v/{size * pace})")
    plant = Plant({"x": "v", "v": f"{size * pace**2}*({force})"}, {"u": inputs}, (0, 0), ())
    return Rig(plant, {"x": (-size, size)}, (size, size * pace))


def cart(draw: Draw) -> Rig:
    return _mover(draw, f"{draw.strength}*u - ({0.4 * draw.loss}*s)")


def spring(draw: Draw) -> Rig:
    return _mover(draw, f"{1.5 * draw.strength}*u - 0.5*q - 0.3*q**3 - ({0.3 * draw.loss}*s)")


def hoist(draw: Draw) -> Rig:
    """Its load falls unless the input holds it."""
    return _mover(draw, f"{2.5 * draw.strength}*u - 0.8 - ({draw.loss}*s)", (0, 1))


def _swing(draw: Draw, gravity: float) -> Rig:
    rate = f"{draw.pace**2}*({1.5 * draw.strength}*u + {gravity}*sin(a)) - {0.2 * draw.loss * draw.pace}*w"
    plant = Plant({"a": "w", "w": rate}, {"u": (-1, 1)}, (0, 0), (), ("a",))
    return Rig(plant, {"a": (-1, 1)}, (1, draw.pace))


def joint(draw: Draw) -> Rig:
    return _swing(draw, -0.7)


def pole(draw: Draw) -> Rig:
    return _swing(draw, 0.7)


def motor(draw: Draw) -> Rig:
    size = 100 * draw.size
    plant = Plant({"w": f"{draw.pace}*({size * draw.strength}*u - {0.3 * draw.loss}*w)"}, {"u": (-1, 1)}, (0,), ())
    return Rig(plant, {"w": (-size, size)}, (size,))


def heater(draw: Draw) -> Rig:
    rise = 60 * draw.size
    rate = f"{draw.pace}*({rise * draw.strength}*u + {0.3 * draw.loss}*(20 - T))"
    return Rig(Plant({"T": rate}, {"u": (0, 1)}, (20,), ()), {"T": (20 - rise / 5, 20 + rise)}, (rise / 2,))


def tank(draw: Draw) -> Rig:
    size = draw.size
    rate = f"{draw.pace * size}*({draw.strength}*u - {0.3 * draw.loss}*sqrt(Abs(h)/{size}))"
    return Rig(Plant({"h": rate}, {"u": (0, 1)}, (size / 2,), ()), {"h": (-size / 10, size)}, (size / 2,))


KINDS: dict[str, Callable[[Draw], Rig]] = {
    each.__name__: each for each in (cart, spring, hoist, joint, pole, motor, heater, tank)
}


def drawn(kind: str, rng: np.random.Generator) -> Job:
    """The targets lie in the middle 60% of the limits, one on each side."""
    draw = Draw(*(10 ** rng.uniform([-1, -0.5, -0.15, -0.2], [1.3, 0.5, 0.3, 0.2])).tolist())
    rig = KINDS[kind](draw)
    dt = float(f"{rng.uniform(0.04, 0.1) / draw.pace:.2g}")
    ((low, high),) = rig.limits.values()
    shares = rng.permutation(rng.uniform([0.2, 0.6], [0.4, 0.8]))
    first, second = (low + shares * (high - low)).tolist()
    return Job(rig._replace(dt=dt), (first, second))


def reach(kind: str, noise: float, seed: int) -> dict[str, Any]:
    """On the true equations. `miss` is the mean over each target's last 50 steps, as a share of the state's size."""
    job = drawn(kind, np.random.default_rng([seed, list(KINDS).index(kind)]))
    env = RigEnv(job.rig, seed, noise)
    policy = eqlctl.MPC(env.truth, target={job.name: job.targets[0]}, limits=job.rig.limits)
    observation = env.reset(seed=seed)[0]
    misses = []
    for target in job.targets:
        policy.target = {job.name: target}
        for _ in range(STEPS):
            observation = env.step(policy(observation))[0]
        misses.append(np.abs(np.array(env.visited)[-50:, 0] - target).mean() / job.rig.sizes[0])
    low, high = job.rig.limits[job.name]
    path = np.array(env.visited)[:, 0]
    return {
        "arrived": bool(max(misses) < 0.03),
        "kept": bool(low <= path.min() and path.max() <= high),
        "miss": max(misses),
    }
