"""The exported C controller as a policy, through ctypes."""

import ctypes
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

import eqlctl
from eqlctl.controllers.status import STATUSES, Status, Step

COMPILER = shutil.which("cc")


def build(folder: Path, *flags: str) -> ctypes.CDLL:
    command = [str(COMPILER), "-std=c99", "-shared", "-fPIC", *flags, "-o", "eqlctl.so", "eqlctl.c", "-lm"]
    subprocess.run(command, cwd=folder, check=True)
    return ctypes.CDLL(str(folder / "eqlctl.so"))


class CompiledPolicy:
    def __init__(self, model: eqlctl.Model, library: ctypes.CDLL, real: Any = ctypes.c_double) -> None:
        self.model, self._library, self._real = model, library, real
        self._memory = ctypes.create_string_buffer(ctypes.c_ulong.in_dll(library, "eqlctl_controller_size").value)
        self._inputs = (real * len(model.signals.without_disturbances.inputs))()
        self.reset()

    def reset(self) -> None:
        self._library.eqlctl_reset(self._memory)

    def set_target(self, values: Iterable[float]) -> Status:
        return STATUSES[self._library.eqlctl_set_target(self._memory, self._array(values))]

    def __call__(self, observation: Any, disturbances: dict[str, float] | None = None) -> Any:
        if disturbances:
            self._library.eqlctl_set_disturbances(self._memory, self._array(disturbances.values()))
        entries = self._array(observation)
        began = perf_counter()
        status = self._library.eqlctl_step(self._memory, entries, self._inputs)
        self.last = Step(
            STATUSES[status],
            np.empty(0),
            np.empty(0),
            perf_counter() - began,
            1,
            bool(self._library.eqlctl_stopped(self._memory)),
        )
        return np.array(self._inputs, dtype=np.float32)

    def _array(self, values: Iterable[float]) -> Any:
        return (self._real * len(values := list(values)))(*values)
