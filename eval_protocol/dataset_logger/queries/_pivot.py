"""One field against others."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from typing import Any, Literal

from pydantic import Field

from eval_protocol import stats
from eval_protocol._words import told_apart
from eval_protocol.dataset_logger._sql import Connection
from eval_protocol.dataset_logger.queries._checks import check_fields
from eval_protocol.dataset_logger.queries._fields import field_sql, is_scored
from eval_protocol.dataset_logger.queries._filters import EXACT_IN_JAVASCRIPT, Selection, exactly
from eval_protocol.dataset_logger.queries._groups import parse_scores
from eval_protocol.dataset_logger.queries._rows import matches
from eval_protocol.dataset_logger.queries._shapes import Cell, Pivot
from eval_protocol.exceptions import InvalidArgumentError

MOST_CELLS = 2_000
_LONGEST_KEY = 1_000


class PivotQuery(Selection):
    rows: str | None = None
    then_by: str | None = None
    columns: str | None = None
    value: str = "score"
    aggregate: Literal["mean", "sum", "min", "max", "count"] = Field(
        "mean", description="The mean of a score or a metric weighs each question equally, and has a 95% interval."
    )


def pivot(db: Connection, query: PivotQuery) -> Pivot:
    check_fields(db, query, [query.rows, query.then_by, query.columns, query.value])
    found = matches(query)
    row_fields = [field for field in (query.rows, query.then_by) if field]
    keys = [field_sql(field, found.values) if field else "NULL" for field in (*row_fields, query.columns)]
    value = field_sql(query.value, found.values)
    scored = is_scored(query.value)
    if query.aggregate != "count" and not scored:
        # SQLite would read text as 0.
        value = f"CASE WHEN {value} = CAST({value} AS NUMERIC) THEN CAST({value} AS REAL) END"
    select = f"SELECT {', '.join(keys)}, count(r.step), count(*)"
    by = ", ".join(str(place + 1) for place in range(len(keys)))
    by_question = scored and query.aggregate == "mean"
    if by_question:
        sql = f"{select}, json_group_array({value}) {found.sql} GROUP BY {by}, r.eval_name, coalesce(r.row_id, r.id)"
    else:
        function = "avg" if query.aggregate == "mean" else query.aggregate
        sql = f"{select}, count({value}), {function}({value}) {found.sql} GROUP BY {by}"
    figures_of = _estimate if by_question else _plain
    figures: dict[tuple[Any, ...], dict[str, Any]] = {}
    with _exact_text(db):
        for key, records in groupby(db.execute(sql, found.values), lambda record: record[: len(keys)]):
            if len(figures) == MOST_CELLS:
                raise InvalidArgumentError(
                    f"That makes over {MOST_CELLS:,} cells. Choose fields with fewer values, or add a filter."
                )
            figures[key] = figures_of(records)
    labels = _labels({part for key in figures for part in key})
    cells = []
    for key, its_figures in figures.items():
        *row, column = (labels.get(part, part) for part in key)
        filters = [exactly(field, part) for field, part in zip((*row_fields, query.columns), key, strict=True) if field]
        cells.append(Cell(row=row, column=column, filters=filters, **its_figures))
    return Pivot(cells=cells)


@contextmanager
def _exact_text(db: Connection) -> Iterator[None]:
    """Keys that are not valid UTF-8 must stay apart."""
    usual, db.text_factory = db.text_factory, lambda raw: raw.decode(errors="surrogateescape")
    try:
        yield
    finally:
        db.text_factory = usual


def _labels(keys: set[Any]) -> dict[Any, str]:
    """For the keys that are too long to show, or that a browser would take for another."""
    texts: dict[Any, str] = {
        key: f"{key} (a number)" for key in keys if isinstance(key, int) and abs(key) >= EXACT_IN_JAVASCRIPT
    }
    for key in keys:
        if isinstance(key, str):
            texts[key] = key.encode(errors="surrogateescape").decode(errors="backslashreplace")
    short = told_apart(list(texts.values()), _LONGEST_KEY)
    return {key: short[text] for key, text in texts.items()}


def _plain(records: Any) -> dict[str, Any]:
    return dict(zip(("training", "rollouts", "counted", "value"), next(records)[-4:], strict=True))


def _estimate(records: Any) -> dict[str, Any]:
    training, rollouts, questions = 0, 0, []
    for record in records:
        training += record[-3]
        rollouts += record[-2]
        questions.append(parse_scores(record[-1]))
    figures = {"training": training, "rollouts": rollouts, "counted": sum(map(len, questions)), "value": None}
    if not figures["counted"]:
        return figures
    found = stats.estimate(questions)
    return {**figures, "value": found.mean, "ci_low": found.ci_low, "ci_high": found.ci_high}
