"""Which transitions are fitted, which are held out, and which are left out altogether."""

from collections.abc import Sequence

import numpy as np

from eqlctl.arrays import Array
from eqlctl.learn.prepare import Transitions

LEAST_USABLE = 0.3  # if less than this share would be left, what is left out is the rule and not the exception


class Exclusions:
    """An end stop would ruin the first fit, so that leaves out the edges of each position's range."""

    def __init__(self, data: Transitions, positions: Sequence[int]) -> None:
        self._data, self._reserved = data, data.held_out()
        self._edges = {
            (position, end): edge
            for position in positions
            for end, edge in zip(("lowest", "highest"), data.edges(position))
        }
        inner = data.valid & ~np.any([*self._edges.values(), np.zeros_like(data.valid)], axis=0)
        self.usable = inner if inner.sum() >= LEAST_USABLE * data.valid.sum() else data.valid
        self.notes: list[str] = []

    @property
    def training(self) -> Array:
        return self.usable & ~self._reserved

    @property
    def held_out(self) -> Array:
        usable = self.usable & self._reserved
        return usable if usable.any() else self._reserved

    def revise(self, gross: Array, pushed: Array) -> None:
        """Given the transitions that a formula misses by far: take back each edge that it explains.

        Those and the `pushed` ones are left out.
        """
        data, stopped, notes = self._data, np.zeros_like(gross), []
        elsewhere = (gross & self.usable).sum() / self.usable.sum()
        # Edges of different positions overlap, so the one with the most misses claims them first.
        for (position, end), edge in sorted(self._edges.items(), key=lambda item: -(gross & item[1]).sum()):
            if (gross & edge & ~stopped).sum() > max(2, 2 * elsewhere * edge.sum()):
                stopped |= edge
                place = f"the {end} {data.signals.states[position]}"
                notes.append(f"Left out {edge.sum()} steps near {place}, which the equations miss, as at an end stop.")
        gross = gross | pushed
        if count := int((gross & ~stopped).sum()):
            notes.append(f"Left out {count} steps that the equations miss by far, as after a push or a glitch.")
        usable = data.valid & ~gross & ~stopped
        if (usable & ~self._reserved).sum() >= LEAST_USABLE * data.valid.sum():
            self.usable, self.notes = usable, notes
