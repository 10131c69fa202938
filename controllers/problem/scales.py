"""How large and how fast a model's states are, from which weights and horizons follow."""

from collections.abc import Mapping
from dataclasses import dataclass

import casadi as ca
import numpy as np

from eqlctl.arrays import Array
from eqlctl.data.limits import Limits, checked_limits, require_unlimited_rotations
from eqlctl.data.rotations import normalised
from eqlctl.errors import EqlctlError, listing
from eqlctl.model.buffered import Buffered, dense_function
from eqlctl.model.model import Model
from eqlctl.model.stepping import ACCURATE, STABLE, Stepping

FAR = 1e3  # sizes from the middle at which a prediction counts as diverged
HUGE = 1e15  # no sensor reads more, and squares of it stay finite
SURE = 5.0  # deviations that noise does not reach
MOST_SUBSTEPS = 16
QUICK = 0.8  # time constants in a step, beyond which neither a cubic nor the midpoint rule can follow a decay
ROTATION_SIZE = 0.5  # by which a turn of one radian moves a quaternion
_USED_SHARE = 0.7  # of the distance from the middle to a limit
_RATE_PER_PACE = 1.3  # a rate's size over that of its position times the pace: a swing-up is quicker than a swing
_MOST_POSES = 0.8  # share of the poses whose swings the pace must cover; the rest may be near a singularity
_MOST_GROWTH = 10  # times the travel in the data, to which a position's size may be raised
_USUAL_TURN, _FASTEST_TURN = 0.1, 0.5  # radians in a step: if nothing shows a pace; and the most that sampling allows
_FLOAT32_ROUNDING = 1e-6


@dataclass(frozen=True)
class Scales:
    """Attributes:
    low, high: (states + inputs,) the limits; infinite where there are none.
    middle, size: (states + inputs,) a typical value, and a deviation from it that counts as large.
    is_sized: (states + inputs,) whether data or limits show that size. Otherwise it is a guess.
    neutral: (inputs,) the safe values, within the limits. A set-point has the middle of its range.
    push: (states,) by how much full input typically changes each rate.
    pace: 1/s, the fastest motion that a plan has to follow.
    stiffness: 1/s, the fastest motion of any kind, decays included. decays: (states,) each one's own.
    """

    low: Array
    high: Array
    middle: Array
    size: Array
    is_sized: Array
    neutral: Array
    push: Array
    pace: float
    stiffness: float
    decays: Array

    @property
    def half_ranges(self) -> Array:
        """(inputs,)"""
        return (self.high - self.low)[len(self.push) :] / 2

    def stepping(self, seconds: float, longest: float = STABLE, own: int = 0) -> Stepping:
        """With substeps of at most `longest` time constants, and up to the model's `own` number for accuracy."""
        stable, accurate = (np.ceil(seconds * self.stiffness / each) for each in (longest, ACCURATE))
        return Stepping(substeps=int(np.clip(max(stable, min(accurate, own)), 1, MOST_SUBSTEPS)))


def scales_of(
    model: Model, limits: Limits, target: Mapping[str, float], speeds: Mapping[str, float] | None = None
) -> Scales:
    """`speeds` are those at which a target moves."""
    names, count = model.signals.variables, len(model.states)
    low, high = _bounds(model, limits)
    limited = np.isfinite(low) & np.isfinite(high)
    seen = model.usual_ranges.astype(float)
    seen[limited] = np.column_stack([low, high])[limited]
    middle, size = seen.mean(axis=1), np.ptp(seen, axis=1) / 2
    size[:count][limited[:count]] *= _USED_SHARE
    is_angle = np.isin(names, model.angles)
    size[is_angle | (size == 0)] = 1.0

    turned, is_rotation = model.signals.rotation_columns, np.isin(range(len(names)), model.signals.rotation_columns)
    size[turned], middle[turned] = ROTATION_SIZE, middle[turned] + 1e-6 * np.eye(4)[0]
    middle = normalised(middle, turned)

    is_open = ~(limited | is_angle | is_rotation)
    is_sized = ~is_open | bool(model.record)
    size[is_open] = np.maximum(size, np.abs([target.get(name, value) for name, value in zip(names, middle)] - middle))[
        is_open
    ]

    by_state, by_input = _jacobians(model, middle, size, is_angle, target)
    if not model.record and np.linalg.matrix_rank(by_state[0]) == count:
        # With no data to show a state's size, take how far full input moves its steady value.
        reach = np.abs(np.linalg.solve(by_state[0], by_input[0])) @ size[count:]
        size[:count] = np.where(is_open[:count], np.maximum(size[:count], reach / 2), size[:count])
    roots = np.linalg.eigvals(by_state)
    swings = float(np.quantile(np.maximum(roots.real, np.abs(roots.imag)).max(axis=1), _MOST_POSES))
    push = np.median(np.abs(by_input) @ size[count:], axis=0)
    for state in range(len(model.signals.logged), count):  # an input may act through a hidden lag
        reach = min(size[state], push[state] / (np.median(np.abs(by_state[:, state, state])) + 1e-300))
        push += reach * np.median(np.abs(by_state[:, :, state]), axis=0) * (push == 0) * (1 - model.is_position)
    # A thrust that turns with a body pushes sideways by as much as a turn tilts it.
    tilts = np.median(np.linalg.norm(by_state[:, :, turned.ravel()], axis=2), axis=0) * ROTATION_SIZE
    push, paces = np.maximum(push, tilts * (1 - model.is_position)), []
    for state in range(count):
        if state in model.rates:
            rate, gain = model.rates[state]
            if swings and not (limited[state] or is_angle[state]):
                # Short trials may show far less travel than the motor has in one swing.
                size[state] = np.clip(abs(gain) * push[rate] / swings**2, size[state], _MOST_GROWTH * size[state])
            paces.append(np.sqrt(abs(gain) * push[rate] / size[state]))
        elif not model.is_rate[state]:
            paces.append(push[state] / size[state])
    radians = np.linalg.norm(by_state[0, turned.ravel()][:, model.spins], axis=0) / ROTATION_SIZE + 1e-300
    paces += np.sqrt(radians * push[model.spins]).tolist()
    pace = max(swings, min((each for each in paces if each > 0), default=0.0)) or _USUAL_TURN / model.dt
    # A target that crosses a state's size sooner than that sets the pace itself.
    pace = min(
        max([pace, *((speeds or {}).get(name, 0) / each for name, each in zip(names, size))]), _FASTEST_TURN / model.dt
    )
    for position, (rate, gain) in sorted(model.rates.items()):
        size[rate], middle[rate] = _RATE_PER_PACE * pace * size[position] / abs(gain), 0.0
        is_sized[rate] |= is_sized[position]
    size[model.spins], middle[model.spins], is_sized[model.spins] = _RATE_PER_PACE * pace / radians, 0.0, True
    decays = -np.median(np.diagonal(by_state, axis1=1, axis2=2), axis=0)
    neutral = model.signals.neutral((low[count:], high[count:]))
    return Scales(low, high, middle, size, is_sized, neutral, push, pace, float(np.abs(roots).max()), decays)


def _bounds(model: Model, limits: Limits) -> tuple[Array, Array]:
    names = model.signals.variables
    low, high = np.array([(-np.inf, np.inf)] * len(model.states) + list(model.signals.input_bounds)).T
    require_unlimited_rotations(model.signals, limits)
    for name, (least, most) in checked_limits(limits, names).items():
        if name in model.inputs:
            least, most = _input_limits(model, name, least, most)
        if not least < most:
            raise EqlctlError(f"the limits of {name!r}, {limits[name]!r}, leave no room")
        low[names.index(name)], high[names.index(name)] = least, most
    ranges = model.record.ranges if model.record else {}
    for name, (least, most) in zip(model.inputs, model.signals.input_bounds):
        if least == most or np.ptp(ranges.get(name, (0, 1))) == 0:
            raise EqlctlError(f"the input {name!r} never varied, so its effect is unknown; record trials that move it")
    if not any(symbol.name in model.inputs for rate in model.equations.values() for symbol in rate.free_symbols):
        raise EqlctlError(f"no input appears in the equations (inputs: {listing(model.inputs)}), so nothing can steer")
    return low, high


def _input_limits(model: Model, name: str, least: float, most: float) -> tuple[float, float]:
    """They replace the range of a log or of narrowed trials, but must lie within bounds that were declared."""
    signals = model.signals
    own = signals.input_bounds[model.inputs.index(name)]
    least, most = (own_end if np.isinf(end) else end for end, own_end in zip((least, most), own))
    if model.record and name in model.record.logged_bounds and not (signals.action_values or signals.action_space):
        return least, most
    low, high = signals.declared_bounds[name]
    if max(low - least, most - high) > _FLOAT32_ROUNDING * (high - low):
        raise EqlctlError(
            f"the limits of {name!r}, ({least:g}, {most:g}), reach beyond its declared bounds, ({low:g}, {high:g})"
        )
    return max(least, low), min(most, high)


def _jacobians(
    model: Model, middle: Array, size: Array, is_angle: Array, target: Mapping[str, float]
) -> tuple[Array, Array]:
    """∂f/∂x and ∂f/∂u at rest: at the target, and at poses all around it; the latter at any input."""
    count, samples = len(model.states), 64
    spread = np.where(is_angle, np.pi, size)
    points = middle + spread * np.random.default_rng(0).uniform(-1, 1, (samples, len(size)))
    points[: samples // 4, :count] = [target.get(name, value) for name, value in zip(model.states, middle)]
    points[:, np.flatnonzero(model.is_rate)] = 0
    points = normalised(points, model.signals.rotation_columns)
    point = ca.SX.sym("point", len(size))
    slopes = ca.jacobian(model.to_casadi()(point[:count], point[count:]), point).T
    jacobians = Buffered(dense_function("slopes", [point], [slopes]).map(samples))
    idle, driven = (
        np.nan_to_num(jacobians(each)[0].reshape(samples, count, -1), posinf=0, neginf=0)
        for each in (np.where(np.arange(len(size)) < count, points, middle), points)
    )
    return idle[:, :, :count], driven[:, :, count:]
