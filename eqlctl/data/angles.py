"""Angles in degrees, and counters that wrap."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from eqlctl.arrays import Array
from eqlctl.data.motion import rate_gains, unexplained
from eqlctl.data.runs import Run
from eqlctl.errors import listing

DEGREE = np.pi / 180
_DEGREES = {"deg", "degree", "degrees", "°"}
_STRAIGHT = "Its force follows it in a straight line, as a spring's would or that of a small swing in degrees."
_BESIDE = "Other angles are, and it moves too little to tell."
ONE_TURN = 2 * np.pi + 0.1  # with noise
LONG_STEP, FAST = 1.5, 10.0  # more than a log in radians usually moves in one row, and in one second
CLEARLY = 2.0  # times less of the acceleration left unexplained
EXPLAINS, CHANCE = 0.3, 5.0  # share of its variance that a force accounts for, and times that of a wrong one
LEAST_COUNTS = 256


def counter_period(values: Array) -> int | None:
    """The count at which whole numbers wrap, if each jump across their range is then an ordinary step."""
    span, steps = np.ptp(values) + 1, np.diff(values)
    is_jump = np.abs(steps) > span / 2
    if (values % 1).any() or span < LEAST_COUNTS / 2 or not 0 < is_jump.mean() < 0.5:
        return None
    ordinary = steps[~is_jump]
    beside = np.interp(np.flatnonzero(is_jump), np.flatnonzero(~is_jump), ordinary)
    guess, fastest = np.median(np.abs(steps[is_jump] - beside)), np.quantile(np.abs(ordinary), 0.99)
    doubt = min(0.5 + np.quantile(np.abs(np.diff(ordinary)), 0.9), fastest / 2 + 1)
    # The roundest period that the jumps allow. A counter runs from zero, or evenly about it.
    digits = range(-math.floor(math.log10(guess)), 1)
    for period in (2 ** round(math.log2(guess)), *(int(round(guess, place)) for place in digits)):
        low = 0 if values.min() >= 0 else -period / 2
        if abs(period - guess) <= doubt and low <= values.min() and values.max() <= low + period:
            return period if 0 < fastest < span / 3 else None
    return None


def angle_unit(unit: str) -> str:
    """One of "deg", "rad" and "", which stands for any other."""
    return "deg" if unit in _DEGREES else "rad" if unit.startswith("rad") else ""


def to_radians(
    runs: list[Run], states: Sequence[str], angles: Sequence[str], degrees: bool | None, units: Mapping[str, str]
) -> tuple[list[str], list[str]]:
    """Convert, in place, each angle that is in degrees and any state that is its rate in degrees.

    `units` has the `angle_unit` of each angle. Gives their names, and notes.
    """
    verdicts = {
        name: _is_in_degrees(runs, states.index(name), units[name]) if degrees is None else degrees for name in angles
    }
    others = [name for name in angles if not (verdicts[name] or units[name] == "rad")] * any(verdicts.values())
    verdicts |= {name: _is_like_the_others(runs, states.index(name)) for name in others}
    converted = [name for name in angles if verdicts[name]]
    for name in converted:
        for run in runs:
            run.states[:, states.index(name)] *= DEGREE
    # A rate in degrees now outruns its angle; one in radians no longer falls behind it.
    for (position, rate), gain in rate_gains(runs, may_be_steady=True).items() if converted else ():
        if states[position] in converted and states[rate] not in (*angles, *converted) and 0.5 < gain / DEGREE < 2:
            converted.append(states[rate])
            for run in runs:
                run.states[:, rate] *= DEGREE
    advice = "Give their targets, limits and readings in radians too."
    notes = [f"Converted {listing(converted)} from degrees to radians. {advice}"] if converted else []
    return converted, notes + [
        f"Is {name} in degrees? {_BESIDE if name in others else _STRAIGHT} It was read as radians; say "
        "which with degrees=True or False (--degrees or --radians)."
        for name in angles
        if verdicts[name] is None
    ]


def _is_in_degrees(runs: list[Run], column: int, unit: str) -> bool | None:
    """None where the motion speaks against radians, but not clearly for degrees."""
    if unit:
        return unit == "deg"
    span = _span(runs, column)
    steps, seconds = (
        np.abs(np.concatenate(each)) for each in zip(*((np.diff(r.states[:, column]), np.diff(r.time)) for r in runs))
    )
    if span > ONE_TURN and (np.quantile(steps, 0.8) > LONG_STEP or (span <= 360 and steps.max() > 340)):
        return True
    radians, degrees, spring = _misses(runs, column)
    if degrees * CLEARLY < min(radians, spring):
        return True
    if spring * CLEARLY < degrees:
        return False
    # A spring that is wound by a whole turn at such speeds is far rarer than a log in degrees.
    is_fast = span > ONE_TURN and np.quantile(steps / seconds, 0.9) > FAST
    if degrees * CLEARLY < radians:
        return True if is_fast else None
    return bool(is_fast and 1 - degrees**2 > max(EXPLAINS, CHANCE * (1 - radians**2)))


def _is_like_the_others(runs: list[Run], column: int) -> bool | None:
    """A log seldom mixes units, so beside angles in degrees it takes evidence to be in radians."""
    radians, degrees, _ = _misses(runs, column)
    return False if radians * CLEARLY < degrees else _span(runs, column) > ONE_TURN or None


def _span(runs: list[Run], column: int) -> float:
    return float(np.ptp(np.concatenate([run.states[:, column] for run in runs])))


def _misses(runs: list[Run], column: int) -> Any:
    """What a force leaves of the acceleration if it follows the sin and cos in radians, in degrees, or the angle."""
    whole = (
        [run._replace(states=np.unwrap(run.states, axis=0)) for run in runs]
        if _span(runs, column) <= ONE_TURN
        else runs
    )
    return unexplained(
        whole,
        column,
        [lambda a: [np.sin(a), np.cos(a)], lambda a: [np.sin(DEGREE * a), np.cos(DEGREE * a)], lambda a: [a]],
    )
