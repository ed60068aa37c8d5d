"""The reply cache's file, which lies beside the store and is safe to delete."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from eval_protocol.exceptions import StoreError


class ReplyFile:
    """Text by key, from any thread."""

    def __init__(self, store_path: Path) -> None:
        self._path = store_path.with_suffix(".replies.db")
        self._lock = threading.Lock()
        with self._using():
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._db = sqlite3.connect(self._path, timeout=30, isolation_level=None, check_same_thread=False)
            self._db.execute("PRAGMA synchronous = OFF")
            self._db.execute("CREATE TABLE IF NOT EXISTS replies (key TEXT PRIMARY KEY, turn TEXT NOT NULL)")

    def get(self, key: str) -> str | None:
        with self._using():
            found = self._db.execute("SELECT turn FROM replies WHERE key = ?", (key,)).fetchone()
        return str(found[0]) if found else None

    def put(self, key: str, text: str) -> None:
        with self._using():
            self._db.execute("REPLACE INTO replies VALUES (?, ?)", (key, text))

    def close(self) -> None:
        with self._lock:
            self._db.close()

    @contextmanager
    def _using(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except (sqlite3.Error, OSError) as error:
            raise StoreError(f"The reply cache {self._path} cannot be used: {error}. It is safe to delete.") from error
