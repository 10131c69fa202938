"""Multi-step prediction error, beside a constant-velocity baseline."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from eqlctl.arrays import Array, wrap
from eqlctl.data.trial import Trial
from eqlctl.errors import EqlctlError
from eqlctl.model.prediction import Predictor
from eqlctl.schema import Schema

if TYPE_CHECKING:
    from eqlctl.model.model import Model

MAX_STARTS, EXAMPLES, EXAMPLE_POINTS = 2000, 8, 16


class Example(Schema):
    """One prediction, to be drawn: rows of states over `time`, with angles unwrapped."""

    time: tuple[float, ...]
    measured: tuple[tuple[float, ...], ...]
    predicted: tuple[tuple[float, ...], ...]


class Score(Schema):
    """How well a model predicts `horizon` seconds ahead, from the readings so far.

    Attributes:
        errors: median absolute error of each state, in its units. A diverged prediction is infinitely wrong.
        baseline: the same for holding every rate of a position, and every other state, constant.
        predictions: how many were made.
        diverged: how many of them were not finite.
        outside: for each variable that left the learned range, the share of samples that did.
    """

    horizon: float
    errors: dict[str, float]
    baseline: dict[str, PositiveFloat]
    predictions: int
    diverged: int
    outside: dict[str, float]
    examples: tuple[Example, ...] = Field(repr=False)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.errors.keys() != self.baseline.keys():
            raise EqlctlError("a score needs a baseline for each error")
        return self

    @property
    def error(self) -> float:
        """The worst state's error over the baseline's: 0 is perfect, 1 is no better than the baseline."""
        return max((error / self.baseline[name] for name, error in self.errors.items()), default=0.0)

    def passes(self, max_error: float) -> bool:
        return self.error <= max_error and not self.diverged

    def __str__(self) -> str:
        width = max(map(len, self.errors), default=0)
        lines = [f"median error {self.horizon:.3g} s ahead, over {self.predictions} predictions:"]
        lines += [
            f"  {name:{width}}  {error:<9.3g} (constant velocity: {self.baseline[name]:.3g})"
            for name, error in self.errors.items()
        ]
        if self.diverged:
            lines.append(f"  {self.diverged} predictions diverged")
        lines += [
            f"  {name} is outside the learned range in {share:.0%} of samples" for name, share in self.outside.items()
        ]
        return "\n".join(lines)


def score_predictions(model: "Model", trials: Sequence[Trial], horizon: float) -> Score:
    """See `Model.score`. The trials have the model's columns, with or without its hidden ones."""
    signals = trials[0].signals.without_hidden
    predictor = Predictor(model, trials)
    time = predictor.time
    states = predictor.logged
    first, last = _spans(trials, horizon, states)

    shown = np.unique(np.linspace(0, len(first) - 1, EXAMPLES).astype(int))
    paths = []
    for reached in predictor.steps(first, last):
        predicted = reached[:, : len(signals.states)]
        paths.append(predicted[shown])
    examples = []
    for path, start, stop in zip(np.stack(paths, axis=1), first[shown], last[shown]):
        steps = np.unique(np.linspace(0, stop - start, EXAMPLE_POINTS).astype(int))
        rows = start + steps
        examples.append(
            Example(
                time=(time[rows] - time[start]).tolist(), measured=states[rows].tolist(), predicted=path[steps].tolist()
            )
        )
    # A derived rate has seen later positions, so the baseline takes the filter's too.
    starts = predictor.estimates[first]
    is_measured = np.isin(model.states, [name for name in signals.states if name not in signals.derived])
    starts[:, is_measured] = states[first][:, is_measured[: len(signals.states)]]
    coasting = starts.copy()
    for position, (rate, gain) in model.rates.items():
        coasting[:, position] += gain * starts[:, rate] * (time[last] - time[first])
    coasting = coasting[:, : len(signals.states)]
    finite = np.isfinite(predicted).all(axis=1)

    def median_errors(guess: Array) -> dict[str, float]:
        sound = np.isfinite(guess).all(axis=1, keepdims=True)
        miss = np.where(sound, guess, 0.0) - states[last]
        miss = np.where(sound, np.abs(np.where(signals.is_angle, wrap(miss), miss)), np.inf)
        return dict(zip(signals.logged, np.median(miss, axis=0).tolist()))

    # Where coasting is exact, an error still has to be measured against something.
    floors = (1e-3 * states.std(axis=0) + 1e-6 * np.abs(states).max(axis=0) + 1e-12).tolist()
    outside = {}
    ranges = model.record.ranges if model.record else {}
    for name, column in zip(signals.variables, np.hstack([states, predictor.inputs]).T):
        if name in ranges and (share := _share_outside(column, *ranges[name], name in signals.angles)) >= 0.01:
            outside[name] = share
    return Score(
        horizon=float(np.median(time[last] - time[first])),
        errors=median_errors(predicted),
        baseline={name: max(error, floor) for (name, error), floor in zip(median_errors(coasting).items(), floors)},
        predictions=len(first),
        diverged=int((~finite).sum()),
        outside=outside,
        examples=tuple(examples),
    )


def _spans(trials: Sequence[Trial], horizon: float, states: Array) -> tuple[Array, Array]:
    """First and last row of each prediction. A trial shorter than the horizon gives one, over all of it.

    Spans in which nothing changes are left out, or an idle machine would decide the medians.
    """
    firsts, lasts, offset = [], [], 0
    for trial in trials:
        rows = len(trial.time)
        steps = int(np.clip(round(horizon / np.median(np.diff(trial.time))), 1, rows - 1))
        firsts.append(offset + np.arange(rows - steps))
        lasts.append(firsts[-1] + steps)
        offset += rows
    first, last = np.concatenate(firsts), np.concatenate(lasts)
    if (moves := (states[first] != states[last]).any(axis=1)).any():
        first, last = first[moves], last[moves]
    stride = -(-len(first) // MAX_STARTS)
    return first[::stride], last[::stride]


def _share_outside(values: Array, low: float, high: float, is_angle: bool) -> float:
    from_centre = values - (low + high) / 2
    distance = np.abs(wrap(from_centre) if is_angle else from_centre)
    return float(np.mean(distance > 1.1 * (high - low) / 2 + 1e-9 * abs(high)))
