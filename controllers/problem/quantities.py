"""All that a target, a limit or a weight can name: the states, the commanded inputs and the outputs."""

from collections.abc import Mapping
from typing import Any

import casadi as ca
import numpy as np

from eqlctl.arrays import Array
from eqlctl.controllers.problem.outputs import Outputs
from eqlctl.controllers.problem.poles import working_range
from eqlctl.controllers.problem.scales import QUICK, Scales
from eqlctl.controllers.symbolic.algebra import wrapped
from eqlctl.data.rotations import normalised
from eqlctl.errors import EqlctlError
from eqlctl.model.buffered import Buffered, dense_function
from eqlctl.model.model import Model

PROBES, PROJECTIONS = 64, 60  # points of the working range, and Newton steps that take each onto an output's limit
ASIDE = 1e-9  # sizes by which outputs are read off the state, since a norm has no slope at exactly zero
SHARPEST = 1e-3  # sizes: a limit with a smaller radius is a corner


class Quantities:
    """Attributes:
    names, low, high, middle, size: (quantities,) as in `Scales`.
    is_periodic: an angle is, unless its limits leave it only a part of the circle.
    limited, sides, ends, units: (limits,) of each limit on a state or an output: its quantity, +1 if it is an upper
        one and else -1, its value, and the change that counts as large there.
    least_radius: that of the smallest obstacle, in sizes; at most 1.
    """

    def __init__(
        self,
        model: Model,
        scales: Scales,
        outputs: Outputs,
        limits: Mapping[str, tuple[float, float]],
        target: Mapping[str, float],
    ) -> None:
        self.outputs, self.names, self._states = outputs, model.signals.variables + outputs.names, len(model.states)
        self._aside = ASIDE * (scales.size * np.sin(1 + np.arange(len(scales.size))))[: self._states]
        count, ends = len(scales.size), np.reshape([limits.get(n, (-np.inf, np.inf)) for n in outputs.names], (-1, 2))
        self.low, self.high = np.append(scales.low, ends[:, 0]), np.append(scales.high, ends[:, 1])
        is_angle, span = np.isin(self.names, model.angles), self.high - self.low
        is_whole_turn = is_angle & np.isclose(span, 2 * np.pi)  # every direction is within such limits
        self._is_sector = is_angle & (span < 2 * np.pi) & ~is_whole_turn
        self.is_periodic = is_angle & ~self._is_sector

        low, high = working_range(model, scales, scales.middle)
        probes = np.random.default_rng(0).uniform(low, high, (PROBES, count))[:, : self._states]
        probes = normalised(probes, model.signals.rotation_columns)
        middle, size = _spreads(outputs, probes)
        size = np.maximum(size, np.abs([target.get(name, at) for name, at in zip(outputs.names, middle)] - middle))
        self.middle, self.size = np.append(scales.middle, middle), np.append(scales.size, size)

        is_soft = ~np.isin(self.names, model.inputs) & ~is_whole_turn
        self.limited, upper = np.nonzero(np.isfinite([self.low, self.high]).T & is_soft[:, None])
        self.sides, self.ends = 2.0 * upper - 1, np.where(upper, self.high[self.limited], self.low[self.limited])
        self.units = np.minimum(self.size, span / 2)[self.limited]
        reads = np.vstack([np.eye(count, self._states, dtype=bool), outputs.reads])
        self._limited_decays, self.least_radius = scales.decays * reads[self.limited].any(axis=0), 1.0
        for row in np.flatnonzero(self.limited >= count):
            limit = self.limited[row] - count, self.ends[row], self.sides[row]
            depth, radius = _shape_at(outputs, *limit, probes, scales.size[: self._states])
            self.units[row], self.least_radius = min(self.units[row], depth), min(self.least_radius, radius)

    def quick_within(self, seconds: float) -> Array:
        """A mask of the states on which a limit depends, and which all but settle in that time."""
        return seconds * self._limited_decays > QUICK

    def of(self, x: Any, u: Any) -> Any:
        return ca.vertcat(x, u, self.outputs.function(x + self._aside))

    def lifted(self, x: Any) -> Any:
        """The states, with each angle that has a sector counted within half a turn of its middle."""
        parts = zip(ca.vertsplit(x), self.middle, self._is_sector)
        return ca.vertcat(
            *(middle + wrapped(each - middle) if is_sector else each for each, middle, is_sector in parts)
        )

    def excess(self, values: Any) -> Any:
        """(limits,) the units by which these quantities are beyond each; negative within it."""
        return (values[self.limited.tolist(), 0] - ca.DM(self.ends)) * ca.DM(self.sides / self.units)

    def excess_at(self, x: Any) -> Any:
        return self.excess(self.of(x, np.zeros(len(self.names) - self._states - len(self.outputs.names))))


def _spreads(outputs: Outputs, probes: Array) -> tuple[Array, Array]:
    """Each output's middle and half-range over most of the probes, so that a few near a pole do not set them."""
    values = outputs.function.map(len(probes))(probes.T).full()
    found = np.zeros((len(values), 2))
    for row, (name, each) in enumerate(zip(outputs.names, values)):
        if not np.isfinite(each).any():
            raise EqlctlError(f"the output {name!r} is nowhere finite; use casadi.sin, not math.sin")
        found[row] = np.quantile(each[np.isfinite(each)], [0.05, 0.95])
    reach = np.ptp(found, axis=1) / 2
    return found.mean(axis=1), np.where(reach > 0, reach, 1.0)


def _shape_at(
    outputs: Outputs, output: int, end: float, side: float, probes: Array, sizes: Array
) -> tuple[float, float]:
    """How far beyond its limit an output gets within one size of it, and after how many sizes.

    For an obstacle that is about its radius, so a distance and its square give much the same margin. The former is
    infinite if no probe gets to the limit.
    """
    x, lengths = ca.SX.sym("x", len(sizes)), np.geomspace(SHARPEST, 1, 31)
    excess = ca.Function("excess", [x], [side * (outputs.function(x)[int(output)] - end)])
    slopes = ca.gradient(excess(x), x) * sizes
    step, normal = excess(x) / ca.norm_2(slopes), sizes * slopes / ca.norm_2(slopes)
    depths = ca.vertcat(*(excess(x + length * normal) for length in lengths))
    mapped = Buffered(dense_function("project", [x], [x - step * normal, step, depths]).map(len(probes)))
    for _ in range(PROJECTIONS):
        probes, steps, found = mapped(probes)
    arrived = np.nan_to_num(found[(np.abs(steps[:, 0]) < SHARPEST / 10) & (found > 0).any(axis=1)])
    if not len(arrived):
        return np.inf, 1.0
    return float(np.median(arrived.max(axis=1))), float(np.median(lengths[arrived.argmax(axis=1)]))
