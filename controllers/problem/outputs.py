"""The user's functions of named signals: outputs and the cost."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import casadi as ca
import numpy as np

from eqlctl.errors import EqlctlError, listing
from eqlctl.model.model import Model

MOST_OUTPUTS = 200

Rule = Callable[[Any], Any]


class Named(dict[str, Any]):
    """What a user's function is given. That of a cost also has `time`, in seconds since the reset, and `target`."""

    time: Any
    target: "Named"

    def __init__(self, what: str, names: Iterable[str], values: Any) -> None:
        super().__init__(zip(names, ca.vertsplit(values)))
        self._what = what

    def __missing__(self, name: str) -> Any:
        raise EqlctlError(f"{self._what} uses {name!r}, but can read only {listing(self)}")


def traced(rule: Rule, given: Named, what: str) -> ca.SX:
    try:
        expression = ca.SX(rule(given))
    except (AttributeError, RuntimeError, NotImplementedError, TypeError) as error:
        raise EqlctlError(f"{what} must be built with casadi's functions, without `if` or `max`: {error}") from error
    if not expression.is_scalar():
        raise EqlctlError(f"{what} must be one number, not shape {expression.shape}")
    return ca.densify(expression)


class Outputs:
    """Attributes:
    function: states → outputs.
    reads: (outputs, states) whether each depends on each.
    rules: the user's functions, in a form that can be pickled.
    """

    def __init__(self, model: Model, rules: Mapping[str, Rule] | None) -> None:
        rules = {} if rules is None else rules
        if not (isinstance(rules, Mapping) and all(isinstance(k, str) and k and callable(v) for k, v in rules.items())):
            raise EqlctlError(f"outputs must map names to functions, such as {{'y': lambda v: v[{model.states[0]!r}]}}")
        if len(rules) > MOST_OUTPUTS:
            raise EqlctlError(f"{len(rules)} outputs are more than the limit of {MOST_OUTPUTS}")
        if taken := [name for name in rules if name in model.signals.variables]:
            raise EqlctlError(f"the output {listing(taken)} has the name of a state or an input")
        x, self.names, self.rules = ca.SX.sym("x", len(model.states)), tuple(rules), dict[str, Rule]()
        values = []
        for name, rule in rules.items():
            what = f"the output {name!r}"
            values.append(traced(rule, Named(what, model.states, x), what))
            if not ca.depends_on(values[-1], x):
                raise EqlctlError(f"{what} depends on no state; use casadi.sin, not math.sin")
            self.rules[name] = partial(_of_states, ca.Function("output", [x], [values[-1]]), model.states)
        self.function = ca.Function("outputs", [x], [ca.vertcat(ca.SX(0, 1), *values)], {"cse": True})
        self.reads = np.array([ca.which_depends(value, x, 1, False) for value in values], bool).reshape(-1, x.numel())


def _of_states(function: ca.Function, states: Sequence[str], given: Named) -> Any:
    return function(ca.vertcat(*(given[name] for name in states)))
