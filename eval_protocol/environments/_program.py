"""A server that runs outside this process, as a setting that resuming can compare."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from sys import platform


@dataclass(frozen=True, repr=False)
class Program:
    """Stands for its words and for the scripts that they name. With no words, its code is out of reach."""

    words: Sequence[str] = ()
    folder: str | None = None
    given: object = None
    """The command as the user wrote it."""


def split_command(command: str) -> list[str]:
    """On Windows a backslash and an apostrophe are part of a path."""
    words = shlex.shlex(command, posix=True)
    words.whitespace_split, words.commenters = True, ""
    if platform == "win32":
        words.escape, words.quotes = "", '"'
    return list(words)
