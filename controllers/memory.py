"""What a CasADi function carries from one call to the next, as one vector that starts as zeros."""

import casadi as ca
import numpy as np

from eqlctl.arrays import Array


class Memory:
    def __init__(self) -> None:
        self._before: dict[str, ca.SX] = {}
        self._after: dict[str, ca.SX] = {}

    def recall(self, name: str, *shape: int) -> ca.SX:
        """The value that the last call kept under this name."""
        self._before[name] = ca.SX.sym(name, *shape)
        return ca.SX(self._before[name])

    def keep(self, **values: ca.SX) -> None:
        self._after |= values

    @property
    def shapes(self) -> dict[str, tuple[int, int]]:
        return {name: value.shape for name, value in self._before.items()}

    @property
    def before(self) -> ca.SX:
        return ca.veccat(*self._before.values())

    @property
    def after(self) -> ca.SX:
        return ca.veccat(*(self._after[name] for name in self._before))


def blocks_of(vector: Array, shapes: dict[str, tuple[int, int]]) -> dict[str, Array]:
    """Views of each value in a memory's vector."""
    parts = np.split(vector, np.cumsum([rows * columns for rows, columns in shapes.values()]))
    return {name: part.reshape(shape, order="F") for (name, shape), part in zip(shapes.items(), parts)}
