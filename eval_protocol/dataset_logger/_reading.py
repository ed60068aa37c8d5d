"""Stored records back to models. What is known only at read time is laid over the JSON here."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from eval_protocol.dataset_logger._figures import Figures
from eval_protocol.dataset_logger._process import DEATH, is_dead
from eval_protocol.dataset_logger._sql import Connection
from eval_protocol.dataset_logger._stored_rows import CHOSEN, stored_rows
from eval_protocol.models import EvaluationRow, Experiment


class RowScore(NamedTuple):
    """How a rollout went, without its JSON. The last four fields are previews of at most 200 characters."""

    rollout_id: str
    row_id: str | None
    row_index: int | None
    run_index: int | None
    outcome: str
    score: float | None
    truncated: bool
    question: str
    answer: str
    expected: str | None
    reason: str | None
    """The scorer's reason, or why the row is unscored."""


class Changes(NamedTuple):
    """What changed above a cursor. Apply `deleted` first: the rows and experiments listed here exist now."""

    cursor: int
    rollouts: list[dict[str, Any]]
    """The columns of the `rollouts` table, and under `label` "pass", "fail" or None."""
    experiments: list[Experiment]
    deleted: list[tuple[str, str | None]]
    """Pairs of experiment id and rollout id. With no rollout id, the experiment went with all its rows."""


def read_experiments(db: Connection, figures: Figures, clause: str, *values: Any) -> list[Experiment]:
    query = f"SELECT experiment_id, status, implicit, process, data FROM experiments {clause}"
    return [_experiment(db, figures, *record) for record in db.execute(query, values).fetchall()]


def _experiment(
    db: Connection, figures: Figures, key: str, status: Any, implicit: bool, process: str | None, data: str
) -> Experiment:
    experiment = Experiment.from_json(data)
    experiment.status = "aborted" if is_dead(process) else status
    if implicit:
        experiment.summary, outcomes = figures.of(db, key, experiment.num_runs)
        experiment.total = outcomes.total()
        experiment.status = "running" if outcomes["running"] else "aborted" if outcomes["aborted"] else "finished"
    elif experiment.status == "aborted" and experiment.summary is None:
        experiment.summary, _ = figures.of(db, key, experiment.num_runs)
    return experiment


def read_scores(db: Connection, keys: Sequence[int]) -> list[RowScore]:
    query = f"""SELECT process, rollout_id, row_id, nullif(row_index, -1), nullif(run_index, -1), outcome, score,
        truncated, question, answer, expected, coalesce(cause, reason) {CHOSEN}"""
    scores = []
    for process, *fields in db.execute(query, (json.dumps(keys),)):
        fields[6] = bool(fields[6])
        score = RowScore(*fields)
        scores.append(score._replace(outcome="aborted", reason=DEATH) if is_dead(process) else score)
    return scores


def read_rows(db: Connection, keys: Sequence[int]) -> list[EvaluationRow]:
    records: dict[str, Experiment | None] = {}
    rows = []
    for experiment_id, row in stored_rows(db, keys):
        if experiment_id not in records:
            record = db.value("SELECT data FROM experiments WHERE experiment_id = ? AND NOT implicit", experiment_id)
            records[experiment_id] = record and Experiment.from_json(record)
        if experiment := records[experiment_id]:
            _add_aggregates(row, experiment)
        rows.append(row)
    return rows


def _add_aggregates(row: EvaluationRow, experiment: Experiment) -> None:
    if experiment.summary is None:
        return
    row.execution_metadata.experiment_duration_seconds = experiment.duration_seconds
    if row.evaluation_result:
        row.evaluation_result.agg_score = experiment.summary.score
        row.evaluation_result.standard_error = experiment.summary.standard_error
    if row.eval_metadata:
        row.eval_metadata.passed = experiment.passed


def read_changes(db: Connection, figures: Figures, cursor: int, limit: int) -> Changes:
    label = "(SELECT iif(passed, 'pass', 'fail') FROM labels l WHERE l.id = r.id) AS label"
    found = db.execute(f"SELECT *, {label} FROM rollouts r WHERE change > ? ORDER BY change LIMIT ?", (cursor, limit))
    names = [column[0] for column in found.description]
    rollouts = [dict(zip(names, record, strict=True)) for record in found]
    end = rollouts[-1]["change"] if len(rollouts) == limit else db.value("SELECT last_change FROM counter")
    between = "WHERE change > ? AND change <= ? ORDER BY change"
    deleted = db.execute(f"SELECT experiment_id, rollout_id FROM deletions {between}", (cursor, end)).fetchall()
    return Changes(end, rollouts, read_experiments(db, figures, between, cursor, end), deleted)
