"""Pages of rollouts. A query finds ids first, from an index where it can, and only then reads the page's columns."""

import json
from array import array
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from eval_protocol.dataset_logger._reading import read_rows
from eval_protocol.dataset_logger._search import search_query
from eval_protocol.dataset_logger._snapshot import whole_text
from eval_protocol.dataset_logger._sql import Connection
from eval_protocol.dataset_logger.queries._fields import COLUMNS, Bindings, sort_sql
from eval_protocol.dataset_logger.queries._filters import Selection
from eval_protocol.dataset_logger.queries._reader import Reader
from eval_protocol.dataset_logger.queries._shapes import RowDetail, RowPage, RowSummary
from eval_protocol.exceptions import InvalidArgumentError, NotFoundError
from eval_protocol.models import EvaluationRow, TerminationReason

MOST_MATCHES_SORTED = 2_000
"""A search that finds more is listed in the order in which rows began, since sorting it would take a while."""
_MOST_SIBLINGS = 64
_LIMITS = {
    TerminationReason.MAX_STEPS: "the limit on steps",
    TerminationReason.CONTEXT_LIMIT: "the model's context window",
    TerminationReason.TOKEN_LIMIT: "max_episode_tokens",
    TerminationReason.TIME_LIMIT: "max_episode_seconds",
}

_SUMMARY = ", ".join(COLUMNS[name] for name in RowSummary.model_fields)


class Matches(NamedTuple):
    """The FROM and WHERE of a selection."""

    sql: str
    values: Bindings
    search: str | None
    filtered: bool


def matches(selection: Selection) -> Matches:
    values = Bindings()
    search = search_query(selection.q, selection.run)
    if search is None and selection.q.strip():
        raise InvalidArgumentError(
            'Search looks for words and numbers. To find other text, add a filter such as answer contains "…".'
        )
    # The search is already limited to the run.
    conditions = (selection.model_copy(update={"run": None}) if search else selection).conditions(values)
    filtered = bool(conditions)
    source = "rollouts r"
    if search:
        source = "rollout_text t CROSS JOIN rollouts r ON r.id = t.rowid"
        conditions.append(f"rollout_text MATCH {values.bind(search)}")
    return Matches(f"FROM {source} WHERE {' AND '.join(conditions) or 1}", values, search, filtered)


def count_rows(db: Connection, selection: Selection) -> int:
    found = matches(selection)
    if found.search and not found.filtered:
        return _count_hits(db, found.search, -1)
    return int(db.execute(f"SELECT count(*) {found.sql}", found.values).fetchall()[0][0])


def _count_hits(db: Connection, search: str, limit: int) -> int:
    query = "SELECT count(*) FROM (SELECT 1 FROM rollout_text WHERE rollout_text MATCH ? LIMIT ?)"
    return int(db.value(query, search, limit))


def split_sort(sort: str) -> tuple[str, str]:
    return sort.removeprefix("-"), "DESC" if sort.startswith("-") else "ASC"


def _order(db: Connection, selection: Selection, found: Matches, sort: str | None) -> str:
    if sort is None and not selection.names_runs():
        return "t.rowid DESC" if found.search else "r.id DESC" if found.filtered else "r.change DESC"
    if sort is None and found.search and _count_hits(db, found.search, MOST_MATCHES_SORTED + 1) > MOST_MATCHES_SORTED:
        return "t.rowid"
    field, way = split_sort(sort or "index")
    if field == "index":
        return f"r.experiment_id {way}, r.row_index {way}, r.run_index {way}, r.id {way}"
    return f"{sort_sql(field, found.values)} {way} NULLS LAST, r.id {way}"


def row_keys(db: Connection, selection: Selection, sort: str | None, offset: int = 0, limit: int = -1) -> Sequence[int]:
    found = matches(selection)
    query = f"SELECT r.id {found.sql} ORDER BY {_order(db, selection, found, sort)} LIMIT {limit:d} OFFSET {offset:d}"
    return array("q", (key for (key,) in db.execute(query, found.values)))


def page_of_rows(reader: Reader, selection: Selection, sort: str | None, offset: int, limit: int) -> RowPage:
    with reader.read() as db:
        indexed = sort is None or (selection.run and split_sort(sort)[0] in ("index", "score") and not selection.q)
        if indexed or offset == 0:
            keys = row_keys(db, selection, sort, offset, limit + 1)
        else:
            # Someone is scrolling through an order that no index has, so it is worked out once.
            ordered = reader.remember(db, (selection, sort), [selection.topic()], lambda: row_keys(db, selection, sort))
            keys = ordered[offset : offset + limit + 1]
        return RowPage(rows=summaries(db, keys[:limit]), more=len(keys) > limit)


def summaries(db: Connection, keys: Iterable[int]) -> list[RowSummary]:
    query = f"SELECT {_SUMMARY} FROM json_each(?) chosen CROSS JOIN rollouts r ON r.id = chosen.value"
    records = db.execute(query, (json.dumps(list(keys)),)).fetchall()
    return [RowSummary(**dict(zip(RowSummary.model_fields, record, strict=True))) for record in records]


def newest_keys(db: Connection, limit: int) -> list[int]:
    return [key for (key,) in db.execute("SELECT id FROM rollouts ORDER BY change DESC LIMIT ?", (limit,))]


def changed_keys(db: Connection, cursor: int, limit: int) -> list[tuple[int, int]]:
    """Ids with their change numbers, in the order of those."""
    query = "SELECT id, change FROM rollouts WHERE change > ? ORDER BY change LIMIT ?"
    return db.execute(query, (cursor, limit)).fetchall()


def whole_row(db: Connection, rollout_id: str) -> tuple[int, EvaluationRow]:
    key = db.value("SELECT id FROM rollouts WHERE rollout_id = ?", rollout_id)
    if key is None:
        raise NotFoundError(f"No rollout has the id {rollout_id!r}. It may have been deleted.")
    return key, read_rows(db, [key])[0]


def row_detail(db: Connection, rollout_id: str) -> RowDetail:
    key, row = whole_row(db, rollout_id)
    (summary,) = summaries(db, [key])
    if summary.step is not None:
        same = "s.step = r.step AND s.group_id = r.group_id"
    else:
        same = "s.row_id = r.row_id" if summary.row_index is None else "s.row_index = r.row_index"
    query = f"""SELECT s.id FROM rollouts r CROSS JOIN rollouts s ON s.experiment_id = r.experiment_id AND {same}
        WHERE r.id = ? ORDER BY +s.run_index, +s.id"""
    keys = [sibling for (sibling,) in db.execute(query, (key,))] or [key]
    start = keys.index(key) // _MOST_SIBLINGS * _MOST_SIBLINGS
    siblings = summaries(db, keys[start : start + _MOST_SIBLINGS])
    # Here there is room for all of it.
    summary.cause, summary.expected = row.get_unscored_cause(), whole_text(row, "expected")
    has_tokens = bool(row.execution_metadata.tokens or row.execution_metadata.token_error)
    row.execution_metadata.tokens = None
    for call in row.execution_metadata.calls or ():
        call.tokens = None
    return RowDetail(summary=summary, row=row, siblings=siblings, has_tokens=has_tokens, limit=_limit(row))


def _limit(row: EvaluationRow) -> str | None:
    if not row.is_truncated():
        return None
    reason, params = row.rollout_status.get_termination_reason(), row.input_metadata.completion_params
    if reason in _LIMITS:
        return _LIMITS[reason]
    named = next((name for name in ("max_completion_tokens", "max_tokens") if params.get(name)), None)
    return f"{named} = {params[named]}" if named else "the limit on a reply's tokens"
