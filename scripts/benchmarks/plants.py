"""Small plants with known equations, and logs of them at any rate, noise and kind of excitation."""

import math
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import sympy
from numpy.typing import ArrayLike

import eqlctl
from eqlctl.arrays import Array

Policy = Callable[[float, Array], Sequence[float]]
FINE_STEP = 0.002  # seconds, of the integrator


class Plant(NamedTuple):
    """Each number in braces is drawn anew within a factor of 1.3. `gains` act on the states' distance from `rest`."""

    equations: dict[str, str]
    inputs: dict[str, tuple[float, float]]
    rest: tuple[float, ...]
    gains: tuple[float, ...]
    angles: tuple[str, ...] = ()

    def model(self, dt: float, rng: np.random.Generator | None = None) -> eqlctl.Model:
        def drawn(match: re.Match[str]) -> str:
            return repr(float(match[1]) * (1.3 ** rng.uniform(-1, 1) if rng else 1))

        equations = {state: re.sub(r"\{(.*?)\}", drawn, text) for state, text in self.equations.items()}
        return eqlctl.Model.from_equations(equations, inputs=self.inputs, dt=dt, angles=self.angles)


def swing(rate: str, bound: float = 2.0) -> Plant:
    return Plant({"a": "w", "w": rate}, {"u": (-bound, bound)}, (0, 0), (2, 1), ("a",))


def slide(rate: str, bound: float = 2.0) -> Plant:
    return Plant({"x": "v", "v": rate}, {"u": (-bound, bound)}, (0, 0), (2, 1))


U = {"u": (-2.0, 2.0)}
# Defaults were tuned on these ...
TUNING_PLAIN = {
    "pendulum": swing("{4}*u - {9.81}*sin(a) - {0.3}*w"),
    "duffing": slide("{5}*u - {6}*x - {8}*x**3 - {0.5}*v"),
    "heater": Plant({"T": "{10} - {0.5}*T + {8}*u"}, {"u": (0, 2)}, (35,), (0.2,)),
    "van der Pol": slide("{4}*u - {9}*x + {1}*v - {2}*x**2*v"),
    "motor": Plant({"i": "{20}*u - {12}*i - {2}*w", "w": "{9}*i - {0.8}*w"}, U, (0, 0), (0.2, 0.3)),
    "crank": swing("({4}*u - {9}*sin(a) - {0.4}*w)/(1 + {0.5}*cos(a)**2)", 3),
    "two masses": Plant(
        {"x": "v", "y": "w", "v": "{6}*u - {14}*x + {6}*y - {0.6}*v", "w": "{9}*x - {12}*y - {0.4}*w"},
        U,
        (0,) * 4,
        (2, 0, 1, 0),
    ),
    "dry friction": slide("{4}*u - {5}*x - {0.8}*v - {0.9}*tanh({6}*v)"),
    "predator and prey": Plant(
        {"p": "{3}*p - {0.6}*p**2 - {1.5}*p*q + {0.8}*u*p", "q": "{2}*p*q - {2.5}*q"}, U, (1.2, 1.5), (1, 0)
    ),
    "enzyme": Plant({"s": "{3}*u - {5}*s/(1 + {0.9}*s)"}, {"u": (0.1, 2)}, (1.2,), (2,)),
    "rover": Plant(
        {"x": "s*cos(h)", "y": "s*sin(h)", "h": "{3}*turn", "s": "{2}*u - {1}*s"},
        {"u": (0, 2), "turn": (-2, 2)},
        (0, 0, 0, 2),
        (0, 0, 0, 1),
        ("h",),
    ),
    "propeller": swing("{3}*u**2 - {2} - {9}*sin(a) - {0.7}*w")._replace(inputs={"u": (0, 2)}),
    "mixer": Plant({"c": "{2}*u - {1.5}*u*c - {1}*c**2", "T": "{6}*c**2 - {2}*T"}, {"u": (0, 3)}, (0.8, 2), (3, 0)),
    "tilted table": slide("{7}*sin({0.8}*u) - {4}*x - {1}*v"),
    "servo": slide("{10}*u - {3}*x - {15}*v"),
    "circuit": Plant({"i": "{9}*u - {3}*i - {8}*e", "e": "{5}*i - {0.7}*e"}, U, (0, 0), (0.8, 0.3)),
    "roll": slide("{3}*u - {8}*x + {0.6}*x*v - {0.4}*v - {0.3}*v**3"),
    "door": swing("{5}*u*cos(a) - {7}*sin(a) - {1.2}*w"),
    "brake": swing("{6}*u - {4}*sin(a) - {1.5}*w - {2}*tanh({4}*w)"),
    "epidemic": Plant({"s": "{2}*u - {0.5}*s - {3}*s*i", "i": "{3}*s*i - {2}*i"}, {"u": (0, 2)}, (0.7, 0.8), (2, 0)),
    "rigid body": Plant(
        {"p": "{4}*u - {1}*p - {0.8}*q*r", "q": "{3}*torque - {1.5}*q + {1.2}*p*r", "r": "{2}*p*q - {1}*r"},
        {"u": (-2, 2), "torque": (-2, 2)},
        (0, 0, 0),
        (1, 0, 0),
    ),
    "bead on a hoop": swing("{3}*u - {9}*sin(a) + {5}*sin(a)*cos(a) - {0.6}*w", 3),
    "bead on a wire": slide("({4}*u - {8}*x - {0.7}*v - {0.6}*x*v**2)/(1 + {0.6}*x**2)"),
    "two rooms": Plant(
        {"T": "{5}*u - {2}*T + {1.2}*S", "S": "{1.2}*T - {2.4}*S + {6}"}, {"u": (0, 2)}, (5, 5), (0.5, 0)
    ),
    "Rayleigh": slide("{3}*u - {12}*x + {0.8}*v - {0.15}*v**3"),
    "vane": swing("{4}*u - {6}*sin(a) - {2}*cos(a) - {0.8}*w", 3),
    "lead screw": slide("{8}*u - {2}*x - {6}*v - {1.5}*tanh({10}*v)"),
    "harvest": Plant({"n": "{4}*n - {2}*n**2 - {1}*u*n"}, {"u": (0, 2)}, (1.5,), (-1,)),
    "dynamo": Plant({"w": "{6}*u - {1}*w - {2}*i**2", "i": "{1.5}*i*w - {3}*i"}, {"u": (0, 2)}, (2, 1.4), (1, 0)),
    "variable spring": slide("{2} - {8}*x - {3}*u*x - {0.6}*v"),
    "cam": swing("({5}*u - {8}*sin(a) - {0.5}*w)/(1 + {0.3}*cos(a))", 3),
}
TUNING_SHAPED = {
    "dead zone": swing("{4}*(u - Max(-0.3, Min(0.3, u))) - {9.81}*sin(a) - {0.3}*w"),
    "drag": slide("{6}*u - {7}*x - {0.5}*v*Abs(v)"),
    "tank": Plant({"h": "{1.5}*u - {1.5}*sqrt(Abs(h))"}, {"u": (0.1, 2)}, (1,), (2,)),
    "saturation": swing("{4}*Max(-1.3, Min(1.3, u)) - {9.81}*sin(a) - {0.3}*w"),
    "diode": Plant({"v": "{8}*u - {2}*v - {0.8}*exp({1.2}*v)"}, U, (0,), (1,)),
    "one-sided spring": slide("{5}*u - {6}*x - {5}*Max(x, 0) - {0.6}*v"),
    "Stribeck": slide("{5}*u - {5}*x - {0.5}*v - ({0.7} + {0.6}*exp(-{4}*v**2))*tanh({15}*v)"),
    "valve": Plant({"p": "{4}*Max(u - 0.4, 0) - {2}*p"}, {"u": (0, 2)}, (1.2,), (1,)),
    "air spring": slide("{4}*u - {0.8}*v + {9}*((1 + x/3)**-1.4 - 1)", 1.5),
    "shock absorber": slide("{6}*u - {9}*x - {0.8}*v - {1.2}*Max(v, 0)"),
    "Gompertz": Plant({"n": "{0.8}*u*n - {2}*n*log(n)"}, U, (1,), (1.5,)),
    "weir": Plant({"h": "{3}*u - {2.5}*Abs(h)**1.5"}, {"u": (0.1, 2)}, (1.2,), (2,)),
    "bumper": slide("{5}*u - {4}*x - {20}*Max(x - 0.4, 0) - {0.8}*v"),
    "tyre": slide("{6}*u - {5}*x - {2.5}*atan({1.5}*v)"),
    "thermistor": Plant({"T": "{4}*u*exp(-{0.3}*T) - {1.5}*T"}, {"u": (0, 2)}, (1.6,), (1,)),
}
# ... and these were only reported.
PLAIN = {
    "two lags": Plant({"y": "{7}*u - {5}*y", "z": "{2}*y - {1.6}*z + {1}"}, U, (0, 0.6), (0.4, 0.6)),
    "uneven spring": slide("{5}*u - {9}*x - {1.5}*x**2 - {3}*x**3 - {0.9}*v"),
    "turntable": swing("{3}*u - {1}*w - {0.8}*tanh({8}*w) - {3}*sin(a)"),
    "kite": swing("{4}*u - {8}*sin(a) - {0.5}*w - {0.6}*w*cos(a)**2"),
    "exchanger": Plant({"T": "{1.5}*u*(4 - T) - {1}*T"}, {"u": (0, 2)}, (2.4,), (1,)),
    "Brusselator": Plant(
        {"p": "{2}*u - {3}*p + {1}*p**2*q", "q": "{1.5}*p - {1}*p**2*q"}, {"u": (1, 2)}, (2, 0.8), (0.5, 0)
    ),
    "solenoid": slide("{4}*u**2 - {10}*x - {1.5}*v")._replace(inputs={"u": (0, 2)}, rest=(0.5, 0)),
    "slider": swing("({4}*u - {7}*sin(a) - {0.6}*w)/(1 + {0.8}*sin(a)**2)", 3),
}
SHAPED = {
    "fan": Plant({"w": "{6}*u - {0.5}*w - {1.2}*w*Abs(w)"}, U, (0,), (1,)),
    "clearance": slide("{5}*u - {3}*x - {8}*(x - Max(-0.2, Min(0.2, x))) - {0.9}*v"),
    "taut string": slide("{5}*u - {14}*x + {8}*x/sqrt(1 + x**2) - {0.7}*v"),
    "neuron": Plant({"r": "{6}/(1 + exp(-{1.5}*u - {0.4}*r)) - {4}*r"}, U, (0.9,), (1,)),
}
ALL = TUNING_PLAIN | TUNING_SHAPED | PLAIN | SHAPED


def simulate(
    truth: eqlctl.Model, start: ArrayLike, policy: Policy, seconds: float, *, is_held: bool = True
) -> eqlctl.Trial:
    """A noise-free trial, by an integrator that is not the package's. Unless held, the policy acts continuously."""
    rates = sympy.lambdify(
        [list(map(sympy.Symbol, truth.signals.variables))], list(truth.equations.values()), "math", cse=True
    )
    substeps = min(math.ceil(truth.dt / FINE_STEP), 25)
    h, states = truth.dt / substeps, [np.array(start, dtype=float)]
    inputs: list[Sequence[float]] = []

    def rate(time: float, x: Array) -> Array:
        return np.array(rates([*x, *(inputs[-1] if is_held else policy(time, x))]))

    for row in range(round(seconds / truth.dt)):
        inputs.append(policy(row * truth.dt, x := states[-1]))
        for time in row * truth.dt + h * np.arange(substeps):
            k1 = rate(time, x)
            k2 = rate(time + h / 2, x + h / 2 * k1)
            k3 = rate(time + h / 2, x + h / 2 * k2)
            x = x + h / 6 * (k1 + 2 * k2 + 2 * k3 + rate(time + h, x + h * k3))
        states.append(x)
    return eqlctl.Trial(truth.dt * np.arange(len(states)), np.array(states), np.array(inputs), truth.signals)


def random_levels(truth: eqlctl.Model, rng: np.random.Generator, share: float = 1.0, hold: float = 0.3) -> Policy:
    """As `collect` does: each input uniform within that share of its bounds, and held for up to `hold` seconds."""
    low, high = np.transpose(truth.signals.input_bounds)
    values, ends = low.copy(), np.zeros(len(low))

    def policy(time: float, _: Array) -> list[float]:
        for due in np.flatnonzero(ends <= time + 1e-9):
            values[due] = (low + high + share * (high - low) * rng.uniform(-1, 1))[due] / 2
            ends[due] = time + rng.uniform(0, hold)
        return values.tolist()

    return policy


def noisy(trial: eqlctl.Trial, deviations: Array | float, rng: np.random.Generator) -> eqlctl.Trial:
    return eqlctl.Trial(trial.time, rng.normal(trial.states, deviations), trial.inputs, trial.signals)


def logged(
    plant: Plant, excitation: str, rate: float, noise: float, seed: int
) -> tuple[eqlctl.Model, list[eqlctl.Trial]]:
    """The truth, and two trials of 10 s. `noise` is a share of each state's deviation.

    Excitation is "random"; "narrow", a tenth as strong; "steps", between two levels; "feedback", from a start far
    away; or "dithered", the same with a fifth of the random inputs added.
    """
    rng = np.random.default_rng(seed)
    truth, rest, trials = plant.model(1 / rate, rng), np.array(plant.rest, dtype=float), []
    low, high = np.transpose(truth.signals.input_bounds)
    for _ in range(2):
        share = {"narrow": 0.1, "feedback": 0.0, "dithered": 0.2}.get(excitation, 1.0)
        levels = random_levels(truth, rng, share, 3.0 if excitation == "steps" else 0.3)

        def policy(time: float, x: Array, levels: Policy = levels) -> list[float]:
            values = np.array(levels(time, x))
            if excitation in ("feedback", "dithered"):
                values[0] -= np.dot(plant.gains, x - rest)
            values = low + (high - low) * (values > (low + high) / 2) if excitation == "steps" else values
            return list(values.clip(low, high))

        reach = {"narrow": 0.02, "feedback": 0.5, "dithered": 0.5}.get(excitation, 0.1)
        trials.append(simulate(truth, rest + reach * rng.uniform(-1, 1, len(rest)) * np.maximum(1, rest), policy, 10))
    deviations = np.vstack([trial.states - trial.states.mean(axis=0) for trial in trials]).std(axis=0)
    return truth, [
        noisy(trial, noise * np.where(truth.signals.is_angle, deviations.clip(max=1), deviations), rng)
        for trial in trials
    ]
