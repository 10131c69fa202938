"""The proposers by name."""

from collections.abc import Callable

from eqlctl.errors import EqlctlError, require_known
from eqlctl.learn.propose.eql.proposer import EQL, Network
from eqlctl.learn.propose.lstm.proposer import LSTM
from eqlctl.learn.propose.protocol import Proposer

METHODS: dict[str, Callable[[], Proposer]] = {"eql": EQL, "lstm": LSTM, "network": Network}


def proposer_for(method: str | Proposer) -> Proposer:
    if isinstance(method, str):
        require_known([method], METHODS, "method")
        return METHODS[method]()
    if isinstance(method, type) or not isinstance(method, Proposer):
        raise EqlctlError(f"method must be a name or a Proposer such as EQL(), not {method!r}")
    return method
