"""Sensors that stand still where the model says that they should have moved.

The filter takes a still reading for a load, and the controller would wind up against it. So a shadow of the state
follows the model alone from where each reading last moved. Its motion since then is the unseen motion. A joint that
sticks looks like a dead sensor until it is pushed hard enough, so there are three stages:

1. The controller is nudged to push harder as the unseen motion grows. A live sensor then moves.
2. Once that motion is large or nears a limit, the shadow is steered in place of the estimate. This brakes the machine
   if it moves, and pushes the other way if it sticks.
3. If the reading is still the same when the shadow has come to rest, the sensor is lost.
"""

from typing import NamedTuple

import casadi as ca
import numpy as np

from eqlctl.controllers.estimating.filter import Filter
from eqlctl.controllers.monitoring.authority import sides_of
from eqlctl.controllers.problem.scales import HUGE, SURE
from eqlctl.controllers.symbolic.algebra import clamp

LEAST_REPEATS = 3  # a logger that is out of step with its sensor repeats fewer
UNNOTICED, COUNTS = 0.03, 2.0  # of a state's size, and steps of its sensor: less unseen motion is no evidence
NUDGE = 2.0  # times the unseen motion, by which the controller is told that it lags
FARTHEST, ROOM = 0.35, 0.5  # of the size, and of the way to a limit: the unseen motion that ends the first stage
HIDDEN = 3 * SURE  # deviations more: a joint that sticks makes a small share of that motion, which noise would hide
LOOK_AHEAD = 0.5  # radians of the fastest motion: about half of what braking takes
STRONG = 0.5  # of an input's half-range: a change that breaks any sticking
SHORTEST, LONGEST, LEAST_STEPS = 2.0, 8.0, 10  # radians, and steps, of the second stage
JITTER_COUNTS, OFF_AIM = 1.5, 2.0  # steps of a sensor within which it only flickers; deviations that are a miss
CREEP = 3.0  # deviations by which von Neumann's ratio must differ from that of white noise
AT_REST = 0.05  # sizes in a radian
NOISY, REVERSAL_MEMORY = 0.45, 30  # share of that many steps at which a reading turns back; white noise gives 2/3
NOISY_REPEATS = 8  # such a sensor repeats one reading in four at most, so this many in a row are no chance


class Finding(NamedTuple):
    """Attributes:
    steered: the filter's state as the controller should take it.
    trusted: the same as it was when each sensor last moved.
    is_braking: whether the shadow is steered.
    is_suspect: whether any unseen motion is evidence. is_faulty: whether a sensor is no longer relied on.
    is_lost: whether one that the controller needs is dead.
    """

    steered: ca.SX
    trusted: ca.SX
    is_braking: ca.SX
    is_suspect: ca.SX
    is_faulty: ca.SX
    is_lost: ca.SX


class Silence:
    """Attributes:
    is_ignored: (sensors,) the repeated readings of those that the controller can do without.
    is_jammed: (sensors,) those that were noisy and now repeat themselves, which chance does not explain.

    It is given a mask of the readings that are believed, and one of the states that the task weighs.
    """

    def __init__(
        self, kalman: Filter, calls: ca.SX, readings: ca.SX, is_finite: ca.SX, is_believed: ca.SX, is_weighed: ca.SX
    ) -> None:
        self._kalman = kalman
        memory = kalman.memory
        before, last_change, reversals, repeats, absences, resolution = (
            memory.recall(name, len(kalman.read))
            for name in ("readings", "change", "reversals", "repeats", "absences", "resolution")
        )
        self._change = change = is_finite * (readings - before) * (calls > 0)
        self._is_new = is_believed * ca.logic_or(change != 0, calls == 0)
        self._repeats = is_believed * (1 - self._is_new) * (repeats + 1)
        # Until a whole observation has come, nothing has been sent that needs a sensor.
        has_begun = ca.logic_or(memory.recall("has_begun"), calls > 0)
        self._is_believed = is_believed
        self._is_first = is_believed * (calls == 0)
        self._absences = has_begun * (1 - is_believed) * (absences + 1)
        # It may double at each change, as that of a slow sensor does with the speed. One jump does not set it.
        coarsest = ca.if_else(resolution > 0, 2 * resolution, UNNOTICED * kalman.scales.size[kalman.read])
        self._resolution = ca.if_else(change != 0, ca.fmin(ca.fabs(change), coarsest), resolution)
        faded = (1 - 1 / REVERSAL_MEMORY) ** (1 + repeats) * reversals
        reversals = ca.if_else(self._is_new, faded + (change * last_change < 0) / REVERSAL_MEMORY, reversals)
        memory.keep(readings=ca.if_else(is_finite, readings, before), change=change, reversals=reversals)
        memory.keep(repeats=self._repeats, absences=self._absences, resolution=self._resolution, has_begun=has_begun)
        self._is_needed = self._needed(is_weighed)
        self.is_jammed = (self._repeats >= NOISY_REPEATS) * (reversals > NOISY)
        self.is_ignored = (self._repeats >= LEAST_REPEATS) * (1 - self._is_needed)

    def _needed(self, is_weighed: ca.SX) -> ca.SX:
        """A rate can be found from its position. Any other state is needed if it is weighed, limited or felt."""
        kalman = self._kalman
        x, u, values = kalman.dynamics.sx_in()
        slopes = np.array(ca.DM(ca.jacobian_sparsity(kalman.dynamics(x, u, values), x), 1), dtype=bool)
        is_felt = (slopes & ~np.eye(kalman.count, dtype=bool)).any(axis=0)
        is_limited = np.array(ca.which_depends(kalman.quantities.excess_at(x), x, 1, False), dtype=bool)
        is_found = np.isin(range(kalman.count), [rate for own, rate in self._pairs if own in kalman.read])
        return (ca.logic_or(is_weighed, ca.DM(1.0 * (is_felt | is_limited))) * ca.DM(1.0 * ~is_found))[kalman.read]

    @property
    def _pairs(self) -> list[tuple[int, int]]:
        """(position, rate), with each entry of a rotation as a position of each of its spins."""
        model = self._kalman.model
        turned = model.signals.rotation_columns.ravel().tolist()
        spins = [(entry, spin) for entry in turned for spin in model.spins]
        return [(position, rate) for position, (rate, _) in sorted(model.rates.items())] + spins

    def _stillness(self, sensed: ca.SX, noise: ca.SX, misses: ca.SX) -> tuple[ca.SX, ca.SX, ca.SX]:
        """A mask of the readings that have not moved; the band within which each only jitters; and its motion there.

        A live sensor on a machine that is held at its aim jitters too. So jitter counts as standing still only while
        the controller is trying to move that state, or once there is evidence against the sensor.
        """
        memory = self._kalman.memory
        count = len(self._kalman.read)
        band = ca.fmax(SURE * ca.sqrt(noise), JITTER_COUNTS * self._resolution)
        anchor = memory.recall("anchor", count)
        is_watched = ca.logic_or(ca.fabs(misses) > OFF_AIM * ca.sqrt(noise), memory.recall("is_doubted", count))
        shift = self._is_believed * (sensed - anchor)
        # Motion within the band shows over time: the readings scatter by more than the steps between them account for.
        sums = memory.recall("sums", count, 4)
        sums += ca.horzcat(self._is_believed, shift, shift**2, self._change**2 + self._resolution**2 / 2)
        steps, total, squares, jitter = ca.horzsplit(sums)
        creeps = squares - total**2 / (steps + 1) > jitter / 2 * ca.exp(CREEP / ca.sqrt(steps + 1))
        is_moving = (ca.fabs(shift) > band) + creeps + (1 - is_watched * self._is_needed) > 0
        is_silent = 1 - ca.logic_or(self._is_new * is_moving, self._is_first)
        memory.keep(anchor=ca.if_else(is_silent, anchor, sensed), sums=ca.diag(is_silent) @ sums)
        return is_silent, band, is_silent * clamp(sensed - anchor, -band, band)

    def judge(self, estimate: ca.SX, sensed: ca.SX, noise: ca.SX, acting: ca.SX, misses: ca.SX) -> Finding:
        """Args:
        sensed: each reading, in the estimate's turn. noise: its variance.
        acting: the inputs of the last step. misses: (states,) how far each that is weighed is from its aim.
        """
        kalman = self._kalman
        memory, scales, read, count = kalman.memory, kalman.scales, kalman.read, kalman.count
        turn = scales.pace * kalman.model.dt
        size = scales.size[read]
        is_silent, band, seen = self._stillness(sensed, noise, misses[read])
        shadow, trusted, travel = self._shadow(estimate, sensed, acting, is_silent)
        modelled = is_silent * (memory.recall("modelled", len(read)) + travel[read])
        stills = is_silent * self._is_believed * (memory.recall("stills", len(read)) + 1)
        unseen = modelled - seen
        floor = UNNOTICED * size + ca.fmax(COUNTS * self._resolution, band)
        is_still = (stills >= LEAST_REPEATS) * self._is_needed
        is_evident = is_still * (ca.fabs(unseen) > floor)
        coming = is_still * (ca.fabs(unseen) > floor / 2) * (unseen + LOOK_AHEAD / turn * travel[read])

        is_tried = self._has_been_pushed(acting, is_silent)
        is_far = is_evident * is_tried * (ca.fabs(coming) > FARTHEST * size + HIDDEN * ca.sqrt(noise))
        is_near_limit = is_evident * self._nears_limit(estimate[:count], coming)
        is_absent = self._absences >= max(LEAST_STEPS, SHORTEST / turn)
        # The filter goes on without a sensor that it ignores, and shows what that should read.
        is_wrong = self.is_ignored * (ca.fabs(sensed - estimate[read]) > floor + SURE * ca.sqrt(noise))
        is_dead = is_far + is_near_limit + is_absent + self.is_jammed + is_wrong > 0
        dead_steps = memory.recall("dead_steps", len(read))
        dead_steps = is_silent * ca.logic_or(is_dead, dead_steps) * (dead_steps + 1)
        memory.keep(modelled=modelled, stills=stills, dead_steps=dead_steps, is_doubted=is_evident + dead_steps > 0)

        waited = ca.mmax(self._is_needed * dead_steps)
        # The other joints must be at rest too, or they would coast on after the stop.
        is_placed = ca.SX(ca.DM(kalman.model.is_position))
        is_placed[read] = ca.logic_or(is_placed[read], self._is_needed * is_silent)
        is_at_rest = ca.norm_inf(is_placed * travel / scales.size[:count]) < AT_REST * turn
        is_lost = waited >= ca.fmax(LEAST_STEPS, ca.if_else(is_at_rest, SHORTEST, LONGEST) / turn)
        nudged = ca.SX(estimate)
        nudged[read] -= NUDGE * ca.sign(coming) * ca.fmin(ca.fmax(ca.fabs(coming) - floor / 2, 0), FARTHEST * size)
        steered = ca.if_else(waited > 0, shadow, nudged)
        return Finding(steered, trusted, waited > 0, ca.mmax(is_evident), ca.mmax(dead_steps) > 0, is_lost)

    def _has_been_pushed(self, acting: ca.SX, is_silent: ca.SX) -> ca.SX:
        """Whether, since each reading last moved, an input has changed strongly or could do no more."""
        kalman = self._kalman
        memory = kalman.memory
        spans = kalman.scales.half_ranges.copy()
        for column, position in kalman.model.signals.set_points.items():
            spans[column] = min(spans[column], kalman.scales.size[position])
        first = memory.recall("first_inputs", acting.numel(), len(kalman.read))
        first += (ca.repmat(acting, 1, len(kalman.read)) - first) @ ca.diag(1 - is_silent)
        changes = ca.vertcat(*(ca.norm_inf((acting - each) / spans) for each in ca.horzsplit(first)))
        is_pushed = ca.logic_or(changes > STRONG, ca.norm_inf(sides_of(kalman, acting)))
        was_pushed = is_silent * ca.logic_or(memory.recall("was_pushed", len(kalman.read)), is_pushed)
        memory.keep(first_inputs=first, was_pushed=was_pushed)
        return was_pushed

    def _shadow(self, estimate: ca.SX, sensed: ca.SX, acting: ca.SX, is_silent: ca.SX) -> tuple[ca.SX, ca.SX, ca.SX]:
        """The shadow of the filter's state; where each entry of it began; and (states,) its motion in this step."""
        kalman = self._kalman
        count = kalman.count
        # A state with no sensor is left to the model when any sensor is silent, but a rate only with its position.
        is_adrift = ca.repmat(ca.mmax(is_silent * self._is_needed), count)
        is_adrift[kalman.read] = is_silent
        anchor = ca.SX(estimate)
        for rate in dict.fromkeys(rate for _, rate in self._pairs):
            is_unseen = ca.mmin(is_adrift[[position for position, own in self._pairs if own == rate]])
            if rate in kalman.read:
                # A still position drags the estimate of its rate, so that sensor's own reading is taken.
                place = kalman.read.index(rate)
                anchor[rate] = ca.if_else(is_unseen * self._is_new[place], sensed[place], estimate[rate])
                is_unseen *= is_silent[place]
            is_adrift[rate] = is_unseen
        is_adrift = ca.vertcat(is_adrift, is_adrift[kalman.pushed], ca.SX(kalman.size - kalman.first_tracked, 1))

        before = kalman.memory.recall("shadow", kalman.size)
        moved = kalman.ahead(before, acting, kalman.earlier, 1.0)
        is_sound = ca.sumsqr(moved) < HUGE**2
        shadow = ca.if_else(is_adrift * is_sound, moved, anchor)
        trusted = ca.if_else(is_adrift, kalman.memory.recall("shadow_start", kalman.size), estimate)
        kalman.memory.keep(shadow=shadow, shadow_start=trusted)
        return shadow, trusted, ca.if_else(is_sound, (moved - before)[:count], 0)

    def _nears_limit(self, state: ca.SX, coming: ca.SX) -> ca.SX:
        """Whether this further motion of the sensors' states uses up much of the way to any limit."""
        quantities = self._kalman.quantities
        moved = ca.SX(state)
        moved[self._kalman.read] += coming
        before, after = (quantities.excess_at(quantities.lifted(each)) for each in (state, moved))
        return ca.mmax(ca.vertcat(0, after - before > ROOM * ca.fabs(before)))
