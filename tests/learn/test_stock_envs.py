"""Envs that other people wrote."""

import gymnasium as gym
import mujoco
import numpy as np
import pytest
import stock_envs
from systems import PENDULUM_RATE, OdeEnv

import eqlctl
from eqlctl.controllers.episode import run_episode
from eqlctl.testing import assert_equations


def test_pendulum_is_a_clipped_float32_map():
    env, model = stock_envs.learned("Pendulum-v1", 0)
    assert_equations(model, {"theta": "omega", "omega": "15*sin(theta) + 3*u"}, rtol=1e-5)
    assert model.stepping.rule == "semi-implicit" and "omega was clipped" in str(model)
    assert run_episode(env, eqlctl.MPC(model, target={"theta": 0}), steps=200, seed=0).holds(
        {"theta": 0}, 0.05, seconds=4
    )


def test_mountain_car():
    result = stock_envs.mountain_car(0)
    assert result["cos 3x"] and result["flag"]


@pytest.mark.parametrize("name", ["CartPole-v1", pytest.param("InvertedPendulum-v5", marks=pytest.mark.slow)])
def test_balances_after_short_episodes(name):
    assert stock_envs.balance(name, 0)["full episode"]


def test_reacher():
    assert stock_envs.reacher(0)["within 1 cm"]


def test_episodes_of_one_step():
    env = gym.wrappers.TimeLimit(OdeEnv(spread=3.0), 1)
    trials = eqlctl.collect(env, seconds=3, observes=["theta", "omega"], angles=["theta"])
    assert_equations(eqlctl.identify(trials), {"omega": PENDULUM_RATE}, rtol=1e-4)


def test_dict_observations_name_themselves_and_reach_the_controller():
    space = gym.spaces.Dict([(name, gym.spaces.Box(-np.inf, np.inf, (1,), np.float64)) for name in ("theta", "omega")])
    env = gym.wrappers.TransformObservation(OdeEnv(), lambda state: {"omega": state[1:], "theta": state[:1]}, space)
    model = eqlctl.identify(eqlctl.collect(env, angles=["theta"]))
    assert_equations(model, {"omega": PENDULUM_RATE}, rtol=1e-4)
    assert run_episode(env, eqlctl.MPC(model, target={"theta": 0}), steps=200, seed=0).holds(
        {"theta": 0}, 0.02, seconds=1
    )


def test_layout_is_inferred_and_printed(capsys):
    (trial, *_) = eqlctl.collect(gym.make("Reacher-v5"))
    assert trial.signals.observes == (
        "cos(angle0)",
        "cos(angle1)",
        "sin(angle0)",
        "sin(angle1)",
        None,
        None,
        "obs6",
        "obs7",
        None,
        None,
    )
    assert "skipped obs8 (follows from other entries)" in capsys.readouterr().out


def test_wrapped_angle_is_inferred(env):
    anonymous = gym.wrappers.TransformObservation(env, np.float32, gym.spaces.Box(-np.inf, np.inf, (4,)))
    assert eqlctl.collect(anonymous)[0].signals.angles == ("obs1",)


def test_what_cannot_be_inferred_is_asked_for():
    with pytest.raises(eqlctl.EqlctlError, match=r"nothing tells which.*observes="):
        eqlctl.collect(OdeEnv(sense=lambda state: [np.cos(state[0]), np.sin(state[0])]))
    with pytest.raises(eqlctl.EqlctlError, match=r"3 actions stands for.*action_values="):
        eqlctl.collect(gym.make("Acrobot-v1"))


class DampedHinge(gym.Env):
    """ω' = 4u − 2ω − 19.62 sin θ in MuJoCo, read from sensors that lag by one inner step."""

    dt = 0.02
    action_space = gym.spaces.Box(-3, 3, (1,))
    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)

    def __init__(self, integrator):
        self.model = mujoco.MjModel.from_xml_string(
            f"""<mujoco><option timestep="0.005" integrator="{integrator}"/><worldbody><body>
            <joint name="j" axis="0 1 0" damping="0.5"/><inertial pos="0 0 -0.5" mass="1" diaginertia="1e-9 1e-9 1e-9"/>
            </body></worldbody><actuator><motor joint="j"/></actuator>
            <sensor><jointpos joint="j"/><jointvel joint="j"/></sensor></mujoco>"""
        )

    def reset(self, *, seed=None, options=None):
        self.data = mujoco.MjData(self.model)
        return self.data.sensordata.copy(), {}

    def step(self, action):
        self.data.ctrl[:] = action
        mujoco.mj_step(self.model, self.data, 4)
        return self.data.sensordata.copy(), 0.0, False, False, {}


@pytest.mark.parametrize("integrator", ["RK4", "Euler", "implicitfast"])
def test_mujocos_constants_are_physical_or_the_note_says_by_how_much_they_are_not(integrator):
    model = eqlctl.identify(eqlctl.collect(DampedHinge(integrator), observes=["a", "w"], angles=["a"]))
    notes, shrink = " ".join(model.record.notes), 1 if integrator == "RK4" else 1.01
    eqlctl.testing.assert_equations(model, {"w": f"(4*u - 2*w - 19.62*sin(a))/{shrink}"}, rtol=1e-4)
    assert model.delay == pytest.approx(0.005) and "Left out" not in notes
    assert ("step rule" in notes and "1.0% larger" in notes) == (shrink > 1)
