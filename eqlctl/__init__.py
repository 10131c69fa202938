"""Learn a machine's equations of motion from seconds of data, and control it with them.

Importing the package registers its env ids and nothing else: each public name loads on first use, so
running a saved model never imports torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import eqlctl.envs  # noqa: F401
from eqlctl.errors import EqlctlError, EqlctlWarning

if TYPE_CHECKING:
    from eqlctl.controllers.exporting.c_export import export_c
    from eqlctl.controllers.mpc import MPC
    from eqlctl.controllers.shooting import RandomShooting
    from eqlctl.data.collection import collect
    from eqlctl.data.logs import read_logs
    from eqlctl.data.signals import Signals
    from eqlctl.data.storage import load_trials, save_trials
    from eqlctl.data.trial import Trial
    from eqlctl.envs.model_env import ModelEnv, ModelVectorEnv
    from eqlctl.learn.identify import identify
    from eqlctl.learn.propose.eql.proposer import EQL
    from eqlctl.learn.propose.lstm.proposer import LSTM
    from eqlctl.learn.propose.protocol import Proposer
    from eqlctl.model.model import Model, load
    from eqlctl.regress.eql import EQLRegressor
    from eqlctl.regress.lstm import LSTMRegressor

__all__ = [
    "EQL",
    "LSTM",
    "MPC",
    "EQLRegressor",
    "EqlctlError",
    "EqlctlWarning",
    "LSTMRegressor",
    "Model",
    "ModelEnv",
    "ModelVectorEnv",
    "Proposer",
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

__version__ = "0.2.0"
_HOMES = {
    "read_logs": "data.logs",
    "ModelVectorEnv": "envs.model_env",
    "ModelEnv": "envs.model_env",
    "export_c": "controllers.exporting.c_export",
    "RandomShooting": "controllers.shooting",
    "LSTMRegressor": "regress.lstm",
    "LSTM": "learn.propose.lstm.proposer",
    "EQL": "learn.propose.eql.proposer",
    "EQLRegressor": "regress.eql",
    "MPC": "controllers.mpc",
    "Model": "model.model",
    "Proposer": "learn.propose.protocol",
    "Signals": "data.signals",
    "Trial": "data.trial",
    "collect": "data.collection",
    "identify": "learn.identify",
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
