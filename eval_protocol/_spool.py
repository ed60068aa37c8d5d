"""A list of byte strings that moves to a temporary file when it grows, so that memory does not."""

import tempfile
import threading
import weakref
from array import array

_IN_MEMORY_BYTES = 8 * 2**20


class Spool:
    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        self._offsets = array("Q", [0])
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def append(self, item: bytes) -> None:
        with self._lock:
            if self._file.tell() != self._offsets[-1]:
                self._file.seek(self._offsets[-1])
            self._file.write(item)
            self._offsets.append(self._offsets[-1] + len(item))

    def __getitem__(self, index: int) -> bytes:
        start, end = self._offsets[index], self._offsets[index + 1]
        with self._lock:
            self._file.seek(start)
            return self._file.read(end - start)
