"""The user's own equations, checked against the signals."""

import math
import re
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from numbers import Real
from typing import Any, NamedTuple

import sympy

from eqlctl.data.signals import Signals, as_names
from eqlctl.errors import EqlctlError, listing, require_known
from eqlctl.learn.expression.prior import MOST_CONSTANTS
from eqlctl.model.parsing import with_free_names

ALIKE, LEAST_LETTERS = 0.75, 3  # difflib's ratio: one slip in four letters; shorter names are all alike
TIME = ("t", "time")


class Known(NamedTuple):
    """Attributes:
    equations: state name → its rate, in the signals, the parameters and the holes.
    parameters: name → its guess, or None. holes: the names that stand for sums of terms.
    hidden: the states with an equation that the trials lack.
    """

    equations: dict[str, sympy.Expr]
    parameters: dict[str, float | None]
    holes: tuple[str, ...]
    hidden: tuple[str, ...]


def checked_known(
    signals: Signals, known: Mapping[str, Any], guess: Mapping[str, float], find: Sequence[str], hidden: int
) -> Known:
    if not (isinstance(known, Mapping) and known and isinstance(guess, Mapping)):
        raise EqlctlError("known must map at least one state to its rate, and guess must map names to numbers")
    equations = {str(state): with_free_names(rate) for state, rate in known.items()}
    guess, holes = {str(name): value for name, value in guess.items()}, tuple(dict.fromkeys(map(str, as_names(find))))
    unmeasured = tuple(name for name in equations if name not in signals.states)
    for place, name in enumerate(unmeasured):
        if place >= hidden or name in signals.inputs:
            raise EqlctlError(
                f"known has an equation for {name!r}, which is none of the states {listing(signals.states)}; "
                "if nothing measures it, count it in hidden="
            )
    used = {symbol.name for rate in equations.values() for symbol in rate.free_symbols}
    free = sorted(used.difference(signals.variables, unmeasured))
    require_known(holes, free, "name in find")
    for name in holes:
        if any(
            rate.subs({each: 0 for each in rate.free_symbols if each.name == name}).has(sympy.zoo, sympy.nan)
            for rate in equations.values()
        ):
            raise EqlctlError(f"{name!r} is found from 0 up, so it cannot divide; add a parameter to it: (c + {name})")
    names = [name for name in free if name not in holes]
    require_known(guess, names, "parameter in guess")
    for name in [*unmeasured, *names]:
        if name not in guess and (meant := _mistaken_for(name, signals.variables)):
            remedy = "rename it" if name in unmeasured else "give it a guess"
            raise EqlctlError(f"{name!r} in known looks like {meant}; if it is meant as it stands, {remedy}")
    for name, value in guess.items():
        if not (isinstance(value, Real) and math.isfinite(value)):
            raise EqlctlError(f"the guess of {name!r} must be a finite number, not {value!r}")
    if len(names) > MOST_CONSTANTS // 2:
        raise EqlctlError(f"{len(names)} parameters are more than the limit of {MOST_CONSTANTS // 2} in known")
    return Known(equations, {name: float(guess[name]) if name in guess else None for name in names}, holes, unmeasured)


def _mistaken_for(name: str, signals: Sequence[str]) -> str | None:
    """A misspelt signal would be fitted as a constant, and nothing would show it."""
    plain = {_plain(signal): signal for signal in signals}
    if _plain(name) in plain:
        return f"the signal {plain[_plain(name)]!r}"
    if name.lower() in TIME:
        return "the time, on which rates cannot depend"
    rates = (re.fullmatch(pattern, _plain(name)) for pattern in (r"(.+?)d?dot", r"d(.+?)(?:dt)?"))
    if base := next((plain[match[1]] for match in rates if match and match[1] in plain), None):
        return f"a rate of {base!r}, which is none of the signals {listing(signals)}"
    # A constant is often named for the signal that it goes with, as b_theta and theta0 are.
    if any(re.fullmatch(rf"\w+_{re.escape(each)}|{re.escape(each)}_?(0|[a-ce-z]\w\w+)", name) for each in signals):
        return None
    close = get_close_matches(_plain(name), [each for each in plain if len(each) >= LEAST_LETTERS], 1, ALIKE)
    return f"the signal {plain[close[0]]!r}" if close and len(name) >= LEAST_LETTERS else None


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())
