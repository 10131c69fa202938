"""The commands that drive an env."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from eqlctl.cli import options
from eqlctl.errors import EqlctlError


def swingup(
    env: options.Env = options.STANDARD_ENV,
    method: options.Method = "eql",
    seed: options.Seed = 0,
    out: Annotated[Path | None, typer.Option(help="A folder for the trials, the model and the pictures.")] = None,
    trials: options.Trials = 2,
    seconds: options.Seconds = 10.0,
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
    neutral: options.Neutral = None,
    excitation: options.Excitation = 1.0,
) -> None:
    """Take random trials, learn the equations, then swing up and balance with them."""
    from eqlctl.controllers.problem.trust import objection
    from eqlctl.experiments.swingup import SwingUp, stage, swing_up

    job = SwingUp(
        env=env,
        env_arguments=options.env_arguments(env_arg),
        method=method,
        seed=seed,
        trials=trials,
        seconds=seconds,
        **options.description(observes, angles, rotations, disturbances, action_values),
        dt=dt,
        order=order,
        hidden=hidden,
        target=options.numbers(target, "--target"),
        limits=options.ranges(limits, "--limits"),
        neutral=options.neutral(neutral),
        excitation=excitation,
    )
    with _keeping_trials(out and out / "trials.npz"):
        result = swing_up(job, out)
    print(f"\n{result.model}\n")
    if result.outcome is None:
        raise EqlctlError(str(objection(result.model)))
    print(result.outcome.summary)
    if out:
        from eqlctl.report.page import write_run

        with stage("report", f"Drawing into {out}", result.stage_seconds):
            write_run(out, result.model, result.trials, result.outcome)
    print("Time:", ", ".join(f"{name} {seconds:.1f} s" for name, seconds in result.stage_seconds.items()))
    raise typer.Exit(0 if result.outcome.succeeded else 1)


def collect(
    out: Annotated[Path, typer.Option(help="The trials file to write, such as trials.npz.")],
    env: options.Env = options.STANDARD_ENV,
    trials: options.Trials = 2,
    seconds: options.Seconds = 10.0,
    seed: options.Seed = 0,
    env_arg: options.EnvArguments = None,
    observes: options.Observes = None,
    angles: options.Angles = None,
    rotations: options.Rotations = None,
    disturbances: options.Disturbances = None,
    dt: options.Step = None,
    action_values: options.ActionValues = None,
    order: options.Order = None,
    limits: options.Limits = None,
    neutral: options.Neutral = None,
    excitation: options.Excitation = 1.0,
) -> None:
    """Record random trials from an env, within its limits."""
    import eqlctl
    from eqlctl.experiments.making import make_env

    options.require_apart([out], [], kind=".npz")
    with make_env(env, options.env_arguments(env_arg)) as made, _keeping_trials(out):
        collected = eqlctl.collect(
            made,
            trials=trials,
            seconds=seconds,
            seed=seed,
            **options.description(observes, angles, rotations, disturbances, action_values),
            dt=dt,
            order=order,
            limits=options.ranges(limits, "--limits"),
            neutral=options.neutral(neutral),
            excitation=excitation,
        )
    eqlctl.save_trials(collected, out)
    print(f"Wrote {len(collected)} trials, {sum(trial.seconds for trial in collected):.3g} s in all, to {out}")


def control(
    model: options.ModelFile,
    env: options.Env,
    target: options.Target,
    limits: options.Limits = None,
    seconds: Annotated[float, typer.Option(help="The most seconds to run.")] = 10.0,
    tolerance: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE,...", help="Judge only these states, each to this distance.")
    ] = None,
    seed: options.Seed = 0,
    env_arg: options.EnvArguments = None,
    observes: options.Observes = None,
    dt: options.Step = None,
    action_values: options.ActionValues = None,
    neutral: options.Neutral = None,
    on_fault: options.OnFault = "auto",
    out: Annotated[Path | None, typer.Option(help="A folder for the pictures and the report.")] = None,
) -> None:
    """Drive an env to a target with a saved model."""
    import eqlctl
    from eqlctl.experiments.control import control as run
    from eqlctl.experiments.making import env_limits, fitted_to, make_env

    loaded = eqlctl.load(model)
    with make_env(env, options.env_arguments(env_arg)) as made:
        declared = replace(loaded, signals=loaded.signals.with_neutral(options.neutral(neutral)))
        fitted = fitted_to(made, declared, options.observed(observes), dt, options.actions(action_values))
        outcome = run(
            fitted,
            made,
            target=options.numbers(target, "--target"),
            limits=env_limits(made, fitted.signals, is_renamed=True) | options.ranges(limits, "--limits"),
            seconds=seconds,
            seed=seed,
            tolerances=options.numbers(tolerance, "--tolerance") or None,
            on_fault=options.on_fault(on_fault),
        )
    print(f"{outcome.summary} Return: {outcome.episode.reward:.6g}.")
    if out:
        from eqlctl.report.page import write_run

        write_run(out, loaded, [], outcome)
    raise typer.Exit(0 if outcome.succeeded else 1)


@contextmanager
def _keeping_trials(path: Path | None) -> Iterator[None]:
    """Trials that were cut short go where whole ones would have, unless they would replace any."""
    try:
        yield
    except BaseException as error:
        from eqlctl.data.storage import save_trials

        if path and getattr(error, "trials", None) and not path.exists():
            save_trials(vars(error)["trials"], path)
            error.add_note(f"They are also in {path}.")
        if isinstance(error, KeyboardInterrupt):  # Typer exits without a word
            print("Stopped.", *getattr(error, "__notes__", ()), file=sys.stderr)
        raise
