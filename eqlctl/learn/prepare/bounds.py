"""The inputs that a controller may use: those that were declared, or else those that the machine was seen to take."""

import numpy as np

from eqlctl.arrays import Array
from eqlctl.data.trial import Trial, common_signals
from eqlctl.learn.prepare.screening import SPIKE, lone_excess
from eqlctl.learn.prepare.transitions import Transitions

STRAY = 0.25  # of an input's usual range: a lone value this far outside may be a bad cell whose effect noise hides


def logged_bounds(trials: list[Trial]) -> Array:
    """(inputs, 2) a mask of the bounds that are only a log's extremes."""
    signals = common_signals(trials)
    values = np.concatenate([trial.inputs for trial in trials])
    is_extreme = np.reshape(signals.input_bounds, (-1, 2)) == np.column_stack([values.min(axis=0), values.max(axis=0)])
    return is_extreme & (not (signals.action_space or signals.action_values))


def believed_bounds(data: Transitions, is_logged: Array, believed: Array) -> list[list[float]]:
    """With each logged bound moved in to the extreme of the inputs that acted in the `believed` steps."""
    inputs, bounds = data.inputs, np.reshape(data.signals.input_bounds, (-1, 2))
    steps = np.searchsorted(data.time, (inputs.time[:-1] + inputs.time[1:]) / 2 + data.delay)
    acted = inputs.is_known & np.pad(believed, 1)[steps]
    for column, values in enumerate(inputs.values.T):
        excess = lone_excess(values, inputs.is_known, STRAY)
        taken = values[acted & ((excess == 0) | (excess > SPIKE))]  # screening saw the larger ones take effect
        if taken.size:
            bounds[column] = np.where(is_logged[column], [taken.min(), taken.max()], bounds[column])
    return bounds.tolist()
