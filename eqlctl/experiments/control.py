"""One closed-loop run and its verdict."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import gymnasium as gym
import numpy as np

from eqlctl.arrays import Array
from eqlctl.controllers.episode import Episode, run_episode
from eqlctl.controllers.mpc import MPC
from eqlctl.controllers.scales import Limits
from eqlctl.errors import EqlctlError, require_positive
from eqlctl.model.model import Model

ANGLE_TOLERANCE = 0.2  # rad
HOLD_SECONDS = 5.0


@dataclass(frozen=True)
class Outcome:
    episode: Episode
    target: dict[str, float]
    limits: Limits
    succeeded: bool
    summary: str
    picture: Callable[[Array], Array] | None  # draws the machine in a state


def control(
    model: Model,
    env: gym.Env,
    *,
    target: Mapping[str, float],
    limits: Limits,
    seconds: float,
    seed: int,
    tolerances: Mapping[str, float] | None = None,
) -> Outcome:
    """Run the default MPC, and judge it on the env's states.

    It succeeds if no stop is touched and each judged state stays within its tolerance for the last 5 s (the
    last half of a shorter run), or is within it when the env ends the episode. By default every targeted
    state is judged: an angle to 0.2 rad, any other to a tenth of its size.
    """
    require_positive(seconds=seconds)
    policy = MPC(model, target=target, limits=limits)
    if tolerances is None:
        tolerances = {name: ANGLE_TOLERANCE if name in model.angles else policy.sizes[name] / 10 for name in target}
    if not set(tolerances) <= set(target):
        raise EqlctlError("a tolerance needs a target for the same state")
    episode = run_episode(env, policy, steps=max(1, round(seconds / model.dt)), seed=seed)
    judged, allowed = {name: target[name] for name in tolerances}, np.array(list(tolerances.values()))
    lasted, settled = episode.time[-1], episode.settled_at(judged, allowed)
    hold = 0.0 if episode.terminated else min(HOLD_SECONDS, lasted / 2)
    succeeded = episode.holds(judged, allowed, seconds=hold) and not episode.touched_stop
    if succeeded:
        summary = f"Success: at the target from {settled:.2f} s to the end, at {lasted:.3g} s."
    else:
        causes = ["an end stop was touched"] * episode.touched_stop
        causes += [f"the env ended the episode at {lasted:.3g} s"] * episode.terminated
        worst = episode.misses(judged)[episode.time >= lasted - hold - 1e-9].max(axis=0)
        causes += [
            f"{name} was up to {miss:.2g} from its target"
            for name, miss, most in zip(judged, worst, allowed)
            if miss > most
        ]
        statuses = ", ".join(f"{status} {count}" for status, count in Counter(episode.statuses).most_common())
        summary = f"Failed: {'; '.join(causes)}. Controller status by steps: {statuses}."
    picture = (
        getattr(env.unwrapped, "picture", None) if getattr(env.unwrapped, "observes", ()) == model.states else None
    )
    return Outcome(episode, dict(target), limits, succeeded, summary, picture)
