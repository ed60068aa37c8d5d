"""A server that runs outside this process, as a setting that resuming can compare."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, repr=False)
class Program:
    """Stands for its words and for the scripts that they name. With no words, its code is out of reach."""

    words: Sequence[str] = ()
    folder: str | None = None
    given: object = None
    """The command as the user wrote it."""
