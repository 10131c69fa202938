import json
import subprocess
import sys

import numpy as np
import pytest
import sympy
from systems import omega, pendulum, pendulum_log, pendulum_model, theta, u, x

import eqlctl
from eqlctl import EqlctlError, Model
from eqlctl.model.operators import FUNCTIONS


@pytest.mark.parametrize("name", FUNCTIONS)
def test_numpy_and_casadi_agree_with_sympy(name):
    arguments = [0.3 * theta + 1, omega][: FUNCTIONS[name].arity]
    rate = FUNCTIONS[name].sympy(*arguments) * u / (2 + omega**2)
    model = pendulum_model(rate)
    for point in np.random.default_rng(0).uniform(-1, 1, (5, 3)):
        expected = float(rate.subs(zip((theta, omega, u), point)))
        assert model.derivative(point[:2], point[2:])[1] == pytest.approx(expected)
        assert float(model.to_casadi()(point[:2], point[2:])[1]) == pytest.approx(expected)


def test_batches_and_constant_rates():
    model = Model.from_equations({"x": 2, "y": sympy.Symbol("x", real=True) * u}, inputs={"u": (0, 1)}, dt=0.1)
    np.testing.assert_array_equal(model.derivative([[1, 0], [3, 0]], [[2], [4]]), [[2, 2], [2, 12]])
    with pytest.raises(EqlctlError, match="column for each of 'x', 'y'"):
        model.step(np.zeros((3, 3)), np.zeros((3, 1)))


def test_simulation_follows_an_independent_integrator():
    log, model = pendulum_log(100), pendulum_model()
    np.testing.assert_allclose(model.simulate(log[0, 1:3], log[:-1, 3:]), log[:, 1:3], atol=1e-4)
    np.testing.assert_allclose(model.derivative([1, 2], [0.5]), pendulum([1, 2], [0.5]))


def test_divergence_stops_the_simulation_and_is_timed():
    with pytest.raises(EqlctlError, match=r"diverged near t = 1(\.0\d)? s"):
        Model.from_equations({"x": x**2}, inputs={}, dt=0.01).simulate([1.0], seconds=2)


@pytest.mark.parametrize(
    ("rate", "message"),
    [(x, "unknown symbol 'x'"), (sympy.gamma(theta), "gamma is not supported"), (theta / 0, "not a finite real")],
)
def test_bad_equation_is_named(rate, message):
    with pytest.raises(EqlctlError, match=message):
        pendulum_model(rate)


def test_saved_model_predicts_and_controls_the_same_in_a_process_without_torch(model, tmp_path):
    model.save(tmp_path / "model.json")
    program = (
        "import sys, eqlctl; model = eqlctl.load(sys.argv[1]); eqlctl.MPC(model, target={'theta': 0})([0, 1, 0, 0]);"
        "print(model.step([0.1, 2, 3, 4], [5]).tolist()); print(model); assert 'torch' not in sys.modules"
    )
    output = subprocess.check_output([sys.executable, "-c", program, tmp_path / "model.json"], text=True)
    assert output == f"{model.step([0.1, 2, 3, 4], [5]).tolist()}\n{model}\n"


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[: len(text) // 2], "damaged"),
        (lambda text: text.replace('"format":2', '"format":99'), "format 99 .* upgrade"),
        (lambda text: text.replace('"sin"', '"__import__"'), "known operation"),
        (lambda text: text.replace('"dt":0.02', '"dt":-1'), "dt must be a positive"),
        (lambda text: "[]", "not an eqlctl model"),
        (lambda text: "[" * 100_000, "nested too deeply"),
        (lambda text: text + " " * 6_000_000, "larger than the limit"),
        (
            lambda text: json.dumps(json.loads(text) | {"form": {"equations": {"x": ["Pow", 9, ["Pow", 9, 9]]}}}),
            "exponent",
        ),
    ],
)
def test_damaged_file_gets_one_line(model, tmp_path, damage, message):
    path = tmp_path / "model.json"
    model.save(path)
    path.write_text(damage(path.read_text()))
    with pytest.raises(EqlctlError, match=message) as refusal:
        eqlctl.load(path)
    assert "\n" not in str(refusal.value)


def test_printed_equations_hide_no_term():
    model = pendulum_model(-9.8123456 * sympy.sin(theta) + 1.5e-9 * u)
    assert str(model) == "theta' = omega\nomega' = 1.5e-09*u - 9.81235*sin(theta)"


def test_learned_model_prints_its_evidence(model):
    assert "Held-out median error 0.3 s ahead" in str(model) and "The data covered x" in str(model)
    assert model.record.held_out.error < 1e-6


def test_stiff_equations_get_substeps():
    model = eqlctl.Model.from_equations({"i": "500*(u - i)"}, inputs={"u": (-1, 1)}, dt=0.01)
    assert model.step([0], [1]) == pytest.approx(1 - np.exp(-5), abs=1e-4)
