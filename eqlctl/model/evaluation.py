"""Running a program on rows of numbers."""

from functools import cached_property, lru_cache

import casadi as ca
import numpy as np

from eqlctl.arrays import Array
from eqlctl.model.buffered import Buffered, dense_function
from eqlctl.model.operators import Program, operations

LONG, FEW_ROWS = 500, 300  # NumPy takes as long to begin a step as CasADi takes for that many rows of it


class Evaluator:
    """(..., first variables), (..., the others) → (..., outputs)"""

    def __init__(self, program: Program) -> None:
        self._program, self._mapped = program, lru_cache(4)(lambda rows: self._function.map(rows))

    def __call__(self, x: Array, u: Array) -> Array:
        shape = np.broadcast_shapes(x.shape[:-1], u.shape[:-1])
        columns = [values[..., index] for values in (x, u) for index in range(values.shape[-1])]
        if len(self._program.steps) > LONG and 0 < (rows := int(np.prod(shape))) < FEW_ROWS:
            points = np.concatenate([np.broadcast_to(each, (*shape, each.shape[-1])) for each in (x, u)], axis=-1)
            return Buffered(self._mapped(rows))(points.reshape(rows, -1))[0].reshape(*shape, -1)
        results = np.empty((*shape, len(self._program.outputs)))
        with np.errstate(all="ignore"):
            for index, result in enumerate(self._program.run(operations("numpy"), columns)):
                results[..., index] = result
        return results

    @cached_property
    def _function(self) -> ca.Function:
        given = ca.SX.sym("variables", self._program.variables)
        results = self._program.run(operations("casadi"), given.elements())
        return dense_function("program", [given], [ca.SX(ca.vertcat(*results))])
