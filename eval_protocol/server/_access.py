"""Who may talk to the server, and what its page may load.

A store holds prompts and answers, and any web page that the user visits can send requests to localhost. Checking Host
stops a page that has pointed its own name at 127.0.0.1, and checking Origin stops the rest.
"""

import hmac
import re
from urllib.parse import urlencode

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from eval_protocol._hosts import is_loopback
from eval_protocol.server._run_paths import sent_path

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; font-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",
}
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([^:]+))(?::(\d{1,5}))?")
_POLICY_VIOLATION = 1008
_NEEDS_A_TOKEN = """<!doctype html><html lang="en"><meta name="color-scheme" content="light dark">
<title>A token is needed</title><h1>This viewer needs its token</h1>
<p>Open the link that <code>ep logs</code> printed. A random token is new each time that it starts."""


class Guard:
    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app = app
        self._token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                # The name of a built file changes with its content.
                lasting = scope["path"].startswith("/assets/") and message["status"] < 400
                headers["Cache-Control"] = "private, max-age=31536000, immutable" if lasting else "no-store"
            await send(message)

        answer = None if scope["type"] == "lifespan" else self._intercept(HTTPConnection(scope))
        if answer and scope["type"] == "websocket":
            await send({"type": "websocket.close", "code": _POLICY_VIOLATION})
        else:
            await (answer or self._app)(scope, receive, send_with_headers)

    def _intercept(self, request: HTTPConnection) -> Response | None:
        """The answer to a request that does not get through as it is."""
        host, origin = request.headers.get("host", "").lower(), request.headers.get("origin")
        parts = _HOST.fullmatch(host)
        if not parts or not (self._token or is_loopback(parts[1] or parts[2])):
            return _refuse(403, f"The Host {host!r} is not this machine. Use localhost, or start with --token.")
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            return _refuse(403, f"Pages from {origin!r} may not use this server.")
        # Cookies ignore the port, so two viewers on one machine need two names.
        return self._check_token(request, self._token, f"ep_token_{parts[3] or 0}") if self._token else None

    def _check_token(self, request: HTTPConnection, token: str, cookie: str) -> Response | None:
        def is_right(offered: str) -> bool:
            return hmac.compare_digest(offered.encode(), token.encode())

        if is_right(request.query_params.get("token", "")):
            path = request.scope["path"]
            rest = urlencode([item for item in request.query_params.multi_items() if item[0] != "token"])
            if request.scope["type"] == "websocket" or path.startswith("/api/"):
                request.scope["query_string"] = rest.encode()
                return None
            # The token moves into a cookie, and out of the history and of links that get shared.
            response = RedirectResponse(f"/{sent_path(request.scope).lstrip('/')}?{rest}".rstrip("?"), 303)
            response.set_cookie(cookie, token, httponly=True)
            return response
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        if is_right(bearer) or is_right(request.cookies.get(cookie, "")):
            return None
        if "text/html" in request.headers.get("accept", ""):
            return HTMLResponse(_NEEDS_A_TOKEN, 401)
        return _refuse(401, "Open the link that `ep logs` printed, or send `Authorization: Bearer TOKEN`.")


def _refuse(status: int, reason: str) -> Response:
    return JSONResponse({"detail": reason}, status)
