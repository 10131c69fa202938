"""Equations of motion, with everything needed to step and control them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import Any

import casadi as ca
import numpy as np
import sympy
from numpy.typing import ArrayLike

from eqlctl.arrays import Array
from eqlctl.data.signals import Signals, as_names
from eqlctl.data.trial import Trial, as_trials
from eqlctl.errors import EqlctlError, listing, require_positive
from eqlctl.files import PathLike, read_bytes, write_bytes
from eqlctl.model.operators import Program, operations
from eqlctl.model.printing import show, show_name
from eqlctl.model.record import VERDICTS, Record
from eqlctl.model.score import Score, score_predictions
from eqlctl.model.stepping import Stepping
from eqlctl.model.trees import from_tree, require_size, to_tree
from eqlctl.schema import Schema, require_format

KIND, FORMAT = "eqlctl model", 1
MAX_FILE_BYTES = 5_000_000
MAX_DELAY_STEPS = 100
DIVERGED = 1e12


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """dx/dt = f(x, u), in the user's names and units.

    Attributes:
        equations: state name → SymPy expression of its rate.
        dt: seconds per step.
        stepping: the rule that `step` follows.
        delay: seconds by which an input acts late.
        record: held-out error, data ranges, standard errors and provenance; None unless learned.
    """

    signals: Signals
    equations: dict[str, sympy.Expr]
    dt: float
    stepping: Stepping = field(default_factory=Stepping)
    delay: float = 0.0
    record: Record | None = None

    def __post_init__(self) -> None:
        require_positive(dt=self.dt)
        if not 0 <= self.delay <= MAX_DELAY_STEPS * self.dt:
            raise EqlctlError(f"delay must be from 0 to {MAX_DELAY_STEPS} steps, not {self.delay!r} s")
        if set(self.equations) != set(self.states):
            raise EqlctlError(f"need one equation for each of {listing(self.states)}")
        # Passing through the file format checks every node, and makes a saved model equal to this one.
        trees = [to_tree(_as_expression(name, self.equations[name])) for name in self.states]
        object.__setattr__(self, "equations", dict(zip(self.states, _from_trees(trees, self.signals))))

    @classmethod
    def from_equations(
        cls,
        equations: Mapping[str, Any],
        *,
        inputs: Mapping[str, tuple[float, float]],
        dt: float,
        angles: Sequence[str] = (),
    ) -> "Model":
        """A model from SymPy expressions by state name. Symbols are matched by name.

        Args:
            inputs: name → (low, high).
            angles: the periodic states.
        """
        if not isinstance(inputs, Mapping):
            raise EqlctlError("inputs must map each name to its bounds, such as {'u': (-1, 1)}")
        signals = Signals(
            states=tuple(map(str, equations)),
            inputs=tuple(map(str, inputs)),
            angles=tuple(map(str, as_names(angles))),
            input_bounds=tuple(inputs.values()),
        )
        return cls(signals, {str(name): rate for name, rate in equations.items()}, dt)

    @property
    def states(self) -> tuple[str, ...]:
        return self.signals.states

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.signals.inputs

    @property
    def angles(self) -> tuple[str, ...]:
        return self.signals.angles

    @cached_property
    def rates(self) -> dict[int, tuple[int, float]]:
        """For each position, a state whose equation is `gain * other state`: column → (other column, gain)."""
        found: dict[int, tuple[int, float]] = {}
        for index, equation in enumerate(self.equations.values()):
            gain, rest = equation.as_coeff_Mul()
            if rest.is_Symbol and rest.name in self.states:
                other = self.states.index(rest.name)
                if other != index and found.get(other, (None,))[0] != index:
                    found[index] = (other, float(gain))
        return found

    @cached_property
    def is_position(self) -> Array:
        return np.array([float(index in self.rates) for index in range(len(self.states))])

    @cached_property
    def program(self) -> Program:
        return Program(list(self.equations.values()), self.signals.variables)

    def derivative(self, x: ArrayLike, u: ArrayLike = ()) -> Array:
        """Rates (n, states) at states x (n, states) and inputs u (n, inputs). One row may be given flat."""
        return self._derivative(*self._checked(x, u))

    def step(self, x: ArrayLike, u: ArrayLike = (), dt: float | None = None) -> Array:
        """The states `dt` later (by default the model's own step), holding u. Angles are not wrapped, and u acts at once."""
        return self._step(*self._checked(x, u), self.dt if dt is None else dt)

    def simulate(self, x0: ArrayLike, inputs: ArrayLike | None = None, *, seconds: float | None = None) -> Array:
        """States (steps + 1, states) from x0 under inputs (steps, inputs), or for `seconds` with zero input.

        Inputs act `delay` late. Raises `EqlctlError` as soon as the states diverge.
        """
        if (inputs is None) == (seconds is None):
            raise EqlctlError("simulate takes either inputs or seconds")
        if seconds is not None:
            require_positive(seconds=seconds)
            inputs = np.zeros((max(1, round(seconds / self.dt)), len(self.inputs)))
        held = np.asarray(inputs, dtype=float)
        held = held[:, None] if held.ndim == 1 and len(self.inputs) == 1 else held
        start, held = self._checked(x0, held)
        if start.ndim != 1 or held.ndim != 2:
            raise EqlctlError("simulate takes one start (states,) and inputs (steps, inputs)")
        path = np.tile(start, (len(held) + 1, 1))
        time = np.arange(len(path)) * self.dt
        for index, value in enumerate(Trial(time, path, held, self.signals).acting_inputs(self.delay)):
            path[index + 1] = self._step(path[index], value, self.dt)
            if not np.abs(path[index + 1]).max() < DIVERGED * max(1.0, np.abs(start).max()):
                raise EqlctlError(f"the simulation diverged near t = {time[index]:.3g} s")
        return path

    def score(self, trials: Trial | Sequence[Trial], *, horizon: float | None = None) -> Score:
        """Prediction error `horizon` seconds ahead; by default as far as the model's own held-out score."""
        if horizon is None:
            horizon = self.record.held_out.horizon if self.record else 15 * self.dt
        require_positive(horizon=horizon)
        return score_predictions(
            [self._in_my_order(trial) for trial in as_trials(trials)],
            self._step,
            rates=self.rates,
            horizon=horizon,
            delay=self.delay,
            ranges=self.record.ranges if self.record else {},
        )

    def to_casadi(self) -> ca.Function:
        """A `Function` (x, u) → rate, on column vectors."""
        x, u = ca.SX.sym("x", len(self.states)), ca.SX.sym("u", len(self.inputs))
        rates = self.program.run(operations("casadi"), [*ca.vertsplit(x), *ca.vertsplit(u)][: x.numel() + u.numel()])
        return ca.Function("dynamics", [x, u], [ca.densify(ca.SX(ca.vertcat(*rates)))], ["x", "u"], ["rate"])

    def save(self, path: PathLike) -> None:
        """Write versioned JSON. The file appears whole or not at all."""
        document = _Document(
            kind=KIND,
            format=FORMAT,
            signals=self.signals,
            equations={name: to_tree(rate) for name, rate in self.equations.items()},
            dt=self.dt,
            stepping=self.stepping,
            delay=self.delay,
            record=self.record,
        )
        write_bytes(path, document.model_dump_json().encode() + b"\n")

    def __repr__(self) -> str:
        lines = [f"{show_name(name)}' = {show(rate)}" for name, rate in self.equations.items()]
        if self.delay:
            lines.append(f"Inputs act {self.delay:.3g} s late.")
        if self.record:
            covered = (f"{name} {low:.3g} to {high:.3g}" for name, (low, high) in self.record.ranges.items())
            lines += ["", VERDICTS[self.record.verdict], f"Held-out {self.record.held_out}"]
            lines += [f"The data covered {', '.join(covered)}.", *self.record.notes]
        return "\n".join(lines)

    def _checked(self, x: ArrayLike, u: ArrayLike) -> tuple[Array, Array]:
        states, inputs = np.atleast_1d(np.asarray(x, dtype=float)), np.atleast_1d(np.asarray(u, dtype=float))
        for label, values, names in (("x", states, self.states), ("u", inputs, self.inputs)):
            if values.shape[-1] != len(names):
                raise EqlctlError(f"{label} needs a column for each of {listing(names)}, not shape {values.shape}")
        if min(states.ndim, inputs.ndim) > 1 and 1 != len(inputs) != len(states) != 1:
            raise EqlctlError(f"x has {len(states)} rows but u has {len(inputs)}")
        return states, inputs

    def _derivative(self, x: Array, u: Array) -> Array:
        columns = [values[..., index] for values in (x, u) for index in range(values.shape[-1])]
        rates = np.empty((*np.broadcast_shapes(x.shape[:-1], u.shape[:-1]), x.shape[-1]))
        with np.errstate(all="ignore"):
            for index, rate in enumerate(self.program.run(operations("numpy"), columns)):
                rates[..., index] = rate
        return rates

    def _step(self, x: Array, u: Array, seconds: Any) -> Array:
        with np.errstate(all="ignore"):
            return self.stepping.advance(lambda state: self._derivative(state, u), x, seconds, self.is_position)

    def _in_my_order(self, trial: Trial) -> Trial:
        theirs = trial.signals
        missing = [name for name in self.states if name not in theirs.states]
        missing += [name for name in self.inputs if name not in theirs.inputs]
        if missing:
            raise EqlctlError(f"the trials lack {listing(missing)}; they have {listing(theirs.variables)}")
        states = trial.states[:, [theirs.states.index(name) for name in self.states]]
        inputs = trial.inputs[:, [theirs.inputs.index(name) for name in self.inputs]]
        return Trial(trial.time, states, inputs, self.signals)


class _Document(Schema):
    kind: str
    format: int
    signals: Signals
    equations: dict[str, Any]
    dt: float
    stepping: Stepping
    delay: float
    record: Record | None


def load(path: PathLike) -> Model:
    """Read a model that `Model.save` wrote. Nothing in the file is run."""
    content = read_bytes(path, limit=MAX_FILE_BYTES)
    try:
        fields = json.loads(content)
        require_format(fields, KIND, FORMAT)
        saved = _Document(**fields)
        equations = dict(zip(saved.equations, _from_trees(list(saved.equations.values()), saved.signals)))
        return Model(saved.signals, equations, saved.dt, saved.stepping, saved.delay, saved.record)
    except EqlctlError as error:
        raise EqlctlError(f"cannot load {path}: {error}") from error
    except RecursionError as error:
        raise EqlctlError(f"cannot load {path}: it is nested too deeply") from error
    except ValueError as error:
        raise EqlctlError(f"cannot load {path}: it is damaged or not JSON ({error})") from error


def _from_trees(trees: list[Any], signals: Signals) -> list[sympy.Expr]:
    require_size(trees)
    return [from_tree(tree, signals.variables) for tree in trees]


def _as_expression(name: str, rate: Any) -> sympy.Expr:
    if isinstance(rate, sympy.Expr):
        return rate
    if isinstance(rate, Real):
        return sympy.Integer(rate) if isinstance(rate, int) else sympy.Float(float(rate))
    raise EqlctlError(f"the equation of {name!r} must be a SymPy expression or a number, not {type(rate).__name__}")
