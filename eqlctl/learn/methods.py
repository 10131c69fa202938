"""The identifiers by name."""

from collections.abc import Callable

from eqlctl.errors import EqlctlError, require_known
from eqlctl.learn.eql.learner import EQL
from eqlctl.learn.learner import Learner
from eqlctl.learn.lstm.learner import LSTM

METHODS: dict[str, Callable[[], Learner]] = {"eql": EQL, "lstm": LSTM}


def learner_for(method: str | Learner) -> Learner:
    if isinstance(method, str):
        require_known([method], METHODS, "method")
        return METHODS[method]()
    if not hasattr(method, "propose"):
        raise EqlctlError(f"method must be a name or a learner such as EQL(), not {method!r}")
    return method
