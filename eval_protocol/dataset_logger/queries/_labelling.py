"""What a person who labels rollouts asks for."""

from eval_protocol.dataset_logger._labels import Label, read_labels
from eval_protocol.dataset_logger._sql import Connection

# A row that was labelled by choice can still be drawn. Leaving it out would bias the sample.
_UNDRAWN = """FROM rollouts r WHERE experiment_id = ? AND score IS NOT NULL
    AND NOT EXISTS (SELECT 1 FROM labels WHERE id = r.id AND drawn_at_random)"""


def label_of(db: Connection, rollout_id: str) -> Label | None:
    return read_labels(db, "rollout_id = ?", rollout_id).get(rollout_id)


def draw_rollout(db: Connection, experiment_id: str, *, unlabelled: bool) -> str | None:
    """The id of a scored rollout that has not been drawn yet, each as likely as any other."""
    only = "AND r.id NOT IN (SELECT id FROM labels)" if unlabelled else ""
    query = f"SELECT rollout_id FROM rollouts WHERE id = (SELECT r.id {_UNDRAWN} {only} ORDER BY random() LIMIT 1)"
    drawn: str | None = db.value(query, experiment_id)
    return drawn


def count_labels(db: Connection, experiment_id: str) -> tuple[int, int]:
    """How many of a run's rollouts have a label, and how many of those were drawn at random."""
    query = """SELECT count(*), count(*) FILTER (WHERE drawn_at_random)
        FROM labels CROSS JOIN rollouts USING (id) WHERE experiment_id = ?"""
    labelled, drawn = db.execute(query, (experiment_id,)).fetchall()[0]
    return labelled, drawn
