"""Reading what another program sent, which may have any shape."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from eval_protocol._secrets import scrub
from eval_protocol.exceptions import EvalProtocolError, FailedPreconditionError, InvalidArgumentError, UnavailableError

_LONGEST_EXCERPT = 500
_WRONG_SHAPE = (AttributeError, LookupError, TypeError, ValueError)


def excerpt(text: str) -> str:
    """A server's text as one short, printable line. Secrets go first, since a cut could leave half of one."""
    line = " ".join(scrub(text[: 20 * _LONGEST_EXCERPT]).split())
    line = "".join(char if char.isprintable() else "\ufffd" for char in line[: _LONGEST_EXCERPT + 1])
    return line[:_LONGEST_EXCERPT] + "…" if len(line) > _LONGEST_EXCERPT else line or "(empty)"


@contextmanager
def reading_reply(server: str, expected: str = "a chat completion") -> Iterator[None]:
    """Turns tripping over a reply of the wrong shape into an error that blames the server."""
    try:
        yield
    except _WRONG_SHAPE as error:
        if isinstance(error, EvalProtocolError):
            raise
        raise UnavailableError(f"{server} sent a reply that is not {expected} ({_problem(error)}).") from None


@contextmanager
def reading_request(api: str) -> Iterator[None]:
    try:
        yield
    except _WRONG_SHAPE as error:
        raise InvalidArgumentError(f"This is not a request for {api} ({_problem(error)}).", permanent=True) from None


def _problem(error: Exception) -> str:
    return excerpt(f"{type(error).__name__}: {error}")


def listed(body: Mapping[str, Any], name: str) -> list[Any]:
    if not isinstance(found := body[name], list):
        raise TypeError(f"{name} must be a list")
    return found


def given(fields: Mapping[str, Any]) -> dict[str, Any]:
    """`fields` without those that are null."""
    return {name: value for name, value in fields.items() if value is not None}


def raise_reported_error(body: Mapping[str, Any], server: str) -> None:
    if error := body.get("error"):
        raise UnavailableError(f"{server} failed: {excerpt(str(error))}")


def withheld(server: str, cause: str | None = None) -> FailedPreconditionError:
    because = f" ({excerpt(cause)})" if cause else ""
    return FailedPreconditionError(f"{server} withheld the reply with its content filter{because}.", permanent=True)


def cut_short(server: str) -> UnavailableError:
    return UnavailableError(f"{server} ended its stream before the reply was finished.")
