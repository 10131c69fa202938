"""How far the filter trusts the model: more and more, for as long as its misses look like the sensors' noise.

A plant with two unstable modes can be balanced only on an estimate that is several times finer than its sensors.
"""

import casadi as ca

from eqlctl.controllers.symbolic.algebra import clamp
from eqlctl.controllers.symbolic.memory import Memory

BIAS_STEPS, BIAS = 20, 3.0  # over which a sensor's misses are averaged, and the deviations of that mean that are a bias
TRUSTING_RADIANS = 1.5  # of the fastest motion, in which the doubt falls by a factor of e
LEAST_DOUBT, FASTEST_RISE = 0.01, 10.0  # less gains nothing; and the factor by which it may grow in a step


def doubt(memory: Memory) -> ca.SX:
    """The share of the usual model error that the filter allows for."""
    return ca.exp(-memory.recall("trust"))


def rise(memory: Memory, now: ca.SX) -> ca.SX:
    """By how much the square of the doubt has just grown. What the filter had ruled out is possible again at once."""
    before = 1 - memory.recall("settled")
    memory.keep(settled=1 - now**2)
    return ca.fmax(now**2 - before, 0)


def note_misses(memory: Memory, now: ca.SX, gaps: ca.SX, noise: ca.SX, turn: float) -> None:
    """`now` is the present doubt, and `turn` the fastest motion's radians in a step."""
    bias = memory.recall("bias", gaps.numel())
    bias += (gaps - bias) / BIAS_STEPS
    excess = ca.mmax(bias**2 / blind_spot(noise)) / BIAS**2
    factor = ca.if_else(excess > 1, ca.fmin(excess, FASTEST_RISE), ca.exp(-turn / TRUSTING_RADIANS))
    memory.keep(bias=bias, trust=-ca.log(clamp(now * factor, LEAST_DOUBT, 1)))


def blind_spot(noise: ca.SX) -> ca.SX:
    """The variance that noise gives to that mean. A smaller error of the estimate goes unnoticed."""
    return noise / (2 * BIAS_STEPS)
