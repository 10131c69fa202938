"""The whole job: random trials, identification, control."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter
from typing import Any

from eqlctl.controllers.problem.trust import objection
from eqlctl.data.collection import collect
from eqlctl.data.description import describe
from eqlctl.data.limits import Limits
from eqlctl.data.signals import Neutral
from eqlctl.data.storage import save_trials
from eqlctl.data.trial import Trial
from eqlctl.envs.plant import Plant
from eqlctl.errors import EqlctlError, require_known
from eqlctl.experiments.control import ANGLE_TOLERANCE, Outcome, control
from eqlctl.experiments.making import env_limits, in_users_names, make_env
from eqlctl.learn.identify import identify
from eqlctl.learn.propose.methods import proposer_for
from eqlctl.model.model import Model

log = logging.getLogger("eqlctl")


@dataclass(frozen=True)
class SwingUp:
    """What to run. The env's own description and goal are used wherever none is given here."""

    env: str = "eqlctl/CartPendulum-v0"
    env_arguments: Mapping[str, Any] = field(default_factory=dict)
    method: str = "eql"
    seed: int = 0
    trials: int = 2
    seconds: float = 10.0
    observes: Sequence[str | None] | None = None
    angles: Sequence[str] = ()
    rotations: Sequence[Sequence[str]] = ()
    disturbances: Sequence[str] = ()
    dt: float | None = None
    action_values: Sequence[float] | None = None
    order: int | None = None
    hidden: int = 0
    target: Mapping[str, float] | None = None
    limits: Limits | None = None
    neutral: Neutral | None = None
    excitation: float = 1.0


@dataclass(frozen=True)
class Result:
    trials: list[Trial]
    model: Model
    outcome: Outcome | None  # None if the model gets no controller
    stage_seconds: dict[str, float]


@contextmanager
def stage(name: str, message: str, record: dict[str, float]) -> Iterator[None]:
    log.info(message)
    began = perf_counter()
    yield
    record[name] = perf_counter() - began


def swing_up(job: SwingUp, out: Path | None = None) -> Result:
    """With `out`, the trials and the model are each saved there as soon as they exist."""
    times: dict[str, float] = {}
    proposer = proposer_for(job.method)
    with make_env(job.env, job.env_arguments) as env:
        plant = env.unwrapped
        named = describe(env, job.observes, job.angles, job.action_values, job.order, rotations=job.rotations)
        if named.observes:  # a wrong name is refused before anything moves
            require_known(job.target or (), named.states, "state in target")
        with stage("collect", f"Collecting {job.trials} random trials of {job.seconds:g} s", times):
            trials = collect(
                env,
                trials=job.trials,
                seconds=job.seconds,
                seed=job.seed,
                observes=job.observes,
                angles=job.angles,
                rotations=job.rotations,
                disturbances=job.disturbances,
                dt=job.dt,
                action_values=job.action_values,
                order=job.order,
                limits=job.limits,
                neutral=job.neutral,
                excitation=job.excitation,
            )
            if out:
                save_trials(trials, out / "trials.npz")
        signals = trials[0].signals
        goal = (
            in_users_names(env, signals, plant.target, is_renamed=bool(job.observes))
            if isinstance(plant, Plant)
            else {}
        )
        target = job.target or goal or dict.fromkeys(signals.angles, 0.0)
        if not target:
            raise EqlctlError("the env has no angle to swing up; declare one with --angles, or give --target")
        require_known(target, signals.states, "state in target")
        with stage("identify", "Learning the equations", times):
            model = identify(trials, method=proposer, seed=job.seed, hidden=job.hidden)
            if out:
                model.save(out / "model.json")
        if objection(model):
            return Result(trials, model, None, times)
        with stage("control", "Swinging up", times):
            outcome = control(
                model,
                env,
                target=target,
                limits={**env_limits(env, signals, is_renamed=bool(job.observes)), **(job.limits or {})},
                seconds=getattr(plant, "run_seconds", 10.0),
                seed=job.seed + 1,
                tolerances={name: ANGLE_TOLERANCE for name in target if name in signals.angles} or None,
            )
    return Result(trials, model, outcome, times)
