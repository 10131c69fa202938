"""Exploring within limits: LQ feedback on a local model, plus as much of a dither as that model finds safe."""

import math
from contextlib import suppress
from typing import Any

import numpy as np

from eqlctl.arrays import Array, wrap
from eqlctl.data.exploring.excitation import ENDING, RAMP, Levels, Strength
from eqlctl.data.exploring.gauge import Gauge
from eqlctl.data.exploring.guard import Guard
from eqlctl.data.exploring.local_model import LAGS, History, LocalModel, local_model
from eqlctl.data.signals import Signals
from eqlctl.data.wrappers import Tap

# Shares of the way from the middle to a limit:
WANDER = 0.45  # that the references reach
SAFE = 0.6  # that a prediction may reach
CLOSE = 0.8  # at which the references return to the middle; the dither's strength keeps the peaks under it

CROSSING_STRIDES = 6  # in which full input should carry the quickest limited state to its limit
DELAY_STRIDES = 3  # the most into which a delay is cut
LEAST_STRIDES = 25  # that the history must hold before a stride grows
AGREEING = 6  # models in a row that must ask for a longer one: a poor fit asks too, and a longer stride worsens it
CROSSINGS, DOUBLINGS = 4, (4, 8)  # the horizon, in crossings of the slowest limited state; and from 2⁴ to 2⁸ strides
LONGEST_CROSSING = 64  # strides
LOOK_AHEAD, LONGEST_HOLD, USUAL_MEMORY, VOTE_MEMORY = 32, 6, 30, 40  # strides
DAMPING = 5.0  # strides: a state's speed costs as much as the distance that it covers in these
EFFORT, FIRM_EFFORT = 0.1, 0.01  # the cost of a full input, where that of a state on its limit is 1
SHARES = np.array([1, 0.6, 0.3, 0.1, 0, 0])  # of the dither, that are tried; the last is under the firm law
URGENCY = 6.0  # feedback may be as large as the dither, plus this many half-ranges for each reach of drift
PROBING, MOST_PROBING = 3.0, 0.4  # the same for the dither on an input whose effect has not yet shown
LIFT = 0.5  # of the way to the middle of its range, that an input goes if its neutral value lets the machine fall
ROCKING, ROCKING_STRIDES = 0.1, 20  # radians, and about its period
TILT, THROUGH = 0.7, 0.3  # radians in which a slope holds; the share of a response that is left with the angle held


class Steering:
    """Every span is counted in strides, and the stride follows how soon the model says that a limit can be reached."""

    def __init__(
        self, signals: Signals, guard: Guard, tap: Tap, rng: np.random.Generator, budget: int, excitation: float
    ) -> None:
        self._guard, self._tap, self._rng, self._budget = guard, tap, rng, budget
        self._low, self._high = np.transpose(signals.input_bounds)
        self._excitation = excitation
        self._gauge = Gauge((self._high - self._low) / 2, guard, tap.dt)
        self._history = History(budget, len(guard.low), len(self._low))
        self._strength, self._levels = Strength(budget, CLOSE), Levels(len(self._low), rng)
        self._is_felt, self._pairs = np.zeros(len(self._low), dtype=bool), dict[int, int]()
        self._may_tilt, self._votes = guard.is_angle & ~guard.is_limited, np.ones(len(guard.low))
        self._stride, self._asking, self._doublings, self._is_adrift = 1, 0, DOUBLINGS[0], True

    def begin(self, steps: int, neutral: Array) -> None:
        guard = self._guard
        if not self._history.count:
            self._usual = neutral
        self._steps, self._age, self._held, self._goal_left = steps, 0, 0, 0.0
        self._start = self._reference = guard.readings
        self._goal = guard.readings.clip(guard.middle - WANDER * guard.reach, guard.middle + WANDER * guard.reach)

    def __call__(self, observation: Any, applied: Array) -> Array:
        self._history.append(self._guard.readings, applied, self._age)
        if self._gauge.is_settled:
            self._strength.update(self._guard.usage)
        had_fallen = self._gauge.has_fallen
        with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
            self._gauge.update(self._history, self._drift)
        if self._gauge.has_fallen and not had_fallen:
            self._usual = self._usual + LIFT * ((self._low + self._high) / 2 - self._usual)
        if not self._held:
            self._stride = max(self._stride, self._least_stride)
            with np.errstate(all="ignore"):
                self._inputs = (self._usual + self._half * np.nan_to_num(self._decide())).clip(self._low, self._high)
            self._usual = self._usual + (self._inputs - self._usual) / min(USUAL_MEMORY, self._history.count + LAGS)
            self._held = self._stride
        self._held, self._age = self._held - 1, self._age + 1
        return self._inputs

    @property
    def _half(self) -> Array:
        """(inputs,) half of the range that is in use."""
        return self._gauge.shares * (self._high - self._low) / 2 + 1e-300

    @property
    def _least_stride(self) -> int:
        return max(1, math.ceil(self._gauge.delay / DELAY_STRIDES))

    @property
    def _drift(self) -> float:
        return float(np.abs((self._guard.readings - self._start) / self._guard.reach).max())

    def _decide(self) -> Array:
        """The inputs, as shares of their half-range from the usual ones."""
        strength = self._strength.value
        low, high = (self._low - self._usual) / self._half, (self._high - self._usual) / self._half
        drift = self._drift
        probe = max(strength, min(PROBING * drift, MOST_PROBING))
        most = self._excitation / self._gauge.shares
        size = np.minimum(probe if self._is_adrift else strength, most)
        hold = LONGEST_HOLD if self._is_adrift and self._is_felt.all() else max(1, round(LONGEST_HOLD * strength))
        levels = self._levels(-1, 1, hold) * (not self._is_ending)
        levels = np.sign(levels) if self._is_adrift else levels
        steered = feedback = np.zeros(len(low))
        with suppress(np.linalg.LinAlgError):
            if model := self._model():
                authority = strength + URGENCY * drift
                steered, feedback = self._steer(model, size * levels, authority, low, high)
        return np.where(
            self._is_felt, steered, feedback.clip(low + probe, high - probe) + np.minimum(probe, most) * np.sign(levels)
        )

    @property
    def _is_ending(self) -> bool:
        return self._age > (1 - ENDING) * self._steps

    def _model(self) -> LocalModel | None:
        history, stride, dt = self._history, self._stride, self._tap.dt
        if self._age > LAGS:
            self._pairs = history.pairs(dt, self._guard.is_angle)
        readings, inputs, ages = history.blocks(stride, self._gauge.delay)
        is_whole = ages > LAGS * (stride - 1)
        model = local_model(
            self._guard, readings, (inputs - self._usual) / self._half, is_whole, self._pairs, stride * dt
        )
        self._is_felt |= model.is_felt.any(axis=0) if model else False
        return model

    def _steer(
        self, model: LocalModel, dither: Array, authority: float, low: Array, high: Array
    ) -> tuple[Array, Array]:
        """The safest inputs with the most dither, and the feedback alone."""
        guard, count = self._guard, len(model.readings)
        is_tilt = self._tilts(model) | guard.is_turn
        # What spins freely is only a disturbance. Left in the model, a pole near its top would have to be balanced.
        model = self._holding(model, guard.is_angle & ~guard.is_limited & ~is_tilt)
        pending = self._history.pending(self._stride, self._gauge.delay).reshape(-1, len(low))
        model = model.after((pending - self._usual) / self._half)
        is_kept, reach = guard.is_limited | is_tilt, np.where(is_tilt, TILT, guard.reach)[:, None]
        crossings = _crossings(model.responses(LONGEST_CROSSING) / reach.T)
        self._is_adrift = not model.is_steerable[guard.is_limited].all()
        self._pace(crossings[is_kept])
        self._wander(crossings[guard.is_limited])

        # Each row gives one kept reading from the model's state, as a share of its reach.
        misses, usages = np.eye(count, len(model.state)), np.eye(count, len(model.state))
        for rows, centre in ((misses, self._reference), (usages, guard.middle)):
            rows[:, -1] = np.where(is_tilt, wrap(model.readings - self._start), model.readings - centre)
        # An attitude that is held still never shows what it does, so until then each axis rocks at its own period.
        periods = ROCKING_STRIDES * self._stride * (1 + np.cumsum(guard.is_turn) / 3)
        misses[:, -1] -= ROCKING * np.sign(np.sin(2 * np.pi * self._age / periods)) * (guard.is_turn & ~model.is_acting)
        # A wrist or a body's attitude sets the stride, so the far slower states beside it are damped at their own pace.
        damping = np.maximum(DAMPING, crossings * guard.is_limited * (guard.is_angle | guard.is_turn.any()))
        costs = np.vstack([misses / reach, damping[:, None] * np.eye(count, len(model.state), count) / reach])
        soft, firm = (_gain(model, costs.T @ costs, effort, self._doublings) for effort in (EFFORT, FIRM_EFFORT))
        sides = [
            (usages / reach * sign)[is_kept & (is_tilt | np.isfinite(ends))]
            for sign, ends in ((1, guard.high), (-1, guard.low))
        ]
        usages = np.vstack(sides)

        states, peaks = np.tile(model.state, (len(SHARES), 1)), np.zeros(len(SHARES))
        for ahead in range(min(2**self._doublings, LOOK_AHEAD)):
            inputs = states @ (firm if ahead > max(1, self._levels.left.max()) else soft).T
            inputs[-1] = firm @ states[-1]
            if not ahead:
                inputs /= np.maximum(1, np.abs(inputs).max(axis=1, keepdims=True) / authority)
            inputs = (inputs.clip(low, high) + np.outer(SHARES, dither * (ahead <= self._levels.left))).clip(low, high)
            states = states @ model.motion.T + inputs @ model.drive.T
            if ahead:
                peaks = np.fmax(peaks, (states @ usages.T).max(axis=1))
            else:
                first = inputs
        return first[int(np.maximum(peaks, SAFE).argmin())], first[-2]

    def _pace(self, crossings: Array) -> None:
        """No horizon is longer than the history."""
        rows, stride = self._history.count / self._stride, self._stride
        self._doublings = int(np.clip(min(np.round(np.log2(CROSSINGS * crossings.max())), np.log2(rows)), *DOUBLINGS))
        wanted, change = stride * crossings.min() / CROSSING_STRIDES, max(1, stride // 4)
        self._asking = self._asking + 1 if wanted > 1.5 * stride + 0.5 and self._gauge.is_settled else 0
        if self._asking >= AGREEING and self._history.count >= LEAST_STRIDES * (stride + change):
            self._stride, self._asking = stride + change, 0
        elif wanted < 0.7 * stride:
            self._stride = max(self._least_stride, stride - change)

    def _wander(self, crossings: Array) -> None:
        """The machine first holds still. Then the limited states get random references.

        With too few inputs for all, only the slow ones do, and the quick ones serve them.
        """
        guard, horizon, progress = self._guard, 2**self._doublings, self._history.count / (RAMP * self._budget)
        self._goal_left -= 1
        if self._goal_left <= 0 and progress > 1 / 2:
            is_led = (2 * crossings >= crossings.max()) | (len(crossings) <= len(self._low))
            # A slow machine has time for few references, so each is the farther of two draws from where it is.
            draws = self._rng.uniform(-1, 1, (2, len(crossings)))
            place = ((self._reference - guard.middle) / guard.reach)[guard.is_limited] / WANDER
            shares = WANDER * min(1, progress) * np.choose(np.abs(draws - place).argmax(axis=0), draws) * is_led
            self._goal, self._goal_left = guard.middle.copy(), horizon * self._rng.uniform(0.5, 1.5)
            self._goal[guard.is_limited] += shares * guard.reach[guard.is_limited]
        if self._is_ending or guard.usage > CLOSE:
            self._goal = guard.middle
        goal = self._goal if guard.usage > CLOSE else self._start + self._excitation * (self._goal - self._start)
        self._reference = self._reference + (goal - self._reference) * CROSSINGS / horizon

    def _tilts(self, model: LocalModel) -> Array:
        """A mask of the free angles through which a limited state is steered, as a quadrotor's place is by its tilt.

        They are kept near their start, where the model's slope holds. One that has been far round is none.
        """
        guard = self._guard
        self._may_tilt &= np.abs(guard.readings - self._start) < np.pi / 2
        whole = self._responses(model) if self._may_tilt.any() else np.zeros(0)
        for angle in np.flatnonzero(self._may_tilt).tolist():
            span = slice(2 * _crossings(whole).max())
            direct = self._responses(self._holding(model, np.arange(len(guard.low)) == angle))[span].max(axis=0)
            is_direct = model.is_felt[guard.is_limited].any(axis=1) & (direct > THROUGH * whole[span].max(axis=0))
            self._votes[angle] += (1 - is_direct.all() - self._votes[angle]) / VOTE_MEMORY
        return self._may_tilt & (self._votes > 1 / 2)

    def _holding(self, model: LocalModel, is_held: Array) -> LocalModel:
        angles = np.flatnonzero(is_held).tolist()
        return model.holding(angles + [self._pairs[angle] for angle in angles if angle in self._pairs])

    def _responses(self, model: LocalModel) -> Array:
        """(strides, limited readings), as shares of their reach."""
        return (model.responses(LONGEST_CROSSING) / self._guard.reach)[:, self._guard.is_limited]


def _crossings(responses: Array) -> Array:
    """The strides in which each crosses its reach, or else settles."""
    return 1 + (responses >= np.minimum(1, (1 - np.exp(-1)) * responses.max(axis=0))).argmax(axis=0)


def _gain(model: LocalModel, costs: Array, effort: float, doublings: int) -> Array:
    """The first feedback of the LQ law over 2^doublings strides, by the doubling form of the Riccati recursion."""
    motion, spread, value, size = model.motion, model.drive @ model.drive.T / effort, costs, len(costs)
    for _ in range(doublings):
        solved = np.linalg.solve(np.eye(size) + spread @ value, np.hstack([motion, spread]))
        value, spread = value + motion.T @ value @ solved[:, :size], spread + motion @ solved[:, size:] @ motion.T
        motion = motion @ solved[:, :size]
    pull = model.drive.T @ value
    return -np.nan_to_num(np.linalg.solve(effort * np.eye(len(pull)) + pull @ model.drive, pull @ model.motion))
