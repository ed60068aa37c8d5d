"""Users may name a run anything, such as "team/night". Its `%2F` must not become a separator before routing."""

from typing import Annotated
from urllib.parse import unquote

from pydantic import AfterValidator
from starlette.types import ASGIApp, Receive, Scope, Send

_PREFIXES = (b"/api/runs/", b"/api/compare/")

RunRef = Annotated[str, AfterValidator(unquote)]


class RouteBeforeDecoding:
    """Paths that name runs are routed as they were sent, and `RunRef` decodes each name."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (sent := scope.get("raw_path") or b"").startswith(_PREFIXES):
            scope = {**scope, "path": sent.partition(b"?")[0].decode(errors="replace")}
        await self._app(scope, receive, send)
