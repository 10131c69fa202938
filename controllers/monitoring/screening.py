"""Which readings to believe."""

from typing import NamedTuple

import casadi as ca
import numpy as np

from eqlctl.arrays import Array
from eqlctl.controllers.estimating.filter import LEARNING_STEPS
from eqlctl.controllers.problem.scales import FAR
from eqlctl.controllers.symbolic.memory import Memory

GLITCH = 0.05  # of a state's size: a smaller error does no harm in one step
UNKNOWN_NOISE = 0.3  # of that size, allowed for until the noise has been measured
PUSH = 2.0  # sizes by which a second reading may confirm a jump; a larger one takes more readings


class Usual(NamedTuple):
    """As in `Scales`, for each reading."""

    middle: Array
    size: Array
    is_sized: Array
    is_angle: Array


def believed(memory: Memory, calls: ca.SX, readings: ca.SX, gaps: ca.SX, allowance: ca.SX, usual: Usual) -> ca.SX:
    """A 0/1 mask of the readings to use, given how far each is from its prediction and may plausibly be.

    One that is too far is set aside. The allowance then grows with each step, so a real jump is soon followed; but not
    while a sensor repeats one absurd value, as an error code is repeated.
    """
    doubts, doubted, trusted = (memory.recall(name, len(usual.size)) for name in ("doubts", "doubted", "trusted"))
    away = ca.if_else(usual.is_angle, ca.fmax(ca.fabs(readings) - 2 * np.pi, 0), ca.fabs(readings - usual.middle))
    was_away = ca.fabs(readings - gaps - usual.middle) * ~usual.is_angle
    # An angle that is not wrapped cannot skip whole turns either.
    skipped = usual.is_angle * (calls > 0) * (away > GLITCH) * (ca.fabs(readings - trusted) - np.pi)
    size = ca.fmax(usual.size, was_away)
    unknown = ca.if_else(
        calls > 0, UNKNOWN_NOISE * ca.fmax(0, 1 - calls / LEARNING_STEPS), np.where(usual.is_sized, FAR, np.inf)
    )
    is_plausible = ca.fmax(ca.fabs(gaps), skipped) < allowance + (GLITCH + unknown + PUSH * doubts**2) * size
    # While the estimate rests on one reading, the more usual of the two is believed.
    is_believed = ca.logic_or(
        is_plausible,
        (calls == 1) * ca.logic_or(usual.is_angle * (away == 0) * (ca.fabs(trusted) > 2 * np.pi), away < was_away),
    )
    is_code = (doubts > 0) * (readings == doubted) * (away > PUSH * usual.size)
    memory.keep(doubts=(1 - is_believed) * (doubts + 1 - is_code), doubted=readings)
    memory.keep(trusted=ca.if_else(is_believed, readings, trusted))
    return is_believed
