"""The model file: versioned JSON."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from eqlctl.data.signals import Signals
from eqlctl.errors import EqlctlError
from eqlctl.files import PathLike, read_bytes, write_bytes
from eqlctl.model.estimates import Estimates
from eqlctl.model.form import Form
from eqlctl.model.record import Record
from eqlctl.model.stepping import Stepping
from eqlctl.model.trees import symbols_of
from eqlctl.schema import Schema, require_format

KIND, FORMAT = "eqlctl model", 3
MAX_BYTES = 5_000_000


class SavedModel(Schema):
    signals: Signals
    form: Form
    estimates: Estimates
    dt: float
    stepping: Stepping
    delay: float
    record: Record | None

    def write(self, path: PathLike) -> None:
        document = {"kind": KIND, "format": FORMAT, **json.loads(self.model_dump_json())}
        if not self.signals.safe_inputs:  # the oldest format that holds it, so that earlier releases can read it too
            document["format"] = 2
            del document["signals"]["safe_inputs"]
        content = json.dumps(document, separators=(",", ":")).encode() + b"\n"
        if len(content) > MAX_BYTES:
            raise EqlctlError(f"cannot write {path}: the model is larger than the limit of {MAX_BYTES / 1e6:g} MB")
        write_bytes(path, content)


@contextmanager
def reading(path: PathLike) -> Iterator[SavedModel]:
    """The file's fields. Whatever is wrong with them, here or in the block, is reported with its path."""
    content = read_bytes(path, limit=MAX_BYTES)
    try:
        fields = json.loads(content)
        require_format(fields, KIND, FORMAT)
        del fields["kind"]
        yield _from_format_1(fields) if fields.pop("format") == 1 else SavedModel(**fields)
    except EqlctlError as error:
        raise EqlctlError(f"cannot load {path}: {error}") from error
    except RecursionError as error:
        raise EqlctlError(f"cannot load {path}: it is nested too deeply") from error
    except ValueError as error:
        raise EqlctlError(f"cannot load {path}: it is damaged or not JSON ({error})") from error


def _from_format_1(fields: dict[str, Any]) -> SavedModel:
    """Format 1 held numbers in its equations, and their standard errors in the record, but no correlations."""
    form = Form(equations=fields.pop("equations", None), mechanics=fields.pop("mechanics", None))
    fields |= {"form": form, "estimates": Estimates(values={})}
    saved = SavedModel(**fields)
    form.in_sympy(symbols_of(saved.signals.variables))  # a damaged tree is refused before it is walked
    form, values = form.parametrised(saved.signals.variables)
    estimates = Estimates(values=values)
    if not saved.record:
        return saved.replace(form=form, estimates=estimates)
    # SymPy may have moved a constant's sign out of a sinusoid, so they are matched by size.
    names: dict[float, list[str]] = {}
    for name, number in estimates.numbers.items():
        names.setdefault(abs(float(number)), []).append(name)
    constants = [each.replace(name=(names.get(abs(each.value)) or [""]).pop(0)) for each in saved.record.constants]
    variances = {each.name: each.standard_error * each.standard_error for each in constants}
    estimates = estimates.replace(covariance=[(variances.get(name, math.nan),) for name in values])
    return saved.replace(form=form, estimates=estimates, record=saved.record.replace(constants=constants))
