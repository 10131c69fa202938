"""Which state is the rate of which, and by what rule the data was stepped."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from eqlctl.arrays import Array
from eqlctl.data.inference import is_combination
from eqlctl.learn.prepare import Transitions, windows
from eqlctl.learn.values import Values
from eqlctl.learn.vocabulary import Vocabulary
from eqlctl.model.stepping import Stepping

SWITCH_WIDTH = 0.08  # of a rate's deviation, to begin with


class Pair(NamedTuple):
    """Δposition / Δt = gain · (mean of the rate at both ends + lead · Δrate).

    `lead` is 0 for a continuous system, -1/2 for an Euler map and 1/2 for a semi-implicit one.
    """

    position: int
    rate: int
    gain: float
    lead: float
    lead_error: float
    mismatch: float


@dataclass(frozen=True)
class Motion:
    """All that a formula needs to be stepped: the rule, and the rates that are known and not searched.

    Attributes:
        known: position column → the column of its rate.
        positions: the columns that the semi-implicit rule moves last.
    """

    stepping: Stepping
    known: tuple[tuple[int, int], ...]
    positions: tuple[int, ...]

    def rates(self, values: Values, count: int) -> list[Any]:
        learned = dict(zip(values.formula.outputs, values.outputs()))
        learned |= {position: values.variables[rate] for position, rate in self.known}
        return [learned.get(state, 0) for state in range(count)]


class Structure(NamedTuple):
    """How the data moves, and the states whose rates have to be learned."""

    motion: Motion
    learned: list[int]
    rates: list[int]

    def vocabulary(self, data: Transitions) -> Vocabulary:
        """Every variable that varies and does not follow from others, and a smooth sign of each rate."""
        points = data.points(0)[:, data.valid]
        angles = [column for column in np.flatnonzero(data.signals.is_angle).tolist() if column in data.varying]
        known, plain = [np.ones(points.shape[1]), *np.sin(points[angles]), *np.cos(points[angles])], []
        for column in data.varying:
            if column not in angles and (column >= data.states.shape[1] or not is_combination(points[column], known)):
                known.append(points[column])
                plain.append(column)
        vocabulary = Vocabulary(len(points), plain, angles)
        for rate in set(self.rates) & set(plain):
            vocabulary.offer_switch(rate, SWITCH_WIDTH * points[rate].std())
        return vocabulary


def structure_of(data: Transitions) -> Structure:
    pairs = find_pairs(data)
    known = {pair.position: pair.rate for pair in pairs if abs(pair.gain - 1) < 0.15}
    motion = Motion(guess_stepping(data, pairs), tuple(known.items()), tuple(pair.position for pair in pairs))
    return Structure(motion, [state for state in data.moving if state not in known], [pair.rate for pair in pairs])


def find_pairs(data: Transitions) -> list[Pair]:
    window = windows(data.valid, data.horizon)
    quotients, middles = window @ data.quotients, window @ data.points()[: data.states.shape[1]].T
    changes = window @ np.diff(data.states, axis=0)
    possible = [
        _relate(position, rate, quotients[:, position], middles[:, rate], changes[:, rate])
        for position in data.moving
        for rate in data.moving
        if position != rate and not data.signals.is_angle[rate]
    ]
    # A gain of 1 marks a rate even in noise. Any other needs a relation too exact to be chance.
    likely = [p for p in possible if p.mismatch < (0.5 if abs(p.gain - 1) < 0.15 else 0.01) and abs(p.lead) < 5]
    pairs: list[Pair] = []
    for pair in sorted(likely, key=lambda pair: (abs(pair.gain - 1) > 0.15, pair.mismatch)):
        if not any(
            pair.position == p.position or pair.rate == p.rate or (pair.position, pair.rate) == (p.rate, p.position)
            for p in pairs
        ):
            pairs.append(pair)
    return sorted(pairs)


def guess_stepping(data: Transitions, pairs: list[Pair]) -> Stepping:
    """A map of n substeps shows a lead of ±1/(2n) in every pair. Anything else is taken as continuous."""
    if pairs and data.is_uniform and not data.signals.derived:
        clearest = min(pairs, key=lambda pair: pair.lead_error)
        if abs(clearest.lead) > max(0.015, 5 * clearest.lead_error):
            substeps = max(1, round(0.5 / abs(clearest.lead)))
            lead = np.sign(clearest.lead) * 0.5 / substeps
            fits = all(abs(p.lead - lead) < 4 * p.lead_error + 0.1 * abs(lead) for p in pairs)
            if fits and (substeps == 1 or clearest.mismatch < 0.005):
                return Stepping(rule="euler" if lead < 0 else "semi-implicit", substeps=substeps)
    return Stepping(substeps=2)


def collocation(stepping: Stepping) -> float:
    """How far through a transition lies the state whose rate equals the difference quotient."""
    return 0.5 if stepping.rule == "rk4" else 0.5 - 0.5 / stepping.substeps


def _relate(position: int, rate: int, quotient: Array, middle: Array, change: Array) -> Pair:
    design, kept = np.column_stack([middle, change]), np.ones(len(quotient), dtype=bool)
    for _ in range(4):  # impacts break the relation, so the worst rows are trimmed
        gain, slope = np.linalg.lstsq(design[kept], quotient[kept])[0]
        miss = np.abs(quotient - design @ (gain, slope))
        kept = miss <= 4 * np.quantile(miss, 0.7)
    scatter, gain = np.sqrt(np.mean(miss[kept] ** 2)), gain or 1e-300
    error = 2 * scatter / (abs(gain) * np.linalg.norm(change[kept]) + 1e-300)  # 2: the windows overlap
    return Pair(position, rate, float(gain), slope / gain, error, scatter / (quotient.std() + 1e-300))
