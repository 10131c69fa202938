"""The numerical setting in which learning runs."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from threadpoolctl import threadpool_limits


@contextmanager
def one_quiet_thread() -> Iterator[None]:
    """The matrices are small, so threads only slow them, and would make results depend on the number of cores.

    Overflow in a bad candidate is routine: it loses, and needs no warning. All is put back afterwards.
    """
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1), np.errstate(all="ignore"):
            yield
    finally:
        torch.set_num_threads(threads)
