"""The exported C controller as a policy, through ctypes."""

import ctypes
import shutil
import subprocess
from pathlib import Path
from time import perf_counter
from typing import Any, get_args

import numpy as np

import eqlctl
from eqlctl.controllers.episode import Status, Step

COMPILER = shutil.which("cc")


def build(folder: Path, *flags: str) -> ctypes.CDLL:
    command = [str(COMPILER), "-std=c99", "-shared", "-fPIC", *flags, "-o", "eqlctl.so", "eqlctl.c", "-lm"]
    subprocess.run(command, cwd=folder, check=True)
    return ctypes.CDLL(str(folder / "eqlctl.so"))


class CompiledPolicy:
    def __init__(self, model: eqlctl.Model, library: ctypes.CDLL) -> None:
        self.model, self._library = model, library
        self._memory = (ctypes.c_double * (ctypes.c_ulong.in_dll(library, "eqlctl_controller_size").value // 8))()
        self._inputs = (ctypes.c_double * len(model.inputs))()
        self.reset()

    def reset(self) -> None:
        self._library.eqlctl_reset(self._memory)

    def __call__(self, observation: Any) -> Any:
        entries = (ctypes.c_double * len(observation))(*observation)
        began = perf_counter()
        status = self._library.eqlctl_step(self._memory, entries, self._inputs)
        self.last = Step(get_args(Status)[status], np.empty(0), np.empty(0), perf_counter() - began, 1)
        return np.array(self._inputs, dtype=np.float32)
