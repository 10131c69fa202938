"""The commands that work on logs, trials and models."""

import zipfile
from collections.abc import Mapping, Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

import eqlctl
from eqlctl.cli import options
from eqlctl.errors import EqlctlError
from eqlctl.files import write_bytes

if TYPE_CHECKING:
    from eqlctl.data.trial import Trial

Data = Annotated[
    list[Path], typer.Argument(help="Logs (text, .xlsx, .parquet or .mat), or trials files that `collect` wrote.")
]
Time = Annotated[str | None, typer.Option(metavar="COLUMN", help="The logs' time column.")]
TimeUnit = Annotated[
    str | None, typer.Option(metavar="UNIT", help="Its unit, where the logs do not tell: s, ms, us, ns, ...")
]
Degrees = Annotated[
    bool | None, typer.Option("--degrees/--radians", help="The angles' unit, where the logs do not tell.")
]


class Format(StrEnum):
    C = "c"
    CASADI = "casadi"
    LATEX = "latex"
    MJCF = "mjcf"
    NUMPY = "numpy"
    SYMPY = "sympy"
    TORCH = "torch"


def fit(
    data: Data,
    out: Annotated[Path, typer.Option(help="The model file to write.")],
    time: Time = None,
    time_unit: TimeUnit = None,
    states: Annotated[str | None, typer.Option(metavar="COLUMNS", help="The logs' state columns.")] = None,
    inputs: Annotated[str | None, typer.Option(metavar="COLUMNS", help="The logs' input columns.")] = None,
    angles: options.Angles = None,
    rotations: options.Rotations = None,
    disturbances: options.Disturbances = None,
    order: Annotated[int, typer.Option(help="2 if the states are positions alone.")] = 1,
    degrees: Degrees = None,
    method: options.Method = "eql",
    seed: options.Seed = 0,
    known: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Equations that you know, a line each: w' = (u - b*w)/J")
    ] = None,
    guess: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE,...", help="Where their parameters start.")
    ] = None,
    find: Annotated[
        str | None, typer.Option(metavar="NAMES", help="Names in them that stand for terms to learn.")
    ] = None,
    hidden: options.Hidden = 0,
    max_seconds: Annotated[float | None, typer.Option(help="Give the best model found by about then.")] = None,
    report: Annotated[Path | None, typer.Option(help="The HTML report. [default: beside the model]")] = None,
) -> None:
    """Learn the equations from logs or saved trials."""
    from eqlctl.cli.known_file import read_known
    from eqlctl.report.page import write_report

    report = report or out.parent / f"{out.stem}.report.html"
    options.require_apart([out, report], [*data, *filter(None, [known])])
    texts = {"states": states, "inputs": inputs, "angles": angles, "disturbances": disturbances}
    columns = {kind: options.names(text) for kind, text in texts.items()}
    if not time and (time_unit or any(texts.values()) or rotations or order != 1 or degrees is not None):
        raise EqlctlError("options that describe a log's columns need --time; a trials file describes itself")
    trials = _read(data, time, time_unit, {**columns, "rotations": options.quaternions(rotations)}, order, degrees)
    equations = read_known(known, trials[0].signals.states) if known else None
    model = eqlctl.identify(
        trials,
        method=method,
        seed=seed,
        known=equations,
        guess=options.numbers(guess, "--guess"),
        find=options.names(find),
        hidden=hidden,
        max_seconds=max_seconds,
    )
    print(model)
    model.save(out)
    write_report(report, model, trials)
    print(f"Wrote {out} and {report}")


def check(
    model: options.ModelFile,
    data: Data,
    time: Time = None,
    time_unit: TimeUnit = None,
    degrees: Degrees = None,
    horizon: Annotated[float | None, typer.Option(help="Seconds to predict ahead.")] = None,
    max_error: Annotated[
        float | None, typer.Option(help="Exit with 1 above this error (1 is the baseline's), or on divergence.")
    ] = None,
    report: Annotated[Path | None, typer.Option(help="An HTML report to write.")] = None,
) -> None:
    """Score a model's predictions on other data. Logs need the columns that the model names."""
    options.require_apart([report] if report else [], [model, *data])
    loaded = eqlctl.load(model)
    angles = loaded.signals.without_hidden.angles
    if degrees is None and angles and set(angles) <= set(loaded.signals.logged_in_degrees):
        degrees = True
    derived = loaded.signals.derived
    states = [name for name in loaded.signals.logged if name not in derived]
    columns = {"states": states, "inputs": loaded.inputs, "angles": angles, "disturbances": loaded.disturbances}
    trials = _read(data, time, time_unit, {**columns, "rotations": loaded.rotations}, 1 + bool(derived), degrees)
    score = loaded.score(trials, horizon=horizon)
    print(
        *dict.fromkeys(note for trial in trials for note in trial.notes), f"Error {score.error:.3g}; {score}", sep="\n"
    )
    if report:
        from eqlctl.report.page import write_report

        write_report(report, loaded, trials, score=score)
    if max_error is not None and not score.passes(max_error):
        print(f"Failed: the error must be at most {max_error:g}, with no prediction diverging.")
        raise typer.Exit(1)


def export(
    model: options.ModelFile,
    to: Annotated[Format, typer.Option(help="What to write.")],
    out: Annotated[Path, typer.Option(help="The file to write; for C, a folder.")],
    target: options.Target = None,
    limits: options.Limits = None,
    start: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE,...", help="Where the first plan begins.")
    ] = None,
    neutral: options.Neutral = None,
    on_fault: options.OnFault = "auto",
    name: Annotated[str, typer.Option(help="The prefix of the C files and functions.")] = "eqlctl",
    precision: Annotated[Literal["double", "single"], typer.Option(help="That of the C code.")] = "double",
) -> None:
    """Write a model for other tools. With --target, C also gets the controller."""
    from eqlctl.model.export.mjcf import mjcf
    from eqlctl.model.export.source import python_source

    options.require_apart([] if to == Format.C else [out], [model])
    if ((target or precision != "double") and to != Format.C) or (
        (limits or start or neutral or on_fault != "auto") and not target
    ):
        raise EqlctlError("--target and --precision are for --to c alone, and the controller's options need --target")
    loaded, paths = eqlctl.load(model), [out]
    if to == Format.C:
        goal, kept = options.numbers(target, "--target"), options.ranges(limits, "--limits")
        safety = {"neutral": options.neutral(neutral), "on_fault": options.on_fault(on_fault)}
        source = eqlctl.MPC(loaded, target=goal, limits=kept, **safety) if target else loaded
        paths = eqlctl.export_c(source, out, name=name, start=options.numbers(start, "--start"), precision=precision)
    elif to == Format.MJCF:
        write_bytes(out, mjcf(loaded).encode())
    elif to == Format.CASADI:
        write_bytes(out, loaded.to_casadi().serialize().encode())
    else:
        write_bytes(out, (loaded.to_latex() + "\n" if to == Format.LATEX else python_source(loaded, to.value)).encode())
    print("Wrote", " and ".join(map(str, paths)))


def _read(
    paths: list[Path],
    time: str | None,
    time_unit: str | None,
    columns: Mapping[str, Sequence[Any]],
    order: int,
    degrees: bool | None,
) -> list["Trial"]:
    saved = [
        path
        for path in paths
        if path.suffix.lower() == ".npz" or (zipfile.is_zipfile(path) and not time and path.suffix.lower() != ".xlsx")
    ]
    trials = [trial for path in saved for trial in eqlctl.load_trials(path)]
    if logs := [path for path in paths if path not in saved]:
        if not (time and columns["states"]):
            raise EqlctlError(
                f"{logs[0]} is not a trials file; to read it as a log, give {'--states' if time else '--time'}"
            )
        trials += eqlctl.read_logs(logs, time=time, order=order, degrees=degrees, time_unit=time_unit, **columns)
    return trials
