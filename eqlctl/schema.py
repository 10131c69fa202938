"""The base of every record that is saved in a file."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from eqlctl.errors import EqlctlError


class Schema(BaseModel):
    """Immutable and validated on construction. A bad field raises `EqlctlError`."""

    model_config = ConfigDict(frozen=True, extra="forbid", ser_json_inf_nan="strings")

    def __init__(self, /, **fields: Any) -> None:
        try:
            super().__init__(**fields)
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(str(part)[:40] for part in first["loc"])
            raise EqlctlError(f"{type(self).__name__}.{place}: {first['msg']}") from error

    def replace(self, **changes: Any) -> Self:
        return type(self)(**{name: getattr(self, name) for name in type(self).model_fields} | changes)


def require_format(document: Any, kind: str, version: int) -> None:
    """Check the two fields that open every file, before anything else in it is trusted."""
    if not isinstance(document, dict) or document.get("kind") != kind:
        raise EqlctlError(f"it is not an {kind} file")
    found = document.get("format")
    if found not in range(1, version + 1):
        advice = "; upgrade eqlctl" if isinstance(found, int) and found > version else ""
        raise EqlctlError(f"it has format {str(found)[:20]} and this release reads up to format {version}{advice}")
