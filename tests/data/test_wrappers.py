"""Gymnasium's wrappers give the right step and names, or are refused by name."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from systems import PENDULUM_RATE, OdeEnv

import eqlctl
from eqlctl import EqlctlError

PLAIN = {"observes": ["theta", "omega"], "angles": ["theta"]}


class Skip(gym.Wrapper):
    def __init__(self, env, repeats):
        super().__init__(env)
        self.repeats = repeats

    def step(self, action):
        for _ in range(self.repeats):
            result = self.env.step(action)
            if result[2] or result[3]:
                break
        return result


@pytest.mark.parametrize("repeating", [Skip, getattr(wrappers, "RepeatAction", Skip)])
def test_repeated_actions_make_a_longer_step(repeating):
    env = repeating(wrappers.TimeLimit(OdeEnv(), 200), 3)  # the limit cuts every 67th step short
    trials = eqlctl.collect(env, **PLAIN)
    assert trials[0].time[1] == pytest.approx(0.06) and sum(trial.seconds for trial in trials) == pytest.approx(
        20, abs=0.3
    )
    model = eqlctl.identify(trials)
    eqlctl.testing.assert_equations(model, {"omega": PENDULUM_RATE}, rtol=1e-4)
    assert not model.record.notes and "step" not in vars(env.unwrapped)
    assert eqlctl.collect(env, dt=0.06, seconds=1, **PLAIN)[0].time[1] == 0.06


def test_steps_of_varying_length_are_refused():
    class Uneven(Skip):
        def step(self, action):
            self.repeats = 3 - self.repeats
            return super().step(action)

    with pytest.raises(EqlctlError, match="2 inner steps and then 1"):
        eqlctl.collect(Uneven(OdeEnv(), 1), **PLAIN)


def test_wrapper_that_garbles_the_states_is_refused_by_name(env):
    normalised = wrappers.NormalizeObservation(env)
    for garbled in (wrappers.MaxAndSkipObservation(env, 4), normalised):
        with pytest.raises(EqlctlError, match=type(garbled).__name__):
            eqlctl.collect(wrappers.RecordEpisodeStatistics(garbled))
    normalised.update_running_mean = False
    assert eqlctl.collect(normalised, seconds=2)


def transformed(change):
    return lambda env: wrappers.TransformObservation(env, change, env.observation_space)


NOISE = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("wrapped", "names"),
    [
        (lambda env: wrappers.RescaleAction(env, np.float32(-1), np.float32(1)), "x theta x_dot theta_dot u"),
        (lambda env: wrappers.TransformAction(env, np.negative, env.action_space), "x theta x_dot theta_dot u"),
        (transformed(lambda entries: entries * [100, 1, 1.1, 1]), "obs0 theta obs2 theta_dot force"),
        (transformed(lambda entries: entries + np.array([0, 1, 0, 0])), "x obs1 x_dot theta_dot force"),
        (transformed(lambda entries: entries * [1, 57.3, 1, 57.3]), "x obs1 x_dot obs3 force"),
        (transformed(lambda entries: entries[[0, 1, 3, 2]]), "x theta obs2 obs3 force"),
        (transformed(lambda entries: NOISE.normal(entries, 0.1)), "x theta x_dot theta_dot force"),
        (lambda env: wrappers.DelayObservation(env, 3), "x theta x_dot theta_dot force"),
        (lambda env: wrappers.StickyAction(env, 0.25), "x theta x_dot theta_dot force"),
    ],
    ids=["rescaled", "reversed", "other units", "other zero", "degrees", "exchanged", "noisy", "late", "sticky"],
)
def test_names_are_kept_where_they_hold(env, wrapped, names):
    signals = eqlctl.collect(wrapped(env))[0].signals
    assert signals.variables == tuple(names.split()) and signals.angles == ("theta",) * ("theta" in names.split())


def test_divergence_of_any_mujoco_env_is_an_error(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo writes a log
    env = gym.make("InvertedPendulum-v5", reset_noise_scale=1e12)
    with pytest.raises(EqlctlError, match="diverged"):
        eqlctl.collect(env)
