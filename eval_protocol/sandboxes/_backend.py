"""What the back ends share: a first process that keeps the sandbox alive, and commands that join it."""

import asyncio
import os
import shlex
import signal
import socket
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import ClassVar

from eval_protocol._clock import waiting
from eval_protocol._secrets import scrub
from eval_protocol.exceptions import ConfigurationError, EvalProtocolError, UnavailableError
from eval_protocol.sandboxes._command import FLOOD_BYTES, Command, Hear, script_line

# As process 1, it cannot be killed from inside. It ends with its input, and so with this process, even after SIGKILL.
# It reaps orphans, answers an empty line, and kills the process group that any other names, all without a fork.
KEEPER = """trap '' INT; trap 'woken=1' CHLD; echo; echo ready
while :; do
  woken=
  if read -r group; then if [ "$group" ]; then kill -9 "-$group" 2>/dev/null; else echo ready; fi
  elif [ -z "$woken" ]; then exit 0; fi
  jobs >/dev/null
done"""
_START_SECONDS = 600  # An image may have to be pulled.
_ANSWER_SECONDS = 60
_TIMED_OUT = 124
_EVERY_PROCESS = "1"


@dataclass(frozen=True, kw_only=True)
class Plan:
    """A sandbox's settings, with nothing left to work out."""

    image: str | None
    workdir: str | None
    mounts: Mapping[str, str]
    """From a path inside to one on this machine."""
    network: bool
    writable: bool
    memory_mb: int | None
    processes: int | None
    disk_mb: int | None
    cpus: float | None


@dataclass(frozen=True)
class Outcome:
    stdout: bytes
    stderr: bytes
    returncode: int
    timed_out: bool
    truncated: bool


class Backend(ABC):
    name: str
    command_variables: dict[str, str] | None = None
    """The environment of the program that enters the sandbox. None for this process's own."""
    command_folder: str | None = None
    _known_to_start: ClassVar[set[tuple[str, str | None]]] = set()

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.seconds_used = 0.0
        self._keeper: asyncio.subprocess.Process | None = None
        self._line: asyncio.StreamWriter | None = None
        self._asking = asyncio.Lock()
        self._commands: set[Command] = set()

    @abstractmethod
    async def start(self) -> None: ...

    @abstractmethod
    def _entering(self, user: str | None) -> list[str]:
        """The command line that runs `READ_SCRIPT` inside."""

    def _limits(self) -> str:
        """Shell commands that come before every script."""
        return ""

    async def _launch(self, words: Sequence[str], pass_fds: Sequence[int] = ()) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            self._answers, self._line = await asyncio.open_connection(sock=ours)
            # In a session of its own, Ctrl-C does not reach it before the episode has closed it.
            self._keeper = await asyncio.create_subprocess_exec(
                *words,
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=theirs.fileno(),
                env=self.command_variables,
                cwd=self.command_folder,
                pass_fds=pass_fds,
                start_new_session=True,
            )

    async def _until_ready(self) -> str:
        """What the back end said while it started."""
        said = b""
        with suppress(TimeoutError, ConnectionError):
            async with asyncio.timeout(_START_SECONDS):
                while line := await self._answers.readline():
                    if line == b"ready\n":
                        self._known_to_start.add((self.name, self.plan.image))
                        return said.decode(errors="replace")
                    said = (said + line)[-2000:]
        raise self._failed_start(said.decode(errors="replace").strip() or "it gave no reason")

    def _failed_start(self, cause: str) -> EvalProtocolError:
        passing = (self.name, self.plan.image) in self._known_to_start
        return (UnavailableError if passing else ConfigurationError)(
            scrub(f"{self.name} could not start a sandbox: {cause}")
        )

    def _tell_keeper(self, line: str) -> None:
        if self._line is not None and not self._line.is_closing():
            self._line.write(f"{line}\n".encode())

    async def check_alive(self) -> None:
        async with self._asking:
            self._tell_keeper("")
            with suppress(TimeoutError, ConnectionError):
                async with asyncio.timeout(_ANSWER_SECONDS):
                    while line := await self._answers.readline():
                        if line == b"ready\n":
                            return
        raise UnavailableError(f"The {self.name} sandbox has died.")

    async def run(
        self,
        script: str,
        stdin: bytes,
        *,
        timeout: float | None,
        limit: int,
        user: str | None,
        hear: Sequence[Hear | None],
    ) -> Outcome:
        # Its first words say that it runs inside, which tells the command's failures from the back end's.
        given = script_line(f"{self._limits()}echo $$; {script}") + stdin
        for last_try in (False, True):
            command = await self._enter(Command(limit, hear), given, user)
            if command.inner_id is not None:
                break
            self._tell_keeper(_EVERY_PROCESS)  # Earlier jobs may have used up its processes or its memory.
            await self.check_alive()
            if last_try:
                cause = (command.stderr.take() or command.stdout.heading or b"").decode(errors="replace").strip()
                raise UnavailableError(f"{self.name} could not run a command in the sandbox: {cause[-500:]}")
        note = "[No command could start, so the jobs in the background were stopped]\n" if last_try else ""
        started = time.monotonic()
        try:
            timed_out = not await command.wait(timeout, unless=lambda: command.flooded)
        except BaseException:
            self._kill(command)
            raise
        self.seconds_used += time.monotonic() - started
        if timed_out or command.flooded:
            why = f"after {timeout:.4g} s" if timed_out else f"for printing over {FLOOD_BYTES // 2**20} MB"
            note += f"[Stopped {why}]\n"
            self._kill(command)
        return await self._outcome(command, note, timed_out)

    async def _enter(self, command: Command, given: bytes, user: str | None) -> Command:
        self._commands = {held for held in self._commands if not (held.stdout.closed and held.stderr.closed)}
        self._commands.add(command)

        async def enter() -> None:
            try:
                await command.start(self._entering(user), self.command_variables, self.command_folder, given)
            except OSError as error:  # Of this machine, so it must not pass for one of the model's files.
                raise UnavailableError(f"{self.name} could not be run: {error}") from error
            await command.wait(_START_SECONDS, unless=lambda: command.inner_id)
            command.stdout.take()
            if command.inner_id is None:
                self._kill(command)

        entering = asyncio.create_task(enter())
        try:
            # The time that it takes to get in is not the model's.
            with waiting():
                await asyncio.shield(entering)
        except asyncio.CancelledError:
            # Only once it has said who it is can it be stopped.
            await asyncio.wait([entering], timeout=_ANSWER_SECONDS)
            if entering.done() and not entering.cancelled() and not entering.exception():
                self._kill(command)
            raise
        return command

    async def _outcome(self, command: Command, note: str, timed_out: bool) -> Outcome:
        status = await command.process.wait()
        status = 128 - status if status < 0 else status
        if status >= 125:  # As when the sandbox dies under it.
            await self.check_alive()
        stdout, stderr = command.stdout.take(), command.stderr.take()
        if note and stderr and not stderr.endswith(b"\n"):
            stderr += b"\n"
        truncated = command.stdout.truncated or command.stderr.truncated
        return Outcome(stdout, stderr + note.encode(), _TIMED_OUT if timed_out else status, timed_out, truncated)

    def _kill(self, command: Command) -> None:
        if command.process.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(command.process.pid, signal.SIGKILL)

    async def close(self) -> None:
        """Safe at any point of `start`. Closing the line is enough, even if this is cancelled afterwards."""
        for command in self._commands:
            command.close()
        if self._line is not None:
            self._line.close()
        if self._keeper is not None:
            await self._end(self._keeper)

    @abstractmethod
    async def _end(self, keeper: asyncio.subprocess.Process) -> None:
        """Return once nothing of the sandbox is left."""


def exports(variables: Mapping[str, str]) -> str:
    return "".join(f"export {name}={shlex.quote(value)}; " for name, value in variables.items())
