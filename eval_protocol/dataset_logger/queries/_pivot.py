"""One field against others."""

from itertools import groupby
from typing import Any, Literal

from pydantic import Field

from eval_protocol import stats
from eval_protocol.dataset_logger._sql import Connection
from eval_protocol.dataset_logger.queries._fields import canonical, field_sql
from eval_protocol.dataset_logger.queries._filters import Selection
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
    found = matches(query)
    row_fields = [field for field in (query.rows, query.then_by) if field]
    keys = [field_sql(field, found.values) if field else "NULL" for field in (*row_fields, query.columns)]
    value = field_sql(query.value, found.values)
    scored = canonical(query.value) == "score" or canonical(query.value).startswith("metrics.")
    if query.aggregate != "count" and not scored:
        # SQLite would read text as 0.
        value = f"CASE WHEN {value} = CAST({value} AS NUMERIC) THEN CAST({value} AS REAL) END"
    select = f"SELECT {', '.join(keys)}, count(*)"
    by = ", ".join(str(place + 1) for place in range(len(keys)))
    by_question = scored and query.aggregate == "mean"
    if by_question:
        sql = f"{select}, json_group_array({value}) {found.sql} GROUP BY {by}, r.eval_name, coalesce(r.row_id, r.id)"
    else:
        function = "avg" if query.aggregate == "mean" else query.aggregate
        sql = f"{select}, count({value}), {function}({value}) {found.sql} GROUP BY {by}"
    figures_of = _estimate if by_question else _plain
    cells: list[Cell] = []
    for key, records in groupby(db.execute(sql, found.values), lambda record: record[: len(keys)]):
        if len(cells) == MOST_CELLS:
            raise InvalidArgumentError(
                f"That makes over {MOST_CELLS:,} cells. Choose fields with fewer values, or add a filter."
            )
        *row, column = (part[:_LONGEST_KEY] if isinstance(part, str) else part for part in key)
        cells.append(Cell(row=row, column=column, **figures_of(records)))
    return Pivot(cells=cells)


def _plain(records: Any) -> dict[str, Any]:
    return dict(zip(("rollouts", "counted", "value"), next(records)[-3:], strict=True))


def _estimate(records: Any) -> dict[str, Any]:
    rollouts, questions = 0, []
    for record in records:
        rollouts += record[-2]
        questions.append(parse_scores(record[-1]))
    figures = {"rollouts": rollouts, "counted": sum(map(len, questions)), "value": None}
    if not figures["counted"]:
        return figures
    found = stats.estimate(questions)
    return {**figures, "value": found.mean, "ci_low": found.ci_low, "ci_high": found.ci_high}
