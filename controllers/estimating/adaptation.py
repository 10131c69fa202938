"""Which of a model's parameters a controller tracks, how they may change, and where they must stay."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, product
from operator import mul
from typing import Any, cast

import casadi as ca
import numpy as np
import sympy

from eqlctl.arrays import Array
from eqlctl.controllers.problem.poles import divisors_of, working_range
from eqlctl.controllers.problem.scales import Scales
from eqlctl.controllers.symbolic.algebra import clamp
from eqlctl.data.signals import as_names
from eqlctl.errors import EqlctlError, listing, require_known
from eqlctl.model.mechanics import Mechanics, eliminate
from eqlctl.model.model import Model
from eqlctl.model.operators import CALLS, Program, operations
from eqlctl.model.trees import symbols_of

MOST_TRACKED = 60  # the filter's work grows with their square
CHANGE = 0.3  # of a parameter: the deviation of a change that the filter is ready for
FARTHEST = 5.0  # times, or a share of, its first value; it keeps its sign
WEAKEST = 0.3  # of an input's first effect: less is a dead or reversed motor, whatever the parameters make of it
QUICKEST = 0.05  # of its value, in one step
CLEARANCE, PROBES = 0.25, 48  # of its first value: what a divisor must keep, at that many points of the working range
EFFECT_PROBES = 4  # of those, at which an input's effect is measured


@dataclass(frozen=True)
class Adaptation:
    """Without any `names`, nothing is tracked and every parameter is a number in the controller's functions.

    Attributes:
        names: the parameters that those functions take as data. tracked: the places of those that are estimated.
        changes: (tracked, tracked) the covariance of a likely change, as shares of the first values.
        divisors: parameters → each divisor at each probe. effects: parameters → how strongly each input acts.
    """

    names: tuple[str, ...]
    tracked: list[int]
    changes: Array
    divisors: ca.Function
    effects: ca.Function

    def values_in(self, model: Model) -> Array:
        return np.array([model.parameters[name] for name in self.names])

    def fits(self, model: Model, other: Model) -> bool:
        """Whether functions that were built on one model serve the other, given its parameters."""
        if not self.names or any(
            getattr(model, each) != getattr(other, each) for each in ("form", "delay", "stepping")
        ):
            return False
        numbers = [name for name in model.parameters if name not in self.names]
        is_same = all(model.parameters[name] == other.parameters[name] for name in numbers)
        is_same &= model.signals.input_bounds == other.signals.input_bounds
        return is_same and bool(self.values_in(other)[self.tracked].all())

    def moved(self, values: ca.SX, first: ca.SX, shares: ca.SX) -> ca.SX:
        """The parameters, with the tracked ones changed by these shares of their first values as far as is safe."""
        now, moved = values[self.tracked] / first[self.tracked], ca.SX(values)
        shares /= ca.fmax(1, ca.norm_inf(shares / now) / QUICKEST)
        moved[self.tracked] = first[self.tracked] * clamp(now + shares, 1 / FARTHEST, FARTHEST)
        clearances = ca.vertcat(1, self.divisors(moved) / self.divisors(first))
        return ca.if_else((ca.mmin(clearances) > CLEARANCE) * (ca.sumsqr(shares) < np.inf), moved, values)

    def has_lost_an_input(self, values: ca.SX, first: ca.SX) -> ca.SX:
        return ca.mmax(self.effects(values) < WEAKEST * self.effects(first))


FIXED = Adaptation((), [], np.zeros((0, 0)), *[ca.Function("nothing", [ca.SX(0, 1)], [ca.SX(0, 1)])] * 2)


def adaptation_of(
    model: Model, scales: Scales, target: Array, adapt: bool | Sequence[str], disturbances: Sequence[str]
) -> Adaptation:
    """By default all are tracked but those inside a function, which only shape a term."""
    is_flag = isinstance(adapt, bool | np.bool_ | None)
    if is_flag and not adapt:
        return FIXED
    shaping, fixed = _inside(model, [*CALLS, "Pow"]), _inside(model, ("clip", "deadzone")) | model.whole_exponents
    fixed |= {name for ends in model.form.bounds.values() for name in ends if name} | set(disturbances)
    names = tuple(name for name in model.parameters if name not in fixed)
    if is_flag:
        wanted = [name for name in names if name not in shaping and model.parameters[name]]
    else:
        require_known(wanted := list(as_names(cast(Sequence[str], adapt))), model.parameters, "parameter in adapt")
        if stuck := [name for name in wanted if name in fixed or not model.parameters[name]]:
            raise EqlctlError(
                f"{listing(stuck)} cannot be tracked, as a bound, a dead zone, a whole power and a zero cannot"
            )
    if adapt and not 0 < len(wanted) <= MOST_TRACKED:
        raise EqlctlError(
            f"adapt tracks from 1 to {MOST_TRACKED} parameters, not {len(wanted)}; name those that change"
        )
    tracked, values = [names.index(name) for name in dict.fromkeys(wanted)], ca.SX.sym("parameters", len(names))
    if not tracked:
        return FIXED

    low, high = working_range(model, scales, target)
    probes = np.vstack([target, np.random.default_rng(0).uniform(low, high, (PROBES, len(low)))])
    symbols = [*model.signals.variables, *names]
    equations, mechanics = model.form.in_sympy(model.estimates.numbers | symbols_of(symbols))
    forces = mechanics.drives if isinstance(mechanics, Mechanics) else mechanics.forces if mechanics else ()
    program = Program([], symbols)
    pivots = eliminate(mechanics.traced_mass(program.trace), [0.0] * len(forces))[1] if mechanics else []
    poles = map(program.trace, divisors_of(sympy.Tuple(*equations.values(), *forces)))
    program.give([*poles, *accumulate(pivots, mul)])  # the mass matrix's leading minors
    divisors = [
        each for probe in probes.tolist() for each in program.run(operations("casadi"), [*probe, *values.elements()])
    ]
    dynamics, first = model.casadi_over(names), [model.parameters[name] for name in names]
    gains = _gain_changes(dynamics, first, tracked, probes, scales)
    changes = CHANGE**2 * (np.eye(len(tracked)) + gains.T @ gains)
    divided = ca.Function("divisors", [values], [ca.SX(ca.vertcat(ca.SX(0, 1), *divisors))])
    return Adaptation(names, tracked, changes, divided, _effects(dynamics, probes[:EFFECT_PROBES], scales))


def _effects(dynamics: ca.Function, probes: Array, scales: Scales) -> ca.Function:
    """Each input's, as the change of the rates between its two bounds."""
    count, inputs, values = dynamics.numel_in(0), dynamics.numel_in(1), dynamics.sx_in(2)
    squares = ca.SX.zeros(inputs)
    for probe, place in product(probes, range(inputs)):
        is_moved = np.arange(inputs) == place
        low, high = (np.where(is_moved, ends[count:], probe[count:]) for ends in (scales.low, scales.high))
        change = dynamics(probe[:count], high, values) - dynamics(probe[:count], low, values)
        squares[place] += ca.sumsqr(change / scales.size[:count])
    return ca.Function("effects", [values], [ca.sqrt(squares)])


def _gain_changes(
    dynamics: ca.Function, first: list[float], tracked: list[int], probes: Array, scales: Scales
) -> Array:
    """(inputs, tracked): the change that amounts to one of an input's gain, which may be in every parameter."""
    (x, u, values), count = dynamics.sx_in(), dynamics.numel_in(0)
    rates = dynamics(x, u, values) / scales.size[:count]
    slopes = ca.horzcat(ca.jacobian(rates, u) @ ca.diag(u), (ca.jacobian(rates, values) @ ca.diag(values))[:, tracked])
    function = ca.Function("slopes", [x, u, values], [slopes])
    table = np.nan_to_num(np.vstack([function(each[:count], each[count:], first).full() for each in probes]))
    by_gain, by_parameter = np.split(table, [u.numel()], axis=1)
    return np.linalg.lstsq(by_parameter, by_gain, rcond=1e-6)[0].T.clip(-2, 2)


def _inside(model: Model, functions: Sequence[str]) -> set[str]:
    """The names within these functions. Of "Pow", only the exponent counts."""
    found: set[str] = set()

    def walk(tree: Any, is_inside: bool) -> None:
        if isinstance(tree, str) and is_inside:
            found.add(tree)
        for place, operand in enumerate(tree[1:]) if isinstance(tree, list) else ():
            walk(operand, is_inside or (tree[0] in functions and (tree[0], place) != ("Pow", 0)))

    model.form.mapped(lambda tree, _: walk(tree, False))
    return found
