"""A robot arm in three dimensions, with a motor on each joint."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from eqlctl.envs.drawing import View
from eqlctl.envs.plant import Plant, require_not_negative
from eqlctl.errors import EqlctlError, require_positive

_COLOURS = ("0.16 0.4 0.68 1", "0.9 0.45 0.13 1")
_LINK = """
<body pos="{base}">
  <joint name="q{number}" type="{kind}" axis="{axis}" range="-{travel} {travel}" damping="{friction}"
    armature="{armature}"/>
  <geom type="capsule" fromto="0 0 0 {tip}" size="{radius}" mass="{mass}" rgba="{colour}"/>{above}
</body>"""


class Link(NamedTuple):
    """A joint and the rod that it moves. Vectors are in the world's axes with every joint at zero, and z is up.

    Attributes:
        axis: about which it turns, or along which it `slides`.
        tip: m from the joint to the next.
        mass: kg.
        max_input: the largest input, each unit of which gives `gain` N m or N.
        armature: the motor's inertia at the joint, in kg m² or kg.
        friction: viscous, in N m s or N s/m.
        travel: rad or m to the end stop on each side.
    """

    axis: Sequence[float]
    tip: Sequence[float]
    mass: float
    max_input: float
    armature: float = 0.0
    friction: float = 0.0
    travel: float = 2.4
    gain: float = 1.0
    slides: bool = False


SIX_JOINTS = (
    Link((0, 0, 1), (0, 0, 0.25), 4.0, 30, 0.2, 1.0),
    Link((0, 1, 0), (0, 0.05, 0.4), 4.0, 90, 0.2, 1.0),
    Link((0, 1, 0), (0.2, -0.05, 0), 2.0, 35, 0.1, 0.5),
    Link((1, 0, 0), (0.15, 0, 0), 1.0, 5, 0.05, 0.2),
    Link((0, 1, 0), (0.1, 0, 0), 0.8, 5, 0.05, 0.2),
    Link((1, 0, 0), (0.06, 0, -0.05), 0.5, 2, 0.03, 0.1),
)


class Arm(Plant):
    """By default six turning joints with a spherical wrist, of 12 kg and 0.9 m reach. Only its motors hold it up.

    Action: u1, u2, ..., by default each joint's torque in N m.
    Observation: q1, q2, ... (rad or m), then their rates. At zero the upper arm is upright and the forearm level.
    Reward: the mean cosine of each angle's distance from `target`, which is a fifth of the way to each stop.
    Start: every joint at zero, perturbed by `start_noise`.
    Ending: none but the time limit. `limits` lie just within the end stops.

    Args:
        links: from the base to the tip, each a `Link` or a list of its fields.
    """

    view = View(2.2, 1.5, elevation=0.3)

    def __init__(
        self,
        *,
        links: Sequence[Sequence[Any]] = SIX_JOINTS,
        gravity: float = 9.81,
        dt: float = 0.01,
        timestep: float = 0.002,
        **options: Any,
    ) -> None:
        require_not_negative(gravity=gravity)
        self.links = found = [_checked(each) for each in links]
        joints = tuple(f"q{number + 1}" for number in range(len(found)))
        self.observes = joints + tuple(f"{joint}_dot" for joint in joints)
        self.angles = tuple(joint for joint, link in zip(joints, found) if not link.slides)
        self.input_names, self.rest = tuple(f"u{joint[1:]}" for joint in joints), (0.0,) * len(self.observes)
        above = ""
        for index, link in reversed(list(enumerate(found))):
            vectors = {"axis": link.axis, "tip": link.tip, "base": found[index - 1].tip if index else (0, 0, 0)}
            fields = link._asdict() | {name: " ".join(map(repr, map(float, each))) for name, each in vectors.items()}
            above = _LINK.format(
                **fields,
                number=index + 1,
                kind="slide" if link.slides else "hinge",
                radius=0.03 * link.mass ** (1 / 3),
                colour=_COLOURS[index % 2],
                above=above,
            )
        motors = "".join(f'<motor joint="{joint}" gear="{link.gain}"/>' for joint, link in zip(joints, found))
        values: dict[str, float | str] = {"gravity": gravity, "bodies": above, "motors": motors}
        super().__init__("arm.xml", values, [link.max_input for link in found], dt=dt, timestep=timestep, **options)
        self.target = {joint: link.travel / 5 for joint, link in zip(joints, found)}


def _checked(fields: Sequence[Any]) -> Link:
    try:
        link = Link(*fields)
        lengths = np.linalg.norm(np.array([link.axis, link.tip], float).reshape(2, 3), axis=1)
    except (TypeError, ValueError):
        raise EqlctlError(
            f"a link is (axis, tip, mass, max_input, ...) with two vectors of three, not {fields!r}"
        ) from None
    require_positive(axis=lengths[0], tip=lengths[1], mass=link.mass, max_input=link.max_input, travel=link.travel)
    require_positive(gain=abs(link.gain))
    require_not_negative(armature=link.armature, friction=link.friction)
    return link
