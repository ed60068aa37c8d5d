"""What `log` keeps of a row before it returns. This is the hot path: one `to_json`, and fields that cost little."""

import json
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from eval_protocol._secrets import redact, scrub
from eval_protocol.models import EvalMetadata, EvaluateResult, EvaluationRow, Message

PREVIEW_CHARS = 200
SEARCHED_CHARS = 1_000_000


class Columns(NamedTuple):
    """The columns of `rollouts` that come from the row alone."""

    invocation_id: str | None
    run_id: str | None
    row_id: str | None
    row_index: int
    run_index: int
    eval_name: str | None
    model: str | None
    outcome: str
    score: float | None
    truncated: bool
    cost_dollars: float | None
    duration_seconds: float | None
    step: int | None
    group_id: str | None
    advantage: float | None
    created_at: float
    metrics: str | None
    cause: str | None
    question: str
    expected: str | None
    reason: str | None


class Growth(NamedTuple):
    """The columns of `rollouts` that change with each turn."""

    message_count: int
    turns: int
    prompt_tokens: int | None
    completion_tokens: int | None
    total_tokens: int | None
    answer: str


@dataclass(slots=True)
class Snapshot:
    rollout_id: str
    experiment_id: str | None
    columns: Columns
    growth: Growth
    data: str
    text: str | None
    """What search finds. None while the row runs."""
    from_an_eval: bool
    """Something that knows about experiments gave the row its experiment id."""
    pid: int | None
    eval_metadata: EvalMetadata | None
    completion_params: dict[str, Any]
    updated_at: float | None = None
    """Set only for rows that keep the time of an earlier write."""


@dataclass(slots=True)
class Progress:
    messages: dict[int, str]
    growth: Growth


def take_snapshot(row: EvaluationRow) -> Snapshot:
    try:
        return _snapshot(row)
    except (AttributeError, TypeError):
        # Assignments are not validated, so a message may be a plain dict. This converts it, or says what is wrong.
        return _snapshot(EvaluationRow.from_json(row.to_json()))


def _snapshot(row: EvaluationRow) -> Snapshot:
    execution = row.execution_metadata
    if not execution.rollout_id:
        raise ValueError("execution_metadata.rollout_id is required to store a row. Leave it unset to get a fresh one.")
    params = redact(row.input_metadata.completion_params)
    if params != row.input_metadata.completion_params:
        row = _redacted(row, params)
    columns = _columns(row, params.get("model"))
    return Snapshot(
        rollout_id=bindable(execution.rollout_id),
        experiment_id=_name(execution.experiment_id),
        columns=columns,
        growth=_growth(row, _count_turns(row.messages)),
        data=row.to_json(),
        text=None if columns.outcome == "running" else _searched_text(row, columns),
        from_an_eval=row.eval_metadata is not None and "experiment_id" in execution.model_fields_set,
        pid=row.pid,
        eval_metadata=row.eval_metadata,
        completion_params=params,
    )


def take_progress(row: EvaluationRow, first_new_message: int, earlier: Growth) -> Progress:
    new = row.messages[first_new_message:]
    # Counting on from the last time keeps a turn's cost the same however long the episode is.
    follows = earlier.message_count == first_new_message
    turns = earlier.turns + _count_turns(new) if follows else _count_turns(row.messages)
    return Progress({at: message.to_json() for at, message in enumerate(new, first_new_message)}, _growth(row, turns))


def bindable(value: object) -> str:
    """Text that SQLite takes whole: half a surrogate pair cannot be bound, and its functions stop at a NUL."""
    text = value if type(value) is str else str(value)
    if not text.isascii():
        text = text.encode(errors="backslashreplace").decode()
    return text.replace("\0", "\\x00")


def _redacted(row: EvaluationRow, params: dict[str, Any]) -> EvaluationRow:
    # A provider's error may quote the key that it refused.
    status = row.rollout_status.model_copy(update={"message": scrub(row.rollout_status.message)})
    inputs = row.input_metadata.model_copy(update={"completion_params": params})
    return row.model_copy(update={"input_metadata": inputs, "rollout_status": status})


def _columns(row: EvaluationRow, model: object) -> Columns:
    execution, result = row.execution_metadata, row.evaluation_result
    training, cost = execution.training, execution.cost_metrics
    outcome = row.get_outcome()
    scored = result if outcome == "scored" else None
    duration = execution.rollout_duration_seconds
    return Columns(
        _name(execution.invocation_id),
        _name(execution.run_id),
        _name(row.input_metadata.row_id),
        _index(execution.row_index),
        _index(execution.run_index),
        _name(row.eval_metadata.name) if row.eval_metadata else None,
        _name(model),
        outcome,
        float(scored.score) if scored else None,
        bool(row.is_truncated()),
        _real(cost.total_cost_dollar) if cost else None,
        _real(execution.duration_seconds if duration is None else duration),
        _integer(training.step) if training else None,
        _name(training.group_id) if training else None,
        _real(training.advantage) if training else None,
        row.created_at.timestamp(),
        json.dumps(valid_metrics(scored)) if scored and scored.metrics else None,
        None if outcome in ("running", "scored") else _preview(row.get_unscored_cause()),
        bindable(row.get_question()[:PREVIEW_CHARS]),
        _preview(row.ground_truth),
        _preview(result.reason) if result else None,
    )


def _count_turns(messages: list[Message]) -> int:
    return [message.role for message in messages].count("assistant")


def _growth(row: EvaluationRow, turns: int) -> Growth:
    reply = row.last_assistant_message() if turns else None
    answer = bindable((reply.answer or _calls_text(reply))[:PREVIEW_CHARS]) if reply else ""
    if (usage := row.execution_metadata.usage) is None:
        return Growth(len(row.messages), turns, None, None, None, answer)
    tokens = _integer(usage.prompt_tokens), _integer(usage.completion_tokens), _integer(usage.total_tokens)
    return Growth(len(row.messages), turns, *tokens, answer)


def _calls_text(message: Message) -> str:
    return " ".join(f"{call.function.name}({call.function.arguments})" for call in message.tool_calls or ())


def valid_metrics(result: EvaluateResult) -> dict[str, float]:
    valid = {name: float(metric.score) for name, metric in result.metrics.items() if metric.is_score_valid}
    return {bindable(name): score for name, score in valid.items() if math.isfinite(score)}


def _searched_text(row: EvaluationRow, columns: Columns) -> str:
    parts = [_message_text(message) for message in row.messages]
    reason = row.evaluation_result.reason if row.evaluation_result else None
    parts += [str(part) for part in (columns.expected, reason, columns.cause) if part]
    text = "\n".join(parts)
    if len(text) > SEARCHED_CHARS:
        text = f"{text[: SEARCHED_CHARS // 2]}\n{text[-SEARCHED_CHARS // 2 :]}"
    return bindable(text.replace("\0", " "))


def _message_text(message: Message) -> str:
    if not (message.tool_calls or message.reasoning_content):
        return message.text
    calls = [f"{call.function.name} {call.function.arguments}" for call in message.tool_calls or []]
    return "\n".join([message.reasoning_content or "", message.text, *calls])


def _preview(value: object) -> str | None:
    if value is None:
        return None
    if isinstance(value, dict | list):
        value = json.dumps(value, ensure_ascii=False, default=repr, skipkeys=True)
    return bindable(str(value)[:PREVIEW_CHARS])


def _name(value: object) -> str | None:
    return None if value is None else bindable(value)


# Fields are not validated when they are assigned, so they may hold NumPy's numbers, which SQLite would take for bytes.
def _integer(value: int | None) -> int | None:
    return int(value) if value is not None and abs(value) < 2**63 else None


def _index(value: int | None) -> int:
    index = _integer(value)
    return -1 if index is None else index


def _real(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None
