"""Quaternions as states: in logs, in learning, in simulation and in control."""

from dataclasses import replace

import compiled
import gymnasium as gym
import measures
import numpy as np
import pandas as pd
import pytest
import sympy

import eqlctl
from eqlctl import EqlctlError, testing
from eqlctl.controllers.episode import run_episode
from eqlctl.data import rotations

Q, W = ("qw", "qx", "qy", "qz"), ("wx", "wy", "wz")


def body(in_body=True, gain=1.0):
    """Damped, with a torque about each axis and a weight that hangs off its centre."""
    q, w = sympy.symbols(Q), sympy.symbols(W)
    turning, up = rotations.rate(q, [gain * each for each in w], in_body), rotations.matrix(q)[2]
    spins = [(4 * sympy.Symbol(f"u{k}") - gain * w[k] + [-up[1], up[0], 0][k]) / gain for k in range(3)]
    inputs = {f"u{k}": (-1, 1) for k in range(3)}
    return eqlctl.Model.from_equations(dict(zip(Q + W, turning + spins)), inputs=inputs, dt=0.02, rotations=[Q])


def flipped(trial):
    signs = np.where(np.arange(7) < 4, np.random.default_rng(0).choice([-1, 1], (len(trial.time), 1)), 1)
    return replace(trial, states=trial.states * signs)


class Flipping(gym.ObservationWrapper):
    def observation(self, observation):
        return observation * np.repeat([self.np_random.choice([-1, 1]), 1], [4, 3])


@pytest.fixture(scope="module")
def tumbling():
    return eqlctl.collect(eqlctl.ModelEnv(body()), seconds=5)


@pytest.mark.parametrize(("in_body", "gain"), [(True, 1.0), (False, 1.0), (True, np.pi / 180)])
def test_kinematics_and_matrix_entries_are_found_whatever_the_signs(in_body, gain):
    truth = body(in_body, gain)
    model = eqlctl.identify(list(map(flipped, eqlctl.collect(eqlctl.ModelEnv(truth), seconds=5))))
    testing.assert_equations(model, truth, rtol=1e-3)
    assert model.record.verdict == "exact"


def test_norm_holds_and_the_file_keeps_the_rotation(tmp_path):
    body().save(tmp_path / "body.json")
    model = replace(eqlctl.load(tmp_path / "body.json"), dt=0.2)
    path = model.simulate([1, 0, 0, 0, 0, 0, 0], np.ones((200, 3)))
    np.testing.assert_allclose(np.linalg.norm(path[:, :4], axis=1), 1, atol=1e-12)
    assert model.rotations == (Q,) and not any(name.startswith("q") for name in model.parameters)


def test_refit_and_known_equations(tumbling):
    truth = body()
    testing.assert_equations(truth.with_parameters(wx__u0=3.0).refit(tumbling), truth, rtol=1e-3)
    model = eqlctl.identify(tumbling, known={"wz": "k*u2 - b*wz"})
    testing.assert_equations(model, truth, rtol=1e-3)


def test_log_with_lost_rows_through_the_command_line(tumbling, cli, tmp_path):
    trial = flipped(tumbling[0])
    table = pd.DataFrame(
        np.column_stack([trial.time[:-1], trial.states[:-1], trial.inputs]), columns=["t", *trial.signals.variables]
    )
    table.loc[100, list(Q)] = 0
    table.to_csv(tmp_path / "log.csv", index=False)
    columns = "--time", "t", "--states", ",".join(Q + W), "--inputs", "u0,u1,u2", "--rotations", ",".join(Q)
    code, printed, _ = cli("fit", tmp_path / "log.csv", *columns, "--out", tmp_path / "body.json")
    assert code == 0 and "no unit quaternion" in printed
    testing.assert_equations(eqlctl.load(tmp_path / "body.json"), body())
    assert cli("check", tmp_path / "body.json", tmp_path / "log.csv", "--time", "t", "--max-error", 0.01)[0] == 0


def test_other_declarations_work_or_are_named_as_faults(tumbling):
    def declared(names):
        return [replace(trial, signals=trial.signals.replace(rotations=names)) for trial in tumbling]

    # With its scalar last, a quaternion is that of other axes, so the equations come out the same.
    model, x = eqlctl.identify(declared([(*Q[1:], Q[0])])), rotations.normalised(np.arange(7.0), np.arange(4))
    np.testing.assert_allclose(model.derivative(x, [1, 2, 3]), body().derivative(x, [1, 2, 3]), atol=1e-3)
    with pytest.raises(EqlctlError, match="no three signals"):
        eqlctl.identify([replace(trial, states=trial.states * [1, 1, 1, 1, 1, 1, 9]) for trial in tumbling])
    with pytest.raises(EqlctlError, match="no unit quaternion"):
        declared([(*Q[1:], "wx")])
    assert "may be a quaternion" in str(eqlctl.identify(declared([]), max_seconds=0.5))


@pytest.mark.parametrize("target", [(0, 0, 0, 1), (-0.6, 0.48, 0, 0.64)])
def test_turns_the_short_way_whatever_the_signs(target):
    env, target = Flipping(eqlctl.ModelEnv(body())), dict(zip(Q, target))
    policy = eqlctl.MPC(body(), target=target)
    episode = run_episode(env, policy, steps=300, seed=0, options={"state": [0.8, 0, 0, -0.6, 0, 0, 0]})
    assert episode.holds(target, 2e-3, seconds=0.5) and set(episode.statuses) == {"ok"}
    assert np.linalg.norm(episode.states[:, 4:], axis=1).sum() * episode.dt < 2.2
    np.testing.assert_allclose(np.linalg.norm(policy.last.plan[:, :4], axis=1), 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": {"qw": 1}}, "all of"),
        ({"target": dict.fromkeys(Q, 1)}, "unit quaternion"),
        ({"target": {"wx": 0}, "limits": {"qx": (-0.1, 0.1)}}, "qx"),
    ],
)
def test_part_of_a_quaternion_is_no_target_and_no_limit(options, message):
    with pytest.raises(EqlctlError, match=message):
        eqlctl.MPC(body(), **options)


class Reframed(gym.ObservationWrapper):
    """With the velocity in the body's axes, or the angular velocity in the world's."""

    def __init__(self, env, in_body):
        super().__init__(env)
        self.in_body = in_body

    def observation(self, x):
        turn = np.array(rotations.matrix(x[3:7]))
        return np.concatenate([x[:7], x[7:10] @ turn, x[10:]] if self.in_body else [x[:10], turn @ x[10:]])


@pytest.mark.slow
@pytest.mark.parametrize("in_body", [True, False])
def test_quadrotor_is_exact_in_other_axes(in_body):
    env = Reframed(gym.make("eqlctl/Quadrotor-v0"), in_body)
    trials = eqlctl.collect(env, observes=env.unwrapped.observes, rotations=[Q], limits=env.unwrapped.limits)
    model = eqlctl.identify(trials)
    x = env.observation(env.reset(options={"state": [0, 0, 0, 0.5, -0.1, 0.7, 0.5, 1, -2, 1, 2, -1, 3]})[1]["state"])
    assert model.record.verdict == "exact" and model.record.method == "eql"
    np.testing.assert_allclose(model.step(x, [1, 2, 3, 5]), env.step(np.float32([1, 2, 3, 5]))[0], atol=1e-5)


@pytest.mark.slow
def test_thrust_turns_with_the_body_under_noise():
    env = gym.make("eqlctl/Quadrotor-v0", sensor_noise=0.002)
    model = eqlctl.identify(eqlctl.collect(env))
    testing.assert_terms(model, {name: env.unwrapped.true_equations()[name] for name in ("vx", "vy", "vz")})


@pytest.mark.slow
@pytest.mark.skipif(not compiled.COMPILER, reason="no C compiler")
def test_exported_controller_starts_at_any_heading(tmp_path):
    env = gym.make("eqlctl/Quadrotor-v0")
    plant, model = env.unwrapped, measures.true_model(env)
    policy = eqlctl.MPC(model, target=plant.target, limits=plant.limits)
    eqlctl.export_c(policy, tmp_path, start=dict(zip(model.states, plant.rest)))
    exported = compiled.CompiledPolicy(model, compiled.build(tmp_path, "-O0"))
    for heading in (0.0, 1.0, 3.0):
        attitude = [np.cos(heading / 2), 0, 0, np.sin(heading / 2)]
        episode = run_episode(env, exported, steps=400, seed=0, options={"state": [0, 0, 0, *attitude] + [0] * 6})
        assert episode.holds(plant.target | dict(zip(Q, attitude)), 0.01, seconds=0.5)
        assert np.abs(episode.states[:, 4:6]).max() < 0.3


def test_a_denominator_is_judged_on_unit_quaternions_alone():
    equations = body().equations | {"wx": "4*u0/(1.1 - qx**2 - qy**2) - wx"}
    model = eqlctl.Model.from_equations(equations, inputs={f"u{k}": (-1, 1) for k in range(3)}, dt=0.02, rotations=[Q])
    assert np.isfinite(eqlctl.MPC(model, target={"wx": 0})([1, 0, 0, 0, 0, 0, 0])).all()


def test_quadrotor_rights_itself_and_keeps_its_heading():
    env = gym.make("eqlctl/Quadrotor-v0")
    plant, model = env.unwrapped, measures.true_model(env)
    policy = eqlctl.MPC(model, target=plant.target, limits=plant.limits)
    start = [0, 0, 1, -0.5, -0.5, -0.5, -0.5] + [0] * 6
    episode = run_episode(env, policy, steps=600, seed=0, options={"state": start})
    assert episode.holds(plant.target, 0.01, seconds=1) and not episode.touched_stop
    np.testing.assert_allclose(np.abs(episode.states[-1, 3:7]), [0.707, 0, 0, 0.707], atol=0.05)


@pytest.mark.slow
def test_quadrotor_from_safe_trials_to_a_report(cli, tmp_path):
    code, printed, _ = cli("swingup", "--env", "eqlctl/Quadrotor-v0", "--out", tmp_path)
    assert code == 0 and "Success" in printed and (tmp_path / "run.gif").exists()
    testing.assert_equations(
        eqlctl.load(tmp_path / "model.json"), gym.make("eqlctl/Quadrotor-v0").unwrapped.true_equations()
    )
