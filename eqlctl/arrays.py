"""Array types and angle arithmetic that every part uses."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def wrap(angle: Any) -> Any:
    """The same direction within [-π, π)."""
    return (angle + np.pi) % (2 * np.pi) - np.pi


def stretches(flags: Array) -> list[tuple[int, int]]:
    """(start, stop) of every unbroken run of true flags."""
    edges = np.flatnonzero(np.diff(flags.astype(int), prepend=0, append=0))
    return list(zip(edges[::2].tolist(), edges[1::2].tolist()))
