"""Whether the process that left a row running still lives."""

import functools
import os
import socket
from pathlib import Path

DEATH = "The process that ran this rollout ended before it was finished"


def process_name(pid: int | None = None, host: str | None = None) -> str:
    """`host pid start`. The start time, where it is known, sets a process apart from a later one with its pid."""
    if pid in (None, os.getpid()) and host in (None, socket.gethostname()):
        return _own_name(os.getpid())
    return f"{host or socket.gethostname()} {pid} "


@functools.cache
def _own_name(pid: int) -> str:
    return f"{socket.gethostname()} {pid} {_state_and_start(pid)[1]}"


def is_dead(name: str | None) -> bool:
    """False when it cannot be known: on another host, and on Windows, where signal 0 is not harmless."""
    if name is None or name == _own_name(os.getpid()):
        return False
    host, pid, start = name.rsplit(" ", 2)
    if host != socket.gethostname() or os.name != "posix" or not pid.isdecimal():
        return False
    try:
        os.kill(int(pid), 0)
    except (ProcessLookupError, OverflowError):
        return True
    except PermissionError:
        pass
    state, started = _state_and_start(int(pid))
    return state == "Z" or bool(start and started and start != started)


def lives_here(name: str) -> bool:
    """Whether it is known to be another process that still runs on this machine."""
    here = os.name == "posix" and name.rsplit(" ", 2)[0] == socket.gethostname()
    return here and name != _own_name(os.getpid()) and not is_dead(name)


def _state_and_start(pid: int) -> tuple[str, str]:
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
    except OSError:
        return "", ""
    return fields[0], fields[19]
