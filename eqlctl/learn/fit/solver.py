"""The one least-squares solver: Levenberg–Marquardt, on one start or on many at once."""

from collections.abc import Callable
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from eqlctl.arrays import Array

LEAST_DAMPING, FIRST_DAMPING = 1e-12, 1e-5  # of the diagonal; the latter follows a step that failed undamped
RETRIES = 6
RETREAT = 0.5  # the share of its step that each retry keeps, since light damping barely shortens it


class Iterate(Protocol):
    """A point on the way down. With many starts, every array has a first axis over them."""

    @property
    def loss(self) -> Any: ...

    def normal_equations(self) -> tuple[Array, Array]:
        """J Jᵀ and J r"""

    def moved(self, step: Array, share: float) -> Self | None:
        """None if it is not finite there. `share` is how much of a full step this is."""

    def mixed(self, other: Self, taken: Any) -> Self:
        """With the other's starts where `taken`."""


Point = TypeVar("Point", bound=Iterate)
Solve = Callable[[Any, Array, Array, Array], Array]


def _solve(point: Any, gram: Array, gradient: Array, norms: Array) -> Array:
    """The step, from normal equations whose columns were divided by `norms`."""
    return np.linalg.solve(gram, gradient[..., None])[..., 0] / norms


class LevenbergMarquardt:
    """The damping is divided by `factor` after a step that gains, and multiplied by it after one that does not."""

    def __init__(
        self, damping: Any = LEAST_DAMPING, factor: float = 30.0, least: float = LEAST_DAMPING, solve: Solve = _solve
    ) -> None:
        self._solve = solve
        self._damping, self._factor, self._least = np.maximum(damping, least), factor, least

    def minimise(self, point: Point, steps: int, tolerance: float, goes_on: Callable[[Point], bool]) -> Point:
        """Until no step gains `tolerance`."""
        for _ in range(steps):
            trial = self._trial(point, tolerance) if goes_on(point) else None
            if trial is None:
                break
            gain = np.nan_to_num(point.loss - trial.loss, nan=-np.inf)
            point = point.mixed(trial, gain > 0)
            if np.all(np.abs(gain) < tolerance):
                break
        return point

    def _trial(self, point: Point, tolerance: float) -> Point | None:
        gram, gradient = point.normal_equations()
        norms = np.sqrt(np.einsum("...ii->...i", gram)) + 1e-150
        gram, gradient = np.nan_to_num(gram / norms[..., None] / norms[..., None, :]), np.nan_to_num(gradient / norms)
        for retry in range(RETRIES):
            damped = gram + self._damping[..., None, None] * np.eye(norms.shape[-1])
            share = RETREAT**retry
            trial = point.moved(share * self._solve(point, damped, gradient, norms), share)
            holds = trial is not None and trial.loss < point.loss + tolerance
            eased, raised = self._damping / self._factor, self._damping * self._factor
            self._damping = np.where(holds, eased.clip(self._least), raised.clip(FIRST_DAMPING, 1 / LEAST_DAMPING))
            if np.any(holds):
                return trial
        return None
