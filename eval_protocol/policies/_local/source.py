"""Which weights to load, and how. Policies with equal sources share one loaded model."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from eval_protocol.exceptions import ConfigurationError
from eval_protocol.policies._params import take, take_number

_DTYPES = {
    **{name: name for name in ("auto", "bfloat16", "float16", "float32", "float64")},
    "bf16": "bfloat16",
    "fp16": "float16",
    "half": "float16",
    "fp32": "float32",
    "float": "float32",
    "double": "float64",
}


def dtype_name(given: object) -> str | None:
    """As transformers and TRL spell it."""
    if given is None:
        return None
    if (name := _DTYPES.get(str(given).lower().removeprefix("torch."))) is None:
        raise ConfigurationError(f"dtype is {given!r}; use bfloat16, float16, float32, or auto for the model's own.")
    return name


def keep_kernels_offline() -> None:
    """transformers would ask the Hub for kernels even so. It reads this variable when it is imported."""
    if os.environ.get("HF_HUB_OFFLINE", "").upper() in ("1", "ON", "YES", "TRUE"):
        os.environ.setdefault("USE_HUB_KERNELS", "NO")


@dataclass(frozen=True, kw_only=True)
class ModelSource:
    name: str
    revision: str | None
    device: str | None
    dtype: str | None
    trust_remote_code: bool
    attn_implementation: str | None
    max_batch_size: int | None
    files: frozenset[tuple[str, int, int]]
    """A folder's files with their sizes and times, so that a checkpoint that was written again is loaded again."""

    @classmethod
    def take(cls, name: str, params: dict[str, Any]) -> Self:
        """The loading options in completion_params, from which they are removed."""
        folder = Path(os.path.expanduser(name))
        if not folder.is_dir() and (name.startswith(("/", ".", "~")) or name.count("/") > 1):
            raise ConfigurationError(f"hf/{name}: there is no folder {folder.absolute()}.")
        stats = {path.name: path.stat() for path in folder.glob("*") if path.is_file()}
        device, size = take(params, "device"), take_number(params, "max_batch_size")
        return cls(
            name=str(folder.resolve()) if folder.is_dir() else name,
            revision=take(params, "revision"),
            device=None if device == "auto" else device,
            dtype=dtype_name(take(params, "dtype")),
            attn_implementation=take(params, "attn_implementation"),
            trust_remote_code=take(params, "trust_remote_code") is True,
            max_batch_size=None if size is None else max(1, int(size)),
            files=frozenset((file, stat.st_size, stat.st_mtime_ns) for file, stat in stats.items()),
        )
