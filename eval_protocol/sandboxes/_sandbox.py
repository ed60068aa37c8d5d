"""A sandbox's settings, and what can be done in one."""

import asyncio
import dataclasses
import os
import posixpath
import re
import shlex
import warnings
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, Protocol, Self, TypeVar

from eval_protocol._secrets import redact
from eval_protocol.exceptions import ConfigurationError, DatasetError
from eval_protocol.models import EvaluationRow
from eval_protocol.sandboxes._backend import Backend, Outcome, Plan, exports
from eval_protocol.sandboxes._bubblewrap import Bubblewrap
from eval_protocol.sandboxes._command import ExecResult, Hear
from eval_protocol.sandboxes._container import Container
from eval_protocol.sandboxes._files import Files, archive, files_of
from eval_protocol.sandboxes._relay import start_relay

_BACKENDS = ("bubblewrap", "podman", "docker")
_WORKDIR = "/workspace"
_DISK_MB = 1024
_LARGEST_READ = 64 * 2**20
_TRANSFER_SECONDS = 300
_NO_PROGRAM = 113
_T = TypeVar("_T")
_Path = str | os.PathLike[str]


class SandboxSource(Protocol):
    """What `sandbox=` takes."""

    async def for_row(self, row: EvaluationRow) -> "Sandbox":
        """A sandbox that has not been entered."""

    def _describe(self) -> Mapping[str, Any]:
        """What shapes an episode's result."""

    @property
    def _check_task(self) -> Callable[[EvaluationRow], Awaitable[Any]] | None:
        """For `ep probe`, where tasks come with their own solutions."""


def checked_source(sandbox: SandboxSource | None) -> SandboxSource | None:
    if sandbox is not None and (isinstance(sandbox, type) or not hasattr(sandbox, "for_row")):
        raise ConfigurationError(f'sandbox is {sandbox!r:.80}; give one such as Sandbox(backend="bubblewrap").')
    return sandbox


@dataclass(eq=False)
class Sandbox:
    """Where a model's commands run, with no network and none of your files or variables.

    Given as `sandbox=`, it is a pattern from which each episode gets a fresh one. It can also be entered once, with
    `async with`. A limit that is None is lifted.
    """

    backend: str = "bubblewrap"
    _: KW_ONLY
    image: str | Callable[[EvaluationRow], str] | None = None
    files: Files | Callable[[EvaluationRow], Files] | None = None
    """Copied in. The row's column `files` is added, unless this is a function of the row."""
    mounts: Sequence[_Path] | Mapping[str, _Path] = ()
    """Paths of this machine to show read-only: a list, or a dict from the path inside."""
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    workdir: str | None = None
    user: str | None = None
    network: bool = False
    writable: bool = False
    """A container's image may be changed. `disk_mb` then limits each file, and not their sum."""
    timeout: float | None = 120.0
    """Seconds for one command."""
    total_timeout: float | None = None
    """Seconds for all of an agent's commands together."""
    memory_mb: int | None = 2048
    processes: int | None = 512
    disk_mb: int | None = _DISK_MB
    output_kb: int = 64
    cpus: float | None = None

    _check_task = None

    def __post_init__(self) -> None:
        self._check_backend()
        for name in ("timeout", "total_timeout", "memory_mb", "processes", "disk_mb", "output_kb", "cpus"):
            value, whole = getattr(self, name), name.endswith(("_mb", "_kb", "processes"))
            lifted = value is None and name != "output_kb"
            if not (lifted or (isinstance(value, int if whole else int | float) and value > 0)):
                raise ConfigurationError(f"The sandbox's {name} is {value!r}; use a {'whole ' * whole}number above 0.")
        if self.workdir is not None and not (self.workdir.startswith("/") and (self.writable or self.workdir != "/")):
            raise ConfigurationError(f"The sandbox's workdir is {self.workdir!r}; use a full path, such as {_WORKDIR}.")
        if isinstance(self.mounts, str | os.PathLike):
            raise ConfigurationError(f"mounts takes a list, as in mounts=[{os.fspath(self.mounts)!r}].")
        if self.writable and self.disk_mb not in (None, _DISK_MB):
            warnings.warn("With writable=True, disk_mb limits each file and not their sum.", stacklevel=1)
        _check_variables(self.env)

    def _check_backend(self) -> None:
        if self.backend not in _BACKENDS:
            raise ConfigurationError(f"There is no sandbox backend {self.backend!r}; use {', '.join(_BACKENDS)}.")
        if self.backend == "bubblewrap":
            for name in ("image", "user", "writable", "cpus"):
                if getattr(self, name):
                    raise ConfigurationError(f'bubblewrap cannot honour {name}. Use backend="podman" or "docker".')

    def _describe(self) -> dict[str, Any]:
        return {setting.name: getattr(self, setting.name) for setting in dataclasses.fields(self)}

    def _with(self, **changes: Any) -> Self:
        """A copy that has not been entered. The changes are our own, so they are not checked."""
        fresh = object.__new__(type(self))
        vars(fresh).update(self._describe() | changes)
        return fresh

    async def for_row(self, row: EvaluationRow) -> Self:
        """A fresh sandbox with the row's files, to be entered."""
        files = self.files(row) if callable(self.files) else {**(self.files or {}), **files_of(row)}
        return self._with(files=files, image=self.image(row) if callable(self.image) else self.image)

    def _mounted(self) -> dict[str, str]:
        """From the path inside to the one here."""
        given = self.mounts if isinstance(self.mounts, Mapping) else {os.path.abspath(p): p for p in self.mounts}
        for inside, outside in given.items():
            if not os.path.exists(outside) or not inside.startswith("/"):
                raise ConfigurationError(
                    f"The sandbox cannot show {os.fspath(outside)} at {inside}: the first must exist, and the second "
                    "be a full path."
                )
        return {inside: str(Path(outside).resolve()) for inside, outside in given.items()}

    def _plan(self) -> Plan:
        if callable(self.files) or callable(self.image):
            raise ConfigurationError("This sandbox depends on a row. Enter `await sandbox.for_row(row)`.")
        if self.backend != "bubblewrap" and not (self.image and re.fullmatch(r"\w\S*", self.image)):
            raise ConfigurationError(f'{self.backend} needs an image, such as image="python:3.12", not {self.image!r}.')
        return Plan(
            image=self.image,
            workdir=self.workdir or (None if self.writable else _WORKDIR),
            mounts=self._mounted(),
            network=self.network,
            writable=self.writable,
            memory_mb=self.memory_mb,
            processes=self.processes,
            disk_mb=self.disk_mb,
            cpus=self.cpus,
        )

    def _new_backend(self, plan: Plan) -> Backend:
        return Bubblewrap(plan) if self.backend == "bubblewrap" else Container(self.backend, plan)

    async def __aenter__(self) -> Self:
        if "_running" in vars(self):
            raise ConfigurationError("A sandbox is entered once. Make another, or use `await sandbox.for_row(row)`.")
        backend = self._new_backend(self._plan())
        self._loop = asyncio.get_running_loop()
        self._relay: asyncio.Task[Outcome] | None = None
        self._running: Backend | None = backend
        try:
            await backend.start()
            await self._set_up()
            backend.seconds_used = 0
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def _set_up(self) -> None:
        try:
            await self.copy_in(self.files if isinstance(self.files, Mapping) else {})
        except OSError as error:
            raise DatasetError(str(error)) from None

    async def __aexit__(self, *exc_info: object) -> None:
        backend, self._running = self._running, None
        if self._relay is not None:
            self._relay.cancel()
        if backend is not None:
            await asyncio.shield(backend.close())

    def _backend(self) -> Backend:
        if (backend := getattr(self, "_running", None)) is None:
            raise ConfigurationError("The sandbox is not running. Use it in `final_state`, or inside `async with`.")
        assert isinstance(backend, Backend)
        return backend

    @property
    def _seconds_used(self) -> float:
        return self._backend().seconds_used

    async def exec(
        self,
        command: str,
        *,
        stdin: str | bytes = b"",
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        user: str | None = None,
    ) -> ExecResult:
        """Run a line of bash, in a new shell in the working folder. Raises only when the sandbox itself has failed."""
        if "\0" in command:
            return ExecResult("", "A command cannot hold a NUL character.\n", 2)
        _check_variables(env or {})
        script = f"{exports({**self.env, **(env or {})})}eval {shlex.quote(command)}"
        done = await self._run(script, stdin, timeout or self.timeout, self.output_kb * 1024, user)
        stdout, stderr = (output.decode(errors="replace") for output in (done.stdout, done.stderr))
        return ExecResult(stdout, stderr, done.returncode, done.timed_out, done.truncated)

    async def _start_relay(self) -> int:
        """A port inside that leads to the socket which is mounted at `SOCKET_INSIDE`."""
        port, self._relay = await start_relay(
            lambda script, hear: self._run(script, b"", None, 4096, hear=(hear, None))
        )
        return port

    async def _stop_relay(self) -> None:
        async def stop() -> None:
            if self._relay is not None:
                self._relay.cancel()
                await asyncio.gather(self._relay, return_exceptions=True)
                await self._backend().check_alive()  # It answers once the kill has been sent.

        await self._at_home(stop())

    async def _run_agent(self, words: Sequence[str], env: Mapping[str, str], stdin: bytes, *hear: Hear) -> int:
        """For as long as it takes, with its output passed on as it comes."""
        _check_variables(env)
        program, variables = shlex.quote(words[0]), exports({**self.env, **env})
        script = f"{variables}command -v {program} >/dev/null || exit {_NO_PROGRAM}; exec {shlex.join(words)}"
        done = await self._run(script, stdin, None, 1024, hear=hear)
        if done.returncode == _NO_PROGRAM and not (done.stdout or done.stderr):
            raise ConfigurationError(
                f"The agent's command {words[0]!r} is not in the sandbox. Put it in the image, or show it with mounts=."
            )
        return done.returncode

    async def _at_home(self, work: Coroutine[Any, Any, _T]) -> _T:
        """The user's functions may run on another loop than the one that entered the sandbox."""
        if asyncio.get_running_loop() is self._loop:
            return await work
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop))

    async def _run(
        self,
        script: str,
        stdin: str | bytes,
        timeout: float | None,
        limit: int,
        user: str | None = None,
        hear: Sequence[Hear | None] = (None, None),
    ) -> Outcome:
        backend = self._backend()
        if user and self.backend == "bubblewrap":
            raise ConfigurationError('bubblewrap cannot honour user. Use backend="podman" or "docker".')
        if backend.plan.workdir:
            folder = shlex.quote(backend.plan.workdir)
            script = f"cd {folder} 2>/dev/null || {{ mkdir -p {folder} && cd {folder}; }}; {script}"
        data = stdin.encode(errors="replace") if isinstance(stdin, str) else stdin
        work = backend.run(script, data, timeout=timeout, limit=limit, user=user or self.user, hear=hear)
        return await self._at_home(work)

    async def read(self, path: _Path) -> str:
        """A file's text. Raises FileNotFoundError, or another OSError."""
        return (await self.read_bytes(path)).decode(errors="replace")

    async def read_bytes(self, path: _Path) -> bytes:
        # A pipe or a device would never end.
        script = f'{_naming(path)}; [ -e "$f" ] || exit 44; [ -f "$f" ] || exit 45; cat <"$f"'
        done = await self._run(script, b"", _TRANSFER_SECONDS, _LARGEST_READ)
        if done.returncode == 44:
            raise FileNotFoundError(f"There is no file {path}")
        if done.returncode == 45 or done.truncated:
            raise OSError(f"{path} is {'over 64 MB' if done.truncated else 'not an ordinary file'}")
        return _succeeded(done, f"{path} cannot be read")

    async def write(self, path: _Path, content: str | bytes) -> None:
        """Make or replace a file, and the folders above it. Raises OSError."""
        folder = shlex.quote(posixpath.dirname(path) or ".")
        script = f'{_naming(path)}; [ -p "$f" ] && exit 1; [ -d {folder} ] || mkdir -p -- {folder} && cat >"$f"'
        _succeeded(await self._run(script, content, _TRANSFER_SECONDS, 1024), f"{path} cannot be written")

    async def copy_in(self, files: Files, *, user: str | None = None) -> None:
        """Many files at once, as `files=` takes them. Raises OSError."""
        for absolute, folder in ((False, "."), (True, "/")):
            if chosen := {path: content for path, content in files.items() if path.startswith("/") == absolute}:
                data = await asyncio.to_thread(archive, chosen)
                done = await self._run(f"tar -xof - -C {folder}", data, _TRANSFER_SECONDS, 1024, user)
                _succeeded(done, "Files cannot be copied into the sandbox")


def _naming(path: _Path) -> str:
    if "\0" in (name := os.fspath(path)):
        raise OSError("A path cannot hold a NUL character")
    return f"f={shlex.quote(name)}"


def _succeeded(done: Outcome, failure: str) -> bytes:
    if done.returncode:
        raise OSError(f"{failure}: {done.stderr.decode(errors='replace').strip() or f'status {done.returncode}'}")
    return done.stdout


def _check_variables(variables: Mapping[str, str]) -> None:
    for name, value in variables.items():
        if not (re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) and isinstance(value, str)):
            raise ConfigurationError(f"The sandbox's variable {name!r} needs a name such as MY_NAME, and a text value.")
    redact(variables)
