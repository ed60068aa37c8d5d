"""Starting the server."""

import asyncio
import errno
import logging
import os
import re
import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

import uvicorn

from eval_protocol._hosts import is_loopback
from eval_protocol.dataset_logger import default_db_path
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.server._address import DEFAULT_PORT, announced, link_to, running_viewer_url
from eval_protocol.server._app import DEFAULT_INIT_LIMIT, create_app
from eval_protocol.server._feed import log

_TOKEN = re.compile(r"[A-Za-z0-9._~-]{16,}")
_LARGEST_MESSAGE_IN = 2**20


def serve_logs(
    port: int | None = None,
    *,
    debug: bool = False,
    host: str = "127.0.0.1",
    db_path: str | os.PathLike[str] | None = None,
    token: str | None = None,
    run: str | None = None,
    allow_labels: bool = False,
) -> None:
    """Serve the viewer until the process is interrupted.

    The port is 8000 unless one is given, and 0 picks a free one. A `host` other than loopback needs a token: `token`,
    else EP_LOGS_TOKEN, else a random one. The link that is printed holds it, and leads to `run`. Such a
    viewer is read-only without `allow_labels`.
    """
    path = Path(db_path or default_db_path()).expanduser().resolve()
    token, init_limit = token_for(host, token), _init_limit()
    if debug:
        logging.basicConfig(format="%(asctime)s %(message)s")
        log.setLevel(logging.DEBUG)
    with _listen(host, DEFAULT_PORT if port is None else port, path) as listener:
        url = url_of(host, listener.getsockname()[1])

        @contextmanager
        def while_serving() -> Iterator[None]:
            with announced(path, url, token):
                link = link_to(url, f"/runs/{quote(run, safe='')}" if run else "", token)
                print(f"Viewer: {link}\nStore:  {path}\nPress Ctrl+C to stop.", flush=True)
                log.debug("New clients start with the newest %d rows; EP_LOGS_INIT_LIMIT sets that", init_limit)
                yield

        config = uvicorn.Config(
            create_app(
                path,
                token=token,
                open_to_others=not is_loopback(host),
                allow_labels=allow_labels,
                init_limit=init_limit,
                while_serving=while_serving,
            ),
            log_level="warning",
            proxy_headers=False,
            ws_max_size=_LARGEST_MESSAGE_IN,
            ws_per_message_deflate=False,
            timeout_graceful_shutdown=1,
        )
        logging.getLogger("uvicorn.error").addFilter(_is_news)
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run(sockets=[listener])


def _is_news(record: logging.LogRecord) -> bool:
    """A request that is cut off by Ctrl+C needs no traceback."""
    return not (record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError))


def token_for(host: str, given: str | None) -> str | None:
    token = given or os.environ.get("EP_LOGS_TOKEN")
    if token and not _TOKEN.fullmatch(token):
        raise ConfigurationError("The token must be at least 16 letters, digits or characters of `._~-`.")
    return token or (None if is_loopback(host) else secrets.token_urlsafe(24))


def url_of(host: str, port: int) -> str:
    name = socket.gethostname() if host in ("", "0.0.0.0", "::") else host
    return f"http://[{name}]:{port}" if ":" in name else f"http://{name}:{port}"


def _init_limit() -> int:
    text = os.environ.get("EP_LOGS_INIT_LIMIT") or str(DEFAULT_INIT_LIMIT)
    if not re.fullmatch(r"[0-9]{1,12}", text):
        raise ConfigurationError(f"EP_LOGS_INIT_LIMIT is {text!r}; it must be a whole number of 0 or more.")
    return int(text)


def _listen(host: str, port: int, db_path: Path) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        if getattr(error, "errno", None) != errno.EADDRINUSE:
            raise ConfigurationError(f"Cannot listen on {host!r}, port {port}: {error}.") from error
        running = running_viewer_url(db_path)
        advice = f"This store is already being served at {running}." if running else "Choose another with --port."
        raise ConfigurationError(f"Port {port} is in use. {advice}") from error
    # Connections inherit this. Without it, a reply's body waits 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
