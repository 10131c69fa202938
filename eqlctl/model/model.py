"""Equations of motion, with everything needed to step and control them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, compress
from numbers import Real
from typing import Any, overload

import casadi as ca
import numpy as np
import sympy
from numpy.typing import ArrayLike

from eqlctl.arrays import Array
from eqlctl.data.rotations import Rotations, as_rotations
from eqlctl.data.signals import Signals, as_names, with_names
from eqlctl.data.trial import MAX_DELAY_STEPS, Trial, as_trials, matched
from eqlctl.errors import EqlctlError, listing, require_known, require_positive
from eqlctl.files import PathLike
from eqlctl.model import display
from eqlctl.model.band import Band, band_of
from eqlctl.model.chain import Chain
from eqlctl.model.document import SavedModel, reading
from eqlctl.model.estimates import Estimates
from eqlctl.model.evaluation import Evaluator
from eqlctl.model.filtering import Filter
from eqlctl.model.form import Form
from eqlctl.model.hidden import steadiest
from eqlctl.model.mechanics import Mechanics, Trace, eliminate
from eqlctl.model.operators import Program, operations
from eqlctl.model.parsing import as_expression
from eqlctl.model.prediction import predict
from eqlctl.model.record import Record
from eqlctl.model.score import Score, score_predictions
from eqlctl.model.stepping import Stepping, stable_stepping, unit
from eqlctl.model.trees import symbols_of

DIVERGED = 1e12


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """dx/dt = f(x, u; parameters), in the user's names and units.

    Attributes:
        signals: what each variable is.
        form: the terms.
        estimates: the parameters in them.
        dt: seconds per step.
        stepping: the rule that `step` follows.
        delay: seconds by which an input acts late. Negative if the log recorded its inputs late.
        record: the verdict, held-out error, data ranges and provenance; None unless learned.
        equations: state name → SymPy expression of its rate, with the parameters' values.
        mechanics: likewise the mass matrix, potential and forces of a Lagrangian or a rigid chain.

    Examples:
        >>> pendulum = eqlctl.Model.from_equations(
        ...     {"theta": "omega", "omega": "9.81*sin(theta) - 0.1*omega + 2*u"},
        ...     inputs={"u": (-2, 2)}, dt=0.02, angles=["theta"],
        ... )
        >>> print(pendulum)
        theta' = omega
        omega' = ...9.81*sin(theta)...
    """

    signals: Signals
    form: Form
    estimates: Estimates
    dt: float
    stepping: Stepping = field(default_factory=Stepping)
    delay: float = 0.0
    record: Record | None = None
    equations: dict[str, sympy.Expr] = field(init=False)
    mechanics: Mechanics | Chain | None = field(init=False)

    def __post_init__(self) -> None:
        require_positive(dt=self.dt)
        if not abs(self.delay) <= MAX_DELAY_STEPS * self.dt * (1 + 1e-9):
            raise EqlctlError(f"delay must be within {MAX_DELAY_STEPS} steps, not {self.delay!r} s")
        for name in ("dt", "delay"):  # the exports write them as source, where a NumPy number would not do
            object.__setattr__(self, name, float(getattr(self, name)))
        if clashes := {*self.estimates.values, *self.form.parts} & set(self.signals.variables):
            raise EqlctlError(f"{listing(sorted(clashes))} cannot be both a parameter and a variable")
        equations, mechanics = self.form.in_sympy(symbols_of(self.signals.variables) | self.estimates.numbers)
        joints = [name for joint in mechanics.joints for name in joint] if mechanics else []
        if sorted([*equations, *joints]) != sorted(self.states):
            raise EqlctlError(f"need one equation for each of {listing(self.states)}")
        equations |= mechanics.equations if mechanics else {}
        object.__setattr__(self, "equations", {name: equations[name] for name in self.states})
        object.__setattr__(self, "mechanics", mechanics)
        if isinstance(mechanics, Chain) and sympy.Tuple(mechanics.gravity, *chain(*mechanics.links)).free_symbols:
            raise EqlctlError("the links of a rigid chain cannot depend on the states or the inputs")
        may_stop = ~(self.signals.is_angle | self.signals.is_rotation)
        require_known(self.form.bounds, list(compress(self.states, may_stop)), "bounded state")
        require_known(filter(None, chain(*self.form.bounds.values())), self.estimates.values, "parameter")
        if crossed := [name for name, (low, high) in self.bounds.items() if not low < high]:
            raise EqlctlError(f"the bounds of {listing(crossed)} leave no room")

    def __reduce__(self) -> tuple[Any, ...]:
        """A chain's SymPy functions cannot be pickled, so a copy is built anew."""
        return Model, tuple(getattr(self, name) for name in SavedModel.model_fields)

    @classmethod
    def from_equations(
        cls,
        equations: Mapping[str, Any],
        *,
        inputs: Mapping[str, tuple[float, float]],
        dt: float,
        angles: Sequence[str] = (),
        rotations: Rotations = (),
        disturbances: Sequence[str] = (),
        parameters: Mapping[str, float] | None = None,
    ) -> "Model":
        """A model from SymPy expressions by state name, or text as a model prints it. Symbols are matched by name.

        Its numbers become its parameters, unless you name them. Stiff equations get as many substeps as they need.

        Args:
            inputs: name → (low, high).
            angles: the periodic states.
            rotations: each four states (w, x, y, z) that are a unit quaternion, body to world.
            disturbances: the inputs that are measured and never commanded. Give their usual ranges in `inputs`; one
                that is not there joins them, and its readings are not checked.
            parameters: the value of each other name in the equations.
        """
        if not isinstance(inputs, Mapping):
            raise EqlctlError("inputs must map each name to its bounds, such as {'u': (-1, 1)}")
        bounds, measured = {str(name): ends for name, ends in inputs.items()}, list(map(str, as_names(disturbances)))
        every = with_names(bounds, measured)
        signals = Signals(
            states=tuple(map(str, equations)),
            inputs=every,
            disturbances=tuple(name for name in every if name in measured),
            angles=tuple(map(str, as_names(angles))),
            rotations=as_rotations(rotations),
            input_bounds=tuple(bounds.get(name, (0, 0)) for name in every),
        )
        named = Estimates(values=dict.fromkeys(map(str, parameters or ()), 0.0))
        named, names = (
            named.changed({str(k): v for k, v in (parameters or {}).items()}),
            [*signals.variables, *named.values],
        )
        form = Form.of({str(name): as_expression(rate, names) for name, rate in equations.items()})
        form.in_sympy(symbols_of(names))  # refuses an unknown symbol, before the numbers have names
        # The halves in a quaternion's rates are structure.
        turning = {name: form.equations[name] for name in chain(*signals.rotations)}
        bare = form.replace(equations=form.equations | dict.fromkeys(turning, 0))
        bare, values = (bare, named.values) if parameters else bare.parametrised(signals.variables)
        form = bare.replace(equations=bare.equations | turning)
        model = cls(signals, form, Estimates(values=values), dt)
        return model if model._stable == model.stepping else replace(model, stepping=model._stable)

    @cached_property
    def _stable(self) -> Stepping:
        bounds = np.reshape(self.signals.input_bounds, (-1, 2))
        return stable_stepping(self._derivative, len(self.states), bounds, self.dt)

    @property
    def parameters(self) -> dict[str, float]:
        """Name → value of each constant in the equations."""
        return {name: float(number) for name, number in self.estimates.numbers.items()}

    @property
    def found(self) -> dict[str, sympy.Expr]:
        """Each name that `identify` was to `find` → the sum that it stands for."""
        return self.form.parts_in(symbols_of(self.signals.variables) | self.estimates.numbers)

    @property
    def covariance(self) -> Array:
        """(parameters, parameters), in the order of `parameters`. NaN where nothing was estimated."""
        return self.estimates.matrix

    @property
    def standard_errors(self) -> dict[str, float]:
        """Name → standard error of each parameter, in its own units. NaN where nothing was estimated."""
        return self.estimates.errors

    def with_parameters(self, /, **values: float) -> "Model":
        """A new model with the same terms and these values. It no longer claims to be `exact` or `noise`.

        Examples:
            >>> pendulum.with_parameters(omega__u=1.5).parameters["omega__u"]
            1.5
        """
        record = self.record.overridden(values) if self.record and values else self.record
        model, own = replace(self, estimates=self.estimates.changed(values), record=record), self.stepping
        is_stiffer = own.rule == "rk4" and model._stable.substeps > own.substeps and model._stable != self._stable
        return replace(model, stepping=model._stable) if is_stiffer else model

    def refit(self, trials: Trial | Sequence[Trial], *, max_seconds: float | None = None) -> "Model":
        """A new model with the same terms and delay, whose parameters, covariance and verdict are from `trials`.

        Examples:
            >>> wrong = pendulum.with_parameters(omega__u=1.5)
            >>> round(wrong.refit(trials).parameters["omega__u"], 3)
            2.0
        """
        from eqlctl.learn.identify import refit

        return refit(self, trials, max_seconds=max_seconds)

    @property
    def states(self) -> tuple[str, ...]:
        """The names of the columns of x."""
        return self.signals.states

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names of the columns of u."""
        return self.signals.inputs

    @property
    def angles(self) -> tuple[str, ...]:
        """The states that are periodic, in radians."""
        return self.signals.angles

    @property
    def rotations(self) -> tuple[tuple[str, ...], ...]:
        """Each four states (w, x, y, z) that are a unit quaternion, body to world."""
        return self.signals.rotations

    @property
    def disturbances(self) -> tuple[str, ...]:
        """Those of `inputs` that are measured and never commanded. The delay does not apply to them."""
        return self.signals.disturbances

    @property
    def hidden(self) -> tuple[str, ...]:
        """The last of `states`, which nothing measures."""
        return self.signals.hidden

    @cached_property
    def bounds(self) -> dict[str, tuple[float, float]]:
        """State → (low, high) at which it stops, as a tank that overflows does. `equations` hold between them."""
        return {
            state: (self.parameters[low] if low else -np.inf, self.parameters[high] if high else np.inf)
            for state, (low, high) in self.form.bounds.items()
        }

    @cached_property
    def bound_rows(self) -> Array:
        """(2, states): the same, infinite where there are none."""
        return np.transpose([self.bounds.get(name, (-np.inf, np.inf)) for name in self.states])

    def casadi_step(self, rate: Any, x: Any, seconds: Any, stepping: Stepping) -> Any:
        """`step` on CasADi symbols, for any `rate` of the states and any step rule."""
        bounds = (*map(ca.DM, self.bound_rows), operations("casadi")["clip"]) if self.bounds else None
        return self.casadi_unit(stepping.advance(rate, x, seconds, ca.DM(self.is_position), bounds))

    def casadi_unit(self, x: Any) -> Any:
        """The states with each rotation at norm 1."""
        return unit(x.T, ca.sparsify(ca.DM(self.partners))).T if self.rotations else x

    @cached_property
    def partners(self) -> Array:
        """(states, states): 1 where both are of one rotation."""
        found = np.zeros((len(self.states),) * 2)
        for columns in self.signals.rotation_columns:
            found[np.ix_(columns, columns)] = 1
        return found

    @cached_property
    def spins(self) -> list[int]:
        """The states by which the rotations turn."""
        used = sympy.Tuple(*(self.equations[name] for name in chain(*self.rotations))).free_symbols
        is_used = np.isin(self.states, [symbol.name for symbol in used]) & ~self.signals.is_rotation
        return np.flatnonzero(is_used).tolist()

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
        """A 0/1 mask of the states that only follow their rates, rotations included."""
        return 1.0 * (np.isin(range(len(self.states)), list(self.rates)) | self.signals.is_rotation)

    @cached_property
    def is_rate(self) -> Array:
        """A mask of the states that are the rate of a position or of a rotation."""
        return np.isin(range(len(self.states)), [rate for rate, _ in self.rates.values()] + self.spins)

    @property
    def solved(self) -> list[str]:
        """The states whose rates come from solving with the mass matrix."""
        return [rate for _, rate in self.mechanics.joints] if self.mechanics else []

    @cached_property
    def whole_exponents(self) -> set[str]:
        """The parameters in exponents that are whole numbers. A negative base has no power near such a one."""
        equations, mechanics = self.form.in_sympy(symbols_of([*self.signals.variables, *self.estimates.values]))
        values = {sympy.Symbol(name): value for name, value in self.estimates.numbers.items()}
        powers = sympy.Tuple(*equations.values(), *(mechanics.forces if mechanics else ())).atoms(sympy.Pow)
        exponents = (
            each.exp for each in powers if (value := each.exp.xreplace(values)).is_number and not float(value) % 1
        )
        return {symbol.name for exponent in exponents for symbol in exponent.free_symbols}

    @cached_property
    def program(self) -> Program:
        return self.program_over(())

    def program_over(self, parameters: Sequence[str]) -> Program:
        """The rates as a function of the variables and then of these parameters."""
        program, rates, mechanics = self.traced(parameters)
        if mechanics:
            drives = mechanics.traced_imbalance(program.trace, [0.0] * len(mechanics.joints))
            rates |= zip(self.solved, eliminate(mechanics.traced_mass(program.trace), drives)[0])
        program.give(rates[name] for name in self.states)
        return program

    def traced(self, parameters: Sequence[str], *more: str) -> tuple[Program, dict[str, Any], Mechanics | Chain | None]:
        """A program of the variables, these parameters and more; the explicit rates in it; and the mechanics."""
        names = [*self.signals.variables, *parameters]
        free = [name for name in names if not (parameters and name in self.whole_exponents)]
        equations, mechanics = self.form.in_sympy(self.estimates.numbers | symbols_of(free))
        equations |= {position: sympy.Symbol(rate) for position, rate in (mechanics.joints if mechanics else ())}
        program = Program([], [*names, *more])
        return program, {name: program.trace(rate) for name, rate in equations.items()}, mechanics

    def mass_matrix(self, x: ArrayLike) -> Array:
        """(n, joints, joints) at states x (n, states), in the order of `mechanics.joints`."""
        mechanics = self._require_mechanics()
        values = self._evaluate(lambda trace: chain(*mechanics.traced_mass(trace)), x)
        return values.reshape(*values.shape[:-1], len(mechanics.joints), -1)

    def energy(self, x: ArrayLike) -> Array:
        """(n,) kinetic plus potential energy, in the units in which the first input is a force."""
        mechanics, masses = self._require_mechanics(), self.mass_matrix(x)
        rates = np.asarray(x, dtype=float)[..., list(map(self.states.index, self.solved))]
        potential = self._evaluate(lambda trace: [mechanics.traced_potential(trace)], x)[..., 0]
        return np.einsum("...i,...ij,...j", rates, masses, rates) / 2 + potential

    def derivative(self, x: ArrayLike, u: ArrayLike = ()) -> Array:
        """Rates (n, states) at states x (n, states) and inputs u (n, inputs). One row may be given flat.

        Examples:
            >>> pendulum.derivative([[0, 0], [0, 1]], [1]).tolist()
            [[0.0, 2.0], [1.0, 1.9]]
        """
        return self._derivative(*self._checked(x, u))

    def step(self, x: ArrayLike, u: ArrayLike = (), dt: float | None = None) -> Array:
        """The states `dt` later (by default, one step), with u acting at once. Angles are not wrapped.

        Examples:
            >>> pendulum.step([0, 0], [1]).round(3).tolist()
            [0.0, 0.04]
        """
        return self._step(*self._checked(x, u), self.dt if dt is None else dt)

    @overload
    def simulate(self, x0: ArrayLike, inputs: ArrayLike | None = None, *, seconds: float | None = None) -> Array: ...

    @overload
    def simulate(
        self, x0: ArrayLike, inputs: ArrayLike | None = None, *, seconds: float | None = None, band: float
    ) -> Band: ...

    def simulate(
        self, x0: ArrayLike, inputs: ArrayLike | None = None, *, seconds: float | None = None, band: float | None = None
    ) -> Array | Band:
        """States (steps + 1, states) from x0 under inputs (steps, inputs), or for `seconds` with zero input.

        With a probability as `band`, it gives (path, low, high), by what the parameters' covariance allows.
        If x0 lacks the hidden states, they start where the machine is nearest to rest under some input.
        Inputs act `delay` late, and the first is taken to have been held before the start.
        Raises `EqlctlError` as soon as the states diverge.

        Examples:
            >>> pendulum.simulate([3, 0], seconds=2).shape
            (101, 2)
        """
        if (inputs is None) == (seconds is None):
            raise EqlctlError("simulate takes either inputs or seconds")
        if seconds is not None:
            require_positive(seconds=seconds)
            inputs = np.zeros((max(1, round(seconds / self.dt)), len(self.inputs)))
        held = np.asarray(inputs, dtype=float)
        held = held[:, None] if held.ndim == 1 and len(self.inputs) == 1 else held
        start = np.atleast_1d(np.asarray(x0, dtype=float))
        start, held = self._checked(
            self.completed(start) if start.shape == (len(self.signals.logged),) else start, held
        )
        if start.ndim != 1 or held.ndim != 2:
            raise EqlctlError("simulate takes one start (states,) and inputs (steps, inputs)")
        path = np.tile(start, (len(held) + 1, 1))
        time = np.arange(len(path)) * self.dt
        acting = Trial(time, path, held, self.signals).acting_inputs(max(0.0, self.delay))
        for index, value in enumerate(acting):
            path[index + 1] = self._step(path[index], value, self.dt)
            if not np.abs(path[index + 1]).max() < DIVERGED * max(1.0, np.abs(start).max()):
                raise EqlctlError(f"the simulation diverged near t = {time[index]:.3g} s")
        return path if band is None else self._band(path, acting, band)

    def _band(self, path: Array, inputs: Array, probability: float) -> Band:
        if not (isinstance(probability, Real) and 0 < probability < 1):
            raise EqlctlError(f"band must be a probability between 0 and 1, such as 0.95, not {probability!r}")
        if not np.isfinite(self.covariance).all():
            raise EqlctlError("a band needs the parameters' covariance; refit the model to trials first")
        names, rates = list(self.parameters), Evaluator(self.program_over(list(self.parameters)))

        def step(states: Array, index: int, variants: Array) -> Array:
            rest = np.hstack([np.tile(inputs[index], (len(variants), 1)), variants])
            ends = np.repeat(self.bound_rows[:, None], len(variants), axis=1)
            for state, keys in self.form.bounds.items():
                for side, key in (each for each in enumerate(keys) if each[1]):
                    ends[side, :, self.states.index(state)] = variants[:, names.index(str(key))]
            return self._advance(lambda x: rates(x, rest), states, self.dt, (*ends, np.clip))

        return band_of(path, step, np.array(list(self.parameters.values())), self.covariance, probability)

    def completed(self, logged: Array) -> Array:
        """(logged states,) → (states,), with the hidden ones where the machine is nearest to rest under some input."""
        if not self.hidden:
            return logged
        bounds, count = np.vstack([self.bound_rows.T, np.reshape(self.signals.input_bounds, (-1, 2))]), len(self.states)
        found = steadiest(
            lambda point: self._derivative(point[:count], point[count:]), logged, self.usual_ranges, bounds
        )
        return np.append(logged, found)

    def predict(self, trial: Trial, *, ahead: float) -> dict[str, Array]:
        """Each logged state → (rows,) its predicted value at each row of the trial.

        A row's comes from the readings up to `ahead` seconds before it, through a Kalman filter, and from the inputs.
        Rates that were derived from positions are not readings. It is NaN where there are no readings yet, and
        infinite where the model diverged. An angle goes on from its last reading, and is not wrapped.

        Examples:
            >>> predicted = pendulum.predict(trials[0], ahead=0.1)["omega"]
            >>> bool(np.isnan(predicted[:5]).all() and np.allclose(predicted[5:], trials[0].states[5:, 1], atol=1e-4))
            True
        """
        if not isinstance(trial, Trial):
            raise EqlctlError(f"predict takes one Trial, such as read_logs(...)[0], not a {type(trial).__name__}")
        return predict(self, matched([trial], self.signals.without_hidden)[0], ahead)

    def score(self, trials: Trial | Sequence[Trial], *, horizon: float | None = None) -> Score:
        """The error of `predict`, `horizon` seconds ahead; by default as far as the model's own held-out score.

        Examples:
            >>> pendulum.score(trials, horizon=0.2).error < 0.01
            True
        """
        if horizon is None:
            horizon = self.record.held_out.horizon if self.record else 15 * self.dt
        require_positive(horizon=horizon)
        return score_predictions(self, self._matched(trials), horizon)

    def to_casadi(self) -> ca.Function:
        """A `Function` (x, u) → rate, on column vectors.

        Examples:
            >>> pendulum.to_casadi()([0, 0], 1).full().ravel().tolist()
            [0.0, 2.0]
        """
        x, u, none = (dynamics := self.casadi_over(())).sx_in()
        return ca.Function("dynamics", [x, u], [dynamics(x, u, none)], ["x", "u"], ["rate"])

    def casadi_over(self, parameters: Sequence[str]) -> ca.Function:
        """(x, u, these parameters) → rate"""
        given = [ca.SX.sym(name, len(each)) for name, each in zip("xup", (self.states, self.inputs, parameters))]
        program = self.program_over(parameters) if parameters else self.program
        rates = program.run(operations("casadi"), [entry for column in given for entry in column.elements()])
        return ca.Function("dynamics", given, [ca.densify(ca.SX(ca.vertcat(*rates)))])

    def to_latex(self) -> str:
        """The equations as one `aligned` block, for use inside mathematics."""
        return display.as_latex(self.equations, self.mechanics, self.bounds)

    def to_torch(self) -> Any:
        """A differentiable `torch.nn.Module`: calling it gives the rates, and `.step(x, u)` the next states."""
        from eqlctl.model.export.torch_module import Dynamics

        return Dynamics(
            self.program,
            self.stepping,
            self.dt,
            self.is_position,
            self.bound_rows if self.bounds else None,
            self.partners,
        )

    def _repr_latex_(self) -> str:
        return f"$${self.to_latex()}$$"

    def save(self, path: PathLike) -> None:
        """Write versioned JSON. The file appears whole or not at all."""
        SavedModel(**{name: getattr(self, name) for name in SavedModel.model_fields}).write(path)

    def __repr__(self) -> str:
        return display.as_text(self.equations, self.mechanics, self.bounds, self.delay, self.record, self.found)

    def _require_mechanics(self) -> Mechanics | Chain:
        if self.mechanics is None:
            raise EqlctlError("this model is in the explicit form, so it has no mass matrix or energy")
        return self.mechanics

    def _evaluate(self, traced: Callable[[Trace], Iterable[Any]], x: ArrayLike) -> Array:
        program = Program([], self.signals.variables)
        program.give(traced(program.trace))
        return Evaluator(program)(*self._checked(x, np.zeros(len(self.inputs))))

    def _checked(self, x: ArrayLike, u: ArrayLike) -> tuple[Array, Array]:
        states, inputs = np.atleast_1d(np.asarray(x, dtype=float)), np.atleast_1d(np.asarray(u, dtype=float))
        for label, values, names in (("x", states, self.states), ("u", inputs, self.inputs)):
            if values.shape[-1] != len(names):
                raise EqlctlError(f"{label} needs a column for each of {listing(names)}, not shape {values.shape}")
        if min(states.ndim, inputs.ndim) > 1 and 1 != len(inputs) != len(states) != 1:
            raise EqlctlError(f"x has {len(states)} rows but u has {len(inputs)}")
        return states, inputs

    def _derivative(self, x: Array, u: Array) -> Array:
        return self._evaluator(x, u)

    @cached_property
    def _evaluator(self) -> Evaluator:
        return Evaluator(self.program)

    def _step(self, x: Array, u: Array, seconds: Any) -> Array:
        bounds = (*self.bound_rows, np.clip) if self.bounds and np.all(seconds > 0) else None
        return self._advance(lambda state: self._derivative(state, u), x, seconds, bounds)

    def _advance(self, rate: Callable[[Array], Array], x: Array, seconds: Any, bounds: Any) -> Array:
        with np.errstate(all="ignore"):
            later = self.stepping.advance(rate, x, seconds, self.is_position, bounds)
            return unit(later, self.partners) if self.rotations else later

    @cached_property
    def usual_ranges(self) -> Array:
        """(variables, 2): what the data covered, or ±1."""
        return np.array(
            [self.record.ranges.get(name, (-1, 1)) if self.record else (-1, 1) for name in self.signals.variables]
        )

    def usual_points(self, count: int) -> Array:
        """(count, variables), spread evenly over those ranges, and the same at each call."""
        low, high = self.usual_ranges.T
        return np.random.default_rng(0).uniform(low, high, (count, len(low)))

    def with_all_states(self, trials: Trial | Iterable[Trial]) -> list[Trial]:
        """The trials with exactly this model's columns, matched by name. Hidden states are estimated from the past."""
        runs = self._matched(trials)
        if runs[0].signals.hidden == self.hidden:
            return runs
        observer = Filter(self, runs[0].signals)
        signals = self.signals.replace(derived=runs[0].signals.derived)
        found = []
        for run in runs:
            hidden = observer.estimates(run, run.acting_inputs(self.delay))[:, len(signals.logged) :]
            found.append(replace(run, states=np.hstack([run.states, hidden]), signals=signals))
        return found

    def _matched(self, trials: Trial | Iterable[Trial]) -> list[Trial]:
        trials = as_trials(trials)
        has_hidden = self.hidden and trials[0].signals.hidden
        return matched(trials, self.signals if has_hidden else self.signals.without_hidden)


def load(path: PathLike) -> Model:
    """Read a model that `Model.save` wrote. Nothing in the file is run.

    Examples:
        >>> pendulum.save("pendulum.json")
        >>> eqlctl.load("pendulum.json").states
        ('theta', 'omega')
    """
    with reading(path) as saved:
        return Model(**dict(saved))
