"""What is refused or doubted before anything moves."""

import copy
import pickle
from dataclasses import replace

import casadi as ca
import gymnasium as gym
import measures
import numpy as np
import pytest
from systems import OdeEnv, as_trial, closed_loop, pendulum, pendulum_log, pendulum_model, read_pendulum

import eqlctl
from eqlctl import MPC, EqlctlError, EqlctlWarning


@pytest.fixture(scope="module")
def logged():
    """Of swings within about ±1 rad, with noise."""
    log = pendulum_log(400, seed=1)
    log[:, 1:3] += np.random.default_rng(0).normal(0, 0.005, (400, 2))
    return eqlctl.identify(as_trial(log))


@pytest.mark.parametrize(
    ("change", "message"), [({"verdict": "poor"}, "poor.*record longer"), ({"confounded": ["u"]}, "'u'.*excitation")]
)
def test_untrusted_model_gets_no_controller_and_no_c(logged, change, message, tmp_path):
    model = replace(logged, record=logged.record.replace(**change))
    for build in (
        lambda: MPC(model, target={"theta": 0}),
        lambda: eqlctl.RandomShooting(model, cost=lambda v: v["theta"] ** 2),
        lambda: eqlctl.export_c(model, tmp_path),
    ):
        with pytest.raises(EqlctlError, match=message):
            build()
    assert not list(tmp_path.iterdir())


def test_target_far_outside_the_data_is_said_at_once(logged):
    with pytest.warns(EqlctlWarning, match="target of 'theta', 3.14, is far outside the data"):
        MPC(logged, target={"theta": np.pi})
    policy = MPC(logged, target={"theta": 2 * np.pi})
    with pytest.warns(EqlctlWarning, match="target of 'omega'"):
        policy.target = {"omega": [0, 1, 30]}
    MPC(replace(logged, record=logged.record.replace(verdict="exact")), target={"theta": np.pi})


def test_input_limits_replace_a_logs_range_but_not_declared_bounds(logged, model):
    assert MPC(logged, target={"theta": 0}, limits={"u": (-3, 3)})([0.0, 2.0]) == -3
    with pytest.warns(EqlctlWarning, match="limit of 'u'"):
        MPC(logged, target={"theta": 0}, limits={"u": (None, 30)})
    for declared, name in (
        (model, "force"),
        (pendulum_model(), "u"),
        (pendulum_model().refit(as_trial(pendulum_log(99))), "u"),
    ):
        with pytest.raises(EqlctlError, match="beyond its declared bounds"):
            MPC(declared, target={"theta": 0}, limits={name: (-20, 20)})


def test_own_cost_carries_over_to_another_model():
    def build(model):
        return MPC(model, target={"theta": np.pi}, cost=lambda v: ca.cos(v["theta"]) + v["u"] ** 2 / 9)

    policy, other = build(pendulum_model()), pendulum_model().refit(as_trial(pendulum_log(99)))
    policy.model = other
    assert policy([3.0, 0.1]) == pytest.approx(build(other)([3.0, 0.1]))


def test_failure_of_ipopt_is_a_status(monkeypatch):
    monkeypatch.setitem(eqlctl.controllers.planning.ipopt.OPTIONS["ipopt"], "max_iter", 0)
    policy = MPC(pendulum_model(), target={"theta": 0}, solver="ipopt")
    assert abs(policy([0.5, 0.0])) <= 2 and policy.last.status == "not_converged"


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda policy: pickle.loads(pickle.dumps(policy))])
@pytest.mark.parametrize(
    "options", [{}, {"solver": "ipopt"}, {"cost": lambda v: ca.cos(v["theta"]) + v["u"] ** 2 / 99}]
)
def test_copy_carries_on_alike_and_apart(duplicate, options):
    policy = MPC(pendulum_model(), target={"theta": [np.pi]}, **options)
    state = closed_loop(policy, pendulum, [2, 2], 0.1)[-1]
    copied = duplicate(policy)
    np.testing.assert_array_equal(*(closed_loop(each, pendulum, state, 0.2) for each in (policy, copied)))


def test_controller_on_a_learned_mechanism_pickles(mechanism, env):
    policy = measures.default_policy(mechanism, env)
    assert pickle.loads(pickle.dumps(policy))([0, 0.1, 0, 0]) == policy([0, 0.1, 0, 0])


def test_neutral_input_undoes_a_rescaled_action():
    env = gym.wrappers.RescaleAction(OdeEnv(), np.float32(0), np.float32(1))
    model = eqlctl.identify(eqlctl.collect(env, seconds=3, observes=["theta", "omega"], angles=["theta"]))
    assert MPC(model, target={"theta": 0})([np.nan, 0]) == 0.5


@pytest.fixture(scope="module")
def from_degrees():
    log = pendulum_log(600)
    log[:, 1:3] = np.degrees(np.random.default_rng(0).normal(log[:, 1:3], 0.005))
    return eqlctl.identify(read_pendulum(dict(zip(["t", "theta", "omega", "u"], log.T)), degrees=True))


@pytest.mark.parametrize("options", [{"target": {"theta": 10}}, {"limits": {"omega": (-400, 400)}}])
def test_degrees_are_refused_for_what_was_logged_in_them(from_degrees, options):
    with pytest.raises(eqlctl.EqlctlError, match="looks like degrees"):
        eqlctl.MPC(from_degrees, **{"target": {"theta": 0}} | options)


def test_target_whose_warning_is_an_error_is_not_taken(from_degrees):
    policy = eqlctl.MPC(from_degrees, target={"theta": 0}, limits={"theta": (-3, 3)})
    with pytest.raises(eqlctl.EqlctlWarning, match="far outside"):
        policy.target = {"omega": 3 * from_degrees.record.ranges["omega"][1]}
    assert policy.target == {"theta": 0}
