"""The kinds of factor that a learned term may hold, each a function of one sum: its unit's argument."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

Function = Callable[[Mapping[str, Any], Any], Any]

FACTOR_COST = 2.5  # χ²: about what the luckiest of the extra products that one more factor allows gains by chance


class Kind(NamedTuple):
    """Attributes:
    value, slope: of the argument, written with a backend's operations. SymPy's give the printed form.
    family: kinds of one family are offered together, on one argument.
    straight: the deviation of the argument below which a straight line does as well.
    parity: 1 if it is even, -1 if it is odd, and 0 if neither.
    is_lone: at most one such factor stands in a term, and only above the line.
    start: if it is offered on every rate, the first deviation of its argument.
    """

    value: Function
    slope: Function
    family: str
    cost: float = FACTOR_COST
    straight: float = 0.0
    parity: int = 0
    is_lone: bool = False
    start: float | None = None


KINDS = {
    "cos": Kind(lambda f, z: f["cos"](z), lambda f, z: -f["sin"](z), "sinusoid", straight=0.25, parity=1),
    "sin": Kind(lambda f, z: f["sin"](z), lambda f, z: f["cos"](z), "sinusoid", straight=0.25, parity=-1),
    "tanh": Kind(
        lambda f, z: f["tanh"](z),
        lambda f, z: 1 - f["tanh"](z) ** 2,
        "smooth sign",
        straight=1,
        parity=-1,
        is_lone=True,
        start=12.5,
    ),
    "bracket": Kind(lambda f, z: z, lambda f, z: 1, "bracket"),
}
FAMILIES = {kind.family: [name for name in KINDS if KINDS[name].family == kind.family] for kind in KINDS.values()}
