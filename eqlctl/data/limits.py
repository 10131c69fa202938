"""Limits as users give them."""

from collections.abc import Mapping, Sequence

import numpy as np

from eqlctl.data.signals import Signals
from eqlctl.errors import EqlctlError, listing, require_known

Limits = Mapping[str, tuple[float | None, float | None]]


def checked_limits(limits: Limits, names: Sequence[str]) -> dict[str, tuple[float, float]]:
    """An open side is infinite."""
    if not isinstance(limits, Mapping):
        raise EqlctlError(f"limits must map each name to (low, high), such as {{{names[0]!r}: (-1, 1)}}")
    require_known(limits, names, "name in limits")
    found = {}
    for name, pair in limits.items():
        try:
            low, high = (
                open_end if end is None else float(end) for end, open_end in zip(pair, (-np.inf, np.inf), strict=True)
            )
        except (TypeError, ValueError):
            raise EqlctlError(f"the limits of {name!r} must be (low, high), not {pair!r}") from None
        if not low < high:
            raise EqlctlError(f"the limits of {name!r}, {pair!r}, leave no room")
        found[name] = low, high
    return found


def require_unlimited_rotations(signals: Signals, limits: Limits) -> None:
    if named := [name for rotation in signals.rotations for name in rotation if name in limits]:
        raise EqlctlError(
            f"{listing(named)} cannot have limits, since q and -q are one rotation; trials keep it near its start, and "
            "an MPC can limit an output such as the tilt"
        )


def narrowed(signals: Signals, limits: Mapping[str, tuple[float, float]]) -> Signals:
    """With each input's bounds cut to its limits."""
    bounds = []
    for name, (low, high) in zip(signals.inputs, signals.input_bounds):
        least, most = limits.get(name, (low, high))
        if least > high or most < low:
            raise EqlctlError(f"the limits of {name!r} leave nothing of its bounds, ({low:g}, {high:g})")
        bounds.append((max(low, least), min(high, most)))
    return signals.replace(input_bounds=bounds)
