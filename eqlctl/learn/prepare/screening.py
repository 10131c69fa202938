"""Samples that are not to be believed, for reasons that show without any model."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d, median_filter

from eqlctl.arrays import Array, stretches
from eqlctl.data.trial import MAX_DELAY_STEPS
from eqlctl.learn.prepare.transitions import Transitions, touches

SPIKE = 5.0  # times the large changes of a state, or the range of an input: beyond what noise or motion reach
USUAL = 0.98  # the share of samples that set what is usual
SPIKE_NEIGHBOURS = 7  # their median outvotes a glitch of up to three samples
PILE = 3  # samples on one extreme value, which also outnumber those on the next two
ABRUPT_QUANTA, ABRUPT_SHARE = 6.0, 0.03  # of a large change: a state that comes to rest arrives by less than both


class Clip(NamedTuple):
    """A level that a state's readings ran into, below (side 0) or above (1). `steps` is a mask of those lost to it."""

    state: int
    side: int
    level: float
    steps: Array


def screened(data: Transitions, notes: list[str], clips: list[Clip]) -> Transitions:
    """Spikes are replaced, and the steps that they or a clipped sensor touch are no longer valid."""
    states, valid = data.states.copy(), data.valid.copy()
    medians = states.copy()
    for start, stop in stretches(data.valid):
        if stop - start >= SPIKE_NEIGHBOURS:
            medians[start : stop + 1] = median_filter(states[start : stop + 1], (SPIKE_NEIGHBOURS, 1), mode="mirror")
    for state in data.moving:
        name, values = data.signals.states[state], states[:, state]
        changes = np.abs(np.diff(values))[data.valid]
        motion = np.abs(np.diff(medians[:, state])) * data.valid
        nearby = maximum_filter1d(np.append(motion, 0), SPIKE_NEIGHBOURS)
        usual = nearby.clip(np.quantile(motion[data.valid], USUAL)) + np.median(changes[changes > 0])
        is_spike = np.abs(values - medians[:, state]) > SPIKE * usual
        values[is_spike] = medians[is_spike, state]
        is_clipped = _clipped(data, state, values)
        ends = enumerate((float(values.min()), float(values.max())))
        clips += [
            Clip(state, side, end, valid & touches(values == end) & ~touches(is_spike))
            for side, end in ends
            if end in values[is_clipped]
        ]
        for rows, reason in ((is_spike, "had an isolated spike"), (is_clipped, "was clipped")):
            if lost := int((valid & touches(rows)).sum()):
                valid &= ~touches(rows)
                notes.append(f"Left out {lost} steps at which {name} {reason}.")
    return (
        _without_input_spikes(replace(data, states=states, valid=valid), notes)
        if valid.any()
        else replace(data, valid=valid)
    )


def _clipped(data: Transitions, state: int, values: Array) -> Array:
    """A mask of the rows on a declared bound, or piled up on an extreme that the state runs into."""
    signals, clipped = data.signals, np.zeros(len(values), dtype=bool)
    if signals.is_angle[state] or signals.is_rotation[state] or state not in data.measured:
        return clipped
    if signals.observation_bounds:
        clipped |= np.isin(values, signals.observation_bounds[signals.sensors.entries[signals.states[state]]["value"]])
    changes = np.abs(np.diff(values)) * data.valid
    levels, counts = np.unique(
        np.round((values - values.min()) / np.ptp(values), 9)[1:][data.valid], return_counts=True
    )
    quantum = np.ptp(values) * min(np.diff(levels), default=0.0)
    abrupt = max(ABRUPT_QUANTA * quantum, ABRUPT_SHARE * np.quantile(changes[data.valid], USUAL))
    for extreme, beside in ((values.min(), counts[1:PILE]), (values.max(), counts[-PILE:-1])):
        ends_there = data.valid & (values[1:] == extreme)
        if max(PILE - 1, beside.sum()) < ends_there.sum() < data.valid.sum() / 2:
            clipped |= (values == extreme) & (maximum_filter1d(changes, 2)[ends_there].max() > abrupt)
    return clipped


def _without_input_spikes(data: Transitions, notes: list[str]) -> Transitions:
    """An input far outside its usual range is a pulse if some state then jumps, and otherwise a bad cell."""
    values, is_known = data.inputs.values.copy(), data.inputs.is_known.copy()
    speeds = np.abs(data.quotients) * data.valid[:, None]
    jumps = (speeds / (np.quantile(speeds[data.valid], USUAL, axis=0) + 1e-300)).max(axis=1)
    responses = maximum_filter1d(jumps, MAX_DELAY_STEPS + 1, origin=-(MAX_DELAY_STEPS // 2))
    for name, logged in zip(data.signals.inputs, values.T):
        excess = lone_excess(logged, is_known, SPIKE)
        is_spike = responses < np.sqrt(excess)
        if count := int((is_spike & data.inputs.is_known).sum()):
            worst = logged[np.argmax(excess * is_spike)]
            notes.append(f"Left out {count} steps at which {name} had a spike, such as {worst:g}, that moved nothing.")
            logged[is_spike], is_known = np.median(logged), is_known & ~is_spike
    return replace(data, inputs=replace(data.inputs, values=values, is_known=is_known))


def lone_excess(values: Array, is_known: Array, least: float) -> Array:
    """By how many of its usual ranges each value lies outside them, if by over `least` and at once; else 0."""
    low, high = np.quantile(values[is_known], [1 - USUAL, USUAL], method="nearest")
    excess = np.maximum(low - values, values - high) / (high - low or abs(high) or np.inf)
    lone = np.zeros(len(values))
    for start, stop in stretches(excess > least):
        if np.append(excess[start - 1 : start], excess[stop : stop + 1]).max(initial=0) < least / 2:
            lone[start:stop] = excess[start:stop]
    return lone
