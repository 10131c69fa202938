"""A model as a differentiable torch module."""

import torch
from torch import Tensor, nn

from eqlctl.arrays import Array
from eqlctl.model.operators import Program, operations
from eqlctl.model.stepping import Stepping, unit


class Dynamics(nn.Module):
    """Rates and steps for x (..., states) and u (..., inputs), in x's own dtype and on its device."""

    def __init__(
        self, program: Program, stepping: Stepping, dt: float, is_position: Array, bounds: Array | None, partners: Array
    ) -> None:
        super().__init__()
        self.dt, self._program, self._stepping, self._is_position = dt, program, stepping, is_position.tolist()
        self._bounds, self._partners = bounds, partners

    def forward(self, x: Tensor, u: Tensor) -> Tensor:
        rates = self._program.run(operations("torch") | {"number": x.new_tensor}, [*x.unbind(-1), *u.unbind(-1)])
        return torch.stack(torch.broadcast_tensors(x[..., 0], *rates)[1:], dim=-1)

    def step(self, x: Tensor, u: Tensor) -> Tensor:
        bounds = None if self._bounds is None else (*x.new_tensor(self._bounds), torch.clip)
        x = self._stepping.advance(lambda state: self(state, u), x, self.dt, x.new_tensor(self._is_position), bounds)
        return unit(x, x.new_tensor(self._partners)) if self._partners.any() else x
