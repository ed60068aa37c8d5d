"""A row as it was before its rollout, so that an export can be played again from the start."""

from typing import Any

from eval_protocol.models._base import Model
from eval_protocol.models._calls import as_sent, is_equal, is_sent_as
from eval_protocol.models._copying import own_copy
from eval_protocol.models._messages import Message
from eval_protocol.models._metadata import ExecutionMetadata
from eval_protocol.models._row import EvaluationRow
from eval_protocol.models._status import Status

# A processor may put a system message, or a few others, among those that it was given.
_LOOKED_AHEAD = 4


def _holders(row: EvaluationRow) -> dict[str, Model]:
    return {"tools": row, "ground_truth": row, "dataset_info": row.input_metadata, "session_data": row.input_metadata}


class Inputs:
    """Make it before the rollout, and `note_on` the row after. Only what the rollout changed is stored again."""

    def __init__(self, row: EvaluationRow) -> None:
        self._messages = list(map(as_sent, row.messages))
        self._values = {name: own_copy(getattr(holder, name)) for name, holder in _holders(row).items()}

    def note_on(self, row: EvaluationRow) -> None:
        holders, start = _holders(row), 0
        noted = {name: was for name, was in self._values.items() if not is_equal(was, getattr(holders[name], name))}
        messages: list[Any] = []
        for given in self._messages:
            for place, message in enumerate(row.messages[start : start + _LOOKED_AHEAD], start):
                if is_sent_as(message, given):
                    messages.append(place)
                    start = place + 1
                    break
            else:
                messages.append(given.model_dump(exclude_none=True, warnings=False))
        row.execution_metadata.before_rollout = {**noted, "messages": messages, "of": len(row.messages)}


def without_rollout(row: EvaluationRow) -> EvaluationRow:
    """A new row with the inputs of one that an eval has played. Any other row is given back as it is.

    So is one that has since gained or lost messages, which whoever edited it means to go on from.
    """
    noted = row.execution_metadata.before_rollout or _guessed(row)
    if not noted or noted["of"] != len(row.messages):
        return row
    fresh = row.model_copy(
        update={
            "messages": [
                as_sent(row.messages[item]) if isinstance(item, int) else Message.model_validate(item)
                for item in noted["messages"]
            ],
            "input_metadata": row.input_metadata.model_copy(),
            "execution_metadata": ExecutionMetadata(),
            "rollout_status": Status.rollout_running(),
            "evaluation_result": None,
        }
    )
    for name, holder in _holders(fresh).items():
        if name in noted:
            setattr(holder, name, noted[name])
    return fresh


def _guessed(row: EvaluationRow) -> dict[str, Any] | None:
    """For rows stored before inputs were noted: up to the model's first turn, without the run's own system prompt."""
    execution, messages = row.execution_metadata, row.messages
    if row.eval_metadata is None or execution.tool_call_count is None:
        return None
    end = next((place for place, message in enumerate(messages) if message.control_plane_step), len(messages) - 1) + 1
    end -= end > 0 and bool(messages[end - 1].control_plane_step) and messages[end - 1].role != "assistant"
    while end and messages[end - 1].role in ("assistant", "tool"):
        end -= 1
    prompt = row.input_metadata.completion_params.get("system_prompt")
    was_added = bool(prompt and end) and messages[0].role == "system" and messages[0].text.startswith(str(prompt))
    return {"messages": list(range(was_added, end)), "of": len(messages)}
