"""Which weights to load, and how. Policies with equal sources share one loaded model."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from eval_protocol.exceptions import ConfigurationError
from eval_protocol.policies._params import take, take_number


@dataclass(frozen=True, kw_only=True)
class ModelSource:
    name: str
    revision: str | None
    device: str | None
    dtype: str | None
    trust_remote_code: bool
    max_batch_size: int
    files: frozenset[tuple[str, int, int]]
    """A folder's files with their sizes and times, so that a checkpoint that was written again is loaded again."""

    @classmethod
    def take(cls, name: str, params: dict[str, Any]) -> Self:
        """The loading options in completion_params, from which they are removed."""
        folder = Path(os.path.expanduser(name))
        if not folder.is_dir() and (name.startswith(("/", ".", "~")) or name.count("/") > 1):
            raise ConfigurationError(f"hf/{name}: there is no folder {folder.absolute()}.")
        stats = {path.name: path.stat() for path in folder.glob("*") if path.is_file()}
        return cls(
            name=str(folder.resolve()) if folder.is_dir() else name,
            revision=take(params, "revision"),
            device=take(params, "device"),
            dtype=take(params, "dtype"),
            trust_remote_code=take(params, "trust_remote_code") is True,
            max_batch_size=max(1, int(take_number(params, "max_batch_size") or 32)),
            files=frozenset((file, stat.st_size, stat.st_mtime_ns) for file, stat in stats.items()),
        )
