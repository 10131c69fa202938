"""Calling a CasADi function without converting its arguments."""

from typing import Any

import casadi as ca
import numpy as np

from eqlctl.arrays import Array


class Buffered:
    """A CasADi function bound to NumPy arrays. A CasADi matrix (r, c) is the NumPy array (c, r).

    Write into `inputs`, call `run()`, and read `outputs`, which the next run overwrites.
    """

    def __init__(self, function: ca.Function) -> None:
        self.function = function
        self.inputs = [np.zeros(function.size_in(index)[::-1]) for index in range(function.n_in())]
        self.outputs = [np.zeros(function.size_out(index)[::-1]) for index in range(function.n_out())]
        self.run_as(self.function)

    def __getstate__(self) -> tuple[Any, ...]:
        return self.function, self.inputs, self.outputs

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.function, self.inputs, self.outputs = state
        self.run_as(self.function)

    def run_as(self, function: ca.Function) -> None:
        """Run an equivalent function on the same arrays. A copy goes back to the first one."""
        self._buffer, self.run = function.buffer()
        for index, values in enumerate(self.inputs):
            if values.size:
                self._buffer.set_arg(index, values.reshape(-1).data)
        for index, values in enumerate(self.outputs):
            if values.size:
                self._buffer.set_res(index, values.reshape(-1).data)

    def __call__(self, *arguments: Any) -> list[Array]:
        """Run on `arguments`, which broadcast, and give copies of the results."""
        for buffer, argument in zip(self.inputs, arguments, strict=True):
            buffer[...] = argument
        self.run()
        return [values.copy() for values in self.outputs]


def dense_function(name: str, inputs: list[Any], outputs: list[Any]) -> ca.Function:
    """A function whose outputs have no structural zeros, as `Buffered` needs."""
    return ca.Function(name, inputs, [ca.densify(output) for output in outputs], {"cse": True})
