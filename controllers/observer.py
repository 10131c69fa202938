"""From one step's readings to what the controller believes: the filter, with the fault monitors beside it."""

import math
from collections.abc import Mapping
from typing import Any

import casadi as ca
import numpy as np

from eqlctl.arrays import Array
from eqlctl.controllers.estimating import confidence, tracking
from eqlctl.controllers.estimating.adaptation import Adaptation
from eqlctl.controllers.estimating.filter import Filter
from eqlctl.controllers.monitoring import agreement, authority, screening
from eqlctl.controllers.monitoring.silence import Silence
from eqlctl.controllers.problem.quantities import Quantities
from eqlctl.controllers.problem.scales import HUGE, SURE, Scales
from eqlctl.controllers.symbolic.algebra import aligned, wrapped
from eqlctl.controllers.symbolic.layout import Layout
from eqlctl.controllers.symbolic.memory import Memory
from eqlctl.data.signals import Sensors
from eqlctl.data.trial import MAX_DELAY_STEPS
from eqlctl.errors import EqlctlError, listing, require_known
from eqlctl.model.buffered import dense_function
from eqlctl.model.model import Model

SLACK = 1e-3  # of a state's size: one that is held on its limit is not beyond it
TRUSTED_RADIANS = 3.0  # of the fastest motion: an offset is trusted once that long has passed with no alarm


class Observer:
    """Attributes:
    function: (memory, observation, last input, the parameters beside their first values, `Forecast.readings`, a mask
        of the states that the task weighs, the steady state that it aims at) → (memory, belief, parameters).
        The memory starts as zeros.
    memory: its layout.
    layout: that of a belief. `state` is `delay` ahead, where the next input will begin to act, and `deviation` is its
        error. `offset` is the unmeasured disturbance of each rate, and `trusted_offset` one from before any fault.
        `disturbances` are the last plausible readings of the measured ones. `neutral` has each set-point at its last
        trusted position. It `is_blind` until a whole observation has come. The other flags are the monitors'.

    It is given each disturbance's plausible range.
    """

    def __init__(
        self,
        model: Model,
        scales: Scales,
        quantities: Quantities,
        sensors: Sensors,
        delay: float,
        adaptation: Adaptation,
        disturbances: Mapping[str, Array],
    ) -> None:
        require_known(sensors.states, model.states, "state in observes")
        if not 0 <= delay <= MAX_DELAY_STEPS * model.dt:
            raise EqlctlError(f"delay must be from 0 to {MAX_DELAY_STEPS} steps, not {delay!r} s")
        self.sensors = sensors
        self._signals = model.signals
        self.layout = Layout(
            **dict.fromkeys(("state", "offset", "deviation", "trusted_offset"), len(model.states)),
            **dict.fromkeys(("last_input", "neutral"), len(model.inputs)),
            disturbances=len(disturbances),
            **dict.fromkeys(("is_blind", "is_bad", "is_mismatch", "is_outside", "is_braking", "is_lost"), 1),
        )
        kalman = Filter(model, scales, quantities, sensors, adaptation, list(disturbances), Memory())
        self.function = self._function(kalman, delay, np.reshape(list(disturbances.values()), (-1, 2)).T)
        self.memory = kalman.memory.layout

    def entries_of(self, observation: Any) -> Array:
        entries = self._signals.flatten(observation)
        if entries.size != len(self.sensors.observes):
            raise EqlctlError(f"the observation has {entries.size} entries, not {listing(self.sensors.observes)}")
        return entries

    def carried_over(self, other: "Observer", memory: Array) -> Array:
        """The memory of one on the same states, for this one. It may remember more or fewer inputs and parameters."""
        found = np.zeros(self.memory.size)
        for name in self.memory.shapes.keys() & other.memory.shapes.keys():
            own, given = self.memory.view(found, name), other.memory.view(memory, name)
            columns, rows = np.minimum(own.shape, given.shape)
            own[:columns, :rows] = given[:columns, :rows]
        sent = other.memory.view(memory, "sent")
        self.memory.view(found, "sent")[len(sent) :] = sent[-1]
        return found

    def _function(self, kalman: Filter, delay: float, plausible: Array) -> ca.Function:
        model, scales, memory, count = kalman.model, kalman.scales, kalman.memory, kalman.count
        observation = ca.SX.sym("observation", len(self.sensors.observes))
        last = ca.SX.sym("last", len(model.inputs))
        measured = ca.SX.sym("disturbances", plausible.shape[1], 2)
        is_weighed = ca.SX.sym("is_weighed", count)
        aimed = ca.SX.sym("aimed", count)
        whole = math.floor(delay / model.dt + 1e-9)
        part = max(0.0, delay / model.dt - whole)
        past = ca.horzcat(last, memory.recall("sent", len(model.inputs), whole + 1) + scales.neutral)  # latest first
        acting = (1 - part) * past[:, whole] + part * past[:, -1]

        prediction = kalman.predict(acting)
        calls = prediction.calls
        readings, gaps, is_finite = kalman.gaps(observation, prediction.mean)
        noise = kalman.noise(calls, gaps, is_finite)
        # A reversed motor misses by twice the model's own motion, and that is no fault of the sensor.
        allowance = SURE * ca.sqrt(ca.diag(prediction.covariance)[kalman.read] + noise)
        allowance += 2 * model.dt * prediction.forces[kalman.read]
        usual = screening.Usual(
            *(each[kalman.read] for each in (scales.middle, scales.size, scales.is_sized, model.signals.is_angle))
        )
        is_believed = is_finite * screening.believed(memory, calls, readings, gaps, allowance, usual)
        silence = Silence(kalman, calls, readings, is_finite, is_believed, is_weighed)
        is_used = is_believed * (1 - silence.is_ignored)

        turn = scales.pace * model.dt
        if kalman.is_read.all():
            confidence.note_misses(memory, kalman.doubt, is_used * gaps * (calls > 0), noise, turn)
        may_learn = ca.mmin(is_used * (1 - silence.is_jammed)) * (calls > agreement.FINDING_STEPS)
        if kalman.adaptation.tracked:
            expected = prediction.mean[kalman.read]
            may_learn *= tracking.is_telling(memory, calls, expected, readings, noise, usual.size, turn)
        correction = kalman.correct(prediction, gaps, noise, is_used, may_learn)
        estimate = correction.estimate
        values, has_lost_an_input = _parameters(kalman, calls, estimate)

        misses = is_weighed * _misses(kalman, estimate[:count], aimed)
        loudest = noise * agreement.underrating(calls) ** 2
        sensing = silence.judge(estimate, prediction.mean[kalman.read] + gaps, loudest, acting, misses)
        driving = authority.judge(kalman, prediction, correction, acting, misses)
        is_suspect = ca.logic_or(sensing.is_suspect, driving.is_suspect)
        is_off = agreement.mismatch(kalman, prediction, correction, sensing.is_faulty, is_suspect)
        is_mismatch = ca.logic_or(is_off, has_lost_an_input)
        # While a sensor is in doubt, the inputs seem to do nothing. The machine must first be braked without it.
        is_lost = ca.logic_or(sensing.is_lost, driving.is_lost * (1 - sensing.is_suspect))

        is_read = (plausible[0] <= measured[:, 0]) * (measured[:, 0] <= plausible[1])
        present, coming = (ca.if_else(is_read, each, kalman.earlier) for each in ca.horzsplit(measured))
        is_bad = 1 - ca.mmin(ca.vertcat(is_believed, is_read))
        is_blind = (calls == 0) * is_bad
        # A set-point has to be something before its state has been read. The aim at least is within the limits.
        unread = ca.if_else(ca.fabs(aimed) < HUGE, aimed, scales.middle[:count])
        has_read = ca.logic_or(memory.recall("has_read"), 1 - is_blind)
        memory.keep(has_read=has_read)
        neutral = kalman.neutral_at(ca.if_else(has_read, sensing.trusted[:count], unread))
        for column in model.signals.set_points:  # before the first call, each was where its state is
            past[column, :] = ca.if_else(calls == 0, neutral[column], past[column, :])
        start = kalman.ahead(sensing.steered, past[:, whole], coming, part) if part else sensing.steered
        for age in reversed(range(whole)):
            start = kalman.ahead(start, past[:, age], coming, 1.0)
        start = ca.if_else(ca.sumsqr(start) < HUGE**2, start, estimate)
        memory.keep(calls=calls + 1 - is_blind, sent=past[:, :-1] - scales.neutral, disturbances=present - kalman.usual)

        excess = kalman.quantities.excess_at(kalman.quantities.lifted(estimate[:count]))
        belief = self.layout.join(
            state=model.casadi_unit(start[:count]),
            offset=kalman.offsets(sensing.steered),
            deviation=kalman.deviations(correction.covariance, noise),
            trusted_offset=_before_any_alarm(memory, kalman.offsets(sensing.trusted), is_mismatch, turn),
            last_input=past[:, 0],
            neutral=neutral,
            disturbances=present,
            is_blind=is_blind,
            is_bad=is_bad,
            is_mismatch=is_mismatch,
            is_outside=ca.mmax(ca.vertcat(0, excess)) > SLACK,
            is_braking=sensing.is_braking,
            is_lost=is_lost,
        )
        given = [memory.before, observation, last, kalman.values, measured, is_weighed, aimed]
        return dense_function("observer", given, [memory.after, belief, values])


def _misses(kalman: Filter, state: ca.SX, aimed: ca.SX) -> ca.SX:
    """(states,) the short way round. An aim that is not finite is none."""
    signals = kalman.model.signals
    gaps = aligned(state, aimed, signals.rotation_columns) - aimed
    gaps = ca.if_else(ca.DM(1.0 * signals.is_angle), wrapped(gaps), gaps)
    return ca.if_else(ca.fabs(gaps) < HUGE, gaps, 0)


def _parameters(kalman: Filter, calls: ca.SX, estimate: ca.SX) -> tuple[ca.SX, ca.SX]:
    """With this step's correction in the tracked ones; and whether they leave an input with hardly any effect."""
    adaptation = kalman.adaptation
    values, first = kalman.values[:, 0], kalman.values[:, 1]
    if not adaptation.tracked:
        return values, ca.SX(0)
    corrections = estimate[kalman.first_tracked :]
    tracking.note_trend(kalman.memory, calls, corrections)
    values = adaptation.moved(values, first, corrections)
    return values, adaptation.has_lost_an_input(values, first)


def _before_any_alarm(memory: Memory, values: ca.SX, is_alarmed: ca.SX, turn: float) -> ca.SX:
    """The values as they were some time ago. A fault is at work before it shows, so an alarm drops the newer ones."""
    older, newer = (memory.recall(name, values.numel()) for name in ("older_values", "newer_values"))
    age = (1 - is_alarmed) * (memory.recall("newer_age") + 1)
    is_due = age * turn >= TRUSTED_RADIANS
    older = ca.if_else(is_due, newer, older)
    newer = ca.if_else(is_alarmed, older, ca.if_else(is_due, values, newer))
    memory.keep(older_values=older, newer_values=newer, newer_age=(1 - is_due) * age)
    return older
