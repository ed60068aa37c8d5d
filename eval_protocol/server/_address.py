"""Where a viewer is serving a store, kept in a small file beside the store so that nobody has to probe a port."""

import json
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

DEFAULT_PORT = 8000


def running_viewer_url(db_path: str | os.PathLike[str], path: str | None = None) -> str | None:
    """The address of the viewer that serves this store on this machine, such as `http://127.0.0.1:8000`.

    With a `path`, it is a link that opens that page, and holds the token if there is one.
    """
    try:
        note = json.loads(_note_path(db_path).read_text())
        if note["host"] != socket.gethostname() or not _is_alive(note["pid"]):
            return None
        return str(note["url"]) if path is None else link_to(note["url"], path, note.get("token"))
    except (OSError, ValueError, KeyError, TypeError, OverflowError):
        return None


def link_to(url: str, path: str, token: str | None) -> str:
    return f"{url}{path or '/'}?token={token}" if token else url + path


@contextmanager
def announced(db_path: str | os.PathLike[str], url: str, token: str | None = None) -> Iterator[None]:
    """While this is open, `running_viewer_url` gives `url`."""
    path = _note_path(db_path)
    note = json.dumps({"url": url, "token": token, "pid": os.getpid(), "host": socket.gethostname()})
    # A store in a read-only folder can still be viewed.
    with suppress(OSError):
        # A new file, so that nobody else has it open when it gets the token.
        path.unlink(missing_ok=True)
        path.touch(0o600 if token else 0o644, exist_ok=False)
        path.write_text(note)
    try:
        yield
    finally:
        with suppress(OSError):
            if path.read_text() == note:  # A later viewer of the same store may have replaced it.
                path.unlink()


def _note_path(db_path: str | os.PathLike[str]) -> Path:
    path = Path(db_path).expanduser().resolve()
    return path.with_name(f"{path.name}.viewer")


def _is_alive(pid: int) -> bool:
    if os.name == "nt":  # There, `os.kill` ends the process whatever the signal.
        return True
    try:
        os.kill(pid, 0)
    except PermissionError:
        return True
    except ProcessLookupError:
        return False
    return pid > 0
