import pickle

import compiled
import hidden
import numpy as np
import pytest
import torch
from plants import random_levels, simulate
from systems import rk4

import eqlctl
from eqlctl import EqlctlError

FULL = 1.9  # the level at which the tank overflows


def pendulum_rate(state, inputs):
    angle, speed, current = state
    return speed, 4 * current - 9.81 * np.sin(angle) - 0.3 * speed, 10 * (inputs[0] - current)


def pendulum_trial(seed, gain=4):
    """Only the angle and its speed are logged."""
    truth = eqlctl.Model.from_equations(
        {"a": "w", "w": f"{gain}*i - 9.81*sin(a) - 0.3*w", "i": "10*u - 10*i"},
        inputs={"u": (-2, 2)},
        dt=0.02,
        angles=["a"],
    )
    trial = simulate(truth, [0, 0, 0], random_levels(truth, np.random.default_rng(seed), hold=0.6), 10)
    return eqlctl.Trial(trial.time, trial.states[:, :2], trial.inputs, truth.signals.replace(states=("a", "w")))


def tank_trial(seed, brim=FULL, sensor=np.inf, noise=0.0):
    rng, levels = np.random.default_rng(seed), [np.ones(1)]
    inputs = np.repeat(rng.uniform(0.1, 2, (50, 1)), 12, axis=0)
    for inflow in inputs:
        levels.append(rk4(lambda h, u: 2 * u - 1.8 * h, levels[-1], inflow, 0.1).clip(max=brim))
    signals = eqlctl.Signals(states=("h",), inputs=("u",), input_bounds=((0.1, 2),))
    return eqlctl.Trial(0.1 * np.arange(601), rng.normal(np.minimum(levels, sensor), noise), inputs, signals)


@pytest.fixture(scope="module")
def lagging():
    return eqlctl.identify([pendulum_trial(0), pendulum_trial(1)], hidden=2)


@pytest.fixture(scope="module")
def tank():
    return eqlctl.identify(tank_trial(0))


def test_motors_current_is_found_and_no_second_state(lagging):
    assert lagging.states == ("a", "w", "z1") and lagging.hidden == ("z1",)
    by = lagging.parameters
    assert by["w__sin_a"] == pytest.approx(-9.81, rel=1e-4) and by["z1__z1"] == pytest.approx(-10, rel=1e-4)
    assert lagging.derivative([0, 0, 0], [1])[2] * by["w__z1"] == pytest.approx(40, rel=1e-4)
    assert lagging.record.verdict == "approximate" and "Added 1 of the 2" in str(lagging)


def test_simulate_and_score_work_from_the_measured_states(lagging):
    fresh = pendulum_trial(2)
    path = lagging.simulate(fresh.states[0], fresh.inputs[:150])
    np.testing.assert_allclose(path[:, :2], fresh.states[:151], atol=1e-3)
    score = lagging.score(fresh)
    assert list(score.errors) == ["a", "w"] and score.error < 1e-4


def test_saved_and_refitted(lagging, tmp_path):
    lagging.save(tmp_path / "model.json")
    loaded = eqlctl.load(tmp_path / "model.json")
    assert loaded.hidden == ("z1",) and loaded.equations == lagging.equations
    weaker = loaded.refit(pendulum_trial(3, gain=3))
    assert weaker.parameters["w__z1"] == pytest.approx(0.75 * lagging.parameters["w__z1"], rel=1e-3)


@pytest.mark.parametrize("kind", ["Python", "C"])
def test_controller_swings_up_from_the_measured_states(lagging, kind, tmp_path):
    policy = pickle.loads(pickle.dumps(eqlctl.MPC(lagging, target={"a": np.pi})))
    if kind == "C":
        if not compiled.COMPILER:
            pytest.skip("no C compiler")
        eqlctl.export_c(policy, tmp_path)
        policy = compiled.CompiledPolicy(lagging, compiled.build(tmp_path))
    state, statuses = np.zeros(3), set()
    for _ in range(400):
        state = rk4(pendulum_rate, state, policy(state[:2]).astype(float), 0.02)
        statuses.add(policy.last.status)
    assert np.cos(state[0]) < -0.9999 and "mismatch" not in statuses


def test_model_env_shows_only_the_measured_states(lagging):
    env, fresh = eqlctl.ModelEnv(lagging), pendulum_trial(2)
    env.reset(options={"state": [0, 0]})
    seen = [env.step(np.float32(each))[0] for each in fresh.inputs[:20]]
    np.testing.assert_allclose(seen, fresh.states[1:21], atol=1e-3)


@pytest.mark.slow
def test_notes_suggest_a_hidden_state_only_where_the_past_matters():
    assert "past of u" in str(eqlctl.identify(hidden.logs("motor", 0.01, 0)[:2], method="lstm"))
    rng = np.random.default_rng(0)
    wavy = eqlctl.Model.from_equations({"x": "3*u - 2*x + sin(9*x**2)"}, inputs={"u": (-2, 2)}, dt=0.02)
    model = eqlctl.identify(simulate(wavy, [0], random_levels(wavy, rng), 20), method="lstm")
    assert model.record.verdict == "approximate" and "hidden" not in str(model)


@pytest.mark.slow
@pytest.mark.parametrize("plant", ["slow encoder", "two tanks", "thermometer"])
def test_sensor_lag_and_unmeasured_tank(plant):
    *trials, fresh = hidden.logs(plant, 0.0, 0)
    model = eqlctl.identify(trials, hidden=1)
    assert model.hidden and model.score(fresh).error < 1e-3


def test_overflow_is_a_bound_in_every_export(tank, tmp_path, cli):
    assert tank.bounds == {"h": (-np.inf, FULL)} and "h never goes above 1.9" in str(tank) and r"\le" in tank.to_latex()
    eqlctl.testing.assert_equations(tank, {"h": "2*u - 1.8*h"})
    fresh = tank_trial(1)
    np.testing.assert_allclose(tank.simulate([1], fresh.inputs), fresh.states, atol=2e-3)

    tank.save(tmp_path / "tank.json")
    assert tank.to_torch().step(torch.tensor([1.89]), torch.tensor([2.0])).item() == pytest.approx(FULL)
    for library, array in (("numpy", np.array), ("torch", torch.tensor)):
        cli("export", tmp_path / "tank.json", "--to", library, "--out", tmp_path / "tank.py")
        exec((tmp_path / "tank.py").read_text(), module := {})
        step = module["step"] if library == "numpy" else module["Dynamics"]().step
        assert step(array([1.89]), array([2.0])).item() == pytest.approx(FULL)
    eqlctl.export_c(tank, tmp_path)
    assert "1.9" in (tmp_path / "eqlctl.c").read_text().split("eqlctl_highest[] =")[1][:20]


def test_plans_and_refits_keep_a_bound(tank):
    policy = eqlctl.MPC(tank, target={"h": 2.1})
    policy([1.8])
    assert policy.last.plan.max() == pytest.approx(FULL)
    assert tank.refit(tank_trial(2)).bounds == tank.bounds


def test_refit_moves_a_bound_or_drops_it(tank):
    assert tank.refit(tank_trial(2, brim=1.5)).bounds == {"h": (-np.inf, 1.5)}
    assert tank.refit(tank_trial(2, brim=1.5, noise=0.005)).bounds["h"][1] == pytest.approx(1.5, abs=0.003)
    assert not tank.refit(tank_trial(2, brim=np.inf)).bounds
    assert eqlctl.testing.differences(tank.with_parameters(h__highest=3), tank) == [
        "the highest h differs: found 3, expected 1.9"
    ]


def test_clipped_sensor_is_no_bound():
    assert not eqlctl.identify(tank_trial(0, brim=np.inf, sensor=FULL)).bounds


@pytest.mark.slow
def test_bound_is_fitted_under_noise():
    model = eqlctl.identify(tank_trial(0, noise=0.005))
    assert model.bounds["h"][1] == pytest.approx(FULL, abs=0.003)
    eqlctl.testing.assert_equations(model, {"h": "2*u - 1.8*h"}, rtol=0.02)


@pytest.mark.parametrize("options", [{"hidden": -1}, {"hidden": 99}, {"hidden": 1, "method": "network"}])
def test_bad_count_is_refused(options):
    with pytest.raises(EqlctlError, match="hidden must be"):
        eqlctl.identify(tank_trial(0), **options)
