import gymnasium as gym
import numpy as np
import pytest
from systems import OdeEnv

import eqlctl
from eqlctl import EqlctlError
from eqlctl.arrays import wrap

PLAIN = {"observes": ["theta", "omega"], "angles": ["theta"]}


def test_seed_fixes_the_trials(env):
    first, again, other = (eqlctl.collect(env, trials=2, seconds=1, seed=seed) for seed in (0, 0, 1))
    assert [trial.states.shape for trial in first] == [(51, 4)] * 2
    np.testing.assert_array_equal(first[1].states, again[1].states)
    assert not np.allclose(first[0].inputs, other[0].inputs)
    assert not np.allclose(first[0].inputs, first[1].inputs)


def test_cos_sin_pair_in_any_order_is_one_angle():
    scrambled = OdeEnv(sense=lambda s: [np.sin(s[0]), 7.0, s[1], np.cos(s[0])], dtype=np.float32)
    (trial,) = eqlctl.collect(scrambled, trials=1, seconds=2, observes=["sin(a)", None, "w", "cos(a)"])
    (plain,) = eqlctl.collect(OdeEnv(), trials=1, seconds=2, **PLAIN)
    assert trial.signals.states == ("a", "w") and trial.signals.angles == ("a",)
    np.testing.assert_allclose(wrap(trial.states - plain.states), 0, atol=1e-6)


@pytest.mark.parametrize("autoreset", [False, True])
def test_early_ends_spend_the_budget_and_no_reset_is_recorded(autoreset):
    env = gym.wrappers.TimeLimit(OdeEnv(spread=3.0), 7)
    trials = eqlctl.collect(gym.wrappers.Autoreset(env) if autoreset else env, trials=2, seconds=1, **PLAIN)
    assert sum(len(trial.inputs) for trial in trials) == 100
    assert max(np.abs(np.diff(trial.states, axis=0)).max() for trial in trials) < 0.35


def test_env_that_reuses_its_array_gives_the_same_trial():
    shared = np.zeros(2)

    def into_shared(state):
        shared[:] = state
        return shared

    reused, copied = (eqlctl.collect(OdeEnv(sense=sense), seconds=1, **PLAIN)[0] for sense in (into_shared, np.copy))
    np.testing.assert_array_equal(reused.states, copied.states)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"observes": ["a"]}, "names 1 entries, but the env gives 2"),
        ({"observes": ["cos(a)", "w"]}, r"both cos\(a\) and sin\(a\)"),
        ({"observes": ["a", "a"]}, "twice"),
        ({"observes": ["a", "w"], "angles": ["b"]}, "unknown angle 'b'"),
        ({**PLAIN, "seconds": 0}, "seconds must be a positive"),
        ({**PLAIN, "trials": 1.5}, "trials must be a whole"),
        ({**PLAIN, "seconds": 1e9}, "collect takes from 1 to"),
    ],
)
def test_bad_declaration_is_named(arguments, message):
    with pytest.raises(EqlctlError, match=message):
        eqlctl.collect(OdeEnv(), **arguments)


def test_env_without_dt_says_how_to_give_it():
    env = OdeEnv()
    env.dt = None
    with pytest.raises(EqlctlError, match=r"dt=\.\.\."):
        eqlctl.collect(env, **PLAIN)


def test_non_finite_observation_is_named():
    env = OdeEnv(sense=lambda s: [s[0], s[1] if s[1] > -1 else np.nan])
    with pytest.raises(EqlctlError, match="'omega' is nan at step"):
        eqlctl.collect(env, **PLAIN)
