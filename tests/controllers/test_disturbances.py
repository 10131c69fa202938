"""A measured disturbance, from the trials to the policy."""

import gymnasium as gym
import numpy as np
import pytest
from systems import OdeEnv, pendulum_log, write_log

import eqlctl
from eqlctl import MPC, EqlctlError

RATE = "2*u - 9.81*sin(theta) - 0.1*omega + 1.5*wind*cos(theta)"
NAMES = {"observes": ["theta", "omega", "wind"], "angles": ["theta"], "disturbances": ["wind"]}


def wind(time):
    return np.sin(1.7 * time) + 0.5 * np.sin(4.3 * time)


class Windy(OdeEnv):
    """Its third state is the time, and its torque acts `late` steps late."""

    def __init__(self, is_smooth=False, late=0):
        def rate(x, u):
            gust = wind(x[2] if is_smooth else self.began)
            return x[1], 2 * u[0] - 9.81 * np.sin(x[0]) - 0.1 * x[1] + 1.5 * gust * np.cos(x[0]), 1

        super().__init__(rate, (1, 0, 0), (4.0,), lambda x: np.array([*x[:2], wind(x[2])]))
        self.pending = [np.zeros(1)] * late

    def advance(self, state, inputs):
        self.began, self.pending = state[2], [*self.pending, inputs]
        return super().advance(state, self.pending.pop(0))


@pytest.fixture(scope="module")
def written():
    inputs = {"wind": (-2, 2), "u": (-4, 4)}
    return eqlctl.Model.from_equations(
        {"theta": "omega", "omega": RATE}, inputs=inputs, dt=0.02, angles=["theta"], disturbances=["wind"]
    )


@pytest.fixture(scope="module")
def learned():
    return eqlctl.identify(eqlctl.collect(Windy(), **NAMES))


def worst_miss(model, policy, course, told, steps=150, target=0.3):
    state, misses = np.array([target, 0.0]), []
    for step in range(steps):
        action = policy(state, disturbances={"wind": told(step)})
        state = model.step(state, [course(step), *action])
        misses.append(abs(state[0] - target))
    return max(misses)


@pytest.mark.parametrize(("is_smooth", "late"), [(False, 2), (True, 0)])
def test_learned_exactly_though_the_commands_are_held_or_late(is_smooth, late):
    model = eqlctl.identify(eqlctl.collect(Windy(is_smooth, late), **NAMES))
    eqlctl.testing.assert_equations(model, {"omega": RATE}, rtol=1e-4)
    assert (model.disturbances, model.record.verdict) == (("wind",), "exact")
    assert model.delay == pytest.approx(0.02 * late)


def test_positions_alone_give_the_disturbance_no_rate():
    (trial,) = eqlctl.collect(Windy(), trials=1, seconds=1, order=2, **NAMES | {"observes": ["theta", None, "wind"]})
    assert (trial.signals.states, trial.signals.inputs) == (("theta", "theta_dot"), ("u", "wind"))


def test_files_keep_it(learned, tmp_path):
    learned.save(tmp_path / "model.json")
    eqlctl.save_trials(eqlctl.collect(Windy(), seconds=1, **NAMES), tmp_path / "trials.npz")
    assert eqlctl.load(tmp_path / "model.json").score(eqlctl.load_trials(tmp_path / "trials.npz")).error < 1e-4
    assert eqlctl.load(tmp_path / "model.json").signals == learned.signals


def test_policy_reads_it_from_the_observation_and_never_commands_it(learned):
    env, policy = Windy(), MPC(learned, target={"theta": 0.3})
    observation = env.reset(seed=0)[0]
    for _ in range(250):
        observation = env.step(policy(observation))[0]
    assert observation[0] == pytest.approx(0.3, abs=1e-3) and policy.last.status == "ok"
    shooting = eqlctl.RandomShooting(learned, cost=lambda v: (v["u"] + v["wind"]) ** 2, horizon=0.12)
    assert shooting([0, 0, 1.5]) == pytest.approx([-1.5], abs=0.05)


def test_command_line_from_a_log_to_control(cli, learned, tmp_path):
    log = pendulum_log(300)
    path = write_log(tmp_path / "log.csv", np.column_stack([log, wind(log[:, 0])]), "t,theta,omega,u,wind")
    columns = "--time", "t", "--states", "theta,omega", "--inputs", "u", "--disturbances", "wind", "--angles", "theta"
    assert cli("fit", path, *columns, "--out", tmp_path / "logged.json")[0] == 0
    assert eqlctl.load(tmp_path / "logged.json").disturbances == ("wind",)
    assert cli("check", tmp_path / "logged.json", path, "--time", "t", "--max-error", 0.01)[0] == 0
    learned.save(tmp_path / "model.json")
    gym.register("Windy-v0", Windy)
    run = "--env", "Windy-v0", "--target", "theta=0.3", "--seconds", 6, "--out", tmp_path / "run"
    assert cli("control", tmp_path / "model.json", *run)[0] == 0


def test_a_step_that_is_measured_moves_nothing(written):
    def gust(step):
        return 2.0 * (step >= 50)

    told, untold = (
        worst_miss(written, MPC(written, target={"theta": 0.3}), gust, each) for each in (gust, lambda _: 0)
    )
    assert told < 1e-3 and untold > 20 * told


def test_a_forecast_prepares_for_a_gust_that_is_stronger_than_the_motor(written):
    gusts = 6.0 * ((np.arange(400) >= 60) & (np.arange(400) < 75))
    misses = [
        worst_miss(written, MPC(written, target={"theta": 0}), gusts.__getitem__, told, target=0.0)
        for told in (gusts.__getitem__, lambda step: gusts[step:], lambda _: lambda t: 6.0 * (1.199 < t < 1.499))
    ]
    assert misses[1] < 0.8 * misses[0] and misses[2] < 0.8 * misses[0]


def test_a_disturbance_that_is_too_strong_is_said_and_one_that_is_not_finite_is_ridden_out(written):
    policy = MPC(written, target={"theta": 0})
    good = policy([0, 0], disturbances={"wind": 2})
    for bad in (np.nan, -9999, [2, np.inf]):
        assert policy([0, 0], disturbances={"wind": bad}) == pytest.approx(good, abs=1e-3)
        assert policy.last.status == "bad_observation"
    policy([0, 0], disturbances={"wind": 20})
    assert policy.last.status == "unreachable"
    policy([0, 0], disturbances={"wind": 2})
    assert policy.last.status != "unreachable"


@pytest.mark.parametrize("late", [0, 4])
def test_limit_holds_under_gusts_that_are_shorter_than_a_stage(late):
    inputs = {"u": (-1, 1), "w": (-0.5, 0.5)}
    model = eqlctl.Model.from_equations({"x": "v", "v": "u + w"}, inputs=inputs, dt=0.02, disturbances=["w"])
    policy = MPC(model, target={"x": 5}, limits={"v": (-0.5, 0.5)}, delay=0.02 * late)
    gusts, states, sent = 0.5 - np.arange(400) // 37 % 2, [np.zeros(2)], [np.zeros(1)] * late
    for step in range(300):
        sent.append(policy(states[-1], disturbances={"w": gusts[step:]}))
        states.append(model.step(states[-1], [*sent[step], gusts[step]]))
    assert 0.45 < np.max(states, axis=0)[1] <= 0.5005


def test_model_env_plays_it(learned):
    env = eqlctl.ModelEnv(learned, disturbances={"wind": wind})
    assert env.action_space.shape == (1,)
    env.reset(options={"state": [0.1, 0]})
    env.step([0.0])
    state, observation = env.state, env.step([1.0])[0]
    np.testing.assert_allclose(observation, [*learned.step(state, [1, wind(0.02)]), wind(0.04)])
    with pytest.raises(EqlctlError, match="give 'wind' in disturbances"):
        eqlctl.ModelEnv(learned)


def test_mistakes_are_named(written):
    policy = MPC(written, target={"theta": 0})
    for given, message in (
        (None, "lacks 'wind'"),
        ({"rain": 1}, "unknown disturbance"),
        ([1], "must map"),
        ({"wind": "gale"}, "must be a number"),
    ):
        with pytest.raises(EqlctlError, match=message):
            policy([0, 0], disturbances=given)
    with pytest.raises(EqlctlError, match="unknown name in limits 'wind'"):
        MPC(written, target={"theta": 0}, limits={"wind": (0, 1)})
    with pytest.raises(EqlctlError, match="in disturbances 'rain'"):
        eqlctl.collect(Windy(), **NAMES | {"disturbances": ["rain"]})


def test_hidden_rate_does_not_pass_for_a_long_delay():
    env = OdeEnv(
        lambda x, u: (x[1], 2 * u[0] - 3 * x[0] - 0.5 * x[1] + wind(x[2]), 1),
        (0, 0, 0),
        sense=lambda x: np.array([x[0], wind(x[2])]),
    )
    trials = eqlctl.collect(env, observes=["x", "wind"], disturbances=["wind"])
    model = eqlctl.identify(trials, known={"x": "v", "v": "g*u - k*x - c*v + d*wind"}, hidden=1)
    assert model.delay < 0.002 and model.parameters == pytest.approx({"g": 2, "k": 3, "c": 0.5, "d": 1}, rel=0.01)
