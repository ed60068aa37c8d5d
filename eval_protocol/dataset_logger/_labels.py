"""People's verdicts on rollouts. They are kept beside the rows, so that no score and no scorer ever meets one."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from pydantic import AwareDatetime, Field

from eval_protocol.dataset_logger._snapshot import Snapshot, bindable
from eval_protocol.dataset_logger._sql import AMONG, Connection
from eval_protocol.models import Model

_SOURCE = "json_extract(e.data, '$.rescored_from')"
_FAMILY = f"""WITH RECURSIVE
    link(copy, source) AS (SELECT experiment_id, {_SOURCE} FROM experiments e WHERE {_SOURCE} IS NOT NULL),
    family(id) AS (VALUES (?) UNION SELECT CASE id WHEN copy THEN source ELSE copy END
        FROM family JOIN link ON id IN (copy, source))
    SELECT id FROM family"""


class Label(Model):
    passed: bool
    note: str = ""
    labelled_at: AwareDatetime = Field(default_factory=lambda: datetime.now(UTC))
    drawn_at_random: bool = False
    source: str = ""
    """Where it came from, such as "viewer" or a file's name."""


class _Attempt(NamedTuple):
    """One playing of a rollout. Re-scoring keeps these columns, and playing it again changes the times."""

    id: int
    created_at: float
    duration_seconds: float | None
    row_index: int
    run_index: int
    question: str

    def is_same(self, other: "_Attempt") -> bool:
        # Re-scoring gives a place to a row that had none.
        if -1 in (self.row_index, other.row_index):
            return self.question == other.question
        return (self.row_index, max(self.run_index, 0)) == (other.row_index, max(other.run_index, 0))


def read_labels(db: Connection, where: str, *values: Any) -> dict[str, Label]:
    """By rollout id."""
    names = list(Label.model_fields)
    query = f"SELECT rollout_id, {', '.join(names)} FROM rollouts JOIN labels USING (id) WHERE {where}"
    labels = {}
    for rollout_id, *record in db.execute(query, values):
        fields = dict(zip(names, record, strict=True))
        labels[rollout_id] = Label.model_validate(
            fields | {"labelled_at": datetime.fromtimestamp(fields["labelled_at"], UTC)}
        )
    return labels


def put_label(db: Connection, keys: Sequence[int], label: Label | None) -> None:
    if label is None:
        db.execute(f"DELETE FROM labels WHERE id {AMONG}", (json.dumps(keys),))
        return
    when = label.labelled_at.timestamp()
    fields = label.passed, bindable(label.note), when, label.drawn_at_random, bindable(label.source)
    db.replace("labels", [(key, *fields) for key in keys])


def family_of(db: Connection, experiment_id: str) -> list[str]:
    """An experiment, and all that are linked to it by re-scoring."""
    return [member for (member,) in db.execute(_FAMILY, (experiment_id,))]


def copies_of(db: Connection, key: int, experiment_ids: Iterable[str]) -> list[int]:
    """The rows of these experiments that are this rollout, scored again."""
    own = _attempts(db, "id = ?", key)
    place = "" if own[0].row_index == -1 else f"AND row_index IN ({own[0].row_index:d}, -1)"
    others = _attempts(db, f"experiment_id {AMONG} {place}", json.dumps(list(experiment_ids)))
    return [copy for _, copy in _pairs(own, others)]


def inherit_labels(db: Connection, new_keys: Sequence[int], source_id: str) -> None:
    """Give rows that re-scoring has just copied the labels of their originals."""
    copies = _attempts(db, f"id {AMONG}", json.dumps(new_keys))
    where = f"experiment_id = ? AND row_index {AMONG} AND id IN (SELECT id FROM labels)"
    originals = _attempts(db, where, source_id, json.dumps([-1, *(copy.row_index for copy in copies)]))
    query = f"REPLACE INTO labels SELECT ?2, {', '.join(Label.model_fields)} FROM labels WHERE id = ?1"
    db.executemany(query, list(_pairs(originals, copies)))


def is_stored_attempt(db: Connection, row: Snapshot) -> bool:
    """Whether the stored rollout with this row's id is this very attempt, however it was scored."""
    query = "SELECT created_at = ? AND duration_seconds IS ? FROM rollouts WHERE rollout_id = ?"
    return not row.playing and bool(
        db.value(query, row.columns.created_at, row.columns.duration_seconds, row.rollout_id)
    )


def _attempts(db: Connection, where: str, *values: Any) -> list[_Attempt]:
    query = f"SELECT {', '.join(_Attempt._fields)} FROM rollouts WHERE {where}"
    return [_Attempt(*record) for record in db.execute(query, values)]


def _pairs(these: Iterable[_Attempt], those: Iterable[_Attempt]) -> Iterator[tuple[int, int]]:
    by_times = defaultdict(list)
    for this in these:
        by_times[this.created_at, this.duration_seconds].append(this)
    for that in those:
        yield from (
            (this.id, that.id) for this in by_times[that.created_at, that.duration_seconds] if this.is_same(that)
        )
