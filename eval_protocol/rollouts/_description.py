"""What a processor says about itself, so that no caller has to guess from its class or its attributes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from eval_protocol.models import EvaluationRow


def prompt_of(row: EvaluationRow) -> list[object]:
    messages = list(row.messages)
    while messages and messages[-1].role == "assistant":
        messages.pop()
    return [message.model_dump(include={"role", "content"}) for message in messages]


def any_content(row: EvaluationRow) -> object:
    """The user's own code makes the task, from any part of the row."""
    content = [prompt_of(row), row.input_metadata.dataset_info, row.ground_truth]
    return content if any(content) else row.input_metadata.row_id


@dataclass(frozen=True, kw_only=True)
class ProcessorDescription:
    """The defaults are safe for a processor of which nothing is known."""

    settings: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """What shapes its results, by name: values, functions or classes. A run is resumed only while they are the same."""
    task: Callable[[EvaluationRow], object] = any_content
    """JSON that is equal for rows that set the model the same task."""
    runs_user_coroutines: bool = True
    """Those may share a client or a lock with an async scorer, so both then run on one event loop."""
    plays: bool = True
    """False when a row's own messages are its rollout."""
    uses_policy_factory: bool | None = None
    """Whether the replies come from `config.policy_factory`. None when only playing a row can tell."""
    single_turn: bool = False
    """It sends the row's messages once, so a trainer's own reply can stand for its episode."""
    drops_answers: bool = False
    """It removes assistant messages from the end of a row before it asks."""
