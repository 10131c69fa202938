"""Fitting through the integrator: the error of multi-step predictions over short segments."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from eqlctl.arrays import Array
from eqlctl.learn.budget import CALL, Budget
from eqlctl.learn.expression import Columns, Formula, Monomial, Slot
from eqlctl.learn.expression.prior import Prior
from eqlctl.learn.expression.values import NUDGE
from eqlctl.learn.fit.problem import ROUNDING, Attempt, Fit, Linear, measure
from eqlctl.learn.fit.simulation import Segments
from eqlctl.learn.fit.weak import LEAST_SCALE
from eqlctl.learn.prepare.dataset import Dataset

SEARCH_STEPS = 4000  # simulated at a time while terms are chosen
MANY_STATES = 20  # with more, fewer steps are simulated, since the work on each grows with their square
OFFSET_SHARE = 0.05  # of a state's largest value: rounding grows with an offset, whatever the motion
RUNAWAY, MOST_LOST = 1e3, 0.1  # deviations at which a segment is lost, and the share of them that may be
WORST_MISS = 3.0  # deviations: a prediction that far off says nothing, however much farther it goes
LATE = 0.6  # of a prediction: only after that are its errors of one size
OVERLAP = 15  # predictions that share a step
RESOLUTION = 8.0  # a simulation from a fitted start follows a switch between the samples
GROSS = 7.0  # times the typical miss: beyond normal noise, however long the log
SURCHARGE = 2.5  # χ²: at full evidence, every wrong term has a fair chance to look right
START_STEPS = 3
STABLE_RATE = 2.0  # times a substep: Runge–Kutta is stable up to 2.8
SLOPE_SUBSTEPS = 8  # the most for a step's slopes, which only steer the fit and need not be exact


@dataclass(frozen=True, eq=False)
class ShootingProblem:
    """Minimise the distance between each segment's samples and a simulation through it.

    Attributes:
        free_starts: each simulation's first state is fitted too, which is maximum likelihood under sensor noise.
            Otherwise it starts from the logged state, as a user's prediction will.
        most_evidence: what the data is worth at most, while its residual is not white.
        precision: the share of a state's deviation below which nothing is worth explaining.
        bridges: a mask of steps that a segment runs through, though only those in `mask` are compared.
    """

    dataset: Dataset
    mask: Array
    horizon: int
    budget: Budget
    free_starts: bool = True
    most_evidence: float = np.inf
    most_steps: int = SEARCH_STEPS
    precision: float = ROUNDING
    bridges: Array | bool = False
    least_scale = LEAST_SCALE

    @cached_property
    def segments(self) -> Segments:
        data, overlap = self.dataset.data, 1 if self.free_starts else OVERLAP
        most = min(self.most_steps, self.most_steps * MANY_STATES**2 // data.states.shape[1] ** 2)
        return Segments(data, (self.mask | self.bridges) & data.valid, self.dataset.motion, self.horizon, most, overlap)

    @cached_property
    def channels(self) -> list[int]:
        """A computed rate is no measurement. A logged one may lag, so predictions are judged by the positions."""
        rates = [] if self.free_starts else [rate for _, rate in self.dataset.motion.known]
        return [state for state in self.dataset.data.measured if state not in rates] or self.dataset.data.moving

    @cached_property
    def floors(self) -> Array:
        return np.maximum(self.precision * self.dataset.data.spread[self.channels], ROUNDING * self.sizes)

    @cached_property
    def sizes(self) -> Array:
        data = self.dataset.data
        return np.maximum(data.spread, OFFSET_SHARE * np.abs(data.states).max(axis=0))[self.channels]

    @cached_property
    def counted(self) -> Array:
        """(segments, steps + 1) the samples that are compared."""
        real, places = self.segments.real, np.arange(self.segments.real.shape[1])
        compared = real & self.mask[np.maximum(self.segments.rows - 1, self.segments.rows[:, :1])]
        if not self.free_starts:
            return compared & (places > LATE * (real.sum(axis=1, keepdims=True) - 1))
        return compared & (places > 0) if self.dataset.data.groups else compared

    @cached_property
    def evidence(self) -> float:
        starts = self.free_starts * len(self.counted) * len(self.dataset.data.moving)
        return float(np.clip(self.counted.sum() * len(self.channels) - starts, 1, self.most_evidence))

    @property
    def resolution(self) -> float:
        return RESOLUTION if self.free_starts else 1.0

    @cached_property
    def prior(self) -> Prior:
        return replace(
            self.dataset.prior,
            is_approximation=not self.free_starts,
            surcharge=SURCHARGE * (self.most_evidence == np.inf),
        )

    def attempt(self, formula: Formula, near: Attempt | None = None) -> "ShootingAttempt | None":
        return self.simulate(
            formula,
            near.smoothed(self.segments.rows[:, 0])
            if isinstance(near, ShootingAttempt) and self.free_starts
            else self.segments.observed[:, 0],
        )

    def simulate(self, formula: Formula, starts: Array) -> "ShootingAttempt | None":
        operations = 6 * starts.shape[1] + 4 * len(formula.terms) + formula.form.operations
        self.budget.spend(12 * operations * self.segments.seconds.size, 20 * operations)
        if not self.prior.admits(formula):
            return None
        path, means = self.segments.simulate(formula, starts)
        miss, runaway = (
            (self.segments.observed - self.segments.sensed(path, means))[..., self.channels],
            RUNAWAY * self.sizes,
        )
        # One runaway segment is an outlier, not the end of the fit.
        lost = ~((np.abs(miss) < runaway).all(axis=(1, 2)) & np.isfinite(path).all(axis=(1, 2)))
        if lost.mean() > MOST_LOST:
            return None
        path[lost], means[lost] = starts[lost, None], starts[lost, None]
        miss[lost] = np.inf
        miss = miss.clip(-WORST_MISS * self.sizes, WORST_MISS * self.sizes)
        return ShootingAttempt(self, formula, path, means, lost, miss)


def with_starts_fitted(problem: ShootingProblem, formula: Formula, near: Fit | None = None) -> Fit | None:
    """The constants stay as they are."""
    fit = measure(problem, problem.attempt(formula, near.attempt if near else None))
    for _ in range(START_STEPS):
        moved = fit and fit.moved(np.zeros(len(formula.terms)), 1.0)
        fit = moved if fit and moved and moved.loss < fit.loss else fit
    return fit


@dataclass
class ShootingAttempt:
    """Attributes:
    path, means: as `Segments.simulate` gives them. lost: (segments,). miss: (segments, steps + 1, channels).
    """

    problem: ShootingProblem
    formula: Formula
    path: Array
    means: Array
    lost: Array
    miss: Array

    @cached_property
    def residual(self) -> Array:
        return self.miss[self.problem.counted].T

    @property
    def errors(self) -> Array:
        """(states,) the mean absolute miss of every state, also of those that are no channel."""
        segments, most = self.problem.segments, WORST_MISS * self.problem.dataset.data.spread
        miss = np.abs(segments.observed - segments.sensed(self.path, self.means)) + self.lost[:, None, None] * most
        return miss.clip(max=most)[self.problem.counted].mean(axis=0)

    def smoothed(self, rows: Array) -> Array:
        """The simulated states at these rows of the data; the logged ones where none was, or where it went astray."""
        segments, misses = self.problem.segments, np.abs(self.miss).mean(axis=1)
        is_sound = (misses <= GROSS * np.median(misses, axis=0) + self.problem.floors).all(axis=1) & ~self.lost
        states = self.problem.dataset.data.states.copy()
        states[segments.rows[is_sound]] = self.path[is_sound, :: segments.motion.stepping.substeps]
        return states[rows]

    def linearise(self, weights: Array) -> "ShootingLinear":
        # The closures must not hold `self`, or every fit would wait for the cycle collector.
        problem, segments, starts = self.problem, self.problem.segments, self.path[:, 0]
        (count, length), size, channels = segments.seconds.shape, starts.shape[1], problem.channels
        states = self.means if segments.motion.stepping.rule == "rk4" else self.path[:, :-1]
        columns = Columns(
            self.formula, np.concatenate([states, segments.inputs], axis=2).reshape(count * length, -1).T.copy()
        )
        by_state, by_rates = np.split(self._transitions(columns).reshape(count, length, size, -1), [size], axis=3)
        # A state that ends a substep on its bound has forgotten all else.
        by_bounds = np.zeros((count, length, size, len(self.formula.terms) * bool(self.formula.bounds)))
        for (state, side), slot in self.formula.bounds.items():
            beyond = (self.path[:, 1:, state] - self.formula.sums[slot][()]) * (2 * side - 1)
            is_held = (beyond > -ROUNDING * problem.dataset.data.spread[state]) & (segments.seconds > 0)
            by_state[is_held, state] = by_rates[is_held, state] = 0
            by_bounds[is_held, state] = [term[0] == slot for term in self.formula.terms]
        scale = np.zeros_like(self.miss)
        scale[problem.counted], scale[self.lost] = weights.T, 0
        work = length * count * size * (size + 10)
        problem.budget.spend(2 * self.formula.form.operations * size * (length * count + CALL))
        problem.budget.spend(
            work * (len(self.formula.terms) + 4 * size), 8 * length + 40 * size * len(self.formula.terms)
        )

        def propagate(forcing: Array, start: Array | float = 0.0) -> Array:
            """(segments, substeps, states, k) pushes → (segments, samples, k) weighted changes."""
            changes = np.empty((count, length + 1, size, forcing.shape[3]))
            changes[:, 0] = start
            for step in range(length):
                changes[:, step + 1] = by_state[:, step] @ changes[:, step] + forcing[:, step]
            changes = changes[:, :: segments.motion.stepping.substeps, channels]
            if problem.dataset.data.groups:
                changes[:, 1:] -= (1 - np.expand_dims(segments.lean, 3)) * np.diff(changes, axis=1)
            return (changes * scale[..., None]).reshape(count, scale[0].size, -1 if changes.size else 0)

        def pushed(effects: Array) -> Array:
            return propagate(by_rates @ np.ascontiguousarray(effects.T).reshape(count, length, *effects.shape[1::-1]))

        residual, jacobian = (self.miss * scale).reshape(count, -1, 1), np.nan_to_num(pushed(columns.jacobian()))
        jacobian += propagate(by_bounds) if by_bounds.size else 0
        free = problem.dataset.data.moving if problem.free_starts else []
        by_start = np.nan_to_num(propagate(np.zeros_like(by_state), np.eye(size))[..., free], posinf=0, neginf=0)
        norms = np.linalg.norm(by_start, axis=1, keepdims=True) + 1e-150
        solve_starts = np.linalg.pinv(by_start / norms, rcond=1e-9) / norms.mT
        counted = np.repeat(problem.counted, len(channels), axis=1)

        def reduce(changes: Array) -> Array:
            """Leave out what moving the starts could do: (k, rows)."""
            return np.ascontiguousarray((changes - by_start @ (solve_starts @ changes))[counted].T)

        def moved(formula: Formula, step: Array, share: float) -> "ShootingAttempt | None":
            shifted = starts.copy()
            shifted[:, free] += (solve_starts @ (share * residual - jacobian @ step[:, None]))[..., 0]
            return problem.simulate(formula, shifted)

        def effects(slot: Slot, monomials: Sequence[Monomial]) -> Array:
            return reduce(pushed(columns.effects(slot, monomials)))

        def hastened(position: int, rate: int) -> Array:
            push = (np.eye(size)[position] + by_state[..., position]) / 2
            return reduce(propagate((push * (segments.seconds * states[..., rate])[..., None])[..., None]))

        return ShootingLinear(
            reduce(residual)[0], reduce(jacobian), effects, moved, columns, work, scale, reduce, hastened
        )

    def _transitions(self, columns: Columns) -> Array:
        """(substeps, states, states + outputs): how each one's end moves with its start, and with a push on a rate."""
        formula, motion, data = self.formula, self.problem.segments.motion, self.problem.dataset.data
        size, seconds = data.states.shape[1], self.problem.segments.seconds.reshape(-1, 1, 1)
        rates, slopes = np.array(motion.rates(formula, columns, size)), np.zeros((len(seconds), size, size))
        for state in data.moving:
            points, nudge = columns.variables.copy(), NUDGE * (data.spread[state] + np.abs(data.states[:, state]).max())
            points[state] += nudge
            slopes[..., state] = (motion.rates(formula, Columns(formula, points), size) - rates).T / nudge
        slopes = np.nan_to_num(slopes, posinf=0, neginf=0) * seconds
        pushes = np.hstack([np.zeros((size, size)), np.eye(size)[:, formula.outputs]]) * seconds
        stiffness = np.abs(slopes.diagonal(axis1=1, axis2=2)).max() if motion.stepping.rule == "rk4" else 0
        rule = motion.stepping.replace(substeps=int(np.clip(np.ceil(stiffness / STABLE_RATE), 1, SLOPE_SUBSTEPS)))
        is_position = np.isin(range(size), motion.positions)[:, None]
        return rule.advance(lambda change: slopes @ change + pushes, np.eye(size, pushes.shape[2]), 1.0, is_position)


@dataclass(frozen=True)
class ShootingLinear(Linear):
    """Attributes:
    scale: (segments, steps + 1, channels) the weights.
    reduce: (segments, samples, k) weighted changes → (k, rows), less what the starts could do.
    hastened: (1, rows) the effect of a gain on the rate at which a position moves.
    """

    scale: Array
    reduce: Callable[[Array], Array]
    hastened: Callable[[int, int], Array]
