"""The identifiers by name."""

from eqlctl.errors import EqlctlError, require_known
from eqlctl.learn.eql.learner import EQL
from eqlctl.learn.learner import Learner

METHODS = {"eql": EQL}


def learner_for(method: str | Learner) -> Learner:
    if isinstance(method, str):
        require_known([method], METHODS, "method")
        return METHODS[method]()
    if not hasattr(method, "propose"):
        raise EqlctlError(f"method must be a name or a learner such as EQL(), not {method!r}")
    return method
