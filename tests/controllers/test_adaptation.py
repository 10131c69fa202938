import pickle
from dataclasses import replace

import numpy as np
import pytest

import eqlctl
from eqlctl import MPC, EqlctlError

RATE = "gain*u - 9.81*sin(a) - damping*w"


def pendulum(gain=4.5, rate=RATE, **others):
    parameters = {"gain": gain, "damping": 0.3, **others}
    return eqlctl.Model.from_equations(
        {"a": "w", "w": rate}, inputs={"u": (-3, 3)}, dt=0.02, angles=["a"], parameters=parameters
    )


def course(time):
    return 0.5 * np.sin(1.3 * time) + 0.3 * np.sin(2.1 * time)


def drive(policy, plant, seconds, state=(0, 0), start=0.0, noise=0.0, wild=()):
    """The last state, and the distance from the course at each step."""
    rng, state, misses = np.random.default_rng(0), np.array(state, dtype=float), []
    for step in range(round(seconds / plant.dt)):
        misses.append(state[0] - course(start + step * plant.dt))
        state = plant.step(state, policy(rng.normal(state, noise) + np.array([1.0, 30.0]) * (step in wild)))
    return state, np.array(misses)


def rms(values):
    return np.sqrt(np.mean(values**2))


def test_a_weaker_motor_is_tracked():
    policy, weak = MPC(pendulum(), target={"a": course}, adapt=True), pendulum(3.0)
    state, _ = drive(policy, pendulum(), 3)
    adapted = drive(policy, weak, 6, state, 3)[1][150:]
    informed = drive(MPC(weak, target={"a": course}), weak, 9)[1][300:]
    assert rms(adapted) < 1.5 * rms(informed)
    assert policy.model.parameters["gain"] == pytest.approx(3.0, rel=0.05)


@pytest.mark.parametrize("angle", [0.0, 0.6])
def test_nothing_drifts_at_rest(angle):
    policy = MPC(pendulum(), target={"a": angle}, adapt=True)
    drive(policy, pendulum(), 30, (angle, 0), noise=0.01)
    assert policy.model.parameters == pytest.approx(pendulum().parameters, rel=0.01)


def test_wild_readings_do_not_mislead():
    policy = MPC(pendulum(), target={"a": course}, adapt=True)
    drive(policy, pendulum(), 6, noise=0.005, wild=(100, 170, 171, 290))
    assert policy.model.parameters == pytest.approx(pendulum().parameters, rel=0.03)


def test_a_denominator_keeps_clear_of_zero():
    rate = f"({RATE})/(1 - dip*cos(a))"
    policy = MPC(pendulum(rate=rate, dip=0.5), target={"a": course}, adapt=["dip"])
    drive(policy, pendulum(rate=rate, dip=0.95), 6)
    assert 0.6 < policy.model.parameters["dip"] <= 1 - 0.5 / 4
    assert policy.model.parameters["gain"] == 4.5


@pytest.mark.parametrize("gain", [0.0, -4.5])
@pytest.mark.parametrize("target", [course, 0.5])
def test_a_dead_or_reversed_motor_stays_a_fault(gain, target):
    policy, plant, statuses = MPC(pendulum(), target={"a": target}, adapt=True), pendulum(gain), []
    state, _ = drive(policy, pendulum(), 3)
    for _ in range(600):
        state = plant.step(state, policy(state))
        statuses.append(policy.last.status)
    assert "mismatch" in statuses[:50]
    assert set(statuses[300:]) == {"mismatch"}


def test_a_frozen_sensor_teaches_nothing():
    policy, plant, rng = MPC(pendulum(), target={"a": course}, adapt=True), pendulum(), np.random.default_rng(0)
    state, _ = drive(policy, plant, 3, noise=0.002)
    stuck = state[0]
    for _ in range(100):
        state = plant.step(state, policy([stuck, rng.normal(state[1], 0.002)]))
    assert policy.last.status == "mismatch"
    assert policy.model.parameters == pytest.approx(plant.parameters, rel=0.03)


@pytest.mark.parametrize("delays", [(0.0401, 0.0399), (0.0399, 0.0401)])
def test_the_estimate_carries_over_to_another_delay(delays):
    first, second = (replace(pendulum(), delay=delay) for delay in delays)
    policy, state, sent = MPC(first, target={"a": course}, observes=["a"]), np.zeros(2), [np.zeros(1)] * 2
    for step in range(105):
        if step == 100:
            policy.model = second
        sent.append(policy(state[:1]))
        state = first.step(state, sent[-3])
    assert np.abs(np.diff(np.ravel(sent[-8:]))).max() < 0.1


def test_the_tracked_model_is_saved_and_outlasts_a_reset(tmp_path):
    policy = MPC(pendulum(), target={"a": course}, adapt=True)
    drive(policy, pendulum(3.0), 4)
    policy.model.save(tmp_path / "now.json")
    policy.reset()
    assert eqlctl.load(tmp_path / "now.json").parameters == policy.model.parameters
    assert policy.model.parameters["gain"] < 3.5


@pytest.mark.parametrize("adapt", [False, True])
@pytest.mark.parametrize("rate", [RATE, f"{RATE} - 0.1*w**3"])
def test_another_model_is_taken_over_while_running(adapt, rate):
    policy, new = MPC(pendulum(), target={"a": course}, adapt=adapt), pendulum(3.0, rate)
    state, _ = drive(policy, pendulum(), 2)
    policy.model = new
    assert policy.model.parameters == new.parameters
    assert np.abs(drive(policy, new, 3, state, 2)[1]).max() < 0.03


def test_a_model_of_other_signals_is_refused_and_the_old_one_kept():
    policy = MPC(pendulum(), target={"a": 0.2}, adapt=True)
    with pytest.raises(EqlctlError, match="same states"):
        policy.model = eqlctl.Model.from_equations({"x": "u - x"}, inputs={"u": (-1, 1)}, dt=0.02)
    assert drive(policy, pendulum(), 3)[0][0] == pytest.approx(0.2, abs=0.01)


def test_the_estimate_survives_pickling():
    policy = MPC(pendulum(), target={"a": 1.0}, adapt=True)
    drive(policy, pendulum(3.0), 1)
    copy = pickle.loads(pickle.dumps(policy))
    assert copy([0.5, 0.0]) == pytest.approx(policy([0.5, 0.0]))
    assert copy.model.parameters == policy.model.parameters


def test_mistakes_are_refused(tmp_path):
    with pytest.raises(EqlctlError, match="parameter in adapt"):
        MPC(pendulum(), target={"a": 0}, adapt=["mass"])
    with pytest.raises(EqlctlError, match="list of names"):
        MPC(pendulum(), target={"a": 0}, adapt=3)
    with pytest.raises(EqlctlError, match="adapt"):
        eqlctl.export_c(MPC(pendulum(), target={"a": 0}, adapt=True), tmp_path)


def test_whole_exponent_keeps_its_negative_base():
    values = {"k": 1, "n": 3}
    model = eqlctl.Model.from_equations({"x": "u - k*x**n"}, inputs={"u": (-10, 10)}, dt=0.02, parameters=values)
    assert model.casadi_over(["k", "n"])(-2, 0, [1, 3]) == 8
    policy, state = MPC(model, target={"x": -2}, adapt=True), np.zeros(1)
    for _ in range(100):
        state = model.step(state, policy(state))
    assert state == pytest.approx(-2, abs=0.01) and policy.last.status == "ok"
