"""A connection that logs its SQL, and SQLite's failures as errors that say what to do."""

import errno
import logging
import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

from eval_protocol.exceptions import StoreError

BUSY_SECONDS = 30.0
ELSEWHERE = "choose another file with --ep-db or EP_DB_PATH"
AMONG = "IN (SELECT value FROM json_each(?))"

_log = logging.getLogger("eval_protocol.dataset_logger")
_ROWS_PER_INSERT = 250
# A kept statement keeps a copy of the rows last bound to it, and each number of rows is a statement of its own.
_STATEMENTS_KEPT = 12


class Connection(sqlite3.Connection):
    frozen = False
    has_spending = True
    """False for a store of version 1 that is read as it is."""

    def execute(self, sql: str, parameters: Any = (), /) -> sqlite3.Cursor:
        _log.debug("%.1000s", sql)
        return super().execute(sql, parameters)

    def value(self, sql: str, *parameters: Any) -> Any:
        """The first column of the first row, or None."""
        found = self.execute(sql, parameters).fetchall()
        return found[0][0] if found else None

    def replace(self, target: str, rows: Sequence[Sequence[Any]]) -> None:
        """Insert or replace many rows with few statements.

        `executemany` gives up the GIL for each row, and beside a busy thread it waits 5 ms to get it back.
        """
        for start in range(0, len(rows), _ROWS_PER_INSERT):
            chunk = rows[start : start + _ROWS_PER_INSERT]
            values = ",".join([f"({','.join('?' * len(chunk[0]))})"] * len(chunk))
            self.execute(f"REPLACE INTO {target} VALUES {values}", list(chain.from_iterable(chunk)))

    @contextmanager
    def transaction(self, mode: str) -> Iterator[None]:
        try:
            self.execute(f"BEGIN {mode}")
            yield
            self.execute("COMMIT")
        finally:
            if self.in_transaction:
                self.execute("ROLLBACK")


def connect(path: Path) -> Connection:
    # A WAL database needs side files even to be read. Where none can be made, and none exist, nobody is writing.
    frozen = path.exists() and not os.access(path.parent, os.W_OK) and not Path(f"{path}-wal").exists()
    db = sqlite3.connect(
        path.as_uri() + ("?immutable=1" if frozen else ""),
        uri=True,
        timeout=BUSY_SECONDS,
        isolation_level=None,
        check_same_thread=False,
        cached_statements=_STATEMENTS_KEPT,
        factory=Connection,
    )
    db.frozen = frozen
    return db


def error_code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


@contextmanager
def explained(path: str) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        raise StoreError(f"The store {path} {_trouble(error)}") from error


def _is_out_of_files() -> bool:
    """SQLite does not say why it could not open a file. It needs three."""
    with ExitStack() as opened:
        try:
            for _ in range(3):
                opened.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        except OSError as error:
            return error.errno in (errno.EMFILE, errno.ENFILE)
    return False


def _trouble(error: Exception) -> str:
    if error_code(error) in (0, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_IOERR) and _is_out_of_files():
        return "cannot be opened: this process has too many open files. Raise `ulimit -n`, or lower the concurrency."
    match error_code(error):
        case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_LOCKED:
            return f"has been locked by another process for {BUSY_SECONDS:g} s. End that process, or {ELSEWHERE}."
        case sqlite3.SQLITE_FULL:
            return f"cannot grow, since its disk is full. Free some space, or {ELSEWHERE}."
        case sqlite3.SQLITE_IOERR:
            return f"cannot be read or written ({error}). Check that its disk is not full, or {ELSEWHERE}."
        case sqlite3.SQLITE_READONLY:
            return f"is read-only. Make the file and its folder writable, or {ELSEWHERE}."
        case sqlite3.SQLITE_NOTADB | sqlite3.SQLITE_CORRUPT:
            return (
                f"is corrupt or is not a database ({error}), and was left as it is. "
                f"Salvage it with the sqlite3 shell's .recover, or {ELSEWHERE}."
            )
    return f"cannot be used ({error}). Check the path and its permissions, or {ELSEWHERE}."
