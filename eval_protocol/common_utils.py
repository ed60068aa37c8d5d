"""Reading JSON Lines into a list."""

import os
from typing import Any

from eval_protocol.data_loader import read

__all__ = ["load_jsonl"]


def load_jsonl(file_path: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """The objects at a path or an http(s) URL. Blank lines are skipped, and bad JSON raises DatasetError."""
    return [record for _, record in read(file_path, suffix=".jsonl", may_be_empty=True)]
