from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import stock_envs
from gymnasium.utils.env_checker import check_env
from systems import pendulum_model

import eqlctl
from eqlctl import ModelEnv, ModelVectorEnv

pytestmark = pytest.mark.filterwarnings("ignore:.*(infinity|symmetric and normalized)")
RULES = {"reward": lambda v: np.cos(v["theta"]) - v["u"] ** 2, "terminated": lambda v: v["omega"] > 3, "max_steps": 12}


@pytest.mark.parametrize("name", ["Pendulum-v1", "CartPole-v1"])
def test_stands_in_for_the_source_env(name):
    source, model = stock_envs.learned(name, 0)
    env = ModelEnv(model)
    check_env(env, skip_render_check=True)
    assert (env.observation_space, env.action_space) == (source.observation_space, source.action_space)
    source.reset(seed=0)
    env.reset(options={"state": source.unwrapped.state})
    source.action_space.seed(0)
    for _ in range(8):
        action = source.action_space.sample()
        np.testing.assert_allclose(env.step(action)[0], source.step(action)[0], atol=1e-4)


def test_dict_observations():
    space = gym.spaces.Dict([(name, gym.spaces.Box(-9, 9, (1,))) for name in ("theta", "omega")])
    source = gym.wrappers.TransformObservation(
        ModelEnv(pendulum_model()),
        lambda state: {"theta": np.float32(state[:1]), "omega": np.float32(state[1:])},
        space,
    )
    env = ModelEnv(eqlctl.identify(eqlctl.collect(source, angles=["theta"])))
    check_env(env, skip_render_check=True)
    assert env.observation_space == space


def test_vector_form_equals_single_envs_and_resets_on_the_next_step():
    start = {"start": lambda rng: [0.5, 2.9]}
    batch = ModelVectorEnv(pendulum_model(), 3, **RULES, **start)
    looped = gym.vector.SyncVectorEnv([lambda: ModelEnv(pendulum_model(), **RULES, **start)] * 3)
    np.testing.assert_array_equal(batch.reset(seed=0)[0], looped.reset(seed=0)[0])
    ends = 0
    for actions in np.random.default_rng(0).uniform(-2, 2, (30, 3, 1)).astype(np.float32):
        ours, theirs = batch.step(actions), looped.step(actions)
        for mine, other in zip(ours[:4], theirs[:4]):
            np.testing.assert_allclose(mine, other)
        ends += ours[3].sum()
    assert ends == 6 and batch.observation_space == looped.observation_space


def test_delay_acts_as_in_simulate():
    model, inputs = replace(pendulum_model(), delay=0.05), np.float32([0, 1, -2, 0.5, 2, 0])[:, None]
    env = ModelEnv(model, start=lambda rng: [0.5, 0.0])
    env.reset()
    np.testing.assert_allclose([env.step(action)[0] for action in inputs], model.simulate([0.5, 0], inputs)[1:])


def test_divergence_truncates_with_a_finite_observation():
    env = ModelEnv(pendulum_model("1e4*omega**3 + u"), start=lambda rng: [0, 50])
    env.reset()
    observation, _, _, truncated, info = env.step(np.float32([0]))
    assert truncated and info["diverged"] and np.isfinite(observation).all()


def test_vector_env_takes_seeds_and_a_mask_as_gymnasium_does(model):
    batch, single = eqlctl.ModelVectorEnv(model, 3), eqlctl.ModelEnv(model, render_mode=None)
    starts = np.array([single.reset(seed=seed)[0] for seed in (4, 5, 6)])
    np.testing.assert_array_equal(batch.reset(seed=4)[0], starts)
    np.testing.assert_array_equal(batch.reset(seed=[6, 5, 4])[0], starts[::-1])
    masked = batch.reset(seed=5, options={"reset_mask": np.array([True, False, False])})[0]
    np.testing.assert_array_equal(masked, starts[[1, 1, 0]])
    with pytest.raises(eqlctl.EqlctlError, match="3 entries"):
        batch.reset(seed=[1, 2])
