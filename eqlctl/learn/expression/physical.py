"""What is believed of a chain's links before any data: that they are rigid bodies, of about some size.

No motion shows all of a link's numbers. The belief settles the rest, and rises without bound toward any that no body
could have: it is the log-determinant divergence of each pseudo-inertia from a usual one (Lee, Wensing and Park,
"Geometric robot dynamic identification: a convex programming approach", 2020).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from eqlctl.arrays import Array
from eqlctl.model.links import INERTIAL, Link

GRAVITY, GRAVITY_DOUBT = 9.81, 5.0  # m/s²
LENGTH, ANGLE = 0.5, 3.0  # m and rad: the deviation of a link's length, and that of an angle that nothing shows
FIRMNESS = 0.5  # χ² for each unit of the divergence: little, since the usual body is a rough guess
FIELDS = (*Link._fields, "gain")  # of a row; a joint's force is its gain times its input and its friction
GAIN = FIELDS.index("gain")
CLEARANCE = 1.2  # times a step: what must stay within the bodies, since Newton would crawl on from their edge
NEWTON_STEPS, SETTLED, HALVINGS = 60, 1e-3, 40

# The pseudo-inertia ∫ (r, 1)(r, 1)ᵀ dm for one unit of each inertial parameter; then the armature and the gain.
_UNITS = np.zeros((12, 6, 6))
_UNITS[0, 3, 3] = _UNITS[range(1, 4), range(3), 3] = _UNITS[range(1, 4), 3, range(3)] = 1
_UNITS[range(4, 10), *np.triu_indices(3)] = _UNITS[range(4, 10), *np.triu_indices(3)[::-1]] = -1
_UNITS[[4, 7, 9], :3, :3] += np.eye(3) / 2
_UNITS[10, 4, 4] = _UNITS[11, 5, 5] = 1
_POSITIVE = slice(INERTIAL.start, None)


@dataclass(frozen=True, eq=False)
class Belief:
    """About the vector of each link's `FIELDS`, and then gravity. Costs are in χ².

    Attributes:
        usual, values: that vector. free: the places in it that are fitted.
    """

    usual: Array
    values: Array
    free: Array

    def cost(self, step: Array | float = 0.0) -> float:
        values = self._moved(step)
        roots = np.linalg.eigvalsh(self._whitening @ _pseudo_inertias(values) @ self._whitening.mT)
        divergence = (roots - np.log(roots) - 1).sum() if roots.min() > 0 else np.inf
        return float(FIRMNESS * divergence + self._precisions @ (values - self.usual) ** 2)

    def expansion(self, step: Array | float = 0.0) -> tuple[Array, Array]:
        """Half of the cost's gradient and of its Hessian, in the free values."""
        values, links = self._moved(step), len(self.usual) // len(FIELDS)
        shares = np.linalg.inv(_pseudo_inertias(values))[:, None] @ _UNITS
        usual = (self._whitening.mT @ self._whitening)[:, None] @ _UNITS
        is_angle = np.append(np.tile(np.isin(FIELDS, ("alpha", "theta")), links), False)
        gradient, hessian = self._precisions * (values - self.usual), np.diag(self._precisions + is_angle / ANGLE**2)
        places = np.arange(len(values) - 1).reshape(links, -1)[:, _POSITIVE]
        gradient[places] += FIRMNESS / 2 * np.einsum("kaii->ka", usual - shares)
        hessian[places[..., None], places[:, None]] += FIRMNESS / 2 * np.einsum("kaij,kbji->kab", shares, shares)
        return gradient[self.free], hessian[np.ix_(self.free, self.free)]

    def step(self, gram: Array, gradient: Array) -> Array:
        """The s that minimises sᵀ gram s - 2 gradientᵀ s plus the cost, by Newton's method. The free values lead s."""
        step, count = np.zeros(len(gradient)), len(self.free)

        def total(step: Array) -> float:
            return step @ (gram @ step - 2 * gradient) + self.cost(step[:count])

        least = total(step)
        for _ in range(NEWTON_STEPS):
            (slope, curvature), matrix, pull = self.expansion(step[:count]), gram.copy(), gradient - gram @ step
            matrix[:count, :count] += curvature
            pull[:count] -= slope
            norms = np.sqrt(matrix.diagonal()) + 1e-150
            change = np.linalg.solve(matrix / norms / norms[:, None], pull / norms) / norms
            tried = (share * change for share in 0.5 ** np.arange(HALVINGS))
            within = (each for each in tried if self.cost((step + CLEARANCE * each)[:count]) < np.inf)
            better = next((step + each for each in within if total(step + each) < least), None)
            if better is None:
                break
            step, least, before = better, total(better), least
            if before - least < SETTLED:
                break
        return step

    def _moved(self, step: Array | float) -> Array:
        values = self.values.copy()
        values[self.free] += step
        return values

    @cached_property
    def _whitening(self) -> Array:
        return np.linalg.inv(np.linalg.cholesky(_pseudo_inertias(self.usual)))

    @cached_property
    def _precisions(self) -> Array:
        lengths = np.tile(np.isin(FIELDS, ("a", "d")), len(self.usual) // len(FIELDS))
        return np.append(lengths / LENGTH**2, GRAVITY_DOUBT**-2)


def is_physical(values: Array) -> bool:
    """Whether rigid bodies could have these numbers, with drives of some inertia."""
    return bool(np.linalg.eigvalsh(_pseudo_inertias(values)).min() > 0)


def _pseudo_inertias(values: Array) -> Array:
    return np.tensordot(values[:-1].reshape(-1, len(FIELDS))[:, _POSITIVE], _UNITS, 1)
