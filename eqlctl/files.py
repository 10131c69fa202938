"""Reading and writing whole files, with one-line errors."""

import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from eqlctl.errors import EqlctlError

PathLike = str | os.PathLike[str]


def write_bytes(path: PathLike, content: bytes) -> None:
    write_together({path: content})


def write_together(contents: Mapping[PathLike, bytes]) -> None:
    """Every file appears whole, or all stay as they were. One that is replaced keeps its mode."""
    with ExitStack() as drafts, ExitStack() as undo:
        moves = [(path, *_drafted(path, content, drafts)) for path, content in contents.items()]
        for done, (path, draft, target) in enumerate(moves, 1):
            with _naming(path):
                if not target.exists():
                    undo.callback(target.unlink, missing_ok=True)
                elif done < len(moves):
                    undo.callback(_drafted(path, target.read_bytes(), drafts)[0].replace, target)
                draft.replace(target)
        undo.pop_all()


def _drafted(path: PathLike, content: bytes, drafts: ExitStack) -> tuple[Path, Path]:
    """A file that holds the content until `drafts` closes, and the one beside it that it is to replace."""
    with _naming(path):
        target = Path(path).resolve()
        if target.exists() and not target.is_file():
            raise EqlctlError(f"cannot write {path}: it is not a regular file")
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.parent / f".{uuid.uuid4().hex}.part"
        with draft.open("xb") as stream:
            drafts.callback(draft.unlink, missing_ok=True)
            if target.exists():
                shutil.copymode(target, draft)
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
    return draft, target


@contextmanager
def _naming(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise EqlctlError(f"cannot write {path}: {error.strerror or error}") from error


def read_bytes(path: PathLike, *, limit: int) -> bytes:
    try:
        if Path(path).stat().st_size > limit:
            raise EqlctlError(f"{path} is larger than the limit of {limit / 1e6:g} MB")
        return Path(path).read_bytes()
    except OSError as error:
        raise EqlctlError(f"cannot read {path}: {error.strerror or error}") from error
