"""One closed-loop run and its verdict."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import gymnasium as gym
import numpy as np

from eqlctl.arrays import Array, wrap
from eqlctl.controllers.episode import Episode, has_states_of, run_episode
from eqlctl.controllers.monitoring.fallback import OnFault
from eqlctl.controllers.mpc import MPC
from eqlctl.data.limits import Limits
from eqlctl.errors import EqlctlError, require_positive, require_whole
from eqlctl.model.model import Model

ANGLE_TOLERANCE = 0.2  # rad
HOLD_SECONDS = 5.0
GAP_SHARE, SIZE_SHARES = 0.05, (0.01, 0.1)  # a default tolerance: of the first distance, but within these of the size
LIMIT_SLACK = 0.05  # of a state's size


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
    on_fault: OnFault = "auto",
) -> Outcome:
    """Run the default MPC, and judge it on the env's states.

    It succeeds if the controller does not give up, no stop is touched, no limit is broken, and each judged state stays
    within its tolerance for the last 5 s (the last half of a shorter run). If the env ends the episode, it succeeds
    only if it has just come within tolerance, as at a goal. By default every targeted state is judged: an angle to
    0.2 rad, any other to 5% of its first distance from the target, but to between 1% and 10% of its size.
    """
    require_positive(seconds=seconds)
    require_whole(0, seed=seed)
    policy = MPC(model, target=target, limits=limits, on_fault=on_fault)
    names = [name for name in target if name in model.signals.sensors.states]
    if not set(tolerances or ()) <= set(names) or not names:
        raise EqlctlError("a run is judged on states that are both targeted and observed")
    episode = run_episode(env, policy, steps=max(1, round(seconds / model.dt)), seed=seed)
    if tolerances is None:
        began = episode.misses({name: target[name] for name in names})[0]
        tolerances = {
            name: ANGLE_TOLERANCE
            if name in model.angles
            else float(np.clip(GAP_SHARE * gap, *np.multiply(SIZE_SHARES, policy.sizes[name])))
            for name, gap in zip(names, began)
        }
    judged, allowed = {name: target[name] for name in tolerances}, np.array(list(tolerances.values()))
    lasted, settled = episode.time[-1], episode.settled_at(judged, allowed)
    hold = 0.0 if episode.terminated else min(HOLD_SECONDS, lasted / 2)
    worst = episode.misses(judged)[episode.time >= lasted - hold - 1e-9].max(axis=0)
    causes = [
        f"{name} was up to {miss:.3g} from its target (allowed {most:.3g})"
        for name, miss, most in zip(judged, worst, allowed)
        if not miss <= most
    ]
    causes += ["an end stop was touched"] * episode.touched_stop + list(_breaches(episode, limits, policy.sizes))
    if episode.stopped:
        causes.insert(0, f"the controller stopped at {lasted:.3g} s with the status {episode.statuses[-1]}")
    if episode.terminated and (causes or lasted - settled > lasted / 2):
        causes.append(f"the env ended the episode at {lasted:.3g} s")
    if not causes:
        end = "until the env ended the episode" if episode.terminated else "to the end"
        summary = f"Success: at the target from {settled:.2f} s {end}, at {lasted:.3g} s."
        misses = (f"{name} {miss:.2g} (allowed {most:.2g})" for name, miss, most in zip(judged, worst, allowed))
        summary += f" Final distance: {', '.join(misses)}."
        summary += f" The controller's last status was {episode.statuses[-1]}." * (episode.statuses[-1] != "ok")
    else:
        statuses = ", ".join(f"{status} {count}" for status, count in Counter(episode.statuses).most_common())
        summary = f"Failed: {'; '.join(causes)}. Controller status by steps: {statuses}."
        distances = (episode.misses(judged) / allowed).max(axis=1)
        if not (episode.terminated or episode.stopped) and distances[-1] == distances.min() and (worst > allowed).any():
            summary += " It was still closing in, so try more --seconds."
    picture = getattr(env.unwrapped, "picture", None) if has_states_of(env, model.signals) else None
    return Outcome(episode, dict(target), limits, not causes, summary, picture)


def _breaches(episode: Episode, limits: Limits, sizes: Mapping[str, float]) -> Iterator[str]:
    """A learned model is not the machine, so there is a little slack. A start outside is not counted."""
    for name, values in zip(episode.signals.states, episode.states.T):
        low, high = limits.get(name, (None, None))
        if name in episode.signals.angles and low is not None and high is not None:
            values = (low + high) / 2 + wrap(values - (low + high) / 2)
        beyond = np.abs(values - values.clip(-np.inf if low is None else low, high))
        beyond[: np.argmax(beyond == 0)] = 0
        if beyond.max() > LIMIT_SLACK * sizes[name]:
            yield f"{name} went to {values[beyond.argmax()]:.3g}, beyond its limit"
