"""Finding where a model divides by zero, before a controller goes there."""

from collections.abc import Iterator

import numpy as np
import sympy

from eqlctl.arrays import Array
from eqlctl.controllers.problem.scales import Scales
from eqlctl.data.rotations import normalised
from eqlctl.errors import EqlctlError
from eqlctl.model.chain import Chain
from eqlctl.model.model import Model
from eqlctl.model.operators import Program, operations
from eqlctl.model.printing import show

DRAWS, POINTS = 64, 2001  # random places in the working range, and the points on a line from the target to each
# A divisor such as x² touches zero with no change of sign. It dips to these shares of its values that many points
# to each side, and of its value at the target.
DIP, ASIDE, VANISHED = 1e-3, 100, 1e-4


def working_range(model: Model, scales: Scales, target: Array) -> tuple[Array, Array]:
    """(variables,) each: the limits, or else an angle's whole circle and any other variable's usual values."""
    is_angle = np.isin(model.signals.variables, model.angles)
    low, high = (np.where(is_angle, target + side * np.pi, scales.middle + side * scales.size) for side in (-1, 1))
    return np.where(np.isfinite(scales.low), scales.low, low), np.where(np.isfinite(scales.high), scales.high, high)


def require_no_poles(model: Model, scales: Scales, target: Array) -> None:
    """Scan lines from the target, over the working range."""
    names, (low, high) = model.signals.variables, working_range(model, scales, target)
    if isinstance(model.mechanics, Chain):
        poses = np.random.default_rng(0).uniform(low, high, (DRAWS, len(names)))[:, : len(model.states)]
        if not np.linalg.eigvalsh(model.mass_matrix(poses)).min() > 0:
            raise EqlctlError("the chain's mass matrix is not positive definite, so its links are no rigid bodies")
    for state, equation in model.equations.items():
        for divisor in divisors_of(equation):
            used = np.isin(names, [symbol.name for symbol in divisor.free_symbols])
            axes = np.eye(len(names), dtype=bool)[used]
            ends = [np.where(axes, high, target), np.where(axes, low, target)]
            ends.append(np.random.default_rng(0).uniform(low, high, (DRAWS, len(names))))
            lines = target + np.linspace(0, 1, POINTS)[:, None] * (np.vstack(ends) - target)[:, None]
            with np.errstate(all="ignore"):
                lines = normalised(lines, model.signals.rotation_columns)
                (values,) = Program([divisor], names).run(operations("numpy"), list(lines.transpose(2, 0, 1)))
                dips = np.abs(values) <= DIP * np.abs(np.roll(values, ASIDE, axis=1) + np.roll(values, -ASIDE, axis=1))
                dips[:, :ASIDE] = dips[:, -ASIDE:] = False
                vanishes = (values * values[:, :1] <= 0) | (dips & (np.abs(values) < VANISHED * np.abs(values[:, :1])))
            if vanishes.any():
                point = lines[tuple(np.argwhere(vanishes)[0])]
                place = ", ".join(f"{name} = {value:.2g}" for name, value, shown in zip(names, point, used) if shown)
                raise EqlctlError(
                    f"the rate of {state!r} has a pole at {place}, where {show(divisor)} is zero; "
                    "set limits that exclude it, or learn from data that covers it"
                )


def divisors_of(equation: sympy.Expr) -> Iterator[sympy.Expr]:
    for node in dict.fromkeys(sympy.preorder_traversal(equation)):
        if node.is_Pow and node.exp.is_negative and node.base.free_symbols:
            yield node.base
        elif isinstance(node, sympy.tan):
            yield sympy.cos(node.args[0])
