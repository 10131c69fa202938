"""Small systems with known equations, simulated without the package's own integrator."""

import casadi as ca
import gymnasium as gym
import numpy as np
import sympy

import eqlctl

theta, omega, x, v, u = sympy.symbols("theta omega x v u")
PENDULUM_RATE = -9.81 * sympy.sin(theta) - 0.1 * omega + 2 * u


def rk4(rate, state, inputs, dt, substeps=4):
    h = dt / substeps
    for _ in range(substeps):
        k1 = np.array(rate(state, inputs))
        k2 = np.array(rate(state + h / 2 * k1, inputs))
        k3 = np.array(rate(state + h / 2 * k2, inputs))
        state = state + h / 6 * (k1 + 2 * k2 + 2 * k3 + np.array(rate(state + h * k3, inputs)))
    return state


def pendulum(state, inputs):
    return state[1], -9.81 * np.sin(state[0]) - 0.1 * state[1] + 2 * inputs[0]


def pendulum_model(rate=PENDULUM_RATE, bound=2.0):
    equations = {"theta": omega, "omega": rate}
    return eqlctl.Model.from_equations(equations, inputs={"u": (-bound, bound)}, dt=0.02, angles=["theta"])


def pendulum_log(rows, seed=0, rate=pendulum):
    """Columns t, theta, omega, u. Each row's u is held until the next row."""
    rng = np.random.default_rng(seed)
    state, table = rng.uniform(-2.5, 2.5, 2), []
    for row in range(rows):
        push = rng.uniform(-2, 2, 1)
        table.append([0.02 * row, *state, *push])
        state = rk4(rate, state, push, 0.02)
    return np.array(table)


def as_trial(table, angles=("theta",)):
    bounds = ((table[:, 3].min(), table[:, 3].max()),)
    signals = eqlctl.Signals(states=("theta", "omega"), inputs=("u",), angles=angles, input_bounds=bounds)
    return eqlctl.Trial(table[:, 0], table[:, 1:3], table[:-1, 3:], signals)


class OdeEnv(gym.Env):
    """`rate(state, inputs)` as an env. `sense` turns the state into the observation."""

    dt = 0.02

    def __init__(self, rate=pendulum, start=(1.0, 0.0), bounds=(2.0,), sense=np.copy, dtype=np.float64, spread=0.5):
        self.rate, self.start, self.sense, self.dtype, self.spread = rate, np.array(start), sense, dtype, spread
        self.action_space = gym.spaces.Box(-np.float32(bounds), np.float32(bounds))
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (len(sense(self.start)),), dtype)

    def advance(self, state, inputs):
        return rk4(self.rate, state, inputs, self.dt)

    def observe(self):
        return np.asarray(self.sense(self.state), dtype=self.dtype)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.start + self.np_random.uniform(-self.spread, self.spread, len(self.start))
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.state = self.advance(self.state, action.astype(float))
        return self.observe(), 0.0, False, False, {}


def closed_loop(policy, rate, start, seconds):
    """The states under a policy, with every action checked."""
    states, (low, high) = [np.array(start, dtype=float)], np.transpose(policy.model.signals.input_bounds)
    for _ in range(round(seconds / policy.model.dt)):
        action = policy(states[-1])
        assert np.all((low <= action) & (action <= high))
        states.append(rk4(rate, states[-1], action.astype(float), policy.model.dt, substeps=2))
    return np.array(states)


def write_log(path, table, header="t,theta,omega,u"):
    path.write_text("\n".join([header, *(",".join(f"{value:.10g}" for value in row) for row in table)]) + "\n")
    return path


def read_pendulum(paths, **options):
    columns = {"time": "t", "states": ["theta", "omega"], "inputs": ["u"], "angles": ["theta"]}
    return eqlctl.read_logs(paths, **columns | options)


def joints_model():
    """Three rods of 0.5 m in a level plane, each turned by a geared motor."""
    rates = {name: f"{name}_dot" for name in "abc"} | {f"{name}_dot": f"8*u{name} - {name}_dot" for name in "abc"}
    return eqlctl.Model.from_equations(
        rates, inputs={f"u{name}": (-2, 2) for name in "abc"}, dt=0.02, angles=list("abc")
    )


def tool(angles, library=np):
    leans = angles[0], angles[0] + angles[1], angles[0] + angles[1] + angles[2]
    return [sum(map(wave, leans)) / 2 for wave in (library.sin, library.cos)]


TOOL = {
    "across": lambda v: tool([v[name] for name in "abc"], ca)[0],
    "up": lambda v: tool([v[name] for name in "abc"], ca)[1],
}
