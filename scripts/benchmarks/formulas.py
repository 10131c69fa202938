"""The regression tasks of the EQL÷ paper (Sahoo, Lampert and Martius, ICML 2018), and random sparse networks."""

from typing import Any, NamedTuple

import numpy as np
import sympy
from sympy import cos, pi, sin

from eqlctl.arrays import Array

SYMBOLS = x1, x2, x3, x4 = sympy.symbols("x0:4")
NOISE = 0.01
_s, _c = sin(pi * x2 / 2), cos(pi * x2 / 2)
_joints = [sum(SYMBOLS[: count + 1]) for count in range(4)]
TASKS = {
    "division": [sin(pi * x1) / (x2**2 + 1)],
    "F-1": [(sin(pi * x1) + sin(2 * pi * x2 + pi / 8) + x2 - x3 * x4) / 3],
    "F-2": [(sin(pi * x1) + x2 * cos(2 * pi * x1 + pi / 4) + x3 - x4**2) / 3],
    "F-3": [((1 + x2) * sin(pi * x1) + x2 * x3 * x4) / 3],
    "F-4": [(sin(pi * x1) + cos(2 * x2 * sin(pi * x1)) + x2 * x3 * x4) / 2],
    "cart": [
        x3,
        x4,
        (-x1 - 0.01 * x3 + x4**2 * _s + 0.1 * x4 * _c + 9.81 * _s * _c) / (5 * (1 + _s**2)),
        (-0.2 * x4 - 19.62 * _s + x1 * _c + 0.01 * x3 * _c - x4**2 * _s * _c) / (10 * (1 + _s**2)),
    ],
    "arm": [sum(wave(joint) for joint in _joints) / 2 for wave in (cos, sin)],
}


class Data(NamedTuple):
    """Rows of (features, outputs): for training, and from twice the range for testing."""

    x: Array
    y: Array
    test_x: Array
    test_y: Array


def random_network(seed: int) -> sympy.Expr:
    """Two hidden layers of three random units, each with one or two weights of size 0.5 to 2 (times π into a wave)."""
    rng = np.random.default_rng(seed)

    def mixed(values: list[sympy.Expr], count: Any) -> sympy.Expr:
        weights = rng.uniform(0.5, 2, count) * rng.choice([-1, 1], count)
        return sum(float(w) * values[i] for w, i in zip(weights, rng.choice(len(values), count, replace=False)))

    def unit(values: list[sympy.Expr]) -> sympy.Expr:
        kind = rng.integers(4)
        if kind == 3:
            return mixed(values, 1) * mixed(values, 1)
        total = mixed(values, rng.integers(1, 3))
        return total if kind == 0 else (sin, cos)[kind - 1](np.pi * total)

    values = list(SYMBOLS)
    for _ in range(2):
        values = [unit(values) for _ in range(3)]
    return mixed(values, rng.integers(1, 3))


def sample(task: str, seed: int, rows: int = 10_000) -> Data:
    rng = np.random.default_rng(seed)
    truth = [random_network(seed)] if task == "random" else TASKS[task]
    width, reach = 2 if task == "division" else 4, np.pi / 2 if task == "arm" else 1.0
    wide = rng.uniform(-2, 2, (20_000, width))
    x, test_x = reach * rng.uniform(-1, 1, (rows, width)), reach * wide[np.abs(wide).max(axis=1) > 1][:5000]
    function = sympy.lambdify(SYMBOLS[:width], truth)
    y, test_y = (np.column_stack(function(*points.T)) for points in (x, test_x))
    return Data(x, rng.normal(y, NOISE), test_x, rng.normal(test_y, 0 if task == "random" else NOISE))


def rms(predicted: Array, expected: Array) -> float:
    """Averaged over the outputs."""
    errors = np.sqrt(np.mean((np.reshape(predicted, expected.shape) - expected) ** 2, axis=0))
    return float(np.nan_to_num(errors.mean(), nan=np.inf, posinf=np.inf))


def skeleton(expression: sympy.Expr) -> tuple[list[str], ...]:
    """The terms above and below the line, with each sinusoid reduced to its frequencies to one decimal."""
    plain = {}
    for wave in expression.atoms(sin, cos):
        slopes = [
            round(abs(float(wave.args[0].diff(symbol).subs(dict.fromkeys(SYMBOLS, 0.5)))), 1) for symbol in SYMBOLS
        ]
        plain[wave] = sympy.Symbol(f"wave{slopes}")
    parts = sympy.fraction(expression.xreplace(plain))
    return tuple(sorted(map(str, sympy.expand(part).as_coefficients_dict())) for part in parts)
