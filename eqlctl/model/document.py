"""The model file: versioned JSON."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from eqlctl.data.signals import Signals
from eqlctl.errors import EqlctlError
from eqlctl.files import PathLike, read_bytes, write_bytes
from eqlctl.model.mechanics import Mechanics
from eqlctl.model.record import Record
from eqlctl.model.stepping import Stepping
from eqlctl.model.trees import from_trees, to_tree
from eqlctl.schema import Schema, require_format

KIND, FORMAT = "eqlctl model", 1
MAX_BYTES = 5_000_000


class SavedMechanics(Schema):
    joints: tuple[tuple[str, str], ...]
    mass: tuple[tuple[Any, ...], ...]
    potential: Any
    forces: tuple[Any, ...]

    @classmethod
    def of(cls, mechanics: Mechanics) -> "SavedMechanics":
        return cls(
            joints=mechanics.joints,
            mass=tuple(tuple(map(to_tree, row)) for row in mechanics.mass),
            potential=to_tree(mechanics.potential),
            forces=tuple(map(to_tree, mechanics.forces)),
        )

    def restored(self, variables: Sequence[str]) -> Mechanics:
        trees = [*(entry for row in self.mass for entry in row), self.potential, *self.forces]
        parts = iter(from_trees(trees, variables))
        mass = tuple(tuple(next(parts) for _ in row) for row in self.mass)
        return Mechanics(self.joints, mass, next(parts), tuple(parts))


class SavedModel(Schema):
    kind: str = KIND
    format: int = FORMAT
    signals: Signals
    equations: dict[str, Any]
    mechanics: SavedMechanics | None
    dt: float
    stepping: Stepping
    delay: float
    record: Record | None

    def write(self, path: PathLike) -> None:
        write_bytes(path, self.model_dump_json().encode() + b"\n")


@contextmanager
def reading(path: PathLike) -> Iterator[SavedModel]:
    """The file's fields. Whatever is wrong with them, here or in the block, is reported with its path."""
    content = read_bytes(path, limit=MAX_BYTES)
    try:
        fields = json.loads(content)
        require_format(fields, KIND, FORMAT)
        yield SavedModel(**fields)
    except EqlctlError as error:
        raise EqlctlError(f"cannot load {path}: {error}") from error
    except RecursionError as error:
        raise EqlctlError(f"cannot load {path}: it is nested too deeply") from error
    except ValueError as error:
        raise EqlctlError(f"cannot load {path}: it is damaged or not JSON ({error})") from error
