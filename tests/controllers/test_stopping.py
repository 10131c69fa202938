"""A controller stops when control is lost, and only then; in Python and in C."""

import os
import pickle
import signal
import subprocess
import threading
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import compiled
import failing
import gymnasium as gym
import measures
import numpy as np
import pytest
from systems import OdeEnv, closed_loop, pendulum, pendulum_model, rk4

import eqlctl
from eqlctl import MPC, EqlctlError
from eqlctl.arrays import wrap
from eqlctl.controllers.episode import run_episode
from eqlctl.interrupts import interruptible

CART = eqlctl.Model.from_equations({"x": "v", "v": "5*u - v"}, inputs={"u": (-1, 1)}, dt=0.02)
HEATER = eqlctl.Model.from_equations({"T": "0.02*(20 - T) + 4*u"}, inputs={"u": (0, 1)}, dt=1)
HOIST = eqlctl.Model.from_equations({"x": "v", "v": "25*u - 9.81 - v"}, inputs={"u": (0, 1)}, dt=0.02)
SERVO = eqlctl.Model.from_equations({"q": "w", "w": "100*(goal - q) - 17*w"}, inputs={"goal": (-3, 3)}, dt=0.01)
RAIL = {"x": (-0.5, 0.5)}
COUNT = 0.0005
needs_c = pytest.mark.skipif(not compiled.COMPILER, reason="no C compiler")


class Run(NamedTuple):
    path: np.ndarray
    actions: np.ndarray
    statuses: list
    stop: int | None


@pytest.fixture(params=["Python", pytest.param("C", marks=[needs_c, pytest.mark.slow])])
def build(request, tmp_path):
    def made(model, start, **options):
        policy = MPC(model, **options)
        if request.param == "Python":
            return policy
        eqlctl.export_c(policy, tmp_path, start=dict(zip(model.states, start)))
        return compiled.CompiledPolicy(model, compiled.build(tmp_path))

    return made


def aim(policy, value):
    if isinstance(policy, MPC):
        policy.target = dict.fromkeys(policy.target, value)
    else:
        assert policy.set_target([value]) == "ok"


def run(policy, start, steps, sense=lambda step, state: state, move=None, targets=None):
    """`move(step, state, action)` gives the next state; by default the model's."""
    path, actions, statuses, stopped = [np.array(start, dtype=float)], [], [], []
    for step in range(steps):
        if step in (targets or {}):
            aim(policy, targets[step])
        actions.append(policy(sense(step, path[-1])).astype(float))
        statuses.append(policy.last.status)
        stopped.append(policy.last.stopped)
        path.append(move(step, path[-1], actions[-1]) if move else policy.model.step(path[-1], actions[-1]))
    stop = stopped.index(True) if any(stopped) else None
    assert stop is None or (all(stopped[stop:]) and set(statuses[stop:]) <= {"mismatch", "diverged"})
    return Run(np.array(path)[:, 0], np.array(actions)[:, 0], statuses, stop)


def encoder(dies=np.inf, count=COUNT, then=None):
    last = []

    def sense(step, state):
        if step < dies:
            last[:] = [np.round(state[0] / count) * count]
        return last if step < dies or then is None else [then]

    return sense


def never_ok_again(found):
    return "ok" not in found.statuses[found.statuses.index("mismatch") :]


@pytest.mark.parametrize(("dies", "target"), [(150, 0.102), (210, -0.3), (210, 0.45)], ids=["rest", "moving", "near"])
def test_dead_encoder_stops_the_cart_within_its_limits(build, dies, target):
    policy = build(CART, [0, 0], target={"x": 0.1}, limits=RAIL, observes=["x"])
    found = run(policy, [0, 0], 900, encoder(dies), targets={200: target})
    assert found.stop > dies and np.abs(found.path).max() < 0.5 and never_ok_again(found)
    assert not found.actions[found.stop :].any()


@pytest.mark.parametrize("then", [np.nan, 0.0, -9999.0])
def test_encoder_that_gives_something_else_stops_it_too(then):
    policy = MPC(CART, target={"x": 0.3}, limits=RAIL, observes=["x"])
    found = run(policy, [0, 0], 500, encoder(150, then=then))
    assert found.stop > 150 and np.abs(found.path).max() < 0.5


def test_stop_lasts_until_a_reset_and_survives_a_copy_and_a_new_model():
    policy = MPC(CART, target={"x": 0.3}, limits=RAIL)
    assert run(policy, [0, 0], 50, move=lambda _, x, u: CART.step(x, -u)).stop
    policy = pickle.loads(pickle.dumps(policy))
    policy.model = CART.with_parameters(v__u=4.0)
    assert run(policy, [0, 0], 100, targets={5: 0.1}).stop == 0
    policy.reset()
    found = run(policy, [0, 0], 200)
    assert set(found.statuses) == {"ok"} and found.path[-1] == pytest.approx(0.1, abs=1e-3)


@pytest.mark.parametrize("noise", [0, 0.1])
def test_stuck_thermometer_stops_the_heater_below_its_limit(build, noise):
    policy = build(HEATER, [20], target={"T": 60}, limits={"T": (None, 80)})
    rng, readings = np.random.default_rng(0), [0]

    def sense(step, state):
        readings.append(55.0 if readings[-1] == 55 or state[0] >= 55 else rng.normal(state[0], noise))
        return readings[-1:]

    found = run(policy, [20], 900, sense)
    assert found.stop and found.path.max() < 80 and never_ok_again(found) and found.actions[-1] == 0


@pytest.mark.parametrize("target", [0.05, 0.3])
def test_reversed_motor_is_stopped_within_a_few_steps(build, target):
    policy = build(CART, [0, 0], target={"x": target}, limits=RAIL)
    found = run(policy, [0, 0], 300, move=lambda _, x, u: CART.step(x, -u))
    assert found.stop <= 8 and np.abs(found.path).max() < 0.5


def test_dead_speed_sensor_is_done_without():
    policy = MPC(CART, target={"x": 0.0}, limits=RAIL)
    found = run(policy, [0, 0], 400, lambda _, state: [state[0], 0.0], targets={50: 0.3})
    assert found.stop is None and found.path[-1] == pytest.approx(0.3, abs=0.01) and never_ok_again(found)


def test_runaway_is_stopped():
    model = eqlctl.Model.from_equations({"x": "x + u"}, inputs={"u": (-1, 1)}, dt=0.05)
    assert run(MPC(model, target={"x": 0}), [1.5], 150).stop


def sticking(friction, dead_zone=0.0, play=0.0):
    driven = [0.0]

    def move(step, state, action):
        driven[0] = np.clip(driven[0], action[0] - play, action[0] + play)
        force = driven[0] - np.clip(driven[0], -dead_zone, dead_zone)
        speed = state[1] + 0.02 * (5 * force - state[1])
        speed -= np.clip(speed, -0.1 * friction, 0.1 * friction)
        return np.array([state[0] + 0.02 * speed, speed])

    return move


@pytest.mark.parametrize("flaws", [(0.1,), (0.3,), (0.0, 0.2), (0.1, 0.05, 0.1)], ids=str)
def test_joint_that_sticks_is_not_stopped(build, flaws):
    policy = build(CART, [0, 0], target={"x": 0.002}, limits=RAIL, observes=["x"])
    found = run(policy, [0, 0], 1200, encoder(), sticking(*flaws), {300: 0.4, 600: 0.404, 900: -0.2})
    assert found.stop is None and np.abs(found.path).max() < 0.5 and found.path[-1] == pytest.approx(-0.2, abs=0.05)


@pytest.mark.parametrize("onset", [0, 10, 150])
def test_load_is_learned_and_ok_returns(build, onset):
    policy = build(CART, [0, 0], target={"x": 0.3}, limits=RAIL)
    found = run(policy, [0, 0], 450, move=lambda step, x, u: CART.step(x, u - 0.15 * (step >= onset)))
    assert set(found.statuses[onset + 150 :]) == {"ok"} and found.path[-1] == pytest.approx(0.3, abs=0.005)


def test_payload_that_doubles_is_carried_on(build):
    policy = build(HOIST, [0, 0], target={"x": 0}, limits={"x": (-2, 2)})
    heavy = HOIST.with_parameters(v__u=12.5)
    found = run(policy, [0, 0], 600, move=lambda step, x, u: (heavy if step > 100 else HOIST).step(x, u))
    assert found.stop is None and set(found.statuses[300:]) == {"ok"} and abs(found.path[-1]) < 0.02


@pytest.mark.parametrize("seed", range(5))
def test_noise_that_the_model_never_saw_is_no_mismatch(model, seed):
    env = gym.make(measures.STANDARD, sensor_noise=0.03)
    episode = measures.swing_up(env, measures.default_policy(model, env), seed, 20, start=[0, 0.05, 0, 0])
    assert "mismatch" not in episode.statuses


def test_stopped_hoist_holds_its_load(build):
    policy = build(HOIST, [0, 0], target={"x": 0.2}, limits=RAIL, observes=["x"])
    heavier = HOIST.with_parameters(v__u=23.0)
    found = run(policy, [0, 0], 700, encoder(500, then=np.nan), lambda _, x, u: heavier.step(x, u))
    assert found.stop and found.actions[-1] == pytest.approx(9.81 / 23, rel=0.01) and np.abs(found.path).max() < 0.5


@pytest.mark.parametrize(
    ("options", "sent"),
    [({"on_fault": "neutral"}, 0), ({"on_fault": {"u": 0.3}}, 0.3), ({"neutral": {"u": 0.25}}, 0.25)],
    ids=str,
)
def test_user_chooses_what_a_stopped_controller_sends(options, sent):
    found = run(MPC(HOIST, target={"x": 0}, observes=["x"], **options), [0, 0], 150, encoder(20, then=np.nan))
    assert found.stop and found.actions[-1] == pytest.approx(sent)


def test_heater_is_held_on_request():
    found = run(MPC(HEATER, target={"T": 60}, on_fault="hold"), [60], 500, encoder(20, then=np.nan))
    assert found.stop and found.actions[-1] == pytest.approx(0.2, abs=1e-3)


def test_set_point_stays_at_the_last_trusted_position(build):
    policy = build(SERVO, [1.2, 0], target={"q": 1.4}, limits={"q": (0.8, 1.6)}, observes=["q"], neutral={"goal": "q"})
    found = run(policy, [1.2, 0], 300, encoder(150, then=np.nan))
    assert found.stop and set(found.actions[found.stop :].round(2)) == {1.4} and found.path.min() > 1.19


def test_blind_controller_sends_the_declared_neutral():
    assert MPC(HEATER, target={"T": 60}, neutral={"u": 0.2})([np.nan]) == pytest.approx(0.2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"on_fault": "brake"}, "on_fault must be"),
        ({"on_fault": {"u": 2}}, "from -1 to 1"),
        ({"on_fault": {"w": 0}}, "unknown input in on_fault"),
        ({"neutral": 0.2}, "neutral must map"),
        ({"neutral": {"w": 0}}, "unknown input in neutral"),
        ({"neutral": {"u": "y"}}, "unknown state in neutral"),
        ({"neutral": {"u": np.nan}}, "must be a number"),
        ({"neutral": {"u": 3}}, "outside"),
    ],
    ids=str,
)
def test_bad_setting_is_named(options, message):
    with pytest.raises(EqlctlError, match=message):
        MPC(CART, target={"x": 0}, **options)


@needs_c
@pytest.mark.parametrize("fault", ["none", "wild", "frozen", "reversed"])
@pytest.mark.parametrize("plant", ["cart", pytest.param("pendulum", marks=pytest.mark.slow)])
def test_python_and_c_give_the_same_actions_and_statuses(plant, fault, tmp_path):
    if plant == "cart":
        policy, start = MPC(CART, target={"x": 0.45}, limits=RAIL, observes=["x"], delay=0.02), [0.0, 0.0]
    else:
        policy, start = MPC(pendulum_model(bound=6.0), target={"theta": np.pi}), [2.0, 0.0]
    model, rng, state, sent = policy.model, np.random.default_rng(0), np.array(start), [np.zeros(1)]
    eqlctl.export_c(policy, tmp_path, start=dict(zip(model.states, start)))
    twin = compiled.CompiledPolicy(model, compiled.build(tmp_path))
    for step in range(250):
        if step == 120:
            value = policy.target[model.states[0]] - 0.2
            aim(policy, value)
            aim(twin, value)
        active = fault if step > 125 else "none"
        if active != "frozen":
            reading = rng.normal(state, 1e-3 * (step > 0))[: 1 if plant == "cart" else 2]
        given = reading + 50 * (active == "wild" and step == 130)
        sent.append(policy(given))
        np.testing.assert_allclose(twin(given), sent[-1], atol=1e-5)
        assert (twin.last.status, twin.last.stopped) == (policy.last.status, policy.last.stopped)
        state = model.step(state, sent[-2 if plant == "cart" else -1] * (-1 if active == "reversed" else 1))
    assert policy.last.stopped == (fault in ("frozen", "reversed"))


@needs_c
def test_c_holds_a_pole_that_is_already_up(tmp_path):
    eqlctl.export_c(MPC(pendulum_model(), target={"theta": np.pi}), tmp_path, start={"theta": 0.0})
    policy = compiled.CompiledPolicy(pendulum_model(), compiled.build(tmp_path))
    for lean in (0.1, -0.1, 0.1 - 2 * np.pi):
        policy.reset()
        leans = wrap(closed_loop(policy, pendulum, [np.pi + lean, 0], 3)[:, 0] - np.pi)
        assert np.abs(leans).max() < 0.101 and abs(leans[-1]) < 1e-3
    policy.reset()
    assert abs(wrap(closed_loop(policy, pendulum, [0, 0], 10)[-1, 0] - np.pi)) < 0.01


@needs_c
@pytest.mark.parametrize("flag", ["-ffast-math", "-Ofast", "-ffinite-math-only"])
def test_c_does_not_compile_without_nan(flag, tmp_path):
    eqlctl.export_c(MPC(CART, target={"x": 0}), tmp_path, start={"x": 0})
    done = subprocess.run([compiled.COMPILER, flag, "-E", "eqlctl.c"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode and "rely on NaN" in done.stderr


@pytest.mark.slow
def test_quadrotor_crosses_its_room_without_tilting_far_and_hovers_once_stopped():
    env = gym.make("eqlctl/Quadrotor-v0")
    model, target = measures.true_model(env), {"x": 2.5, "y": 2.5, "z": 2.0}

    def tilt(policy):
        episode = run_episode(env, policy, steps=600, seed=0, options={"state": [-2.5, -2.5, -2, 1] + [0] * 9})
        assert episode.holds(target, 0.05, seconds=0.5)
        return np.degrees(np.arccos(1 - 2 * (episode.states[:, 4:6] ** 2).sum(axis=1))).max()

    policy = MPC(model, target=target, limits=env.unwrapped.limits)
    assert 30 < tilt(policy) <= 45
    assert tilt(MPC(model, target=target, limits=env.unwrapped.limits | {"tilt": (None, None)})) > 45
    actions = [policy(np.full(13, np.nan)) for _ in range(600)]
    assert policy.last.stopped and actions[-1] == pytest.approx([9.81 / 4] * 4, rel=0.01)


def test_far_target_of_an_inexact_nonlinear_model_is_refused():
    def rate(state, inputs):
        return [-state[0] + 0.1 * np.exp(state[0]) + inputs[0]]

    env = OdeEnv(rate, (0.5,), (1.0,), spread=0.3)
    trials = eqlctl.collect(env, observes=["T"], seconds=5)
    noisy = [replace(each, states=np.random.default_rng(0).normal(each.states, 1e-3)) for each in trials]
    curved = eqlctl.identify(noisy, known={"T": "a + b*T + c*T**2 + d*u"})
    with pytest.raises(EqlctlError, match="target of 'T', 4, is far outside the data"):
        MPC(curved, target={"T": 4})
    policy = MPC(curved, target={"T": lambda time: 0.5 if time < 100 else 4.0})
    with pytest.raises(EqlctlError, match="far outside"):
        policy.target = {"T": [0.5, 4]}
    assert policy([0.5]) and policy.last.status == "ok"
    with pytest.warns(eqlctl.EqlctlWarning, match="far outside"):
        MPC(eqlctl.identify(noisy, known={"T": "a + b*T + d*u"}), target={"T": 4})


class Rig(OdeEnv):
    """The cart, whose sensor sticks after `sticks` steps and whose episode ends after `ends`."""

    observes = ("x", "v")

    def __init__(self, sticks=np.inf, ends=np.inf):
        super().__init__(CART.derivative, (0, 0), (1.0,), spread=0)
        self.sticks, self.ends, self.sent = sticks, ends, []

    def step(self, action):
        self.sent.append(action[0])
        observation, *_ = super().step(action)
        self.seen = observation if len(self.sent) <= self.sticks else self.seen
        return self.seen.copy(), 0.0, len(self.sent) >= self.ends, False, {}


def test_command_stops_with_the_controller(cli, tmp_path):
    CART.save(tmp_path / "model.json")
    rig = Rig(sticks=5)
    gym.register("Sticking-v0", lambda: rig, disable_env_checker=True)
    try:
        code, printed, _ = cli("control", tmp_path / "model.json", "--env", "Sticking-v0", "--target", "x=0.3")
    finally:
        del gym.registry["Sticking-v0"]
    assert code == 1 and "the controller stopped" in printed and len(rig.sent) < 400 and rig.sent[-1] == 0


def test_env_that_ends_its_own_episode_is_left_neutral():
    rig = Rig(ends=3)
    run_episode(rig, MPC(CART, target={"x": 0.3}), steps=50, seed=0)
    assert len(rig.sent) == 4 and rig.sent[2] > 0 == rig.sent[3]


def test_interrupt_that_a_library_swallows_is_raised_again():
    with pytest.raises(KeyboardInterrupt), interruptible(), suppress(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.mark.skipif(os.name != "posix", reason="a process cannot send itself Ctrl-C")
@pytest.mark.parametrize("seconds", [0.01, 0.03, 0.05, 0.08])
def test_ctrl_c_while_a_controller_builds_stops_the_program(model, seconds):
    timer = threading.Timer(seconds, os.kill, (os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        for _ in range(50):
            MPC(model, target={"x": 0, "theta": 0})


def test_random_shooting_stops_too():
    policy = eqlctl.RandomShooting(CART, cost=lambda v: (v["x"] - 0.3) ** 2, sequences=50)
    found = run(policy, [0, 0], 200, move=lambda _, x, u: rk4(CART.derivative, x, -u, 0.02, 1))
    assert found.stop and found.actions[-1] == 0


PAIR = eqlctl.Model.from_equations(
    {"x": "v", "y": "w", "v": "5*a - v", "w": "5*b - w"}, inputs={"a": (-1, 1), "b": (-1, 1)}, dt=0.02
)


@pytest.mark.parametrize("load", [0.4, 0.6, 0.7])
def test_load_that_the_motor_can_hold_is_no_stop(load):
    policy = MPC(CART, target={"x": 0}, limits=RAIL)
    found = run(policy, [0, 0], 700, move=lambda step, x, u: CART.step(x, u + load * (step > 100)))
    assert found.stop is None and abs(found.path[-1]) < 0.01 and found.statuses[-1] == "ok"


def test_stop_under_a_learned_load_holds_it():
    policy = MPC(CART, target={"x": 0}, limits=RAIL, observes=["x"])
    found = run(policy, [0, 0], 900, encoder(700, then=np.nan), lambda _, x, u: CART.step(x, u + 0.5))
    assert found.stop and found.actions[-1] == pytest.approx(-0.5, abs=0.01) and np.abs(found.path).max() < 0.5


@pytest.mark.parametrize("jitter", [lambda rng: 0.25 * rng.integers(2), lambda rng: rng.normal(0, 0.2)])
def test_thermometer_that_comes_loose_and_jitters_on_is_stopped_for(jitter):
    rng = np.random.default_rng(0)
    policy = MPC(HEATER, target={"T": 60}, limits={"T": (None, 80)})
    found = run(policy, [20], 900, lambda _, state: [min(state[0], 55) + jitter(rng)])
    assert found.stop and found.path.max() < 80 and never_ok_again(found)


def test_hot_day_does_not_stop_a_thermostat():
    room = eqlctl.Model.from_equations({"T": "0.02*(10 - T) + u"}, inputs={"u": (0, 1)}, dt=1)
    policy = MPC(room, target={"T": 21}, limits={"T": (None, 25)})
    found = run(policy, [20], 1500, move=lambda step, x, u: room.step(x, u) + 0.35 * (200 < step < 400))
    assert found.path.max() > 25 and found.stop is None and found.path[-1] == pytest.approx(21, abs=0.1)


@pytest.mark.parametrize("dies", [200, 225, 275])
def test_other_joints_are_brought_to_rest_before_a_stop(dies):
    target = {"x": lambda time: 0.3 * np.sin(2 * time), "y": 0.2}
    policy = MPC(PAIR, target=target, limits=RAIL | {"y": RAIL["x"]}, observes=["x", "y"])
    found = run(policy, np.zeros(4), 600, lambda step, state: [state[0], np.nan if step > dies else state[1]])
    assert found.stop and np.abs(found.path).max() < 0.35


def test_swapped_cables_are_stopped_for():
    policy = MPC(PAIR, target={"x": 0.2, "y": -0.1}, observes=["x", "y"])
    assert run(policy, np.zeros(4), 100, lambda _, state: state[:2], lambda _, x, u: PAIR.step(x, u[::-1])).stop < 25


def test_servo_whose_inner_loop_saturates_is_not_stopped():
    policy = MPC(SERVO, target={"q": 1}, limits={"q": (-2.5, 2.5)}, neutral={"goal": "q"})
    found = run(policy, [0, 0], 300, move=lambda _, x, u: SERVO.step(x, x[0] + np.clip(u - x[0], -0.3, 0.3)))
    assert found.stop is None and found.path[-1] == pytest.approx(1, abs=0.01)


def test_set_point_keeps_its_limits_until_the_first_reading_comes(build):
    policy = build(SERVO, [1.2, 0], target={"q": 1.3}, limits={"q": (0.8, 1.6)}, neutral={"goal": "q"})
    found = run(policy, [1.2, 0], 200, lambda step, state: state + (np.nan if step < 100 else 0))
    assert found.stop is None and found.path.min() > 1.19 and found.statuses[-1] == "ok"


@pytest.mark.parametrize(("kind", "seed"), [("spring", 3), ("hoist", 3), ("pole", 3), ("joint", 5), ("cart", 10)])
def test_joint_that_creeps_under_a_lone_noisy_sensor_is_no_dead_sensor(kind, seed):
    setting = failing.setting_of(kind, seed)
    assert setting.noise and len(setting.observes) == 1
    assert not failing.flawed_run(setting, failing.policy_for(setting, "Python"), "stiction", seed).stopped.any()
