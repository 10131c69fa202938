"""The default limit on the tilt of a body that steers by tilting, as a quadrotor does."""

from collections.abc import Collection
from functools import partial
from typing import Any

import casadi as ca
import numpy as np

from eqlctl.arrays import Array
from eqlctl.controllers.problem.outputs import Outputs, Rule
from eqlctl.data import rotations
from eqlctl.model.model import Model

NAME = "tilt"
MOST_TILT = float(np.radians(40))  # leaves room below 45° for the errors of the model and the estimate
PROBE = 0.3  # radians
FREE = 0.3  # of what a turn about either other axis changes: one about the vertical changes less


def tilt_of(model: Model, outputs: Outputs, named: Collection[str]) -> Rule | None:
    """The angle of the body's upright axis from the vertical, as an output.

    There is none unless the model has one rotation, on which some force depends except for a turn about one axis of the
    world. Nor is there if the user has spoken for the attitude: `named` are the names in the target and the limits.
    """
    if len(model.rotations) != 1 or NAME in (*model.signals.variables, *outputs.names):
        return None
    (names,), (columns,) = model.rotations, model.signals.rotation_columns
    attitudes = [name for name, reads in zip(outputs.names, outputs.reads) if not np.delete(reads, columns).any()]
    if not {*names, *attitudes}.isdisjoint(named):
        return None
    point = model.usual_ranges.mean(axis=1)
    point[len(model.states) :] = np.reshape(model.signals.input_bounds, (-1, 2)) @ [0.25, 0.75]
    point[np.flatnonzero(model.is_rate)] = 0
    attitude = [model.record.start[name] for name in names] if model.record else [1.0, 0.0, 0.0, 0.0]
    body = np.array(rotations.matrix(attitude))
    changes = [_change_by_turning(model, point, attitude, axis) for axis in np.eye(3)]
    vertical, second, _ = np.argsort(changes).tolist()
    if not changes[vertical] < FREE * changes[second]:
        return None
    upright = int(np.abs(body[vertical]).argmax())
    return partial(_tilt, names, vertical, upright, float(np.sign(body[vertical, upright])))


def _change_by_turning(model: Model, point: Array, attitude: list[float], axis: Array) -> float:
    """By how much a turn about that axis of the world changes the rates, other than those of the rotation itself."""
    (columns,) = model.signals.rotation_columns
    points = np.tile(point, (2, 1))
    points[0, columns] = attitude
    points[1, columns] = rotations.product([np.cos(PROBE / 2), *(np.sin(PROBE / 2) * axis)], attitude)
    rates = model.derivative(*np.split(points, [len(model.states)], axis=1))
    return float(np.linalg.norm(np.delete(rates[1] - rates[0], [*columns, *model.spins])))


def _tilt(names: tuple[str, ...], vertical: int, upright: int, sign: float, given: Any) -> Any:
    row = rotations.matrix([given[name] for name in names])[vertical]
    level = [entry for place, entry in enumerate(row) if place != upright]
    return ca.atan2(ca.hypot(*level), sign * row[upright])
