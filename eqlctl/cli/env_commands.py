"""The commands that drive an env."""

from pathlib import Path
from typing import Annotated

import typer

from eqlctl.cli import options
from eqlctl.files import write_bytes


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
    dt: options.Step = None,
    target: options.Target = None,
    limits: options.Limits = None,
) -> None:
    """Take random trials, learn the equations, then swing up and balance with them."""
    from eqlctl.experiments.making import make_env
    from eqlctl.experiments.swingup import SwingUp, stage, swing_up

    job = SwingUp(
        env=env,
        env_arguments=options.env_arguments(env_arg),
        method=method,
        seed=seed,
        trials=trials,
        seconds=seconds,
        observes=options.observed(observes),
        angles=options.names(angles),
        dt=dt,
        target=options.numbers(target, "--target"),
        limits=options.ranges(limits, "--limits"),
    )
    result = swing_up(job, out)
    print(f"\n{result.model}\n\n{result.outcome.summary}")
    if out:
        from eqlctl.report.animation import to_gif
        from eqlctl.report.plots import closed_loop, to_png

        with stage("pictures", f"Drawing into {out}", result.stage_seconds), make_env(env, job.env_arguments) as made:
            write_bytes(out / "swingup.png", to_png(closed_loop(result.outcome)))
            picture = getattr(made.unwrapped, "picture", None) if job.observes is None else None
            write_bytes(out / "swingup.gif", to_gif(result.outcome.episode, picture))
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
    dt: options.Step = None,
) -> None:
    """Record random trials from an env."""
    import eqlctl
    from eqlctl.experiments.making import make_env

    with make_env(env, options.env_arguments(env_arg)) as made:
        collected = eqlctl.collect(
            made,
            trials=trials,
            seconds=seconds,
            seed=seed,
            observes=options.observed(observes),
            angles=options.names(angles),
            dt=dt,
        )
    eqlctl.save_trials(collected, out)
    print(f"Wrote {len(collected)} trials, {sum(trial.seconds for trial in collected):.3g} s in all, to {out}")
