"""OpenEnv's own clients, of every generation, and anything that looks like one."""

import inspect
import re
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from websockets.exceptions import ConnectionClosedOK, WebSocketException

from eval_protocol._blame import http_status
from eval_protocol._secrets import scrub
from eval_protocol.actions import schema_problem
from eval_protocol.environments._observations import Record, plain
from eval_protocol.environments._openenv._capacity import Seats, ServerFullError, seats_at
from eval_protocol.environments._openenv._server import Server, http_url
from eval_protocol.environments._session import NO_REASON_GIVEN, FailedStepError, RefusedActionError, Result, Session
from eval_protocol.environments._steps import ObjectSession, descends_from
from eval_protocol.environments._workers import Worker
from eval_protocol.exceptions import UnavailableError
from eval_protocol.models import EvaluationRow

ServerAt = Callable[[str, Mapping[str, str] | None], Server]

_SERVER_ERROR = re.compile(r"Server error: (?P<message>.*) \(code: (?P<code>\w+)\)", re.DOTALL)


async def open_client(
    factory: Callable[[], Any], row: EvaluationRow, worker: Worker, timeout: float | None, server_at: ServerAt
) -> Session:
    make = partial(worker.call, _resolved, factory)
    return _ClientSession(make, await make(), row, worker, timeout, server_at)


def _resolved(factory: Callable[[], Any]) -> Any:
    made = factory()
    # Awaiting what `from_docker_image` returns would start the container on the event loop.
    return made.sync() if inspect.isawaitable(made) and hasattr(made, "sync") else made


def build_client(kind: type, url: str, timeout: float | None, headers: Mapping[str, str] | None) -> Any:
    """Each generation has its own names for the same settings."""
    known = {name for base in kind.__mro__[:-1] for name in inspect.signature(base.__init__).parameters}  # type: ignore[misc]
    own = inspect.signature(kind).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in own.values()):
        known = set(own)
    settings: dict[str, Any] = {name: timeout for name in ("request_timeout_s", "message_timeout_s") if name in known}
    if headers:
        settings["headers" if "headers" in known else "default_headers"] = dict(headers)
    return kind(base_url=url, **{name: value for name, value in settings.items() if value is not None})


class _ClientSession(ObjectSession):
    takes_text = False

    def __init__(
        self,
        make: Callable[[], Awaitable[Any]],
        client: Any,
        row: EvaluationRow,
        worker: Worker,
        timeout: float | None,
        server_at: ServerAt,
    ) -> None:
        super().__init__(client, row, worker, timeout, "request_timeout_s")
        self._make = make
        self._server_at = server_at
        self._seats: Seats | None = None
        self._turned_away = False

    async def reset(self, arguments: dict[str, Any]) -> Result:
        client = self._unwrapped()
        is_old = descends_from(client, "HTTPEnvClient")
        address = getattr(client, "_base" if is_old else "_ws_url", None)
        if not isinstance(address, str):
            return await super().reset(arguments)
        seats = seats_at(scrub(http_url(address)))
        if is_old:
            seats.limit = 1
        elif self.action_schema is None:
            server = self._server_at(http_url(address), getattr(client, "_headers", None))
            self.action_schema = (await server.describe()).action_schema
        result = await seats.enter(partial(self._begin, arguments))
        self._seats = seats
        return result

    async def _begin(self, arguments: dict[str, Any]) -> Result:
        if self._turned_away:
            await super().aclose()
            self._target = await self._make()
        self._turned_away = True
        try:
            return await super().reset(arguments)
        except UnavailableError as error:
            # Older clients see only that a full server hung up.
            if isinstance(error.__cause__, ConnectionClosedOK):
                raise ServerFullError from None
            raise

    def _unwrapped(self) -> Any:
        return self._target.async_client if descends_from(self._target, "SyncEnvClient") else self._target

    async def step(self, action: Any) -> Result:
        try:
            return await super().step(action)
        except UnavailableError as error:
            # The client drops the details, and an environment that builds a bad observation gets the same code.
            if "(VALIDATION_ERROR)" in str(error) and isinstance(action, dict) and self._adapter is None:
                problem = (
                    schema_problem(self.action_schema, action) if self.action_schema else "it has the wrong fields"
                )
                if problem:
                    raise RefusedActionError(problem) from None
            raise
        except Exception as error:
            if descends_from(self._target, "HTTPEnvClient") and http_status(error) == 500:
                raise FailedStepError(f"The step failed: {error}", NO_REASON_GIVEN) from error
            raise

    def _is_remote(self) -> bool:
        return any(descends_from(self._unwrapped(), name) for name in ("EnvClient", "HTTPEnvClient"))

    def insides(self) -> Any:
        return None if self._is_remote() else super().insides()

    async def state(self) -> Any:
        return plain(await self._call("state")) if self._is_remote() else None

    def _typed(self, action: Any) -> Any:
        action = super()._typed(action)
        return Record(action) if type(action) is dict else action

    async def _invoke(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        try:
            # Called from another thread, it would leave the socket that it has and open a second one.
            if descends_from(self._target, "EnvClient") and getattr(self._target, "_execution_mode", None) != "sync":
                result = function(*args, **kwargs)
                return await result if inspect.isawaitable(result) else result
            return await super()._invoke(function, *args, **kwargs)
        except WebSocketException as error:
            raise UnavailableError(f"The environment closed the session: {error}") from error
        except RuntimeError as error:
            if found := _SERVER_ERROR.fullmatch(str(error)):
                raise _server_error(found["code"], found["message"]) from None
            raise

    async def aclose(self) -> None:
        try:
            await super().aclose()
        finally:
            if self._seats is not None:
                self._seats.leave()
                self._seats = None


def _server_error(code: str, message: str) -> Exception:
    if code == "CAPACITY_REACHED":
        sessions = re.search(r"\d+/(\d+)", message)
        return ServerFullError(int(sessions[1]) if sessions else None)
    failure = f"The environment failed: {message} ({code})"
    return FailedStepError(failure, message) if code == "EXECUTION_ERROR" else UnavailableError(failure)
