"""The application: the API, the socket and the built page, behind one guard."""

import re
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager, asynccontextmanager, closing, nullcontext
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

from fastapi import FastAPI, Query, Request, Response, WebSocket
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles

from eval_protocol._results import cause_kind
from eval_protocol.dataset_logger import bindable
from eval_protocol.dataset_logger.queries import Reader
from eval_protocol.exceptions import (
    DeadlineExceededError,
    EvalProtocolError,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
)
from eval_protocol.server._access import Guard
from eval_protocol.server._agreement import agreement
from eval_protocol.server._api import api
from eval_protocol.server._feed import Feed
from eval_protocol.server._labels import labels
from eval_protocol.server._run_paths import RouteBeforeDecoding
from eval_protocol.server._shapes import ServerStatus
from eval_protocol.server._socket import Client

BUILD = Path(__file__).with_name("static")
DEFAULT_INIT_LIMIT = 1_000

_VIEWS = re.compile(r"|table|pivot|choose|compare(/.*)?|(runs|rows)/.+")
_STATUSES = {NotFoundError: 404, InvalidArgumentError: 400, FailedPreconditionError: 409, DeadlineExceededError: 422}


def create_app(
    db_path: Path,
    *,
    token: str | None = None,
    open_to_others: bool = False,
    allow_labels: bool = False,
    init_limit: int = DEFAULT_INIT_LIMIT,
    while_serving: Callable[[], AbstractContextManager[object]] = nullcontext,
) -> FastAPI:
    reader, feed = Reader(db_path, cause_kind), Feed(db_path)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with feed.running():
            with closing(reader), while_serving():
                yield

    # FastAPI's pages for the description load scripts from the network, so only /openapi.json is served.
    app = FastAPI(
        title="Eval Protocol viewer", version=version("eval-protocol"), docs_url=None, redoc_url=None, lifespan=lifespan
    )
    app.state.reader = reader
    app.state.open_to_others, app.state.allow_labels = open_to_others, allow_labels
    app.add_middleware(RouteBeforeDecoding)
    app.add_middleware(Guard, token=token)
    app.add_exception_handler(EvalProtocolError, _explain)
    app.add_exception_handler(RequestValidationError, _explain)
    for router in (api, labels, agreement):
        app.include_router(router)

    @app.get("/api/status")
    async def get_status() -> ServerStatus:
        """Whether the server is up, and what it serves."""
        return ServerStatus(build_dir=str(BUILD), active_connections=feed.clients, db_path=bindable(db_path))

    @app.websocket("/ws")
    async def follow(socket: WebSocket, cursor: Annotated[int | None, Query(ge=0)] = None, watch: bool = False) -> None:
        with feed.client() as changed:
            client = Client(socket, reader, changed)
            await (client.send_notices() if watch else client.send_rows(cursor, init_limit))

    app.mount("/assets", StaticFiles(directory=BUILD / "assets", check_dir=False))
    app.add_api_route("/{path:path}", _page, methods=["GET", "HEAD"], include_in_schema=False)
    return app


async def _page(path: str) -> Response:
    if path.startswith("api/"):
        raise NotFoundError(f"There is no endpoint {'/' + path!r}. /openapi.json lists them.")
    return FileResponse(BUILD / "index.html", 200 if _VIEWS.fullmatch(path.rstrip("/")) else 404)


async def _explain(_: Request, error: Exception) -> Response:
    """Every failure is `{"detail": "a sentence"}`."""
    if isinstance(error, RequestValidationError):
        status, text = 422, " ".join(f"{fault['loc'][-1]}: {fault['msg']}." for fault in error.errors())
    else:
        status, text = next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 500), str(error)
    return JSONResponse({"detail": bindable(text)}, status)
