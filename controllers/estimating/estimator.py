"""An extended Kalman filter on the model, which also learns the sensors' noise and a constant disturbance.

Its state is the model's, and an offset on each rate that is not a position's. The offsets make a steady
push or a wrong constant leave no steady error. Any tracked parameters follow, as shares of their first values.
"""

import math
from collections.abc import Mapping
from typing import Any

import casadi as ca
import numpy as np

from eqlctl.arrays import Array
from eqlctl.controllers.episode import Status
from eqlctl.controllers.estimating import confidence, tracking
from eqlctl.controllers.estimating.adaptation import FIXED, Adaptation
from eqlctl.controllers.monitoring import watch
from eqlctl.controllers.monitoring.watch import HUGE
from eqlctl.controllers.problem.quantities import Quantities
from eqlctl.controllers.problem.scales import QUICK, Scales
from eqlctl.controllers.symbolic.algebra import aligned, symmetric, wrapped
from eqlctl.controllers.symbolic.layout import Layout
from eqlctl.controllers.symbolic.linearisation import implicit_dynamics, midpoint_motion
from eqlctl.controllers.symbolic.memory import Memory
from eqlctl.data.signals import Sensors
from eqlctl.data.trial import MAX_DELAY_STEPS
from eqlctl.errors import EqlctlError, listing, require_known
from eqlctl.model.buffered import Buffered, dense_function
from eqlctl.model.model import Model
from eqlctl.model.stepping import STABLE

MODEL_ERROR = 0.012  # of a state's size, per radian of the fastest motion
POSITION_ERROR = 0.1  # of that, since a position only follows its rate
OFFSET_RADIANS = 6.0  # of the fastest motion: the time over which an offset is learned
NOISE_MEMORY = 100  # steps
LOUDEST_SAMPLE, FIRST_NOISE, LEAST_NOISE = 3.0, 0.003, 1e-5  # deviations, so that a push is no noise; then in sizes
ASSUMED_NOISE = 0.02  # of a size
RUNAWAY = 100  # sizes in one step
SLACK = 1e-3  # of a state's size: one that is held on its limit is not beyond it
ALARMS: tuple[Status, ...] = ("bad_observation", "mismatch", "outside_limits")


class Estimator:
    """Attributes:
    function: (memory, observation, last input, the parameters beside their first values, `Forecast.readings`) →
        (memory, belief, parameters).
    belief: a vector of `layout`. `state` is `delay` ahead, where the next input will begin to act, and `deviation` is
        its error. `offset` is the unmeasured disturbance of each rate, and `disturbances` the last plausible readings
        of the measured ones. It `is_blind` until a whole observation has come. `alarms` are flags for `ALARMS`.
    parameters: those of the adaptation's `names`. They outlast a reset.
    last_input: (inputs,) the caller writes each action here.

    It is given each disturbance's plausible range.
    """

    def __init__(
        self,
        model: Model,
        scales: Scales,
        sensors: Sensors,
        delay: float,
        adaptation: Adaptation = FIXED,
        disturbances: Mapping[str, Array] | None = None,
        quantities: Quantities | None = None,
    ) -> None:
        require_known(sensors.states, model.states, "state in observes")
        if not 0 <= delay <= MAX_DELAY_STEPS * model.dt:
            raise EqlctlError(f"delay must be from 0 to {MAX_DELAY_STEPS} steps, not {delay!r} s")
        builder = _Filter(model, scales, sensors, adaptation, disturbances or {}, quantities)
        self.function, self._memory, self.layout = builder.function(delay), builder.memory.layout, builder.layout
        self._signals, self.sensors, self._neutral = model.signals, sensors, scales.neutral
        self.buffered, self.last_input = Buffered(self.function), scales.neutral
        self.restart_from(adaptation.values_in(model))
        self.reset()

    def restart_from(self, parameters: Array) -> None:
        self.buffered.inputs[3][:] = parameters

    @property
    def parameters(self) -> Array:
        return self.buffered.inputs[3][0]

    @property
    def belief(self) -> Array:
        return self.buffered.outputs[1][0]

    @property
    def state(self) -> Array:
        return self.belief[self.layout.spans["state"]]

    @property
    def disturbances(self) -> Array:
        return self.belief[self.layout.spans["disturbances"]]

    def take_over(self, other: "Estimator") -> None:
        """Go on from the estimate of one on the same states. It may remember more or fewer inputs and parameters."""
        own, given = (
            {name: each._memory.view(each.buffered.inputs[0][0], name) for name in each._memory.shapes}
            for each in (self, other)
        )
        for name in own.keys() & given.keys():
            columns, rows = np.minimum(own[name].shape, given[name].shape)
            own[name][:columns, :rows] = given[name][:columns, :rows]
        own["sent"][len(given["sent"]) :] = given["sent"][-1]
        self.last_input = other.last_input

    def reset(self) -> None:
        self.buffered.inputs[0][:], self.last_input = 0, self._neutral

    def entries_of(self, observation: Any) -> Array:
        entries = self._signals.flatten(observation)
        if entries.size != len(self.sensors.observes):
            raise EqlctlError(f"the observation has {entries.size} entries, not {listing(self.sensors.observes)}")
        return entries

    def update(self, entries: Array, disturbances: Array | None = None) -> None:
        """Also sets `is_blind`, and `alarms`: status → whether it applies."""
        memory, observation, last_input, parameters, measured = self.buffered.inputs
        observation[0], last_input[0] = entries, self.last_input
        if measured.size:
            measured[:] = disturbances
        self.buffered.run()
        memory[:], belief, parameters[:1] = self.buffered.outputs
        self.is_blind, *alarms = belief[0, -1 - len(ALARMS) :].tolist()
        self.alarms: dict[Status, Any] = dict(zip(ALARMS, alarms))


class _Filter:
    def __init__(
        self,
        model: Model,
        scales: Scales,
        sensors: Sensors,
        adaptation: Adaptation,
        disturbances: Mapping[str, Array],
        quantities: Quantities | None,
    ) -> None:
        self.adaptation, self.values = adaptation, ca.SX.sym("parameters", len(adaptation.names), 2)
        self.model, self.scales, self.sensors, self.memory = model, scales, sensors, Memory()
        self.named = [*adaptation.names, *disturbances]
        self.count, self.dynamics = len(model.states), model.casadi_over(self.named)
        self.quantities, self.usual = quantities, ca.DM([model.parameters[name] for name in disturbances])
        self.plausible = np.reshape(list(disturbances.values()), (-1, 2)).T
        self.earlier = self.memory.recall("disturbances", len(disturbances)) + self.usual
        sizes = dict.fromkeys(("state", "offset", "deviation"), self.count)
        self.layout = Layout(**sizes, disturbances=len(disturbances), is_blind=1, alarms=len(ALARMS))
        # An offset on a hidden lag could not be told from one on what that drives.
        self.is_hidden = np.isin(model.states, model.hidden)
        self.pushed = [
            s for s in range(self.count) if not model.is_position[s] and (model.is_rate[s] or not self.is_hidden[s])
        ]
        self.read = [model.states.index(name) for name in sensors.states]
        self.is_read = np.isin(range(self.count), self.read)
        # A wrong force shows late in a state that no sensor reads, so the model is then never trusted more.
        self.doubt = confidence.doubt(self.memory) if self.is_read.all() else ca.SX(1)
        self.is_lone = np.isin(
            range(self.count), [own for own, (rate, _) in model.rates.items() if rate not in self.read]
        )
        self.first_tracked = self.count + len(self.pushed)
        self.size = self.first_tracked + len(adaptation.tracked)

    def function(self, delay: float) -> ca.Function:
        model, scales, memory, count = self.model, self.scales, self.memory, self.count
        whole = math.floor(delay / model.dt + 1e-9)
        part = max(0.0, delay / model.dt - whole)
        observation, last = ca.SX.sym("observation", len(self.sensors.observes)), ca.SX.sym("last", len(model.inputs))
        sent = memory.recall("sent", len(model.inputs), whole + 1) + scales.neutral
        past = ca.horzcat(last, sent)  # column k was sent k + 1 steps ago
        calls, predicted, covariance, explained = self._predicted((1 - part) * past[:, whole] + part * past[:, -1])

        readings, gaps, is_finite = self._gaps(observation, predicted)
        noise = self._noise(calls, gaps, is_finite)
        # A reversed motor misses by twice the model's own motion, and that is no fault of the sensor.
        allowance = watch.SURE * ca.sqrt(ca.diag(covariance)[self.read] + noise) + 2 * explained[self.read]
        usual = watch.Usual(
            *(each[self.read] for each in (scales.middle, scales.size, scales.is_sized, model.signals.is_angle))
        )
        is_used = is_finite * watch.believed(memory, calls, readings, gaps, allowance, usual)
        turn = scales.pace * model.dt
        if self.is_read.all():
            confidence.note_misses(memory, self.doubt, is_used * gaps * (calls > 0), noise, turn)
        is_faulty = watch.frozen(memory, readings)
        may_learn = ca.mmin(is_used) * (1 - is_faulty) * (calls > watch.FINDING_STEPS)
        if self.adaptation.tracked:
            may_learn *= tracking.is_telling(memory, calls, predicted[self.read], readings, noise, usual.size, turn)
        estimate, covariance, jitter = self._corrected(calls, predicted, covariance, gaps, noise, is_used, may_learn)
        estimate, values = ca.vertcat(model.casadi_unit(estimate[:count]), estimate[count:, 0]), self.values[:, 0]
        if self.adaptation.tracked:
            values = self.adaptation.moved(values, self.values[:, 1], estimate[self.first_tracked :])
            tracking.note_trend(memory, calls, estimate[self.first_tracked :])
            is_faulty = ca.logic_or(is_faulty, self.adaptation.has_lost_an_input(values, self.values[:, 1]))

        measured = ca.SX.sym("disturbances", self.usual.numel(), 2)
        is_read = (self.plausible[0] <= measured[:, 0]) * (measured[:, 0] <= self.plausible[1])
        present, coming = (ca.if_else(is_read, each, self.earlier) for each in ca.horzsplit(measured))
        offsets, is_bad = self._offsets(estimate), 1 - ca.mmin(ca.vertcat(is_used, is_read))
        is_driven = ~(model.is_rate | (model.is_position > 0)) & (scales.push > 0)
        if rows := [row for row, state in enumerate(self.read) if is_driven[state]]:
            states = [self.read[row] for row in rows]
            own = (estimate - predicted)[states], offsets[states], scales.push[states]
            is_stuck = watch.unresponsive(memory, readings[rows], *own, scales.pace, model.dt)
            is_faulty = ca.logic_or(is_faulty, is_stuck)
        judged = self._judged(calls)
        corrections = judged * (estimate - predicted)[:count]
        is_mismatch = watch.mismatch(memory, model, scales, corrections, (judged > 0) * jitter, explained, offsets)
        start = self._ahead(estimate, past[:, whole], coming, part) if part else estimate
        for age in reversed(range(whole)):
            start = self._ahead(start, past[:, age], coming, 1.0)
        start = ca.if_else(ca.sumsqr(start) < HUGE**2, start, estimate)
        is_blind = (calls == 0) * is_bad
        memory.keep(calls=calls + 1 - is_blind, estimate=estimate, covariance=covariance)
        memory.keep(sent=past[:, :-1] - scales.neutral, disturbances=present - self.usual)
        alarms = ca.vertcat(is_bad, ca.logic_or(is_mismatch, is_faulty), self._is_outside(estimate))
        belief = self.layout.join(
            state=start[:count],
            offset=offsets,
            deviation=self._deviations(covariance, noise),
            disturbances=present,
            is_blind=is_blind,
            alarms=alarms,
        )
        given = [memory.before, observation, last, self.values, measured]
        return dense_function("estimator", given, [memory.after, belief, values])

    def _deviations(self, covariance: ca.SX, noise: ca.SX) -> ca.SX:
        """Each state's error. An error in a rate moves its position until the feedback has caught up with it."""
        variances = ca.fmax(ca.diag(covariance)[: self.count], 0)
        variances[self.read] += confidence.blind_spot(noise)
        for position, (rate, gain) in self.model.rates.items():
            variances[position] += variances[rate] * (gain / self.scales.pace) ** 2
        return ca.sqrt(variances)

    def _judged(self, calls: ca.SX) -> ca.SX:
        """The weight of each state's correction as evidence against the model.

        A state that no sensor reads has to be found first. If it is a rate, a wrong force shows in its position too,
        and by more than the position's own motion accounts for.
        """
        weights = np.where(self.is_lone, watch.LONE_POSITION, 1.0) * ~self.is_hidden
        return weights * (calls > 0 if self.is_read.all() else ca.fmin(calls / watch.FINDING_STEPS, 1) ** 2)

    def _offsets(self, estimate: ca.SX) -> ca.SX:
        return ca.DM.eye(self.count)[:, self.pushed] @ estimate[self.count : self.first_tracked]

    def _ahead(self, estimate: ca.SX, inputs: ca.SX, disturbances: ca.SX, share: float) -> ca.SX:
        model, offsets, values = self.model, self._offsets(estimate), self.values[:, 0]
        for place, share_of_first in zip(self.adaptation.tracked, estimate[self.first_tracked :, 0].elements()):
            values[place] += share_of_first * self.values[place, 1]
        values = ca.vertcat(values, disturbances)
        own = model.stepping.substeps * bool(self.quantities and self.quantities.quick_within(model.dt).any())
        stepping = self.scales.stepping(model.dt, STABLE / 2, own) if model.stepping.rule == "rk4" else model.stepping
        state = model.casadi_step(
            lambda x: self.dynamics(x, inputs, values) + offsets, estimate[: self.count], share * model.dt, stepping
        )
        return ca.vertcat(state, estimate[self.count :])

    def _predicted(self, inputs: ca.SX) -> tuple[ca.SX, ...]:
        """The calls that the estimate rests on, its prediction and covariance, and the motion that forces explain."""
        model, scales, memory, count, pushed = self.model, self.scales, self.memory, self.count, self.pushed
        calls, estimate = memory.recall("calls"), memory.recall("estimate", self.size)
        turn = scales.pace * model.dt
        wander = MODEL_ERROR * scales.size[:count] * np.sqrt(turn) * np.where(model.is_position, POSITION_ERROR, 1.0)
        spread = np.concatenate([wander, wander[pushed] / model.dt * turn / OFFSET_RADIANS])
        predicted = self._ahead(estimate, inputs, self.earlier, 1.0)
        motion = self._motion(estimate, inputs, predicted)
        if self.adaptation.tracked:  # the last correction is in the parameters by now
            shares = estimate[self.first_tracked :]
            predicted, motion, estimate = ca.substitute([predicted, motion, estimate], [shares], [0 * shares])
        covariance = motion @ symmetric(memory.recall("covariance", self.size, self.size)) @ motion.T
        # Doubt about the parameters grows back toward that of a likely change, and no farther while nothing is learned.
        changes = ca.DM(self.adaptation.changes)
        kept = tracking.persistence(memory, turn * self.doubt**2) if self.adaptation.tracked else ca.SX(1)
        fading = ca.diag(ca.vertcat(ca.DM.ones(self.first_tracked), *[kept] * changes.size1()))
        # An offset's steady variance is that of as many steps' wander as it takes to learn.
        steps = np.append(np.zeros(count), np.full(len(pushed), OFFSET_RADIANS / turn))
        wandered = ca.DM(spread**2) * (self.doubt**2 + confidence.rise(memory, self.doubt) * ca.DM(steps))
        covariance = symmetric(fading @ covariance @ fading) + ca.diagcat(ca.diag(wandered), (1 - kept**2) * changes)
        values = ca.vertcat(self.values[:, 0], self.earlier)
        free, driven = (self.dynamics(estimate[:count], each, values) for each in (scales.neutral, inputs))
        explained = model.dt * (ca.fabs(free) + ca.fabs(driven - free))

        # The first call, and any after the model has run away, start from the readings alone.
        reach = RUNAWAY * np.concatenate([scales.size[:count], scales.size[pushed] * scales.pace])
        is_sound = (calls > 0) * (ca.sumsqr((predicted - estimate)[: self.first_tracked] / reach) < 1)
        is_sound *= ca.trace(covariance) + ca.sumsqr(explained) < HUGE**2
        usual = np.concatenate([scales.middle[:count], np.zeros(self.size - count)])
        unknown = ca.diag(np.concatenate([scales.size[:count], spread[count:]]) ** 2)
        unknown = ca.diagcat(unknown, tracking.FIRST_DOUBT**2 * changes)
        pairs = (calls, 0), (predicted, usual), (covariance, unknown), (explained, np.zeros(count))
        return tuple(ca.if_else(is_sound, *pair) for pair in pairs)

    def _motion(self, estimate: ca.SX, inputs: ca.SX, predicted: ca.SX) -> ca.SX:
        """∂predicted/∂estimate. For a smooth mechanism the midpoint rule spares the mass matrix's inverse."""
        model, count = self.model, self.count
        is_smooth = model.stepping.rule == "rk4" and model.dt * self.scales.stiffness <= QUICK and not model.bounds
        if not (model.mechanics and is_smooth) or self.adaptation.tracked:
            return ca.jacobian(predicted, estimate)
        travel, values = (predicted - estimate)[:count], ca.vertcat(self.values[:, 0], self.earlier)
        middle, rate = estimate[:count] + travel / 2, travel / model.dt - self._offsets(estimate)
        motion = midpoint_motion(model, implicit_dynamics(model, self.named), middle, rate, inputs, values, model.dt)
        by_state = motion.matrix[:, :count]
        by_offset = model.dt / 2 * (ca.SX.eye(count) + by_state)[:, self.pushed]
        return ca.vertcat(ca.horzcat(by_state, by_offset), ca.SX.eye(self.size)[count:, :])

    def _gaps(self, observation: ca.SX, predicted: ca.SX) -> tuple[ca.SX, ...]:
        """Each reading, its distance from the prediction, and whether it is finite."""
        rows, sensed = [], ca.SX.zeros(self.count)
        for state, entries in zip(self.read, self.sensors.entries.values()):
            if self.model.signals.is_rotation[state]:
                sensed[state] = ca.if_else(ca.fabs(entry := observation[entries["value"]]) < HUGE, entry, 0)
        sides = aligned(ca.horzcat(sensed, ca.SX.ones(self.count)), predicted, self.model.signals.rotation_columns)[
            :, 1
        ]
        for state, entries in zip(self.read, self.sensors.entries.values()):
            values = {kind: observation[index] for kind, index in entries.items()}
            is_finite = ca.sumsqr(ca.vertcat(*values.values())) < HUGE**2
            reading = sides[state] * values["value"] if "value" in values else ca.atan2(values["sin"], values["cos"])
            gap = ca.if_else(is_finite, reading - predicted[state], 0)
            gap = wrapped(gap) if self.model.signals.is_angle[state] else gap
            rows.append((ca.if_else(is_finite, reading, predicted[state]), gap, is_finite))
        return tuple(ca.vertcat(*column) for column in zip(*rows))

    def _noise(self, calls: ca.SX, gaps: ca.SX, is_finite: ca.SX) -> ca.SX:
        """Each sensor's variance. White noise survives a difference of gaps, and a model's bias does not."""
        size = self.scales.size[self.read]
        noise, before = (self.memory.recall(name, len(size)) for name in ("noise", "gaps"))
        # A rate that is found from its position's readings must not take their noise for motion before that is known.
        assumed = (ASSUMED_NOISE * size) ** 2 * self.is_lone[self.read] * ca.fmax(0, 1 - calls / watch.LEARNING_STEPS)
        sample = ca.fmin((gaps - before) ** 2 / 2, LOUDEST_SAMPLE**2 * (noise + assumed) + (FIRST_NOISE * size) ** 2)
        noise += is_finite * (calls > 2) / ca.fmin(ca.fmax(calls - 2, 1), NOISE_MEMORY) * (sample - noise)
        self.memory.keep(noise=noise, gaps=gaps)
        return noise + assumed + (LEAST_NOISE * size) ** 2

    def _corrected(
        self,
        calls: ca.SX,
        predicted: ca.SX,
        covariance: ca.SX,
        gaps: ca.SX,
        noise: ca.SX,
        is_used: ca.SX,
        may_learn: ca.SX,
    ) -> tuple[ca.SX, ...]:
        """The estimate, its covariance, and the variance that noise gives to its correction."""
        estimate, jitter = predicted, ca.SX.zeros(self.count)
        for row, state in enumerate(self.read):
            gap = predicted[state] + gaps[row] - estimate[state]
            # A jump moves this state alone. Once noise is ruled out, it frees a rate that nothing reads.
            jump = is_used[row] * (gap**2 > watch.SURE**2 * (covariance[state, state] + noise[row])) * gap**2
            covariance[state, state] += jump
            rate, ratio = self.model.rates.get(state, (state, 1.0))
            if rate not in self.read:
                covariance[rate, rate] += (calls > NOISE_MEMORY / 2) * jump / (ratio * self.model.dt) ** 2
            gain = is_used[row] * covariance[:, state] / (covariance[state, state] + noise[row])
            # While they may not learn, the parameters keep their values and their own covariance.
            shrinking, tracked = symmetric(gain @ covariance[state, :]), slice(self.first_tracked, self.size)
            if self.adaptation.tracked:
                gain[tracked] *= may_learn * (jump == 0)
                shrinking[tracked, tracked] *= may_learn * (jump == 0)
            estimate, covariance = estimate + gain * gap, covariance - shrinking
            jitter += gain[: self.count] ** 2 * noise[row]
        return estimate, covariance, jitter

    def _is_outside(self, estimate: ca.SX) -> ca.SX:
        if self.quantities is None:
            return ca.SX(0)
        return ca.mmax(ca.vertcat(0, self.quantities.excess_at(self.quantities.lifted(estimate[: self.count])))) > SLACK
