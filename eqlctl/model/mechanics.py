"""The mechanical form: M(q) q̈ = Q - C(q, q̇) - ∂V/∂q, from the Lagrangian ½ q̇ᵀ M(q) q̇ - V(q)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import sympy

from eqlctl.errors import EqlctlError

MAX_JOINTS = 4

Trace = Callable[[sympy.Expr], Any]  # gives an expression's value as a part of a `Program`


def eliminate(matrix: Sequence[Sequence[Any]], right: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """Solve a symmetric system on values of any backend. The matrix is positive definite if the pivots are.

    Gives the solution and the pivots.
    """
    upper, right, size = [list(row) for row in matrix], list(right), len(right)
    for pivot in range(size):
        for row in range(pivot + 1, size):
            ratio = upper[pivot][row] / upper[pivot][pivot]
            right[row] = right[row] - ratio * right[pivot]
            for column in range(row, size):
                upper[row][column] = upper[row][column] - ratio * upper[pivot][column]
    for row in reversed(range(size)):
        for column in range(row + 1, size):
            right[row] = right[row] - upper[row][column] * right[column]
        right[row] = right[row] / upper[row][row]
    return right, [upper[row][row] for row in range(size)]


@dataclass(frozen=True)
class Mechanics:
    """Attributes:
    joints: (position, rate) names.
    mass: M(q), as rows. potential: V(q).
    forces: Q on each joint: inputs, friction and whatever else has no potential.
    """

    joints: tuple[tuple[str, str], ...]
    mass: tuple[tuple[sympy.Expr, ...], ...]
    potential: sympy.Expr
    forces: tuple[sympy.Expr, ...]

    def __post_init__(self) -> None:
        size = len(self.joints)
        if not 1 <= size <= MAX_JOINTS or {len(self.mass), len(self.forces), *map(len, self.mass)} != {size}:
            raise EqlctlError(f"a mechanism has 1 to {MAX_JOINTS} joints, each with a force and a row of masses")
        if len({name for joint in self.joints for name in joint}) < 2 * size or self.mass != tuple(zip(*self.mass)):
            raise EqlctlError("a mechanism needs distinct joints and a symmetric mass matrix")

    @cached_property
    def drives(self) -> list[sympy.Expr]:
        """The right-hand side of each row of M(q) q̈ = ..."""
        q, v = ([sympy.Symbol(name) for name in names] for names in zip(*self.joints))
        mass, joints = self.mass, range(len(q))
        return [
            self.forces[k]
            - self.potential.diff(q[k])
            - sympy.Add(
                *(
                    term * v[i] * v[j]
                    for i in joints
                    for j in joints
                    for term in sympy.Add.make_args(mass[k][j].diff(q[i]) - mass[i][j].diff(q[k]) / 2)
                )
            )
            for k in joints
        ]

    def traced_mass(self, trace: Trace) -> list[list[Any]]:
        return [list(map(trace, row)) for row in self.mass]

    def traced_potential(self, trace: Trace) -> Any:
        return trace(self.potential)

    def traced_imbalance(self, trace: Trace, rates_of_rates: Sequence[Any]) -> list[Any]:
        """What is left of each force at these accelerations."""
        rows = zip(self.drives, self.traced_mass(trace))
        return [trace(drive) - sum(entry * each for entry, each in zip(row, rates_of_rates)) for drive, row in rows]

    @cached_property
    def equations(self) -> dict[str, sympy.Expr]:
        """The rate of each position and rate, with the accelerations by Cramer's rule, not multiplied out."""
        size = len(self.joints)
        names = [[sympy.Dummy() for _ in range(size)] for _ in range(size)]
        blank = sympy.Matrix(size, size, lambda i, j: names[min(i, j)][max(i, j)])
        entries = {blank[i, j]: self.mass[i][j] for i in range(size) for j in range(size)}
        cofactors, determinant = blank.adjugate("laplace").xreplace(entries), blank.det("laplace").xreplace(entries)
        if determinant == 0:
            raise EqlctlError("the mass matrix is singular")
        found = {position: sympy.Symbol(rate) for position, rate in self.joints}
        for row, (_, rate) in enumerate(self.joints):
            found[rate] = sympy.Add(*(cofactors[row, k] * drive for k, drive in enumerate(self.drives))) / determinant
        return found
