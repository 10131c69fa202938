"""Limits hold in closed loop, on the env's own states."""

import gymnasium as gym
import limits as benchmark
import measures
import numpy as np
import pytest
from systems import closed_loop, pendulum, pendulum_model, rk4

import eqlctl
from eqlctl import MPC


@pytest.fixture(scope="module")
def mass():
    return eqlctl.Model.from_equations({"x": "v", "v": "u"}, inputs={"u": (-5, 5)}, dt=0.02)


@pytest.mark.parametrize("noise", [0.0, 0.01])
@pytest.mark.parametrize("job", benchmark.JOBS)
def test_limit_is_kept_and_the_target_reached(job, noise):
    result = benchmark.states(job, noise, 0)
    assert result["kept"] and result["arrived"]


def test_limit_is_ridden_closely_without_noise_and_with_a_margin_under_it():
    quiet, noisy = (benchmark.states("speed", noise, 1)["beyond %"] for noise in (0.0, 0.03))
    assert -1 < quiet <= 0 and -10 < noisy < quiet - 1


def test_far_target_does_not_pull_through_a_limit(mass):
    policy = MPC(mass, target={"x": 0}, limits={"v": (-2, 2)})
    policy([0.0, 0.0])
    policy.target = {"x": 30}
    states = closed_loop(policy, mass.derivative, [0, 0], 20)
    assert states[:, 1].max() <= 2 and states[-1, 0] == pytest.approx(30, abs=0.01)


def test_plan_that_must_break_a_limit_is_never_ok(mass):
    policy, state = MPC(mass, target={"x": 0}, limits={"x": (-1, 1)}), np.array([0.0, 3.3])
    while state[1] > 0:
        action = policy(state)
        assert policy.last.status != "ok" and (action == -5 or state[1] < 0.5)
        state = mass.step(state, action)
    assert 1 < state[0] < 1.1


def test_angle_goes_the_long_way_round_a_sector_that_is_barred():
    policy = MPC(pendulum_model(bound=8.0), target={"theta": 2.8}, limits={"theta": (-3, 3)})
    states = closed_loop(policy, pendulum, [-2.8, 0], 4)
    assert np.abs(states[:, 0]).max() < 3 and states[-1, 0] == pytest.approx(2.8, abs=1e-3)


def test_limits_of_a_whole_turn_bar_nothing():
    policy = MPC(pendulum_model(), target={"theta": np.pi}, limits={"theta": (-np.pi, np.pi)})
    closed_loop(policy, pendulum, [3.3, 0], 0.1)
    assert policy.last.status == "ok"


def test_ipopt_keeps_a_limit_too(mass):
    policy = MPC(mass, target={"x": 2}, limits={"v": (-1, 1)}, weights={"x": 100}, solver="ipopt")
    assert 0.98 < closed_loop(policy, mass.derivative, [0, 0], 0.8)[:, 1].max() <= 1 and policy.last.status == "ok"


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("plant", ["CartDoublePendulum", "Acrobot"])
@pytest.mark.filterwarnings("ignore::eqlctl.EqlctlWarning")
def test_two_rods_stay_up_under_noise(plant, seed):
    env = gym.make(f"eqlctl/{plant}-v0", sensor_noise=0.01)
    episode = measures.swing_up(env, measures.default_policy(measures.true_model(env), env), seed)
    assert measures.largest_lean(episode, env) < 0.35 and "mismatch" not in episode.statuses


@pytest.mark.parametrize("pole", [60, 200, 500])
def test_limit_holds_on_a_current_that_settles_within_a_stage(pole):
    rates = {"p": "w", "w": "20*i - 0.5*w", "i": f"{pole}*(u - i - 0.1*w)"}
    motor = eqlctl.Model.from_equations(rates, inputs={"u": (-12, 12)}, dt=0.01)
    policy, states = MPC(motor, target={"p": 5}, limits={"i": (-3, 3), "w": (-10, 10)}), [np.zeros(3)]
    for _ in range(300):
        states.append(rk4(motor.derivative, states[-1], policy(states[-1]).astype(float), 0.01, substeps=10))
    assert (np.abs(states).max(axis=0)[1:] < [10.01, 3.003]).all() and states[-1][0] == pytest.approx(5, abs=0.01)
