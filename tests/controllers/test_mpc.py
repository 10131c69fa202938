import casadi as ca
import gymnasium as gym
import measures
import numpy as np
import pytest
import sympy
from systems import closed_loop, omega, pendulum, pendulum_model, theta, u, v, x

import eqlctl
from eqlctl import MPC, EqlctlError
from eqlctl.arrays import wrap


@pytest.fixture(scope="module")
def mass():
    return eqlctl.Model.from_equations({"x": v, "v": u}, inputs={"u": (-5, 5)}, dt=0.02)


def pushed(force=0.0):
    return lambda state, inputs: (state[1], inputs[0] + force)


def test_realtime_solver_agrees_with_ipopt(model, env):
    runs = [
        measures.swing_up(env, measures.default_policy(model, env, solver=solver), 0, seconds=2.5)
        for solver in ("realtime", "ipopt")
    ]
    np.testing.assert_allclose(wrap(runs[0].states - runs[1].states)[:, :2], 0, atol=0.05)
    assert runs[1].settled_at({"theta": 0}, 0.2) < 2


@pytest.mark.parametrize(
    ("plant", "options"),
    [
        ({"sensor_noise": 0.03}, {}),
        ({"action_delay": 0.04}, {"delay": 0.04}),
        ({"action_delay": 0.07}, {"delay": 0.07}),
        ({}, {"observes": ["x", "theta", None, None]}),
        ({"pole_mass": 0.36}, {}),
        ({}, {"rate_weights": {"force": 0.01}}),
    ],
    ids=str,
)
def test_swings_up_in_spite_of(model, plant, options):
    env = gym.make(measures.STANDARD, **plant)
    assert measures.is_upright(measures.swing_up(env, measures.default_policy(model, env, **options), 0), env)


def test_weak_motor_gets_a_longer_horizon(model, env):
    policy = MPC(model, target={"x": 0, "theta": 0}, limits={"x": (-2.2, 2.2), "force": (-3, 3)})
    episode = measures.swing_up(env, policy, 0, seconds=14)
    assert measures.is_upright(episode, env) and np.abs(episode.inputs).max() <= 3
    assert episode.statuses[0] == "ok"


def test_weak_pendulum_replans_after_a_push():
    policy = MPC(pendulum_model(bound=1.0), target={"theta": np.pi})
    closed_loop(policy, pendulum, [np.pi, 0], 0.5)
    for _ in range(3):
        policy([0.0, 0.0])
    assert policy.last.status == "replanning" and policy.last.iterations <= 3
    assert abs(wrap(closed_loop(policy, pendulum, [0, 0], 14)[-1, 0] - np.pi)) < 0.01


def test_target_changes_without_a_rebuild(mass):
    policy = MPC(mass, target={"x": 1})
    there = closed_loop(policy, pushed(), [0, 0], 5)[-1]
    policy.target = {"x": -0.5}
    np.testing.assert_allclose([there, closed_loop(policy, pushed(), there, 6)[-1]], [[1, 0], [-0.5, 0]], atol=0.02)
    with pytest.raises(EqlctlError, match="unknown state in target 'y'"):
        policy.target = {"y": 0}
    assert policy.target == {"x": -0.5}


@pytest.mark.parametrize("course", [np.sin, np.sin(0.02 * np.arange(1000))], ids=["function", "samples"])
def test_follows_a_reference(mass, course):
    states = closed_loop(MPC(mass, target={"x": course}), pushed(), [0, 1], 8)
    np.testing.assert_allclose(states[:, 0], np.sin(0.02 * np.arange(401)), atol=0.05)


def test_holds_a_speed(mass):
    assert closed_loop(MPC(mass, target={"v": 2}), pushed(), [0, 0], 6)[-1, 1] == pytest.approx(2, abs=0.01)


def test_constant_disturbance_leaves_no_offset(mass):
    assert closed_loop(MPC(mass, target={"x": 0.5}), pushed(2.0), [0, 0], 15)[-1, 0] == pytest.approx(0.5, abs=2e-3)


def test_weights_and_rate_weights_change_the_motion(mass):
    def run(**options):
        return closed_loop(MPC(mass, target={"x": 1}, **options), pushed(), [0, 0], 3)

    plain = run()
    assert np.abs(run(weights={"v": 10})[:, 1]).max() < 0.5 * np.abs(plain[:, 1]).max()
    assert np.abs(np.diff(run(rate_weights={"u": 5})[:, 1], 2)).max() < 0.7 * np.abs(np.diff(plain[:, 1], 2)).max()


def test_cost_that_is_not_convex(model, env):
    def cost(v):
        return (
            -(1 + ca.cos(v["theta"])) * ca.exp(-0.3 * v["x"] ** 2) * (1 + ca.exp(-0.1 * v["theta_dot"] ** 2))
            + 0.002 * v["force"] ** 2
        )

    assert measures.is_upright(measures.swing_up(env, measures.default_policy(model, env, cost=cost), 0), env)


def test_several_inputs_each_keep_their_bounds():
    a, b, y = sympy.symbols("a b y")
    model = eqlctl.Model.from_equations({"x": a + b, "y": a - y}, inputs={"a": (0, 1), "b": (-2, 0.1)}, dt=0.05)
    policy = MPC(model, target={"x": 2, "y": 0.5})
    end = closed_loop(policy, lambda s, i: (i[0] + i[1], i[0] - s[1]), [0, 0], 15)[-1]
    np.testing.assert_allclose(end, [2, 0.5], atol=0.01)


def test_state_limit_is_kept_on_the_way(mass):
    states = closed_loop(MPC(mass, target={"x": 3}, limits={"v": (-0.5, 0.5)}), pushed(), [0, 0], 10)
    assert states[:, 1].max() <= 0.5 and states[-1, 0] == pytest.approx(3, abs=0.05)


def test_target_that_cannot_be_held_is_reported():
    policy = MPC(pendulum_model(), target={"theta": np.pi / 2})
    policy([0.0, 0.0])
    assert policy.last.status == "unreachable"


def test_pole_is_reported_before_anything_moves():
    with pytest.raises(EqlctlError, match=r"pole at theta = 0\.32"):
        MPC(pendulum_model(u / (0.9 - sympy.cos(theta) ** 2)), target={"theta": 0})


@pytest.mark.parametrize("solver", ["realtime", "ipopt"])
def test_model_that_blows_up_gives_a_bounded_action_and_a_status(solver):
    policy = MPC(pendulum_model(-9.81 * sympy.sin(theta) + 5 * omega**3 + 2 * u), target={"theta": 0}, solver=solver)
    for _ in range(3):
        assert np.abs(policy([1.0, 6.0])) <= 2 and policy.last.status == "diverged"
    for _ in range(10):
        policy([0.0, 0.0])
    assert policy.last.status == "ok"


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e300])
def test_bad_observation_gives_a_bounded_action_and_does_no_lasting_harm(mass, bad):
    policy = MPC(mass, target={"x": 1})
    for _ in range(2):
        assert np.abs(policy([bad, 0.0])) <= 5 and policy.last.status == "bad_observation"
        assert closed_loop(policy, pushed(), [0, 0], 6)[-1, 0] == pytest.approx(1, abs=0.03)
        assert policy.last.status == "ok"


def test_outside_a_limit_it_brakes_then_carries_on(mass):
    policy = MPC(mass, target={"x": 0}, limits={"x": (-1, 1)})
    assert policy([1.2, 3.0]) == -5 and policy.last.status == "outside_limits"
    assert np.abs(policy([0.0, 0.0])) < 1 and policy.last.status == "ok"


def test_full_turn_is_not_undone(model, env):
    policy = measures.default_policy(model, env)
    policy([0, 2 * np.pi + 0.05, 0, 0])
    assert np.ptp(policy.last.plan[:, 1]) < 0.2


def test_gets_moving_from_exactly_hanging(model, env):
    assert measures.is_upright(
        measures.swing_up(env, measures.default_policy(model, env), 0, start=[0, np.pi, 0, 0]), env
    )


def test_ctrl_c_inside_ipopt_stops_the_program(mass, monkeypatch):
    class Interrupted:
        def __call__(self, **arguments):
            return {}

        def stats(self):
            return {"return_status": "NonIpopt_Exception_Thrown", "success": False}

    monkeypatch.setattr(ca, "nlpsol", lambda *arguments: Interrupted())
    with pytest.raises(KeyboardInterrupt):
        MPC(mass, target={"x": 1}, solver="ipopt")([0.0, 0.0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": {}}, "at least one state"),
        ({"target": {"x": np.nan}}, "finite"),
        ({"limits": {"x": (2, 3)}}, "outside its limits"),
        ({"limits": {"x": (1, -1)}}, "leave no room"),
        ({"limits": {"x": 1}}, r"\(low, high\)"),
        ({"weights": {"x": -1}}, "weight of 'x'"),
        ({"cost": lambda v: v["y"]}, "the cost uses 'y'"),
        ({"cost": lambda v: max(v["x"], 0)}, "casadi's functions"),
        ({"horizon": 1e6}, "beyond the limit"),
        ({"observes": ["x", "w"]}, "unknown state in observes"),
        ({"solver": "fatrop"}, "unknown solver"),
    ],
)
def test_bad_setting_is_named(mass, options, message):
    with pytest.raises(EqlctlError, match=message):
        MPC(mass, **{"target": {"x": 0}} | options)


def test_model_without_an_input_term_is_refused():
    with pytest.raises(EqlctlError, match="no input appears"):
        MPC(eqlctl.Model.from_equations({"x": -x}, inputs={"u": (-1, 1)}, dt=0.1), target={"x": 0})


def test_moving_target_ends_without_an_offset():
    policy = MPC(pendulum_model(bound=6.0), target={"theta": lambda time: min(time, 1.0)})
    assert closed_loop(policy, pendulum, [0, 0], 6)[-1, 0] == pytest.approx(1, abs=2e-3)


def test_course_beyond_a_limit_is_reported(mass):
    policy = MPC(mass, target={"x": lambda time: min(time, 5.0)}, limits={"x": (-1, 1)})
    assert closed_loop(policy, pushed(), [0, 0], 3)[:, 0].max() < 1.05 and policy.last.status in (
        "unreachable",
        "outside_limits",
    )


@pytest.mark.parametrize(("equations", "speed"), [({"w": "10*i - w", "i": "u - 5*i"}, 100), ({"w": "300*u - w"}, 2000)])
def test_hand_written_model_in_large_units(equations, speed):
    model = eqlctl.Model.from_equations(equations, inputs={"u": (-100, 100)}, dt=0.02)
    policy = MPC(model, target={"w": speed})
    states = closed_loop(policy, model.derivative, np.zeros(len(equations)), 8)
    assert states[-1, 0] == pytest.approx(speed, rel=1e-3) and policy.last.status == "ok"


def test_c_export_refuses_a_target_that_cannot_be_held(tmp_path):
    with pytest.raises(EqlctlError, match="no steady state"):
        eqlctl.export_c(MPC(pendulum_model(), target={"theta": np.pi / 2}), tmp_path, start={"theta": 0})


@pytest.mark.parametrize(
    ("equations", "bounds", "target"),
    [
        ({"x": "0.2 - 0.01*x + 0.002*u**2"}, (0, 24), 70),
        ({"x": "v", "v": "10*u**2 - 9.81 - 0.5*v"}, (0, 2), 1),
        ({"x": "u**3 - x"}, (-2, 2), 1),
    ],
    ids=["heater", "fan", "cubic"],
)
def test_input_with_no_slope_at_zero(equations, bounds, target):
    model = eqlctl.Model.from_equations(equations, inputs={"u": bounds}, dt=1.0 if target == 70 else 0.02)
    policy = MPC(model, target={"x": target})
    states = closed_loop(policy, model.derivative, np.zeros(len(equations)), 600 * model.dt)
    assert states[-1, 0] == pytest.approx(target, rel=0.01) and policy.last.status == "ok"


def test_limit_that_never_binds_changes_nothing(mass):
    free, limited = (
        closed_loop(MPC(mass, target={"x": 0.2}, limits={"x": (-50, 50)} | limits), pushed(), [0, 0], 3)
        for limits in ({}, {"v": (-0.3, 0.3)})
    )
    assert free[:, 1].max() < 0.25
    np.testing.assert_allclose(limited, free, atol=1e-4)


@pytest.mark.parametrize("drive", ["u - 0.4*sign(u)*sqrt(Abs(u))", "sign(u)*sqrt(Abs(u))"])
def test_input_with_an_infinite_slope_still_balances(drive):
    rates = {"theta": "omega", "omega": f"20*sin(theta) + 3*({drive})"}
    model = eqlctl.Model.from_equations(rates, inputs={"u": (-10, 10)}, dt=0.01, angles=["theta"])
    policy, rng = MPC(model, target={"theta": 0}), np.random.default_rng(0)
    states = closed_loop(policy, lambda x, u: model.derivative(x, u) + np.array([0, rng.normal(0, 0.1)]), [0.1, 0], 5)
    assert np.abs(states[200:, 0]).max() < 0.02 and policy.last.status == "ok"


def test_level_is_found_though_the_tank_above_is_empty():
    rates = {"upper": "u - sqrt(upper)", "lower": "sqrt(upper) - 0.5*sqrt(lower)"}
    tanks = eqlctl.Model.from_equations(rates, inputs={"u": (0, 2)}, dt=0.1)
    policy = MPC(tanks, target={"lower": 1.2})
    assert closed_loop(policy, tanks.derivative, [0, 0], 30)[-1, 1] == pytest.approx(1.2, abs=5e-3)
    assert policy.last.status == "ok"
