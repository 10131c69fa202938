"""What a CasADi function carries from one call to the next, as one vector that starts as zeros."""

import casadi as ca

from eqlctl.controllers.symbolic.layout import Layout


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
    def layout(self) -> Layout:
        return Layout(**{name: value.shape for name, value in self._before.items()})

    @property
    def before(self) -> ca.SX:
        return ca.veccat(*self._before.values())

    @property
    def after(self) -> ca.SX:
        return ca.veccat(*(self._after[name] for name in self._before))
