"""Options that several commands share, and how their text is read."""

import json
import math
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from eqlctl.errors import EqlctlError

STANDARD_ENV = "eqlctl/CartPendulum-v0"

ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A model file.")]
ActionValues = Annotated[
    str | None, Option(metavar="VALUES", help="For discrete actions, the input that each stands for.")
]
Env = Annotated[str, Option(help="A Gymnasium id, or module:Id to import the module that registers it.")]
EnvArguments = Annotated[
    list[str] | None, Option("--env-arg", metavar="NAME=VALUE", help="An argument of the env. Repeatable.")
]
Method = Annotated[str, Option(help="The identifier: eql, lstm or network.")]
Seed = Annotated[int, Option(help="Seeds everything that is random.")]
Trials = Annotated[int, Option(help="Number of random trials.")]
Seconds = Annotated[float, Option(help="Seconds in each trial.")]
Observes = Annotated[
    str | None, Option(metavar="NAMES", help="Each observation entry, such as x,cos(a),sin(a),_ where _ skips one.")
]
Angles = Annotated[str | None, Option(metavar="NAMES", help="The states that are angles.")]
Rotations = Annotated[
    str | None, Option(metavar="NAMES", help="The states that are unit quaternions, scalar first, such as qw,qx,qy,qz.")
]
Disturbances = Annotated[
    str | None, Option(metavar="NAMES", help="The signals that are measured and never commanded, such as the wind.")
]
Order = Annotated[int | None, Option(help="2 if the env observes positions alone. [default: the env's own, or 1]")]
Hidden = Annotated[int, Option(help="The most unmeasured states to add.")]
Step = Annotated[float | None, Option(help="Seconds per step, for an env that has no dt.")]
Target = Annotated[list[str] | None, Option(metavar="NAME=VALUE,...", help="The states to reach, such as x=0,theta=0.")]
Limits = Annotated[list[str] | None, Option(metavar="NAME=LOW:HIGH,...", help="Limits to keep, such as x=-2.2:2.2.")]
Neutral = Annotated[
    list[str] | None,
    Option(
        metavar="NAME=VALUE,...", help="Each input's safe value, or the state whose set-point it is: heat=0.2,goal=q."
    ),
]
Excitation = Annotated[float, Option(help="The largest share of each input's half-range that is random.")]
OnFault = Annotated[
    str, Option(help="What to send once control is lost: auto, neutral, hold, continue, or NAME=VALUE,...")
]


def names(text: str | None) -> list[str]:
    return [name.strip() for name in text.split(",")] if text else []


def quaternions(text: str | None) -> list[list[str]]:
    found = names(text)
    return [found[start : start + 4] for start in range(0, len(found), 4)]


def observed(text: str | None) -> list[str | None] | None:
    return [None if name in ("", "_", "None") else name for name in names(text)] or None


def number_list(text: str | None, option: str) -> list[float]:
    return [_number(item, option) for item in names(text)]


def actions(text: str | None) -> list[float] | None:
    return number_list(text, "--action-values") or None


def description(
    observes: str | None, angles: str | None, rotations: str | None, disturbances: str | None, action_values: str | None
) -> dict[str, Any]:
    """What the options say of an env's signals, as `collect` takes it."""
    return {
        "observes": observed(observes),
        "angles": names(angles),
        "rotations": quaternions(rotations),
        "disturbances": names(disturbances),
        "action_values": actions(action_values),
    }


def require_apart(outputs: list[Path], inputs: list[Path], kind: str = "") -> None:
    """An output is a file, and never replaces an input, another output, or recorded data not of its own `kind`."""
    taken = {path.resolve() for path in inputs}
    for path in outputs:
        if path.is_dir():
            raise EqlctlError(f"{path} is a folder; name a file to write")
        if path.resolve() in taken or (
            path.suffix.lower() in {".csv", ".tsv", ".log", ".npz", ".xlsx", ".parquet", ".mat"} - {kind}
            and path.exists()
        ):
            raise EqlctlError(f"{path} would be overwritten; choose another output")
        taken.add(path.resolve())


def numbers(texts: list[str] | None, option: str) -> dict[str, float]:
    return {name: _number(value, option) for text in texts or () for name, value in _pairs(names(text), option)}


def neutral(texts: list[str] | None) -> dict[str, float | str]:
    """A value that is no number is a state's name."""
    found: dict[str, float | str] = {}
    for name, value in _pairs([item for text in texts or () for item in names(text)], "--neutral"):
        try:
            found[name] = _number(value, "--neutral")
        except EqlctlError:
            found[name] = value
    return found


def on_fault(text: str) -> Any:
    return numbers([text], "--on-fault") if "=" in text else text


def ranges(texts: list[str] | None, option: str) -> dict[str, tuple[float, float]]:
    """An end that is left empty is open."""
    found = {}
    for name, value in _pairs([item for text in texts or () for item in names(text)], option):
        if value.count(":") != 1:
            raise EqlctlError(f"{option} takes NAME=LOW:HIGH, not {name}={value}")
        low, high = value.split(":")
        found[name] = (_number(low or "-inf", option), _number(high or "inf", option))
    return found


def env_arguments(texts: list[str] | None) -> dict[str, Any]:
    """Values are read as JSON where they can be, and as text otherwise."""
    found = {}
    for name, value in _pairs(texts or [], "--env-arg", str.partition):
        try:
            found[name] = json.loads({"True": "true", "False": "false", "None": "null"}.get(value, value))
        except ValueError:
            found[name] = value
    return found


def _pairs(items: list[str], option: str, split: Any = str.rpartition) -> list[tuple[str, str]]:
    """By default the name may hold a `=`, as a column's may."""
    pairs = [split(item, "=") for item in items]
    for item, (name, sign, _) in zip(items, pairs):
        if not (name and sign):
            raise EqlctlError(f"{option} takes NAME=VALUE, not {item!r}")
    return [(name.strip(), value.strip()) for name, _, value in pairs]


def _number(text: str, option: str) -> float:
    try:
        return {"pi": math.pi, "-pi": -math.pi}.get(text) or float(text)
    except ValueError:
        raise EqlctlError(f"{option} needs a number, not {text!r}") from None
