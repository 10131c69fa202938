"""The unit of a time column that holds bare numbers."""

from collections.abc import Sequence

import numpy as np

from eqlctl.arrays import Array
from eqlctl.data.cells import SECONDS_PER
from eqlctl.data.clock import DAY
from eqlctl.data.motion import rate_gains
from eqlctl.data.runs import Run
from eqlctl.errors import EqlctlError

UNITS = {"seconds": 1.0, "milliseconds": 1e-3, "microseconds": 1e-6, "nanoseconds": 1e-9}
EPOCH = 9.4e8, 4.2e9  # seconds from 1970 to 2000 and to 2100
SPREADSHEET_DAYS = (36_500, 55_000), (730_500, 749_000)  # 2000 to 2050, also as MATLAB counts them
SPREADSHEET_STEP, SPREADSHEET_MINUTES = 9e-4, (2, 5, 10, 15, 20, 30, 60)  # in days, about a minute; and longer ones
SLOW, TOO_SLOW = 0.9, 1000  # steps, in the column's numbers, from which they may not be seconds; and likely are not
MINUTE = 60
SAME_GAIN = 0.15
ADVICE = "give its unit as time_unit=... (or --time-unit), such as s, ms, us or ns"


def usual_step(runs: Sequence[Run]) -> float:
    return float(np.median(np.concatenate([np.diff(run.time) for run in runs])))


def settled_unit(runs: Sequence[Run], origin: float, is_angle: Array, units: Sequence[str]) -> tuple[str, str] | None:
    """The unit that a logged rate shows, or else a date since 1970; and which of the two it was.

    `units` are those that the states' columns give.
    """
    step = usual_step(runs)
    if step < SLOW:
        return None
    # An angle and its rate may differ in their unit of angle too.
    gains = [
        gain * factor
        for (position, rate), gain in rate_gains(runs).items()
        if is_angle[position] or "/" not in units[rate] or units[rate].split("/")[0] == units[position]
        for factor in ((1, np.pi / 180, 180 / np.pi) if is_angle[position] else (1,))
    ]
    shown = [unit for unit, scale in UNITS.items() if any(abs(gain / scale - 1) < SAME_GAIN for gain in gains)]
    if shown:
        return shown[0], "a logged rate"
    for unit, scale in UNITS.items():
        # Finer ticks since boot reach the same numbers, but then give a long step that no logger would choose.
        seconds = step * scale
        is_likely = seconds < 1 or (unit != "microseconds" and (seconds < MINUTE or DAY % round(seconds) == 0))
        if EPOCH[0] < origin * scale < EPOCH[1] and is_likely:
            return unit, "the date since 1970"
    return None


def require_seconds(runs: Sequence[Run], origin: float, column: str, source: str) -> None:
    """Refuses numbers of which nothing tells the unit, if they are unlikely to be seconds."""
    step = usual_step(runs)
    if round(step) >= TOO_SLOW:
        raise EqlctlError(f"{source}: {column!r} moves in steps of {step:g}, which may not be seconds; {ADVICE}")
    is_part_of_a_day = step < SPREADSHEET_STEP or np.isclose(step * DAY / MINUTE, SPREADSHEET_MINUTES, rtol=1e-3).any()
    if any(low < origin < high for low, high in SPREADSHEET_DAYS) and is_part_of_a_day:
        raise EqlctlError(
            f"{source}: {origin} in {column!r} could be seconds or a spreadsheet's date; {ADVICE}, or days"
        )


def stated_scale(column: str, unit: str, source: str) -> float | None:
    """Seconds per number, if the column says."""
    if unit not in SECONDS_PER and unit and column.rstrip().endswith((")", "]")):
        raise EqlctlError(f"{source}: the unit of {column!r} is not known; {ADVICE}")
    return SECONDS_PER.get(unit)
