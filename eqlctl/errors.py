"""The package's one exception and one warning, and checks that raise the former."""

import math
from collections.abc import Collection, Iterable
from numbers import Integral, Real


class EqlctlError(Exception):
    """A refusal. Its message is one line that names the cause.

    Examples:
        >>> eqlctl.MPC(pendulum, target={"thta": 0})
        Traceback (most recent call last):
        eqlctl.errors.EqlctlError: ...'thta'...
    """

    def __init__(self, message: str) -> None:
        super().__init__(" ".join(message.split("\n")))


class EqlctlWarning(UserWarning):
    """A doubt about something that was asked for, given before it is done.

    Examples:
        >>> import warnings
        >>> with warnings.catch_warnings():
        ...     warnings.simplefilter("error", eqlctl.EqlctlWarning)  # refuse a doubtful target
        ...     policy = eqlctl.MPC(pendulum, target={"theta": 0})
    """


def listing(names: Iterable[object]) -> str:
    return ", ".join(repr(name) for name in names) or "none"


def require_known(names: Iterable[str], known: Collection[str], what: str) -> None:
    for name in names:
        if name not in known:
            raise EqlctlError(f"unknown {what} {name!r}; choose from {listing(known)}")


def require_positive(**values: object) -> None:
    for name, value in values.items():
        if not (isinstance(value, Real) and 0 < float(value) < math.inf):
            raise EqlctlError(f"{name} must be a positive number, not {value!r}")


def require_whole(least: int, **values: object) -> None:
    for name, value in values.items():
        if not (isinstance(value, Integral) and int(value) >= least):
            raise EqlctlError(f"{name} must be a whole number of at least {least}, not {value!r}")
