"""The queue between `log` and the file. A write stays in it until it is committed, so a failure loses nothing."""

import atexit
import os
import sys
import threading
import time
import weakref

from eval_protocol.dataset_logger._batch import Batch, Write
from eval_protocol.dataset_logger._database import Handle
from eval_protocol.dataset_logger._transaction import Transaction
from eval_protocol.exceptions import StoreError

_GATHER_SECONDS = 0.04
MAX_PENDING_BYTES = 16_000_000


class Writer:
    def __init__(self, writing: Handle, reading: Handle) -> None:
        self._writing = writing
        self.handles = (writing, reading)
        self.reset()
        _writers.add(self)

    def reset(self) -> None:
        """Start with nothing queued, as a forked child must: what its parent queued is the parent's to write."""
        self._lock = threading.Lock()
        self._pending = Batch()
        self._has_thread = False
        self._error: StoreError | None = None
        self._origin = os.urandom(8).hex()

    def add(self, write: Write) -> None:
        with self._lock:
            self._pending.add(write)
            error, self._error = self._error, None
            # Once the main thread has ended, the interpreter does not wait for new threads.
            inline = self._pending.size > MAX_PENDING_BYTES or not threading.main_thread().is_alive()
            if not (error or inline or self._has_thread):
                threading.Thread(target=self._drain, name="ep-store-writer", daemon=False).start()
                self._has_thread = True
        if error:
            raise error
        if inline:
            self.flush()

    def flush(self) -> None:
        """Commit on the calling thread. This is also how a caller is held back when the writer falls behind."""
        with self._writing.lock:
            with self._lock:
                batch, self._pending = self._pending, Batch()
            if not batch.size:
                return
            committed = False
            try:
                with self._writing.transaction() as db:
                    Transaction(db).write(batch, self._origin)
                committed = True
            finally:
                with self._lock:
                    self._error = None
                    if not committed:
                        batch.extend(self._pending)
                        self._pending = batch

    def _drain(self) -> None:
        # The thread is no daemon and ends when it is idle, so any orderly exit waits for it. That includes a child of
        # multiprocessing, which runs no exit handlers.
        try:
            while True:
                time.sleep(_GATHER_SECONDS)
                self.flush()
                with self._lock:
                    if not self._pending.size:
                        self._has_thread = False
                        return
        except StoreError as error:
            with self._lock:
                self._error, self._has_thread = error, False
            _failed.add(self)
            if not threading.main_thread().is_alive():
                self.report_loss(error)

    def report_loss(self, error: StoreError) -> None:
        _failed.discard(self)
        print(f"eval-protocol: {len(self._pending.rows)} logged rows were NOT stored. {error}", file=sys.stderr)


_writers: weakref.WeakSet[Writer] = weakref.WeakSet()
_failed: set[Writer] = set()
_held_for_fork: list[Handle] = []
_forking = threading.Lock()


@atexit.register
def _finish_at_exit() -> None:
    for writer in list(_failed):
        try:
            writer.flush()
        except StoreError as error:
            writer.report_loss(error)
    # The last connection to close moves the write-ahead log into the file, which can then be copied alone.
    for writer in list(_writers):
        for handle in reversed(writer.handles):
            handle.close()


def _before_fork() -> None:
    # A child would inherit SQLite's belief that it holds the file's locks, but not the locks.
    _forking.acquire()
    for writer in list(_writers):
        for handle in writer.handles:
            handle.lock.acquire()
            _held_for_fork.append(handle)
            handle.close()


def _after_fork() -> None:
    while _held_for_fork:
        _held_for_fork.pop().lock.release()
    _forking.release()


def _after_fork_in_child() -> None:
    _failed.clear()
    for writer in _writers:
        writer.reset()
    _after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child)
