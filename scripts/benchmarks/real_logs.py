"""Logs from real hardware. The manual says where to get them and how to lay out the folder."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import robots
import sympy

import eqlctl
from eqlctl.arrays import Array, wrap
from eqlctl.controllers.estimating.adaptation import FIXED
from eqlctl.controllers.observer import Observer
from eqlctl.controllers.problem.outputs import Outputs
from eqlctl.controllers.problem.quantities import Quantities
from eqlctl.controllers.problem.scales import scales_of
from eqlctl.data.signals import Sensors
from eqlctl.model.buffered import Buffered
from eqlctl.model.mechanics import Mechanics
from eqlctl.model.stepping import rk4

HORIZON = 0.3
LEAST_RATE = 0.01  # rad/s: a slower joint may be held by its static friction
MAKERS_GRAVITY = 64.22  # 1/s², the constant on sin(angle) that the free pendulum's makers give


class Rig(NamedTuple):
    train: str
    test: str
    states: list[str]
    inputs: list[str]
    angles: list[str]
    time: str = "time"
    order: int = 1


class Windows(NamedTuple):
    """Attributes:
    starts, ends: (predictions, states). inputs: (steps, predictions, inputs). seconds: (steps, predictions, 1).
    """

    starts: Array
    ends: Array
    inputs: Array
    seconds: Array


RIGS = {
    "cartpole": Rig("train/*.csv", "test/*.csv", ["position", "angle", "positionD", "angleD"], ["Q"], ["angle"]),
    "pendulum": Rig("ddp/*.csv", "direct_collocation/*.csv", ["position", "velocity"], ["torque"], ["position"]),
    "double_pendulum": Rig(
        "train/*.csv", "test/*.csv", ["pos1", "pos2", "vel1", "vel2"], ["tau1", "tau2"], ["pos1", "pos2"]
    ),
    "emps": Rig("DATA_EMPS_SC.csv", "DATA_EMPS_PULSES_SC.csv", ["q_meas"], ["u_in"], [], "time_exp", 2),
}
FREE_PENDULUM = Rig("train.csv", "test.csv", ["angle", "speed"], [], ["angle"])
_PUSH = "(k*Q - b*positionD - c*tanh(s*positionD) + p*angleD**2*sin(angle))"
_TURN, _DETERMINANT = "(g*sin(angle) - d*angleD)", "(1 - p*r*cos(angle)**2)"
TEXTBOOK = {
    "cartpole": {
        "positionD": f"({_PUSH} - p*cos(angle)*{_TURN})/{_DETERMINANT}",
        "angleD": f"({_TURN} - r*cos(angle)*{_PUSH})/{_DETERMINANT}",
    },
    "pendulum": {"velocity": "(torque - mgl*sin(position) - b*velocity - c*tanh(s*velocity))/J"},
    "emps": {"q_meas_dot": "(u_in - b*q_meas_dot - c*tanh(s*q_meas_dot) - offset)/M"},
}


def read(paths: Any, rig: Rig) -> list[eqlctl.Trial]:
    return eqlctl.read_logs(
        sorted(paths), time=rig.time, states=rig.states, inputs=rig.inputs, angles=rig.angles, order=rig.order
    )


def fitted(paths: Any, rig: Rig, method: str, seed: int) -> eqlctl.Model:
    return eqlctl.identify(read(paths, rig), method=method, seed=seed)


def windows_of(paths: Any, states: Sequence[str], inputs: Sequence[str], delay: float = 0.0) -> list[Windows]:
    """From every 10th row of each log, 0.3 s ahead."""
    found = []
    for path in sorted(paths):
        table = pd.read_csv(path, comment="#").rename(columns={"time_exp": "time", "v_est": "q_meas_dot"})
        time, x = table["time"].to_numpy(), table[list(states)].to_numpy()
        late = np.column_stack([np.interp(time - delay, time, table[name]) for name in inputs])
        steps = round(HORIZON / np.median(np.diff(time)))
        rows = np.arange(0, len(time) - steps, 10) + np.arange(steps + 1)[:, None]
        found.append(Windows(x[rows[0]], x[rows[-1]], late[rows[:-1]], np.diff(time[rows], axis=0)[..., None]))
    return found


def misses_of(derivative: Callable[[Array, Array], Array], windows: list[Windows], is_angle: Array) -> Array:
    """(predictions, positions) in mm or mrad, by RK4 with one step a row. What is not finite is infinitely wrong."""
    misses = []
    with np.errstate(all="ignore"):
        for predicted, ends, inputs, seconds in windows:
            for held, step in zip(inputs, seconds):
                predicted = rk4(lambda x, held=held: derivative(x, held), predicted, step, 0)
            misses.append(np.where(is_angle, wrap(predicted - ends), predicted - ends))
    return np.nan_to_num(1000 * np.vstack(misses)[:, : len(is_angle) // 2], nan=np.inf, posinf=np.inf, neginf=np.inf)


def prediction_errors(model: eqlctl.Model, paths: Any) -> dict[str, float]:
    """Each position's median error."""
    misses = misses_of(
        model.derivative, windows_of(paths, model.states, model.inputs, model.delay), model.signals.is_angle
    )
    return dict(zip(model.states, np.median(np.abs(misses), axis=0)))


def with_mean(errors: dict[str, float]) -> dict[str, float]:
    """The positions' geometric mean, and the first and the last one's own."""
    values = list(errors.values())
    return {"error": float(np.exp(np.log(values).mean())), "first": values[0], "last": values[-1]}


def predict(data: str, rig: str, method: str, seed: int) -> dict[str, Any]:
    folder, began = Path(data) / rig, perf_counter()
    model = fitted(folder.glob(RIGS[rig].train), RIGS[rig], method, seed)
    seconds = perf_counter() - began
    if isinstance(model.mechanics, Mechanics):
        sizes = [
            sum(len(sympy.Add.make_args(part)) for part in (*row, drive))
            for row, drive in zip(model.mechanics.mass, model.mechanics.drives)
        ]
    else:
        sizes = [
            sum(len(sympy.Add.make_args(part)) for part in sympy.fraction(rate)) - 1
            for rate in model.equations.values()
        ]
    found = {"most terms": max(sizes), "delay ms": 1000 * model.delay, "s": seconds, "model": str(model)}
    return with_mean(prediction_errors(model, folder.glob(RIGS[rig].test))) | found


def textbook(data: str, rig: str, friction: str, seed: int) -> dict[str, Any]:
    """The rigid-body model through `known`, with no guesses. Its friction is viscous and dry, or is to be found."""
    known, find = TEXTBOOK[rig], ["friction"] * (friction == "found")
    if find:
        known = {state: re.sub(r"b\*\w+ - c\*tanh\(s\*\w+\)", "friction", rate) for state, rate in known.items()}
    folder, identify = Path(data) / rig, eqlctl.identify
    trials, began = read(folder.glob(RIGS[rig].train), RIGS[rig]), perf_counter()
    model = identify(trials, known=known, find=find, seed=seed)
    found = {"s": perf_counter() - began, "model": str(model)}
    return with_mean(prediction_errors(model, folder.glob(RIGS[rig].test))) | found


def ur10e(data: str, seed: int) -> dict[str, Any]:
    """The error of the current that the model needs on the other run, in %."""
    joints = range(1, 7)
    states, inputs = ([f"{kind}{k}" for kind in kinds for k in joints] for kinds in ("qw", "i"))
    rig = Rig("excitation.csv", "point_to_point.csv", states, inputs, states[:6])
    train, (test,) = (read([Path(data) / "ur10e" / name], rig) for name in rig[:2])
    identify, began = eqlctl.identify, perf_counter()
    model = identify(train, seed=seed)
    found: dict[str, Any] = {"s": perf_counter() - began, "model": str(model)}
    errors = 100 * robots.current_errors(model, test, LEAST_RATE)
    return found | {"error %": errors.mean(), "worst joint %": errors.max()}


def monitored(model: eqlctl.Model, trial: eqlctl.Trial, inputs: Array) -> tuple[Array, Array]:
    """A log through the controller's monitors, as if it had sent these inputs: each step's `mismatch`, and its stop."""
    paced = replace(model, dt=trial.seconds / len(trial.inputs))
    scales = scales_of(paced, {}, {})
    quantities = Quantities(paced, scales, Outputs(paced, None), {}, {})
    sensors = Sensors([None if name in model.signals.derived else name for name in model.states])
    observer = Observer(paced, scales, quantities, sensors, max(0.0, model.delay), FIXED, {})
    observe = Buffered(observer.function)
    memory = np.zeros(observer.memory.size)
    beliefs = []
    # The log does not say what its controller aimed at, so that is taken to be where the machine soon went.
    aims = trial.states[np.minimum(np.arange(len(trial.time)) + round(HORIZON / paced.dt), len(inputs))]
    for state, sent, aimed in zip(trial.states, np.vstack([scales.neutral, inputs]), aims):
        memory, (belief,), _ = observe(memory, state, sent, 0, 0, 1, aimed)
        beliefs.append(belief)
    mismatch, lost = (np.array(beliefs)[:, observer.layout.spans[name].start] for name in ("is_mismatch", "is_lost"))
    return mismatch > 0, lost > 0


def alarms(data: str, rig: str, seed: int) -> dict[str, Any]:
    """A flag for each test log."""
    folder = Path(data) / rig
    model = fitted(folder.glob(RIGS[rig].train), RIGS[rig], "eql", seed)
    trials = read(folder.glob(RIGS[rig].test), RIGS[rig])
    logged = [monitored(model, trial, trial.inputs) for trial in trials]
    return {
        "no stop": [not lost.any() for _, lost in logged],
        "mismatch %": 100 * np.concatenate([mismatch for mismatch, _ in logged]).mean(),
        "stops if reversed": [bool(monitored(model, trial, -trial.inputs)[1].any()) for trial in trials],
    }


def torque_gain(data: str, log: str, seed: int) -> dict[str, Any]:
    """∂acceleration/∂torque, averaged over the circle at rest."""
    model = fitted((Path(data) / "pendulum" / log).glob("*.csv"), RIGS["pendulum"], "eql", seed)
    x = np.column_stack([np.linspace(-np.pi, np.pi, 50), np.zeros(50)])
    return {
        "gain": float(np.mean(model.derivative(x, [0.5]) - model.derivative(x, [-0.5]), axis=0)[1]),
        "model": str(model),
    }


def free_swing(data: str, log: str, every: int, seed: int) -> dict[str, Any]:
    """From every row, at 1 kHz, or from fewer."""
    runs = read([Path(data) / "free_pendulum" / log], FREE_PENDULUM)
    trials = [
        eqlctl.Trial(run.time[::every], run.states[::every], run.inputs[every - 1 :: every], run.signals)
        for run in runs
    ]
    identify, began = eqlctl.identify, perf_counter()
    model = identify(trials, seed=seed)
    gravity = np.diff(model.derivative([[-np.pi / 2, 0], [np.pi / 2, 0]])[:, 1]).item() / 2
    return {"s": perf_counter() - began, "error %": 100 * abs(gravity / MAKERS_GRAVITY - 1), "model": str(model)}
