"""Assertions for regression tests on identified models.

`expected` is a `Model`, or a mapping from state names to SymPy expressions or text. Only the states that it names
are checked, and its algebraic form does not matter. A rigid chain has no terms, so there `rtol` bounds the RMS error of
each acceleration.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import sympy

from eqlctl.data.trial import Trial
from eqlctl.errors import EqlctlError, require_known, require_positive
from eqlctl.model.chain import Chain
from eqlctl.model.form import SIDES
from eqlctl.model.model import Model
from eqlctl.model.operators import Program, operations
from eqlctl.model.parsing import as_expression
from eqlctl.model.printing import show
from eqlctl.model.terms import Place, normal_forms

__all__ = ["assert_equations", "assert_parameters", "assert_predicts", "assert_terms", "differences"]

_EXACT = 1e-3
_POINTS = 1000

Expected = Model | Mapping[str, Any]


def assert_terms(model: Model, expected: Expected) -> None:
    """The model has exactly the expected terms, whatever their constants.

    Examples:
        >>> eqlctl.testing.assert_terms(pendulum, {"omega": "sin(theta) + omega + u"})
    """
    __tracebackhide__ = True
    assert_equations(model, expected, rtol=float("inf"))


def assert_equations(model: Model, expected: Expected, *, rtol: float = 0.01) -> None:
    """The model has exactly the expected terms, and each constant is within `rtol` of the expected one.

    Examples:
        >>> eqlctl.testing.assert_equations(pendulum, {"omega": "9.8*sin(theta) - 0.1*omega + 2*u"}, rtol=0.01)
    """
    __tracebackhide__ = True
    if found := differences(model, expected, rtol=rtol):
        raise AssertionError("\n  ".join(["the equations differ:", *found]))


def assert_parameters(model: Model, expected: Mapping[str, float], *, errors: float = 3.0) -> None:
    """Each is within that many standard errors of the expected value, and the data does show it.

    An `exact` model's standard errors are rounding, so it may also be off by what that verdict allows.

    Examples:
        >>> eqlctl.testing.assert_parameters(pendulum.refit(trials), {"omega__u": 2})
    """
    __tracebackhide__ = True
    if not expected:
        raise EqlctlError("no expected parameter was given, so nothing would be checked")
    require_known(expected, model.parameters, "parameter")
    require_positive(errors=errors)
    lines, least = [], _EXACT * bool(model.record and model.record.verdict == "exact")
    for name, wanted in expected.items():
        value, error = model.parameters[name], model.standard_errors[name]
        if not error < (abs(wanted) or np.inf):
            lines.append(f"{name} is {value:.6g} ± {error:.2g}, which cannot tell it from 0 or from {wanted:.6g}")
        elif not abs(value - wanted) <= max(errors * error, least * abs(wanted)):
            lines.append(f"{name} is {value:.6g} ± {error:.2g}, expected {wanted:.6g}")
    if lines:
        raise AssertionError("\n  ".join(["the parameters differ:", *lines]))


def assert_predicts(model: Model, trials: Sequence[Trial], *, max_error: float, horizon: float | None = None) -> None:
    """`model.score(trials).error` is at most `max_error`, and no prediction diverges.

    Examples:
        >>> eqlctl.testing.assert_predicts(pendulum, trials, max_error=0.01)
    """
    __tracebackhide__ = True
    score = model.score(trials, horizon=horizon)
    if not score.passes(max_error):
        raise AssertionError(f"prediction error {score.error:.3g} against at most {max_error:g}; {score}")


def differences(model: Model, expected: Expected, *, rtol: float = 0.01) -> list[str]:
    """A line for each missing, extra and drifted term, and for each bound of an expected model that differs.

    Examples:
        >>> eqlctl.testing.differences(pendulum, {"omega": "9.81*sin(theta) + 2*u"})
        ["extra omega in the numerator of omega': found -0.1"]
    """
    equations = expected.equations if isinstance(expected, Model) else {str(k): v for k, v in expected.items()}
    if not equations:
        raise EqlctlError("no expected equation was given, so nothing would be checked")
    require_known(equations, model.states, "state")
    if not rtol >= 0:
        raise EqlctlError(f"rtol must be a number from 0 up, not {rtol!r}")
    lines, models = [], [each for each in (model, expected) if isinstance(each, Model)]
    for state, given in equations.items():
        if any(isinstance(each.mechanics, Chain) and state in each.solved for each in models):
            lines += _gaps(model, state, expected if isinstance(expected, Model) else given, rtol)
            continue
        truth = as_expression(given, model.signals.variables)
        require_known([symbol.name for symbol in truth.free_symbols], model.signals.variables, "symbol")
        truth = truth.xreplace({symbol: sympy.Symbol(symbol.name) for symbol in truth.free_symbols})
        found, wanted = normal_forms(model.equations[state], truth)
        if state in model.solved and (extra := found.keys() - wanted.keys()):
            parts = _size_of_parts(model, state, truth, found)
            found = {p: value for p, value in found.items() if p not in extra or abs(value) > min(rtol, 0.1) * parts[p]}
        for place in wanted | found:
            where = f"{show(place.term)} in the {place.part} of {state}'"
            if place not in found:
                lines.append(f"missing {where}: expected {wanted[place]:.6g}")
            elif place not in wanted:
                lines.append(f"extra {where}: found {found[place]:.6g}")
            elif (drift := abs(found[place] / wanted[place] - 1)) > rtol + 1e-12:
                lines.append(
                    f"drifted {where}: found {found[place]:.6g}, expected {wanted[place]:.6g} ({drift:.2%} off)"
                )
    for state, ends in expected.bounds.items() if isinstance(expected, Model) else ():
        for side, found_end, end in zip(SIDES, model.bounds.get(state, (-np.inf, np.inf)), ends):
            if np.isfinite(end) and not (np.isfinite(found_end) and abs(found_end - end) <= rtol * (abs(end) or 1)):
                lines.append(f"the {side} {state} differs: found {found_end:.6g}, expected {end:.6g}")
    return lines


def _gaps(model: Model, state: str, expected: Any, rtol: float) -> list[str]:
    """A rigid chain has no terms, so its accelerations are compared, at points spread over the ranges of its data."""
    if rtol == np.inf:
        raise EqlctlError("a rigid chain has links and no terms; check it with assert_equations or assert_predicts")
    names, count = model.signals.variables, len(model.states)
    points = model.usual_points(_POINTS)
    if isinstance(expected, Model):
        require_known(expected.signals.variables, names, "variable")
        x, u = (points[:, list(map(names.index, each))] for each in (expected.states, expected.inputs))
        truth = expected.derivative(x, u)[:, expected.states.index(state)]
    else:
        (truth,) = Program([as_expression(expected, names)], names).run(operations("numpy"), list(points.T))
    found = model.derivative(points[:, :count], points[:, count:])[:, model.states.index(state)]
    gap = np.linalg.norm(found - truth) / (np.linalg.norm(truth + 0 * found) + 1e-300)
    return [] if gap <= rtol else [f"{state}' is {gap:.2%} off (RMS), over the ranges of the data"]


def _size_of_parts(model: Model, state: str, truth: sympy.Expr, found: dict[Place, float]) -> dict[Place, float]:
    """How large the products of fitted constants are that each term is the sum of.

    Multiplied out, a mechanism has terms that cancel only if its constants are exact. Nudging the constants shows
    them, since such a term changes by far more than its own size.
    """
    rng, nudge, sizes = np.random.default_rng(0), 0.01, dict.fromkeys(found, 0.0)
    for _ in range(2):
        nudged = model.with_parameters(**{name: c * (1 + nudge * rng.normal()) for name, c in model.parameters.items()})
        moved = normal_forms(nudged.equations[state], truth)[0]
        sizes = {place: max(size, abs(moved.get(place, 0.0) - found[place]) / nudge) for place, size in sizes.items()}
    return sizes
