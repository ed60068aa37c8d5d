"""Files on their way into a sandbox."""

import io
import os
import posixpath
import tarfile
import time
from collections.abc import Mapping
from pathlib import Path

from eval_protocol.exceptions import ConfigurationError, DatasetError
from eval_protocol.models import EvaluationRow

Files = Mapping[str, str | bytes | os.PathLike[str]]
"""From a path inside to its content, or to a `Path` here that is copied, whether a file or a folder."""


def files_of(row: EvaluationRow) -> dict[str, str]:
    """A dataset gives only contents, so it cannot ask for a file of this machine."""
    files = (row.input_metadata.dataset_info or {}).get("files") or {}
    if not isinstance(files, Mapping) or not all(isinstance(text, str | None) for text in files.values()):
        raise DatasetError(
            f"The row's column files is {files!r:.80}. Give an object from paths to texts, or pass the sandbox "
            "files=lambda row: {...}."
        )
    # Parquet gives every row the paths of all the others, with no value.
    return {path: text for path, text in files.items() if text is not None}


def archive(files: Files) -> bytes:
    """A tar file. Its paths are relative, as given or to the root."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.GNU_FORMAT) as tar:
        for path, content in files.items():
            name = posixpath.normpath(path).lstrip("/")
            if isinstance(content, str | bytes):
                data = content.encode(errors="replace") if isinstance(content, str) else content
                entry = tarfile.TarInfo(name)
                entry.size, entry.mtime = len(data), int(time.time())
                entry.mode = 0o755 if data.startswith(b"#!") else 0o644
                tar.addfile(entry, io.BytesIO(data))
            elif not (source := Path(content).resolve()).exists():
                raise ConfigurationError(f"The sandbox's file {path} is to come from {source}, which does not exist.")
            elif source.is_dir() and any(source.iterdir()):
                # Not the folder itself, which may be there already and belong to someone else.
                for child in sorted(source.iterdir()):
                    tar.add(child, posixpath.normpath(posixpath.join(name, child.name)))
            else:
                tar.add(source, name)
    return buffer.getvalue()
