"""The rules by which rates become the next state."""

from collections.abc import Callable
from typing import Any, Literal

from pydantic import Field

from eqlctl.schema import Schema


class Stepping(Schema):
    """One step is `substeps` applications of `rule`.

    "rk4" integrates a continuous system. "euler" and "semi-implicit" reproduce simulators that are maps;
    the latter moves positions by the rates that it has just updated.
    """

    rule: Literal["rk4", "euler", "semi-implicit"] = "rk4"
    substeps: int = Field(default=1, ge=1, le=64)

    def advance(self, rate: Callable[[Any], Any], state: Any, seconds: Any, is_position: Any) -> Any:
        """The state after `seconds`, for NumPy, CasADi or torch values. `is_position` is a 0/1 mask."""
        h = seconds / self.substeps
        for _ in range(self.substeps):
            first = rate(state)
            if self.rule == "euler":
                state = state + h * first
            elif self.rule == "semi-implicit":
                state = state + h * first * (1 - is_position)
                state = state + h * rate(state) * is_position
            else:
                second = rate(state + h / 2 * first)
                third = rate(state + h / 2 * second)
                state = state + h / 6 * (first + 2 * (second + third) + rate(state + h * third))
        return state
