"""Named functions and roots: as text, in the assertions, and under control at their kinks and beyond their domains."""

import compiled
import numpy as np
import pytest
import sympy
from systems import closed_loop, pendulum_model

import eqlctl
from eqlctl.testing import differences


def model_of(rate, bounds=(-2, 2)):
    return eqlctl.Model.from_equations({"x": rate}, inputs={"u": bounds}, dt=0.05)


@pytest.mark.parametrize(
    ("named", "plain", "other"),
    [
        ("2*deadzone(u, 0.3) - x", "2*(u - Max(-0.3, Min(0.3, u))) - x", "2*deadzone(u, 0.33) - x"),
        ("clip(u, -1, 1.5)", "Min(1.5, Max(u, -1))", "clip(u, -1.1, 1.5)"),
        ("3*logistic(2*u + 1)", "3/(1 + exp(-2*u - 1))", "3*logistic(2.1*u + 1)"),
        ("u - sqrt(x)", "u - x**0.5", "u - x**0.53"),
        ("Max(0, u - 1)", "(u - 1 + Abs(u - 1))/2", "Max(0, u - 1.1)"),
        ("5*u*exp(-80/x)", "5*u*exp(-80.1/x)", "5*u*exp(-83/x)"),
    ],
)
def test_spellings_compare_alike_and_inner_constants_count(named, plain, other):
    assert not differences(model_of(named), {"x": plain})
    assert any("drifted" in line for line in differences(model_of(named), {"x": other}))


def test_named_function_is_printed_by_name_and_serves_sympy():
    model, (x, u) = model_of("2*deadzone(u, 0.3) - x"), sympy.symbols("x u")
    rate = model.equations["x"]
    assert "2*deadzone(u, 0.3)" in str(model) and r"\operatorname{deadzone}" in model.to_latex()
    assert (
        sympy.lambdify([x, u], rate)(0, np.array([0.1, 1])).tolist() == [0, 1.4]
        and float(rate.subs({x: 0, u: 1})) == 1.4
    )
    assert rate.diff(u).subs(u, 1) == 2 and rate.rewrite(sympy.Min).atoms(sympy.Min)


@pytest.mark.parametrize(
    ("rate", "bounds", "start", "target"),
    [
        ("u - sqrt(x)", (0, 2), 0, 1),
        ("u - sqrt(x)", (0, 2), -0.2, 1),
        ("u - sqrt(x)", (0, 2), 1, 0),
        ("u - log(x)", (-2, 2), 0.001, 2),
        ("2*deadzone(u, 0.3) - x", (-2, 2), 0, 1),
        ("2*deadzone(u, 0.3) - 0.2*x", (-2, 2), 1, 0),
        ("2*clip(u, -1.2, 1.2) - x", (-2, 2), -3, 2),
        ("u - sign(x)*sqrt(Abs(x))", (-2, 2), 1, 0),
    ],
)
def test_controller_reaches_its_target(rate, bounds, start, target):
    model = model_of(rate, bounds)
    states = closed_loop(eqlctl.MPC(model, target={"x": target}), model.derivative, [start], 10)
    assert np.isfinite(states).all() and states[-1, 0] == pytest.approx(target, abs=0.03)


def test_tank_that_runs_dry_stays_finite():
    assert model_of("u - sqrt(x)").simulate([1.0], seconds=5)[-1, 0] == pytest.approx(0, abs=0.01)


@pytest.mark.parametrize("in_c", [False, True])
def test_pendulum_is_balanced_through_a_dead_zone(in_c, tmp_path):
    model = pendulum_model("9.81*sin(theta) - 0.1*omega + 2*deadzone(u, 0.3)")
    policy = eqlctl.MPC(model, target={"theta": 0}, rate_weights={"u": 0.01})
    if in_c:
        if not compiled.COMPILER:
            pytest.skip("no C compiler")
        eqlctl.export_c(policy, tmp_path, start={"theta": 0.1})
        policy = compiled.CompiledPolicy(model, compiled.build(tmp_path))
    assert abs(closed_loop(policy, model.derivative, [0.1, 0], 4)[-1, 0]) < 1e-3 and policy.last.status == "ok"
