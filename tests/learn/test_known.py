import numpy as np
import pytest
import sympy
from known_physics import CART, TRUTH, cart, trials_of
from plants import random_levels, simulate

import eqlctl
from eqlctl import EqlctlError
from eqlctl.testing import assert_parameters

SWING = "(u - b*w - k*sin(a))/J"
VALUES = {"J": 0.25, "b": 0.08, "k": 2.4}


def logged(rates, seed=0, noise=0.0, kept=("a", "w"), delay=0.0):
    truth = eqlctl.Model.from_equations(
        {"a": "w", **rates}, inputs={"u": (-2, 2)}, dt=0.02, angles=["a"], parameters=VALUES
    )
    rng = np.random.default_rng(seed)
    trial = simulate(truth, np.zeros(len(truth.states)), random_levels(truth, rng, hold=0.4), 12)
    states, late = rng.normal(trial.states[:, : len(kept)], noise), round(delay / truth.dt)
    end = len(trial.inputs) - late
    return [
        eqlctl.Trial(trial.time[: end + 1], states[: end + 1], trial.inputs[late:], truth.signals.replace(states=kept))
    ]


@pytest.fixture(scope="module")
def swings():
    return logged({"w": SWING}, noise=0.01)


@pytest.fixture(scope="module")
def fitted(swings):
    return eqlctl.identify(swings, known={"w": SWING})


def test_constants_come_back_by_name_with_their_errors(fitted):
    assert fitted.record.verdict == "noise"
    assert set(fitted.parameters) == set(VALUES)
    assert_parameters(fitted, VALUES)
    assert all(fitted.standard_errors[name] < 0.02 * value for name, value in VALUES.items())
    assert f"J = {fitted.parameters['J']:.6g} ± " in str(fitted)


def test_a_wrong_constant_fails_its_assertion(fitted):
    with pytest.raises(AssertionError, match=r"k is 2\.\d+ ± .*expected 2.5"):
        assert_parameters(fitted, {"k": 2.5})


def test_sympy_serves_as_text_does(swings, fitted):
    u, b, w, k, a, J = sympy.symbols("u b w k a J", real=True)
    model = eqlctl.identify(swings, known={w: (u - b * w - k * sympy.sin(a)) / J}, guess={J: 0.5})
    assert model.parameters == pytest.approx(fitted.parameters, rel=1e-3)


@pytest.mark.parametrize("method", ["eql", "lstm"])
def test_a_carts_friction_is_found_and_saved(method, tmp_path):
    trials = trials_of(cart(TRUTH), (0, np.pi, 0, 0), {"x": (-2.2, 2.2)}, 0.01, seed=1)
    model = eqlctl.identify(trials, known=CART, find=["friction"], method=method)
    assert_parameters(model, TRUTH, errors=4)
    friction, v = model.found["friction"], sympy.Symbol("v", real=True)
    assert len(friction.args) == 2
    assert float(friction.subs(next(iter(friction.free_symbols), v), 1)) == pytest.approx(1.3, rel=0.05)
    model.save(tmp_path / "cart.json")
    loaded = eqlctl.load(tmp_path / "cart.json")
    assert (str(loaded), loaded.found) == (str(model), model.found)
    assert_parameters(loaded.refit(trials), TRUTH, errors=4)


def test_a_found_sum_takes_no_term_that_a_parameter_stands_for():
    trials = logged({"w": "(u - b*w - 0.3*tanh(10*w) - 0.01*w**3 - k*sin(a))/J"}, noise=0.01)
    model = eqlctl.identify(trials, known={"w": "(u - friction - k*sin(a))/J"}, find="friction")
    assert {each.name for each in model.found["friction"].free_symbols} == {"w"}
    assert model.parameters["J"] == pytest.approx(VALUES["J"], rel=0.02)


def test_positions_alone_and_a_delay(tmp_path):
    (trial,) = logged({"w": SWING}, kept=("a",), delay=0.04)
    rows = np.column_stack([trial.time[:-1], trial.states[:-1], trial.inputs])
    np.savetxt(tmp_path / "log.csv", rows, delimiter=",", header="t,a,u", comments="")
    trials = eqlctl.read_logs(tmp_path / "log.csv", time="t", states=["a"], inputs=["u"], angles=["a"], order=2)
    model = eqlctl.identify(trials, known={"a_dot": SWING.replace("w", "a_dot")})
    assert model.parameters == pytest.approx(VALUES, rel=0.01)
    assert model.delay == pytest.approx(0.04, abs=0.002)


def test_a_hidden_state_with_its_own_equation():
    rates = {"w": SWING.replace("u", "i"), "i": "(u - i)/0.1"}
    model = eqlctl.identify(logged(rates), known=rates | {"i": "(u - i)/lag"}, hidden=1)
    assert model.hidden == ("i",)
    assert model.parameters == pytest.approx(VALUES | {"lag": 0.1}, rel=0.01)


def test_a_state_without_an_equation_is_learned():
    trials = logged({"w": SWING.replace("u", "i"), "i": "10*u - 10*i"}, kept=("a", "w", "i"))
    model = eqlctl.identify(trials, known={"w": SWING.replace("u", "i")})
    assert_parameters(model, VALUES)
    assert model.derivative([0, 0, 1], [2])[2] == pytest.approx(10, rel=1e-3)


def test_constants_that_the_data_cannot_separate_are_named(swings):
    model = eqlctl.identify(swings, known={"w": "(u - b*w - m*g*sin(a))/J"})
    assert "The data cannot separate g, m," in str(model)
    assert model.record.verdict == "approximate"
    assert model.parameters["m"] * model.parameters["g"] == pytest.approx(VALUES["k"], rel=0.01)
    assert_parameters(model, {"J": VALUES["J"]})
    with pytest.raises(AssertionError, match="cannot tell"):
        assert_parameters(model, {"m": model.parameters["m"]})
    refitted = model.refit(swings)
    assert "The data cannot separate g, m," in str(refitted)
    assert refitted.record.verdict == "approximate"


def test_sums_that_could_trade_terms_are_named(swings):
    model = eqlctl.identify(swings, known={"w": "(u - friction - gravity)/J"}, find=["friction", "gravity"])
    assert "The data cannot separate friction, gravity:" in str(model)
    assert model.record.verdict == "approximate"


def test_a_sum_in_each_equation():
    trials = logged({"w": SWING.replace("u", "i"), "i": "10*u - 10*i"}, kept=("a", "w", "i"))
    known = {"w": "(i - drag - k*sin(a))/J", "i": "(u - drop)/L"}
    model = eqlctl.identify(trials, known=known, find=["drag", "drop"])
    assert model.record.verdict == "exact"
    assert_parameters(model, {"J": VALUES["J"], "L": 0.1})


def test_wrong_equations_are_not_vouched_for(swings):
    assert eqlctl.identify(swings, known={"w": "(u - b*w - k*a)/J"}).record.verdict in ("approximate", "poor")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"known": {"w": "U - k*sin(a)"}}, "'U' in known looks like the signal 'u'"),
        ({"known": {"w": "u - b*a_dot"}}, "a rate of 'a'"),
        ({"known": {"w": "u - k*sin(t)"}}, "the time"),
        ({"known": {"speed": "u"}}, "none of the states"),
        ({"known": {"w": SWING}, "find": ["drag"]}, "name in find"),
        ({"known": {"w": SWING}, "guess": {"j": 1}}, "parameter in guess"),
        ({"known": {"w": SWING}, "guess": {"J": np.nan}}, "finite number"),
        ({"known": {"w": "__import__('os').getcwd()"}}, "."),
        ({"known": {"a": "w"}}, "found without it"),
        ({"known": {"w": "u/inertia"}, "find": ["inertia"]}, "cannot divide"),
        ({"known": {"w": SWING}, "find": 3}, "list of names"),
        ({"find": ["friction"]}, "need known"),
    ],
)
def test_mistakes_are_refused(swings, options, message):
    with pytest.raises(EqlctlError, match=message):
        eqlctl.identify(swings, **options)


def test_a_misspelt_signal_is_no_parameter(trials):
    with pytest.raises(EqlctlError, match="'froce' in known looks like the signal 'force'"):
        eqlctl.identify(trials, known={"x_dot": "froce/M"})


def test_the_band_is_that_of_parameters_drawn_from_the_covariance(fitted):
    inputs, rng = np.ones((60, 1)), np.random.default_rng(0)
    path, low, high = fitted.simulate([0, 0], inputs, band=0.95)
    draws = rng.multivariate_normal(list(fitted.parameters.values()), fitted.covariance, 60)
    ends = [fitted.with_parameters(**dict(zip(fitted.parameters, each))).simulate([0, 0], inputs)[-1] for each in draws]
    assert np.array_equal(path, fitted.simulate([0, 0], inputs))
    assert (high - low)[-1] == pytest.approx(2 * 1.96 * np.std(ends, axis=0), rel=0.3)


def test_a_band_needs_a_probability_and_a_covariance(fitted):
    with pytest.raises(EqlctlError, match="probability"):
        fitted.simulate([0, 0], seconds=1, band=95)
    with pytest.raises(EqlctlError, match="covariance"):
        cart(TRUTH).simulate([0, 0, 0, 0], seconds=1, band=0.95)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_equations_from_a_file(cli, swings, tmp_path, encoding):
    eqlctl.save_trials(swings, tmp_path / "trials.npz")
    text = "# A pendulum\r\n\r\ngravity = k*sin(a)\r\nw' = (u - friction - gravity)/J  # N m\r\n"
    (tmp_path / "known.txt").write_bytes(text.encode(encoding))
    options = ["--known", tmp_path / "known.txt", "--find", "friction", "--guess", "J=0.2,k=2"]
    code, out, _ = cli("fit", tmp_path / "trials.npz", *options, "--out", tmp_path / "model.json")
    assert code == 0
    assert "friction = 0.0" in out
    assert_parameters(eqlctl.load(tmp_path / "model.json"), {"J": VALUES["J"], "k": VALUES["k"]})
    assert "95%" in (tmp_path / "model.report.html").read_text()


@pytest.mark.parametrize(
    ("text", "message"),
    [("w = u/J", "line 1: write w'"), ("w' = u/J\nw' = u", "line 2: 'w' is given twice"), ("", "no line")],
)
def test_a_bad_file_names_its_line(cli, swings, tmp_path, text, message):
    eqlctl.save_trials(swings, tmp_path / "trials.npz")
    (tmp_path / "known.txt").write_text(text)
    code, _, errors = cli(
        "fit", tmp_path / "trials.npz", "--known", tmp_path / "known.txt", "--out", tmp_path / "m.json"
    )
    assert code
    assert message in " ".join(errors)


def test_angle_on_a_known_spring_is_not_periodic():
    spring = {"w": "(u - b*w - k*a/8)/J"}
    assert eqlctl.identify(logged(spring), known=spring).angles == ()
    assert eqlctl.identify(logged({"w": SWING}), known={"w": SWING}).angles == ("a",)


def test_small_divisor_needs_no_guess():
    rates = {"w": "(u/5000 - b*w/5000 - k*sin(a)/5000)/J"}
    model = eqlctl.identify(logged({"w": SWING}, noise=0.003), known=rates)
    assert_parameters(model, VALUES | {"J": VALUES["J"] / 5000})


def test_equation_of_a_state_that_never_moves_is_refused():
    trials = logged({"w": SWING, "c": "0"}, kept=("a", "w", "c"))
    with pytest.raises(EqlctlError, match="never moves"):
        eqlctl.identify(trials, known={"w": SWING, "c": "g*u"})


def test_a_simulator_of_one_step_a_sample_is_exact_with_its_friction_slope():
    rate = "(u - 0.08*w - 0.1*tanh(10*w) - 2.4*sin(a))/0.25"
    rig = eqlctl.Model.from_equations({"a": "w", "w": rate}, inputs={"u": (-2, 2)}, dt=0.02, angles=["a"])
    trials = eqlctl.collect(eqlctl.ModelEnv(rig, start=lambda rng: [0, 0]))
    model = eqlctl.identify(trials, known={"w": "(u - friction - mgl*sin(a))/J"}, guess={"J": 0.1}, find=["friction"])
    assert model.record.verdict == "exact"
    eqlctl.testing.assert_equations(model, {"w": rate}, rtol=1e-6)
