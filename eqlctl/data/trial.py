"""One unbroken recording of a system."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from eqlctl.arrays import Array
from eqlctl.data.rotations import continuous, is_rotation, normalised
from eqlctl.data.signals import Signals
from eqlctl.errors import EqlctlError, listing

MAX_DELAY_STEPS = 100


@dataclass(frozen=True, eq=False)
class Trial:
    """States over time, with the inputs that drove them.

    Attributes:
        time: (n,) seconds, increasing.
        states: (n, states), in the order of `signals.states`. Angles may be wrapped, and rotations change sign.
        inputs: (n - 1, inputs). Row k is held from `time[k]` to `time[k + 1]`.
        notes: what was converted or left out when it was read.

    Examples:
        >>> signals = eqlctl.Signals(states=["x"], inputs=["u"], input_bounds=[(-1, 1)])
        >>> eqlctl.Trial(np.array([0, 0.5, 1]), np.array([[0], [1], [1]]), np.array([[1], [0]]), signals).seconds
        1.0
    """

    time: Array
    states: Array
    inputs: Array
    signals: Signals
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        rows = np.size(self.time)
        if rows < 2:
            raise EqlctlError(f"a trial needs at least 2 samples, not {rows}")
        for field, shape, names in (
            ("time", (rows,), ("time",)),
            ("states", (rows, len(self.signals.states)), self.signals.states),
            ("inputs", (rows - 1, len(self.signals.inputs)), self.signals.inputs),
        ):
            values = np.array(getattr(self, field), dtype=float)
            if values.shape != shape:
                raise EqlctlError(f"a trial's {field} must have shape {shape}, not {values.shape}")
            if not np.isfinite(values).all():
                row, column = np.argwhere(~np.isfinite(values.reshape(len(values), -1)))[0]
                raise EqlctlError(f"{names[column]!r} is not finite at sample {row} of a trial")
            values.flags.writeable = False
            object.__setattr__(self, field, values)
        if (backwards := np.flatnonzero(np.diff(self.time) <= 0)).size:
            raise EqlctlError(f"a trial's time does not increase after sample {backwards[0]}")
        for row, rotation in np.argwhere(~is_rotation(self.states[:, self.signals.rotation_columns])):
            raise EqlctlError(f"{listing(self.signals.rotations[rotation])} is no unit quaternion at sample {row}")

    @property
    def seconds(self) -> float:
        return float(self.time[-1] - self.time[0])

    def unwrapped_states(self) -> Array:
        """Without an angle's jumps by a whole turn, or a rotation's from q to -q."""
        states, is_angle = normalised(self.states, self.signals.rotation_columns), self.signals.is_angle
        for columns in self.signals.rotation_columns:
            states[:, columns] = continuous(states[:, columns])
        states[:, is_angle] = np.unwrap(states[:, is_angle], axis=0)
        return states

    def acting_inputs(self, delay: float, leads: Array | float = 0.0) -> Array:
        """(n - 1, inputs): the mean over each step of the inputs as they act.

        Those that are commanded act `delay` seconds late, and each acts its `leads` seconds early.
        """
        acting, lags = self.inputs.copy(), delay * ~self.signals.is_disturbance - leads
        for lag in set(lags.tolist()) - {0}:
            acting[:, lags == lag] = mean_inputs(self.time, self.inputs[:, lags == lag], self.time - lag)
        return acting

    def __repr__(self) -> str:
        return f"Trial({len(self.time)} samples, {self.seconds:.3g} s, {listing(self.signals.variables)})"


def mean_inputs(time: Array, inputs: Array, edges: Array) -> Array:
    """The mean of held inputs between each pair of edges. The first and last inputs reach beyond `time`."""
    knots = np.concatenate([[min(edges[0], time[0])], time[1:-1], [max(edges[-1], time[-1])]])
    # Measured from its first value, an input that never varies stays exactly constant.
    impulse = np.vstack([np.zeros_like(inputs[:1]), np.cumsum((inputs - inputs[0]) * np.diff(knots)[:, None], axis=0)])
    at_edges = np.array([np.interp(edges, knots, column) for column in impulse.T]).reshape(-1, len(edges)).T
    return inputs[0] + np.diff(at_edges, axis=0) / np.diff(edges)[:, None]


def may_be_smooth(trials: list[Trial]) -> Array:
    """A mask of the inputs that could be sampled from smooth signals: they then bend less than they move.

    One device sends all the commands, so they are all smooth or all held; and an env holds its actions.
    """
    moves, bends = (
        sum(np.abs(np.diff(trial.inputs, order, axis=0)).sum(axis=0) for trial in trials) for order in (1, 2)
    )
    signals, is_smooth = trials[0].signals, np.less_equal(bends, moves)
    is_sent, is_bent = ~signals.is_disturbance, np.greater(bends, 0)
    are_commands = not signals.observation_space and is_smooth[is_sent].all() and is_bent[is_sent].any()
    return np.where(is_sent, are_commands, is_smooth & is_bent)


def as_trials(trials: Trial | Iterable[Trial]) -> list[Trial]:
    """A non-empty list of trials of one system."""
    found = list(trials) if isinstance(trials, Iterable) else [trials]
    if not found:
        raise EqlctlError("no trials were given")
    for trial in found:
        if not isinstance(trial, Trial):
            raise EqlctlError(f"expected Trial objects, such as collect() gives, not {type(trial).__name__}")
        for kind in ("states", "inputs", "angles", "rotations", "disturbances"):
            mine, first = getattr(trial.signals, kind), getattr(found[0].signals, kind)
            if mine != first:
                raise EqlctlError(f"trials differ in their {kind}: {listing(first)} against {listing(mine)}")
    return found


def common_signals(trials: list[Trial]) -> Signals:
    """The trials' signals, with input bounds that cover them all."""
    bounds = np.array([np.reshape(trial.signals.input_bounds, (-1, 2)) for trial in trials])
    widest = zip(bounds[..., 0].min(axis=0).tolist(), bounds[..., 1].max(axis=0).tolist())
    return trials[0].signals.replace(input_bounds=tuple(widest))


def matched(trials: list[Trial], signals: Signals) -> list[Trial]:
    """With exactly these columns, matched by name."""
    theirs = trials[0].signals
    missing = [name for name in signals.states if name not in theirs.states]
    missing += [name for name in signals.inputs if name not in theirs.inputs]
    if missing:
        raise EqlctlError(f"the trials lack {listing(missing)}; they have {listing(theirs.variables)}")
    states, inputs = list(map(theirs.states.index, signals.states)), list(map(theirs.inputs.index, signals.inputs))
    unread = [name for name in signals.logged if name not in signals.sensors.states]
    signals = signals.replace(derived=unread or [name for name in theirs.derived if name in signals.states])
    return [Trial(t.time, t.states[:, states], t.inputs[:, inputs], signals, t.notes) for t in trials]
