"""Named blocks in one vector, alike for CasADi and NumPy."""

from types import SimpleNamespace
from typing import Any

import casadi as ca
import numpy as np

from eqlctl.arrays import Array


class Layout:
    """Each block has a length, or (rows, columns). `spans` maps each name to its slice of the vector."""

    def __init__(self, **shapes: int | tuple[int, int]) -> None:
        self.shapes = {name: (shape, 1) if isinstance(shape, int) else shape for name, shape in shapes.items()}
        self._edges = np.cumsum([0, *(rows * columns for rows, columns in self.shapes.values())]).tolist()
        self.spans = dict(zip(shapes, map(slice, self._edges, self._edges[1:])))
        self.size: int = self._edges[-1]

    def split(self, vector: Any) -> SimpleNamespace:
        parts = zip(self.shapes.items(), ca.vertsplit(vector, self._edges))
        return SimpleNamespace(**{name: part.reshape(shape) for (name, shape), part in parts})

    def join(self, blocks: SimpleNamespace | None = None, **changes: Any) -> Any:
        given = (vars(blocks) if blocks else {}) | changes
        return ca.densify(ca.veccat(*(given[name] for name in self.shapes)))

    def table(self, count: int, **blocks: Any) -> Any:
        """That many vectors side by side. A block of one column is the same in all."""
        rows = (ca.MX(blocks[name]) for name, (length, _) in self.shapes.items() if length)
        return ca.densify(ca.vertcat(*(ca.repmat(row, 1, count // row.size2()) for row in rows)))

    def view(self, vector: Array, name: str) -> Array:
        """(columns, rows), as `Buffered` holds a matrix."""
        return vector[self.spans[name]].reshape(self.shapes[name][::-1])
