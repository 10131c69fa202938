"""The lab rig, and machines like it that observe positions alone."""

import compiled
import gymnasium as gym
import measures
import numpy as np
import pytest
import rigs
import safe_trials
from scipy.integrate import solve_ivp
from systems import OdeEnv

import eqlctl


def driven(voltage, steps, **arguments):
    env = gym.make(rigs.LAB, start_noise=0, **arguments)
    env.reset(seed=0)
    results = [env.step(np.float32([voltage])) for _ in range(steps)]
    return env, np.array([each[0] for each in results]), np.array([each[-1]["state"] for each in results])


@pytest.mark.parametrize("arguments", [{}, {"motor_lag": 0.03, "back_emf": 4, "dry_friction": 0}])
def test_it_follows_its_equations_one_step_late(arguments):
    env, _, states = driven(5.0, 31, **arguments)
    truth = measures.true_model(env)
    assert np.abs(states[0] - [0, np.pi, 0, 0]).max() < 1e-12
    start = [0, np.pi, 1e-9, 0, 0.6 * (not arguments)]  # the force that first moves the cart
    lead = -0.01 * np.log(1 - start[-1] / (1.72 * 4.7))
    expected = solve_ivp(lambda _, x: truth.derivative(x, [5.0]), (lead, 0.3), start, rtol=1e-9, atol=1e-11).y[:4, -1]
    np.testing.assert_allclose(states[-1], expected, atol=2e-3)


def test_dead_zone_and_dry_friction_hold_the_cart():
    assert np.abs(driven(0.29, 50, dry_friction=0)[2][:, 0]).max() < 1e-12
    assert np.abs(driven(0.6, 50)[2][:, 0]).max() < 23e-6 < 1e-3 < np.abs(driven(0.8, 50)[2][:, 0]).max()


def test_it_observes_whole_counts_of_two_encoders():
    _, seen, states = driven(3.0, 40)
    counts = seen / [23e-6, 2 * np.pi / 4096]
    np.testing.assert_allclose(counts, counts.round(), atol=1e-6)
    assert np.abs(seen[:, 0] - states[:, 0]).max() <= 11.5e-6


@pytest.mark.parametrize("kind", ["Python", "C"])
def test_positions_alone_need_no_declaration_after_collect(kind, tmp_path):
    env = OdeEnv(sense=lambda s: [np.cos(s[0]), np.sin(s[0])], start=(0, 0))
    eqlctl.save_trials(eqlctl.collect(env, order=2, observes=["cos(a)", "sin(a)"]), tmp_path / "trials.npz")
    eqlctl.identify(eqlctl.load_trials(tmp_path / "trials.npz")).save(tmp_path / "model.json")
    model = eqlctl.load(tmp_path / "model.json")
    eqlctl.testing.assert_equations(model, {"a": "a_dot", "a_dot": "2*u - 9.81*sin(a) - 0.1*a_dot"})
    assert eqlctl.collect(eqlctl.ModelEnv(model), seconds=1)[0].signals.states == ("a", "a_dot")

    policy = eqlctl.MPC(model, target={"a": np.pi})
    if kind == "C":
        if not compiled.COMPILER:
            pytest.skip("no C compiler")
        eqlctl.export_c(policy, tmp_path, start={"a": 0, "a_dot": 0})
        policy = compiled.CompiledPolicy(model, compiled.build(tmp_path))
    env.spread = 0.05
    observation, _ = env.reset(seed=0)
    for _ in range(400):
        observation = env.step(policy(observation))[0]
    assert observation[0] < -0.999


@pytest.mark.slow
@pytest.mark.parametrize("rig", ["standard", "varied"])
def test_swingup_command_needs_no_setting(rig):
    found = safe_trials.lab(rig, seed=0)
    assert found["swing-up"] and found["share of the rail"] < 11 / 12, found["output"]
