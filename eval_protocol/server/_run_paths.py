"""Users may name a run anything, such as "team/night". Its `%2F` must not become a separator before routing."""

from typing import Annotated
from urllib.parse import quote, unquote

from pydantic import AfterValidator
from starlette.types import ASGIApp, Receive, Scope, Send

_PREFIXES = ("/api/runs/", "/api/compare/")

RunRef = Annotated[str, AfterValidator(unquote)]


def sent_path(scope: Scope) -> str:
    """The request's path, still percent-encoded."""
    raw: bytes | None = scope.get("raw_path")
    return quote(raw.partition(b"?")[0], safe="/%") if raw else quote(scope.get("path", ""))


class RouteBeforeDecoding:
    """Paths that name runs are routed as they were sent, and `RunRef` decodes each name."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (sent := sent_path(scope)).startswith(_PREFIXES):
            scope = {**scope, "path": sent}
        await self._app(scope, receive, send)
