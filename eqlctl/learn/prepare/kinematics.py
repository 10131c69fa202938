"""Which state is the rate of which, and by what rule the data was stepped."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from eqlctl.arrays import Array
from eqlctl.data.rotations import matrix
from eqlctl.learn.expression import Formula, Values
from eqlctl.learn.prepare.plain import MOST_ROWS, generic_library, remainder, vocabulary_of
from eqlctl.learn.prepare.scales import WINDOW_OVERLAP, thinned, windows
from eqlctl.learn.prepare.transitions import Transitions
from eqlctl.learn.prepare.turns import Turn
from eqlctl.model.stepping import Stepping

CALIBRATION = 0.05  # by which two sensors of one motion may differ
NOISY_MISMATCH, EXACT_MISMATCH = 0.5, 0.01  # a gain of 1 marks a rate even in noise; any other must be beyond chance
UNEXPLAINED = 0.3  # a mismatch of which other variables leave less than this is no noise
ALIKE = 0.5  # the cosine between a quotient and a state, below which they are not worth relating
HIDDEN, WIDER = 0.1, 4  # of a position's speed: noise over a window beyond which one that many times wider is tried
WIDENINGS = 2  # still wider windows are so few that two states may match by chance
IMPACT = 4.0  # times the miss that most rows stay under
SURE = 5.0  # standard errors
FLOW = Stepping(substeps=2)  # where a continuous system starts, until a fit counts the substeps that it needs
MOST_SUBSTEPS = 32  # a map with more cannot be told from a flow
CLEAR_ROWS = 0.7  # the share of the rows that are taken to be free of impacts


class Pair(NamedTuple):
    """Δposition / Δt = gain · (mean of the rate at both ends + lead · Δrate).

    `lead` is 0 for a continuous system, -1/2 for an Euler map and 1/2 for a semi-implicit one.
    """

    position: int
    rate: int
    gain: float
    gain_error: float
    lead: float
    lead_error: float
    mismatch: float

    @property
    def has_unit_gain(self) -> bool:
        return abs(self.gain - 1) < CALIBRATION + min(3 * self.gain_error, 2 * CALIBRATION)


@dataclass(frozen=True)
class Motion:
    """All that a formula needs to be stepped.

    Attributes:
        known: (position, rate) columns. A position that a formula has no output for moves at its rate.
        positions: the columns that the semi-implicit rule moves last.
        turns: how each rotation follows its angular velocity.
    """

    stepping: Stepping
    known: tuple[tuple[int, int], ...]
    positions: tuple[int, ...]
    turns: tuple[Turn, ...] = ()

    @property
    def collocation(self) -> float:
        """How far through a step lies the state whose rate equals the difference quotient."""
        return 0.5 if self.stepping.rule == "rk4" else 0.5 - 0.5 / self.stepping.substeps

    @property
    def may_be_flow(self) -> bool:
        """A rate that decays within a step, or whose sensor lags, leads just as one in a map of several substeps."""
        return self.stepping.rule != "rk4" and self.stepping.substeps > 1

    def known_rates(self, variables: Any) -> dict[int, Any]:
        """Those of the positions and the rotations."""
        rates = {position: variables[rate] for position, rate in self.known}
        return rates | {column: rate for turn in self.turns for column, rate in turn.rates(variables).items()}

    def rates(self, formula: Formula, values: Values, count: int) -> list[Any]:
        rates = self.known_rates(values.variables) | dict(zip(formula.outputs, formula.form.outputs(values)))
        return [rates.get(state, 0 * values.variables[state]) for state in range(count)]


def find_pairs(data: Transitions, width: int, noise: Array) -> list[Pair]:
    """The positions that have a rate among the states, seen through windows of `width` steps.

    That follows the quickest state. Where noise then hides the motion of a slow one, it gets wider windows.
    """
    pairs = _pairs_through(data, width)
    for _ in range(WIDENINGS):
        wider = min(WIDER * width, data.usual_length // WIDER)
        motion = (windows(data.valid, wider) @ data.quotients).std(axis=0) if wider > width else np.inf
        is_hidden = noise / (width * data.dt) > HIDDEN * motion
        is_hidden[[column for pair in pairs for column in pair[:2]]] = False
        if not is_hidden.any():
            break
        for pair in _pairs_through(data, width := wider):
            if is_hidden[pair.position] and pair.has_unit_gain and not any({*pair[:2]} & {*each[:2]} for each in pairs):
                pairs.append(pair)
    return sorted(pairs)


def _pairs_through(data: Transitions, width: int) -> list[Pair]:
    states, mask = data.signals.states, thinned(data.valid, 4 * width, MOST_ROWS)
    window, points = windows(mask, width)[:, mask], data.points()[:, mask]
    quotients, changes = window @ data.quotients[mask], window @ np.diff(data.states, axis=0)[mask]
    middles = window @ points[: len(states)].T
    library = generic_library(vocabulary_of(data), points, window.shape[0] // 2, len(states))
    # A velocity in a body's axes is all but the world's while the body is nearly level.
    entries = [entry for columns in data.signals.rotation_columns for row in matrix(points[columns]) for entry in row]
    turned = np.reshape(entries, (-1, 1, mask.sum())) * points[: len(states)][~data.signals.is_rotation]
    likeness = np.abs(quotients.T @ middles) / np.outer(
        *(np.linalg.norm(each, axis=0) for each in (quotients, middles))
    )
    possible = [
        _relate(position, rate, quotients[:, position], middles[:, rate], changes[:, rate])
        for position in data.moving
        for rate in data.moving
        if position != rate and likeness[position, rate] > ALIKE and not data.signals.is_angle[rate]
        if not data.signals.is_rotation[[position, rate]].any()
    ]
    likely = [
        pair
        for pair in possible
        if pair.mismatch < (NOISY_MISMATCH if pair.has_unit_gain else EXACT_MISMATCH)
        and abs(pair.lead) < max(1, width / 2)
        and _is_supported(pair, data, mask, window, library, turned.reshape(-1, mask.sum()))
    ]
    pairs = [
        Pair(states.index(name[:-4]), states.index(name), 1, 0, 0, np.inf, 0)
        for name in data.signals.derived
        if name[:-4] in states and states.index(name) in data.moving
    ]
    for pair in sorted(likely, key=lambda pair: (not pair.has_unit_gain, pair.mismatch)):
        if not any(pair.position == p.position or pair.rate == p.rate or pair[:2] == p[1::-1] for p in pairs):
            pairs.append(pair)
    return pairs


def motion_of(data: Transitions, pairs: list[Pair], turns: tuple[Turn, ...]) -> Motion:
    """A map of n substeps shows a lead of about ±1/(2n) in every pair. Anything else is taken as continuous."""
    stepping = FLOW
    clearest = min(pairs, key=lambda pair: pair.lead_error, default=None)
    if clearest and data.is_uniform and abs(clearest.lead) > max(0.5 / MOST_SUBSTEPS, SURE * clearest.lead_error):
        half = np.copysign(0.5, clearest.lead)
        single = Stepping(rule="euler" if half < 0 else "semi-implicit")
        substeps = round(half / clearest.lead)
        if substeps <= 1 and all(abs(pair.lead - half) < SURE * pair.lead_error + CALIBRATION for pair in pairs):
            stepping = single
        elif clearest.mismatch < EXACT_MISMATCH / 2 and all(pair.lead * half > 0 for pair in pairs):
            stepping = single.replace(substeps=max(2, substeps))
    known = tuple((pair.position, pair.rate) for pair in pairs if pair.has_unit_gain)
    positions = (*(pair.position for pair in pairs), *(column for turn in turns for column in turn.quaternion))
    return Motion(stepping, known, positions, turns)


def _relate(position: int, rate: int, quotient: Array, middle: Array, change: Array) -> Pair:
    design, kept = np.column_stack([middle, change]), np.ones(len(quotient), dtype=bool)
    for _ in range(4):  # impacts break the relation, so the worst rows are trimmed
        gain, slope = np.linalg.lstsq(design[kept], quotient[kept])[0]
        miss = np.abs(quotient - design @ (gain, slope))
        kept = miss <= IMPACT * max(np.quantile(miss, CLEAR_ROWS), miss.mean() / 2)
    scatter, gain = np.sqrt(np.mean(miss[kept] ** 2)), gain or 1e-300
    errors = np.sqrt(WINDOW_OVERLAP) * scatter / (np.linalg.norm(design[kept], axis=0) + 1e-300)
    return Pair(
        position, rate, gain, errors[0], slope / gain, errors[1] / abs(gain), scatter / (quotient.std() + 1e-300)
    )


def _is_supported(pair: Pair, data: Transitions, mask: Array, window: Any, library: Array, turned: Array) -> bool:
    """Not if other variables explain the mismatch, as a car's heading does that between its x' and its speed."""
    rate, change = data.points()[pair.rate, mask], np.diff(data.states[:, pair.rate]) * data.valid
    # Any linear filter on the rate's sensor adds its changes, and the changes of those.
    filtered = np.array([rate, change[mask], np.gradient(change)[mask]]) @ window.T
    columns = np.vstack([filtered, np.vstack([library, library * rate, turned]) @ window.T])
    quotient = (window @ data.quotients[mask, pair.position])[None]
    alone, beside = (np.abs(remainder(each, quotient)).mean() for each in (filtered, columns))
    freedom = max(0, 1 - len(columns) / window.shape[0])
    return bool(alone < EXACT_MISMATCH * quotient.std() or beside >= UNEXPLAINED * freedom * alone)
