"""The fields that rows are filtered, sorted and pivoted by, as SQL over `rollouts r`.

No text from a request ever becomes SQL: a field is looked up in a table here, or is a JSON path that is bound.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from eval_protocol.dataset_logger._snapshot import PREVIEW_CHARS, bindable
from eval_protocol.exceptions import InvalidArgumentError
from eval_protocol.models import EvalMetadata, EvaluateResult, EvaluationRow, ExecutionMetadata, InputMetadata

_OF_THE_RUN = "(SELECT {} FROM experiments e WHERE e.experiment_id = r.experiment_id)"
_SAME_NAME = """model experiment_id outcome score truncated question answer expected reason cause turns prompt_tokens
    completion_tokens total_tokens cost_dollars step group_id advantage row_id invocation_id run_id rollout_id"""

COLUMNS = {
    "name": f"coalesce(r.eval_name, {_OF_THE_RUN.format('e.name')})",
    "kind": "CASE WHEN r.step IS NULL THEN 'eval' ELSE 'training' END",
    **{name: f"r.{name}" for name in _SAME_NAME.split()},
    "duration": "r.duration_seconds",
    "row_index": "nullif(r.row_index, -1)",
    "run_index": "nullif(r.run_index, -1)",
    "day": "date(r.created_at, 'unixepoch', 'localtime')",
}
NUMERIC = frozenset(
    {"score", "truncated", "turns", "cost_dollars", "step", "advantage", "duration", "row_index", "run_index"}
    | {"prompt_tokens", "completion_tokens", "total_tokens"}
)
_PREVIEWS = ("question", "answer", "expected", "reason", "cause")

# The page leaves these off the start of a path.
_PARTS_OF_A_ROW = {
    "$.": EvaluationRow.model_fields,
    "$.input_metadata.": InputMetadata.model_fields,
    "$.execution_metadata.": ExecutionMetadata.model_fields,
    "$.evaluation_result.": EvaluateResult.model_fields,
    "$.eval_metadata.": EvalMetadata.model_fields,
}

# Columns are faster than JSON, and `score` is empty for an unscored row, whose JSON may say 0.
_PATHS_OF_COLUMNS = {
    "$.eval_metadata.name": "name",
    "$.evaluation_result.score": "score",
    "$.input_metadata.completion_params.model": "model",
    "$.input_metadata.row_id": "row_id",
    "$.execution_metadata.rollout_duration_seconds": "duration",
    "$.execution_metadata.cost_metrics.total_cost_dollar": "cost_dollars",
    **{f"$.execution_metadata.{name}": name for name in ("invocation_id", "experiment_id", "run_id", "rollout_id")},
    **{f"$.execution_metadata.{name}": name for name in ("row_index", "run_index", "truncated")},
    **{f"$.execution_metadata.usage.{name}": name for name in ("prompt_tokens", "completion_tokens", "total_tokens")},
    **{f"$.execution_metadata.training.{name}": name for name in ("step", "group_id", "advantage")},
}
# A row reads back with these, and they are stored once, on its experiment.
_PATHS_OF_THE_RUN = {
    "$.evaluation_result.agg_score": "$.summary.score",
    "$.evaluation_result.standard_error": "$.summary.standard_error",
    "$.eval_metadata.passed": "$.passed",
    "$.execution_metadata.experiment_duration_seconds": "$.duration_seconds",
}
_METRIC = re.compile(r'metrics\.([^"]+)|\$\.evaluation_result\.metrics\.([^".\[]+)\.score')
_PATH_PART = re.compile(r"""\.([^".\[\]]+)|\."([^"]*)"|\['([^"']*)'\]|\["([^"]*)"\]|\[(-?[0-9]{1,9})\]""")
_LONGEST_FIELD = 500
_NOT_OFFERED = {"$.messages", "$.tools", "$.rollout_status.details", "$.evaluation_result.metrics"}
_NOT_OFFERED |= {"$.execution_metadata.tokens", "$.execution_metadata.calls", "$.evaluation_result.step_outputs"}
_DEEPEST_OFFERED = 5


class Bindings(dict[str, Any]):
    """The values of a query's named parameters."""

    def bind(self, value: Any) -> str:
        name = f"v{len(self)}"
        self[name] = bindable(value) if isinstance(value, str) else value
        return f":{name}"


def canonical(field: str) -> str:
    """A field's shortest name."""
    if metric := _METRIC.fullmatch(field):
        return f"metrics.{metric[1] or metric[2]}"
    if field not in COLUMNS:
        first = re.split(r"[.\[]", field)[0]
        field = next((start + field for start, names in _PARTS_OF_A_ROW.items() if first in names), field)
    return _PATHS_OF_COLUMNS.get(field, field)


def is_scored(field: str) -> bool:
    return canonical(field) == "score" or canonical(field).startswith("metrics.")


def _whole(column: str) -> str:
    return f"iif(length(r.{column}) >= {PREVIEW_CHARS}, whole_text('{column}', r.id), r.{column})"


def sort_sql(field: str, values: Bindings) -> str:
    """A text's start is enough to sort by."""
    return COLUMNS[field] if field in _PREVIEWS else field_sql(field, values)


def field_json(field: str, values: Bindings) -> str:
    """A JSON array that starts with the field, in which true is not 1 and a list is not text."""
    field = canonical(field)
    if not field.startswith("$") or field in _PATHS_OF_THE_RUN:
        return f"json_array({field_sql(field, values)})"
    path = values.bind(_sqlite_path(field))
    return f"(SELECT json_extract(d.data, {path}, '$.pid') FROM rollout_data d WHERE d.id = r.id)"


def field_sql(field: str, values: Bindings) -> str:
    field = canonical(field)
    if field == "reason":  # As in the table, where an unscored row's reason is its cause.
        return f"coalesce({_whole('cause')}, {_whole('reason')})"
    if field in COLUMNS:
        return _whole(field) if field in _PREVIEWS else COLUMNS[field]
    if metric := _METRIC.fullmatch(field):
        path = values.bind(f"$.{json.dumps(metric[1])}")  # Spelt as the store spells it, which is what SQLite compares.
        return f"json_extract(r.metrics, {path})"
    own = f"(SELECT json_extract(d.data, {values.bind(_sqlite_path(field))}) FROM rollout_data d WHERE d.id = r.id)"
    if field in _PATHS_OF_THE_RUN:
        shared = _OF_THE_RUN.format(f"json_extract(e.data, '{_PATHS_OF_THE_RUN[field]}')")
        return f"coalesce({shared}, {own})"
    return own


def _sqlite_path(field: str) -> str:
    parts = list(_PATH_PART.finditer(field[:_LONGEST_FIELD], 1))
    if not parts or field != "$" + "".join(part[0] for part in parts):
        raise InvalidArgumentError(
            f"There is no field {field[:80]!r}. Use a JSON path such as $.input_metadata.dataset_info.topic, "
            f"metrics.NAME, or one of: {', '.join(COLUMNS)}."
        )
    path = "$"
    for *names, index in (part.groups() for part in parts):
        if index is None:
            path += f'."{next(name for name in names if name is not None)}"'
        else:
            path += f"[#{index}]" if index.startswith("-") else f"[{index}]"
    return path


def offered_fields(row: dict[str, Any]) -> Iterator[str]:
    """The fields of a row's JSON that are not columns already."""
    metrics = (row.get("evaluation_result") or {}).get("metrics") or {}
    yield from (f"metrics.{bindable(name)}" for name in metrics if name and '"' not in name)
    yield from (bindable(path) for path in _paths(row, "$", _DEEPEST_OFFERED) if path not in _PATHS_OF_COLUMNS)


def _paths(value: Any, path: str, depth: int) -> Iterator[str]:
    if path in _NOT_OFFERED or value is None:
        return
    if not isinstance(value, dict):
        yield path
    elif depth:
        for key, item in value.items():
            if key.isprintable() and not {'"', "\\"} & set(key):
                yield from _paths(item, f"{path}.{key}" if key.isidentifier() else f'{path}."{key}"', depth - 1)
