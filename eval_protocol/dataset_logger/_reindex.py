"""Deriving the searched text and the spending again, from rows that are already stored."""

from collections.abc import Sequence
from typing import NamedTuple

from eval_protocol.dataset_logger._search import experiment_token
from eval_protocol.dataset_logger._snapshot import searched_text, spending_json
from eval_protocol.dataset_logger._sql import Connection
from eval_protocol.dataset_logger._stored_rows import readable_rows
from eval_protocol.models import spending_of


class Entry(NamedTuple):
    id: int
    spending: str
    text: str | None = None
    experiment: str | None = None


def index_entries(db: Connection, keys: Sequence[int]) -> list[Entry]:
    """A damaged row keeps the text that it has, and does not hold up the others."""
    entries = {key: Entry(key, "{}") for key in sorted(keys)}
    for key, experiment_id, row in readable_rows(db, keys):
        entries[key] = Entry(key, spending_json(spending_of(row)), searched_text(row), experiment_token(experiment_id))
    return list(entries.values())


def write_entries(db: Connection, entries: Sequence[Entry]) -> None:
    """The rows themselves are the same, so they keep their change numbers."""
    db.executemany("UPDATE rollouts SET spending = ?2 WHERE id = ?1", [entry[:2] for entry in entries])
    texts = [(entry.id, entry.text, entry.experiment) for entry in entries if entry.text is not None]
    if texts:
        # Deleting them all first spares FTS5 a new segment for each row.
        db.execute(f"DELETE FROM rollout_text WHERE rowid IN ({','.join(str(key) for key, *_ in texts)})")
        db.replace("rollout_text (rowid, text, experiment)", texts)
