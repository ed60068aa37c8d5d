"""Where an OpenEnv environment comes from, and opening a session on it for a row."""

import asyncio
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

from eval_protocol.environments._openenv import _launch
from eval_protocol.environments._openenv._clients import build_client, open_client
from eval_protocol.environments._openenv._pool import ServerPool
from eval_protocol.environments._openenv._server import Server, http_url, is_space, space_subdomain, space_url
from eval_protocol.environments._openenv._wire import open_session
from eval_protocol.environments._program import Program, split_command
from eval_protocol.environments._seeds import row_number
from eval_protocol.environments._session import Session
from eval_protocol.environments._workers import Worker, deadline
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import EvaluationRow

_DEFAULT_IMAGE = "browsergym-env:latest"
_MOST_SERVERS = 8
# Existing eval files give one of these beside a container's settings, and count on it to win.
_OUTRANKING = ("env_factory", "env_base_url")


@dataclass(frozen=True, kw_only=True, repr=False)
class Source:
    """The settings, checked. The first that is given counts: a factory, a URL, an app, a command, a Space, an image."""

    env_factory: Callable[[], Any] | None
    env_client_cls: type | None
    env_base_url: str | None
    env_app: Any
    env_command: str | Sequence[Any] | None
    hub_repo_id: str | None
    docker_image: str | None
    provider: Any
    docker_port: int | None
    env_vars: Mapping[str, str]
    tasks: Sequence[str]
    task_var: str | None
    default_headers: Mapping[str, str] | None
    request_timeout_s: float | None
    startup_timeout_s: float

    def __post_init__(self) -> None:
        if self.tasks and not self.task_var:
            raise ConfigurationError("tasks needs task_var, the variable that tells the server which task to run.")
        if isinstance(self.tasks, str):
            raise ConfigurationError(f"tasks is {self.tasks!r}. It should be a list of names.")
        self.url()

    @property
    def kind(self) -> str:
        for name in ("env_factory", "env_base_url", "env_app", "env_command"):
            if getattr(self, name) is not None:
                return name
        # A running Space cannot be configured, so these settings ask for its image.
        if self.hub_repo_id and not (self.env_vars or self.tasks or self.provider or self.docker_port):
            return "hub_repo_id"
        if self.hub_repo_id or self.docker_image or self.env_client_cls:
            return "docker_image"
        raise ConfigurationError(
            "OpenEnvRolloutProcessor needs an environment. Give one of env_base_url, env_app, env_command, "
            "hub_repo_id, docker_image or env_factory."
        )

    @property
    def _starts_no_process(self) -> bool:
        return self.kind in _OUTRANKING or (self.kind == "env_app" and not _is_path(self.env_app))

    def report_unused(self, **as_given: Any) -> None:
        """`as_given` has the arguments that were merged into `env_vars`, so that each is named as the user wrote it."""
        unused: dict[tuple[str, ...], str] = {}
        if self._starts_no_process:
            unused["tasks", *as_given] = 'starts no process. Put the task in dataset_info["reset"]'
        if self.kind != "docker_image":
            unused["provider", "docker_port"] = "starts no container"
        if self.kind == "env_factory":
            unused["default_headers",] = "makes its own client"
        settings = vars(self) | as_given
        for names, reason in unused.items():
            if given := " and ".join(name for name in names if settings[name]):
                problem = f"{given} would have no effect, since this {self.kind} {reason}."
                if self.kind not in _OUTRANKING:
                    raise ConfigurationError(problem)
                warnings.warn(problem, stacklevel=3)

    def settings(self) -> dict[str, Any]:
        """What tells one environment from another."""
        names = (self.kind, "hub_repo_id", "env_client_cls", "env_vars", "tasks", "task_var", "default_headers")
        settings = {name: getattr(self, name) for name in names}
        if self.kind == "env_command":
            return settings | {"env_command": Program(self._command_words(), given=self.env_command)}
        if self.kind == "env_app" and _is_path(self.env_app):
            return settings | {"server": Program([os.fspath(self.env_app)])}
        return settings if self.kind in ("env_factory", "env_app") else settings | {"server": Program()}

    def _command_words(self) -> list[str]:
        command = self.env_command or ()
        return split_command(command) if isinstance(command, str) else list(map(str, command))

    def url(self) -> str | None:
        """The address of a server that is already running."""
        if self.kind == "env_base_url":
            return http_url(str(self.env_base_url))
        return space_url(str(self.hub_repo_id)) if self.kind == "hub_repo_id" else None

    def task(self, row: EvaluationRow) -> str | None:
        if not self.tasks or self._starts_no_process:
            return None
        if (named := (row.input_metadata.dataset_info or {}).get("task")) in self.tasks:
            return str(named)
        row_id = row.input_metadata.row_id or ""
        return self.tasks[(int(row_id) if row_id.isdecimal() else row_number(row)) % len(self.tasks)]

    def local_server(self, task: str | None) -> _launch.LocalServer:
        variables = {**self.env_vars, **({str(self.task_var): task} if task else {})}
        if self.kind == "env_app" and not _is_path(self.env_app):
            return _launch.AppServer(self.env_app)
        if self.kind == "env_app":
            return _launch.CommandServer(_launch.app_command(self.env_app), variables)
        if self.env_command is not None:
            return _launch.CommandServer(self.env_command, variables)
        image = self.docker_image or _DEFAULT_IMAGE
        if self.hub_repo_id:
            image = f"registry.hf.space/{space_subdomain(self.hub_repo_id)}:latest"
        if self.provider is not None:
            return _launch.ProviderServer(self.provider, image, variables, self.docker_port, self.startup_timeout_s)
        return _launch.ContainerServer(image, variables, self.docker_port)


def _is_path(app: Any) -> bool:
    return isinstance(app, str | os.PathLike)


class Connector:
    """What an experiment's episodes share: the servers that it started, and what it learned about each."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self.pool = ServerPool(
            source.local_server, source.startup_timeout_s, 1 if source.docker_port else _MOST_SERVERS
        )
        self._servers: dict[tuple[asyncio.AbstractEventLoop, str], Server] = {}

    async def open(self, row: EvaluationRow, worker: Worker, afterwards: AsyncExitStack) -> Session:
        source = self._source
        factory = source.env_factory
        if factory is None:
            url = source.url()
            if url is None:
                task = source.task(row)
                url = await self.pool.acquire(task)
                afterwards.callback(self.pool.release, task)
            if source.kind == "hub_repo_id" or is_space(url):
                await self._server_at(url, source.default_headers).wake(source.startup_timeout_s)
            if source.env_client_cls is None:
                return await open_session(self._server_at(url, source.default_headers))
            factory = partial(
                build_client, source.env_client_cls, url, source.request_timeout_s, source.default_headers
            )
        async with deadline(source.startup_timeout_s, "Making the environment's client", "startup_timeout_s"):
            return await open_client(factory, row, worker, source.request_timeout_s, self._server_at)

    def _server_at(self, url: str, headers: Mapping[str, str] | None) -> Server:
        key = asyncio.get_running_loop(), url
        if key not in self._servers:
            self._servers[key] = Server(url, headers, self._source.request_timeout_s)
        return self._servers[key]
