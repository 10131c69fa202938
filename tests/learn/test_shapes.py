"""Everyday physics comes back by name."""

import numpy as np
import plants
import pytest
import shapes
import sympy
import verdicts

import eqlctl
from eqlctl.learn.expression import Columns, Factor, Formula, Slot, Symbols, variable
from eqlctl.learn.expression.terms import shape
from eqlctl.model.factors import KINDS
from eqlctl.testing import assert_equations

QUICK = ("dead zone", "drag", "torsion spring", "tanks")


@pytest.mark.parametrize(
    "name", [pytest.param(each, marks=() if each in QUICK else pytest.mark.slow) for each in shapes.PLANTS]
)
@pytest.mark.slow
def test_true_terms_are_found(name):
    truth, trial = shapes.logged(name, 0, seed=0)
    model = eqlctl.identify(trial)
    assert_equations(model, truth, rtol=1e-3)
    assert model.record.verdict == "exact" or name == "cogging"  # whose ripple is too fast for the samples to follow
    assert set(model.record.sources.values()) == {"library"}
    assert ("a" in model.angles) == ("a" in truth.angles and name != "torsion spring")
    assert_equations(model.refit(trial), truth, rtol=1e-3)
    if name in shapes.SET_POINTS:
        assert shapes.reaches(model, truth, trial.states[-1], shapes.SET_POINTS[name])


@pytest.mark.parametrize("name", ["saturation", pytest.param("tanks", marks=pytest.mark.slow)])
def test_and_under_noise(name):
    truth, trial = shapes.logged(name, 0.01, seed=0)
    model = eqlctl.identify(trial)
    assert_equations(model, truth, rtol=0.1)
    assert model.record.verdict == "noise"


@pytest.mark.slow
def test_shape_under_feedback_and_noise_is_followed_closely():
    result = verdicts.audit("neuron", "dithered", 50, 0.001, 1234)  # two gaps have the same terms, but other units
    assert result["error"] < 0.01


@pytest.mark.slow
def test_a_flow_is_not_read_as_a_map_whose_search_had_better_luck():
    truth, trial = shapes.logged("Hill", 0, seed=1000)
    assert_equations(eqlctl.identify(trial, seed=1000), truth, rtol=1e-4)


@pytest.mark.slow
def test_an_inputs_effect_has_a_finite_slope_at_zero():
    _, trials = plants.logged(plants.slide("4*u - sign(u)*sqrt(Abs(u)) - 6*x - 0.8*v"), "random", 50, 0.01, 0)
    slope = np.diff(eqlctl.identify(trials).derivative(np.zeros((2, 2)), [[-1e-8], [1e-8]])[:, 1]) / 2e-8
    assert abs(slope) < 100


def test_a_dropped_term_is_no_longer_held():
    lead = Slot("denominator", 0), ()
    assert not Formula().with_outputs([0]).changed({}, [lead]).fixed


def test_spring_about_the_point_where_an_angle_wraps():
    truth, (trial, _) = plants.logged(plants.swing("2*u - 6*a - 0.8*w"), "random", 50, 0, 0)
    states = np.column_stack([trial.states[:, 0] % (2 * np.pi) - np.pi, trial.states[:, 1]])
    model = eqlctl.identify(eqlctl.Trial(trial.time, states, trial.inputs, trial.signals))
    np.testing.assert_allclose(model.derivative(states, [0.5]), truth.derivative(trial.states, [0.5]), atol=1e-3)


@pytest.mark.slow
def test_what_is_outside_the_language_stays_short_and_has_no_nested_sinusoid():
    _, trials = plants.logged(plants.ALL["Stribeck"], "random", 50, 0.001, 0)
    model = eqlctl.identify(trials)
    waves = model.equations["v"].atoms(sympy.sin, sympy.cos)
    assert len(model.parameters) <= 12 and not any(wave.args[0].atoms(sympy.Function) for wave in waves)


@pytest.mark.parametrize("name", KINDS)
def test_each_kind_has_its_own_slope_and_prints_its_own_value(name):
    inner = {(variable(0),): 0.9, (): 0.1} | {shape(k): (0.6, 1.1)[k] for k in range(KINDS[name].shapes)}
    formula = Formula().with_outputs([0]).with_unit(1, inner, "test")
    formula = formula.changed({(Slot("numerator", 0), (Factor(name, 1),)): 2.0})
    points = np.linspace(0.05, 1.4, 9)[None]
    columns = Columns(formula, points)
    for row, nudge in zip(columns.jacobian(), 1e-7 * np.eye(len(formula.terms))):
        moved = Columns(formula.with_constants((formula.constants + nudge).tolist()), points)
        np.testing.assert_allclose(row, (moved.predictions - columns.predictions) / 1e-7, rtol=1e-4, atol=1e-5)
    written = sympy.lambdify(sympy.Symbol("x"), Symbols(formula, ["x"]).outputs()[0])
    np.testing.assert_allclose([written(x) for x in points[0]], columns.predictions[0])


@pytest.mark.parametrize("regressor", [eqlctl.EQLRegressor, eqlctl.LSTMRegressor])
@pytest.mark.parametrize(
    ("function", "low"),
    [(lambda x: 3 * np.exp(-1.3 * x), -1), (lambda x: 2 * np.clip(x, -0.8, 0.8), -2), (np.log, 0.1)],
)
def test_regressors_extrapolate_a_shape(regressor, function, low):
    x, beyond = np.random.default_rng(0).uniform(low, 2, (300, 1)), np.linspace(2, 4, 9)
    fitted = regressor(random_state=0).fit(x, function(x[:, 0]))
    np.testing.assert_allclose(fitted.predict(beyond[:, None]), function(beyond), atol=1e-3)


def test_lstm_finds_a_kink():
    truth, trial = shapes.logged("saturation", 0, seed=0)
    model = eqlctl.identify(trial, method="lstm")
    assert_equations(model, truth, rtol=1e-3)
    assert set(model.record.sources.values()) == {"LSTM"}
