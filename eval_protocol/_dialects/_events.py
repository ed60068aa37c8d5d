"""Server-sent events."""

import json
from collections.abc import Iterable

from eval_protocol._dialects._dialect import Event


def encode_events(events: Iterable[Event]) -> bytes:
    return "".join(
        (f"event: {name}\n" if name else "") + f"data: {data if isinstance(data, str) else json.dumps(data)}\n\n"
        for name, data in events
    ).encode()


class EventParser:
    """Bytes in, cut anywhere, and the data of each finished event out."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._data: list[bytes] = []
        self._after_return = False

    def feed(self, chunk: bytes) -> list[bytes]:
        if not chunk:
            return []
        # The two bytes of one line ending can arrive apart.
        lines = (chunk.removeprefix(b"\n") if self._after_return else chunk).splitlines(keepends=True)
        self._after_return = chunk.endswith(b"\r")
        events = []
        for piece in lines:
            self._line += piece
            if not piece.endswith((b"\n", b"\r")):
                continue
            line = bytes(self._line).rstrip(b"\r\n").removeprefix(b"\xef\xbb\xbf")
            self._line.clear()
            if line.startswith(b"data:"):
                self._data.append(line[5:])
            elif not line:
                events.append(b"\n".join(self._data).strip())
                self._data.clear()
        return [event for event in events if event]
