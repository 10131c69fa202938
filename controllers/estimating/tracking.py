"""When the filter may learn the parameters, and how quickly."""

import casadi as ca

from eqlctl.arrays import Array
from eqlctl.controllers.problem.scales import SURE
from eqlctl.controllers.symbolic.memory import Memory

CHANGE_RADIANS, DRIFT_RADIANS = 60.0, 1e5  # in which a parameter may change wholly: once it shows a trend, and else
FIRST_DOUBT = 0.01  # of such a change: a fitted model is better than a few seconds of closed-loop data
TREND_STEPS, TREND = 50, 2.5  # over which corrections are averaged, and the deviations of that mean that are a trend
REST_RADIANS, LEAST_MOTION = 2.0, 0.005  # over which a state's mean is taken; of its size: a smaller move is rest


def is_telling(
    memory: Memory, calls: ca.SX, predicted: ca.SX, readings: ca.SX, noise: ca.SX, size: Array, turn: float
) -> ca.SX:
    """Whether the machine moves by more than noise, and no sensor stands still where it should have moved.

    At rest, feedback on the noise would pass for information. `turn` is the fastest motion's radians in a step.
    """
    mean, before = ca.if_else(calls > 0, memory.recall("mean", len(size)), predicted), memory.recall("read", len(size))
    memory.keep(mean=mean + (predicted - mean) * min(1, turn / REST_RADIANS), read=readings)
    is_moving = ca.mmax(ca.fabs(predicted - mean) > SURE * ca.sqrt(noise) + LEAST_MOTION * size)
    return is_moving * (1 - ca.mmax((readings == before) * ((readings - predicted) ** 2 > noise)))


def note_trend(memory: Memory, calls: ca.SX, corrections: ca.SX) -> None:
    """Noise corrects a parameter both ways, and a change one way. Only a change is worth following quickly."""
    corrections = corrections * (calls > TREND_STEPS)  # the filter's start is no change
    mean, square = (memory.recall(name, corrections.numel()) for name in ("trend", "scatter"))
    mean, square = mean + (corrections - mean) / TREND_STEPS, square + (corrections**2 - square) / TREND_STEPS
    memory.keep(trend=mean, scatter=square, is_changing=ca.mmax(2 * TREND_STEPS * mean**2 > TREND**2 * square))


def persistence(memory: Memory, turn: ca.SX) -> ca.SX:
    """The correlation of a parameter from one step to the next, in which the filter counts `turn` radians."""
    return ca.exp(-turn / ca.if_else(memory.recall("is_changing"), CHANGE_RADIANS, DRIFT_RADIANS))
