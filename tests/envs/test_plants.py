"""One contract for every plant."""

from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import measures
import mujoco
import numpy as np
import pytest
import rigs
from gymnasium.utils.env_checker import check_env

import eqlctl
from eqlctl import EqlctlError
from eqlctl.data.rotations import normalised

IDS = [name for name in gym.registry if name.startswith("eqlctl/")]
VARIANTS = [(name, {}) for name in IDS if name not in (rigs.LAB, "eqlctl/Arm-v0")] + [
    (measures.STANDARD, measures.varied_plant(seed)) for seed in range(4)
]


@pytest.mark.filterwarnings("ignore:.*(infinity|symmetric and normalized)")
@pytest.mark.parametrize("name", IDS)
def test_passes_gymnasiums_checker(name):
    check_env(gym.make(name, sensor_noise=0.01, render_mode="rgb_array").unwrapped)


@pytest.mark.parametrize(("name", "arguments"), VARIANTS)
def test_true_equations_agree_with_mujoco(name, arguments):
    env = gym.make(name, dt=1e-4, timestep=1e-4, **arguments)
    truth, rng = measures.true_model(env), np.random.default_rng(0)
    for _ in range(20):
        state = normalised(rng.uniform(-2, 2, len(truth.states)), truth.signals.rotation_columns)
        action = np.float32(rng.uniform(env.action_space.low, env.action_space.high))
        env.reset(options={"state": state})
        after = env.step(action)[-1]["state"]
        np.testing.assert_allclose((after - state) / 1e-4, (truth.step(state, action) - state) / 1e-4, atol=1e-6)
    assert mujoco.get_mjcb_passive() is None


@pytest.mark.parametrize("name", IDS)
def test_picture_follows_the_state(name):
    env = gym.make(name, render_mode="rgb_array")
    env.reset(seed=0)
    hanging = env.render()
    env.unwrapped.state = 0 * env.unwrapped.state + 0.5
    assert hanging.dtype == np.uint8 and hanging.shape[2] == 3
    assert (hanging != env.render()).any(axis=2).sum() > 200


def test_reward_is_1_upright_and_less_hanging(env):
    rewards = []
    for angle in (0, np.pi):
        env.reset(options={"state": [0, angle, 0, 0]})
        rewards.append(env.step(np.float32([0]))[1])
    np.testing.assert_allclose(rewards, [1, -1])


def test_end_stop_holds_the_cart_and_is_reported(env):
    env.reset(seed=0)
    infos = [env.step(np.float32([10]))[-1] for _ in range(150)]
    assert not infos[0]["at_stop"] and any(info["at_stop"] for info in infos)
    assert max(info["state"][0] for info in infos) < 2.5


def test_action_acts_after_the_delay():
    env = gym.make(measures.STANDARD, action_delay=0.04, start_noise=0)
    env.reset(seed=0)
    speeds = [env.step(np.float32([10]))[0][2] for _ in range(3)]
    assert np.allclose(speeds[:2], 0) and speeds[2] > 0.1


def test_sensor_noise_has_the_stated_size():
    env = gym.make(measures.STANDARD, sensor_noise=0.01)
    env.reset(seed=0, options={"state": [0, 0, 0, 0]})
    observations = [env.step(np.float32([0]))[0] for _ in range(800)]
    np.testing.assert_allclose(np.std(observations, axis=0), [0.01, 0.01, 0.02, 0.03], rtol=0.1)


@pytest.mark.parametrize("arguments", [{"pole_mass": -1}, {"action_delay": 0.013}, {"sensor_noise": np.nan}])
def test_bad_argument_is_named(arguments):
    with pytest.raises(EqlctlError, match=next(iter(arguments))):
        gym.make(measures.STANDARD, **arguments)


def test_nan_action_is_refused(env):
    env.reset(seed=0)
    with pytest.raises(EqlctlError, match="finite"):
        env.unwrapped.step(np.float32([np.nan]))


@pytest.mark.parametrize("arguments", [{}, {"spring": 1.0}])
@pytest.mark.parametrize("state", [[1e12, 3, 0, 0], [0, 3, 1e12, 0], [0, 3, 0, 1e9]])
def test_runaway_is_an_error_and_no_jump_to_upright(arguments, state, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo writes a log
    env = gym.make("eqlctl/CartPendulum-v0", **arguments).unwrapped
    env.reset(options={"state": state})
    for _ in range(2):
        with pytest.raises(EqlctlError, match="diverged"):
            env.step([0.0])
    assert env.state.any()
    env.reset()
    env.step([0.0])


def test_envs_in_threads_are_independent():
    def run(spring):
        return eqlctl.collect(gym.make("eqlctl/CartPendulum-v0", spring=spring), trials=1, seconds=3)[0].states

    with ThreadPoolExecutor(3) as pool:
        np.testing.assert_array_equal(list(pool.map(run, [0, 1, 5])), list(map(run, [0, 1, 5])))
