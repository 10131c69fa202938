"""Which input drives which joint, by a plain regression of the inputs on the motion."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from eqlctl.arrays import Array
from eqlctl.learn.budget import Budget
from eqlctl.learn.expression import Columns
from eqlctl.learn.fit.weak import WeakForm
from eqlctl.learn.prepare.dataset import Dataset
from eqlctl.learn.prepare.plain import regression

REORDERING = 4.0  # times as strongly must inputs act on other joints than on those in their own places
LEAST_INERTIAL = 1 / 30  # of an input: where friction hides an inertia, it is taken to need this share


class Drives(NamedTuple):
    """For each joint: its input's column, that input's sign, and about the inertia that it feels.

    `misses` are the median of what the regression leaves of each input, over its deviation.
    """

    columns: list[int]
    signs: Array
    inertias: Array
    misses: Array


def commands(dataset: Dataset) -> list[int]:
    """The columns of the inputs that vary and are no disturbance."""
    signals = dataset.data.signals
    columns = len(signals.states) + np.flatnonzero(~signals.is_disturbance)
    return [column for column in columns.tolist() if column in dataset.data.varying]


def find_drives(dataset: Dataset, budget: Budget) -> Drives:
    """In any units, no other pairing has a larger product than a mass matrix's diagonal. Friction only adds to it."""
    columns, (positions, rates) = commands(dataset), map(list, zip(*dataset.motion.known))
    rows, joints = WeakForm(dataset, budget).problem(rates), np.arange(len(rates))
    vocabulary, size = dataset.vocabulary, len(rates)
    linear = [(), *((each,) for each in vocabulary.factors_of(vocabulary.blank.units))]
    linear += [(each,) for each in vocabulary.factors if each.key in positions]
    others = Columns(vocabulary.blank, rows.points).stacked(linear)
    motion = rows.smooth(np.vstack([rows.targets, rows.points[rates], others]))
    inputs = rows.smooth(rows.points[columns])
    slopes, deviations = regression(motion, inputs), inputs.std(axis=1)
    shares = slopes * motion.std(axis=1) / deviations[:, None]
    shares = shares[:, :size] + shares[:, size : 2 * size]
    strengths = np.log(np.abs(shares.T) + 1e-300)
    order = linear_sum_assignment(strengths, maximize=True)[1]
    order = order if strengths[joints, order].sum() > strengths.trace() + np.log(REORDERING) else joints
    inertias = np.maximum(np.abs(slopes[order, joints]), LEAST_INERTIAL * deviations[order] / motion[:size].std(axis=1))
    misses = np.median(np.abs(inputs - slopes @ motion), axis=1) / deviations
    return Drives([columns[each] for each in order], np.sign(shares[order, joints]), inertias, misses[order])
