"""Rows as CSV that a spreadsheet opens as it is meant, and in which no cell is a formula."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from eval_protocol.dataset_logger._snapshot import bindable, valid_metrics
from eval_protocol.models import EvaluationRow

# Excel spills a cell of more than 32,767 UTF-16 units into the rows below.
_CELL_UNITS = 32_000
_MOST_FIELDS = 200
_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r]")
_NUMBER = re.compile(r"-\d+(\.\d+)?")
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")


def csv_lines(rows: Iterable[EvaluationRow], notes: Counter[str]) -> Iterator[str]:
    """The first row's dataset fields get a column each. Those that only later rows have share one, as JSON."""
    first = list(islice(rows := iter(rows), 1))
    own, names = [*_record(EvaluationRow()), "other_fields"], list(_fields(first[0]) if first else ())[:_MOST_FIELDS]
    # Without the byte order mark, Excel takes UTF-8 for the local code page.
    yield "\ufeff" + _line([*own, *(_cell(f"dataset_info.{name}" if name in own else name, notes) for name in names)])
    for row in chain(first, rows):
        others = _fields(row)
        fields = [others.pop(name, None) for name in names]
        yield _line(_cell(value, notes) for value in (*_record(row).values(), others or None, *fields))


def _fields(row: EvaluationRow) -> dict[str, object]:
    return {str(name): value for name, value in (row.input_metadata.dataset_info or {}).items()}


def _record(row: EvaluationRow) -> dict[str, object]:
    execution, result, score = row.execution_metadata, row.evaluation_result, row.get_score()
    usage = execution.usage
    return {
        "row_id": row.input_metadata.row_id,
        "row_index": execution.row_index,
        "run_index": execution.run_index,
        "outcome": row.get_outcome(),
        "score": score,
        "truncated": row.is_truncated(),
        "question": row.get_question(),
        "answer": row.get_answer(),
        "expected": row.ground_truth,
        "reason": result.reason if result else None,
        "cause": row.get_unscored_cause(),
        "metrics": valid_metrics(result) or None if result and score is not None else None,
        "turns": len(row.get_assistant_messages()),
        "prompt_tokens": usage.prompt_tokens if usage else None,
        "completion_tokens": usage.completion_tokens if usage else None,
        "cost_dollars": execution.cost_metrics.total_cost_dollar if execution.cost_metrics else None,
        "duration_seconds": execution.rollout_duration_seconds,
        "step": execution.training.step if execution.training else None,
        "eval": row.eval_metadata.name if row.eval_metadata else None,
        "model": row.input_metadata.completion_params.get("model"),
        "experiment_id": execution.experiment_id,
        "rollout_id": execution.rollout_id,
        "created_at": row.created_at.isoformat(),
        "system_prompt": row.get_system_message().text or None,
    }


def _cell(value: object, notes: Counter[str]) -> object:
    if value is None or isinstance(value, int | float):
        return value
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=repr)
    text = _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", bindable(text))
    if len(units := text.encode("utf-16-le")) > 2 * _CELL_UNITS:
        notes["cells cut to a spreadsheet's limit; JSONL keeps them whole"] += 1
        text = units[: 2 * _CELL_UNITS].decode("utf-16-le", errors="ignore") + " [cut]"
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def _line(cells: Iterable[object]) -> str:
    # All text is quoted, so that a spreadsheet which splits on semicolons finds no new cell inside it.
    buffer = io.StringIO()
    csv.writer(buffer, quoting=csv.QUOTE_NONNUMERIC).writerow(cells)
    return buffer.getvalue()
