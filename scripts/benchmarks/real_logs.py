"""Logs from real hardware. The manual says where to get them and how to lay out the folder."""

import re
from dataclasses import replace
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import harness
import numpy as np
import pandas as pd
import robots
import sympy

import eqlctl
from eqlctl.arrays import wrap
from eqlctl.controllers.estimator import Estimator
from eqlctl.controllers.scales import scales_of
from eqlctl.data.signals import Sensors
from eqlctl.experiments.grid import grid
from eqlctl.model.mechanics import Mechanics
from eqlctl.model.stepping import rk4

HORIZON = 0.3


class Rig(NamedTuple):
    train: str
    test: str
    states: list[str]
    inputs: list[str]
    angles: list[str]
    time: str = "time"
    order: int = 1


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


def prediction_errors(model: eqlctl.Model, paths: Any) -> dict[str, float]:
    """From every 10th row, 0.3 s ahead by RK4 with one step a row: each position's median error, in mm or mrad."""
    misses = []
    for path in paths:
        table = pd.read_csv(path, comment="#").rename(columns={"time_exp": "time", "v_est": "q_meas_dot"})
        time, states, inputs = (
            table["time"].to_numpy(),
            table[list(model.states)].to_numpy(),
            table[list(model.inputs)].to_numpy(),
        )
        late = np.column_stack([np.interp(time - model.delay, time, column) for column in inputs.T])
        steps = round(HORIZON / np.median(np.diff(time)))
        starts = np.arange(0, len(time) - steps, 10)
        predicted = states[starts]
        with np.errstate(all="ignore"):
            for rows in starts + np.arange(steps)[:, None]:
                seconds = (time[rows + 1] - time[rows])[:, None]
                predicted = rk4(lambda x, rows=rows, late=late: model.derivative(x, late[rows]), predicted, seconds, 0)
            miss = predicted - states[starts + steps]
            misses.append(np.nan_to_num(np.abs(np.where(model.signals.is_angle, wrap(miss), miss)), nan=np.inf))
    positions = model.states[: len(model.states) // 2]
    return dict(zip(positions, 1000 * np.median(np.vstack(misses), axis=0)))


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
    return prediction_errors(model, folder.glob(RIGS[rig].test)) | found


def textbook(data: str, rig: str, friction: str, seed: int) -> dict[str, Any]:
    """The rigid-body model through `known`, with no guesses. Its friction is viscous and dry, or is to be found."""
    known, find = TEXTBOOK[rig], ["friction"] * (friction == "found")
    if find:
        known = {state: re.sub(r"b\*\w+ - c\*tanh\(s\*\w+\)", "friction", rate) for state, rate in known.items()}
    folder, identify = Path(data) / rig, eqlctl.identify
    trials, began = read(folder.glob(RIGS[rig].train), RIGS[rig]), perf_counter()
    model = identify(trials, known=known, find=find, seed=seed)
    found = {"s": perf_counter() - began, "model": str(model)}
    return prediction_errors(model, folder.glob(RIGS[rig].test)) | found


def ur10e(data: str, seed: int) -> dict[str, Any]:
    """The error of the current that the model needs on the other run, in % for each joint."""
    joints = range(1, 7)
    states, inputs = ([f"{kind}{k}" for kind in kinds for k in joints] for kinds in ("qw", "i"))
    rig = Rig("excitation.csv", "point_to_point.csv", states, inputs, states[:6])
    train, (test,) = (read([Path(data) / "ur10e" / name], rig) for name in rig[:2])
    identify, began = eqlctl.identify, perf_counter()
    model = identify(train, seed=seed)
    found: dict[str, Any] = {"s": perf_counter() - began, "model": str(model)}
    for least in (0.01, 0.02):
        errors = 100 * robots.current_errors(model, test, least)
        found |= {f"mean above {least} rad/s": errors.mean()} | dict(
            zip((f"{least}: joint {k}" for k in joints), errors)
        )
    return found


def alarms(data: str, rig: str, seed: int) -> dict[str, Any]:
    """The test logs through the controller's filter, with their inputs and with false ones: the share of `mismatch`."""
    folder = Path(data) / rig
    model = fitted(folder.glob(RIGS[rig].train), RIGS[rig], "eql", seed)
    sensors = Sensors([None if name in model.signals.derived else name for name in model.states])
    flags: dict[str, list[float]] = {"as logged": [], "told of no input": [], "told of the opposite": []}
    for trial in read(folder.glob(RIGS[rig].test), RIGS[rig]):
        paced = replace(model, dt=trial.seconds / len(trial.inputs))
        estimator = Estimator(paced, scales_of(paced, {}, {}), sensors, max(0.0, model.delay))
        for found, inputs in zip(flags.values(), (trial.inputs, 0 * trial.inputs, -trial.inputs)):
            estimator.reset()
            for state, held in zip(trial.states, inputs):
                estimator.update(state)
                estimator.last_input = held
                found.append(estimator.alarms["mismatch"])
    return {f"{name} %": 100 * np.mean(found) for name, found in flags.items()}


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
    return {"s": perf_counter() - began, "model": str(model)}


if __name__ == "__main__":
    parts: dict[str, tuple[Any, Any]] = {
        "predict": (predict, grid(rig=RIGS, method=["eql", "lstm"], seed=harness.seeds(1))),
        "known": (textbook, grid(rig=TEXTBOOK, friction=["given", "found"], seed=harness.seeds(1))),
        "free": (free_swing, grid(log=FREE_PENDULUM[:2], every=[1, 20], seed=harness.seeds(1))),
        "ur10e": (ur10e, grid(seed=harness.seeds(5))),
        "alarms": (alarms, grid(rig=RIGS, seed=harness.seeds(1))),
        "gain": (torque_gain, grid(log=["ddp", "direct_collocation", "sac"], seed=harness.seeds(1))),
    }
    harness.main(__doc__, parts, needs_data=True)
