"""The cart-pendulum's models and controllers, which several cases share."""

import tempfile
from pathlib import Path
from typing import Any

import compiled
import gymnasium as gym
import harness
import measures

import eqlctl


@harness.shared
def learned(seed: int, **arguments: Any) -> eqlctl.Model:
    return eqlctl.identify(eqlctl.collect(gym.make(measures.STANDARD, **arguments), seed=seed), seed=seed)


@harness.shared
def policy(kind: str, noise: float) -> Any:
    """On a model that was learned with the same noise. "encoders" is Python with the positions alone."""
    env = gym.make(measures.STANDARD, sensor_noise=noise)
    observes = ["x", "theta", None, None] if kind == "encoders" else None
    made = measures.default_policy(
        eqlctl.identify(eqlctl.collect(env, seed=harness.FIRST_SEED)), env, observes=observes
    )
    if kind != "C":
        return made
    with tempfile.TemporaryDirectory() as folder:
        eqlctl.export_c(made, folder)
        return compiled.CompiledPolicy(made.model, compiled.build(Path(folder), "-O1"))
