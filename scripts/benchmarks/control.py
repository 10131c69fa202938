"""The controller on learned models: speed beside do-mpc and Crocoddyl, hard cases, dm_control, and a long run."""

import os
import tempfile
import warnings
from pathlib import Path
from time import perf_counter
from typing import Any

import casadi as ca
import compiled
import gymnasium as gym
import harness
import measures
import numpy as np
from crocoddyl_peer import CrocoddylCart
from policies import learned

import eqlctl
from eqlctl.arrays import Array
from eqlctl.controllers.episode import run_episode
from eqlctl.controllers.status import Step

# name → (arguments of the env in control, of the MPC, and of the env in learning)
CASES: dict[str, tuple[dict, dict, dict]] = {
    "noise 3%": ({"sensor_noise": 0.03}, {}, {"sensor_noise": 0.03}),
    "delay 40 ms": ({"action_delay": 0.04}, {"delay": 0.04}, {}),
    "positions alone": ({}, {"observes": ["x", "theta", None, None]}, {}),
    "pole 20% heavier": ({"pole_mass": 0.36}, {}, {}),
    "push": ({}, {}, {}),
    "motor of 3 N": ({"max_force": 3}, {}, {"max_force": 3}),
}


def state_cost(v: Any, cos: Any = ca.cos) -> Any:
    return 10 * (1 - cos(v["theta"])) + 2 * v["x"] ** 2 + 0.1 * v["x_dot"] ** 2 + 0.05 * v["theta_dot"] ** 2


def stage_cost(v: Any, cos: Any = ca.cos) -> Any:
    return state_cost(v, cos) + 0.01 * v["force"] ** 2


class DoMpc:
    """Its default collocation and IPOPT, over 40 steps of 0.04 s."""

    def __init__(self, model: eqlctl.Model) -> None:
        warnings.simplefilter("ignore")
        import do_mpc

        self.model, theirs = model, do_mpc.model.Model("continuous")
        v = {
            name: theirs.set_variable("_x" if name in model.states else "_u", name) for name in model.signals.variables
        }
        for name, rate in zip(
            model.states, ca.vertsplit(model.to_casadi()(ca.vertcat(*list(v.values())[:4]), v["force"]))
        ):
            theirs.set_rhs(name, rate)
        theirs.setup()
        self._mpc = mpc = do_mpc.controller.MPC(theirs)
        mpc.settings.n_horizon, mpc.settings.t_step = 40, 0.04
        mpc.settings.supress_ipopt_output()
        mpc.set_objective(lterm=stage_cost(v), mterm=10 * state_cost(v))
        mpc.set_rterm(force=0)
        for side, sign in (("lower", -1), ("upper", 1)):
            mpc.bounds[side, "_u", "force"], mpc.bounds[side, "_x", "x"] = sign * 10, sign * 2.2
        mpc.setup()
        self.reset()

    def reset(self) -> None:
        self._angle: float | None = None

    def __call__(self, observation: Array) -> Array:
        state = observation.copy()
        if self._angle is None:
            self._mpc.x0 = state
            self._mpc.set_initial_guess()
        else:  # a wrapped angle would spoil its warm start
            state[1] = np.unwrap([self._angle, state[1]])[1]
        self._angle, began = state[1], perf_counter()
        action = self._mpc.make_step(state)
        self.last = Step("ok", np.empty(0), np.empty(0), perf_counter() - began, 1)
        return action.ravel().clip(-10, 10).astype(np.float32)


def speed(seed: int, with_do_mpc: bool = False) -> dict[str, Any]:
    """Each call after the first over a swing-up. Crocoddyl makes one iteration, as we do; do-mpc converges."""
    env = gym.make(measures.STANDARD)
    model = learned(seed)
    with tempfile.TemporaryDirectory() as folder:
        eqlctl.export_c(measures.default_policy(model, env), folder)
        in_c = compiled.CompiledPolicy(model, compiled.build(Path(folder), "-O2"))
    policies = {
        "Crocoddyl": CrocoddylCart(env.unwrapped, model, 1),
        "ours": measures.default_policy(model, env),
        "C": in_c,
    }
    if with_do_mpc:
        policies |= {"do-mpc": DoMpc(model), "IPOPT": measures.default_policy(model, env, solver="ipopt")}
    result: dict[str, Any] = {}
    for name, policy in policies.items():
        episode = measures.swing_up(env, policy, seed)
        values = dict(zip(model.signals.variables, np.hstack([episode.states[:-1], episode.inputs]).T))
        result[f"{name} up"] = measures.is_upright(episode, env)
        result[f"{name} ms"] = 1e3 * np.median(episode.step_times[1:])
        result[f"{name} cost"] = model.dt * stage_cost(values, np.cos).sum()
    return result


class Pushed(gym.Wrapper):
    """At 4 s the pole is struck to 6 to 9 rad/s, which no force of 10 N can catch."""

    def step(self, action: Any) -> Any:
        plant: Any = self.unwrapped
        if round(plant.data.time / plant.dt) == 200:
            plant.state += [0, 0, 0, plant.np_random.choice([-1, 1]) * plant.np_random.uniform(6, 9)]
        return super().step(action)


def hard_case(case: str, seed: int) -> dict[str, Any]:
    plant, options, in_learning = CASES[case]
    env = gym.make(measures.STANDARD, **plant)
    policy = measures.default_policy(learned(seed, **in_learning), env, **options)
    episode = measures.swing_up(
        Pushed(env) if case == "push" else env, policy, seed + 1, {"push": 14, "motor of 3 N": 20}.get(case)
    )
    return {"success": measures.is_upright(episode, env), "slowest later step ms": 1e3 * episode.step_times[1:].max()}


def random_start(seed: int) -> dict[str, Any]:
    env, start = gym.make(measures.STANDARD), np.random.default_rng(seed).uniform(-1, 1, 4) * [1, np.pi, 0, 5]
    policy = measures.default_policy(learned(harness.FIRST_SEED + seed % 5), env)
    return {"success": measures.is_upright(measures.swing_up(env, policy, seed, start=start), env)}


class DmCartpole(gym.Env):
    dt = 0.01

    def __init__(self) -> None:
        os.environ.setdefault("MUJOCO_GL", "disable")
        from dm_control import suite

        self._env = suite.load("cartpole", "swingup")
        self.action_space = gym.spaces.Box(-1, 1, (1,))
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (5,), np.float64)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, dict]:
        self._env.task.random.seed(seed)
        return np.concatenate(list(self._env.reset().observation.values())), {}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict]:
        step = self._env.step(action)
        return np.concatenate(list(step.observation.values())), step.reward, False, step.last(), {}


def dm_reward(v: Any) -> Any:
    upright, centred = (1 + ca.cos(v["theta"])) / 2, (1 + 0.1 ** ((v["x"] / 2) ** 2)) / 2
    return upright * centred * (1 - v["u"] ** 2 / 5) * (1 + 0.1 ** ((v["omega"] / 5) ** 2)) / 2


def dm_control(seed: int) -> dict[str, Any]:
    env = DmCartpole()
    model = eqlctl.identify(
        eqlctl.collect(env, seed=seed, observes=["x", "cos(theta)", "sin(theta)", "v", "omega"]), seed=seed
    )
    returns = {}
    for name, cost in (("default cost", None), ("its reward", lambda v: -dm_reward(v))):
        policy = eqlctl.MPC(model, target={"x": 0, "theta": 0}, limits={"x": (-1.8, 1.8)}, cost=cost)
        returns[name] = run_episode(env, policy, steps=1000, seed=seed + 1).reward
    return returns


def long_run(steps: int) -> dict[str, Any]:
    """With sensor noise, a push every 20 s and a new target every 50 s."""
    env: Any = gym.make(measures.STANDARD, sensor_noise=0.01, max_episode_steps=-1)
    policy, rng = measures.default_policy(learned(harness.FIRST_SEED), env), np.random.default_rng(0)
    observation, outside, resident = env.reset(seed=0)[0], 0, []
    for step in range(steps):
        action = policy(observation)
        outside += not env.action_space.contains(action)
        observation = env.step(action)[0]
        if step % 1000 == 999:
            env.unwrapped.state += [0, 0, 0, rng.uniform(-8, 8)]
        if step % 2500 == 2499:
            policy.target = {"x": rng.uniform(-1, 1), "theta": 0}
            resident.append(int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6)
    return {"within bounds": not outside, "growth MB": resident[-1] - resident[1]}
