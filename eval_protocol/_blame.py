"""Whose fault an error is. Tools, environments and retries all ask here.

- The model's mistake goes back to it as feedback. It is scored, stays on the row, and can be priced.
- The world's failure says nothing about the model. It is tried again, and after the last try the row is unscored.
- A wait is nobody's fault, and raises nothing: `_clock.waiting` keeps it off the episode's time.
"""

import sys
from enum import Enum, auto

from eval_protocol.exceptions import EvalProtocolError

_TRANSIENT_HTTP_STATUSES = {408, 409, 429, *range(500, 600)}
# Custom processors bring their own clients. These are matched by name, so that none has to be imported.
_TRANSPORT_ERRORS = {
    "httpx": "TransportError",
    "aiohttp": "ClientConnectionError",
    "openai": "APIConnectionError",
    "anthropic": "APIConnectionError",
}
_FROM_ARGUMENTS = (ValueError, LookupError, ArithmeticError, FileNotFoundError)


class Blame(Enum):
    MODEL = auto()
    WORLD = auto()
    UNCLEAR = auto()
    """The model's input or a bug. Whoever scores it as the model's must tell the user."""


def whose_fault(error: Exception) -> Blame:
    """For an error from code that was given the model's action or arguments."""
    # requests and urllib have their own classes for a failed connection.
    names = {kind.__name__ for kind in type(error).__mro__}
    if (
        isinstance(error, EvalProtocolError | ConnectionError | TimeoutError)
        or is_transient_client_error(error)
        or (names & {"ConnectionError", "Timeout", "URLError"} and "HTTPError" not in names)
    ):
        return Blame.WORLD
    return Blame.MODEL if isinstance(error, _FROM_ARGUMENTS) else Blame.UNCLEAR


def is_transient_client_error(error: Exception) -> bool:
    if isinstance(error, EvalProtocolError):
        return False
    for module, name in _TRANSPORT_ERRORS.items():
        if isinstance(error, getattr(sys.modules.get(module), name, ())):
            return True
    return http_status(error) in _TRANSIENT_HTTP_STATUSES


def http_status(error: Exception) -> int | None:
    holder = error if getattr(error, "response", None) is None else error.response  # type: ignore[attr-defined]
    status = getattr(holder, "status_code", None) or getattr(holder, "status", None)
    return status if isinstance(status, int) else None
