"""Small dense linear algebra on CasADi symbols, with a fixed amount of work."""

from itertools import combinations

import casadi as ca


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


def convexified(hessian: ca.SX) -> ca.SX:
    """The matrix with its eigenvalues made positive, by Jacobi rotations. A diagonal one needs none."""
    size = hessian.size1()
    matrix, basis = ca.sparsify(ca.SX(hessian)), ca.SX.eye(size)
    for _ in range(2):
        for p, q in combinations(range(size), 2):
            if not matrix[p, q].is_zero():
                gap = matrix[q, q] - matrix[p, p]
                tangent = 2 * matrix[p, q] / ca.copysign(ca.fabs(gap) + ca.hypot(gap, 2 * matrix[p, q]) + 1e-100, gap)
                rotation = ca.SX.eye(size)
                rotation[p, p] = rotation[q, q] = 1 / ca.sqrt(1 + tangent**2)
                rotation[p, q] = tangent * rotation[p, p]
                rotation[q, p] = -rotation[p, q]
                matrix, basis = symmetric(rotation.T @ matrix @ rotation), basis @ rotation
                matrix[p, q] = matrix[q, p] = 0
    return symmetric(basis @ ca.diag(ca.fabs(ca.diag(matrix))) @ basis.T)


def box_minimum(hessian: ca.SX, gradient: ca.SX, low: ca.SX, high: ca.SX) -> tuple[ca.SX, ca.SX]:
    """The step within bounds that minimises a convex quadratic, and a 0/1 mask of its free entries."""
    step = clamp(-solve_definite(hessian, gradient), low, high)
    for _ in range(3 if gradient.numel() > 1 else 0):
        for row in range(gradient.numel()):
            slope = gradient[row] + hessian[row, :] @ step
            step[row] = clamp(step[row] - slope / hessian[row, row], low[row], high[row])
    return step, (step > low) * (step < high)
