"""An extended Kalman filter on the model, which also learns the sensors' noise and a constant disturbance.

Its state is the model's, and an offset on each rate that is not a position's. The offsets make a steady
push or a wrong constant leave no steady error. Any tracked parameters follow, as shares of their first values.
"""

from collections.abc import Sequence
from typing import NamedTuple

import casadi as ca
import numpy as np

from eqlctl.controllers.estimating import confidence, tracking
from eqlctl.controllers.estimating.adaptation import Adaptation
from eqlctl.controllers.problem.quantities import Quantities
from eqlctl.controllers.problem.scales import HUGE, QUICK, SURE, Scales
from eqlctl.controllers.symbolic.algebra import aligned, symmetric, wrapped
from eqlctl.controllers.symbolic.linearisation import implicit_dynamics, midpoint_motion
from eqlctl.controllers.symbolic.memory import Memory
from eqlctl.data.signals import Sensors
from eqlctl.model.model import Model
from eqlctl.model.stepping import STABLE

MODEL_ERROR = 0.012  # of a state's size, per radian of the fastest motion
POSITION_ERROR = 0.1  # of that, since a position only follows its rate
OFFSET_RADIANS = 6.0  # of the fastest motion: the time over which an offset is learned
NOISE_MEMORY = 100  # steps
LOUDEST_SAMPLE, FIRST_NOISE, LEAST_NOISE = 3.0, 0.003, 1e-5  # deviations, so that a push is no noise; then in sizes
ASSUMED_NOISE = 0.02  # of a size
RUNAWAY = 100  # sizes in one step
LEARNING_STEPS = 10  # in which the sensors' noise is measured


class Prediction(NamedTuple):
    """Attributes:
    calls: the steps that the estimate rests on.
    mean, covariance: of the filter's state. motion: the mean's slopes in the last estimate.
    free, driven: (states,) the model's rates under the neutral input, and under the one that acted.
    """

    calls: ca.SX
    mean: ca.SX
    covariance: ca.SX
    motion: ca.SX
    free: ca.SX
    driven: ca.SX

    @property
    def forces(self) -> ca.SX:
        """(states,) how fast the model's forces change each, before they cancel."""
        return ca.fabs(self.free) + ca.fabs(self.driven - self.free)


class Correction(NamedTuple):
    """Attributes:
    estimate, covariance: of the filter's state. gains: a column for each sensor, applied one after another.
    jitter: (states,) the variance that the sensors' noise gives to each correction.
    """

    estimate: ca.SX
    covariance: ca.SX
    gains: ca.SX
    jitter: ca.SX


class Filter:
    """The equations of one step, on symbols. What it carries to the next step goes into `memory`.

    Attributes:
        values: (parameters, 2) symbols for the adaptation's parameters, beside their first values.
        earlier: the disturbances that were measured at the last step.
        read: the state of each sensor. is_lone: (states,) the positions whose rates no sensor reads.
    """

    def __init__(
        self,
        model: Model,
        scales: Scales,
        quantities: Quantities,
        sensors: Sensors,
        adaptation: Adaptation,
        disturbances: Sequence[str],
        memory: Memory,
    ) -> None:
        self.model = model
        self.scales = scales
        self.quantities = quantities
        self.sensors = sensors
        self.adaptation = adaptation
        self.memory = memory
        self.values = ca.SX.sym("parameters", len(adaptation.names), 2)
        self.named = [*adaptation.names, *disturbances]
        self.count = len(model.states)
        self.dynamics = model.casadi_over(self.named)
        self.usual = ca.DM([model.parameters[name] for name in disturbances])
        self.earlier = memory.recall("disturbances", len(disturbances)) + self.usual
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

    def neutral_at(self, state: ca.SX) -> ca.SX:
        """(inputs,) the neutral ones. That of a set-point is where its state is."""
        neutral = ca.SX(self.scales.neutral)
        for column, position in self.model.signals.set_points.items():
            neutral[column] = state[position]
        return neutral

    def rates(self, state: ca.SX, inputs: ca.SX) -> ca.SX:
        """The model's own, with no offset."""
        return self.dynamics(state, inputs, ca.vertcat(self.values[:, 0], self.earlier))

    def deviations(self, covariance: ca.SX, noise: ca.SX) -> ca.SX:
        """Each state's error. An error in a rate moves its position until the feedback has caught up with it."""
        variances = ca.fmax(ca.diag(covariance)[: self.count], 0)
        variances[self.read] += confidence.blind_spot(noise)
        for position, (rate, gain) in self.model.rates.items():
            variances[position] += variances[rate] * (gain / self.scales.pace) ** 2
        return ca.sqrt(variances)

    def offsets(self, estimate: ca.SX) -> ca.SX:
        """(states,) that of each rate."""
        return ca.DM.eye(self.count)[:, self.pushed] @ estimate[self.count : self.first_tracked]

    def ahead(self, estimate: ca.SX, inputs: ca.SX, disturbances: ca.SX, share: float) -> ca.SX:
        """The filter's state after that share of a step."""
        model, offsets, values = self.model, self.offsets(estimate), self.values[:, 0]
        for place, share_of_first in zip(self.adaptation.tracked, estimate[self.first_tracked :, 0].elements()):
            values[place] += share_of_first * self.values[place, 1]
        values = ca.vertcat(values, disturbances)
        own = model.stepping.substeps * bool(self.quantities.quick_within(model.dt).any())
        stepping = self.scales.stepping(model.dt, STABLE / 2, own) if model.stepping.rule == "rk4" else model.stepping
        state = model.casadi_step(
            lambda x: self.dynamics(x, inputs, values) + offsets, estimate[: self.count], share * model.dt, stepping
        )
        return ca.vertcat(state, estimate[self.count :])

    def predict(self, inputs: ca.SX) -> Prediction:
        """One step on from the last estimate, under the inputs that acted."""
        model, scales, memory, count, pushed = self.model, self.scales, self.memory, self.count, self.pushed
        calls, estimate = memory.recall("calls"), memory.recall("estimate", self.size)
        turn = scales.pace * model.dt
        wander = MODEL_ERROR * scales.size[:count] * np.sqrt(turn) * np.where(model.is_position, POSITION_ERROR, 1.0)
        spread = np.concatenate([wander, wander[pushed] / model.dt * turn / OFFSET_RADIANS])
        predicted = self.ahead(estimate, inputs, self.earlier, 1.0)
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
        free = self.rates(estimate[:count], self.neutral_at(estimate))
        driven = self.rates(estimate[:count], inputs)

        # The first call, and any after the model has run away, start from the readings alone.
        reach = RUNAWAY * np.concatenate([scales.size[:count], scales.size[pushed] * scales.pace])
        is_sound = (calls > 0) * (ca.sumsqr((predicted - estimate)[: self.first_tracked] / reach) < 1)
        is_sound *= ca.trace(covariance) + model.dt**2 * (ca.sumsqr(free) + ca.sumsqr(driven)) < HUGE**2
        usual = np.concatenate([scales.middle[:count], np.zeros(self.size - count)])
        unknown = ca.diag(np.concatenate([scales.size[:count], spread[count:]]) ** 2)
        unknown = ca.diagcat(unknown, tracking.FIRST_DOUBT**2 * changes)
        pairs = (calls, 0), (predicted, usual), (covariance, unknown), (motion, 0), (free, 0), (driven, 0)
        return Prediction(*(ca.if_else(is_sound, *pair) for pair in pairs))

    def _motion(self, estimate: ca.SX, inputs: ca.SX, predicted: ca.SX) -> ca.SX:
        """∂predicted/∂estimate. For a smooth mechanism the midpoint rule spares the mass matrix's inverse."""
        model, count = self.model, self.count
        is_smooth = model.stepping.rule == "rk4" and model.dt * self.scales.stiffness <= QUICK and not model.bounds
        if not (model.mechanics and is_smooth) or self.adaptation.tracked:
            return ca.jacobian(predicted, estimate)
        travel, values = (predicted - estimate)[:count], ca.vertcat(self.values[:, 0], self.earlier)
        middle, rate = estimate[:count] + travel / 2, travel / model.dt - self.offsets(estimate)
        motion = midpoint_motion(model, implicit_dynamics(model, self.named), middle, rate, inputs, values, model.dt)
        by_state = motion.matrix[:, :count]
        by_offset = model.dt / 2 * (ca.SX.eye(count) + by_state)[:, self.pushed]
        return ca.vertcat(ca.horzcat(by_state, by_offset), ca.SX.eye(self.size)[count:, :])

    def gaps(self, observation: ca.SX, predicted: ca.SX) -> tuple[ca.SX, ...]:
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

    def noise(self, calls: ca.SX, gaps: ca.SX, is_finite: ca.SX) -> ca.SX:
        """Each sensor's variance. White noise survives a second difference of gaps, and a model's error does not."""
        size = self.scales.size[self.read]
        noise, before, last_change = (self.memory.recall(name, len(size)) for name in ("noise", "gaps", "gap_changes"))
        bend = gaps - before - last_change
        # A rate that is found from its position's readings must not take their noise for motion before that is known.
        assumed = (ASSUMED_NOISE * size) ** 2 * self.is_lone[self.read] * ca.fmax(0, 1 - calls / LEARNING_STEPS)
        sample = ca.fmin(bend**2 / 6, LOUDEST_SAMPLE**2 * (noise + assumed) + (FIRST_NOISE * size) ** 2)
        noise += is_finite * (calls > 3) / ca.fmin(ca.fmax(calls - 3, 1), NOISE_MEMORY) * (sample - noise)
        self.memory.keep(noise=noise, gaps=gaps, gap_changes=gaps - before)
        return noise + assumed + (LEAST_NOISE * size) ** 2

    def correct(
        self, prediction: Prediction, gaps: ca.SX, noise: ca.SX, is_used: ca.SX, may_learn: ca.SX
    ) -> Correction:
        """By the readings that are used. `noise` is each one's variance."""
        calls = prediction.calls
        estimate = predicted = prediction.mean
        covariance = ca.SX(prediction.covariance)
        jitter = ca.SX.zeros(self.count)
        gains = []
        last_jumps = self.memory.recall("jumps", len(self.read))
        jumps = ca.SX.zeros(len(self.read))
        for row, state in enumerate(self.read):
            gap = predicted[state] + gaps[row] - estimate[state]
            # A jump moves this state alone, as after a push. One that comes again is a force that the model lacks.
            jump = is_used[row] * (gap**2 > SURE**2 * (covariance[state, state] + noise[row])) * gap**2
            jumps[row] = ca.sign(gap) * (jump > 0) * (calls > 0)
            is_lasting = jumps[row] * last_jumps[row] > 0
            covariance[state, state] += jump
            rate, ratio = self.model.rates.get(state, (state, 1.0))
            if rate not in self.read:  # a rate that nothing reads is freed, once noise is ruled out
                is_real = ca.logic_or(is_lasting, calls > NOISE_MEMORY / 2)
                covariance[rate, rate] += is_real * jump / (ratio * self.model.dt) ** 2
            gain = is_used[row] * covariance[:, state] / (covariance[state, state] + noise[row])
            # While they may not learn, the parameters keep their values and their own covariance.
            shrinking, tracked = symmetric(gain @ covariance[state, :]), slice(self.first_tracked, self.size)
            if self.adaptation.tracked:
                gain[tracked] *= may_learn * (jump == 0)
                shrinking[tracked, tracked] *= may_learn * (jump == 0)
            if state in self.pushed:
                gain[self.count + self.pushed.index(state)] += is_lasting * self.scales.pace / OFFSET_RADIANS
            estimate, covariance = estimate + gain * gap, covariance - shrinking
            gains.append(gain)
            jitter += gain[: self.count] ** 2 * noise[row]
        estimate = ca.vertcat(self.model.casadi_unit(estimate[: self.count]), estimate[self.count :, 0])
        self.memory.keep(estimate=estimate, covariance=covariance, jumps=jumps)
        return Correction(estimate, covariance, ca.horzcat(*gains), jitter)
