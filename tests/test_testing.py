import pytest
from systems import PENDULUM_RATE, as_trial, pendulum_log, pendulum_model

from eqlctl import EqlctlError
from eqlctl.testing import assert_equations, assert_predicts, assert_terms, differences


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        ("u/(1 - 0.25*cos(theta)**2)", "4*u/(3 + sin(theta)**2)"),
        ("(u + omega)/(2 + cos(theta))", "u/(2 + cos(theta)) + 2*omega/(4 + 2*cos(theta))"),
        ("sin(theta)*cos(theta)", "0.5*sin(2*theta)"),
        ("cos(theta)", "sin(theta + pi/2)"),
        ("1.2*sin(4.3*omega + 0.7)", "1.2*cos(4.301*omega - 0.8708)"),
        ("-0.5*tanh(5.001*omega)", "tanh(-5*omega)/2"),
        ("u", "u*(1 + omega**2)/(1 + omega**2)**1"),
        ("1e-9*u + 1000*omega", "omega*1000.0 + u/1e9"),
    ],
)
def test_algebraic_form_does_not_matter(found, expected):
    assert differences(pendulum_model(found), {"omega": expected}, rtol=1e-3) == []


def test_failure_shows_missing_extra_and_drifted_terms():
    with pytest.raises(AssertionError) as failure:
        assert_equations(pendulum_model("-9.0*sin(theta) + 2*u + 1e-9*u**2"), {"omega": PENDULUM_RATE})
    assert sorted(str(failure.value).split("\n  ")[1:]) == [
        "drifted sin(theta) in the numerator of omega': found -9, expected -9.81 (8.26% off)",
        "extra u**2 in the numerator of omega': found 1e-09",
        "missing omega in the numerator of omega': expected -0.1",
    ]


def test_drifted_frequency_is_caught_but_is_the_same_term():
    model = pendulum_model("sin(4.2*omega)")
    assert_terms(model, {"omega": "3*sin(4.3*omega)"})
    with pytest.raises(AssertionError, match="drifted omega in the argument"):
        assert_equations(model, {"omega": "sin(4.3*omega)"})


def test_prediction_error():
    trials = [as_trial(pendulum_log(100))]
    assert_predicts(pendulum_model(), trials, max_error=1e-4)
    with pytest.raises(AssertionError, match="prediction error"):
        assert_predicts(pendulum_model("-9*sin(theta) + 2*u"), trials, max_error=1e-2)


@pytest.mark.parametrize("expected", [{}, {"phi": "u"}, {"omega": "g*u"}, {"omega": "__import__('os').getcwd()"}])
def test_expectation_that_checks_nothing_or_is_no_equation_is_refused(expected):
    with pytest.raises(EqlctlError):
        assert_terms(pendulum_model(), expected)


def test_idle_spells_do_not_hide_a_wrong_model():
    log = pendulum_log(500)
    log[:350, 1:] = 0
    with pytest.raises(AssertionError, match="prediction error"):
        assert_predicts(pendulum_model("9*theta - 50*u"), [as_trial(log)], max_error=0.5)


def test_tolerance_that_is_no_number_is_refused(model):
    with pytest.raises(EqlctlError, match="rtol"):
        assert_equations(model, model, rtol=float("nan"))
