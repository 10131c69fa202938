"""The `eqlctl` command. Each subcommand imports what it needs, so that `--help` is quick."""

import logging
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated

import typer

from eqlctl import __version__
from eqlctl.cli.env_commands import collect, control, swingup
from eqlctl.cli.file_commands import check, export, fit
from eqlctl.cli.sweep_command import sweep
from eqlctl.errors import EqlctlError, EqlctlWarning

app = typer.Typer(
    help="Learn a machine's equations of motion from seconds of data, and control it with them.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (swingup, collect, fit, check, control, export, sweep):
    app.command()(command)


@app.callback(invoke_without_command=True)
def _shared(version: Annotated[bool, typer.Option("--version", help="Show the version and exit.")] = False) -> None:
    if version:
        print("eqlctl", __version__)
        raise typer.Exit


def main(arguments: Sequence[str] | None = None) -> None:
    """Exits with 0 on success, 1 on a missed goal, and 2 with one line on a refusal."""
    log, progress = logging.getLogger("eqlctl"), logging.StreamHandler(sys.stderr)
    progress.setFormatter(logging.Formatter("%(message)s ..."))
    log.addHandler(progress)
    log.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings(action="default", category=EqlctlWarning):
            warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
            app(arguments, prog_name="eqlctl")
    except EqlctlError as error:
        print(f"error: {error}", *getattr(error, "__notes__", ()), file=sys.stderr)
        sys.exit(2)
    finally:
        log.removeHandler(progress)
