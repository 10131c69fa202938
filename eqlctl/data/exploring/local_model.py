"""An affine model of the last few seconds, refitted as the machine moves. It serves only to keep the limits.

Over one stride of samples, with y the readings' means and u the inputs',

    Δy = A (y - y_now) + D Δy₋₁ + B₀ u + B₁ u₋₁ + B₂ u₋₂ + c.

The past terms stand in for a delay, a lag or a rate that has no sensor.
"""

from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

from eqlctl.arrays import Array
from eqlctl.data.exploring.guard import Guard

MEMORY, LEAST_ROWS = 60, 3  # strides
LAGS = 3
SMOOTHING = 0.85  # the pole of a filter on both sides, which keeps a linear law exact and averages out the noise
PAIRING_STEPS = 200
PAIRED, NOISY_PAIRED, NOISE = 0.02, 0.5, 2.0  # of a position's variance: what a rate's integral may leave, and noise
LEAST_TRAVEL, LEAST_TURN, LEAST_BEND = 0.1, 0.04, 0.2  # of the reach, radians, and of 1 - cos: less shows no slope
STATE_PRIOR, PAST_PRIOR, PRIORS = 0.3, 0.1, (1e-3, 30)  # variances of scaled slopes; the present input's is 1
UNUSED = 1e-12  # that of a slope which is left out
RELEVANCE_ROUNDS = 4
KEPT, FELT, FELT_ROWS = 2.0, 4.0, 5  # standard errors of a slope that is used, and of one that shows an input's effect


class History:
    """Each step's readings, the inputs that led to them, and the steps since the last reset."""

    def __init__(self, steps: int, readings: int, inputs: int) -> None:
        self._rows, self._readings, self.count = np.zeros((steps, readings + inputs + 1)), readings, 0

    def append(self, readings: Array, inputs: Array, age: int) -> None:
        self._rows[self.count], self.count = [*readings, *inputs, age], self.count + 1

    def since_reset(self) -> tuple[Array, Array]:
        """The readings, and the inputs that led to them."""
        rows = self._rows[self.count - 1 - int(self._rows[self.count - 1, -1]) : self.count]
        return rows[:, : self._readings], rows[:, self._readings : -1]

    def pending(self, stride: int, delay: int) -> Array:
        """(strides, inputs): those that have been sent and are still to act, as means over about a stride each."""
        strides = round(delay / stride)
        sent = self._sent(np.arange(self.count - delay, self.count), self.count - 1)
        return np.array([each.mean(axis=0) for each in np.array_split(sent, strides)] if strides else [])

    def _sent(self, rows: Array, at: Array | int) -> Array:
        """The inputs of these rows. Before the reset that the row `at` follows, they were as at that reset."""
        first = at - self._rows[at, -1].astype(int)
        return self._rows[np.maximum(rows, first), self._readings : -1]

    def blocks(self, stride: int, delay: int) -> tuple[Array, Array, Array]:
        """The means over each of the last strides, with the inputs as they act; and the age at which each ends."""
        count = (min(3 * MEMORY, (self.count - 1) // stride) + LAGS) * stride
        rows = np.arange(self.count - count, self.count).clip(0)
        table = self._rows[rows]
        table[:, self._readings : -1] = self._sent(rows - delay, rows)
        table = table.reshape(-1, stride, table.shape[1])
        means = table.mean(axis=1)
        if (age := table[-1, -1, -1]) < 2 * stride:  # nothing before a reset says where the machine is now
            means[-2:] = self._rows[self.count - 1 - int(min(age, stride) // 2)]
        return means[:, : self._readings], means[:, self._readings : -1], table[:, -1, -1]

    def pairs(self, dt: float, is_angle: Array) -> dict[int, int]:
        """Position → its rate, since the last reset. Knowing them leaves far less to learn in the first moments."""
        steps = min(PAIRING_STEPS, int(self._rows[self.count - 1, -1]) + 1)
        values = self._rows[self.count - steps : self.count, : self._readings]
        integrals = dt * (np.cumsum(values, axis=0) - values / 2)
        gaps = values[:, :, None] - integrals[:, None, :]
        variances = values.var(axis=0)[:, None] + 1e-300
        misses, noise = gaps.var(axis=0) / variances, np.diff(gaps, axis=0).var(axis=0) / 2 / variances
        misses[np.eye(len(misses), dtype=bool) | is_angle | (misses > PAIRED + NOISE * noise)] = np.inf
        found: dict[int, int] = {}
        for position in np.argsort(misses.min(axis=1)).tolist():
            rate = int(misses[position].argmin())
            if misses[position, rate] < NOISY_PAIRED and {position, rate}.isdisjoint([*found, *found.values()]):
                found[position] = rate
        return found


class LocalModel(NamedTuple):
    """state⁺ = motion @ state + drive @ inputs, with the inputs as shares of their half-range from the usual ones.

    Attributes:
        state: y - y_now, Δy₋₁, the last two inputs, and 1.
        readings: y_now. is_felt: (readings, inputs) whether the effect stands out from the noise.
        is_steerable: (readings,) whether a chain of such effects leads there from an input.
        is_acting: (readings,) whether the effect of each on some other reading stands out.
    """

    motion: Array
    drive: Array
    state: Array
    readings: Array
    is_felt: Array
    is_steerable: Array
    is_acting: Array

    def responses(self, strides: int) -> Array:
        """(strides, readings): how far full inputs move each from its free course."""
        change, found = np.zeros_like(self.drive), []
        for _ in range(strides):
            change = self.motion @ change + self.drive
            found.append(change[: len(self.readings)])
        return np.nan_to_num(np.abs(found).sum(axis=2))

    def after(self, inputs: Array) -> "LocalModel":
        """With its state moved on under these inputs (strides, inputs)."""
        state = self.state
        for each in inputs:
            state = self.motion @ state + self.drive @ each
        return self._replace(state=state)

    def holding(self, readings: list[int]) -> "LocalModel":
        """With these readings held still."""
        is_free = ~np.isin(range(len(self.state)), [*readings, *(len(self.readings) + each for each in readings)])[
            :, None
        ]
        return self._replace(motion=self.motion * is_free, drive=self.drive * is_free)


def local_model(
    guard: Guard, readings: Array, inputs: Array, is_whole: Array, pairs: dict[int, int], seconds: float
) -> LocalModel | None:
    """From blocks of `seconds` each. `is_whole` marks those that the model's past terms reach no reset from."""
    count, width = readings.shape[1], inputs.shape[1]
    if is_whole[LAGS:].sum() < LEAST_ROWS:
        return None
    changes, gaps, spins = np.diff(readings, axis=0), readings - readings[-1], guard.is_angle & ~guard.is_limited
    parts = [np.where(spins, np.sin(gaps), gaps)[2:-1], changes[1:-1], inputs[3:], inputs[2:-1], inputs[1:-2]]
    columns = np.hstack([*parts, 1 - np.cos(gaps[2:-1, spins])])
    present, past = slice(2 * count, 2 * count + width), slice(2 * count + width, 2 * count + LAGS * width)

    least = np.zeros(columns.shape[1])
    least[:count] = np.where(
        guard.is_limited, LEAST_TRAVEL * guard.reach, LEAST_TURN * (guard.is_angle | guard.is_turn)
    )
    least[count : 2 * count], least[past.stop :] = np.abs(changes[1:-1].mean(axis=0)), LEAST_BEND
    priors = np.full((count, columns.shape[1]), PAST_PRIOR)
    priors[:, :count], priors[:, present] = STATE_PRIOR, 1.0
    is_lone = ~np.isin(range(count), [*pairs, *pairs.values()])
    priors[:, count : 2 * count] = np.where(np.diag(is_lone), PAST_PRIOR, UNUSED)
    slopes, levels, sureness = _sparse_regression(columns, changes[2:], is_whole[LAGS:], least, priors)

    table = np.column_stack([slopes[:, : 2 * count], slopes[:, past], levels, slopes[:, present]])
    for position, rate in pairs.items():
        table[position] = seconds * table[rate] / 2
        table[position, [rate, -width - 1]] += seconds * np.array([1, readings[-1, rate]])
    size = table.shape[1] - width
    eye = np.eye(size + width)
    rows = np.vstack([eye[:count] + table, table, eye[size:], eye[present], eye[size - 1]])
    state = np.concatenate([np.zeros(count), changes[-1], inputs[-1], inputs[-2], [1]])
    is_felt = sureness[:, present.start : past.stop].reshape(count, LAGS, width).max(axis=1) > FELT
    is_felt &= is_whole.sum() > FELT_ROWS
    is_felt[list(pairs)] = is_felt[list(pairs.values())]
    links, is_steerable = sureness[:, :count] > FELT, is_felt.any(axis=1)
    links[list(pairs)] = np.eye(count, dtype=bool)[list(pairs.values())]
    is_acting = np.asarray((links & ~np.eye(count, dtype=bool)).any(axis=0))
    for _ in range(count):
        is_steerable |= links @ is_steerable
    return LocalModel(rows[:, :size], rows[:, size:], state, readings[-1], is_felt, is_steerable, is_acting)


def _sparse_regression(columns: Array, targets: Array, mask: Array, least: Array, priors: Array) -> tuple[Array, ...]:
    """Slopes (targets, columns), constants, and each slope in standard errors, by automatic relevance determination.

    Recent rows weigh most. A column counts as having varied by at least `least`.
    """
    weights, both = np.exp(-np.arange(len(mask))[::-1] / MEMORY) * mask, np.hstack([columns, targets])
    rows, count = weights.sum(), columns.shape[1]
    scales = np.sqrt(weights @ (both - weights @ both / rows) ** 2 / rows).clip(np.pad(least, (0, targets.shape[1])))
    scales[scales < 1e-100] = 1.0
    both = lfilter([1 - SMOOTHING], [1, -SMOOTHING], np.column_stack([both, mask]) * mask[:, None], axis=0)
    both, one = both[:, :-1], both[:, -1]
    means = (weights * one) @ both / (weights @ one**2)
    x, y = np.split((both - np.outer(one, means)) / scales, [count], axis=1)
    gram, match, noise = (x.T * weights) @ x, (y.T * weights) @ x, np.full(y.shape[1], 0.05)

    def solved(priors: Array) -> tuple[Array, Array]:
        inverse = np.linalg.inv(gram / noise[:, None, None] + np.eye(count) / priors[:, None])
        return (inverse @ match[..., None])[..., 0] / noise[:, None], np.einsum("ijj->ij", inverse)

    relevance = priors
    for _ in range(RELEVANCE_ROUNDS):
        slopes, variances = solved(relevance)
        known = 1 - variances / relevance
        freedom = np.maximum(rows - 1 - known.sum(axis=1), 0)
        noise = (weights @ (y - x @ slopes.T) ** 2 + noise / 2) / (freedom + 1 / 2) + 1e-6
        relevance = np.where(priors > UNUSED, (slopes**2 / known.clip(1e-3)).clip(*PRIORS), UNUSED)
    sureness = np.abs(slopes) / np.sqrt(np.abs(variances))
    slopes = solved(np.where((sureness > KEPT) | (priors == 1), relevance, UNUSED))[0]
    slopes *= scales[count:, None] / scales[:count]
    return slopes, means[count:] - slopes @ means[:count], sureness
