"""The functions that the viewer's SQL calls."""

import hashlib
from collections.abc import Callable

from eval_protocol.dataset_logger._snapshot import bindable, whole_text
from eval_protocol.dataset_logger._sql import Connection
from eval_protocol.dataset_logger._stored_rows import readable_rows


def add_functions(db: Connection, cause_kind: Callable[[str], str]) -> None:
    def whole(column: str, key: int) -> str | None:
        text = next((whole_text(row, column) for _, _, row in readable_rows(db, [key])), None)
        return text and bindable(text)

    # JSON may spell half a surrogate pair, which SQLite extracts as bytes that are not UTF-8.
    db.text_factory = lambda raw: raw.decode(errors="replace")
    db.create_function("cause_kind", 1, lambda cause: cause and cause_kind(cause), deterministic=True)
    db.create_function("whole_text", 2, whole, deterministic=True)
    db.create_function("digest", 2, digest, deterministic=True)


def digest(sql_type: str, raw: bytes | None) -> str:
    """Stands for a value that an address could not carry."""
    return hashlib.sha256(sql_type.encode() + (raw or b"")).hexdigest()[:32]
