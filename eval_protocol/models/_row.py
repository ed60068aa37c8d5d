"""The one record, from dataset to viewer to trainer."""

import copy
import hashlib
import json
import math
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from eval_protocol.models._base import Model
from eval_protocol.models._calls import ModelCall, follow_pointers, whole_calls
from eval_protocol.models._messages import Message
from eval_protocol.models._metadata import EvalMetadata, ExecutionMetadata, InputMetadata
from eval_protocol.models._results import EvaluateResult, as_verdict
from eval_protocol.models._status import Status, StatusCode, TerminationReason
from eval_protocol.models._tokens import TurnTokens, whole_tokens

Outcome = Literal["running", "scored", "invalid", "error", "aborted"]

_CUT_SHORT = {
    TerminationReason.MAX_STEPS,
    TerminationReason.LENGTH,
    TerminationReason.CONTEXT_LIMIT,
    TerminationReason.TOKEN_LIMIT,
    TerminationReason.TIME_LIMIT,
}
_SORTED_JSON = json.JSONEncoder(sort_keys=True, default=repr)


class EvaluationRow(Model):
    model_config = ConfigDict(extra="allow")

    messages: list[Message] = Field(default_factory=list)
    tools: list[dict[str, Any]] | None = None
    input_metadata: InputMetadata = Field(default_factory=InputMetadata)
    rollout_status: Status = Field(default_factory=Status.rollout_running)
    ground_truth: Any = None
    evaluation_result: EvaluateResult | None = None
    execution_metadata: ExecutionMetadata = Field(default_factory=ExecutionMetadata)
    created_at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    eval_metadata: EvalMetadata | None = None
    pid: int | None = None

    @model_validator(mode="after")
    def _read_calls(self) -> Self:
        if calls := self.execution_metadata.calls:
            try:
                follow_pointers(calls, self)
            except IndexError:  # An adapter has made a new row from part of an exported one.
                self.execution_metadata.calls = None
        return self

    @field_validator("evaluation_result")
    @classmethod
    def _hold_result(cls, result: EvaluateResult | None) -> EvaluateResult | None:
        return None if result is None else as_verdict(result, False)

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        if update and isinstance(result := update.get("evaluation_result"), EvaluateResult):
            as_verdict(result, False)
        return super().model_copy(update=update, deep=deep)

    if not TYPE_CHECKING:  # It would make every name a valid attribute.

        def __setattr__(self, name: str, value: Any) -> None:
            if name == "evaluation_result" and isinstance(value, EvaluateResult):
                as_verdict(value, False)
            super().__setattr__(name, value)

    def last_assistant_message(self) -> Message | None:
        for message in reversed(self.messages):
            if message.role == "assistant":
                return message
        return None

    def get_answer(self) -> str:
        """The text of the last assistant message without its leading reasoning, or "" when there is none."""
        message = self.last_assistant_message()
        return message.answer if message else ""

    def get_question(self) -> str:
        """The text that sets the task. It comes after any few-shot examples, and before an episode's first step."""
        # An outside agent's conversation may word it otherwise, or have compacted it away.
        if isinstance(kept := (self.execution_metadata.extra or {}).get("agent_question"), str):
            return kept
        question, answered = None, True
        for message in self.messages[: self._length_of_prompt()]:
            if message.control_plane_step:
                break
            if message.role == "user" and answered:
                question, answered = message, False
            elif message.role == "assistant":
                answered = True
        question = question or self.get_first_user_message()
        return question.text if question else ""

    def _length_of_prompt(self) -> int | None:
        """How many of the messages the model was first sent. Later ones, such as a simulated user's, set no task."""
        for call in self.execution_metadata.calls or ():
            length = call.reused + len(call.new_messages)
            fits = call.is_played and call.new_messages and length <= len(self.messages)
            # A sub-agent's call may come first.
            if fits and getattr(call.new_messages[-1], "text", None) == self.messages[length - 1].text:
                return length
        return None

    def get_first_user_message(self) -> Message | None:
        return next((message for message in self.messages if message.role == "user"), None)

    def get_system_message(self) -> Message:
        return next((message for message in self.messages if message.role == "system"), Message(role="system"))

    def get_assistant_messages(self) -> list[Message]:
        return [message for message in self.messages if message.role == "assistant"]

    def get_user_messages(self) -> list[Message]:
        return [message for message in self.messages if message.role == "user"]

    def get_conversation_length(self) -> int:
        return len(self.messages)

    def get_input_metadata(self, key: str, default: Any = None) -> Any:
        return dict(self.input_metadata).get(key, default)

    def is_trajectory_evaluation(self) -> bool:
        return bool(self.evaluation_result and self.evaluation_result.step_outputs)

    def get_steps(self) -> int:
        return len(self._steps())

    def get_total_reward(self) -> float:
        return float(sum(step.get("reward") or 0 for step in self._steps()))

    def get_final_state(self) -> Any:
        """A copy of what the processor's `final_state` returned, or None when it has none."""
        return copy.deepcopy((self.execution_metadata.extra or {}).get("final_state"))

    def get_terminated(self) -> bool:
        return any(step.get("terminated") for step in self._steps())

    def get_termination_reason(self) -> str:
        reasons = (step.get("termination_reason") for step in reversed(self._steps()))
        return str(next(filter(None, reasons), "unknown"))

    def _steps(self) -> list[dict[str, Any]]:
        return [message.control_plane_step for message in self.messages if message.control_plane_step]

    def get_outcome(self) -> Outcome:
        """How the row counts. Everything but "scored" stays out of the mean."""
        scoring = self.eval_metadata.status if self.eval_metadata else None
        statuses = [self.rollout_status, scoring] if scoring else [self.rollout_status]
        for status in statuses:
            if status.is_error():
                return "aborted" if status.code in (StatusCode.ABORTED, StatusCode.CANCELLED) else "error"
        result = self.evaluation_result
        if (scoring and scoring.is_running()) or (result is None and statuses[-1].is_running()):
            return "running"
        if result is None or not result.is_score_valid or any(map(Status.is_score_invalid, statuses)):
            return "invalid"
        return "scored" if math.isfinite(result.score) else "error"

    def get_score(self) -> float | None:
        """The score, or None when the row is unscored."""
        return self.evaluation_result.score if self.evaluation_result and self.get_outcome() == "scored" else None

    def get_unscored_cause(self) -> str | None:
        """Why a row that has ended has no score."""
        outcome = self.get_outcome()
        if outcome in ("scored", "running"):
            return None
        for status in (self.rollout_status, self.eval_metadata and self.eval_metadata.status):
            if status and status.is_error():
                return status.message
        if (result := self.evaluation_result) is None:
            return "The row has no evaluation_result"
        if outcome == "error":
            return f"The score is {result.score}"
        return result.error or result.reason or "The score is marked invalid"

    def is_truncated(self) -> bool:
        execution = self.execution_metadata
        return (
            execution.truncated
            or execution.finish_reason == "length"
            or self.rollout_status.get_termination_reason() in _CUT_SHORT
        )

    def get_turn_tokens(self) -> list[TurnTokens]:
        """Each turn's exact ids. Empty when the backend gives none."""
        turns: list[TurnTokens] = []
        for delta in self.execution_metadata.tokens or []:
            turns.append(whole_tokens(delta, turns[-1 if delta.follows is None else delta.follows] if turns else None))
        return turns

    def get_calls(self) -> list[ModelCall]:
        """Every model call that was answered for this row, whoever made it, in the order of the replies."""
        return whole_calls(self.execution_metadata.calls or ())

    def to_dict(self) -> dict[str, Any]:
        return {
            "data_json": self.to_json(),
            "row_id": self.input_metadata.row_id,
            "score": self.get_score(),
            "message_count": len(self.messages),
            "has_tools": bool(self.tools),
            "created_at": self.created_at.isoformat(),
        }

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        return cls.from_json(data["data_json"])

    def __hash__(self) -> int:
        content = json.loads(self.to_json(exclude={"created_at", "execution_metadata", "pid"}))
        for message, written in zip(self.messages, content["messages"], strict=True):
            for name in getattr(message, "model_extra", None) or ():
                written.pop(name, None)
        return int(digest(content)[:15], 16)


def digest(value: Any) -> str:
    """A hash of JSON values that is the same in every process, whatever the order of their keys."""
    return hashlib.sha256(_SORTED_JSON.encode(value).encode()).hexdigest()
