"""Predictions along trials: the filter on the readings so far, then the model under the logged inputs."""

from collections.abc import Iterator, Sequence
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np

from eqlctl.arrays import Array
from eqlctl.data.trial import Trial, may_be_smooth
from eqlctl.errors import EqlctlError
from eqlctl.model.filtering import Filter

if TYPE_CHECKING:
    from eqlctl.model.model import Model

STAMP_ROUNDING = 0.01  # of a step: stamps that were saved with few digits still count as whole steps apart


class Predictor:
    """The rows of trials, end to end. The trials have the model's columns, with or without its hidden ones.

    Attributes:
        time: (n,) seconds.
        logged: (n, logged states), with angles unwrapped.
        inputs: (n, inputs) as they act from each row on.
        estimates: (n, states), each from the readings up to its own row.
    """

    def __init__(self, model: "Model", trials: Sequence[Trial]) -> None:
        self._model = model
        # The mean of a smooth input over a step is that of a held one half a step early.
        is_smooth = may_be_smooth(list(trials)) & bool(model.record and model.record.smooth_inputs)
        acting = [trial.acting_inputs(model.delay, model.dt / 2 * is_smooth) for trial in trials]
        self.time = np.concatenate([trial.time for trial in trials])
        self.logged = np.vstack([trial.unwrapped_states()[:, : len(model.signals.logged)] for trial in trials])
        self.inputs = np.vstack([np.pad(each, ((0, 1), (0, 0)), "edge") for each in acting])
        observer = Filter(model, trials[0].signals)
        self.estimates = np.vstack([observer.estimates(*pair) for pair in zip(trials, acting)])

    def steps(self, first: Array, last: Array) -> Iterator[Array]:
        """(predictions, states) at the rows `first`, and again after each step. Each one stops at its row `last`."""
        states = self.estimates[first]
        yield states
        for offset in range(int((last - first).max(initial=0))):
            is_going = first + offset < last
            rows = first[is_going] + offset
            seconds = self.time[rows + 1] - self.time[rows]
            states = states.copy()
            states[is_going] = self._model._step(states[is_going], self.inputs[rows], seconds[:, None])
            yield states


def predict(model: "Model", trial: Trial, ahead: float) -> dict[str, Array]:
    """See `Model.predict`. The trial has the model's logged columns."""
    if not (isinstance(ahead, Real) and 0 <= float(ahead) < np.inf):
        raise EqlctlError(f"ahead must be zero or a positive number of seconds, not {ahead!r}")
    predictor = Predictor(model, [trial])
    slack = STAMP_ROUNDING * min(ahead, np.diff(trial.time).min())
    starts = np.searchsorted(trial.time, trial.time - ahead + slack, side="right") - 1
    last = np.flatnonzero(starts >= 0)
    first = starts[last]
    for states in predictor.steps(first, last):
        ends = states[:, : len(model.signals.logged)]

    # Each goes on from its last reading as that was logged: in the same turn, and as q or -q.
    signals = trial.signals
    ends = ends + signals.is_angle * (trial.states - predictor.logged)[first]
    for columns in signals.rotation_columns:
        agreement = (trial.states[first][:, columns] * predictor.logged[first][:, columns]).sum(axis=1)
        ends[:, columns] *= np.sign(agreement)[:, None]
    table = np.full(trial.states.shape, np.nan)
    table[last] = np.where(np.isnan(ends), np.inf, ends)
    return dict(zip(signals.logged, table.T))
