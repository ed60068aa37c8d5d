"""How much memory sampling may take, and telling that it has run out."""

import contextlib
import math
import os
import re
from pathlib import Path
from typing import Any

_WHEN_UNKNOWN = 8 * 2**30
_OUT_OF_MEMORY = re.compile("out of memory|can't allocate memory|not enough memory")


def room_on(device: Any) -> float:
    """In bytes. An accelerator says when it is full, so there the room is found by trying; a kernel just kills."""
    return _available() / 2 if device.type == "cpu" else math.inf


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or (
        isinstance(error, RuntimeError) and bool(_OUT_OF_MEMORY.search(str(error)))
    )


def _available() -> int:
    free = _number("/proc/meminfo", r"MemAvailable: *(\d+)")
    if free is None:
        with contextlib.suppress(AttributeError, ValueError, OSError):
            return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
        return _WHEN_UNKNOWN
    # A container's limit does not show in /proc/meminfo.
    limit = _number("/sys/fs/cgroup/memory.max", r"(\d+)") or _number(
        "/sys/fs/cgroup/memory/memory.limit_in_bytes", r"(\d+)"
    )
    used = _number("/proc/self/status", r"VmRSS:\s*(\d+)") or 0
    return min(1024 * free, max(limit - 1024 * used, 0)) if limit else 1024 * free


def _number(file: str, pattern: str) -> int | None:
    try:
        found = re.search(pattern, Path(file).read_text())
    except OSError:
        return None
    return int(found[1]) if found else None
