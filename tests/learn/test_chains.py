"""An arm of unknown geometry, from safe trials to a table of links, its exports and its controller."""

import pickle
from dataclasses import replace
from functools import partial

import gymnasium as gym
import mujoco
import numpy as np
import pytest
import robots
import sympy
from backends import rates_everywhere

import eqlctl
from eqlctl import EqlctlError, testing
from eqlctl.controllers.episode import run_episode
from eqlctl.envs.arm import Link as Rod
from eqlctl.learn.expression.spatial import Slopes
from eqlctl.learn.prepare.dataset import prepare
from eqlctl.model.chain import Chain, about_centre
from eqlctl.model.export.mjcf import mjcf
from eqlctl.model.links import Link, Pose
from eqlctl.model.operators import operations

LINKS = robots.random_links(4, seed=1, slides=1)


def arm(links=LINKS, **options):
    return gym.make("eqlctl/Arm-v0", links=links, **options)


def safe_trials(env, seconds=4):
    return eqlctl.collect(env, seconds=seconds)


@pytest.fixture(scope="module")
def arm_trials():
    return safe_trials(arm())


@pytest.fixture(scope="module")
def chain(arm_trials):
    return eqlctl.identify(arm_trials)


def poses(count=20):
    return np.random.default_rng(0).uniform(-0.45, 0.45, (count, 8))


def test_links_are_exact_physical_and_printed_as_a_table(chain):
    assert chain.record.verdict == "exact" and robots.far_error(chain, arm().unwrapped) < 1e-5
    assert chain.mechanics.slides == tuple(link.slides for link in LINKS)
    for link in chain.mechanics.links:
        mass, _, inertia = about_centre(link)
        assert mass > 0 and 0 < 2 * np.linalg.eigvalsh(inertia).max() < np.trace(inertia)
    assert "slides" in str(chain) and max(map(len, str(chain).split("\n\n")[0].splitlines())) < 140
    assert "array" in chain.to_latex() and chain.parameters["link2__gain"] == pytest.approx(
        LINKS[1].gain / LINKS[0].gain
    )


def test_mass_matrix_and_energy_are_mujocos_in_the_first_inputs_unit(chain):
    plant, masses, energies = arm().unwrapped, [], []
    plant.model.opt.enableflags |= mujoco.mjtEnableBit.mjENBL_ENERGY
    for plant.state in poses():
        mujoco.mj_forward(plant.model, plant.data)
        masses.append(robots.mass_matrix(plant.model, plant.data))
        energies.append(plant.data.energy.sum())
    np.testing.assert_allclose(LINKS[0].gain * chain.mass_matrix(poses()), masses, atol=1e-5)
    np.testing.assert_allclose(np.diff(LINKS[0].gain * chain.energy(poses())), np.diff(energies), atol=1e-4)


def test_every_backend_gives_the_same_rates(chain, tmp_path):
    point = np.append(poses()[0], [0.1, -0.2, 0.3, 0.4])
    rates = chain.derivative(point[:8], point[8:])
    for other in rates_everywhere(chain, point, tmp_path):
        np.testing.assert_allclose(np.asarray(other, dtype=float), rates, rtol=1e-9)
    assert pickle.loads(pickle.dumps(chain)).parameters == chain.parameters
    symbols, equation = sympy.symbols(chain.signals.variables), chain.equations["q2_dot"]
    slope = sympy.lambdify(symbols, equation.diff(symbols[0]))(*point)
    nudged = chain.derivative(point[:8] + 1e-7 * np.eye(8)[0], point[8:])
    assert slope == pytest.approx((nudged - rates)[5] / 1e-7, rel=1e-4)


def test_mjcf_moves_alike(chain, model, cli, tmp_path):
    chain.save(tmp_path / "arm.json")
    assert cli("export", tmp_path / "arm.json", "--to", "mjcf", "--out", tmp_path / "arm.xml")[0] == 0
    x, u = poses(), np.random.default_rng(1).uniform(*np.transpose(chain.signals.input_bounds), (20, 4))
    exported = mujoco.MjModel.from_xml_path(str(tmp_path / "arm.xml"))
    np.testing.assert_allclose(robots.accelerations(exported, x, u), chain.derivative(x, u)[:, 4:], atol=1e-4)
    model.save(tmp_path / "cart.json")
    assert (
        "only a rigid chain" in cli("export", tmp_path / "cart.json", "--to", "mjcf", "--out", tmp_path / "c.xml")[2][0]
    )


def test_reaches_a_pose_with_either_linearisation(chain):
    env = arm()
    policy = eqlctl.MPC(chain, target=env.unwrapped.target, limits=env.unwrapped.limits)
    episode = run_episode(env, policy, steps=150, seed=1)
    assert episode.holds(env.unwrapped.target, 2e-3, seconds=0.2) and set(episode.statuses) == {"ok"}
    plan = policy.first_plan(episode.states[0])
    wide = plan.solver.function
    assert any(each.name() == "recursion" for each in wide.find_functions())
    given = [each.T for each in plan.solver.inputs]
    np.testing.assert_allclose(wide(*given), policy.solver.iteration(plan.stages)(*given), atol=1e-8)


def test_refit_follows_a_payload(chain):
    loaded = arm([*LINKS[:3], LINKS[3]._replace(mass=1.3 * LINKS[3].mass)])
    refitted = chain.refit(safe_trials(loaded))
    assert refitted.record.verdict == "exact" and list(refitted.parameters) == list(chain.parameters)
    assert robots.far_error(refitted, loaded.unwrapped) < 1e-4 < 0.02 < robots.far_error(chain, loaded.unwrapped)
    assert "off (RMS)" in testing.differences(refitted, chain)[0] and testing.differences(chain, chain) == []
    with pytest.raises(EqlctlError, match="no terms"):
        testing.assert_terms(chain, chain)


def test_named_parameters_are_tracked(chain):
    env = arm([LINKS[0]._replace(friction=2 * LINKS[0].friction), *LINKS[1:]])
    policy = eqlctl.MPC(
        chain, target={name: lambda t: 0.3 * np.sin(4 * t) for name in chain.states[:4]}, adapt=["Q1__q1_dot"]
    )
    run_episode(env, policy, steps=400, seed=1)
    assert policy.model.parameters["Q1__q1_dot"] / chain.parameters["Q1__q1_dot"] > 1.3


def test_links_that_no_body_could_be_are_refused(chain):
    impossible = chain.with_parameters(link4__armature=-1.0)
    for use in (mjcf, lambda model: eqlctl.MPC(model, target={"q1": 0})):
        with pytest.raises(EqlctlError, match="no rigid bod"):
            use(impossible)


def test_a_log_in_degrees_is_converted_for_every_joint():
    (trial, _), names = safe_trials(arm(robots.random_links(5, seed=0)), 3), [f"q{k}" for k in range(1, 6)]
    columns = np.hstack([np.degrees(trial.states[:-1]), trial.inputs]).T
    log = dict(zip(trial.signals.variables, columns)) | {"t": trial.time[:-1]}
    (read,) = eqlctl.read_logs(log, time="t", states=trial.signals.states, inputs=trial.signals.inputs, angles=names)
    np.testing.assert_allclose(read.states, trial.states[:-1])


@pytest.mark.slow
def test_a_scara_is_exact_but_for_the_gain_of_its_slide():
    up, rod = (0, 0, 1), partial(Rod, armature=0.03, friction=0.2)
    links = [
        rod(up, (0.35, 0, 0), 3, 10),
        rod(up, (0.3, 0, 0), 2, 6),
        rod(up, (0, 0, -0.2), 1, 40, travel=0.3, slides=True),
        rod(up, (0.1, 0, 0), 0.5, 1),
    ]
    model = eqlctl.identify(safe_trials(arm(links), 10))
    assert model.record.verdict == "exact" and robots.far_error(model, arm(links).unwrapped) < 1e-4
    assert "gain for 'q3'." in str(model)


@pytest.mark.slow
def test_a_symmetric_last_link_holds_far_from_noisy_data():
    links = robots.random_links(5, seed=1)
    env = arm([*links[:4], links[4]._replace(tip=0.1 * links[4].axis)], sensor_noise=0.01)
    assert robots.far_error(eqlctl.identify(safe_trials(env, 10)), env.unwrapped) < 0.05


def test_inputs_in_another_order_and_sign(arm_trials):
    order, signs = [2, 0, 3, 1], np.array([1, -1, 1, -1])
    signals = arm_trials[0].signals
    signals = signals.replace(input_bounds=[signals.input_bounds[each] for each in order], action_space=None)
    mixed = [replace(trial, inputs=signs * trial.inputs[:, order], signals=signals) for trial in arm_trials]
    model = eqlctl.identify(mixed)
    assert model.record.verdict == "exact" and isinstance(model.mechanics, Chain)


def test_a_gantry_keeps_its_terms():
    names = [f"{kind}{k}" for kind in "xv" for k in range(4)]
    equations = dict(zip(names, names[4:] + [f"{1 + k}*u{k} - v{k}" for k in range(4)]))
    truth = eqlctl.Model.from_equations(equations, inputs={f"u{k}": (-1, 1) for k in range(4)}, dt=0.02)
    model = eqlctl.identify(eqlctl.collect(eqlctl.ModelEnv(truth), seconds=4))
    assert model.mechanics is None
    testing.assert_equations(model, truth)


def test_slopes_are_those_of_the_inverse_dynamics():
    rng, slides = np.random.default_rng(0), [False, True, False]
    links, motion = rng.normal(size=(3, len(Link._fields))), rng.normal(size=(3, 5, 3))

    def forces(table):
        pose = Pose([Link(*row) for row in table], slides, 9.81, list(motion[0].T), operations("numpy"))
        return np.transpose(pose.forces(list(motion[1].T), list(motion[2].T)))

    nudges = 1e-6 * np.eye(links.size).reshape(-1, *links.shape)
    differences = np.stack([forces(links + each) - forces(links - each) for each in nudges], axis=2) / 2e-6
    slopes = Slopes(links[:, :4], slides, 9.81, *motion).by_links(links, motion[2])[0]
    np.testing.assert_allclose(slopes.reshape(differences.shape), differences, atol=1e-6)


@pytest.mark.slow
def test_six_joints_under_noise():
    env = gym.make("eqlctl/Arm-v0", sensor_noise=0.01)
    model = eqlctl.identify(safe_trials(env, 10))
    assert model.record.verdict == "noise" and robots.far_error(model, env.unwrapped) < 0.02


@pytest.mark.slow
def test_an_arm_with_dry_friction_gets_a_chain_and_no_promise():
    env = gym.make("eqlctl/Arm-v0")
    env.unwrapped.model.dof_frictionloss[:] = 0.05 * env.action_space.high
    model = eqlctl.identify(safe_trials(env, 10))
    assert model.record.verdict == "approximate" and all(force.has(sympy.tanh) for force in model.mechanics.forces)
    episode = run_episode(env, eqlctl.MPC(model, target=env.unwrapped.target), steps=300, seed=1)
    assert episode.holds(env.unwrapped.target, 0.02, seconds=0.5)


def test_a_joint_whose_motion_noise_hides_still_gets_its_rate():
    trials = eqlctl.collect(arm(robots.random_links(6, seed=4, slides=2), sensor_noise=0.01), seed=4)
    assert prepare(trials).motion.known == tuple((joint, joint + 6) for joint in range(6))
