"""Any model gives the same numbers in every backend and export, under any names."""

import json
from dataclasses import replace
from pathlib import Path

import casadi as ca
import compiled
import measures
import numpy as np
import pytest
import sympy
import torch
from backends import exported, rates_everywhere
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from systems import PENDULUM_RATE, omega, pendulum_log, pendulum_model, read_pendulum, theta, u, write_log

import eqlctl
from eqlctl import EqlctlError
from eqlctl.model.named import clip, deadzone, logistic, wrap
from eqlctl.model.operators import FUNCTIONS
from eqlctl.model.stepping import Stepping

FIXTURES = Path(__file__).parent.parent / "fixtures"
needs_compiler = pytest.mark.skipif(not compiled.COMPILER, reason="no C compiler")


SHAPES = [logistic, wrap, lambda a: deadzone(a, 0.3), lambda a: clip(a, -0.5, 0.4)]


def grown(parts):
    unary = st.sampled_from([entry.sympy for entry in FUNCTIONS.values() if entry.arity == 1])
    binary = st.sampled_from([sympy.Add, sympy.Mul, sympy.Min, sympy.Max])
    return st.one_of(
        st.builds(lambda function, a: function(1 + a**2 if function == sympy.log else a, evaluate=False), unary, parts),
        st.builds(lambda function, a: function(a), st.sampled_from(SHAPES), parts),
        st.builds(lambda function, a, b: function(a, b, evaluate=False), binary, parts, parts),
        st.builds(
            lambda a, power: (1.5 + a**2) ** power, parts, st.sampled_from([-2, -1, 3, 0.5, sympy.Rational(1, 3)])
        ),
    )


LEAVES = st.sampled_from([theta, omega, u, 0.1 * u, sympy.Float(-1 / 3), sympy.Integer(2)])
EXPRESSIONS = st.recursive(LEAVES, grown, max_leaves=8)


@settings(max_examples=30)
@given(expression=EXPRESSIONS)
def test_any_expression_agrees_everywhere(expression, tmp_path_factory):
    point = np.array([0.37, -0.81, 0.59])
    expected = float(expression.xreplace(dict(zip((theta, omega, u), map(sympy.Float, point)))))
    assume(abs(expected) < 1e6)
    model = pendulum_model(expression)
    for rates in [
        model.derivative(point[:2], point[2:]),
        *rates_everywhere(model, point, tmp_path_factory.mktemp("x")),
    ]:
        np.testing.assert_allclose(rates, [point[1], expected], rtol=1e-8, atol=1e-10)


def test_roots_and_logarithms_agree_outside_their_domains(tmp_path):
    model, point = pendulum_model(sympy.sqrt(omega) + sympy.log(u) + theta**1.5), np.array([-1.0, -2.0, 0.0])
    for place, rates in enumerate(rates_everywhere(model, point, tmp_path)):
        assert place == 5 or np.allclose(rates, [-2, np.log(1e-30)])  # SymPy's own are the plain functions


def test_mechanism_agrees_everywhere(mechanism, tmp_path):
    point = np.array([0.3, 1.0, -2.0, 4.0, 5.0])
    for rates in rates_everywhere(mechanism, point, tmp_path):
        np.testing.assert_allclose(rates, mechanism.derivative(point[:4], point[4:]))


@pytest.mark.parametrize("header", ["t,E,I,Q", "t,S,N,lambda", "time (s),pole angle,ang. vel,u", "t,a*/b,'c\\,$d??/"])
def test_awkward_names_change_no_number(header, tmp_path):
    time, *states, push = header.split(",")
    path = write_log(tmp_path / "log.csv", pendulum_log(200), header)
    model = eqlctl.identify(read_pendulum(path, time=time, states=states, inputs=[push], angles=states[:1]))
    for rates in rates_everywhere(model, np.array([1.0, 2.0, 0.5]), tmp_path):
        np.testing.assert_allclose(rates, pendulum_model().derivative([1, 2], [0.5]), rtol=1e-5)
    assert exported(model, "sympy", tmp_path)["EQUATIONS"] == model.equations
    eqlctl.testing.assert_equations(model, {states[1]: str(model).splitlines()[1].split("' = ")[1]}, rtol=1e-5)


def test_names_stay_text_in_latex():
    name = r"\input{x}_$%"
    model = eqlctl.Model.from_equations({name: 1.5e-7 * sympy.Symbol("theta1_dot"), "theta1_dot": 0}, inputs={}, dt=1)
    assert r"\mathrm{\backslash input\{x\}\_\$\%} &= 1.5 \cdot 10^{-7}\,\dot{\theta}_{1}" in model.to_latex()
    assert model._repr_latex_().startswith(r"$$\begin{aligned}")


@pytest.mark.parametrize("rule", ["rk4", "euler", "semi-implicit"])
def test_exports_keep_the_step_rule(rule, tmp_path):
    model = replace(pendulum_model(), stepping=Stepping(rule=rule, substeps=3))
    x, inputs = np.array([[1.0, 2.0], [0.0, -1.0]]), np.array([[0.5], [1.0]])
    modules = model.to_torch(), exported(model, "torch", tmp_path)["Dynamics"]()
    steps = [module.step(torch.tensor(x), torch.tensor(inputs)) for module in modules]
    for step in (*steps, exported(model, "numpy", tmp_path)["step"](x, inputs)):
        np.testing.assert_allclose(step, model.step(x, inputs), rtol=1e-12)


def test_torch_module_is_differentiable(mechanism):
    arguments = (torch.rand(3, width, dtype=torch.float64, requires_grad=True) for width in (4, 1))
    assert torch.autograd.gradcheck(mechanism.to_torch().step, tuple(arguments))


def test_export_command_writes_casadi(cli, tmp_path):
    pendulum_model().save(tmp_path / "model.json")
    assert cli("export", tmp_path / "model.json", "--to", "casadi", "--out", tmp_path / "f.casadi")[0] == 0
    function = ca.Function.deserialize((tmp_path / "f.casadi").read_text())
    assert float(function([1, 2], 0.5)[1]) == pytest.approx(float(PENDULUM_RATE.subs({theta: 1, omega: 2, u: 0.5})))


@needs_compiler
def test_c_controller_swings_the_mujoco_plant_up(model, env, cli, tmp_path):
    model.save(tmp_path / "model.json")
    goal = "--target", "x=0,theta=0", "--limits", "x=-2.2:2.2"
    assert cli("export", tmp_path / "model.json", "--to", "c", "--out", tmp_path, *goal)[0] == 0
    policy = compiled.CompiledPolicy(model, compiled.build(tmp_path))
    for seed in range(4):
        episode = measures.swing_up(env, policy, seed)
        assert measures.is_upright(episode, env) and np.abs(episode.inputs).max() <= 10
    for _ in range(2):
        assert np.abs(policy([0, np.nan, 0, 0])) <= 10 and policy.last.status == "bad_observation"
        policy.reset()


def places(node, path=()):
    yield path
    for key, child in node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ():
        if key != "examples":
            yield from places(child, (*path, key))


JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.sampled_from(["x", "theta", "Pow", "Min", "Rational", ""]),
    lambda parts: (
        st.lists(parts, max_size=3) | st.dictionaries(st.sampled_from(["x", "self", "rule"]), parts, max_size=2)
    ),
    max_leaves=5,
)


@settings(max_examples=400)
@given(
    name=st.sampled_from(["model-1.json", "mechanism-1.json", "model-2.json"]),
    choice=st.randoms(use_true_random=False),
    value=JSON,
)
def test_loader_refuses_or_works_whatever_a_field_holds(name, choice, value, tmp_path_factory):
    document = parent = json.loads((FIXTURES / name).read_text())
    *path, last = choice.choice(list(places(document))[1:])
    for key in path:
        parent = parent[key]
    parent[last] = value
    file = tmp_path_factory.getbasetemp() / "fuzzed.json"
    file.write_text(json.dumps(document))
    try:
        model = eqlctl.load(file)
    except EqlctlError as refusal:
        assert "\n" not in str(refusal)
    else:
        assert str(model) and model.step(np.zeros(4), [0]).shape == (4,)


@pytest.mark.parametrize(
    ("tree", "message"),
    [
        (["Add", *["x"] * 200_000], "limit of 100000 operations"),
        (json.loads('["sin",' * 99 + '"x"' + "]" * 99), "nested deeper"),
    ],
    ids=["wide", "deep"],
)
def test_oversized_equation_is_refused(tree, message, tmp_path):
    document = json.loads((FIXTURES / "model-1.json").read_text())
    document["equations"]["x"] = tree
    (tmp_path / "model.json").write_text(json.dumps(document))
    with pytest.raises(EqlctlError, match=message):
        eqlctl.load(tmp_path / "model.json")
