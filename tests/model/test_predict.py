"""`Model.predict`: a filter on the readings so far, then the model."""

from dataclasses import replace

import numpy as np
import pytest
from systems import as_trial, pendulum_log, pendulum_model

import eqlctl
from eqlctl import EqlctlError
from eqlctl.arrays import wrap

LOG = pendulum_log(400)
MODEL = eqlctl.Model.from_equations(
    {"theta": "theta_dot", "theta_dot": "2*u - 9.81*sin(theta) - 0.1*theta_dot"}, inputs={"u": (-2, 2)}, dt=0.02
)


def positions(angles, inputs=LOG[:, 3]):
    log = {"t": LOG[:, 0], "theta": angles, "u": inputs}
    return eqlctl.read_logs(log, time="t", states=["theta"], inputs=["u"], order=2)[0]


def noisy(deviation):
    return np.random.default_rng(0).normal(LOG[:, 1], deviation)


def test_true_model_predicts_each_row_that_has_a_past():
    predicted = pendulum_model().predict(as_trial(LOG), ahead=0.2)
    assert list(predicted) == ["theta", "omega"] and np.isnan(predicted["omega"][:10]).all()
    np.testing.assert_allclose(predicted["omega"][10:], LOG[10:, 2], atol=1e-4)


@pytest.mark.parametrize("has_hidden", [False, True])
@pytest.mark.parametrize(("ahead", "rows"), [(0, 0), (0.02, 1), (0.03, 2), (0.2, 10)])
@pytest.mark.parametrize("changed", [1, 2, 200])
def test_no_later_reading_is_used_even_through_a_derived_rate(changed, ahead, rows, has_hidden):
    model = MODEL
    if has_hidden:
        rates = {"theta": "theta_dot", "theta_dot": "2*lag - 9.81*sin(theta)", "lag": "30*(u - lag)"}
        model = eqlctl.Model.from_equations(rates, inputs={"u": (-2, 2)}, dt=0.02)
        model = replace(model, signals=model.signals.replace(hidden=["lag"]))
    angles = noisy(0.01)
    other = np.where(np.arange(len(angles)) < changed, angles, 3 * angles + 1)
    first, second = (model.predict(positions(each), ahead=ahead) for each in (angles, other))
    for name in ("theta", "theta_dot"):
        np.testing.assert_array_equal(first[name][: changed + rows], second[name][: changed + rows])
        assert first[name][changed + rows] != second[name][changed + rows]


def test_filter_is_finer_than_its_sensor():
    predicted = MODEL.predict(positions(noisy(0.02)), ahead=0.2)["theta"]
    assert np.std((predicted - LOG[:, 1])[100:]) < 0.02


def test_rate_is_found_from_clean_positions():
    predicted = MODEL.predict(positions(LOG[:, 1]), ahead=0.2)["theta_dot"]
    np.testing.assert_allclose(predicted[40:], LOG[40:, 2], atol=1e-3)


@pytest.mark.parametrize("unit", [1e-3, 1e4])
def test_units_do_not_matter(unit):
    rate = f"{unit}*(2*u - 9.81*sin(theta/{unit})) - 0.1*theta_dot"
    scaled = eqlctl.Model.from_equations({"theta": "theta_dot", "theta_dot": rate}, inputs={"u": (-2, 2)}, dt=0.02)
    predicted = scaled.predict(positions(unit * noisy(0.02)), ahead=0.2)["theta"] / unit
    np.testing.assert_allclose(predicted, MODEL.predict(positions(noisy(0.02)), ahead=0.2)["theta"], atol=1e-3)


def test_wrapped_angle_goes_on_from_its_last_reading():
    table = LOG.copy()
    table[:, 1] = wrap(table[:, 1] - np.pi)
    model = eqlctl.Model.from_equations(
        {"theta": "omega", "omega": "2*u + 9.81*sin(theta) - 0.1*omega"}, inputs={"u": (-2, 2)}, dt=0.02, angles="theta"
    )
    predicted = model.predict(as_trial(table), ahead=0.02)["theta"]
    assert np.abs(wrap(predicted - table[:, 1])[1:]).max() < 1e-4 and np.abs(predicted[1:] - table[:-1, 1]).max() < 0.2


def test_uneven_rows_start_at_the_last_one_that_is_early_enough():
    model = eqlctl.Model.from_equations({"x": "0"}, inputs={}, dt=1)
    trial = eqlctl.Trial([0, 0.4, 1.1, 1.3, 2.5], [[5.0]] * 5, np.zeros((4, 0)), model.signals)
    np.testing.assert_array_equal(model.predict(trial, ahead=1)["x"], [np.nan, np.nan, 5, 5, 5])
    assert np.isnan(model.predict(trial, ahead=3)["x"]).all()


def test_delay_is_applied():
    table = LOG[:-3].copy()
    table[:, 3] = LOG[3:, 3]
    predicted = replace(pendulum_model(), delay=0.06).predict(as_trial(table), ahead=0.1)["omega"]
    np.testing.assert_allclose(predicted[30:], table[30:, 2], atol=1e-3)


def test_diverged_prediction_is_infinite_and_not_missing():
    wild = eqlctl.Model.from_equations({"theta": "omega", "omega": "exp(9*omega**2)"}, inputs={"u": (-2, 2)}, dt=0.02)
    predicted = wild.predict(as_trial(LOG), ahead=0.4)["omega"][20:]
    assert np.isinf(predicted).any() and not np.isnan(predicted).any()


def test_score_is_the_error_of_predict():
    trial = positions(noisy(0.01))
    misses = np.abs(MODEL.predict(trial, ahead=0.2)["theta"] - trial.states[:, 0])
    assert MODEL.score(trial, horizon=0.2).errors["theta"] == pytest.approx(np.nanmedian(misses))


@pytest.mark.parametrize("ahead", [-1, np.nan, "1", None])
def test_bad_horizon_is_named(ahead):
    with pytest.raises(EqlctlError, match="ahead must be"):
        MODEL.predict(positions(LOG[:, 1]), ahead=ahead)


def test_list_of_trials_is_refused():
    with pytest.raises(EqlctlError, match="takes one Trial"):
        MODEL.predict([positions(LOG[:, 1])], ahead=0.1)
