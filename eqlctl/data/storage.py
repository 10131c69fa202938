"""Trials on disk: a `.npz` archive of plain arrays and a JSON header."""

import io
import json
import zipfile
import zlib
from collections.abc import Iterable

import numpy as np

from eqlctl.data.signals import Signals
from eqlctl.data.trial import Trial, as_trials, common_signals
from eqlctl.errors import EqlctlError
from eqlctl.files import PathLike, read_bytes, write_bytes
from eqlctl.schema import require_format

KIND, FORMAT = "eqlctl trials", 2
MAX_BYTES = 2_000_000_000


def save_trials(trials: Trial | Iterable[Trial], path: PathLike) -> None:
    """Write trials of one system to `path`, exactly as named.

    Examples:
        >>> eqlctl.save_trials(trials, "trials.npz")
    """
    trials = as_trials(trials)
    signals = json.loads(common_signals(trials).model_dump_json(exclude_defaults=True))
    # The oldest format that holds them, so that earlier releases can read them too.
    header = {"kind": KIND, "format": FORMAT if "safe_inputs" in signals else 1, "signals": signals}
    header["notes"] = list(dict.fromkeys(note for trial in trials for note in trial.notes))
    with io.BytesIO() as stream:
        np.savez(
            stream,
            header=np.array(json.dumps(header)),
            lengths=np.array([len(trial.time) for trial in trials]),
            time=np.concatenate([trial.time for trial in trials]),
            states=np.concatenate([trial.states for trial in trials]),
            inputs=np.concatenate([trial.inputs for trial in trials]),
        )
        write_bytes(path, stream.getvalue())


def load_trials(path: PathLike) -> list[Trial]:
    """Read what `save_trials` wrote. Nothing in the file is run.

    Examples:
        >>> eqlctl.save_trials(trials, "trials.npz")
        >>> len(eqlctl.load_trials("trials.npz"))
        2
    """
    content = read_bytes(path, limit=MAX_BYTES)
    try:
        return _unpack(content)
    except EqlctlError as error:
        raise EqlctlError(f"cannot load {path}: {error}") from error
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        LookupError,
        MemoryError,
        RuntimeError,
        TypeError,
        ValueError,
    ) as error:
        raise EqlctlError(f"cannot load {path}: it is damaged or not a trials file ({error})") from error


def _unpack(content: bytes) -> list[Trial]:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
            raise EqlctlError(f"it unpacks to more than the limit of {MAX_BYTES / 1e6:g} MB")
    with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
        header = json.loads(str(arrays["header"]))
        require_format(header, KIND, FORMAT)
        signals, lengths, time = Signals(**header["signals"]), arrays["lengths"], arrays["time"]
        if lengths.sum() != len(time):
            raise EqlctlError("its trial lengths do not add up to its rows")
        pieces = zip(
            np.split(time, np.cumsum(lengths)[:-1]),
            np.split(arrays["states"], np.cumsum(lengths)[:-1]),
            np.split(arrays["inputs"], np.cumsum(lengths - 1)[:-1]),
        )
        return [Trial(*piece, signals, tuple(map(str, header["notes"]))) for piece in pieces]
