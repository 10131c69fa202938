"""An extended Kalman filter on the model, which also learns the sensors' noise and a constant disturbance.

Its state is the model's, and an offset on each rate that is not a position's. The offsets make a steady
push or a wrong constant leave no steady error.
"""

import math

import casadi as ca
import numpy as np

from eqlctl.controllers.algebra import symmetric, wrapped
from eqlctl.controllers.task import Task
from eqlctl.data.signals import Sensors
from eqlctl.data.trial import MAX_DELAY_STEPS
from eqlctl.errors import EqlctlError, require_known
from eqlctl.model.buffered import dense_function

MODEL_ERROR = 0.012  # of a state's size, per radian of the fastest motion
OFFSET_RADIANS = 6.0  # of the fastest motion: the time over which an offset is learned
NOISE_MEMORY = 100  # steps
JUMP = 5.0  # deviations beyond which a reading is taken as a push


def estimator(task: Task, sensors: Sensors, delay: float) -> ca.Function:
    """(memory, observation, last input) → (memory, plan start, offsets, entries that were not finite).

    The plan's start is the state `delay` ahead, where the next input will begin to act. Memory starts as zeros.
    """
    model, scales, count = task.model, task.scales, task.states
    require_known(sensors.states, model.states, "state in observes")
    if not 0 <= delay <= MAX_DELAY_STEPS * model.dt:
        raise EqlctlError(f"delay must be from 0 to {MAX_DELAY_STEPS} steps, not {delay!r} s")
    whole = math.floor(delay / model.dt + 1e-9)
    part = max(0.0, delay / model.dt - whole)
    pushed = [state for state in range(count) if state not in model.rates]
    size, readings = count + len(pushed), len(sensors.states)

    parts = [
        ca.SX.sym(name, *shape)
        for name, shape in (
            ("calls", (1,)),
            ("estimate", (size,)),
            ("covariance", (size, size)),
            ("noise", (readings,)),
            ("surprise", (readings,)),
            ("past", (task.inputs, whole + 1)),
        )
    ]
    calls, estimate, covariance, noise, surprise, past = parts
    observation, last = ca.SX.sym("observation", len(sensors.observes)), ca.SX.sym("last", task.inputs)
    past = ca.horzcat(last, past)  # column k was sent k + 1 steps ago

    def offsets(full: ca.SX) -> ca.SX:
        return ca.DM.eye(count)[:, pushed] @ full[count:]

    def ahead(full: ca.SX, inputs: ca.SX, share: float) -> ca.SX:
        state = task.control_stepping.advance(
            lambda x: task.dynamics(x, inputs) + offsets(full), full[:count], share * model.dt, ca.DM(model.is_position)
        )
        return ca.vertcat(state, full[count:])

    turn = scales.pace * model.dt
    wander = MODEL_ERROR * scales.size[:count] * np.sqrt(turn) * np.where(model.is_position, 0.1, 1.0)
    spread = np.concatenate([wander, wander[pushed] / model.dt * turn / OFFSET_RADIANS])
    predicted = ahead(estimate, (1 - part) * past[:, whole] + part * past[:, whole + 1], 1.0)
    motion = ca.jacobian(predicted, estimate)
    covariance = symmetric(motion @ symmetric(covariance) @ motion.T) + ca.diag(spread**2)

    # The first call, and any after the model has run away, start from the readings alone.
    reach = np.concatenate([scales.size[:count], scales.size[pushed] * scales.pace])
    is_sound = (calls > 0) * (ca.sumsqr((predicted - estimate) / reach) < 1e4) * (ca.trace(covariance) < 1e100)
    unknown = np.concatenate([scales.size[:count], spread[count:]]) ** 2
    estimate = ca.if_else(is_sound, predicted, np.concatenate([scales.middle[:count], np.zeros(len(pushed))]))
    covariance, calls = ca.if_else(is_sound, covariance, ca.diag(unknown)), is_sound * calls

    faults, noises, surprises, gaps = ca.SX(0), [], [], []
    for row, (name, entries) in enumerate(sensors.entries.items()):
        state, values = (model.states.index(name), {kind: observation[index] for kind, index in entries.items()})
        is_read = ca.sumsqr(ca.vertcat(*values.values())) < 1e30
        reading = values["value"] if "value" in values else ca.atan2(values["sin"], values["cos"])
        gap = ca.if_else(is_read, reading - estimate[state], 0)
        gap = wrapped(gap) if task.is_angle[state] else gap
        # White noise survives a difference of surprises, and a model's bias does not.
        sample = ca.fmin((gap - surprise[row]) ** 2 / 2, 9 * noise[row] + (0.003 * scales.size[state]) ** 2)
        share = is_read * (calls > 2) / ca.fmin(ca.fmax(calls - 2, 1), NOISE_MEMORY)
        noises.append(noise[row] + share * (sample - noise[row]))
        surprises.append(gap)
        gaps.append((state, is_read, estimate[state] + gap))
        faults += 1 - is_read
    for (state, is_read, reading), variance in zip(gaps, noises):
        gap, variance = reading - estimate[state], variance + (1e-5 * scales.size[state]) ** 2
        covariance[state, state] += (gap**2 > JUMP**2 * (covariance[state, state] + variance)) * gap**2
        gain = is_read * covariance[:, state] / (covariance[state, state] + variance)
        estimate, covariance = estimate + gain * gap, symmetric(covariance - gain @ covariance[state, :])

    start = ahead(estimate, past[:, whole], part) if part else estimate
    for age in reversed(range(whole)):
        start = ahead(start, past[:, age], 1.0)
    start = ca.if_else(ca.sumsqr(start) < 1e100, start, estimate)
    memory = [calls + 1, estimate, covariance, ca.vertcat(*noises), ca.vertcat(*surprises), past[:, :-1]]
    outputs = [
        ca.veccat(*memory),
        ca.vertcat(start[:count], *(last[i] for i in task.remembered)),
        offsets(estimate),
        faults,
    ]
    return dense_function("estimator", [ca.veccat(*parts), observation, last], outputs)
