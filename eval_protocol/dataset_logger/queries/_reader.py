"""Reading the store for many clients at once, with bounded time and memory."""

import math
import queue
import sqlite3
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar, cast

from eval_protocol.dataset_logger._database import Handle
from eval_protocol.dataset_logger._sql import Connection
from eval_protocol.dataset_logger._store import SqliteEvaluationRowStore
from eval_protocol.dataset_logger.queries._functions import add_functions
from eval_protocol.exceptions import DeadlineExceededError

_T = TypeVar("_T")

QUERY_SECONDS = 30.0
_CONNECTIONS = 8
_REMEMBERED = 12
_STEPS_PER_CLOCK_CHECK = 50_000

_CHANGES = {
    "rollouts": "SELECT 1 FROM rollouts INDEXED BY rollouts_by_change WHERE change > :cursor",
    "experiments": "SELECT 1 FROM experiments WHERE change > :cursor",
    "deletions": "SELECT 1 FROM deletions WHERE change > :cursor",
}


def last_change(db: Connection) -> int:
    return int(db.value("SELECT last_change FROM counter"))


def has_changed(db: Connection, topic: str, cursor: int) -> bool:
    """Whether anything under `runs`, `rows`, `run:ID` or `row:ID` was written or deleted after the cursor."""
    kind, _, key = topic.partition(":")
    if kind == "row":
        queries = [
            "SELECT 1 FROM rollouts WHERE rollout_id = :key AND change > :cursor",
            _CHANGES["deletions"],
            # A row is shown with its siblings' results.
            f"""{_CHANGES["rollouts"]} AND (experiment_id, row_index) =
                (SELECT experiment_id, row_index FROM rollouts WHERE rollout_id = :key)""",
        ]
    elif kind == "run":
        queries = [f"{query} AND experiment_id = :key" for query in _CHANGES.values()]
    else:
        queries = [query for table, query in _CHANGES.items() if kind == "rows" or table != "rollouts"]
    found = db.execute(f"{' UNION ALL '.join(queries)} LIMIT 1", {"cursor": cursor, "key": key})
    return bool(found.fetchall())


class Reader:
    def __init__(self, db_path: Path, cause_kind: Callable[[str], str], *, patient: bool = False) -> None:
        """`cause_kind` gives what causes that are counted together have in common. `patient` lifts the time limit."""
        self._patient = patient
        self.db_path = db_path
        self.cause_kind = cause_kind
        self.store = SqliteEvaluationRowStore(db_path)
        """For whole-run work. Its calls take turns, so quick queries use `read`."""
        self._handles = [Handle(db_path, writes=False) for _ in range(_CONNECTIONS)]
        # Last in, first out: the connection with a warm cache is used again, and the others never open.
        self._free: queue.LifoQueue[Handle] = queue.LifoQueue()
        for handle in self._handles:
            self._free.put(handle)
        self._known: OrderedDict[Hashable, tuple[int, Any]] = OrderedDict()
        self._known_lock = threading.Lock()
        self._closing = False

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """One consistent view of the store."""
        handle = self._free.get()
        try:
            with handle.transaction() as db, self._time_limit(db):
                if db.text_factory is str:
                    add_functions(db, self.cause_kind)
                yield db
        finally:
            self._free.put(handle)

    @contextmanager
    def _time_limit(self, db: Connection) -> Iterator[None]:
        deadline = math.inf if self._patient else time.monotonic() + QUERY_SECONDS
        db.set_progress_handler(lambda: self._closing or time.monotonic() > deadline, _STEPS_PER_CLOCK_CHECK)
        try:
            yield
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_INTERRUPT:
                raise
            advice = "Narrow it to one run, or use a column in place of a JSON path."
            raise DeadlineExceededError(f"The query took over {QUERY_SECONDS:g} s. {advice}") from error
        finally:
            db.set_progress_handler(None, 0)

    def remember(self, db: Connection, key: Hashable, topics: Sequence[str], compute: Callable[[], _T]) -> _T:
        """The result of a costly query, kept until one of its topics changes."""
        now = last_change(db)
        key = key, self.db_path.stat().st_ino
        with self._known_lock:
            known = self._known.get(key)
        if known and known[0] <= now and not any(has_changed(db, topic, known[0]) for topic in topics):
            result = cast(_T, known[1])
        else:
            result = compute()
        with self._known_lock:
            self._known[key] = now, result
            self._known.move_to_end(key)
            if len(self._known) > _REMEMBERED:
                self._known.popitem(last=False)
        return result

    def close(self) -> None:
        self._closing = True
        for handle in self._handles:
            handle.close()
        self.store.close()
