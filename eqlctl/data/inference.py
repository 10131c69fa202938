"""Naming an env's observation entries from their values, where those leave no doubt."""

from itertools import combinations, permutations

import numpy as np

from eqlctl.arrays import Array, wrap
from eqlctl.data.signals import Sensors
from eqlctl.data.trial import Trial
from eqlctl.errors import EqlctlError

RATE_MISS = 0.35  # of a change's usual size: what a coarse step rule leaves between it and its rate
ON_CIRCLE, FOLLOWS = 1e-5, 2e-3  # rounding in single precision; and of an entry's range, with kinematics a step late
WRAP, MIDDLING = 5.5, (1.5, 4.8)  # radians: an angle that wraps jumps by nearly a turn, and never by about half of one


def with_inferred_names(trials: list[Trial]) -> list[Trial]:
    """Trials whose states are the raw entries → trials with angles joined, and idle entries skipped."""
    raw = trials[0].signals
    rows = np.concatenate([trial.states for trial in trials])
    before, after = (np.concatenate([trial.states[part] for trial in trials]) for part in (np.s_[:-1], np.s_[1:]))
    dt, names = trials[0].time[1], raw.states
    moving = np.flatnonzero(np.abs(after - before).max(axis=0) > 0).tolist()
    moving = sorted({*moving, *raw.rotation_columns.ravel().tolist()}) if moving else []
    if not moving:
        raise EqlctlError("no observation entry changed during the trials")
    observes: list[str | None] = [name if index in moving else None for index, name in enumerate(names)]
    reasons = {name: "constant" for index, name in enumerate(names) if index not in moving}

    def has_rate(change: Array) -> bool:
        misses = np.median(np.abs((before + after).T / 2 - change / dt), axis=1)
        return bool(misses.min() < RATE_MISS * np.median(np.abs(change / dt)))

    paired: list[int] = []
    moving = [index for index in moving if not raw.is_rotation[index]]
    for pair in combinations(moving, 2):
        if not set(pair) & set(paired) and np.abs(np.hypot(*rows[:, pair].T) - 1).max() < ON_CIRCLE:
            # Exchanging cos and sin reverses the angle, so only its rate tells which is which.
            orders = [
                (cos, sin)
                for cos, sin in permutations(pair)
                if has_rate(wrap(np.arctan2(after[:, sin], after[:, cos]) - np.arctan2(before[:, sin], before[:, cos])))
            ]
            if len(orders) != 1:
                raise EqlctlError(
                    f"entries {pair[0]} and {pair[1]} are the cos and sin of an angle, but nothing tells which; "
                    "name the entries with observes=[...] (or --observes), such as 'cos(a)', 'sin(a)', 'w'"
                )
            observes[orders[0][0]], observes[orders[0][1]] = (
                f"{kind}(angle{len(paired) // 2})" for kind in ("cos", "sin")
            )
            paired += pair

    known = [np.ones(len(rows)), *rows[:, paired].T, *(rows[:, a] * rows[:, b] for a, b in combinations(paired, 2))]
    known += [rows[:, index] for index in range(len(names)) if index not in moving]
    angles = list(raw.angles)
    for index in (each for each in moving if each not in paired):
        if is_combination(rows[:, index], known, tolerance=FOLLOWS):
            observes[index], reasons[names[index]] = None, "follows from other entries"
            continue
        known.append(rows[:, index])
        jumps = np.abs(after - before)[:, index]
        if (
            np.ptp(rows[:, index]) <= 2 * np.pi + 1e-6
            and jumps.max() > WRAP
            and not ((jumps > MIDDLING[0]) & (jumps < MIDDLING[1])).any()
        ):
            angles.append(names[index])

    sensors = Sensors(observes)
    angles = [name for name in sensors.states if name in (*angles, *sensors.angles)]
    signals = raw.replace(states=sensors.states, observes=sensors.observes, angles=tuple(angles))
    skipped = "".join(f"; skipped {name} ({reason})" for name, reason in reasons.items())
    note = f"Inferred observes={observes} and angles={angles}{skipped}."
    print(note)
    return [Trial(trial.time, sensors.read(trial.states), trial.inputs, signals, (note,)) for trial in trials]


def is_combination(column: Array, others: list[Array], tolerance: float = 1e-5) -> bool:
    """Whether `column` is a linear combination of the others, within this share of its range."""
    design = np.column_stack(others)[:: 1 + len(column) // 5000]
    column, design = column[:: 1 + len(column) // 5000], design / (np.abs(design).max(axis=0) + 1e-300)
    miss = column - design @ np.linalg.lstsq(design, column, rcond=1e-6)[0]
    return len(column) > 2 * design.shape[1] and bool(miss.std() < tolerance * np.ptp(column))
