"""The test pendulum, theta'' = -9.81 sin theta - 0.1 theta' + 2u, through everything that real logs do to it."""

import os
import subprocess
import sys

import numpy as np
import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st
from systems import PENDULUM_RATE, OdeEnv, as_trial, omega, pendulum, pendulum_log, read_pendulum, theta, u, write_log

import eqlctl
from eqlctl.testing import assert_equations

LOG = pendulum_log(500)


def learn(tmp_path, table, header="t,theta,omega,u", method="eql", **options):
    return eqlctl.identify(read_pendulum(write_log(tmp_path / "log.csv", table, header), **options), method=method)


def test_three_files_or_one_give_the_same_model(tmp_path):
    logs = [pendulum_log(rows, seed) for seed, rows in enumerate((101, 100, 57))]
    apart = eqlctl.identify(read_pendulum([write_log(tmp_path / f"{i}.csv", log) for i, log in enumerate(logs)]))
    assert learn(tmp_path, np.vstack(logs)).equations == apart.equations
    assert_equations(apart, {"theta": omega, "omega": PENDULUM_RATE}, rtol=1e-5)


def test_dropped_rows_and_a_repeated_stamp(tmp_path):
    kept = np.random.default_rng(0).random(500) > 0.1
    kept[:2] = True, False
    table = LOG[kept]
    table[200, 0] = table[199, 0]
    assert_equations(learn(tmp_path, table), {"omega": PENDULUM_RATE}, rtol=1e-3)


def test_jittered_stamps_and_wrapped_angles(tmp_path):
    table = LOG.copy()
    table[:, 0] += np.random.default_rng(0).uniform(-3e-4, 3e-4, 500)
    table[:, 1] %= 2 * np.pi
    assert_equations(learn(tmp_path, table), {"omega": PENDULUM_RATE}, rtol=0.03)


@pytest.mark.parametrize("rows_late", [1, 3, -1])
def test_delay_is_found_whether_the_input_or_its_record_is_late(tmp_path, rows_late):
    table = np.column_stack([LOG[:, :3], np.roll(LOG[:, 3], -rows_late)])[3:-3]
    model = learn(tmp_path, table)
    assert model.delay == pytest.approx(0.02 * rows_late) and f"{abs(model.delay):.3g} s late" in str(model)
    assert_equations(model, {"omega": PENDULUM_RATE}, rtol=1e-4)
    assert model.score(read_pendulum(tmp_path / "log.csv")).error < 1e-4


def test_input_in_thousandths(tmp_path):
    assert_equations(learn(tmp_path, LOG * [1, 1, 1, 1000]), {"omega": PENDULUM_RATE.subs(u, u / 1000)}, rtol=1e-5)


def test_constant_state_and_input(tmp_path):
    table = np.column_stack([LOG, np.full(500, 7.0), np.full(500, 0.3)])
    model = learn(tmp_path, table, "t,theta,omega,u,c,k", states=["theta", "omega", "c"], inputs=["u", "k"])
    assert_equations(model, {"omega": PENDULUM_RATE, "c": 0}, rtol=1e-5)
    assert "k never varies" in str(model)
    with pytest.raises(eqlctl.EqlctlError, match="the input 'k' never varied"):
        eqlctl.MPC(model, target={"theta": 0})


@pytest.mark.parametrize("noise", [0, 1e-3])
def test_positions_alone(tmp_path, noise):
    table = LOG + np.random.default_rng(0).normal(0, [0, noise, 0, 0], LOG.shape)
    model = learn(tmp_path, table, states=["theta"], order=2)
    assert_equations(model, {"theta_dot": PENDULUM_RATE.subs(omega, sympy.Symbol("theta_dot"))}, rtol=0.02)


def test_glitches_and_pushes_are_left_out(tmp_path):
    steps = iter(range(10**6))

    def pushed(state, inputs):
        return np.add(pendulum(state, inputs), (0, 25.0 * (next(steps) // 16 % 150 > 142)))

    table = pendulum_log(600, rate=pushed)
    table[[50, 220, 400], 1] += 1.0
    model = learn(tmp_path, table)
    assert_equations(model, {"omega": PENDULUM_RATE}, rtol=1e-3)
    assert "push or a glitch" in str(model)


@pytest.mark.parametrize("method", ["eql", "lstm"])
def test_dry_friction_gets_a_smooth_sign(method):
    log = pendulum_log(800, rate=lambda s, i: np.subtract(pendulum(s, 2 * i), (0, 0.5 * np.tanh(s[1] / 0.2))))
    expected = PENDULUM_RATE + 2 * u - 0.5 * sympy.tanh(5 * omega)
    assert_equations(eqlctl.identify(as_trial(log), method=method), {"omega": expected}, rtol=1e-3)


@pytest.mark.slow
def test_data_that_nothing_explains_gets_an_honest_verdict():
    table = np.column_stack([LOG[:, 0], np.random.default_rng(0).normal(size=(500, 3)).cumsum(axis=0) * [0.1, 1, 1]])
    model = eqlctl.identify(as_trial(table))
    assert model.record.verdict == "poor" and "No short equation" in str(model) and model.record.held_out.error > 0.7


def test_standard_errors_cover_the_truth():
    misses = []
    for seed in range(4):
        log = pendulum_log(500, seed)
        log[:, 1:3] += np.random.default_rng(seed).normal(0, 0.01, (500, 2))
        truth = {"sin(theta)": -9.81, "omega": -0.1, "u": 2}
        misses += [
            (c.value - truth[c.term]) / c.standard_error for c in eqlctl.identify(as_trial(log)).record.constants
        ]
    assert len(misses) == 12 and 0.4 < np.sqrt(np.mean(np.square(misses))) < 2


def test_long_log_is_thinned_and_says_so():
    model = eqlctl.identify([as_trial(LOG)] * 300)
    assert_equations(model, {"omega": PENDULUM_RATE}, rtol=1e-5)
    assert "of 150000 rows" in str(model)


@pytest.mark.parametrize("rule", ["rk4", "euler"])
@pytest.mark.slow
def test_first_order_system_with_two_inputs(rule):
    def rate(state, inputs):
        return np.array([inputs[0] - state[0] ** 3, state[0] * inputs[1] - 2 * state[1]])

    env = OdeEnv(rate, bounds=(2.0, 1.0))
    if rule == "euler":
        env.advance = lambda state, inputs: state + env.dt * rate(state, inputs)
    model = eqlctl.identify(eqlctl.collect(env, observes=["a", "b"]))
    assert_equations(model, {"a": "u1 - a**3", "b": "a*u2 - 2*b"}, rtol=1e-4)
    assert model.stepping.rule == rule


@settings(max_examples=6)
@given(
    st.lists(st.text(min_size=1, max_size=5), min_size=3, max_size=3, unique=True),
    st.permutations([0, 1]),
    st.tuples(st.sampled_from([1, 60 / (2 * np.pi), 1e-3]), st.sampled_from([1, -1e4, 1e-4])),
)
def test_names_order_and_units_do_not_change_the_dynamics(names, order, scales):
    states, inputs = (LOG[:, 1:3] * [1, scales[0]])[:, order], LOG[:, 3:] * scales[1]
    signals = eqlctl.Signals(
        states=[names[column] for column in order], inputs=names[2:], angles=names[:1], input_bounds=[(-1e5, 1e5)]
    )
    model = eqlctl.identify(eqlctl.Trial(LOG[:, 0], states, inputs[:-1], signals))
    points = np.random.default_rng(0).uniform(-8, 8, (20, 3))
    rates = model.derivative((points[:, :2] * [1, scales[0]])[:, order], points[:, 2:] * scales[1])[:, order]
    np.testing.assert_allclose(rates / [1, scales[0]], np.transpose(pendulum(points.T, points.T[2:])), atol=1e-3)


@pytest.mark.slow
def test_same_seed_gives_the_same_model_in_another_process():
    program = (
        "import eqlctl, gymnasium as gym; env = gym.make('eqlctl/CartPendulum-v0', bumps=(1, 3, 1), sensor_noise=1e-3);"
        "trials = eqlctl.collect(env, seconds=5); print(trials[1].states.sum(), eqlctl.identify(trials).equations)"
    )
    runs = [
        subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, env=os.environ | settings)
        for settings in (
            {"PYTHONHASHSEED": "1", "OMP_NUM_THREADS": "1"},
            {"PYTHONHASHSEED": "2", "OMP_NUM_THREADS": "2"},
        )
    ]
    first, second = (run.communicate()[0] for run in runs)
    assert first == second and b"theta" in first


def test_printed_equations_typed_back_in_agree(model):
    typed = dict(line.split("' = ") for line in str(model).splitlines()[:4])
    again = eqlctl.Model.from_equations(typed, inputs={"force": (-10, 10)}, dt=model.dt)
    assert_equations(again, model, rtol=1e-5)


def test_score_tells_of_divergence_and_of_data_outside_the_learned_range():
    small = pendulum_log(300, seed=1)
    model = eqlctl.identify(as_trial(small))
    assert "u" in model.score(as_trial(small * [1, 1, 1, 3])).outside and not model.score(as_trial(small)).outside
    wild = eqlctl.Model.from_equations({"theta": omega, "omega": 500 * omega**3 + theta}, inputs={}, dt=0.02)
    score = wild.score(as_trial(LOG))
    assert score.diverged > score.predictions / 2 and score.error == np.inf
