"""Inputs that moved too little on their own for the data to show what they do."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from eqlctl.arrays import Array
from eqlctl.learn.prepare.plain import ROWS_PER_COLUMN, regression
from eqlctl.learn.prepare.transitions import Transitions

LITTLE = 0.05  # of an input's deviation: with less motion of its own, any model error hides its effect
NONE, NOISE = 1e-4, 2.0  # of that deviation, and of what the sensors' noise explains: no motion of its own at all
WIDEST_GAP = 0.4  # of an input's range: more than four even levels leave
WIDEST_CURVED_GAP = 0.12  # a curve through fewer than ten levels may only join them up
MATTERS = 0.1  # of that deviation: a variable that gives less is not named


class Follower(NamedTuple):
    """`leaders` are the columns that it follows: wholly, or but for a little motion of its own."""

    column: int
    leaders: list[int]
    is_wholly: bool
    note: str


def followers(data: Transitions, noise: Array) -> Iterator[Follower]:
    """Each input that is close to a linear function of the states and the other inputs at the same instant."""
    count, names = data.states.shape[1], data.signals.variables
    points = np.hstack([data.states[:-1], data.inputs.values])[data.valid & data.inputs.is_known].T
    points, deviations = points - points.mean(axis=1, keepdims=True), points.std(axis=1)
    for column in (each for each in data.varying if each >= count and deviations[each]):
        others = [each for each in data.varying if each != column]
        if points.shape[1] < ROWS_PER_COLUMN * len(others):
            return
        (gains,) = regression(points[others], points[[column]])
        own = np.std(points[column] - gains @ points[others])
        if own < LITTLE * deviations[column]:
            sensed = np.linalg.norm(gains * np.pad(noise, (0, len(names) - count))[others])
            leaders = [
                each for each, gain in zip(others, gains) if abs(gain) * deviations[each] > MATTERS * deviations[column]
            ]
            followed = ", ".join(names[each] for each in leaders)
            together = " and ".join(names[each] for each in sorted([column, *leaders]))
            note = (
                f"{names[column]} follows the states ({followed}), as under feedback, "
                "so the data cannot tell its effect from theirs. Record again with random excitation added to it."
                if min(leaders, default=0) < count
                else f"{together} move together, so the data cannot tell their effects apart. "
                "Record again with each moved on its own."
            )
            yield Follower(column, leaders, bool(own < NONE * deviations[column] + NOISE * sensed), note)


def unseen_levels(data: Transitions, is_curved: Callable[[int, float, float], bool]) -> list[str]:
    """A note for each input that skipped a large part of its range, where any curve would fit."""
    notes = []
    for column, values in enumerate(data.inputs.values[data.inputs.is_known].T, data.states.shape[1]):
        gaps = np.diff(levels := np.unique(values))
        if gaps.size and gaps.max() > WIDEST_CURVED_GAP * gaps.sum() and not data.signals.action_values:
            low, high = levels[gaps.argmax() :][:2]
            if gaps.max() > WIDEST_GAP * gaps.sum() or is_curved(column, levels[0], levels[-1]):
                notes.append(
                    f"{data.signals.variables[column]} was never between {low:.3g} and {high:.3g}, "
                    "so the data cannot tell what it does there. Record steps to levels in between."
                )
    return notes
