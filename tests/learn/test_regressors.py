import formulas
import numpy as np
import pandas as pd
import pytest
import sympy
import torch
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks

from eqlctl import EqlctlError, EQLRegressor, LSTMRegressor

both = pytest.mark.parametrize("regressor", [EQLRegressor, LSTMRegressor])


@parametrize_with_checks([EQLRegressor(budget=0.002), LSTMRegressor(budget=0.002, beam=2)])
@pytest.mark.slow
def test_scikit_learn_checks(estimator, check):
    check(estimator)


seeds = pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])


@seeds
@pytest.mark.parametrize("task", ["division", "F-2", pytest.param("F-4", marks=pytest.mark.slow)])
def test_papers_formula_is_found(task, seed):
    data = formulas.sample(task, seed)
    regressor = EQLRegressor(random_state=seed).fit(data.x, data.y[:, 0])
    assert formulas.rms(regressor.predict(data.test_x), data.test_y) < 0.012
    assert formulas.skeleton(regressor.sympy()) == formulas.skeleton(formulas.TASKS[task][0])


@seeds
@pytest.mark.parametrize("labelled", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_network_alone_extrapolates(labelled, seed):
    data = formulas.sample("division", seed)
    extrapolation = (data.test_x[:40], data.test_y[:40]) if labelled else None
    regressor = EQLRegressor(refine=False, depths=(1, 2), random_state=seed).fit(data.x, data.y, extrapolation)
    assert formulas.rms(regressor.predict(data.test_x[40:]), data.test_y[40:]) < 0.03
    assert regressor.front_.chosen.sum() == 1


@both
def test_names_units_front_and_error_bars(regressor):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"E": rng.uniform(1000, 5000, 800), "lambda": rng.uniform(-1e-3, 1e-3, 800)})
    targets = pd.DataFrame({"p": 2 * table["E"] * table["lambda"], "q": 3 - 1e-3 * table["E"]})
    fitted = regressor(random_state=0).fit(table, targets + rng.normal(0, 0.01, targets.shape))
    assert fitted.sympy()[0].as_coeff_Mul()[1] == sympy.Symbol("E") * sympy.Symbol("lambda")
    assert fitted.front_[fitted.front_.chosen]["output"].tolist() == ["p", "q"]
    constants = fitted.constants_.set_index("term").loc[["E*lambda", "1", "E"]]
    assert (np.abs(constants["value"] - [2, 3, -1e-3]) < 4 * constants["standard_error"]).all()
    assert constants["standard_error"].iloc[0] == pytest.approx(0.01 / np.linalg.norm(targets["p"] / 2), rel=0.3)


def test_denominator_without_a_constant():
    x = np.random.default_rng(0).uniform(0.5, 3, (500, 2))
    fitted = EQLRegressor(random_state=0).fit(x, x[:, 0] / x[:, 1] ** 2)
    np.testing.assert_allclose(fitted.predict([[7.0, 0.1]]), 700, rtol=1e-4)


def test_outliers_do_not_move_the_constants():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (600, 2))
    y = 2 * x[:, 0] * x[:, 1] + rng.normal(0, 0.01, 600) + 50 * (rng.random(600) < 0.05)
    np.testing.assert_allclose(EQLRegressor(random_state=0).fit(x, y).predict([[2.0, 2.0]]), 8, rtol=0.01)


@pytest.mark.parametrize(
    ("function", "low", "high"),
    [
        (lambda x: 2.5 * np.sin(x + 0.7), -1, 1),
        (lambda x: 300 * np.tanh(0.02 * (x - 1000)) + 40, 880, 1150),
        (lambda x: 1e-4 * np.sin(900 * x), 0, 0.01),
        (lambda x: x / (1 + 2 * x**2), -3, 3),
    ],
)
def test_lstm_takes_any_range_and_scale(function, low, high):
    x, wider = np.random.default_rng(0).uniform(low, high, 300), np.linspace(low, 2 * high - low, 50)
    fitted = LSTMRegressor(random_state=0).fit(x[:, None], function(x))
    np.testing.assert_allclose(fitted.predict(wider[:, None]), function(wider), atol=1e-3 * function(x).std())
    assert fitted.front_.chosen.sum() == 1


def test_lstm_finds_a_frequency_among_several_variables():
    data = formulas.sample("F-3", seed=0, rows=3000)
    fitted = LSTMRegressor(random_state=0).fit(data.x, data.y)
    assert formulas.rms(fitted.predict(data.test_x), data.test_y) < 0.013


@pytest.mark.parametrize("settings", [{"budget": 0}, {"depths": (4,)}])
def test_bad_setting_is_named(settings):
    with pytest.raises(EqlctlError, match=next(iter(settings))):
        EQLRegressor(**settings).fit([[0.0], [1.0]], [0.0, 1.0])


def test_depths_may_be_an_array():
    x = np.random.default_rng(0).uniform(-1, 1, (200, 1))
    fits = [
        EQLRegressor(depths=depths, budget=0.1, random_state=0).fit(x, 2 * x[:, 0])
        for depths in ((1, 2), np.array([1, 2]))
    ]
    assert fits[0].sympy() == fits[1].sympy()


def test_failed_fit_leaves_no_equations_behind():
    x = np.random.default_rng(0).uniform(-1, 1, (200, 4))
    regressor = EQLRegressor(budget=0.01, random_state=0).fit(x[:, :2], 2 * x[:, 0])
    with pytest.raises(EqlctlError, match="a pair"):
        regressor.fit(x, x[:, 0], extrapolation=x)
    with pytest.raises(NotFittedError):
        regressor.predict(x[:, :2])


def test_users_default_dtype_is_neither_used_nor_changed():
    x = np.random.default_rng(0).uniform(-1, 1, (200, 1))
    torch.set_default_dtype(torch.float64)
    try:
        regressor = EQLRegressor(budget=0.05, refine=False, random_state=0).fit(x, 2 * x[:, 0])
        assert torch.get_default_dtype() is torch.float64 and regressor.score(x, 2 * x[:, 0]) > 0.9
    finally:
        torch.set_default_dtype(torch.float32)
