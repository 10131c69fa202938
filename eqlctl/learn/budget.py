"""Bounds on the work of learning, and the numerical setting in which it runs."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter

import numpy as np
import torch
from threadpoolctl import threadpool_limits

log = logging.getLogger("eqlctl")

CALL = 500  # array entries that take as long to compute as one NumPy call takes to begin


class Budget:
    """Work is counted in array entries computed, and not timed, so that a result can be repeated.

    Attributes:
        is_late: whether the clock has cut anything short.
    """

    def __init__(self, work: float = math.inf, seconds: float | None = None) -> None:
        self.left, self.is_late = work, False
        self._deadline = perf_counter() + (math.inf if seconds is None else seconds)

    def spend(self, entries: float, calls: float = 0) -> None:
        self.left -= entries + CALL * calls

    def is_out_of_time(self) -> bool:
        self.is_late |= (is_past := perf_counter() > self._deadline)
        return is_past

    def allows(self, entries: float = 0) -> bool:
        """Whether that much more work may begin."""
        return self.left > entries and not self.is_out_of_time()

    @contextmanager
    def share(self, share: float, activity: str = "") -> Iterator[None]:
        """Within the block, only this share of the work and time that are left may be used."""
        if activity and self.allows():
            log.info("%s", activity)
        deadline, kept = self._deadline, (1 - share) * max(0, self.left) if self.left < math.inf else 0
        self._deadline = min(deadline, perf_counter() + share * (deadline - perf_counter()))
        self.left -= kept
        yield
        self.left, self._deadline = self.left + kept, deadline


@contextmanager
def one_quiet_thread() -> Iterator[None]:
    """The matrices are small, so threads only slow them, and would make results depend on the number of cores.

    Overflow in a bad candidate is routine: it loses, and needs no warning. All is put back afterwards.
    """
    threads, dtype = torch.get_num_threads(), torch.get_default_dtype()
    torch.set_num_threads(1)
    torch.set_default_dtype(torch.float32)  # the networks' own, whatever the user's program prefers
    try:
        with threadpool_limits(1), np.errstate(all="ignore"):
            yield
    finally:
        torch.set_num_threads(threads)
        torch.set_default_dtype(dtype)
