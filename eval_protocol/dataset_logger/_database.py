"""Opening the file: create it, migrate it, or refuse it untouched."""

import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from eval_protocol.dataset_logger import _migrations, _schema, _sql, _upstream
from eval_protocol.dataset_logger._network_disks import warn_of_a_network_disk
from eval_protocol.dataset_logger._sql import ELSEWHERE, Connection
from eval_protocol.exceptions import StoreError

_LOG_PAGES = 10_000
_TABLES = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite_%'"


class Handle:
    """A connection that threads take in turns. It opens when it is needed, so it can be closed at any time."""

    def __init__(self, path: Path, *, writes: bool, migrates: bool = True) -> None:
        self.lock = threading.RLock()
        self._path = path
        self._writes = writes
        self._migrates = migrates
        self._connection: Connection | None = None
        self._inode: int | None = None

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        with self.lock, _sql.explained(str(self._path)):
            # Rows written to a file that has been deleted or replaced would be lost without a word.
            if self._connection is None or self._inode != _inode(self._path):
                self.close()
                self._connection = open_store(self._path, writes=self._writes, migrates=self._migrates)
                # A connection that takes the file for frozen would never see it change, so it serves only once.
                self._inode = -1 if self._connection.frozen else _inode(self._path)
            with self._connection.transaction("IMMEDIATE" if self._writes else "DEFERRED"):
                yield self._connection

    def close(self) -> None:
        with self.lock:
            if self._connection is not None:
                self._connection.close()
                self._connection = None


def open_store(path: Path, *, writes: bool, migrates: bool = True) -> Connection:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
    warn_of_a_network_disk(path)
    with ExitStack() as on_failure:
        db = on_failure.enter_context(closing(_sql.connect(path)))
        db.execute("PRAGMA synchronous = NORMAL")
        if writes:
            # A row is written several times as it grows. Some builds would zero each earlier version, and all would
            # copy it to a temporary file first. A longer log lets a page that is used again reach the file once.
            for setting in ("secure_delete = FAST", "temp_store = MEMORY", f"wal_autocheckpoint = {_LOG_PAGES}"):
                db.value(f"PRAGMA {setting}")
        with db.transaction("DEFERRED"):
            ready = _is_ready(db, path)
        if not ready:
            _create(db, path)
        if migrates:
            _migrations.migrate(db, path)
        else:
            _migrations.read_as_it_is(db)
        if not writes:
            db.execute("PRAGMA query_only = ON")
        on_failure.pop_all()
    return db


def holds_a_store(db: Connection) -> bool:
    return bool(db.value("PRAGMA application_id") == _schema.APPLICATION_ID)


def _is_ready(db: Connection, path: Path) -> bool:
    tables = {name for (name,) in db.execute(_TABLES)}
    if not holds_a_store(db):
        if tables and tables.isdisjoint(_upstream.TABLES):
            raise StoreError(f"{path} is another program's database, and was left as it is. Please {ELSEWHERE}.")
        return False
    if not 1 <= (version := db.value("PRAGMA user_version")) <= _schema.VERSION:
        raise StoreError(
            f"The store {path} has format version {version}, and this release reads versions 1 to {_schema.VERSION}. "
            f"It was left as it is. Upgrade Eval Protocol, or {ELSEWHERE}."
        )
    return True


def _create(db: Connection, path: Path) -> None:
    _switch_to_wal(db)
    log = Path(f"{path}-wal")
    while True:
        before = _size(log)
        try:
            return _create_tables(db, path)
        except sqlite3.OperationalError as error:
            # Copying a database of eval-protocol 0.3 is one long transaction, which is waited for while it advances.
            if _sql.error_code(error) != sqlite3.SQLITE_BUSY or _size(log) == before:
                raise


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _create_tables(db: Connection, path: Path) -> None:
    with db.transaction("IMMEDIATE"):
        if _is_ready(db, path):  # Another process came first.
            return
        for statement in _schema.STATEMENTS:
            db.execute(statement)
        _upstream.migrate(db, path)


def _switch_to_wal(db: Connection) -> None:
    # When two processes switch at once, SQLite fails one of them without waiting.
    deadline = time.monotonic() + _sql.BUSY_SECONDS
    while True:
        try:
            db.value("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if _sql.error_code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _inode(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except FileNotFoundError:
        return None
