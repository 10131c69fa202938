"""The rules by which rates become the next state."""

from typing import Any, Literal

import numpy as np
from pydantic import Field

from eqlctl.arrays import Array
from eqlctl.schema import Schema

MAX_SUBSTEPS = 64
STABLE, ACCURATE = 2.0, 0.5  # time constants in one RK4 step; the latter errs by 0.04%


def rk4(rate: Any, state: Any, h: Any, is_position: Any) -> Any:
    first = rate(state)
    second = rate(state + h / 2 * first)
    third = rate(state + h / 2 * second)
    return state + h / 6 * (first + 2 * (second + third) + rate(state + h * third))


def euler(rate: Any, state: Any, h: Any, is_position: Any) -> Any:
    return state + h * rate(state)


def semi_implicit(rate: Any, state: Any, h: Any, is_position: Any) -> Any:
    state = state + h * rate(state) * (1 - is_position)
    return state + h * rate(state) * is_position


def within(rate: Any, start: Any, h: Any, low: Any, high: Any, clip: Any) -> Any:
    """The rate, cut to what a step of h from the start may do within the bounds."""
    return lambda state: clip(rate(state), (low - start) / h, (high - start) / h)


def unit(state: Any, partners: Any) -> Any:
    """Rows of states with each quaternion at norm 1. `partners` (states, states) is 1 between the entries of one."""
    squares = (state * state) @ partners
    return state / (squares + (squares == 0)) ** 0.5


RULES = {"rk4": rk4, "euler": euler, "semi-implicit": semi_implicit}


class Stepping(Schema):
    """One step is `substeps` applications of `rule`.

    "rk4" integrates a continuous system. "euler" and "semi-implicit" reproduce simulators that are maps;
    the latter moves positions by the rates that it has just updated.
    """

    rule: Literal["rk4", "euler", "semi-implicit"] = "rk4"
    substeps: int = Field(default=1, ge=1, le=MAX_SUBSTEPS)

    def advance(self, rate: Any, state: Any, seconds: Any, is_position: Any, bounds: Any = None) -> Any:
        """The state after `seconds`, for NumPy, CasADi or torch values.

        `is_position` is a 0/1 mask. `bounds` is the lowest state, the highest, and the backend's `clip`.
        """
        h = seconds / self.substeps
        for _ in range(self.substeps):
            state = RULES[self.rule](within(rate, state, h, *bounds) if bounds else rate, state, h, is_position)
        return state


def stable_stepping(derivative: Any, states: int, input_bounds: Array, dt: float) -> Stepping:
    """One RK4 step, unless that is all but unstable at most of a few points. `derivative` takes rows of x and u."""
    rng, nudge = np.random.default_rng(0), 1e-6
    x, u = (
        rng.uniform(0.1, 1, (9, 1, states)),
        rng.uniform(input_bounds[:, 0], input_bounds[:, 1], (9, 1, len(input_bounds))),
    )
    with np.errstate(all="ignore"):
        slopes = (derivative(x + nudge * np.eye(states), u) - derivative(x, u)) / nudge
    quickest = dt * np.median(np.abs(np.linalg.eigvals(np.nan_to_num(slopes, posinf=0, neginf=0))).max(axis=1))
    return Stepping(substeps=int(min(np.ceil(quickest / ACCURATE), MAX_SUBSTEPS)) if quickest > STABLE / 2 else 1)
