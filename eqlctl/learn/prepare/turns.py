"""Which three signals are the angular velocity of a rotation, and in whose axes."""

from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from eqlctl.data import rotations
from eqlctl.data.angles import DEGREE
from eqlctl.errors import EqlctlError, listing
from eqlctl.learn.prepare.scales import windows
from eqlctl.learn.prepare.transitions import Transitions

GAINS = np.array([1, -1, DEGREE, -DEGREE])  # a rate may be in degrees, and about the opposite axis
MOST_MISMATCH = 0.5  # of the angular velocity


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
    """Seen through windows of `width` steps. An input may be the angular velocity too."""
    signals, window, found = data.signals, windows(data.valid, width), []
    columns = [each for each in range(len(signals.variables)) if each not in signals.rotation_columns]
    if len(columns) < 3 * len(signals.rotations):
        raise EqlctlError("a rotation needs its angular velocity among the states or the inputs")
    tried = (window @ data.points()[columns].T)[:, :, None] * GAINS
    for names, quaternion in zip(signals.rotations, signals.rotation_columns):
        path, options = data.states[:, quaternion], []
        for in_body in (True, False):
            spin = window @ (rotations.turns(path[:-1], path[1:], in_body) / data.seconds[:, None])
            misses = np.array([((tried - axis[:, None, None]) ** 2).mean(axis=0).ravel() for axis in spin.T])
            places, gains = np.divmod(misses.argmin(axis=1), len(GAINS))
            turn = Turn(
                tuple(quaternion.tolist()), tuple(columns[k] for k in places), tuple(GAINS[gains].tolist()), in_body
            )
            shares = misses.min(axis=1) / ((spin**2).mean(axis=0) + (spin**2).mean() / 10 + 1e-300)
            if shares.max() < MOST_MISMATCH**2 and all(a != b for a, b in combinations(turn.spin, 2)):
                options.append((misses.min(axis=1).sum(), turn))
        if not options:
            raise EqlctlError(
                f"no three signals are the angular velocity of {listing(names)}, in rad/s or deg/s; log it, move the "
                "body about every axis, and name the quaternion's scalar part first"
            )
        found.append(min(options)[1])
    return tuple(found)
