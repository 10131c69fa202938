"""Which three signals are the angular velocity of a rotation, and in whose axes."""

from typing import Any, NamedTuple

import numpy as np

from eqlctl.data import rotations
from eqlctl.data.angles import DEGREE
from eqlctl.errors import EqlctlError, listing
from eqlctl.learn.prepare.scales import windows
from eqlctl.learn.prepare.transitions import Transitions

GAINS = np.array([1, -1, DEGREE, -DEGREE])  # a rate may be in degrees, and about the opposite axis
MOST_MISMATCH = 0.5  # of the angular velocity
SLOW = 0.3  # of the usual axis's rate: a slower axis is not judged by its own
WIDENINGS, LEAST_WINDOWS = (1, 4, 16), 10


class Turn(NamedTuple):
    """The columns of a quaternion and of its angular velocity, which is in rad/s once it is times `gains`."""

    quaternion: tuple[int, ...]
    spin: tuple[int, ...]
    gains: tuple[float, ...]
    in_body: bool

    def rates(self, variables: Any) -> dict[int, Any]:
        spin = [gain * variables[column] for gain, column in zip(self.gains, self.spin)]
        return dict(
            zip(self.quaternion, rotations.rate([variables[each] for each in self.quaternion], spin, self.in_body))
        )


def find_turns(data: Transitions, width: int) -> tuple[Turn, ...]:
    """Seen through windows of `width` steps, or wider ones where noise hides a slow turn."""
    signals, found = data.signals, []
    if len(signals.variables) < 7 * len(signals.rotations):
        raise EqlctlError("a rotation needs its angular velocity among the states or the inputs")
    for names, quaternion in zip(signals.rotations, signals.rotation_columns.tolist()):
        widths = {min(width * times, max(width, data.usual_length // LEAST_WINDOWS)) for times in WIDENINGS}
        mismatch, turn = min(_closest(data, quaternion, each) for each in widths)
        if not mismatch < MOST_MISMATCH or len(set(turn.spin)) < 3:
            raise EqlctlError(
                f"no three signals are the angular velocity of {listing(names)}, in rad/s or deg/s; log it, and "
                "turn the body about every axis"
            )
        found.append(turn)
    return tuple(found)


def _closest(data: Transitions, quaternion: list[int], width: int) -> tuple[float, Turn]:
    """With the share by which it misses, about the worst axis. An input may be the angular velocity too."""
    window, path, options = windows(data.valid, width), data.states[:, quaternion], []
    columns = [each for each in range(len(data.signals.variables)) if each not in data.signals.rotation_columns]
    tried = (window @ data.points()[columns].T)[:, :, None] * GAINS
    for in_body in (True, False):
        spin = window @ (rotations.turns(path[:-1], path[1:], in_body) / data.seconds[:, None])
        misses = np.array([((tried - axis[:, None, None]) ** 2).mean(axis=0).ravel() for axis in spin.T])
        places, gains = np.divmod(misses.argmin(axis=1), len(GAINS))
        turn = Turn(tuple(quaternion), tuple(columns[k] for k in places), tuple(GAINS[gains].tolist()), in_body)
        squares, least = (spin**2).mean(axis=0), misses.min(axis=1)
        options.append((least.sum(), float(np.sqrt(least / (squares + SLOW**2 * squares.mean() + 1e-300)).max()), turn))
    return min(options)[1:]
