"""A rigid chain as a MuJoCo model."""

import warnings
from collections.abc import Iterable
from xml.etree import ElementTree

import numpy as np
from scipy.optimize import lsq_linear
from scipy.spatial.transform import Rotation

from eqlctl.arrays import Array
from eqlctl.errors import EqlctlError, EqlctlWarning
from eqlctl.model.chain import Chain, about_centre
from eqlctl.model.links import GEOMETRY, Link
from eqlctl.model.model import Model
from eqlctl.model.operators import Program, operations

PROBES = 2000  # over the ranges of the data, at which MuJoCo's forces are matched to the model's
FAITHFUL = 0.02  # of a force's deviation: a larger gap is reported
NEGLIGIBLE = 1e-9  # of that deviation
RADIUS = 0.02  # m, of the rods that are drawn


def mjcf(model: Model) -> str:
    """MJCF text with the model's joints from base to tip, and an actuator for each input in its order.

    Each joint's force becomes a gain on its input, damping, dry friction, a spring and a constant. A warning says how
    much of it these leave out. The file has no delay, no end stops and no contacts.
    """
    chain, signals = model.mechanics, model.signals
    if not isinstance(chain, Chain):
        raise EqlctlError("only a rigid chain can be written as MJCF, and this model has no table of links")
    if signals.disturbances or model.hidden or len(model.states) != 2 * len(chain.joints):
        raise EqlctlError("MJCF has no place for the model's disturbances, or for states that are not of its joints")
    root = ElementTree.Element("mujoco", model="eqlctl")
    _add(root, "compiler", angle="radian")
    step, gravity = [model.dt / model.stepping.substeps], [0, 0, -chain.gravity]
    _add(_add(root, "option", integrator="RK4", timestep=step, gravity=gravity), "flag", contact="disable")
    body, actuators = _add(root, "worldbody"), {}
    for (position, _), link, slides, forces in zip(chain.joints, chain.links, chain.slides, _forces(model, chain)):
        drive, (gain, constant, spring, viscous, dry) = forces
        body = _body(body, link, position)
        losses = {"armature": [link.armature], "damping": [-viscous], "frictionloss": [-dry]}
        _add(body, "joint", name=position, type="slide" if slides else "hinge", axis="0 0 1", **losses)
        actuators[drive] = {"joint": position, "gainprm": [gain], "biasprm": [constant, spring, 0]}
    if len(actuators) < len(chain.joints):
        raise EqlctlError("MJCF needs an input of its own for each joint")
    motors = _add(root, "actuator")
    for name, ends in (each for each in zip(model.inputs, signals.input_bounds) if each[0] in actuators):
        _add(motors, "general", name=name, biastype="affine", ctrlrange=ends, **actuators[name])
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode") + "\n"


def _body(parent: ElementTree.Element, link: Link, name: str) -> ElementTree.Element:
    alpha, a, theta, d = map(float, link[GEOMETRY])
    mass, centre, inertia = about_centre(link)
    if not (
        mass > 0 and link.armature >= 0 and np.linalg.eigvalsh(np.trace(inertia) / 2 * np.eye(3) - inertia).min() >= 0
    ):
        raise EqlctlError(f"no rigid body has the mass and the inertia of the link that {name!r} moves")
    place, turn = [a, -d * np.sin(alpha), d * np.cos(alpha)], Rotation.from_euler("XZ", [alpha, theta]).as_quat()
    if np.linalg.norm(place) > RADIUS:
        _add(parent, "geom", type="capsule", fromto=[0, 0, 0, *place], size=[RADIUS])
    body = _add(parent, "body", name=name, pos=place, quat=np.roll(turn, 1))
    _add(body, "inertial", pos=centre, mass=[mass], fullinertia=inertia[[0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]])
    _add(body, "geom", type="cylinder", size=[2 * RADIUS] * 2)
    return body


def _forces(model: Model, chain: Chain) -> Iterable[tuple[str, Array]]:
    """Each joint's input, and the constants on that, on 1, on the position, on the rate and on the rate's sign."""
    names = model.signals.variables
    points = dict(zip(names, model.usual_points(PROBES).T))
    values = Program(chain.forces, names).run(operations("numpy"), points.values())
    for (position, rate), force in zip(chain.joints, np.broadcast_arrays(*values, np.zeros(PROBES))):
        drive = max(model.inputs, key=lambda name: abs(np.cov(points[name], force)[0, 1]) / points[name].std())
        columns = np.column_stack(
            [points[drive], np.ones(PROBES), points[position], points[rate], np.sign(points[rate])]
        )
        constants = lsq_linear(columns, force, (-np.inf, [np.inf] * 4 + [0]), "bvls").x
        if (share := np.std(force - columns @ constants) / force.std()) > FAITHFUL:
            message = f"MuJoCo's friction and springs leave out {share:.0%} of the force on {position!r}"
            warnings.warn(message, EqlctlWarning, stacklevel=3)
        yield drive, constants * (np.abs(constants * columns).max(axis=0) > NEGLIGIBLE * force.std())


def _add(parent: ElementTree.Element, tag: str, /, **attributes: Iterable) -> ElementTree.Element:
    texts = {
        name: value if isinstance(value, str) else " ".join(repr(float(each) + 0.0) for each in value)
        for name, value in attributes.items()
    }
    return ElementTree.SubElement(parent, tag, texts)
