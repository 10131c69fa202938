"""Arms and quadrotors drawn at random, and their true accelerations."""

from typing import Any

import mujoco
import numpy as np
from scipy.ndimage import convolve1d
from scipy.spatial.transform import Rotation

import eqlctl
from eqlctl.arrays import Array
from eqlctl.envs.arm import Arm, Link

POSES = 200
SPARE_TORQUE, AGILITY = 1.3, 15.0  # times the most that gravity needs; and rad/s² or m/s² beyond that
FAR_RATE = 3.0  # rad/s or m/s
WINDOW = 0.2  # s
ARMATURE, DAMPING = 0.1, 1.0  # kg m² and N m s, at each joint of a maker's arm, whose description has none
MAKERS = {"Panda": ("panda", 7), "UR5": ("ur5_limited", 6)}


def random_links(joints: int, seed: int, slides: int = 0) -> list[Link]:
    """Each axis and each rod points anywhere for an odd seed, and along the world's axes for an even one.

    Each motor can hold the arm in any pose with some to spare, and has a gain between 0.3 and 3.
    """
    rng, links = np.random.default_rng([joints, seed]), []
    sliding = rng.choice(joints, slides, replace=False)
    for joint, share in enumerate(np.geomspace(1, 0.2, joints)):
        axis, tip = (
            rng.normal(size=(2, 3)) if seed % 2 else np.eye(3)[rng.integers(3, size=2)] * rng.choice([-1, 1], (2, 1))
        )
        tip = tip / np.linalg.norm(tip) * rng.uniform(0.15, 0.4) * share**0.5
        mass, armature, friction = share * rng.uniform([2, 0.1, 0.3], [5, 0.3, 1.5])
        travel, gain = 0.5 if joint in sliding else rng.uniform(1.5, 2.8), 10 ** rng.uniform(-0.5, 0.5)
        links.append(Link(axis, tip, mass, 1.0, armature, friction, travel, gain, joint in sliding))
    arm, needs = Arm(links=links), []
    for pose in rng.uniform(-1, 1, (POSES, joints)) * arm.model.jnt_range[:, 1]:
        arm.data.qpos[:] = pose
        mujoco.mj_forward(arm.model, arm.data)
        needs.append([np.abs(arm.data.qfrc_bias), np.diag(mass_matrix(arm.model, arm.data))])
    weights, inertias = np.transpose(needs, (1, 0, 2))
    torques = SPARE_TORQUE * weights.max(axis=0) + AGILITY * np.median(inertias, axis=0)
    return [link._replace(max_input=torque / link.gain) for link, torque in zip(links, torques)]


def makers_arm(name: str, **options: Any) -> Arm:
    """The links, ranges and torques of its description in `example-robot-data`, each zero in mid-range."""
    import example_robot_data
    import pinocchio

    whole, joints = example_robot_data.load(MAKERS[name][0]).model, MAKERS[name][1]
    robot = pinocchio.buildReducedModel(whole, list(range(joints + 1, whole.njoints)), pinocchio.neutral(whole))
    low, high, data = robot.lowerPositionLimit, robot.upperPositionLimit, robot.createData()
    pinocchio.forwardKinematics(robot, data, (low + high) / 2)
    ends = zip(robot.effortLimit, (high - low) / 2)
    arm = Arm(
        links=[Link((0, 0, 1), (0, 0, 0.1), 1.0, most, ARMATURE, DAMPING, travel) for most, travel in ends], **options
    )
    for joint in range(joints):
        body, place, mass = arm.model.body(arm.model.jnt_bodyid[joint]), data.liMi[joint + 1], robot.inertias[joint + 1]
        body.inertia, axes = np.linalg.eigh(mass.inertia)
        body.quat, body.iquat = (
            np.roll(Rotation.from_matrix(each).as_quat(), 1) for each in (place.rotation, axes * np.linalg.det(axes))
        )
        body.pos, body.ipos, body.mass, body.sameframe = place.translation, mass.lever, mass.mass, 0
        arm.model.jnt_axis[joint] = np.ravel(data.joints[joint + 1].S)[3:]
    mujoco.mj_setConst(arm.model, arm.data)
    return arm


def random_quadrotor(seed: int) -> dict[str, Any]:
    """Every constant within ±30%. Full thrust is 1.6 to 2.6 times the weight."""
    rng = np.random.default_rng(seed)
    drawn = {
        name: usual * rng.uniform(0.7, 1.3)
        for name, usual in {"mass": 1, "arm": 0.17, "twist": 0.02, "drag": 0.1}.items()
    }
    roll, pitch = 0.011 * rng.uniform(0.7, 1.3, 2)
    inertia = [roll, pitch, (roll + pitch) * rng.uniform(0.75, 0.95)]
    return drawn | {"inertia": inertia, "max_thrust": drawn["mass"] * 9.81 / 4 * rng.uniform(1.6, 2.6)}


def mass_matrix(model: mujoco.MjModel, data: mujoco.MjData) -> Array:
    rows = np.zeros((model.nv, model.nv))
    for row, unit in zip(rows, np.eye(model.nv)):
        mujoco.mj_mulM(model, data, row, unit)
    return rows


def accelerations(model: mujoco.MjModel, x: Array, u: Array) -> Array:
    """(n, joints), within the end stops."""
    data, found = mujoco.MjData(model), []
    for state, data.ctrl[:] in zip(x, u):
        data.qpos[:], data.qvel[:] = np.split(state, [model.nq])
        mujoco.mj_forward(model, data)
        found.append(data.qacc.copy())
    return np.array(found)


def far_error(model: eqlctl.Model, env: Any, points: int = 2000) -> float:
    """The worst joint's RMS error over its deviation: anywhere between the stops, at up to 3 rad/s, under any input."""
    rng, joints = np.random.default_rng(0), env.model.nv
    x = np.hstack(
        [
            rng.uniform(-1, 1, (points, joints)) * env.model.jnt_range[:, 1],
            rng.uniform(-FAR_RATE, FAR_RATE, (points, joints)),
        ]
    )
    u = rng.uniform(env.action_space.low, env.action_space.high, (points, joints))
    truth = accelerations(env.model, x, u)
    return float(
        (np.sqrt(np.mean((model.derivative(x, u)[:, joints:] - truth) ** 2, axis=0)) / truth.std(axis=0)).max()
    )


def current_errors(model: eqlctl.Model, trial: eqlctl.Trial, least_rate: float) -> Array:
    """For each joint, ‖the input that the model needs for the logged motion - the logged one‖ / ‖the logged one‖.

    Every signal goes through a Hann window of 0.2 s, and only rows where every joint is faster than `least_rate` count.
    """
    joints, time = len(model.inputs), trial.time[:-1]
    window = np.hanning(round(WINDOW / np.median(np.diff(time))) | 1)
    x, u = (convolve1d(each, window / window.sum(), axis=0) for each in (trial.states[:-1], trial.inputs))
    free = model.derivative(x, 0 * u)[:, joints:]
    gains = np.stack([model.derivative(x, unit)[:, joints:] - free for unit in np.eye(joints)], axis=2)
    needed = np.linalg.solve(gains, (np.gradient(x[:, joints:], time, axis=0) - free)[..., None])[..., 0]
    moves = (np.abs(x[:, joints:]) > least_rate).all(axis=1)
    return np.linalg.norm((needed - u)[moves], axis=0) / np.linalg.norm(u[moves], axis=0)
