from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import measures
import numpy as np
import pytest
from systems import as_trial, pendulum, pendulum_log, pendulum_model

import eqlctl
from eqlctl import EqlctlError
from eqlctl.testing import assert_equations


def test_parameters_are_named_for_their_place_and_term(model, mechanism):
    assert model.parameters["theta_dot__sin_theta"] == pytest.approx(24.525)
    assert model.parameters["x_dot__denominator__cos_theta_2"] == pytest.approx(-0.173077, rel=1e-5)
    assert mechanism.parameters["M12__cos_theta"] == pytest.approx(0.09, rel=0.01)
    assert {each.name: each.value for each in model.record.constants} == model.parameters


def test_covariance_is_in_the_parameters_order_and_is_saved(mechanism, tmp_path):
    mechanism.save(tmp_path / "model.json")
    loaded = eqlctl.load(tmp_path / "model.json")
    assert list(loaded.parameters.items()) == list(mechanism.parameters.items())
    np.testing.assert_array_equal(loaded.covariance, mechanism.covariance)
    np.testing.assert_allclose(
        np.sqrt(np.diag(loaded.covariance)), [loaded.standard_errors[k] for k in loaded.parameters]
    )
    assert np.linalg.eigvalsh(loaded.covariance).min() > 0 and loaded.covariance[0, 1] != 0


def test_written_numbers_become_parameters_and_structure_does_not():
    model = pendulum_model("u/2 - 9.81*sin(2*theta + 0.3)*omega**2 - omega")
    assert sorted(model.parameters.values()) == [-9.81, 0.3, 0.5] and "u/2" in str(model)
    assert np.isnan(model.covariance).all() and model.covariance.shape == (3, 3)


def test_numbers_that_happen_to_be_equal_stay_apart():
    model = eqlctl.Model.from_equations({"x": "Min(u, 1.5)", "y": "Max(x, 1.5)"}, inputs={"u": (0, 1)}, dt=1)
    assert list(model.parameters.values()) == [1.5, 1.5]


def test_a_parameter_never_takes_a_variables_name():
    model = eqlctl.Model.from_equations({"x": "2*x + 3*x__x", "x__x": "`a b`/4"}, inputs={"a b": (0, 1)}, dt=1)
    assert len(model.parameters) == 3 and all(name.isidentifier() for name in model.parameters)
    np.testing.assert_allclose(model.derivative([1, 10], [1]), [32, 0.25])


def test_setting_a_parameter_makes_a_new_model_that_promises_nothing(mechanism):
    heavier = mechanism.with_parameters(M11__1=2.0, M12__cos_theta=0.1)
    np.testing.assert_allclose(heavier.mass_matrix([0, 0, 0, 0])[:, 0], [2.0, 0.1])
    assert (mechanism.record.verdict, heavier.record.verdict) == ("noise", "approximate")
    assert mechanism.parameters["M11__1"] < 1.4 and "Changed since the fit: M11__1" in str(heavier)


@pytest.mark.parametrize(
    ("values", "message"), [({"g": 1}, "unknown parameter 'g'.*omega__u"), ({"omega__u": np.nan}, "finite")]
)
def test_bad_parameter_is_named(values, message):
    with pytest.raises(EqlctlError, match=message):
        pendulum_model().with_parameters(**values)


@pytest.mark.parametrize("name", ["model-1.json", "mechanism-1.json"])
def test_refit_follows_a_changed_machine(name):
    env, old = (
        gym.make(measures.STANDARD, cart_mass=2.0, pole_length=0.9),
        eqlctl.load(Path(__file__).parent.parent / "fixtures" / name),
    )
    new = old.refit(eqlctl.collect(env, seed=3))
    assert new.parameters.keys() == old.parameters.keys() and new.record.verdict == "exact"
    assert measures.extrapolation_error(new, measures.true_model(env)) < 1e-5


def test_refit_of_written_equations_gives_honest_errors():
    log = pendulum_log(500, seed=2)
    log[:, 1:3] += np.random.default_rng(0).normal(0, 0.01, (500, 2))
    fitted, truth = pendulum_model("5.0*u - 3*sin(theta) - 0.9*omega").refit(as_trial(log)), pendulum_model().parameters
    assert fitted.record.verdict == "noise"
    assert all(abs(fitted.parameters[k] - truth[k]) < 4 * fitted.standard_errors[k] < 0.05 for k in truth)


def test_refit_with_a_term_missing_says_so_and_adds_none():
    fitted = pendulum_model("1.5*u - 9*sin(theta)").refit(as_trial(pendulum_log(500)))
    assert fitted.record.verdict == "approximate"
    assert_equations(fitted, {"omega": "2*u - 9.81*sin(theta)"}, rtol=0.1)


def test_refit_keeps_what_the_data_cannot_see():
    log = pendulum_log(300, rate=lambda state, _: pendulum(state, [0.0])) * [1, 1, 1, 0]
    fitted = pendulum_model("3*u - 9*sin(theta) - 0.2*omega").refit(as_trial(log))
    assert fitted.parameters["omega__u"] == 3 and fitted.standard_errors["omega__u"] > 1e3
    assert fitted.parameters["omega__sin_theta"] == pytest.approx(-9.81, rel=1e-5) and "u never varies" in str(fitted)


def test_refit_does_not_drift_where_two_parameters_do_one_job():
    log = pendulum_log(400, rate=lambda state, _: pendulum(state, [1.0])) * [1, 1, 1, 0] + [0, 0, 0, 1]
    log[:, 1:3] += np.random.default_rng(0).normal(0, 0.005, (400, 2))
    fitted = pendulum_model("1.5*u + 0.3 - 9*sin(theta) - 0.2*omega").refit(as_trial(log)).parameters
    assert (fitted["omega__u"], fitted["omega__1"]) == pytest.approx((1.6, 0.4), abs=0.1)


def test_refit_promises_nothing_if_a_state_should_move_and_does_not():
    trial = as_trial(pendulum_log(300))
    signals = trial.signals.replace(states=("theta", "omega", "z"))
    stuck = eqlctl.Trial(trial.time, np.column_stack([trial.states, 1 + 0 * trial.time]), trial.inputs, signals)
    for rate, verdict in [("2 - 2*z", "exact"), ("u - 2*z", "approximate")]:
        model = eqlctl.Model.from_equations(pendulum_model().equations | {"z": rate}, inputs={"u": (-2, 2)}, dt=0.02)
        fitted = model.refit(stuck)
        assert fitted.record.verdict == verdict and ("z never moves" in str(fitted)) == (verdict != "exact")


def test_refit_keeps_what_was_noted_on_reading():
    trial = replace(as_trial(pendulum_log(300)), notes=("Left out 3 rows.",))
    assert "Left out 3 rows." in pendulum_model().refit(trial).record.notes


def test_stiffer_parameter_gets_its_substeps():
    lag = eqlctl.Model.from_equations({"x": "k*(u - x)"}, inputs={"u": (-1, 1)}, dt=0.02, parameters={"k": 10})
    assert lag.with_parameters(k=145).step([1], [0]) == pytest.approx(np.exp(-145 * 0.02), rel=0.01)


def test_step_from_numpy_is_exported_as_a_number(tmp_path):
    eqlctl.export_c(eqlctl.Model.from_equations({"x": "u"}, inputs={"u": (-1, 1)}, dt=np.float64(0.02)), tmp_path)
    assert "#define EQLCTL_DT 0.02" in (tmp_path / "eqlctl.h").read_text()
