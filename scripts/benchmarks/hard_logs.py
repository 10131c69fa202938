"""Logs of the kinds that real experiments give, each with constants drawn from its seed."""

from collections.abc import Callable
from dataclasses import replace
from time import perf_counter
from typing import Any

import numpy as np
import plants

import eqlctl
from eqlctl.arrays import Array
from eqlctl.testing import differences

Log = tuple[eqlctl.Model, eqlctl.Trial]
HEATER = plants.Plant({"T": "({21} - T + {0.8}*u)/{60}"}, {"u": (0, 100)}, (), ())
PENDULUM = plants.TUNING_PLAIN["pendulum"]


def _at_rest(truth: eqlctl.Model) -> list[float]:
    return [-truth.parameters["T__1"] / truth.parameters["T__T"]]


def _with_inputs(trial: eqlctl.Trial, inputs: Array, names: tuple[str, ...] = ("u",)) -> eqlctl.Trial:
    """As a log's reader gives it, with bounds from the values."""
    signals = trial.signals.replace(inputs=names, input_bounds=list(zip(inputs.min(axis=0), inputs.max(axis=0))))
    return replace(trial, inputs=inputs, signals=signals)


def step_test(rng: np.random.Generator) -> Log:
    truth, start = HEATER.model(rng.choice([0.2, 0.5, 1]), rng), rng.uniform(20, 60)
    trial = plants.simulate(truth, _at_rest(truth), lambda time, _: [50.0 * (time >= start)], rng.uniform(250, 400))
    return truth, plants.noisy(trial, rng.uniform(0.01, 0.1), rng)


def dead_time(rng: np.random.Generator) -> Log:
    truth, steps = HEATER.model(0.5, rng), int(rng.choice([12, 20, 45, 70, 100]))
    trial = plants.simulate(truth, _at_rest(truth), plants.random_levels(truth, rng, hold=60), 900)
    trial = eqlctl.Trial(trial.time[:-steps], trial.states[:-steps], trial.inputs[steps:], trial.signals)
    return replace(truth, delay=steps * truth.dt), plants.noisy(trial, 0.05, rng)


def point_to_point(rng: np.random.Generator) -> Log:
    """A carriage under position control, which cruises, stops and waits. Only its encoder is logged."""
    axis = plants.Plant({"q": "q_dot", "q_dot": "{3}*u - {2}*q_dot - {1.7}*tanh({100}*q_dot)"}, {"u": (-9, 9)}, (), ())
    truth = axis.model(rng.choice([0.002, 0.005, 0.01]), rng)
    speeds = np.repeat([sign * speed for speed in rng.uniform(0.2, 0.9, 5) for sign in (1, 0, -1, 0)], 1200)
    speeds = np.convolve(speeds, np.ones(width := int(rng.uniform(50, 200))) / width)
    path = np.cumsum(speeds) / 1000

    def policy(time: float, x: Array) -> list[float]:
        return [60 * (path[round(1000 * time)] - x[0]) + 8 * (speeds[round(1000 * time)] - x[1])]

    trial = plants.simulate(truth, [0, 0], policy, 24)
    counted = np.round(trial.states[:, 0], 5)
    states = np.column_stack([counted, np.gradient(counted, truth.dt)])
    return truth, replace(trial, states=states, signals=trial.signals.replace(derived=("q_dot",)))


def smooth_forcing(rng: np.random.Generator) -> Log:
    truth, waves = PENDULUM.model(rng.choice([0.04, 0.08]), rng), rng.uniform([1, 0], [6, 6], (3, 2))
    trial = plants.simulate(truth, [0.5, 0], lambda time, _: [0.6 * np.sin(waves @ [time, 1]).sum()], 40, is_held=False)
    return truth, plants.noisy(trial, 0.002, rng)


def random_swings(rng: np.random.Generator) -> Log:
    truth = PENDULUM.model(0.02, rng)
    return truth, plants.noisy(plants.simulate(truth, [0.5, 0], plants.random_levels(truth, rng), 10), 0.002, rng)


def input_spike(rng: np.random.Generator) -> Log:
    truth, trial = random_swings(rng)
    inputs = trial.inputs.copy()
    inputs[rng.choice(len(inputs), rng.integers(1, 4))] = rng.choice([-9999, 65535, 99.9])
    return truth, _with_inputs(trial, inputs)


def twin_inputs(rng: np.random.Generator) -> Log:
    truth, trial = random_swings(rng)
    return truth, _with_inputs(trial, trial.inputs * [1, rng.choice([1, -0.5, 3])], ("u", "twin"))


def feedback_only(rng: np.random.Generator) -> Log:
    """Balanced by a fixed law, and kicked by a torque that is not logged."""
    upright = plants.Plant(
        {"a": "w", "w": "{30}*sin(a) + {5}*(u + kick)"}, {"u": (-9, 9), "kick": (-1, 1)}, (), (), ("a",)
    )
    truth = upright.model(0.01, rng)
    trial = plants.simulate(truth, [0.2, 0], lambda _, x: [-16 * x[0] - 2 * x[1], rng.normal(0, 0.3)], 10)
    return truth, plants.noisy(_with_inputs(trial, trial.inputs[:, :1]), rng.choice([0, 1e-4]), rng)


def coarse_chaos(rng: np.random.Generator) -> Log:
    lorenz = plants.Plant({"x": "{10}*(y - x)", "y": "{32}*x - y - x*z", "z": "x*y - {2.5}*z"}, {}, (), ())
    truth, stride = lorenz.model(0.0005, rng), int(rng.choice([100, 160, 200]))
    trial = plants.simulate(truth, rng.normal([-8, 7, 27]), lambda *_: [], 30)
    return truth, eqlctl.Trial(
        trial.time[::stride], trial.states[::stride], trial.inputs[stride - 1 :: stride], trial.signals
    )


def car(rng: np.random.Generator) -> Log:
    """It heads along x, so x' is close to its speed."""
    truth = plants.TUNING_PLAIN["rover"].model(0.05, rng)
    levels, reach = plants.random_levels(truth, rng, hold=1), rng.choice([0.03, 0.1, 0.3])

    def policy(time: float, x: Array) -> list[float]:
        push, turn = levels(time, x)
        return [push, reach * turn - x[2]]

    return truth, plants.simulate(truth, [0, 0, 0, 2], policy, 20)


def _has_constants(model: eqlctl.Model, truth: eqlctl.Model, rtol: float) -> bool:
    return not [line for line in differences(model, truth, rtol=rtol) if "argument of" not in line]


def _says(model: eqlctl.Model, text: str) -> bool:
    return text in str(model)


Check = Callable[[Any, eqlctl.Model], bool]
KINDS: dict[str, tuple[Callable[[np.random.Generator], Log], Check]] = {
    "step test": (step_test, lambda model, truth: _has_constants(model, truth, 0.03) and not model.delay),
    "dead time": (
        dead_time,
        lambda model, truth: (
            _has_constants(model, truth, 0.01) and model.delay == truth.delay and not _says(model, "Left out")
        ),
    ),
    "point to point": (
        point_to_point,
        lambda model, truth: _has_constants(model, truth, 0.03) and not _says(model, "stop"),
    ),
    "smooth forcing": (
        smooth_forcing,
        lambda model, truth: _has_constants(model, truth, 0.03) and _says(model, "smooth signal"),
    ),
    "input spike": (
        input_spike,
        lambda model, truth: (
            _has_constants(model, truth, 0.02)
            and np.abs(model.signals.input_bounds).max() <= 2
            and _says(model, "spike")
        ),
    ),
    "feedback only": (
        feedback_only,
        lambda model, _: model.record.confounded == ("u",) and _says(model, "random excitation"),
    ),
    "twin inputs": (
        twin_inputs,
        lambda model, _: model.record.verdict == "approximate" and _says(model, "u and twin move together"),
    ),
    "coarse chaos": (
        coarse_chaos,
        lambda model, truth: _has_constants(model, truth, 1e-4) and model.record.verdict == "exact",
    ),
    "car": (car, lambda model, truth: _has_constants(model, truth, 1e-3)),
}


def learn(kind: str, seed: int) -> dict[str, Any]:
    (truth, trial), identify = KINDS[kind][0](np.random.default_rng(seed)), eqlctl.identify
    began = perf_counter()
    model = identify(trial, seed=seed)
    return {"right": bool(KINDS[kind][1](model, truth)), "s": perf_counter() - began, "model": str(model)}


def two_rates(plant: str, noise: float, seed: int) -> dict[str, Any]:
    """One log at 1 kHz, and every twentieth row of it. The inputs change at 50 Hz."""
    rng = np.random.default_rng(seed)
    truth = plants.ALL[plant].model(0.001, rng)
    levels = plants.random_levels(truth, rng)
    fast = plants.simulate(truth, plants.ALL[plant].rest, lambda time, x: levels(round(1000 * time) // 20 / 50, x), 20)
    fast = plants.noisy(fast, noise * fast.states.std(axis=0).clip(max=1), rng)
    slow = eqlctl.Trial(fast.time[::20], fast.states[::20], fast.inputs[::20], fast.signals)
    models = [eqlctl.identify(trial, seed=seed) for trial in (fast, slow)]
    return {"same terms": not differences(*models, rtol=np.inf), "model": "\n".join(map(str, models))}
