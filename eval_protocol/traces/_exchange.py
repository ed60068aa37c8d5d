"""What every kind of trace is read into."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from eval_protocol._text import one_line
from eval_protocol.exceptions import DatasetError, EvalProtocolError
from eval_protocol.models import CompletionParams, Message
from eval_protocol.policies import Turn


@dataclass(frozen=True, kw_only=True)
class Exchange:
    """A request, with its reply or the reason why it got none."""

    messages: list[Message]
    tools: list[dict[str, Any]] | None
    params: CompletionParams
    outcome: Turn | str
    started_at: float | None = None
    duration_seconds: float | None = None


@dataclass
class Episode:
    """The exchanges of one row, in the order of their replies."""

    name: str | None
    exchanges: list[Exchange] = field(default_factory=list)


@contextmanager
def reading(place: str) -> Iterator[None]:
    """Turns tripping over a record of the wrong shape into an error that says where it is."""
    try:
        yield
    except EvalProtocolError as error:
        raise DatasetError(f"{place}: {error}") from None
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
        problem = one_line(f"{type(error).__name__}: {error}")
        raise DatasetError(f"{place}: the record does not have the shape of its format ({problem}).") from None
