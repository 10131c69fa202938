"""Outputs in targets, limits and weights, and a cost that reads the time and the target."""

import copy
import math

import casadi as ca
import limits as benchmark
import numpy as np
import pytest
from systems import TOOL, closed_loop, joints_model, tool

import eqlctl
from eqlctl import MPC, EqlctlError

CAR = {"x": "v*cos(h)", "y": "v*sin(h)", "h": "2*v*tan(s)", "v": "a"}


@pytest.fixture(scope="module")
def car():
    return eqlctl.Model.from_equations(CAR, inputs={"s": (-0.6, 0.6), "a": (-2, 2)}, dt=0.05, angles=["h"])


@pytest.fixture(scope="module")
def arm():
    return joints_model()


@pytest.fixture(scope="module")
def mass():
    return eqlctl.Model.from_equations({"x": "v", "v": "u"}, inputs={"u": (-5, 5)}, dt=0.02)


@pytest.mark.parametrize("power", [1, 2])
def test_car_passes_an_obstacle_that_is_dead_ahead(car, power):
    outputs = {"gap": lambda v: ca.hypot(v["x"] - 12, v["y"]) ** power}
    policy = MPC(car, target={"x": lambda t: 1.5 * t, "y": 0}, outputs=outputs, limits={"gap": (1, None)})
    states = closed_loop(policy, car.derivative, [0, 0, 0, 1.5], 14)
    assert 1 <= np.hypot(states[:, 0] - 12, states[:, 1]).min() < 1.03
    np.testing.assert_allclose(states[-1, :2], [21, 0], atol=0.01)
    assert policy.last.status == "ok"


@pytest.mark.slow
def test_learned_car_passes_obstacles_under_noise():
    result = benchmark.obstacles("circle", 0.01, 0)
    assert result["clear"] and result["back on the path"] and result["farthest off m"] < 2


def test_car_follows_a_circle_and_holds_a_speed(car):
    circle = {"x": lambda t: 5 * np.sin(0.3 * t), "y": lambda t: 5 - 5 * np.cos(0.3 * t)}
    policy = MPC(car, target=circle)
    end = closed_loop(policy, car.derivative, [0, 0, 0, 0], 20)[-1]
    np.testing.assert_allclose(end[:2], [course(20) for course in circle.values()], atol=0.01)
    policy.target = {"v": 1, "y": 0}
    np.testing.assert_allclose(closed_loop(policy, car.derivative, end, 15)[-1, 1::2], [0, 1], atol=0.01)
    assert policy.last.status == "ok"


def test_inside_an_obstacle_is_said_and_a_target_there_is_unreachable(car):
    outputs = {"gap": lambda v: ca.hypot(v["x"] - 3, v["y"]) - 1}
    policy = MPC(car, target={"x": 3.2, "y": 0}, outputs=outputs, limits={"gap": (0, None)})
    states = closed_loop(policy, car.derivative, [0, 0, 0, 0], 8)
    assert policy.last.status == "unreachable" and np.hypot(states[:, 0] - 3, states[:, 1]).min() > 0.999
    policy.reset()
    policy([3.0, 0.5, 0.0, 0.0])
    assert policy.last.status == "outside_limits"


def test_tool_reaches_positions_from_a_singular_pose(arm):
    policy, state = MPC(arm, outputs=TOOL, target={"across": 0, "up": 0}), np.zeros(6)
    for place in [(0, 0.7), (1.45, 0.2), (-0.1, 0.05), (-0.8, -1)]:
        policy.target = dict(zip(TOOL, place))
        state = closed_loop(policy, arm.derivative, state, 5)[-1]
        np.testing.assert_allclose(tool(state), place, atol=2e-4)
        assert policy.last.status == "ok" and np.abs(state[3:]).max() < 1e-2
    policy.target = {"across": 1.55, "up": 0}
    policy(state)
    assert policy.last.status == "unreachable"


def test_tool_finds_a_pose_within_the_joints_limits(arm):
    limits = {"a": (-0.2, 3), "b": (-2.5, 0.1), "c": (-1, 1)}
    policy = MPC(arm, outputs=TOOL, target={"across": 0.2, "up": 1}, limits=limits)
    states = closed_loop(policy, arm.derivative, np.zeros(6), 5)
    np.testing.assert_allclose(tool(states[-1]), [0.2, 1], atol=1e-3)
    assert all(low <= joint.min() and joint.max() <= high for joint, (low, high) in zip(states.T, limits.values()))


def test_tool_follows_a_circle(arm):
    target = {"across": lambda t: 0.6 + 0.3 * np.cos(t), "up": lambda t: 0.5 + 0.3 * np.sin(t)}
    states = closed_loop(MPC(arm, outputs=TOOL, target=target), arm.derivative, [0, 1, 1, 0, 0, 0], 9)
    wanted = [course(0.02 * np.arange(451)) for course in target.values()]
    np.testing.assert_allclose(np.array(tool(states.T))[:, 200:], np.array(wanted)[:, 200:], atol=5e-3)


def test_weight_of_an_output_counts(mass):
    def fastest(**weights):
        policy = MPC(mass, target={"x": 1}, outputs={"kph": lambda v: 3.6 * v["v"]}, weights=weights)
        return closed_loop(policy, mass.derivative, [0, 0], 2)[:, 1].max()

    assert fastest(kph=1) < 0.5 * fastest()


def test_cost_reads_the_target_the_time_and_outputs(mass):
    def cost(v):
        return 100 * (v["double"] - 2 * v.target["x"] - 0.2 * (v.time > 4)) ** 2 + v["v"] ** 2 + 0.1 * v["u"] ** 2

    policy = MPC(mass, target={"x": 1}, outputs={"double": lambda v: 2 * v["x"]}, cost=cost)
    policy.target = {"x": -0.5}
    policy.model = mass  # a rebuild keeps the user's functions, and so does a copy
    states = closed_loop(copy.deepcopy(policy), mass.derivative, [0, 0], 6)
    np.testing.assert_allclose(states[[140, -1], 0], [-0.5, -0.4], atol=5e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outputs": [1]}, "outputs must map"),
        ({"outputs": {"x": lambda v: v["v"]}}, "name of a state"),
        ({"outputs": {"y": lambda v: v["u"]}}, "'y' uses 'u', but can read only"),
        ({"outputs": {"y": lambda v: max(v["x"], 0)}}, "casadi's functions"),
        ({"outputs": {"y": lambda v: math.sin(v["x"])}}, "not math.sin"),
        ({"outputs": {"y": lambda v: v["v"] + math.sin(v["x"])}}, "not math.sin"),
        ({"outputs": {"y": lambda v: ca.vertcat(v["x"], v["v"])}}, "one number"),
        ({"outputs": {"y": lambda v: v["x"]}, "limits": {"y": (1, 2)}, "target": {"y": 0}}, "outside its limits"),
        ({"outputs": {"y": lambda v: v["x"]}, "target": {"z": 0}}, "unknown state or output"),
    ],
)
def test_bad_output_is_named(mass, options, message):
    with pytest.raises(EqlctlError, match=message):
        MPC(mass, **{"target": {"x": 0}} | options)


@pytest.mark.parametrize("start", [0, -2000])
def test_car_at_speed_stays_at_it_wherever_it_is(car, start):
    states = closed_loop(MPC(car, target={"v": 30, "y": 0, "h": 0}), car.derivative, [start, 0, 0, 30], 3)
    np.testing.assert_allclose(states[:, 3], 30, atol=0.01)


def test_thin_obstacle_is_not_missed_within_a_long_stage():
    rates = {"x": "vx", "y": "vy", "vx": "a", "vy": "b"}
    point = eqlctl.Model.from_equations(rates, inputs={"a": (-2, 2), "b": (-2, 2)}, dt=0.01)
    outputs = {"gap": lambda v: ca.hypot(v["x"] - 10, v["y"])}
    policy = MPC(point, target={"x": 20, "y": 0}, outputs=outputs, limits={"gap": (0.05, None)})
    states = closed_loop(policy, point.derivative, np.zeros(4), 7)
    assert policy.task.stride > 50 and states[-1, 0] > 12 and np.hypot(states[:, 0] - 10, states[:, 1]).min() >= 0.05


def test_limit_holds_against_a_cost_that_grows_with_time(mass):
    def cost(v):
        return v.time * (v["x"] - v.target["x"]) ** 2 + 1e-3 * v["u"] ** 2

    policy = MPC(mass, target={"x": 3}, limits={"v": (-0.3, 0.3)}, cost=cost)
    assert 0.29 < closed_loop(policy, mass.derivative, [0, 0], 3)[:, 1].max() <= 0.3


def test_moving_output_out_of_reach_is_said(arm):
    policy = MPC(arm, outputs=TOOL, target={"across": lambda t: 1.6, "up": 0})
    closed_loop(policy, arm.derivative, np.zeros(6), 0.2)
    assert policy.last.status == "unreachable"


def test_norm_that_is_zero_at_the_target_does_no_harm(arm):
    outputs = {"speed": lambda v: ca.hypot(v["a_dot"], v["b_dot"])}
    policy = MPC(arm, target={"a": 1, "b": 1, "c": 0}, outputs=outputs, limits={"speed": (None, 0.5)})
    states = closed_loop(policy, arm.derivative, np.zeros(6), 6)
    assert np.hypot(states[:, 3], states[:, 4]).max() <= 0.5 and policy.last.status == "ok"
    np.testing.assert_allclose(states[-1, :2], 1, atol=0.01)


def test_tool_goes_the_long_way_round_to_the_far_side_of_a_joints_range(arm):
    outputs = {"cos": lambda v: ca.cos(v["a"]), "sin": lambda v: ca.sin(v["a"])}
    policy = MPC(arm, outputs=outputs, target={"cos": np.cos(2.65), "sin": -np.sin(2.65)}, limits={"a": (-2.8, 2.8)})
    assert closed_loop(policy, arm.derivative, [2.5, 0, 0, 0, 0, 0], 6)[-1, 0] == pytest.approx(-2.65, abs=1e-3)


def test_car_keeps_to_a_winding_path_however_wide_its_ground(car):
    path = {"x": lambda t: 1.5 * t, "y": lambda t: np.sin(0.6 * t)}
    policy = MPC(car, target=path, limits={"x": (-50, 50), "y": (-15, 15)})
    states = closed_loop(policy, car.derivative, [0, 0, np.arctan(0.4), np.hypot(1.5, 0.6)], 15)
    assert np.abs(states[:, 1] - path["y"](0.05 * np.arange(301))).max() < 0.15
