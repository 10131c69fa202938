import re
import tempfile

import gymnasium as gym
import measures
import numpy as np
import pytest
import rigs
import safe_trials
from systems import OdeEnv

import eqlctl
from eqlctl import EqlctlError

PLAIN = {"observes": ["theta", "omega"], "angles": ["theta"]}


class Recording(gym.Wrapper):
    """Keeps each action, and raises `failure` in place of step number `at`."""

    def __init__(self, env, failure=None, at=-1, lasting=False):
        super().__init__(env)
        self.actions, self._failure, self._at, self._lasting = [], failure, at, lasting

    def step(self, action):
        self.actions.append(np.array(action))
        if len(self.actions) == self._at or (self._lasting and len(self.actions) > self._at):
            raise self._failure
        return super().step(action)


def stick(**options):
    return OdeEnv(lambda s, u: (s[1], 15 * np.sin(s[0]) + 10 * u[0]), start=(0, 0), spread=0.02, **options)


@pytest.mark.parametrize("rig", ["cart", "quadrotor", "ball and beam", "oven"])
@pytest.mark.parametrize("noise", [0.0, pytest.param(0.01, marks=pytest.mark.slow)])
def test_limits_are_kept_and_well_used(rig, noise):
    assert 0.2 < safe_trials.explore(rig, noise, seed=0)["peak"] < 1


@pytest.mark.slow
@pytest.mark.parametrize("rig", ["quadrotor", "ball and beam"])
def test_safe_trials_give_exact_models(rig):
    found = safe_trials.explore(rig, 0.0, seed=1, learns=True)
    assert found["exact or noise"] and found["error"] < 1e-3


def test_inputs_grow_from_small_and_each_trial_ends_at_rest(trials):
    assert np.abs(trials[0].inputs[:10]).max() < 3 and np.abs(trials[0].inputs).max() > 9
    assert [trial.inputs[-1, 0] for trial in trials] == [0, 0]
    assert max(np.abs(trial.states[:, 0]).max() for trial in trials) < 2.2


def test_envs_own_limits_hold_through_a_wrapper_that_changes_units():
    inner = gym.make(measures.STANDARD, rail=0.6)
    env = gym.wrappers.TransformObservation(inner, lambda seen: seen * [100, 1, 100, 1], inner.observation_space)
    (trial,) = eqlctl.collect(
        env, trials=1, seconds=5, observes=["cm", "a", "v", "w"], angles=["a"], limits={"v": (-250, 250)}
    )
    assert 10 < np.abs(trial.states[:, 0]).max() < 55 and np.abs(trial.states[:, 2]).max() < 250


def test_limit_on_an_input_narrows_the_trials_and_their_bounds():
    (trial,) = eqlctl.collect(OdeEnv(), trials=1, seconds=2, limits={"u": (-0.5, None)}, **PLAIN)
    assert trial.inputs.min() >= -0.5 and trial.signals.input_bounds == ((-0.5, 2),)


def test_limit_that_cannot_be_kept_stops_with_the_data_and_a_neutral_input():
    env = Recording(OdeEnv(lambda s, u: (s[1], 5 + u[0]), start=(0, 0), spread=0))
    with pytest.raises(
        EqlctlError, match=r"x was about to reach 1\.\d+, which is not within its limits \(-1, 1\)"
    ) as caught:
        eqlctl.collect(env, observes=["x", "v"], limits={"x": (-1, 1)})
    (trial,) = caught.value.trials
    assert len(trial.inputs) == len(env.actions) - 1 and env.unwrapped.state[0] < 1 and env.actions[-1] == 0


def test_start_outside_the_limits_moves_nothing():
    env = Recording(OdeEnv(spread=0))
    with pytest.raises(EqlctlError, match="theta starts at 1,"):
        eqlctl.collect(env, limits={"theta": (-0.5, 0.5)}, **PLAIN)
    assert not np.any(env.actions)


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError("the cable is out")])
def test_ctrl_c_or_an_error_leaves_a_neutral_input_and_loses_nothing(failure):
    env = Recording(OdeEnv(), failure, at=80)
    with pytest.raises(type(failure)) as caught:
        eqlctl.collect(env, seconds=1, **PLAIN)
    assert env.actions[-2] != 0 and env.actions[-1] == 0
    whole = eqlctl.collect(OdeEnv(), seconds=1, **PLAIN)
    for kept in (caught.value.trials, eqlctl.load_trials(re.search(r"in (\S+npz)", caught.value.__notes__[0])[1])):
        assert [len(trial.inputs) for trial in kept] == [50, 29]
        np.testing.assert_array_equal(kept[1].states, whole[1].states[:30])


def test_env_that_takes_no_neutral_input_is_reported():
    with pytest.raises(OSError, match="check that the machine is off") as caught:
        eqlctl.collect(Recording(OdeEnv(), OSError("gone"), at=9, lasting=True), **PLAIN)
    assert len(caught.value.trials[0].inputs) == 8


def test_command_keeps_trials_that_were_cut_short_but_replaces_none(cli, tmp_path):
    gym.register("Interrupted-v0", lambda: Recording(OdeEnv(), KeyboardInterrupt(), at=30), disable_env_checker=True)
    options = "collect", "--env", "Interrupted-v0", "--observes", "a,w", "--out", tmp_path / "trials.npz"
    try:
        code, _, errors = cli(*options)
        assert code and "trials.npz" in errors[0] and len(eqlctl.load_trials(tmp_path / "trials.npz")[0].inputs) == 29
        before = (tmp_path / "trials.npz").read_bytes()
        assert tempfile.gettempdir() in cli(*options, "--seed", 1)[2][0]
        assert (tmp_path / "trials.npz").read_bytes() == before
    finally:
        del gym.registry["Interrupted-v0"]


@pytest.mark.parametrize("limits", [None, {"theta": (-0.2, 0.2)}])
def test_stabiliser_gets_enough_excitation_to_learn_from(limits):
    trials = eqlctl.collect(stick(), policy=lambda seen: [-4 * seen[0] - seen[1]], limits=limits, seconds=5, **PLAIN)
    assert max(np.abs(trial.states[:, 0]).max() for trial in trials) < (0.2 if limits else 0.6)
    model = eqlctl.identify(trials)
    assert not model.record.confounded
    np.testing.assert_allclose(model.derivative([0.05, 0], [0.1])[1], 15 * np.sin(0.05) + 1, rtol=1e-3)


def test_discrete_stabiliser_is_sometimes_overruled():
    def policy(seen):
        return int(0.02 * seen[0] + 0.1 * seen[1] + 3 * seen[2] + 0.6 * seen[3] > 0)

    options = {"observes": ["x", "v", "a", "w"], "dt": 0.02, "action_values": [-10, 10]}
    trials = eqlctl.collect(gym.make("CartPole-v1"), policy=policy, seconds=8, **options)
    overruled = [(u[0] > 0) != policy(x) for trial in trials for x, u in zip(trial.states, trial.inputs)]
    assert len(trials) == 2 and 0.02 < np.mean(overruled) < 0.2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"limits": {"x": (0, 1)}}, "unknown name in limits 'x'"),
        ({"limits": {"theta": 1}}, r"must be \(low, high\)"),
        ({"limits": {"theta": (1, -1)}}, "leave no room"),
        ({"limits": [(-1, 1)]}, "limits must map"),
        ({"limits": {"u": (3, 4)}}, "leave nothing of its bounds"),
        ({"policy": 3}, "policy must be a function"),
        ({"policy": lambda seen: [np.nan]}, "must give a finite action"),
        ({"policy": lambda seen: (np.zeros(1), None)}, "must give a finite action"),
        ({"order": 3}, "order must be 1 or 2"),
    ],
)
def test_bad_argument_is_named(arguments, message):
    with pytest.raises(EqlctlError, match=message):
        eqlctl.collect(OdeEnv(), **PLAIN, **arguments)


def test_limit_on_a_rate_that_has_no_sensor():
    env = rigs.RigEnv(rigs.TUNING["axis"]._replace(dt=0.01, late=0), seed=0)
    eqlctl.collect(env, trials=1, seconds=5, order=2, limits={"x": (-1, 1), "x_dot": (-1.5, 1.5)})
    assert 0.5 < np.abs(np.array(env.visited)[:, 1]).max() < 1.5


def slider(**attributes):
    env = OdeEnv(lambda s, u: (s[1], u[0] - 0.5 * s[1]), start=(0, 0), bounds=(10.0,), spread=0)
    vars(env).update(attributes)
    return env


def reach(trials, column=0):
    return max(np.abs(trial.states[:, column]).max() for trial in trials)


def test_limits_are_kept_wherever_an_env_declares_them():
    options = {"trials": 1, "seconds": 3, "observes": ["x", "v"]}
    assert reach(eqlctl.collect(slider(limits={"x": (-0.3, 0.3)}), **options)) < 0.3
    wrapper = gym.Wrapper(slider())
    wrapper.limits = {"x": (-0.3, 0.3)}
    assert reach(eqlctl.collect(wrapper, **options)) < 0.3
    named = slider(observes=["x", "v"], input_names=["f"], limits={"f": (-1, 1)})
    assert eqlctl.collect(gym.wrappers.RescaleAction(named, np.float32(0), np.float32(1)), **options)[
        0
    ].signals.input_bounds[0] == pytest.approx((0.45, 0.55))
    with pytest.raises(EqlctlError, match=r"`limits` of OdeEnv: unknown name in limits 'y'"):
        eqlctl.collect(slider(limits={"y": (-1, 1)}), **options)


def test_envs_limit_is_lifted_by_its_own_name_but_not_replaced_in_other_units():
    env = slider(observes=["x", "v"], limits={"x": (-1, 1)})
    assert reach(eqlctl.collect(env, seconds=3, observes=["p", "w"], limits={"x": (None, None)})) > 1
    tenths = gym.wrappers.TransformObservation(env, lambda seen: seen / 10, env.observation_space)
    assert reach(eqlctl.collect(tenths, seconds=3, observes=["x", "v"], limits={"x": (-0.8, 0.8)})) < 0.1


def test_control_keeps_the_envs_limits_under_the_users_names(cli, tmp_path):
    model = eqlctl.Model.from_equations({"p": "w", "w": "u - 0.5*w"}, inputs={"u": (-10, 10)}, dt=0.02)
    model.save(tmp_path / "model.json")
    gym.register("Slider-v0", lambda: slider(observes=["x", "v"], limits={"x": (-1, 1)}), disable_env_checker=True)
    try:
        errors = cli("control", tmp_path / "model.json", "--env", "Slider-v0", "--observes", "p,w", "--target", "p=3")[
            2
        ]
    finally:
        del gym.registry["Slider-v0"]
    assert "outside its limits (-1, 1)" in errors[0]


def test_limits_of_several_turns_hold_from_where_the_angle_is():
    trials = eqlctl.collect(slider(), trials=1, seconds=5, observes=["a", "w"], angles=["a"], limits={"a": (-0.5, 7)})
    assert trials[0].states[:, 0].min() > -0.5


def test_neutral_is_zero_at_the_machine_and_comes_before_a_time_limit():
    inner = Recording(gym.make(measures.STANDARD, max_episode_steps=60))
    eqlctl.collect(gym.wrappers.RescaleAction(inner, np.float32(0), np.float32(1)), trials=1, seconds=2)
    assert abs(inner.actions[0]) < 1 and inner.actions[59] == inner.actions[-1] == 0


@pytest.mark.parametrize("bad", [np.array([np.nan, 0]), np.zeros(1)])
def test_bad_reading_loses_nothing(bad):
    env, calls = slider(observes=["x", "v"]), iter(range(1000))
    env.sense = lambda state: bad if next(calls) == 30 else state
    with pytest.raises(EqlctlError, match="observation") as caught:
        eqlctl.collect(env)
    assert len(caught.value.trials[0].inputs) == 29 and caught.value.trials[0].signals.states == ("x", "v")


@pytest.mark.parametrize("names", [("theta", "omega", "spin"), ("a", "b", "c")])
def test_limit_on_an_angle_is_kept_beside_the_envs_own(names):
    def reaction_wheel(state, volts):
        torque = volts[0] - 0.02 * state[2]
        return state[1], -50 * np.sin(state[0]) - 2 * torque, 50 * torque

    env = OdeEnv(reaction_wheel, (0, 0, 0), (12,), spread=0)
    env.observes, env.angles, env.limits = ("theta", "omega", "spin"), ("theta",), {"spin": (-250, 250)}
    trials = eqlctl.collect(env, seed=0, observes=names, angles=names[:1], limits={names[0]: (-0.35, 0.35)})
    assert 0.1 < max(np.abs(trial.states[:, 0]).max() for trial in trials) < 0.35
