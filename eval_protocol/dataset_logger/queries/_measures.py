"""What is needed of each rollout to set runs side by side."""

import json
from typing import Any, NamedTuple

from eval_protocol.dataset_logger._sql import Connection
from eval_protocol.dataset_logger.queries._checks import has_field
from eval_protocol.dataset_logger.queries._fields import Bindings, field_json
from eval_protocol.exceptions import InvalidArgumentError
from eval_protocol.models import POLICY

# The first test is much the quicker.
_REPLAYED = """EXISTS (SELECT 1 FROM rollout_data d WHERE d.id = r.id AND instr(d.data, '"cached":true')
    AND EXISTS (SELECT 1 FROM json_each(d.data, '$.execution_metadata.calls') c WHERE c.type = 'object'
        AND json_extract(c.value, '$.cached') AND NOT coalesce(json_extract(c.value, '$.scoring'), 0)))"""


class Measure(NamedTuple):
    score: float
    tokens: int | None
    costs: dict[str, float | None]
    seconds: float | None
    replayed: bool


def measures_by_row_id(db: Connection, run: str) -> dict[str, list[Measure]]:
    """The scored rollouts of each question."""
    query = f"""SELECT row_id, score, total_tokens, cost_dollars, {"spending" if db.has_spending else "NULL"},
        duration_seconds, {_REPLAYED} FROM rollouts r WHERE experiment_id = ? AND score NOT NULL AND row_id NOT NULL"""
    found: dict[str, list[Measure]] = {}
    for row_id, score, tokens, cost, spending, seconds, replayed in db.execute(query, (run,)):
        costs = {role: spent[2] for role, spent in json.loads(spending or "{}").items()} or {POLICY: cost}
        found.setdefault(row_id, []).append(Measure(score, tokens, costs, seconds, bool(replayed)))
    return found


def values_by_row_id(db: Connection, runs: list[str], field: str) -> dict[str, Any]:
    """A field of each question, from the first run that has it. A bare name is looked for in the dataset first."""
    in_dataset = [] if field.startswith("$") or '"' in field else [f'$.input_metadata.dataset_info."{field}"']
    for name in [*in_dataset, field]:
        try:
            holders = [run for run in runs if has_field(db, run, name)]
        except InvalidArgumentError:
            continue
        if holders:
            return {row_id: value for run in reversed(holders) for row_id, value in _values(db, run, name)}
    query = """SELECT DISTINCT f.key FROM (SELECT id FROM rollouts WHERE experiment_id = ? LIMIT 1000) r
        CROSS JOIN rollout_data d ON d.id = r.id CROSS JOIN json_each(d.data, '$.input_metadata.dataset_info') f
        WHERE f.key NOT NULL LIMIT 30"""
    names = ", ".join(str(name) for (name,) in db.execute(query, (runs[0],)))
    known = f"The dataset's fields are: {names}." if names else "The dataset has no fields of its own."
    raise InvalidArgumentError(f"No row of these runs has the field {field[:80]!r}. {known}")


def _values(db: Connection, run: str, field: str) -> list[tuple[str, Any]]:
    values = Bindings()
    query = f"""SELECT row_id, {field_json(field, values)} FROM rollouts r
        WHERE id IN (SELECT min(id) FROM rollouts WHERE experiment_id = {values.bind(run)} GROUP BY row_id)"""
    found = ((row_id, json.loads(array)[0]) for row_id, array in db.execute(query, values))
    return [(row_id, value) for row_id, value in found if value is not None]
