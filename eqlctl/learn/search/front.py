"""The front of size against error."""

from collections.abc import Callable, Iterable
from typing import TypeVar

Item = TypeVar("Item")


def pareto(items: Iterable[Item], measures: Callable[[Item], tuple[float, float]]) -> list[Item]:
    """Those that no other beats on both (size, error), smallest first."""
    front: list[Item] = []
    for item in sorted(items, key=measures):
        if not front or measures(item)[1] < measures(front[-1])[1]:
            front.append(item)
    return front
