"""The controller, in Python and in C, on a rig that misbehaves."""

from dataclasses import replace

import compiled
import faults
import measures
import numpy as np
import pytest
from systems import closed_loop, pendulum, pendulum_model, rk4

import eqlctl
from eqlctl import MPC
from eqlctl.arrays import wrap

UPRIGHT = [0, 0.05, 0, 0]


@pytest.fixture(scope="module", params=["Python", "C"])
def policy(request, model, tmp_path_factory):
    made = MPC(model, target={"x": 0, "theta": 0}, limits={"x": (-2.2, 2.2)})
    if request.param == "Python":
        return made
    if not compiled.COMPILER:
        pytest.skip("no C compiler")
    folder = tmp_path_factory.mktemp("c")
    eqlctl.export_c(made, folder)
    return compiled.CompiledPolicy(model, compiled.build(folder))


def balanced(policy, env):
    measures.swing_up(env, policy, 0, seconds=4)
    return env.unwrapped.state


@pytest.mark.parametrize(("entry", "wild"), [(0, -9999), (0, 5), (1, 1.0), (1, -9999), (2, 50), (3, -3)])
def test_wild_reading_is_ridden_out(policy, env, entry, wild):
    observation, statuses = wrap(balanced(policy, env)), []
    observation[entry] = wild
    for _ in range(30):
        action = policy(observation)
        observation = env.step(action)[0]
        statuses.append(policy.last.status)
        assert abs(action[0]) < 0.5 and abs(observation[1]) < 0.02
    assert statuses == ["bad_observation"] + ["ok"] * 29


@pytest.mark.parametrize("steps", [range(1), range(1, 2), range(3, 12)], ids=["first", "second", "burst"])
def test_sentinel_moves_nothing_even_at_the_start(steps):
    policy = MPC(pendulum_model(), target={"theta": 0})
    for step in range(15):
        assert abs(policy([0, -9999 * (step in steps)])[0]) < 1e-3
        assert policy.last.status == ("bad_observation" if step in steps else "ok")


def test_push_is_followed_from_the_second_reading(policy, env):
    env.unwrapped.state = balanced(policy, env) + np.array([0, 0, 0, 1.2])
    observation, actions, statuses = wrap(env.unwrapped.state), [], set()
    for _ in range(150):
        actions.append(policy(observation))
        observation = env.step(actions[-1])[0]
        statuses.add(policy.last.status)
        assert abs(observation[1]) < 0.25
    assert actions[1][0] > 5 and "mismatch" not in statuses


@pytest.mark.parametrize("noise", [0, 0.01])
@pytest.mark.parametrize("fault", faults.FAULTS)
def test_fault_in_a_swing_is_a_mismatch_within_half_a_second(policy, fault, noise):
    assert "mismatch" in measures.swing_up(faults.Faulty(fault, 0, sensor_noise=noise), policy, 0, 0.5).statuses


@pytest.mark.parametrize("fault", ["motor reversed", "theta frozen", "x frozen", "all frozen"])
def test_fault_in_balance_is_a_mismatch_that_lasts(policy, fault):
    statuses = measures.swing_up(faults.Faulty(fault, 200, sensor_noise=0.01), policy, 0, 6).statuses
    assert "mismatch" not in statuses[:200] and "ok" not in statuses[225:]


@pytest.mark.parametrize("plant", [{"sensor_noise": 0.03}, {"pole_length": 0.54, "cart_mass": 1.1}], ids=str)
def test_no_alarm_on_a_healthy_rig(policy, plant):
    statuses = measures.swing_up(faults.Faulty("none", 0, **plant), policy, 0).statuses
    assert statuses.count("mismatch") + statuses.count("bad_observation") < 0.01 * len(statuses)


def test_encoder_at_rest_is_not_frozen():
    policy, state = MPC(pendulum_model(), target={"theta": 0.3}, observes=["theta"]), np.zeros(2)
    for _ in range(400):
        state = rk4(pendulum, state, policy(np.round(state[:1] * 650) / 650).astype(float), 0.02)
        assert policy.last.status == "ok"


def test_controller_that_never_stops_is_ok_again_when_the_fault_ends():
    policy = MPC(pendulum_model(), target={"theta": 0.3}, on_fault="continue")
    state = closed_loop(policy, lambda state, inputs: pendulum(state, -inputs), [0, 0], 1)[-1]
    assert policy.last.status == "mismatch" and not policy.last.stopped
    closed_loop(policy, pendulum, state, 8)
    assert policy.last.status == "ok"


def test_dead_motor_is_not_taken_for_a_disturbance():
    model = eqlctl.Model.from_equations({"x": "v", "v": "u"}, inputs={"u": (-5, 5)}, dt=0.02)
    policy = MPC(model, target={"x": 1})
    closed_loop(policy, lambda state, inputs: (0, 0), [0, 0], 20)
    assert policy.last.status == "mismatch" and policy.last.stopped


def test_state_that_is_dragged_beyond_its_limit_is_never_ok():
    model = eqlctl.Model.from_equations({"x": "u - x"}, inputs={"u": (-2, 2)}, dt=0.02)
    policy, state = MPC(model, target={"x": 0.9}, limits={"x": (-1, 1)}), np.zeros(1)
    for step in range(600):
        action = policy(state)
        assert state[0] < 1.01 or policy.last.status != "ok"
        state += 0.02 * (action - state + step / 100)
    assert state[0] > 1.1


@pytest.mark.skipif(not compiled.COMPILER, reason="no C compiler")
def test_c_gives_a_discrete_env_its_own_values(tmp_path):
    model = pendulum_model()
    model = replace(model, signals=model.signals.replace(action_values=(-2, 0, 2)))
    eqlctl.export_c(MPC(model, target={"theta": 0}), tmp_path, start={"theta": 1})
    policy, state, sent = compiled.CompiledPolicy(model, compiled.build(tmp_path)), np.array([1.0, 0]), set()
    for _ in range(200):
        sent.add(action := float(policy(state)[0]))
        state = rk4(pendulum, state, [action], 0.02)
        assert policy.last.status != "mismatch"
    assert sent == {-2, 0, 2} and abs(state[0]) < 0.15


def test_error_code_is_never_believed():
    model = eqlctl.Model.from_equations({"T": "(20 - T)/200 + 0.002*P"}, inputs={"P": (0, 200)}, dt=1)
    policy = MPC(model, target={"T": 60})
    closed_loop(policy, model.derivative, [60], 50)
    for _ in range(300):
        assert policy([-127]) == pytest.approx(100, abs=5) and policy.last.status == "bad_observation"
    policy = MPC(pendulum_model(), target={"theta": 0})
    assert all(abs(policy([-9999 * (15 < step < 40), 0])) < 1e-3 for step in range(50)) and policy.last.status == "ok"


def test_far_start_of_a_hand_written_model_is_believed():
    policy = MPC(eqlctl.Model.from_equations({"p": "2000*q"}, inputs={"q": (-5, 5)}, dt=0.1), target={"p": 0})
    state, rng = 20_000.0, np.random.default_rng(0)
    for _ in range(100):
        state += 200 * float(policy([rng.normal(state, 20)])[0])
    assert abs(state) < 100


@pytest.mark.parametrize("load", [0.05, 0.3])
def test_load_that_appears_at_rest_is_no_mismatch(load):
    policy = MPC(eqlctl.Model.from_equations({"x": "v", "v": "u"}, inputs={"u": (-5, 5)}, dt=0.02), target={"x": 0})
    state, rng = np.zeros(2), np.random.default_rng(0)
    for step in range(500):
        force = policy(rng.normal(state, 0.001)) - 5 * load * (step > 50)
        state = rk4(lambda state, inputs: (state[1], inputs[0]), state, force, 0.02)
        assert policy.last.status != "mismatch"


def heated(frozen_from, resolution, noise):
    """The highest true temperature, and the status, when the controller stops at a mismatch or after 600 s."""
    heater = eqlctl.Model.from_equations({"T": "0.015*duty - 0.009*(T - 22)"}, inputs={"duty": (0, 100)}, dt=1)
    policy, rng, path = MPC(heater, target={"T": 75.3}, limits={"T": (20, 80)}), np.random.default_rng(0), [[22.0]]
    for step in range(600):
        if step <= frozen_from:
            reading = np.round(rng.normal(path[-1], noise) / resolution) * resolution
        path.append(heater.step(path[-1], 0.9 * policy(reading)))
        if policy.last.status == "mismatch":
            break
    return np.max(path), policy.last.status


@pytest.mark.parametrize("frozen_from", [50, 70, 90])
def test_thermometer_that_freezes_while_settling_is_reported(frozen_from):
    hottest, status = heated(frozen_from, 1 / 16, 0.05)
    assert status == "mismatch" and hottest < 80


@pytest.mark.parametrize(("resolution", "noise"), [(1e-9, 0), (1 / 16, 0), (1 / 16, 0.05), (1, 0), (1, 0.1)])
def test_coarse_thermometer_is_no_fault(resolution, noise):
    assert heated(np.inf, resolution, noise)[1] == "ok"
