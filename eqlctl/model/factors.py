"""The kinds of factor that a learned term may hold, each a function of one sum: its unit's argument.

A new kind needs only an entry in `KINDS`.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from eqlctl.arrays import Array

Function = Callable[..., Any]

FACTOR_COST = 2.5  # χ²: about what the luckiest of the extra products that one more factor allows gains by chance
NOISE_BELOW_ZERO = 0.05  # of its range: so far may noise take a quantity that is never negative
HARMONICS = range(2, 65)


class Start(NamedTuple):
    """Guesses at kind(gain · x + offset; shapes). A number is held. Arrays are a grid, and are then fitted."""

    gain: Any = 1.0
    offset: Any = 0.0
    shapes: tuple[Any, ...] = ()


class Kind(NamedTuple):
    """Attributes:
    value, slope: of (operations, argument, *shapes), in any backend. SymPy's operations give the printed form.
    family: kinds of one family are offered together, on one argument. By default each is its own.
    shapes: how many constants it has besides those of its argument.
    starts: what to try on a variable, given its sorted values; nothing outside the kind's domain.
    angle_starts: the same for a declared angle.
    straight: the deviation of the argument below which a straight line does as well.
    parity: 1 if it is even, -1 if it is odd, and 0 if neither.
    is_lone: it stands only above the line, and at most once in a term.
    scales: its constants also set its size, which the term's own constant has to follow.
    has_exponent: its first shape is one, and so may be a simple fraction.
    has_cusp: its slope may be infinite in the middle of its argument's range.
    start: if it is offered on every rate, the first deviation of its argument.
    """

    value: Function
    slope: Function
    family: str = ""
    shapes: int = 0
    starts: Callable[[Array], Sequence[Start]] = lambda x: ()
    angle_starts: Callable[[Array], Sequence[Start]] = lambda x: ()
    cost: float = FACTOR_COST
    straight: float = 0.0
    parity: int = 0
    is_lone: bool = True
    scales: bool = False
    has_exponent: bool = False
    has_cusp: bool = False
    start: float | None = None


def _is_positive(x: Array) -> bool:
    return bool(x[0] > 0)


def _is_never_negative(x: Array) -> bool:
    return bool(x[0] > -NOISE_BELOW_ZERO * np.ptp(x))


def _changes_sign(x: Array) -> bool:
    return not (_is_never_negative(x) or _is_never_negative(-x[::-1]))


def _rates(x: Array) -> Array:
    """From gentle to steep over the data."""
    return np.geomspace(0.15, 10, 9) / x.std()


def _within(x: Array, count: int = 12) -> Array:
    return np.quantile(x, (np.arange(count) + 0.5) / count)


def _from_beyond(x: Array, *shapes: Array) -> list[Start]:
    """Arguments that reach zero a little below the data, or a little above."""
    gaps = np.ptp(x) * np.geomspace(0.02, 2, 6)[:, None]
    return [Start(1.0, gaps - x[0], shapes), Start(-1.0, gaps + x[-1], shapes)]


def _steps(x: Array) -> list[Start]:
    gains, middles = _rates(x)[2:, None], np.append(_within(x, 7), x[[0, -1]])
    return [Start(gains, -gains * middles)]


_EXPONENTS = np.array([-2.5, -1.4, -0.6, 0.25, 0.4, 0.6, 0.8, 1.3, 1.7, 2.5, 3.5])


def _powers(x: Array) -> list[Start]:
    held = [0.5, 1.5] * _is_never_negative(x) + [-1.0, -2.0] * _is_positive(x)
    free = [_EXPONENTS[(_EXPONENTS > 0) | _is_positive(x)]] * _is_never_negative(x)
    return [*(Start(shapes=(p,)) for p in (*held, *free)), *_from_beyond(x, _EXPONENTS)]


def _hills(x: Array) -> list[Start]:
    gains = 1 / (np.abs(x).max() * np.geomspace(0.02, 4, 9)[:, None])
    powers: list[Any] = [1.0, 2.0, np.array([0.6, 1.5, 2.5, 3.3, 5])] if _is_never_negative(x) else [2.0]
    return [Start(gains, shapes=(n,)) for n in powers]


def _tangents(x: Array) -> list[Start]:
    reach, room = np.abs(x).max(), np.pi - np.ptp(x)
    shifted = [Start(1.0, room * np.linspace(0.05, 0.95, 7) - np.pi / 2 - x[0])] * bool(room > 0)
    return [Start()] * bool(reach < np.pi / 2) + [Start(np.linspace(0.5, 1.45, 5) / reach), *shifted]


def _hill(f: Any, z: Any, n: Any) -> Any:
    return f["power"](z, n) / (1 + f["power"](z, n))


def _wave(name: str, slope: Function, parity: int) -> Kind:
    harmonics = [Start(float(n)) for n in HARMONICS]
    return Kind(
        lambda f, z: f[name](z),
        slope,
        "sinusoid",
        angle_starts=lambda x: harmonics,
        straight=0.25,
        parity=parity,
        is_lone=False,
    )


KINDS = {
    "cos": _wave("cos", lambda f, z: -f["sin"](z), 1),
    "sin": _wave("sin", lambda f, z: f["cos"](z), -1),
    "tanh": Kind(
        lambda f, z: f["tanh"](z),
        lambda f, z: 1 - f["tanh"](z) ** 2,
        "smooth sign",
        starts=lambda x: [Start(_rates(x)[2:])] * _changes_sign(x) + _steps(x),
        straight=0.1,
        parity=-1,
        start=12.5,
    ),
    "atan": Kind(
        lambda f, z: f["atan"](z),
        lambda f, z: 1 / (1 + z**2),
        starts=lambda x: [Start(_rates(x)[1:6])] * _changes_sign(x),
        straight=0.1,
        parity=-1,
    ),
    "logistic": Kind(
        lambda f, z: f["logistic"](z), lambda f, z: (1 - f["tanh"](z / 2) ** 2) / 4, starts=_steps, straight=0.1
    ),
    "exp": Kind(
        lambda f, z: f["exp"](z),
        lambda f, z: f["exp"](z),
        starts=lambda x: [Start(np.append(-_rates(x)[:-1], _rates(x)[:-1]))],
        straight=0.01,
        scales=True,
    ),
    "Arrhenius": Kind(
        lambda f, z, e: f["exp"](e / z),
        lambda f, z, e: -f["exp"](e / z) * e / z**2,
        shapes=1,
        starts=lambda x: [Start(shapes=(-_rates(x)[:-1] * x.mean() ** 2,))] * _is_positive(x),
        scales=True,
    ),
    "log": Kind(
        lambda f, z: f["log"](f["Positive"](z)),
        lambda f, z: (z > 0) / f["Positive"](z),
        starts=lambda x: [Start()] * _is_positive(x) + _from_beyond(x),
    ),
    "power": Kind(
        lambda f, z, p: f["power"](z, p),
        lambda f, z, p: (z > 0) * p * f["power"](z, p - 1),
        shapes=1,
        starts=_powers,
        scales=True,
        has_exponent=True,
    ),
    "odd power": Kind(
        lambda f, z, p: f["sign"](z) * f["power"](f["Abs"](z), p),
        lambda f, z, p: (z != 0) * p * f["power"](f["Abs"](z), p - 1),
        shapes=1,
        starts=lambda x: [Start(shapes=(p,)) for p in (0.5, _EXPONENTS[_EXPONENTS > 0])] * _changes_sign(x),
        has_exponent=True,
        has_cusp=True,
    ),
    "Hill": Kind(
        _hill,
        lambda f, z, n: n * f["power"](z, n - 1) / (1 + f["power"](z, n)) ** 2 * ((z > 0) | (n % 1 == 0)),
        shapes=1,
        starts=_hills,
        has_exponent=True,
    ),
    "abs": Kind(
        lambda f, z: f["Abs"](z),
        lambda f, z: f["sign"](z),
        starts=lambda x: [Start()] * _changes_sign(x) + [Start(1.0, -_within(x))],
        parity=1,
    ),
    "ramp": Kind(
        lambda f, z: f["Max"](z, 0),
        lambda f, z: (1 + f["sign"](z)) / 2,
        starts=lambda x: [
            Start(side, at) for side in (1.0, -1.0) for at in [0.0] * _changes_sign(x) + [-side * _within(x)]
        ],
    ),
    "dead zone": Kind(
        lambda f, z, width: f["deadzone"](z, width),
        lambda f, z, width: 1.0 * (abs(z) > width),
        shapes=1,
        starts=lambda x: [Start(shapes=(_within(np.abs(x), 16),))] * _changes_sign(x),
    ),
    "saturation": Kind(
        lambda f, z, most: f["clip"](z, -most, most),
        lambda f, z, most: 1.0 * (abs(z) < most),
        shapes=1,
        starts=lambda x: [Start(shapes=(_within(np.abs(x), 16),))] * _changes_sign(x),
    ),
    "clip": Kind(
        lambda f, z, low, high: f["clip"](z, low, high),
        lambda f, z, low, high: 1.0 * (low < z) * (z < high),
        shapes=2,
        starts=lambda x: [Start(shapes=(_within(x)[:6, None], _within(x)[6:]))],
    ),
    "tan": Kind(
        lambda f, z: f["tan"](z),
        lambda f, z: 1 + f["tan"](z) ** 2,
        starts=_tangents,
        angle_starts=lambda x: [Start()] * bool(np.ptp(np.round(x / np.pi)) == 0),
        parity=-1,
    ),
    "angle": Kind(lambda f, z: z, lambda f, z: 1, angle_starts=lambda x: [Start()]),
    "wrapped angle": Kind(
        lambda f, z: f["wrap"](z),
        lambda f, z: 1,
        angle_starts=lambda x: [Start(1.0, -np.pi * (round(x.mean() / np.pi) % 2))] * bool(np.ptp(x) < 2 * np.pi),
    ),
    "bracket": Kind(lambda f, z: z, lambda f, z: 1, is_lone=False),
}
KINDS = {name: kind._replace(family=kind.family or name) for name, kind in KINDS.items()}
FAMILIES = {kind.family: [name for name in KINDS if KINDS[name].family == kind.family] for kind in KINDS.values()}
