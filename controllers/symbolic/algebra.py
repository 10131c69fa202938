"""Small dense linear algebra on CasADi symbols, with a fixed amount of work."""

from itertools import combinations
from typing import Any

import casadi as ca

from eqlctl.arrays import Array


def clamp(value: ca.SX, low: ca.SX, high: ca.SX) -> ca.SX:
    """Within the bounds whatever the value: a NaN becomes `low`."""
    return ca.fmin(ca.fmax(value, low), high)


def wrapped(angle: ca.SX) -> ca.SX:
    return angle - 2 * ca.pi * ca.floor(angle / (2 * ca.pi) + 0.5)


def symmetric(matrix: ca.SX) -> ca.SX:
    """The upper triangle, mirrored, so that the lower one is never computed."""
    return ca.triu2symm(ca.triu(matrix))


def solve_definite(matrix: ca.SX, right: ca.SX) -> ca.SX:
    if matrix.is_scalar():
        return right / matrix
    return ca.ldl_solve(right, *ca.ldl(symmetric(ca.densify(matrix)), False))


def least_squares(matrix: ca.SX, right: ca.SX) -> ca.SX:
    """By QR. Rows may differ in weight by more than the normal equations could hold in single precision."""
    count, both = matrix.size2(), ca.sparsify(ca.horzcat(matrix, right))
    triangle = ca.qr(ca.vertcat(both, ca.SX(right.size2(), both.size2())))[1]
    return ca.solve(ca.triu(triangle[:count, :count]), triangle[:count, count:])


def convexified(hessian: ca.SX, sizes: Array) -> ca.SX:
    """The matrix with its eigenvalues made positive in units of `sizes`, by Jacobi rotations."""
    size, hessian = hessian.size1(), ca.sparsify(ca.SX(hessian))
    if hessian.is_triu():
        return ca.fabs(hessian)
    matrix, basis = ca.diag(sizes) @ hessian @ ca.diag(sizes), ca.SX(ca.diag(1 / sizes))
    for _ in range(2):
        for p, q in combinations(range(size), 2):
            if not matrix[p, q].is_zero():
                gap = matrix[q, q] - matrix[p, p]
                tangent = 2 * matrix[p, q] / ca.copysign(ca.fabs(gap) + ca.hypot(gap, 2 * matrix[p, q]) + 1e-30, gap)
                rotation = ca.SX.eye(size)
                rotation[p, p] = rotation[q, q] = 1 / ca.sqrt(1 + tangent**2)
                rotation[p, q] = tangent * rotation[p, p]
                rotation[q, p] = -rotation[p, q]
                matrix, basis = symmetric(rotation.T @ matrix @ rotation), basis @ rotation
                matrix[p, q] = matrix[q, p] = 0
    return symmetric(basis @ ca.diag(ca.fabs(ca.diag(matrix))) @ basis.T)


def box_minimum(hessian: ca.SX, gradient: ca.SX, mixed: ca.SX, low: ca.SX, high: ca.SX) -> tuple[ca.SX, ca.SX]:
    """The step within bounds that minimises a convex quadratic, and its slope in x if the gradient has `mixed` x added.

    A sweep of coordinate descent finds which entries are on a bound, and the others are then solved for.
    """
    step = clamp(-solve_definite(hessian, gradient), low, high)
    if gradient.is_scalar():
        return step, -mixed * ((step > low) * (step < high) / hessian)
    for row in [*range(gradient.numel())] * min(gradient.numel() - 1, 3):
        slope = gradient[row] + hessian[row, :] @ step
        step[row] = clamp(step[row] - slope / hessian[row, row], low[row], high[row])
    free = (step > low) * (step < high)
    reduced = ca.SX(hessian * (free @ free.T))
    for row in range(gradient.numel()):
        reduced[row, row] = hessian[row, row]
    inverse = -symmetric(solve_definite(reduced, ca.diag(free)))
    return clamp(step + inverse @ (gradient + hessian @ step), low, high), inverse @ mixed


def repeated(column: ca.MX, count: int) -> ca.MX:
    """Side by side. CasADi's own `repmat` of an empty column generates C that a strict compiler refuses."""
    return ca.repmat(column, 1, count) if column.numel() else ca.MX(0, count)


def either(name: str, given: list[ca.MX], if_true: list[ca.MX], if_false: list[ca.MX]) -> ca.Function:
    """(a flag, *given) → the results of one branch. Unlike `ca.if_else`, it does not compute the other."""
    return ca.Function.if_else(name, ca.Function("yes", given, if_true), ca.Function("no", given, if_false))


def aligned(states: Any, others: Any, rotations: Array) -> Any:
    """Columns of states, with each quaternion as q or -q, whichever the first column has nearer to `others`."""
    if not rotations.size:
        return states
    rows = ca.vertsplit(states)
    for columns in rotations.tolist():
        side = 1 - 2 * (ca.dot(states[columns, 0], others[columns, 0]) < 0)
        for column in columns:
            rows[column] = side * rows[column]
    return ca.vertcat(*rows)
