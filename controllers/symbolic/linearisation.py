"""How a stage's end depends on its start and its input, to first order."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import casadi as ca
import numpy as np
import sympy

from eqlctl.arrays import Array
from eqlctl.controllers.symbolic.algebra import clamp
from eqlctl.model.model import Model
from eqlctl.model.operators import operations

SECANT = 0.05  # of an input's range, to each side: about what feedback moves it by


class Motion(NamedTuple):
    """δx⁺ = outer · [δx; w], where w = inner · [δx; δu]. Apart, the two factors are cheaper to multiply by."""

    outer: ca.SX
    inner: ca.SX

    @property
    def matrix(self) -> ca.SX:
        return self.outer @ ca.vertcat(ca.SX.eye(self.inner.size2())[: self.outer.size1(), :], self.inner)

    def remembering(self, inputs: list[int]) -> "Motion":
        """With these inputs as further states."""
        count, more = self.outer.size1(), len(inputs)
        outer = ca.horzcat(self.outer[:, :count], ca.SX(count, more), self.outer[:, count:])
        inner = ca.horzcat(self.inner[:, :count], ca.SX(self.inner.size1(), more), self.inner[:, count:])
        picked = ca.SX.eye(inner.size2())[[count + more + column for column in inputs], :]
        return Motion(ca.diagcat(outer, ca.SX.eye(more)), ca.vertcat(inner, picked)) if more else self


def steep_inputs(model: Model) -> list[int]:
    """Those under a root or a logarithm, whose slope is infinite somewhere and no guide anywhere near there."""
    rates = sympy.Tuple(*model.equations.values())
    roots = [each.base for each in rates.atoms(sympy.Pow) if each.exp.is_number and 0 < each.exp < 1]
    names = {symbol.name for each in (*roots, *rates.atoms(sympy.log)) for symbol in each.free_symbols}
    return [column for column, name in enumerate(model.inputs) if name in names]


def differentiated_motion(after: ca.SX, x: ca.SX, u: ca.SX, steep: list[int], low: Array, high: Array) -> Motion:
    """The exact derivative, but with a secant for each steep input."""
    count, slopes = x.numel(), ca.jacobian(after, ca.vertcat(x, u))
    for column in steep:
        reach = SECANT * (high[column] - low[column])
        ends = [clamp(u[column] + side * reach, low[column], high[column]) for side in (-1, 1)]
        lower, upper = (ca.substitute(after, u[column], end) for end in ends)
        slopes[:, count + column] = (upper - lower) / (ends[1] - ends[0])
    return Motion(ca.horzcat(ca.SX(count, count), ca.SX.eye(count)), slopes)


def midpoint_motion(
    model: Model, implicit: ca.Function, middle: ca.SX, rate: ca.SX, u: ca.SX, values: ca.SX, h: ca.SX
) -> Motion:
    """The implicit midpoint rule on the dynamics linearised at `middle`, where they give `rate`.

    It is within (hλ)³/12 of the flow's own derivative, for a mode of rate λ.

    With positions q' = Γ r and the other states E(x) r' = g(x, u), let K, D and G be the slopes of g - E r' in q, r
    and u, at a fixed r'. Then w = δr + δr⁺ solves (E - hD/2 - h²KΓ/4) w = hK δq + 2E δr + hG δu.
    So the mass matrix is never differentiated through its inverse, and the dynamics only once for the stage.
    """
    count = len(model.states)
    positions = [state for state, (rate, _) in model.rates.items() if rate not in model.rates]
    others = [state for state in range(count) if state not in positions]
    gains = np.zeros((count, len(others)))
    for state in positions:
        gains[state, others.index(model.rates[state][0])] = model.rates[state][1]
    travel, own = h / 2 * ca.sparsify(ca.DM(gains)), ca.SX.eye(count)[:, others]

    x, inputs, rates = ca.SX.sym("x", count), ca.SX.sym("u", u.numel()), ca.SX.sym("rates", count)
    left, gaps = implicit(x, inputs, values, rates)
    slopes = ca.jacobian(gaps[others], ca.vertcat(x, inputs))
    slopes, left = ca.substitute([h * slopes, left[others, others]], [x, inputs, rates], [middle, u, rate])
    by_state = slopes[:, :count]
    drives = ca.horzcat(by_state @ (ca.SX.eye(count) - own @ own.T) + 2 * left @ own.T, slopes[:, count:])
    inner = _inverse(left - by_state @ (own + travel) / 2) @ ca.sparsify(drives)
    return Motion(ca.horzcat(ca.SX.eye(count) - 2 * own @ own.T, own + travel), inner)


def _inverse(matrix: ca.SX) -> ca.SX:
    """By elimination in the given order, which suits a matrix that is near a mass matrix and keeps its zeros."""
    size = matrix.size1()
    rows = [ca.sparsify(row) for row in ca.vertsplit(ca.horzcat(matrix, ca.SX.eye(size)))]
    for pivot in range(size):
        rows[pivot] = rows[pivot] * (1 / rows[pivot][pivot])
        for other in (row for row in range(size) if row != pivot and not rows[row][pivot].is_zero()):
            rows[other] = rows[other] - rows[other][pivot] * rows[pivot]
    return ca.vertcat(*rows)[:, size:]


def implicit_dynamics(model: Model, parameters: Sequence[str]) -> ca.Function:
    """(x, u, these parameters, rate) → E, and g - E · rate, which is 0 at the true rate.

    E is the identity, but for the mass matrix.
    """
    count, unnamed = len(model.states), "#" * max(map(len, [*model.signals.variables, *parameters]))
    given = [
        ca.SX.sym(name, len(each)) for name, each in zip("xupr", (model.states, model.inputs, parameters, model.states))
    ]
    names = [unnamed + state for state in model.states]
    program, rates, mechanics = model.traced(parameters, *names)
    tried = {state: program.trace(sympy.Symbol(name)) for state, name in zip(model.states, names)}
    gaps = {name: rate - tried[name] for name, rate in rates.items()}
    if mechanics:
        gaps |= zip(model.solved, mechanics.traced_imbalance(program.trace, [tried[name] for name in model.solved]))
    masses = chain(*mechanics.traced_mass(program.trace)) if mechanics else ()
    program.give([*(gaps[name] for name in model.states), *masses])
    values = ca.SX(ca.vertcat(*program.run(operations("casadi"), ca.vertcat(*given).elements())))
    left, joints = ca.SX.eye(count), [model.states.index(name) for name in model.solved]
    left[joints, joints] = values[count:, 0].reshape((len(joints), len(joints)))
    return ca.Function("implicit", given, [left, values[:count]])
