"""What `log` keeps of a row before it returns. This is the hot path: one `to_json`, and fields that cost little."""

import json
import math
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from eval_protocol._secrets import is_redacted, redact, scrub
from eval_protocol.models import (
    EvalMetadata,
    EvaluateResult,
    EvaluationRow,
    Message,
    Spent,
    dump_json,
    own_copy,
    spending_of,
)

PREVIEW_CHARS = 200
SEARCHED_CHARS = 1_000_000

# Scripts whose words are not set apart by spaces: Thai, Lao, Burmese, Khmer, kana, Han, and Hangul with its particles.
_UNSPACED = (
    "([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff"
    "\uff66-\uff9f\U00020000-\U0003ffff])"
)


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
    cost_dollars: float | None
    answer: str


@dataclass(slots=True)
class Snapshot:
    rollout_id: str
    experiment_id: str | None
    columns: Columns
    growth: Growth
    spending: dict[str, Spent]
    playing: bool
    """It runs, and is not merely waiting for its score."""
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
    params = row.input_metadata.completion_params
    if not is_redacted(params):
        row = _redacted(row, params := redact(params))
    columns = _columns(row, params.get("model"))
    return Snapshot(
        rollout_id=bindable(execution.rollout_id),
        experiment_id=_name(execution.experiment_id),
        columns=columns,
        growth=growth_of(row, count_turns(row.messages)),
        spending=spending_of(row),
        playing=columns.outcome == "running" and row.rollout_status.is_running(),
        data=row.to_json(),
        text=None if columns.outcome == "running" else searched_text(row),
        from_an_eval=row.eval_metadata is not None and "experiment_id" in execution.model_fields_set,
        pid=row.pid,
        eval_metadata=row.eval_metadata,
        completion_params=own_copy(params),
    )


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
    training = execution.training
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


def count_turns(messages: list[Message]) -> int:
    return [message.role for message in messages].count("assistant")


def growth_of(row: EvaluationRow, turns: int) -> Growth:
    reply = row.last_assistant_message() if turns else None
    answer = bindable((reply.answer or _calls_text(reply))[:PREVIEW_CHARS]) if reply else ""
    usage, cost = row.execution_metadata.usage, row.execution_metadata.cost_metrics
    dollars = _real(cost.total_cost_dollar) if cost else None
    if usage is None:
        return Growth(len(row.messages), turns, None, None, None, dollars, answer)
    tokens = _integer(usage.prompt_tokens), _integer(usage.completion_tokens), _integer(usage.total_tokens)
    return Growth(len(row.messages), turns, *tokens, dollars, answer)


def whole_text(row: EvaluationRow, column: str) -> str | None:
    """The text of which a column holds the start."""
    if column == "answer":
        reply = row.last_assistant_message()
        return (reply.answer or _calls_text(reply)) if reply else ""
    if column == "reason":
        return row.evaluation_result.reason if row.evaluation_result else None
    if column == "cause":
        return row.get_unscored_cause()
    return row.get_question() if column == "question" else _text(row.ground_truth)


def spending_json(spending: dict[str, Spent]) -> str:
    known = {bindable(role): (calls, _integer(tokens), _real(cost)) for role, (calls, tokens, cost) in spending.items()}
    return dump_json(known)


def _calls_text(message: Message) -> str:
    return " ".join(f"{call.function.name}({call.function.arguments})" for call in message.tool_calls or ())


def valid_metrics(result: EvaluateResult) -> dict[str, float]:
    valid = {name: float(metric.score) for name, metric in result.metrics.items() if metric.is_score_valid}
    return {bindable(name): score for name, score in valid.items() if math.isfinite(score)}


def searched_text(row: EvaluationRow) -> str:
    parts = [_message_text(message) for message in row.messages]
    result = row.evaluation_result
    reasons = [result.reason, *(metric.reason for metric in result.metrics.values())] if result else []
    others = (_text(row.ground_truth), *reasons, row.get_unscored_cause(), row.input_metadata.row_id)
    text = "\n".join(parts + [str(part) for part in others if part])
    if len(text) > SEARCHED_CHARS:
        text = f"{text[: SEARCHED_CHARS // 2]}\n{text[-SEARCHED_CHARS // 2 :]}"
    if not text.isascii():
        text = "\n".join([text, *(spelt for line in text.split("\n") if (spelt := spelt_out(line)) != line)])
    return bindable(text.replace("\0", " "))


def spelt_out(text: str) -> str:
    """With each character of an unspaced script as a word, so that any stretch of them can be found as a phrase."""
    return text if text.isascii() else " ".join(re.split(_UNSPACED, text))


def _message_text(message: Message) -> str:
    if not (message.tool_calls or message.reasoning_content):
        return message.text
    calls = [f"{call.function.name} {call.function.arguments}" for call in message.tool_calls or []]
    return "\n".join([message.reasoning_content or "", message.text, *calls])


def _text(value: object) -> str | None:
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False, default=repr, skipkeys=True)
    return None if value is None else str(value)


def _preview(value: object) -> str | None:
    text = _text(value)
    return text and bindable(text[:PREVIEW_CHARS])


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
