"""Fitting through the integrator: the error of multi-step predictions over short segments."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import casadi as ca
import numpy as np

from eqlctl.arrays import Array, stretches
from eqlctl.learn.fitting import Attempt, Fit, Linear, measure
from eqlctl.learn.formula import Formula, Monomial, Slot
from eqlctl.learn.kinematics import Motion, collocation
from eqlctl.learn.prepare import Transitions
from eqlctl.learn.rows import ROUNDING, Probes
from eqlctl.learn.values import Columns, Values
from eqlctl.model.buffered import Buffered, dense_function
from eqlctl.model.operators import operations

SHORT_EQUATION, EXCESS_COST = 7, 60.0


class Segments:
    """The masked stretches of the data, cut into pieces of at most `horizon` steps and padded to that length.

    Attributes:
        rows: (segments, horizon + 1) indices of states. real: the same shape, false on padding.
    """

    def __init__(self, data: Transitions, mask: Array, horizon: int, *, most: int, overlapping: bool) -> None:
        spans: list[tuple[int, int]] = []
        for start, stop in stretches(mask):
            if overlapping:
                spans += [(a, min(a + horizon, stop)) for a in range(start, max(start, stop - horizon) + 1)]
            else:
                cuts = np.linspace(start, stop, -(-(stop - start) // horizon) + 1).round().astype(int).tolist()
                spans += itertools.pairwise(cuts)
        if (total := sum(stop - start for start, stop in spans)) > most:
            chosen = np.linspace(0, len(spans) - 1, max(2, len(spans) * most // total)).astype(int)
            spans = [spans[index] for index in chosen]
        first, last = np.array(spans).T[:, :, None]
        steps = first + np.arange((last - first).max() + 1)
        self.rows, self.real = np.minimum(steps, last), steps <= last
        transitions = np.minimum(steps[:, :-1], last - 1)
        self.states, self.inputs = data.states[self.rows], data.inputs[transitions]
        self.seconds = np.where(self.real[:, 1:], data.seconds[transitions], 0.0)


class ShootingProblem:
    """Minimise the distance between each segment's samples and a simulation through it.

    With `free_starts` each simulation's first state is fitted too, which is maximum likelihood under sensor
    noise. Without, it starts from the logged state, as a user's prediction will.
    """

    def __init__(
        self, data: Transitions, segments: Segments, motion: Motion, probes: Probes, *, free_starts: bool
    ) -> None:
        self.segments, self.motion, self.probes, self.free_starts = segments, motion, probes, free_starts
        # A computed rate is no measurement. A logged one may lag, so predictions are judged by the positions.
        unused = [data.signals.states.index(name) for name in data.signals.derived]
        unused += [] if free_starts else [rate for _, rate in motion.known]
        self.moving, self.channels = data.moving, [state for state in data.moving if state not in unused]
        spread = np.where(data.signals.is_angle, np.minimum(data.states.std(axis=0), 2), data.states.std(axis=0))
        self.floors = ROUNDING * np.maximum(spread, 0.05 * np.abs(data.states).max(axis=0))[self.channels]
        self.counted = segments.real.copy()
        if not free_starts:  # only the later part of each prediction, where errors are of one size
            self.counted &= np.arange(segments.real.shape[1]) > 0.6 * (segments.real.sum(axis=1, keepdims=True) - 1)
        self.evidence = float(segments.real[:, 1:].sum() * len(self.channels))

    def attempt(self, formula: Formula, near: Attempt | None = None) -> "ShootingAttempt | None":
        starts = self.segments.states[:, 0]
        if self.free_starts and isinstance(near, ShootingAttempt):
            starts = near.smoothed(self.segments.rows[:, 0], starts)
        return self.simulate(formula, starts)

    def suspicion(self, formula: Formula) -> float:
        """A fit for prediction is an approximation anyway, so it has to be short enough to read."""
        lengths = Counter(slot.key for slot, _ in formula.terms if slot.role in ("numerator", "denominator"))
        excess = 0 if self.free_starts else sum(max(0, length - SHORT_EQUATION) for length in lengths.values())
        return self.probes.suspicion(formula) + EXCESS_COST * excess

    def predict(self, formula: Formula, near: Fit) -> Fit | None:
        """The loss with the constants as they are; only the starts are fitted."""
        fit = measure(self, self.attempt(formula, near.attempt))
        for _ in range(3 if self.free_starts else 0):
            moved = fit and measure(self, fit.linear.moved(np.zeros(len(formula.terms)), 1.0))
            fit = moved if fit and moved and moved.misfit < fit.misfit else fit
        return fit

    def simulate(self, formula: Formula, starts: Array) -> "ShootingAttempt | None":
        if not self.probes.admit(formula):
            return None
        segments = self.segments
        count, horizon = segments.seconds.shape
        rollout = self.compiled(formula)[0].mapaccum(horizon).map(count)
        (later,) = Buffered(rollout)(starts, self.step_data(formula))
        path = np.concatenate([starts[:, None], later.reshape(count, horizon, -1)], axis=1)
        # One runaway segment is an outlier, not the end of the fit.
        sound = np.abs(segments.states - path)[..., self.channels] < 1e9 * self.floors
        lost = ~sound.all(axis=(1, 2))
        if lost.mean() > 0.1:
            return None
        path[lost] = segments.states[lost]
        residual = (segments.states - path)[..., self.channels]
        residual[lost] = 1e9 * self.floors
        return ShootingAttempt(self, formula, path, lost, residual[self.counted].T)

    def step_data(self, formula: Formula) -> Array:
        """(segments * horizon, ·): each step's inputs and seconds, then the constants."""
        segments = self.segments
        constants = np.broadcast_to(formula.constants, (*segments.seconds.shape, len(formula.terms)))
        joined = np.concatenate([segments.inputs, segments.seconds[..., None], constants], axis=2)
        return joined.reshape(segments.seconds.size, -1)

    def compiled(self, formula: Formula) -> tuple[ca.Function, ca.Function]:
        sizes = self.segments.states.shape[2], self.segments.inputs.shape[2]
        return _compile(_Structure(formula), self.motion, *sizes)


@dataclass
class ShootingAttempt:
    problem: ShootingProblem
    formula: Formula
    path: Array
    lost: Array
    residual: Array

    def smoothed(self, rows: Array, logged: Array) -> Array:
        """The simulated states at these rows of the data, or the logged ones where none was simulated."""
        mine = self.problem.segments.rows.ravel()
        order = np.argsort(mine, kind="stable")
        found = order[(np.searchsorted(mine[order], rows, side="right") - 1).clip(0)]
        return np.where((mine[found] == rows)[:, None], self.path.reshape(len(mine), -1)[found], logged)

    def correlation(self) -> float:
        """The highest lag-one autocorrelation of a state's residual. Sensor noise alone gives about 0."""
        problem = self.problem
        miss = (problem.segments.states - self.path)[..., problem.channels]
        bound = 4 * np.median(np.abs(self.residual), axis=1) + problem.floors
        miss, pairs = miss.clip(-bound, bound), problem.segments.real[:, 1:]
        early, late = miss[:, :-1][pairs], miss[:, 1:][pairs]
        return float(((early * late).mean(axis=0) / ((late**2).mean(axis=0) + problem.floors**2)).max())

    def linearise(self, weights: Array) -> Linear:
        problem, formula, path = self.problem, self.formula, self.path
        segments, channels = problem.segments, problem.channels
        count, horizon = segments.seconds.shape
        size = path.shape[2]
        derivatives = Buffered(problem.compiled(formula)[1].map(count * horizon))
        (blocks,) = derivatives(path[:, :-1].reshape(-1, size), problem.step_data(formula))
        blocks = np.nan_to_num(blocks.reshape(count, horizon, size, -1), posinf=0, neginf=0)
        by_state, by_constants, by_rates = np.split(blocks, [size, size + len(formula.terms)], axis=3)
        scale = np.zeros((count, horizon + 1, len(channels)))
        scale[problem.counted] = weights.T
        scale[self.lost] = 0

        def propagate(forcing: Array, start: Array | float = 0.0) -> Array:
            """(segments, horizon, states, k) pushes on single steps → (segments, samples, k) weighted changes."""
            changes = np.empty((count, horizon + 1, size, forcing.shape[3]))
            changes[:, 0] = start
            for step in range(horizon):
                changes[:, step + 1] = by_state[:, step] @ changes[:, step] + forcing[:, step]
            return (changes[:, :, channels] * scale[..., None]).reshape(count, scale[0].size, forcing.shape[3])

        residual = ((segments.states - path)[..., channels] * scale).reshape(count, -1, 1)
        jacobian = propagate(by_constants)
        by_start = propagate(np.zeros_like(by_state), np.eye(size))[..., problem.moving if problem.free_starts else []]
        norms = np.linalg.norm(by_start, axis=1, keepdims=True) + 1e-150
        solve_starts = np.linalg.pinv(by_start / norms, rcond=1e-9) / norms.transpose(0, 2, 1)
        counted = np.repeat(problem.counted, len(channels), axis=1)

        def reduce(changes: Array) -> Array:
            """Leave out what moving the starts could do: (k, rows)."""
            return np.ascontiguousarray((changes - by_start @ (solve_starts @ changes))[counted].T)

        middles = path[:, :-1] + collocation(problem.motion.stepping) * np.diff(path, axis=1)
        columns = Columns(formula, np.concatenate([middles, segments.inputs], axis=2).reshape(count * horizon, -1).T)

        def effects(slot: Slot, monomials: Sequence[Monomial]) -> Array:
            rates = columns.effects(slot, monomials).T.reshape(count, horizon, -1, len(monomials))
            return reduce(propagate(by_rates @ np.ascontiguousarray(rates)))

        def moved(step: Array, share: float) -> "ShootingAttempt | None":
            starts = path[:, 0].copy()
            if problem.free_starts:
                starts[:, problem.moving] += (solve_starts @ (share * residual - jacobian @ step[:, None]))[..., 0]
            return problem.simulate(formula.moved(step), starts)

        return Linear(reduce(residual)[0], reduce(jacobian), effects, moved, columns)


class _Structure:
    """A formula that equals any other with the same terms, whatever their fitted constants."""

    def __init__(self, formula: Formula) -> None:
        self.formula = formula
        pinned = frozenset((slot, m, formula.sums[slot][m]) for slot, m in formula.fixed)
        self._key = (tuple(formula.outer_slots), tuple(formula.terms), pinned)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Structure) and self._key == other._key


@lru_cache(maxsize=8)
def _compile(structure: _Structure, motion: Motion, states: int, inputs: int) -> tuple[ca.Function, ca.Function]:
    """One step, and its derivatives by the state, the constants and a push on each learned rate."""
    formula = structure.formula
    x, data = ca.SX.sym("x", states), ca.SX.sym("data", inputs + 1 + len(formula.terms))
    push = ca.SX.sym("push", len(formula.outputs))
    entries = ca.vertsplit(data)
    symbolic = formula.changed(dict(zip(formula.terms, entries[inputs + 1 :])))

    def rate(state: ca.SX) -> ca.SX:
        values = Values(symbolic, [*ca.vertsplit(state), *entries[:inputs]], operations("casadi"))
        rates = motion.rates(values, states)
        for row, output in enumerate(formula.outputs):
            rates[output] += push[row]
        return ca.vertcat(*rates)

    is_position = ca.DM([float(state in motion.positions) for state in range(states)])
    after = motion.stepping.advance(rate, x, entries[inputs], is_position)
    slopes = ca.jacobian(after, ca.vertcat(x, *entries[inputs + 1 :], push)).T
    after, slopes = ca.substitute([after, slopes], [push], [ca.SX.zeros(push.shape)])
    return dense_function("step", [x, data], [after]), dense_function("slopes", [x, data], [slopes])
