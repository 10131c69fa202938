"""All trials end to end, as one table of steps."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d

from eqlctl.arrays import Array, stretches
from eqlctl.data.signals import Signals
from eqlctl.data.trial import MAX_DELAY_STEPS, Trial, common_signals, may_be_smooth
from eqlctl.learn.prepare.inputs import Inputs


class Groups(NamedTuple):
    """The samples after the start of each coarse step, up to its end.

    Attributes:
        means: (n, states). lean, bend: (n,) the means of τ and 6τ(1 - τ), where τ is the share of the step gone.
    """

    means: Array
    lean: Array
    bend: Array


@dataclass(frozen=True, eq=False)
class Transitions:
    """Step k leads from row k to row k + 1.

    Attributes:
        time: (n + 1,) seconds, with the trials farther apart than any delay.
        states: (n + 1, states), angles unwrapped.
        valid: (n,) false between trials and where a sample is not believed.
        logged_dt: the usual step of the log.
        delay, is_smooth: how the inputs are read.
        groups: if each step stands for several of the log. `states` are then means about each row.
    """

    signals: Signals
    time: Array
    states: Array
    valid: Array
    inputs: Inputs
    logged_dt: float
    delay: float = 0.0
    is_smooth: bool = False
    groups: Groups | None = None

    @classmethod
    def of(cls, trials: list[Trial]) -> "Transitions":
        dt = float(f"{np.median(np.concatenate([np.diff(trial.time) for trial in trials])):.9g}")
        starts = np.cumsum([0, *(trial.seconds + (MAX_DELAY_STEPS + 2) * dt for trial in trials)])
        time = np.concatenate([start + (trial.time - trial.time[0]) for start, trial in zip(starts, trials)])
        valid = np.concatenate([np.arange(len(trial.time)) > 0 for trial in trials])[1:]
        # Until a trial starts, its first input is the best guess.
        held = np.concatenate([part for trial in trials for part in (trial.inputs[:1], trial.inputs)])[1:]
        runs, signals = [trial.unwrapped_states() for trial in trials], common_signals(trials)
        for trial, run in zip(trials, runs):  # runs that wrap are brought to start within one turn
            run -= 2 * np.pi * np.round((run[0] - runs[0][0]) / (2 * np.pi)) * (run != trial.states).any(axis=0)
        states = np.concatenate(runs)
        inputs = Inputs(time, held, valid, signals.is_disturbance, may_be_smooth(trials))
        return cls(signals, time, states, valid, inputs, dt)

    @cached_property
    def seconds(self) -> Array:
        return np.diff(self.time)

    @cached_property
    def dt(self) -> float:
        return float(np.median(self.seconds[self.valid]))

    @property
    def stride(self) -> int:
        return max(1, round(self.dt / self.logged_dt)) if self.groups else 1

    @property
    def is_uniform(self) -> bool:
        return not self.groups and bool(np.allclose(self.seconds[self.valid], self.dt, rtol=1e-4))

    @cached_property
    def driven(self) -> Array:
        """(n,) the valid steps whose inputs are in the log."""
        return self.valid & self.inputs.cover(self.time[:-1] - self.delay, self.time[1:] - self.delay, self.is_smooth)

    @cached_property
    def acting(self) -> Array:
        """(n, inputs): the mean over each step of the inputs as they act, blurred as the states are."""
        shifts = np.linspace(-0.5, 0.5, self.stride + 2)[1:-1, None] * self.dt
        return self.inputs.means(self.time[:-1] + shifts, self.time[1:] + shifts, self.delay, self.is_smooth).mean(
            axis=0
        )

    @cached_property
    def quotients(self) -> Array:
        """(n, states): the mean rate over each step."""
        return np.diff(self.states, axis=0) / self.seconds[:, None]

    def points(self, fraction: float = 0.5) -> Array:
        """(variables, n): the states this far through each step, then the inputs."""
        if fraction not in self._points:
            self._points[fraction] = np.hstack(
                [self.states[:-1] + fraction * np.diff(self.states, axis=0), self.acting]
            ).T
        return self._points[fraction]

    @cached_property
    def _points(self) -> dict[float, Array]:
        return {}

    @cached_property
    def moving(self) -> list[int]:
        """The states that change within a trial."""
        return np.flatnonzero(np.abs(self.quotients[self.valid]).max(axis=0) > 0).tolist()

    @cached_property
    def measured(self) -> list[int]:
        """Those of them that are neither hidden nor computed from others."""
        unmeasured = self.signals.derived + self.signals.hidden
        return [state for state in self.moving if self.signals.states[state] not in unmeasured]

    @cached_property
    def varying(self) -> list[int]:
        """The variables that take more than one value."""
        points = self.points()[:, self.valid]
        return np.flatnonzero(np.ptp(points, axis=1) > 1e-12 * np.abs(points).max(axis=1)).tolist()

    @cached_property
    def spread(self) -> Array:
        """(states,) deviations. An angle's is at most that of a whole turn. A rotation has one for its four."""
        deviations, turned = self.states.std(axis=0), self.signals.rotation_columns
        deviations[turned] = deviations[turned].max(axis=1, keepdims=True)
        return np.where(self.signals.is_angle, deviations.clip(max=np.pi / np.sqrt(3)), deviations)

    @cached_property
    def usual_length(self) -> int:
        """The steps in the unbroken stretch that a typical step lies in."""
        lengths = np.array([stop - start for start, stop in stretches(self.valid)])
        return int(np.median(np.repeat(lengths, lengths)))

    @property
    def longest_delay(self) -> int:
        """In logged steps. A longer one would leave too few whose inputs are in the log."""
        return min(MAX_DELAY_STEPS, self.usual_length * self.stride // 2)

    def unbroken(self, steps: int) -> Array:
        """(n + 1 - steps,) a mask of the rows from which that many valid steps follow."""
        breaks = np.cumsum(np.append(0, ~self.valid))
        return breaks[steps:] == breaks[:-steps]

    def coarsened(self, seconds: float) -> "Transitions":
        """With steps of about that length, each an odd number of the log's, so that a mean has a row at its centre."""
        parts = []
        for start, stop in stretches(self.valid):
            stride = int(seconds / np.median(self.seconds[start:stop])) // 2 * 2 + 1
            knots = np.arange(start + stride // 2, stop - stride // 2 + 1, stride)
            if len(knots) > 1:
                states = uniform_filter1d(self.states[start : stop + 1], stride, axis=0)[knots - start]
                rows = knots[:-1, None] + np.arange(1, stride + 1)
                gone = (self.time[rows] - self.time[knots[:-1], None]) / np.diff(self.time[knots])[:, None]
                steps = self.states[rows].mean(axis=1), gone.mean(axis=1), 6 * (gone * (1 - gone)).mean(axis=1)
                parts.append([self.time[knots], states, knots > knots[0], *(np.insert(a, 0, 0, 0) for a in steps)])
        time, states, valid, *groups = map(np.concatenate, zip(*parts))
        return replace(self, time=time, states=states, valid=valid[1:], groups=Groups(*(a[1:] for a in groups)))

    def trials(self, mask: Array) -> list[Trial]:
        """The masked stretches, with their inputs as they act."""
        return [
            Trial(self.time[a : b + 1], self.states[a : b + 1], self.acting[a:b], self.signals)
            for a, b in stretches(mask)
        ]


def touches(rows: Array) -> Array:
    """From a mask of rows to one of the steps that start or end there."""
    return rows[:-1] | rows[1:]
