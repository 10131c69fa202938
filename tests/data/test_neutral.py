"""Trials on machines that are late, light, driven by set-points, stabilised or wrapped."""

from collections import deque
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from systems import OdeEnv

import eqlctl
from eqlctl import EqlctlError

FIXTURES = Path(__file__).parent.parent / "fixtures"
RAIL = {"x": (-0.5, 0.5)}


class Machine(OdeEnv):
    """Its inputs act `late` steps late. It keeps each action and each true state."""

    def __init__(self, rate, start=(0, 0), bounds=(1.0,), late=0, spread=0.01, ends=np.inf, **attributes):
        super().__init__(rate, start, bounds, spread=spread)
        self.late, self.ends, self.sent, self.visited, self.observes = late, ends, [], [], ("x", "v")
        vars(self).update(attributes)

    def reset(self, **options):
        self.pending, self.age = deque([np.zeros(self.action_space.shape, np.float32)] * self.late), 0
        return super().reset(**options)

    def step(self, action):
        self.sent.append(np.array(action))
        self.pending.append(np.float32(action))
        observation, *_ = super().step(self.pending.popleft())
        self.visited.append(self.state)
        self.age += 1
        return observation, 0.0, self.age >= self.ends, False, {}

    @property
    def reach(self):
        return np.abs(self.visited)[:, 0].max()


def mass(gain=5.0, loss=0.2, **options):
    return Machine(lambda s, u: (s[1], gain * u[0] - loss * s[1]), **options)


def joint(**options):
    def rate(state, goal):
        return state[1], 100 * (goal[0] - state[0]) - 17 * state[1]

    return Machine(rate, (1.2, 0), (3.0,), observes=("q", "w"), input_names=("goal",), **options)


@pytest.mark.parametrize("seed", [0, *(pytest.param(each, marks=pytest.mark.slow) for each in (1, 2, 3))])
@pytest.mark.parametrize(("gain", "loss", "late"), [(30, 0.2, 10), (3000, 0, 0), (3000, 0.2, 10)])
def test_late_and_light_machines_keep_their_limits(gain, loss, late, seed):
    env = mass(gain, loss, late=late)
    trials = eqlctl.collect(env, limits=RAIL, seed=seed)
    assert sum(trial.seconds for trial in trials) == pytest.approx(20) and 0.05 < env.reach < 0.5


def test_such_trials_give_the_gain_and_the_delay():
    model = eqlctl.identify(eqlctl.collect(mass(30, late=10), limits=RAIL))
    assert model.delay == pytest.approx(0.2) and model.parameters["v__u"] == pytest.approx(30, rel=1e-3)


def planar_quadrotor():
    def rate(s, u):
        thrust = 9.81 + 5 * (u[0] + u[1])
        return *s[3:], -thrust * np.sin(s[2]), thrust * np.cos(s[2]) - 9.81, 100 * (u[1] - u[0])

    return Machine(rate, (0,) * 6, (1.0, 1.0), observes=("x", "z", "a", "vx", "vz", "w"), angles=("a",))


def hover(seen):
    x, z, a, vx, vz, w = seen
    lift, turn = (-2 * z - 2.5 * vz) / 10, (16 * ((x + 1.5 * vx) / 9.81 - a) - 7 * w) / 200
    return [lift - turn, lift + turn]


@pytest.mark.parametrize("seed", range(8))
def test_gentle_stabiliser_is_not_overpowered(seed):
    env = planar_quadrotor()
    eqlctl.collect(env, policy=hover, limits={"x": (-0.5, 0.5), "z": (-0.5, 0.5)}, seed=seed)
    assert 0.05 < np.abs(env.visited)[:, :2].max() < 0.5


@pytest.mark.parametrize("options", [{}, {"policy": lambda seen: [0.0]}], ids=["alone", "stabilised"])
def test_excitation_can_be_capped(options):
    env = mass(loss=2.0)
    eqlctl.collect(env, excitation=0.05, seconds=5, **options)
    assert 0.04 < np.abs(env.sent).max() <= 0.05 + 1e-6
    with pytest.raises(EqlctlError, match="at most 1"):
        eqlctl.collect(env, excitation=2)


@pytest.mark.parametrize("by_env", [False, True])
@pytest.mark.parametrize("wrapped", [lambda env: env, lambda env: wrappers.DelayObservation(env, 3)], ids=["", "late"])
def test_set_point_is_explored_about_the_position_and_left_there(by_env, wrapped):
    declared = {"neutral": {"goal": "q"}, "limits": {"q": (0.8, 1.6)}}
    env = joint(**declared if by_env else {})
    trials = eqlctl.collect(wrapped(env), seconds=4, **{} if by_env else declared)
    path, sent = np.array(env.visited), np.ravel(env.sent)
    assert path[:, 0].min() > 0.8 and path[:, 0].max() < 1.6 and np.ptp(path[:, 0]) > 0.15
    assert sent[0] == pytest.approx(1.2, abs=0.02) and sent.min() >= 0.8 and sent.max() <= 1.6
    assert sent[-1] == pytest.approx(trials[-1].states[-2, 0])


def test_declared_neutral_reaches_the_model_its_files_and_its_controller(tmp_path):
    trials = eqlctl.collect(joint(), seconds=4, neutral={"goal": "q"}, limits={"q": (0.8, 1.6)})
    eqlctl.save_trials(trials, tmp_path / "trials.npz")
    eqlctl.identify(eqlctl.load_trials(tmp_path / "trials.npz")).save(tmp_path / "model.json")
    policy = eqlctl.MPC(eqlctl.load(tmp_path / "model.json"), target={"q": 1.3})
    policy([1.3, 0.0])
    actions = [policy([np.nan, np.nan]) for _ in range(200)]
    assert policy.last.stopped and actions[-1] == pytest.approx(1.3)


def test_files_with_a_set_point_open():
    model, trials = eqlctl.load(FIXTURES / "model-3.json"), eqlctl.load_trials(FIXTURES / "trials-2.npz")
    assert model.signals.safe_inputs == trials[0].signals.safe_inputs == (("goal", "q"),)
    assert model.score(trials).error < 1e-3


@pytest.mark.parametrize("limits", [None, RAIL])
def test_number_is_explored_about_and_sent_last(limits):
    env = Machine(lambda s, u: (s[1], 5 * (u[0] - 0.4) - s[1]))
    eqlctl.collect(env, seconds=3, neutral={"u": 0.4}, limits=limits, excitation=1 if limits else 0.2)
    assert env.sent[-1] == pytest.approx(0.4) and env.sent[0] == pytest.approx(0.4, abs=0.3)


def test_neutral_on_the_command_line(cli, tmp_path):
    env = joint()
    gym.register("Joint-v0", lambda: env, disable_env_checker=True)
    options = "--neutral", "goal=q", "--limits", "q=0.8:1.6", "--seconds", 2, "--excitation", 0.5
    try:
        assert cli("collect", "--env", "Joint-v0", "--out", tmp_path / "trials.npz", *options)[0] == 0
        assert cli("fit", tmp_path / "trials.npz", "--out", tmp_path / "model.json")[0] == 0
        cli("control", tmp_path / "model.json", "--env", "Joint-v0", "--target", "q=1.3", "--seconds", 2)
    finally:
        del gym.registry["Joint-v0"]
    assert np.min(env.sent) >= 0.8 and env.sent[-1] == pytest.approx(1.3, abs=0.01)


class Throttle(gym.ActionWrapper):
    def __init__(self, env, shape=lambda share: share):
        super().__init__(env)
        self.action_space, self.shape = gym.spaces.Box(0, 1, (1,)), shape

    def action(self, action):
        return np.float32(20 * self.shape(action) - 10)


@pytest.mark.parametrize(
    ("wrapped", "neutral"),
    [
        (Throttle, 0.5),
        (lambda env: Throttle(env, np.square), 0.5**0.5),
        (lambda env: wrappers.StickyAction(Throttle(env), 0.2), 0.5),
    ],
    ids=["affine", "curved", "sticky"],
)
def test_any_action_wrapper_keeps_zero_and_the_envs_input_limits(wrapped, neutral):
    env = mass(1.0, bounds=(10.0,), input_names=("f",), limits={"f": (-3, 3)})
    (trial,) = eqlctl.collect(wrapped(env), trials=1, seconds=2)
    assert 2 < np.abs(env.sent).max() < 3.001
    assert trial.inputs[-1] == pytest.approx(neutral, abs=1e-4)


def test_throttle_ends_on_zero_force():
    env = mass(1.0, bounds=(10.0,))
    eqlctl.collect(Throttle(env), trials=1, seconds=1)
    assert env.sent[-1] == 0


@pytest.mark.parametrize(
    "wrapped",
    [lambda env: wrappers.RepeatAction(wrappers.TimeLimit(env, 50), 3), lambda env: vars(env).update(ends=7) or env],
    ids=["time limit", "own rule"],
)
@pytest.mark.skipif(not hasattr(wrappers, "RepeatAction"), reason="Gymnasium is too old")
def test_every_episode_ends_on_the_neutral_input(wrapped):
    env, last = mass(), []
    reset = env.reset
    env.reset = lambda **options: last.append(env.sent[-1:]) or reset(**options)
    eqlctl.collect(wrapped(env), trials=1, seconds=3)
    assert len(last) > 2 and not np.any([*last[1:], env.sent[-1:]])


def test_clip_action_takes_the_bounds_under_it():
    env = mass()
    (trial,) = eqlctl.collect(wrappers.ClipAction(env), trials=1, seconds=3, limits=RAIL)
    assert trial.signals.input_bounds == ((-1, 1),) and env.reach < 0.5


def test_zeros_of_delay_observation_are_no_readings():
    env = mass(start=(2, 0))
    (trial,) = eqlctl.collect(wrappers.DelayObservation(env, 3), trials=1, seconds=3, limits={"x": (1.5, 2.5)})
    assert trial.states[:, 0].min() > 1.5


@pytest.mark.parametrize("limits", [{"episodes": 5, "mode": "fast"}, [1, 2, 3], 4.0])
def test_attribute_limits_may_mean_something_else(limits):
    assert eqlctl.collect(mass(limits=limits), trials=1, seconds=1)[0].seconds == pytest.approx(1)


def test_vector_env_is_refused_by_name():
    with pytest.raises(EqlctlError, match="vector env"):
        eqlctl.collect(gym.make_vec("Pendulum-v1", 2))


def test_controller_may_use_more_input_than_narrowed_trials_did():
    model = eqlctl.identify(eqlctl.collect(mass(loss=2.0), seconds=3, limits={"u": (-0.3, 0.3)}))
    assert eqlctl.MPC(model, target={"x": 2})([-2, 0]) == pytest.approx(0.3)
    assert eqlctl.MPC(model, target={"x": 2}, limits={"u": (-1, 1)})([-2, 0]) == 1
    with pytest.raises(EqlctlError, match="beyond its declared bounds"):
        eqlctl.MPC(model, target={"x": 2}, limits={"u": (-2, 2)})


def test_rescaled_set_point_is_refused_before_anything_moves():
    env = joint()
    with pytest.raises(EqlctlError, match="rescales the set-point 'goal'"):
        eqlctl.collect(wrappers.RescaleAction(env, np.float32(-1), np.float32(1)), neutral={"goal": "q"})
    assert not env.sent


def test_excitation_also_caps_the_moves_of_a_set_point():
    env = joint()
    eqlctl.collect(env, seconds=4, neutral={"goal": "q"}, excitation=0.05)
    assert 0.03 < np.abs(np.array(env.visited)[:, 0] - 1.2).max() < 0.4
