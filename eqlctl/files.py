"""Reading and writing whole files, with one-line errors."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from eqlctl.errors import EqlctlError

PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A stream whose bytes appear at `path` all at once, or not at all."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise EqlctlError(f"cannot write {path}: it is not a regular file")
    draft = target.parent / f".{uuid.uuid4().hex}.part"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("xb") as stream:
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise EqlctlError(f"cannot write {path}: {error.strerror or error}") from error


def write_bytes(path: PathLike, content: bytes) -> None:
    with replacing(path) as stream:
        stream.write(content)


def read_bytes(path: PathLike, *, limit: int) -> bytes:
    try:
        if Path(path).stat().st_size > limit:
            raise EqlctlError(f"{path} is larger than the limit of {limit / 1e6:g} MB")
        return Path(path).read_bytes()
    except OSError as error:
        raise EqlctlError(f"cannot read {path}: {error.strerror or error}") from error
