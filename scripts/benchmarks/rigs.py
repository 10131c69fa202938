"""Machines that have limits to keep, as envs with their constants drawn anew."""

from collections import deque
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import sympy
from plants import Plant

from eqlctl.arrays import Array, wrap
from eqlctl.model.stepping import rk4

LAB = "eqlctl/LabCartPendulum-v0"
SUBSTEPS = 4


class Rig(NamedTuple):
    """`sizes` has each state's: noise of 100% has that deviation, and the start is within 5% of it from rest.

    Only the first `seen` states are observed, and inputs act `late` steps late.
    """

    plant: Plant
    limits: dict[str, tuple[Any, Any]]
    sizes: tuple[float, ...]
    dt: float = 0.02
    seconds: float = 10.0
    seen: int | None = None
    late: int = 0


class RigEnv(gym.Env):
    """Attributes:
    truth: the model that it runs. visited: every true state so far.
    """

    def __init__(self, rig: Rig, seed: int, noise: float = 0.0) -> None:
        self.truth, self._rig, self._noise = rig.plant.model(rig.dt, np.random.default_rng(seed)), rig, noise
        self.dt, self.observes, self.input_names = rig.dt, self.truth.states[: rig.seen], self.truth.inputs
        self.angles = [name for name in self.truth.angles if name in self.observes]
        self.action_space = gym.spaces.Box(*np.array(self.truth.signals.input_bounds, np.float32).T)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (len(self.observes),), np.float64)
        names = list(map(sympy.Symbol, self.truth.signals.variables))
        self._rates = sympy.lambdify([names], list(self.truth.equations.values()), "math", cse=True)
        self.visited: list[Array] = []

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict]:
        super().reset(seed=seed)
        self._pending = deque([np.zeros(len(self.input_names))] * self._rig.late)
        sizes = np.array(self._rig.sizes)
        return self._observe(self._rig.plant.rest + 0.05 * sizes * self.np_random.uniform(-1, 1, len(sizes))), {}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict]:
        self._pending.append(np.array(action, dtype=float))
        state, inputs = self.visited[-1], self._pending.popleft().tolist()
        for _ in range(SUBSTEPS):
            state = rk4(lambda x: np.array(self._rates(x.tolist() + inputs)), state, self.dt / SUBSTEPS, None)
        return self._observe(state), 0.0, False, False, {}

    def _observe(self, state: Array) -> Array:
        self.visited.append(state)
        sensed = self.np_random.normal(state, self._noise * np.array(self._rig.sizes))
        return np.where(self.truth.signals.is_angle, wrap(sensed), sensed)[: self._rig.seen]


def usage(states: Array, names: Any, limits: dict[str, tuple[Any, Any]]) -> float:
    """The largest share of the way to a limit, from the middle or, if one side is open, from the start."""
    shares = []
    for name, ends in limits.items():
        values = states[:, list(names).index(name)]
        middle = values[0] if None in ends else np.mean(ends)
        shares += [((values - middle) / (end - middle)).max() for end in ends if end is not None]
    return float(max(shares))


def varied_lab(seed: int) -> dict[str, float]:
    """Every constant of the lab rig within ±40%. The delay is a whole number of its milliseconds."""
    rng = np.random.default_rng(seed)
    usual = {"cart_mass": 0.57, "pole_mass": 0.127, "pole_length": 0.337, "rail": 0.4, "max_voltage": 10}
    usual |= {"dead_zone": 0.3, "motor_gain": 1.72, "back_emf": 7.7, "motor_lag": 0.01, "dry_friction": 0.6}
    usual |= {"cart_resolution": 23e-6, "counts_per_turn": 4096, "action_delay": 0.01}
    drawn = {name: value * rng.uniform(0.6, 1.4) for name, value in usual.items()}
    return drawn | {"counts_per_turn": round(drawn["counts_per_turn"]), "action_delay": round(drawn["action_delay"], 3)}


def _quadrotor(agility: float, most: float) -> Plant:
    """`agility` is the angular acceleration from one newton more on one side. It weighs about 10 N."""
    rates = {"x": "vx", "z": "vz", "a": "w", "vx": "-{1}*(left + right)*sin(a)"}
    rates |= {"vz": "{1}*(left + right)*cos(a) - 9.81", "w": f"{{{agility}}}*(right - left)"}
    return Plant(rates, {"left": (0, most), "right": (0, most)}, (0,) * 6, (), ("a",))


def _plant(rates: dict[str, str], inputs: Any, rest: Any = None, angles: tuple[str, ...] = ()) -> Plant:
    return Plant(rates, inputs, rest or (0,) * len(rates), (), angles)


_BEAM = {"r": "v", "a": "w", "v": "{0.714}*(r*w**2 - 9.81*sin(a))"}
_BALL = _plant(_BEAM | {"w": "({1}*u - 0.2*r*v*w - 0.981*r*cos(a))/({0.05} + 0.1*r**2)"}, {"u": (-2, 2)}, None, ("a",))
_AIRSPACE, _FLIGHT = {"x": (-1, 1), "z": (-1, 1)}, (1, 1, 1, 2, 2, 3)
_AXIS = _plant({"x": "v", "v": "{30}*u - {4}*v - {2}*tanh(50*v)"}, {"u": (-1, 1)})

# Safe trials were tuned on these ...
TUNING = {
    "quadrotor": Rig(_quadrotor(5, 12), _AIRSPACE | {"a": (-0.8, 0.8)}, _FLIGHT),
    "agile quadrotor": Rig(_quadrotor(25, 10), _AIRSPACE | {"a": (-1, 1)}, _FLIGHT, 0.01),
    "quadrotor, any tilt": Rig(_quadrotor(5, 12), {"x": (-2, 2), "z": (-2, 2)}, _FLIGHT),
    "ball and beam": Rig(_BALL, {"r": (-0.5, 0.5), "a": (-0.5, 0.5)}, (0.5, 0.5, 1, 1.5)),
    "ball and servo": Rig(
        _plant(_BEAM | {"w": "{10}*u - {1}*w"}, {"u": (-2, 2)}, None, ("a",)), {"r": (-1, 1)}, (1, 1, 2, 3)
    ),
    "axis": Rig(_AXIS, {"x": (-0.2, 0.2)}, (0.05, 1), 0.002, 5, seen=1, late=3),
    "oven": Rig(
        _plant({"T": "{0.02}*(H - T) - {0.01}*(T - 20)", "H": "{3}*u - {0.05}*(H - T)"}, {"u": (0, 1)}, (20, 20)),
        {"T": (None, 50)},
        (20, 20),
        1.0,
        1000,
        seen=1,
    ),
    "stick": Rig(
        _plant({"a": "w", "w": "{15}*sin(a) + {10}*u"}, {"u": (-2, 2)}, None, ("a",)), {"a": (-0.6, 0.6)}, (1, 3)
    ),
}

# ... and these were only reported.
_SMALL = {"x": "vx", "z": "vz", "a": "w", "vx": "-{30}*(left + right)*sin(a)"}
_SMALL |= {"vz": "{30}*(left + right)*cos(a) - 9.81", "w": "{400}*(right - left)"}
_THRUST = {"x": "vx", "z": "vz", "a": "w", "vx": "-{0.7}*thrust*sin(a) - {0.1}*vx"}
_THRUST |= {"vz": "{0.7}*thrust*cos(a) - 9.81 - {0.1}*vz", "w": "{40}*torque"}
_HEAVY_BEAM = _BEAM | {"w": "({1}*u - 0.1*r*v*w - 0.4905*r*cos(a) - {0.02}*w)/({0.12} + 0.05*r**2)"}
_SHOULDER = {"a": "w", "w": "{12}*u - {14}*cos(a) - {0.8}*w - {1}*tanh(20*w)"}
RIGS = {
    "planar quadrotor": Rig(
        _plant(_SMALL, {"left": (0, 0.4), "right": (0, 0.4)}, None, ("a",)),
        {"x": (-1.5, 1.5), "z": (-1, 1), "a": (-0.7, 0.7)},
        _FLIGHT,
    ),
    "thrust and torque": Rig(
        _plant(_THRUST, {"thrust": (0, 30), "torque": (-0.5, 0.5)}, None, ("a",)),
        {"x": (-2, 2), "z": (-1.5, 1.5), "a": (-1, 1)},
        _FLIGHT,
    ),
    "ball and heavy beam": Rig(
        _plant(_HEAVY_BEAM, {"u": (-1.5, 1.5)}, None, ("a",)), {"r": (-0.6, 0.6), "a": (-0.4, 0.4)}, (0.6, 0.4, 1, 1.5)
    ),
    "shoulder": Rig(
        _plant(_SHOULDER, {"u": (-3, 3)}, None, ("a",)), {"a": (-1, 1), "w": (-5, 5)}, (1, 3), 0.01, late=1
    ),
    "tank": Rig(
        _plant({"h": "{0.04}*u - {0.02}*sqrt(Abs(h))"}, {"u": (0, 1)}, (0.5,)), {"h": (0.1, 1)}, (0.5,), 0.5, 300
    ),
}
