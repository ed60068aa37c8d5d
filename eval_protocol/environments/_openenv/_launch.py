"""Starting an environment's server, waiting until it answers, and stopping it: a command, an app or a container."""

import asyncio
import copy
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

from eval_protocol._secrets import redact, scrub
from eval_protocol.environments._openenv._server import Server
from eval_protocol.environments._program import split_command
from eval_protocol.environments._workers import call_once
from eval_protocol.exceptions import ConfigurationError, UnavailableError
from eval_protocol.sandboxes import ContainerEngine

_HOST = "127.0.0.1"
_STOP_SECONDS = 5
_LOG_TAIL_BYTES = 2000
# Its input closes when this process ends, even by SIGKILL, and it then ends the server's process group.
_WATCHDOG = 'read _; kill -s TERM -- "-$0" 2>/dev/null'


class LocalServer(ABC):
    """`start` and `stop` may block."""

    url: str

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._closed = False

    def close(self) -> None:
        """Stop it, even if it is just being started on another thread."""
        with self._lock:
            if not self._closed:
                self._closed = True
                self.stop()

    def _start_unless_closed(self) -> None:
        with self._lock:
            if not self._closed:
                self.start()

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def stop(self) -> None: ...

    def failure(self) -> str | None:
        """Why it is no longer running, if it is not."""
        return None

    def log(self) -> str:
        return ""

    async def launch(self, timeout: float) -> None:
        await call_once(self._start_unless_closed)
        server, started = Server(self.url, None, None), time.monotonic()
        async with server.http() as http:
            while not (problem := self.failure()):
                with suppress(UnavailableError, TimeoutError):
                    async with asyncio.timeout(5):
                        if (await server.request(http, "GET", "/health"))[0] < 500:
                            return
                if time.monotonic() - started > timeout:
                    problem = f"did not answer at {self.url}/health in {timeout:g} s (startup_timeout_s)"
                    break
                await asyncio.sleep(0.05)
        raise ConfigurationError(scrub(f"The environment's server {problem}.\n{self.log()}".rstrip()))


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind((_HOST, 0))
        return int(probe.getsockname()[1])


class CommandServer(LocalServer):
    """The port reaches the command as `{port}` and as the variable PORT."""

    def __init__(self, command: str | Sequence[Any], variables: Mapping[str, str], port: int | None = None) -> None:
        super().__init__()
        port = port or _free_port()
        words = split_command(command) if isinstance(command, str) else command
        self.url = f"http://{_HOST}:{port}"
        self._command = [str(word).replace("{port}", str(port)) for word in words]
        self._variables = {"GRADIO_ANALYTICS_ENABLED": "False", **os.environ, **variables, "PORT": str(port)}
        self._folder: str | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._watchdog: subprocess.Popen[bytes] | None = None
        redact(variables)

    def start(self) -> None:
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        try:
            # In a session of its own, Ctrl-C does not reach it before the episodes have closed theirs.
            self._process = subprocess.Popen(
                self._command,
                env=self._variables,
                cwd=self._folder,
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except OSError as error:
            self._log.close()
            raise ConfigurationError(f"Cannot start the environment with {self._command[0]!r}: {error}") from None
        if os.name == "posix":
            watch = ["/bin/sh", "-c", _WATCHDOG, str(self._process.pid)]
            self._watchdog = subprocess.Popen(
                watch, stdin=subprocess.PIPE, stdout=self._log, stderr=self._log, start_new_session=True
            )

    def failure(self) -> str | None:
        code = self._process.poll() if self._process else None
        return None if code is None else f"({self._command[0]}) exited with status {code}"

    def log(self) -> str:
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
        return self._log.read().decode(errors="replace")

    def stop(self) -> None:
        process, self._process = self._process, None
        if process is None:
            return
        if self._watchdog is None:
            process.terminate()
        else:
            self._watchdog.communicate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(_STOP_SECONDS)
        # A browser that the server started may outlive it.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL) if self._watchdog else process.kill()
        process.wait()
        self._log.close()


def app_command(app: str | os.PathLike[str]) -> list[str]:
    """For "package.module:app", "folder/server.py:app" or "folder/server.py"."""
    source, colon, name = os.fspath(app).rpartition(":")
    if not (colon and name.isidentifier()):
        source, name = os.fspath(app), "app"
    folder = Path.cwd()
    if source.endswith(".py"):
        file = Path(source).absolute()
        if not file.is_file():
            raise ConfigurationError(f"env_app names {file}, which does not exist.")
        folder, source = file.parent, file.stem
    options = ["--app-dir", str(folder), "--host", _HOST, "--port", "{port}", "--log-level", "warning"]
    return [sys.executable, "-m", "uvicorn", f"{source}:{name}", *options]


class AppServer(LocalServer):
    """An ASGI app that is already imported, served from a thread."""

    def __init__(self, app: Any) -> None:
        import uvicorn

        super().__init__()
        port = _free_port()
        self.url = f"http://{_HOST}:{port}"
        config = uvicorn.Config(app, _HOST, port, log_config=None, access_log=False, timeout_graceful_shutdown=1)
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, name="eval-protocol-env-app", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def failure(self) -> str | None:
        return None if self._thread.is_alive() else "stopped, as the app failed"

    def stop(self) -> None:
        self._server.should_exit = True
        if self._thread.is_alive():
            self._thread.join(_STOP_SECONDS)


class ContainerServer(CommandServer):
    """The container stays attached, so that it ends with its `run` command. Only loopback reaches its port."""

    def __init__(self, image: str, variables: Mapping[str, str], port: int | None) -> None:
        self._name = ContainerEngine.new_name()
        self._image = image
        # A name alone takes its value from our environment, which keeps keys out of the process list.
        passed = [
            word for name in variables for word in ("--env", f"PORT={variables[name]}" if name == "PORT" else name)
        ]
        super().__init__(["--init", "--publish", f"{_HOST}:{{port}}:8000", *passed, image], variables, port)

    def start(self) -> None:
        self._engine = ContainerEngine.first_working(f"The image {self._image}")
        self._command = [*self._engine.running(self._name), *self._command]
        self._folder = self._engine.folder
        super().start()

    def stop(self) -> None:
        if self._process is not None:
            self._engine.remove(self._name)
        super().stop()


class ProviderServer(LocalServer):
    """A container that one of OpenEnv's providers runs."""

    _busy: ClassVar[weakref.WeakValueDictionary[int, Any]] = weakref.WeakValueDictionary()

    def __init__(
        self, provider: Any, image: str, variables: Mapping[str, str], port: int | None, timeout: float
    ) -> None:
        super().__init__()
        self._timeout = timeout
        # A provider remembers only the last container that it started.
        self._provider = copy.copy(provider) if id(provider) in self._busy else provider
        self._busy[id(self._provider)] = self
        self._image = image
        self._settings = {"env_vars": dict(variables), **({"port": port} if port else {})}

    def start(self) -> None:
        self.url = self._provider.start_container(self._image, **self._settings)
        self._provider.wait_for_ready(self.url, timeout_s=self._timeout)

    def stop(self) -> None:
        if self._busy.pop(id(self._provider), None):
            self._provider.stop_container()
