"""Making an env from its id."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym

from eqlctl.errors import EqlctlError


def make_env(env_id: str, arguments: Mapping[str, Any]) -> gym.Env:
    """`env_id` is a registered id, or `module:Id` to import the module that registers it."""
    try:
        return gym.make(env_id, **arguments)
    except (gym.error.Error, ImportError, TypeError, ValueError) as error:
        raise EqlctlError(f"cannot make the env {env_id!r}: {error}") from error
