"""Simulating a formula over many short segments of the data at once."""

import itertools
from functools import lru_cache

import casadi as ca
import numpy as np

from eqlctl.arrays import Array, stretches
from eqlctl.learn.expression import Formula, Values
from eqlctl.learn.prepare.kinematics import Motion
from eqlctl.learn.prepare.transitions import Transitions
from eqlctl.model.buffered import Buffered, dense_function
from eqlctl.model.operators import operations


class Segments:
    """The masked stretches, cut into pieces of at most `horizon` steps and padded to one length.

    Attributes:
        rows: (segments, steps + 1) indices of states. real: the same shape, false on padding.
        observed: (segments, steps + 1, states).
        seconds: (segments, steps × substeps). inputs, slopes: the same by inputs, at the middle of each substep.
    """

    def __init__(self, data: Transitions, mask: Array, motion: Motion, horizon: int, most: int, overlap: int) -> None:
        spans: list[tuple[int, int]] = []
        for start, stop in stretches(mask):
            if overlap > 1:
                firsts = range(start, max(start, stop - horizon) + 1, max(1, horizon // overlap))
                spans += [(first, min(first + horizon, stop)) for first in firsts]
            else:
                cuts = np.linspace(start, stop, -(-(stop - start) // horizon) + 1).round().astype(int).tolist()
                spans += itertools.pairwise(cuts)
        if (total := sum(stop - start for start, stop in spans)) > most:
            spans = [
                spans[index] for index in np.linspace(0, len(spans) - 1, max(2, len(spans) * most // total), dtype=int)
            ]
        first, last = np.array(spans).T[:, :, None]
        rows = first + np.arange((last - first).max() + 1)
        self.rows, self.real, steps = np.minimum(rows, last), rows <= last, np.minimum(rows[:, :-1], last - 1)
        self.observed, self.lean, self.bend = data.states[self.rows], np.ones(1), np.zeros(1)
        if data.groups:
            self.observed[:, 1:] = data.groups.means[steps]
            self.lean, self.bend = data.groups.lean[steps, None], data.groups.bend[steps, None]

        self.motion, substeps = motion, motion.stepping.substeps
        edges = data.time[steps, None] + data.seconds[steps, None] * np.linspace(0, 1, substeps + 1)
        spans_ = edges[..., :-1].reshape(len(rows), -1), edges[..., 1:].reshape(len(rows), -1)
        self.seconds = np.repeat(self.real[:, 1:] * data.seconds[steps] / substeps, substeps, axis=1)
        self.inputs = data.inputs.means(*spans_, data.delay, data.is_smooth)
        is_steady = motion.stepping.rule != "rk4" or not (data.delay or data.is_smooth or data.groups)
        self.slopes = 0 * self.inputs if is_steady else data.inputs.slopes(*spans_, data.delay, data.is_smooth)

    def simulate(self, formula: Formula, starts: Array) -> tuple[Array, Array]:
        """The states at the edges of the substeps, and their means over each: (segments, ·, states)."""
        count, length = self.seconds.shape
        constants = np.broadcast_to(formula.constants, (count, length, len(formula.terms)))
        data = np.concatenate([self.inputs, self.slopes, self.seconds[..., None], constants], axis=2)
        rollout = _rollout(_Structure(formula), self.motion, starts.shape[1], self.inputs.shape[2], count, length)
        later, means = (
            part.reshape(count, length, -1) for part in Buffered(rollout)(starts, data.reshape(count * length, -1))
        )
        return np.concatenate([starts[:, None], later], axis=1), means

    def sensed(self, path: Array, means: Array) -> Array:
        """What the sensors would show of a simulation: for a group of samples, the mean of a parabola through it."""
        knots = path[:, :: self.motion.stepping.substeps].copy()
        before, after = knots[:, :-1], knots[:, 1:]
        bulge = means.reshape(*after.shape[:2], -1, after.shape[2]).mean(axis=2) - (before + after) / 2
        knots[:, 1:] = after - (1 - self.lean) * (after - before) + self.bend * bulge
        return knots


class _Structure:
    """A formula that equals any other with the same terms, whatever their fitted constants."""

    def __init__(self, formula: Formula) -> None:
        self.formula = formula
        pinned = frozenset((slot, m, formula.sums[slot][m]) for slot, m in formula.fixed)
        self._key = (formula.form, tuple(formula.outer_slots), tuple(formula.terms), pinned)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Structure) and self._key == other._key


@lru_cache(maxsize=8)
def _rollout(structure: _Structure, motion: Motion, states: int, inputs: int, count: int, length: int) -> ca.Function:
    x, u, slope = ca.SX.sym("x", states), ca.SX.sym("u", inputs), ca.SX.sym("slope", inputs)
    seconds, constants = ca.SX.sym("seconds"), ca.SX.sym("constants", len(structure.formula.terms))
    formula, mean = structure.formula.with_constants(constants.elements()), ca.SX.sym("mean", states)
    rates = motion.rates(formula, Values(formula.sums, [*x.elements(), *u.elements()], operations("casadi")), states)
    # The rule steps the inputs and the states' integral too, over a time of 1.
    joined = ca.vertcat(x, u, mean)
    rate = ca.Function(
        "rate", [joined, slope, seconds, constants], [ca.vertcat(seconds * ca.vertcat(*rates, slope), x)]
    )
    is_position = ca.DM([float(row in motion.positions) for row in range(joined.numel())])
    start, rule = ca.vertcat(x, u - slope * seconds / 2, 0 * x), motion.stepping.replace(substeps=1)
    ends = [ca.SX(ca.DM.ones(joined.numel()) * end) for end in (-np.inf, np.inf)]
    for (state, side), slot in formula.bounds.items():
        ends[side][state] = formula.sums[slot][()]
    bounds = (*ends, operations("casadi")["clip"]) if formula.bounds else None
    after = rule.advance(lambda state: rate(state, slope, seconds, constants), start, 1.0, is_position, bounds)
    step = dense_function("step", [x, ca.vertcat(u, slope, seconds, constants)], [after[:states], after[-states:]])
    return step.mapaccum(length).map(count)
