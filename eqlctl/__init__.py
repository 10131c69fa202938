"""Learn a machine's equations of motion from seconds of data, and control it with them.

Importing the package registers its env ids and nothing else: each public name loads on first use, so
running a saved model never imports torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import eqlctl.envs  # noqa: F401
from eqlctl.errors import EqlctlError

if TYPE_CHECKING:
    from eqlctl.controllers.c_export import export_c
    from eqlctl.controllers.mpc import MPC
    from eqlctl.controllers.shooting import RandomShooting
    from eqlctl.data.collection import collect
    from eqlctl.data.logs import read_logs
    from eqlctl.data.signals import Signals
    from eqlctl.data.storage import load_trials, save_trials
    from eqlctl.data.trial import Trial
    from eqlctl.envs.model_env import ModelEnv, ModelVectorEnv
    from eqlctl.learn.dynamics import identify
    from eqlctl.learn.eql.learner import EQL
    from eqlctl.learn.eql.regressor import EQLRegressor
    from eqlctl.learn.lstm.learner import LSTM
    from eqlctl.learn.lstm.regressor import LSTMRegressor
    from eqlctl.model.model import Model, load

__all__ = [
    "EQL",
    "LSTM",
    "MPC",
    "EQLRegressor",
    "EqlctlError",
    "LSTMRegressor",
    "Model",
    "ModelEnv",
    "ModelVectorEnv",
    "RandomShooting",
    "Signals",
    "Trial",
    "collect",
    "export_c",
    "identify",
    "load",
    "load_trials",
    "read_logs",
    "save_trials",
]

_HOMES = {
    "read_logs": "data.logs",
    "ModelVectorEnv": "envs.model_env",
    "ModelEnv": "envs.model_env",
    "export_c": "controllers.c_export",
    "RandomShooting": "controllers.shooting",
    "LSTMRegressor": "learn.lstm.regressor",
    "LSTM": "learn.lstm.learner",
    "EQL": "learn.eql.learner",
    "EQLRegressor": "learn.eql.regressor",
    "MPC": "controllers.mpc",
    "Model": "model.model",
    "Signals": "data.signals",
    "Trial": "data.trial",
    "collect": "data.collection",
    "identify": "learn.dynamics",
    "load": "model.model",
    "load_trials": "data.storage",
    "save_trials": "data.storage",
}


def __getattr__(name: str) -> Any:
    if name == "testing":
        return import_module("eqlctl.testing")
    if name not in _HOMES:
        raise AttributeError(f"module 'eqlctl' has no attribute {name!r}")
    return getattr(import_module(f"eqlctl.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
