"""What every reader shares: its limits, and how it says where a file went wrong."""

from collections.abc import Iterator
from typing import Any

Record = dict[str, Any]
Placed = Iterator[tuple[str, Record]]
"""Records, each with its place in the file, such as "line 7"."""

MAX_RECORD_CHARACTERS = 32_000_000
MAX_DEPTH = 100
TOO_LARGE = f"the record is longer than the limit of {MAX_RECORD_CHARACTERS:,} characters"
TOO_DEEP = f"the record is nested deeper than the limit of {MAX_DEPTH} levels"


class Cells(dict[str, Any]):
    """A record from a table, where the case of a column's name means nothing."""


class Fault(Exception):
    """A cause and its place. Whoever knows the dataset's name turns it into a DatasetError."""

    def __init__(self, cause: str, line: int | None = None) -> None:
        super().__init__(cause)
        self.place = f"line {line}" if line else None


def excerpt(value: object) -> str:
    """A value from a file, short and safe to print."""
    text = repr(value[:80] if isinstance(value, str) else value)
    return text if len(text) <= 80 else f"{text[:77]}..."
