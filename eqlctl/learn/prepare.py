"""From trials to one table of transitions, and what that table says before any equation is fitted."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.ndimage import uniform_filter1d

from eqlctl.arrays import Array, stretches
from eqlctl.data.signals import Signals
from eqlctl.data.trial import Trial, common_signals
from eqlctl.errors import EqlctlError, listing

MIN_TRANSITIONS = 40
EDGE = 0.06  # share of a position's range, at each end, that may hide an end stop
LONGEST_HORIZON = 15
REST_SECONDS = 0.5


@dataclass
class Transitions:
    """All trials end to end. Transition k leads from row k to row k + 1.

    Attributes:
        states: (n + 1, states), angles unwrapped.
        inputs: (n, inputs). seconds: (n,).
        valid: (n,) false between trials and where a sensor was saturated.
        notes: what was left out, for the user.
    """

    signals: Signals
    states: Array
    inputs: Array
    seconds: Array
    valid: Array
    notes: list[str] = field(default_factory=list)

    @cached_property
    def dt(self) -> float:
        return float(f"{np.median(self.seconds[self.valid]):.9g}")

    @property
    def is_uniform(self) -> bool:
        return bool(np.allclose(self.seconds[self.valid], self.dt, rtol=1e-4))

    def delayed(self, seconds: float) -> "Transitions":
        """The same transitions, with inputs that act a little later or earlier."""
        inputs = self.inputs.copy()
        for (start, stop), trial in zip(stretches(self.valid), self.trials(self.valid)):
            inputs[start:stop] = trial.acting_inputs(seconds)
        return replace(self, inputs=inputs)

    @cached_property
    def quotients(self) -> Array:
        """(n, states): the mean rate over each transition."""
        return np.diff(self.states, axis=0) / self.seconds[:, None]

    def points(self, fraction: float = 0.5) -> Array:
        """(variables, n): the states this far through each transition, then the inputs."""
        return np.hstack([self.states[:-1] + fraction * np.diff(self.states, axis=0), self.inputs]).T

    @cached_property
    def moving(self) -> list[int]:
        """The states that change within a trial."""
        return np.flatnonzero(np.abs(self.quotients[self.valid]).max(axis=0) > 0).tolist()

    @cached_property
    def varying(self) -> list[int]:
        """The variables that take more than one value."""
        points = self.points()[:, self.valid]
        return np.flatnonzero(np.ptp(points, axis=1) > 1e-12 * np.abs(points).max(axis=1)).tolist()

    @property
    def horizon(self) -> int:
        """Steps over which predictions are judged: as many as most unbroken stretches have, within a limit."""
        lengths = np.array([stop - start for start, stop in stretches(self.valid)])
        return int(min(LONGEST_HORIZON, np.median(np.repeat(lengths, lengths))))

    def edges(self, state: int) -> list[Array]:
        """For the low and the high end of a state's range, a mask of the transitions that come near it."""
        values = self.states[:, state]
        near = [values < values.min() + EDGE * np.ptp(values), values > values.max() - EDGE * np.ptp(values)]
        return [touches(rows) & self.valid for rows in near]

    def held_out(self) -> Array:
        """A mask of every fifth block of transitions."""
        count = int(self.valid.sum())
        block = min(max(count // 20, 2 * self.horizon), count // 5, 4 * LONGEST_HORIZON)
        return self.valid & ((np.cumsum(self.valid) - 1) // block % 5 == 2)

    def trials(self, mask: Array) -> list[Trial]:
        """The masked stretches as trials."""
        return [
            Trial(np.cumsum([0, *self.seconds[a:b]]), self.states[a : b + 1], self.inputs[a:b], self.signals)
            for a, b in stretches(mask)
        ]


def touches(rows: Array) -> Array:
    """From a mask of rows to one of the transitions that start or end there."""
    return rows[:-1] | rows[1:]


def join(trials: list[Trial]) -> Transitions:
    _require_enough(sum(len(trial.inputs) for trial in trials))
    signals = common_signals(trials)
    data = Transitions(
        signals,
        states=np.concatenate([trial.unwrapped_states() for trial in trials]),
        inputs=np.concatenate([np.pad(t.inputs, ((0, 1), (0, 0)), "edge") for t in trials])[:-1],
        seconds=np.concatenate([np.append(np.diff(trial.time), 1.0) for trial in trials])[:-1],
        valid=np.concatenate([np.arange(len(t.time)) < len(t.inputs) for t in trials])[:-1],
    )
    _drop_saturated(data)
    _require_enough(int(data.valid.sum()))
    if not data.moving:
        raise EqlctlError(f"nothing moves: {listing(signals.states)} never change within a trial")
    _drop_resting(data)
    for column, name in enumerate(signals.variables):
        if column not in data.varying:
            data.notes.append(f"{name} never varies, so its effect could not be learned.")
    return data


def _require_enough(steps: int) -> None:
    if steps < MIN_TRANSITIONS:
        raise EqlctlError(
            f"too little data: {steps} usable steps, and at least {MIN_TRANSITIONS} are needed; record for longer"
        )


def _drop_saturated(data: Transitions) -> None:
    """A state on its declared bound, or piled up on its own extreme, was clipped there."""
    signals = data.signals
    for column, name in enumerate(signals.states):
        values = data.states[:, column]
        if name in signals.angles or not np.diff(values)[data.valid].any():
            continue
        entry = signals.sensors.entries[name]["value"]
        clipped = np.isin(values, signals.observation_bounds[entry] if signals.observation_bounds else [])
        for extreme in (values.min(), values.max()):
            # Trials that all start from one state are not a pile-up.
            if 3 <= (data.valid & (values[1:] == extreme)).sum() < 0.5 * data.valid.sum():
                clipped |= values == extreme
        if lost := int((data.valid & touches(clipped)).sum()):
            data.valid &= ~touches(clipped)
            data.notes.append(f"Left out {lost} steps at which {name} was clipped.")


def _drop_resting(data: Transitions) -> None:
    """A machine at rest is often stuck, and long spells of that would outvote the motion in a robust fit."""
    if data.horizon < LONGEST_HORIZON:
        return
    width = max(LONGEST_HORIZON, round(REST_SECONDS / data.dt))
    smooth = uniform_filter1d(np.where(data.valid[:, None], data.quotients, 0)[:, data.moving], width // 3, axis=0)
    is_slow = (np.abs(smooth) < 0.1 * np.quantile(np.abs(smooth[data.valid]), 0.97, axis=0)).all(axis=1) & data.valid
    resting = np.zeros_like(is_slow)
    for start, stop in stretches(is_slow):
        resting[start:stop] = stop - start >= width
    if 0.1 * data.valid.sum() < resting.sum() < data.valid.sum() - 5 * MIN_TRANSITIONS:
        data.valid &= ~resting
        data.notes.append(f"Left out {resting.sum()} steps at rest.")


def windows(mask: Array, width: int) -> sparse.csr_array:
    """(rows, n): overlapping Hann windows, each of sum 1, that lie within the masked stretches."""
    columns, weights = [], []
    for start, stop in stretches(mask):
        span = min(width, stop - start)
        if 2 * span < width:
            continue
        shape = np.hanning(span + 2)[1:-1]
        for first in range(start, stop - span + 1, max(1, span // 4)):
            columns.append(np.arange(first, first + span))
            weights.append(shape / shape.sum())
    if not columns:
        return windows(mask, width // 2) if mask.any() else sparse.csr_array((0, len(mask)))
    bounds = np.cumsum([0, *map(len, columns)])
    return sparse.csr_array((np.concatenate(weights), np.concatenate(columns), bounds), (len(columns), len(mask)))


def window_width(data: Transitions, state: int) -> int:
    """The narrowest window that brings the sensor noise in a state's rate under 1% of that rate.

    Smooth motion vanishes in high differences, and what the inputs explain is regressed out. White noise of
    deviation σ on the state gives a quotient whose fourth difference has deviation σ √252 / dt.
    """
    if data.signals.states[state] in data.signals.derived:  # its differences are blurred over several steps
        return data.horizon
    order = min(4, data.horizon - 1)
    whole = np.convolve(data.valid, np.ones(order + 1), "valid") == order + 1
    if order < 2 or whole.sum() < 20:
        return 1
    rough = np.diff(data.quotients[:, state], order)[whole]
    if data.inputs.size:
        drive = np.diff(data.inputs, order, axis=0)[whole]
        calm = np.abs(drive).max(axis=1) == 0
        rough = rough[calm] if calm.sum() >= 20 else rough - drive @ np.linalg.lstsq(drive, rough)[0]
    gain = np.linalg.norm(np.diff(np.eye(1, 2 * order + 3, order + 1)[0], order + 1))
    noise = 1.48 * np.median(np.abs(rough)) / gain
    signal = data.quotients[data.valid, state].std()
    for width in range(1, data.horizon):
        shape = np.hanning(width + 2)
        if noise * np.linalg.norm(np.diff(shape / shape.sum())) < 0.01 * signal:
            return width
    return data.horizon
