"""What a control step reports."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, get_args

import casadi as ca

from eqlctl.arrays import Array

Status = Literal[
    "ok", "replanning", "unreachable", "outside_limits", "diverged", "bad_observation", "mismatch", "not_converged"
]
STATUSES: tuple[Status, ...] = get_args(Status)  # a status's code is its place here
# Of those that apply, the first is reported.
PRECEDENCE: tuple[Status, ...] = (
    "bad_observation",
    "diverged",
    "mismatch",
    "outside_limits",
    "unreachable",
    "not_converged",
    "replanning",
)


def code_of(applies: Mapping[Status, Any]) -> Any:
    """On CasADi flags."""
    code = STATUSES.index("ok")
    for status in reversed(PRECEDENCE):
        code = ca.if_else(applies[status], STATUSES.index(status), code)
    return code


class Step(NamedTuple):
    """What one call did.

    Attributes:
        status: "ok" if the plan arrives at the target within the limits; see the manual for the others.
        plan: (stages + 1, states) predicted states, starting with the estimate of the present one.
        inputs: (stages, inputs) planned inputs.
        time: seconds that the call took.
        stopped: whether the controller has given up. It then sends a safe input until `reset()`.
    """

    status: Status
    plan: Array
    inputs: Array
    time: float
    iterations: int
    stopped: bool = False
