"""A data set with a column for a hidden state. It holds a guess, from which simulations start."""

from collections.abc import Callable
from dataclasses import replace
from itertools import count

import numpy as np

from eqlctl.arrays import Array, stretches
from eqlctl.learn.prepare.dataset import Dataset
from eqlctl.model.model import Model


def columns_after(states: int, role: int | None) -> Callable[[int], int]:
    """Where each column moves when one more state is added. That takes the part of the state in column `role`."""
    return lambda column: states if column == role else column + (column >= states)


def widened(
    dataset: Dataset, guess: Array, role: int | None = None, *, name: str = "", is_angle: bool = False
) -> Dataset:
    """With a `role`, the column that had it is left as a sensor's reading, on which no rate depends."""
    data, signals, new = dataset.data, dataset.data.signals, dataset.data.states.shape[1]
    name = name or next(each for number in count(1) if (each := f"z{number}") not in signals.variables)
    column = columns_after(new, role)
    angles = (name,) * (is_angle if role is None else bool(signals.is_angle[role]))
    signals = signals.replace(
        states=(*signals.states, name), hidden=(*signals.hidden, name), angles=signals.angles + angles
    )
    groups = data.groups and data.groups._replace(means=np.column_stack([data.groups.means, guess[1:]]))
    vocabulary, shifted = dataset.vocabulary.widened(column), columns_after(new, None)
    if role is None and not is_angle:
        vocabulary.add_plain(new)
    return replace(
        dataset,
        data=replace(data, signals=signals, states=np.column_stack([data.states, guess]), groups=groups),
        noise=np.append(dataset.noise, 0.0),
        stairs=np.append(dataset.stairs, 0.0),
        pairs=[pair._replace(position=column(pair.position), rate=column(pair.rate)) for pair in dataset.pairs],
        motion=replace(
            dataset.motion,
            known=tuple((column(position), column(rate)) for position, rate in dataset.motion.known),
            positions=tuple(map(column, dataset.motion.positions)),
            turns=tuple(each._replace(spin=tuple(map(column, each.spin))) for each in dataset.motion.turns),
        ),
        vocabulary=vocabulary,
        followers=tuple(each._replace(column=shifted(each.column)) for each in dataset.followers),
    )


def with_guesses(dataset: Dataset, states: Array) -> Dataset:
    """With the hidden columns of these states (n + 1, states)."""
    logged = len(dataset.data.signals.logged)
    return dataset.reading(states=np.hstack([dataset.data.states[:, :logged], states[:, logged:]]))


def estimated(dataset: Dataset, model: Model) -> Dataset:
    """With the hidden columns as the model's filter estimates them, each from the samples up to its own."""
    data, logged = dataset.data, len(dataset.data.signals.logged)
    if not model.hidden:
        return dataset
    states, signals = data.states.copy(), data.signals.without_hidden
    runs = [replace(run, states=run.states[:, :logged], signals=signals) for run in data.trials(data.valid)]
    for (start, stop), run in zip(stretches(data.valid), replace(model, delay=0.0).with_all_states(runs)):
        states[start : stop + 1] = run.states
    return with_guesses(dataset, states)
