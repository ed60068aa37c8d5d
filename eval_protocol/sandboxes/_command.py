"""One command in a sandbox, seen from outside: its input, its bounded output and its end."""

import asyncio
import math
import os
import shlex
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from eval_protocol._clock import time_limit

# The script is the first line of the input, which keeps keys out of the process list and has no limit on its length.
READ_SCRIPT = "_nl='\n'; IFS= read -r _script; eval \"eval $_script\""
_CHUNK = 65536
# Output past the limit is still read, so that a talkative build can finish. Endless output would take a whole core.
FLOOD_BYTES = 64 * 2**20
Hear = Callable[[bytes], None]


@dataclass(frozen=True)
class ExecResult:
    stdout: str
    stderr: str
    returncode: int
    timed_out: bool = False
    """It was stopped at its time limit. `returncode` is then 124."""
    truncated: bool = False
    """The middle of an output is left out, and a line there says how much."""


def script_line(script: str) -> bytes:
    """What `READ_SCRIPT` reads."""
    return shlex.quote(script).replace("\n", "'\"$_nl\"'").encode(errors="replace") + b"\n"


def _pipe() -> tuple[int, int]:
    reading, writing = os.pipe()
    with suppress(OSError):  # The user inside may be another, who could not open it as /dev/stdout.
        os.fchmod(reading, 0o666)
    return reading, writing


class Output:
    """A pipe, of which the start and the end are kept."""

    def __init__(
        self, limit: int, changed: Callable[[], None], hear: Hear | None, *, has_heading: bool = False
    ) -> None:
        self._reading, self.writing = _pipe()
        self._limit, self._changed, self._hear = limit, changed, hear
        self._head, self._tail, self._size = bytearray(), bytearray(), 0
        self.heading: bytes | None = None if has_heading else b""
        """The first line, which is not part of the output."""
        self.closed = False
        self._loop = asyncio.get_running_loop()
        os.set_blocking(self._reading, False)
        self._loop.add_reader(self._reading, self._read)

    @property
    def truncated(self) -> bool:
        return self._size > self._limit

    @property
    def flooded(self) -> bool:
        return self._size > self._limit + FLOOD_BYTES

    def _read(self) -> bool:
        try:
            data = os.read(self._reading, _CHUNK)
        except BlockingIOError:
            return False
        self._keep(data)
        if not data or self.flooded:
            self.close()
        self._changed()
        return not self.closed

    def _keep(self, data: bytes) -> None:
        if self.heading is None and b"\n" in data:
            self.heading, _, data = data.partition(b"\n")
        if data and self._hear:
            self._hear(data)
        self._size += len(data)
        room = self._limit // 2 - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[: max(0, len(self._head) + len(self._tail) - self._limit)]

    def take(self) -> bytes:
        """All that has been written. The pipe stays open, since a job in the background may still hold it."""
        for _ in range(32):  # More than a pipe holds.
            if self.closed or not self._read():
                break
        gap = f"\n[{self._size - self._limit:,} bytes left out]\n".encode() if self.truncated else b""
        return b"".join([self._head, gap, self._tail])

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._loop.remove_reader(self._reading)
            os.close(self._reading)


class Command:
    """A process on this machine that stands for one inside. Its first line of output is the id that it has there."""

    process: asyncio.subprocess.Process

    def __init__(self, limit: int, hear: Sequence[Hear | None]) -> None:
        self._changed = asyncio.Event()
        self.stdout = Output(limit, self._changed.set, hear[0], has_heading=True)
        self.stderr = Output(limit, self._changed.set, hear[1])
        self._input: asyncio.WriteTransport | None = None

    async def start(
        self, words: Sequence[str], variables: dict[str, str] | None, folder: str | None, stdin: bytes
    ) -> None:
        # The pipes are ours, since asyncio would wait for them to close before it says that the process has ended.
        with ExitStack() as theirs:
            theirs.callback(os.close, self.stdout.writing)
            theirs.callback(os.close, self.stderr.writing)
            reading, writing = _pipe()
            theirs.callback(os.close, reading)
            pipe = open(writing, "wb", buffering=0)  # noqa: SIM115
            self._input, _ = await asyncio.get_running_loop().connect_write_pipe(asyncio.Protocol, pipe)
            self._input.write(stdin)
            self._input.write_eof()
            self.process = await asyncio.create_subprocess_exec(
                *words,
                stdin=reading,
                stdout=self.stdout.writing,
                stderr=self.stderr.writing,
                env=variables,
                cwd=folder,
                start_new_session=True,
            )
        self._ended = asyncio.create_task(self.process.wait())
        self._ended.add_done_callback(lambda _: self._changed.set())

    @property
    def inner_id(self) -> int | None:
        """None until it runs inside."""
        return int(self.stdout.heading) if self.stdout.heading and self.stdout.heading.isdigit() else None

    @property
    def flooded(self) -> bool:
        return self.stdout.flooded or self.stderr.flooded

    async def wait(self, seconds: float | None, *, unless: Callable[[], object] = bool) -> bool:
        """Whether it ended, or `unless` came true, in time."""
        with suppress(TimeoutError):
            async with time_limit(None if seconds == math.inf else seconds):
                while self.process.returncode is None and not unless():
                    self._changed.clear()
                    await self._changed.wait()
        return self.process.returncode is not None or bool(unless())

    def close(self) -> None:
        self.stdout.close()
        self.stderr.close()
        if self._input is not None and self._input.get_write_buffer_size():
            self._input.abort()
