"""The C export and `compile=True`, beside the Python controller."""

import ctypes
import pickle
import re
import subprocess

import casadi as ca
import compiled
import gymnasium as gym
import measures
import numpy as np
import pytest
from systems import TOOL, closed_loop, joints_model, pendulum, pendulum_model, tool

import eqlctl
from eqlctl import MPC, EqlctlError

pytestmark = pytest.mark.skipif(not compiled.COMPILER, reason="no C compiler")
REALS = {"double": ctypes.c_double, "single": ctypes.c_float}
STRICT = "-Wall", "-Wdouble-promotion", "-Werror", "-Wno-unused"


def exported(policy, folder, precision="double", **options):
    eqlctl.export_c(policy, folder, precision=precision, **options)
    library = compiled.build(folder, *STRICT)
    return compiled.CompiledPolicy(policy.model, library, REALS[precision]), library


@pytest.mark.slow
def test_compiled_policy_gives_the_same_actions_and_pickles(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = {"target": {"theta": np.pi}, "limits": {"omega": (-5.5, 5.5)}}
    plain, fast = (MPC(pendulum_model(), compile=flag, **options) for flag in (False, True))
    runs = [closed_loop(each, pendulum, [0.1, 0], 6) for each in (plain, fast)]
    np.testing.assert_allclose(*runs, atol=1e-6)
    assert pickle.loads(pickle.dumps(fast))(runs[1][-1]) == fast(runs[1][-1])
    assert not list(tmp_path.iterdir())


def test_missing_compiler_is_named(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(EqlctlError, match="needs a C compiler, and 'no-such-compiler'"):
        MPC(pendulum_model(), target={"theta": 0}, compile=True)


@pytest.mark.parametrize("precision", REALS)
def test_setter_moves_the_tool_and_refuses_what_cannot_be_held(precision, tmp_path):
    arm = joints_model()
    policy = MPC(arm, outputs=TOOL, target={"up": 1, "across": 0.5})
    policy, library = exported(policy, tmp_path, precision, start={"a": 0})
    state = closed_loop(policy, arm.derivative, np.zeros(6), 5)[-1]
    np.testing.assert_allclose(tool(state), [0.5, 1], atol=1e-3)
    assert [policy.set_target(each) for each in ([0.2, -0.9], [0, 2], [np.nan, 0])] == ["ok", *["unreachable"] * 2]
    state = closed_loop(policy, arm.derivative, state, 5)[-1]
    outputs = (REALS[precision] * 2)()
    library.eqlctl_outputs((REALS[precision] * 6)(*state), outputs)
    np.testing.assert_allclose([tool(state), list(outputs)], [[-0.9, 0.2]] * 2, atol=1e-3)
    assert policy.last.status == "ok"


@pytest.mark.parametrize("precision", REALS)
def test_disturbance_and_limit_on_an_output_reach_c(precision, tmp_path):
    model = eqlctl.Model.from_equations({"x": "v", "v": "u + d"}, inputs={"u": (-5, 5)}, dt=0.02, disturbances=["d"])
    policy = MPC(model, target={"x": 0}, outputs={"energy": lambda v: v["v"] ** 2 / 2}, limits={"energy": (None, 0.5)})
    policy, _ = exported(policy, tmp_path, precision, start={"x": 0})
    assert policy([0, 0]) == 0 and policy.last.status == "bad_observation"
    assert policy.set_target([3]) == "ok"
    states = [np.zeros(2)]
    for step in range(400):
        push = 2.0 * (step > 70)
        states.append(model.step(states[-1], [*policy(states[-1], {"d": push}), push]))
    assert 0.95 < np.max(states, axis=0)[1] <= 1.001 and states[-1][0] == pytest.approx(3, abs=1e-3)
    policy(states[-1], {"d": 9.0})
    assert policy.last.status == policy.set_target([1]) == "unreachable"


@pytest.mark.parametrize("noise", [0.0, 0.01])
def test_single_precision_swings_up_and_tells_a_fault(model, noise, tmp_path):
    env = gym.make(measures.STANDARD, sensor_noise=noise)
    policy, _ = exported(measures.default_policy(model, env), tmp_path, "single")
    episode = measures.swing_up(env, policy, 0)
    assert measures.is_upright(episode, env) and episode.statuses.count("ok") > 0.97 * len(episode.statuses)
    assert "mismatch" in [(policy([0, 0.3, 0, 0]), policy.last.status)[1] for _ in range(40)]


@pytest.mark.parametrize("precision", REALS)
@pytest.mark.slow
def test_header_states_units_and_sizes(model, env, precision, tmp_path):
    outputs = {"tip */ #error\\\n": lambda v: ca.cos(v["theta"])}
    eqlctl.export_c(measures.default_policy(model, env, outputs=outputs), tmp_path, precision=precision)
    header, library = (tmp_path / "eqlctl.h").read_text(), compiled.build(tmp_path, "-O2", "-fstack-usage")
    assert "[3] theta_dot: rad/s" in header and "[2] x_dot: the unit of x per second" in header
    code, stack, memory = (
        int(re.search(rf"(\d+) {words}", header)[1]) for words in ("kB of code", "kB of st", "bytes")
    )
    assert memory == ctypes.c_ulong.in_dll(library, "eqlctl_controller_size").value
    measured = subprocess.run(["size", tmp_path / "eqlctl.so"], capture_output=True, text=True, check=True).stdout
    frames = [int(line.split("\t")[1]) for path in tmp_path.glob("*.su") for line in path.read_text().splitlines()]
    print(code, measured, stack, sorted(frames)[-9:], memory)
    assert 0.5 < 1e3 * code / int(measured.splitlines()[1].split()[0]) < 2 and 1e3 * stack > sum(sorted(frames)[-4:])
