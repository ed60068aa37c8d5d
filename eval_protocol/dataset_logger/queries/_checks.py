"""The fields that rows really have. A filter on any other would find nothing, and pass for a result."""

import difflib
import json
from collections.abc import Iterable

from eval_protocol.dataset_logger._sql import Connection
from eval_protocol.dataset_logger.queries._fields import COLUMNS, canonical, field_sql, offered_fields
from eval_protocol.dataset_logger.queries._filters import Selection
from eval_protocol.dataset_logger.queries._rows import matches, row_keys
from eval_protocol.exceptions import InvalidArgumentError

_ROWS_SAMPLED = 60
_ROWS_SCANNED = 20_000
_MOST_FIELDS = 300


def check_fields(db: Connection, selection: Selection, others: Iterable[str | None] = ()) -> None:
    """Refuse a field that no row of the run, or of the store, has."""
    for field in dict.fromkeys(filter(None, [*selection.fields(), *others])):
        if (
            canonical(field) in COLUMNS
            or has_field(db, selection.run, field)
            or not has_field(db, selection.run, "kind")
        ):
            continue
        close = difflib.get_close_matches(canonical(field), known_fields(db, Selection(run=selection.run)), 1, 0.8)
        advice = f"Did you mean {close[0]!r}?" if close else "Check its spelling."
        raise InvalidArgumentError(f"No row{' of this run' if selection.run else ''} has {field[:80]!r}. {advice}")


def has_field(db: Connection, run: str | None, field: str) -> bool:
    found = matches(Selection(run=run))
    newest_first = "" if run else "ORDER BY r.id DESC"
    query = f"SELECT 1 {found.sql} AND {field_sql(field, found.values)} IS NOT NULL {newest_first} LIMIT 1"
    return bool(db.execute(query, found.values).fetchall())


def known_fields(db: Connection, selection: Selection) -> list[str]:
    """The columns, and the fields of these rows. With no run named, each recent run gives a row too."""
    scanned = list(row_keys(db, selection, None, 0, _ROWS_SCANNED))
    keys = {*scanned[:_ROWS_SAMPLED], *_one_row_for_each_field(db, scanned)}
    if not selection.names_runs():
        query = """SELECT (SELECT id FROM rollouts WHERE experiment_id = e.experiment_id ORDER BY score DESC LIMIT 1)
            FROM experiments e ORDER BY created_at DESC LIMIT ?"""
        keys |= {key for (key,) in db.execute(query, (_ROWS_SAMPLED,)) if key is not None}
    fields: set[str] = set()
    query = "SELECT json_remove(data, '$.messages', '$.execution_metadata.tokens') FROM rollout_data WHERE id = ?"
    for key in keys:
        fields.update(offered_fields(json.loads(db.value(query, key))))
    # Metrics and the dataset's own fields are what people look for, so they come first.
    ranked = sorted(fields, key=lambda field: (field[0] == "$", not field.startswith("$.input_metadata"), field))
    return [*COLUMNS, *ranked[:_MOST_FIELDS]]


def _one_row_for_each_field(db: Connection, keys: list[int]) -> list[int]:
    query = """SELECT max(d.id) FROM json_each(?1) chosen CROSS JOIN rollout_data d ON d.id = chosen.value
            CROSS JOIN json_tree(d.data, '$.input_metadata.dataset_info') t
            WHERE t.type != 'null' AND NOT instr(t.fullkey, '[') GROUP BY t.fullkey
        UNION SELECT max(r.id) FROM json_each(?1) chosen CROSS JOIN rollouts r ON r.id = chosen.value
            CROSS JOIN json_each(r.metrics) m GROUP BY m.key LIMIT ?2"""
    return [key for (key,) in db.execute(query, (json.dumps(keys), _MOST_FIELDS))]
