"""`eqlctl sweep`"""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

from eqlctl.cli import options
from eqlctl.errors import EqlctlError, require_positive, require_whole
from eqlctl.files import write_bytes


def sweep(
    out: Annotated[Path, typer.Option(help="A folder for the results. Name it again to resume.")],
    seeds: Annotated[int, typer.Option(help="Runs of each setting, with seeds from 0.")] = 5,
    seconds: Annotated[str, typer.Option(metavar="VALUES", help="Seconds in each trial.")] = "1,2,5,10",
    noise: Annotated[str, typer.Option(metavar="VALUES", help="The env's sensor_noise.")] = "0",
    method: Annotated[str, typer.Option(metavar="NAMES", help="Identifiers: any of eql, lstm and network.")] = "eql",
    trials: options.Trials = 2,
    workers: Annotated[int | None, typer.Option(help="Processes on this machine. [default: one a core]")] = None,
    dask: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler instead.")] = None,
    env: options.Env = options.STANDARD_ENV,
    env_arg: options.EnvArguments = None,
    observes: options.Observes = None,
    angles: options.Angles = None,
    rotations: options.Rotations = None,
    disturbances: options.Disturbances = None,
    dt: options.Step = None,
    action_values: options.ActionValues = None,
    order: options.Order = None,
    hidden: options.Hidden = 0,
    target: options.Target = None,
    limits: options.Limits = None,
) -> None:
    """Run swingup over a grid, and plot success against seconds of interaction."""
    from eqlctl.experiments.grid import grid, run_grid
    from eqlctl.experiments.making import make_env
    from eqlctl.experiments.sweep import on_dask, run_cell, success_rates
    from eqlctl.report.plots import success, to_png

    require_whole(1, seeds=seeds, trials=trials, workers=1 if workers is None else workers)
    budgets, arguments = options.number_list(seconds, "--seconds"), options.env_arguments(env_arg)
    require_positive(seconds=min(budgets, default=0))
    make_env(env, arguments).close()
    shared = {
        "env": env,
        "env_arguments": arguments,
        "trials": trials,
        **options.description(observes, angles, rotations, disturbances, action_values),
        "dt": dt,
        "order": order,
        "hidden": hidden,
        "target": options.numbers(target, "--target"),
        "limits": options.ranges(limits, "--limits"),
    }
    axes: dict[str, Any] = {
        "method": options.names(method),
        "noise": options.number_list(noise, "--noise"),
        "seconds": budgets,
    }
    if not (cells := [shared | cell for cell in grid(**axes, seed=range(seeds))]):
        raise EqlctlError("--method and --noise each need at least one value")
    with on_dask(dask) if dask else nullcontext():
        rows = run_grid(
            run_cell, cells, workers=-1 if dask or workers is None else workers, journal=out / "results.jsonl"
        )
    rates = success_rates(rows)
    write_bytes(out / "success.png", to_png(success(rates)))
    print(rates.to_string(index=False))
    failures = dict.fromkeys(row["failure"] for row in rows if "failure" in row)
    print(
        *(f"A cell raised {failure}" for failure in failures), f"Wrote results.jsonl and success.png to {out}", sep="\n"
    )
    raise typer.Exit(1 if failures else 0)
