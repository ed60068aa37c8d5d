"""Scored rows as training data: token samples, and TRL's conversational formats.

A TRL example's completion is one reply of the model, so that no trainer takes a loss on what a tool or a user said.
"""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from typing import Any

from eval_protocol.models import EvaluationRow, Message, ToolCall, is_text, part_name
from eval_protocol.tokens import row_to_samples

Example = dict[str, Any]
Scored = Iterable[tuple[EvaluationRow, float]]

_CUT_SHORT = "rows left out: truncated, so not an example to follow"


@dataclass(frozen=True)
class _Chat:
    rollout_id: str | None
    question: tuple[object, ...]
    """Equal for rollouts of one question."""
    score: float
    truncated: bool
    messages: list[dict[str, Any]]
    replies: list[int]
    """Where the model's own messages are."""
    tools: str


def token_samples(rows: Scored, notes: Counter[str]) -> Iterator[Example]:
    for row, score in rows:
        execution, training = row.execution_metadata, row.execution_metadata.training
        try:
            samples = row_to_samples(row)
        except ValueError as error:
            notes[f"rows left out: {str(error).partition('cannot be trained on: ')[2]}"] += 1
            continue
        for sample in samples:
            yield {
                **asdict(sample),
                "reward": score,
                "advantage": training.advantage if training else None,
                "truncated": row.is_truncated(),
                "group_id": training.group_id if training else row.input_metadata.row_id,
                "rollout_id": execution.rollout_id,
            }


def sft_examples(rows: Scored, notes: Counter[str]) -> Iterator[Example]:
    for chat in _chats(rows, notes):
        if chat.truncated:
            notes[_CUT_SHORT] += 1
        else:
            yield from _examples(chat)


def kto_examples(rows: Scored, min_score: float, notes: Counter[str]) -> Iterator[Example]:
    for chat in _chats(rows, notes):
        desirable = chat.score >= min_score
        if desirable and chat.truncated:
            notes[_CUT_SHORT] += 1
        else:
            yield from (example | {"label": desirable} for example in _examples(chat))


def preference_examples(rows: Scored, min_score: float | None, notes: Counter[str]) -> Iterator[Example]:
    """For each question, its best rollout against its worst, at the first reply in which they differ."""
    best: dict[object, _Chat] = {}
    worst: dict[object, _Chat] = {}
    for chat in _chats(rows, notes):
        worst[chat.question] = min(worst.get(chat.question, chat), chat, key=lambda one: one.score)
        if not chat.truncated and (min_score is None or chat.score >= min_score):
            best[chat.question] = max(best.get(chat.question, chat), chat, key=lambda one: one.score)
    for question, rejected in worst.items():
        if (chosen := best.get(question)) is None:
            notes["questions left out: every rollout is truncated or below the minimum score"] += 1
        elif chosen.score == rejected.score:
            notes["questions left out: no two rollouts with different scores (use num_runs, or give two runs)"] += 1
        elif (fork := _fork(chosen, rejected)) is None:
            notes["questions left out: the scores differ, but not because of a reply"] += 1
        else:
            yield {
                "prompt": chosen.messages[:fork],
                "chosen": [chosen.messages[fork]],
                "rejected": [rejected.messages[fork]],
                "tools": chosen.tools,
                "chosen_rollout_id": chosen.rollout_id,
                "rejected_rollout_id": rejected.rollout_id,
            }


def _examples(chat: _Chat) -> Iterator[Example]:
    for place in chat.replies:
        prompt, reply = chat.messages[:place], chat.messages[place]
        yield {"prompt": prompt, "completion": [reply], "tools": chat.tools, "rollout_id": chat.rollout_id}


def _fork(a: _Chat, b: _Chat) -> int | None:
    pairs = enumerate(zip(a.messages, b.messages, strict=False))
    place = next((place for place, (one, other) in pairs if _without_ids(one) != _without_ids(other)), None)
    return place if place and a.messages[place]["role"] == b.messages[place]["role"] == "assistant" else None


def _without_ids(message: dict[str, Any]) -> dict[str, Any]:
    """Servers make call ids up, so equal calls have different ones."""
    return message | {"tool_call_id": None, "tool_calls": [call["function"] for call in message.get("tool_calls", [])]}


def _chats(rows: Scored, notes: Counter[str]) -> Iterator[_Chat]:
    for row, score in rows:
        try:
            replies, messages = _replies(row.messages), [_chat_message(message) for message in row.messages]
        except ValueError as error:
            notes[f"rows left out: {error}"] += 1
            continue
        # As text, since Arrow would merge the schemas of different tools. TRL parses it.
        tools = json.dumps(row.tools or [])
        first_reply = next(place for place, message in enumerate(row.messages) if message.role == "assistant")
        training = row.execution_metadata.training
        task = training.group_id if training else row.input_metadata.row_id
        question = (task, json.dumps(messages[:first_reply]), tools)
        yield _Chat(row.execution_metadata.rollout_id, question, score, row.is_truncated(), messages, replies, tools)


def _replies(messages: list[Message]) -> list[int]:
    """The last assistant message, and those that an environment acted on. Earlier ones came with the dataset."""
    places = [place for place, message in enumerate(messages) if message.role == "assistant" and place]
    start = next((place for place in places if messages[place].control_plane_step), max(places, default=0))
    if not (replies := [place for place in places if place >= start and messages[place].weight != 0]):
        raise ValueError("no prompt with a reply")
    return replies


def _chat_message(message: Message) -> dict[str, Any]:
    for part in message.content if isinstance(message.content, list) else ():
        if not is_text(part):
            kind = "images" if part_name(part) == "image" else f"{part_name(part)} parts"
            raise ValueError(f"they have {kind}, and these formats hold only text")
    fields = message.model_dump(include={"reasoning_content", "name", "tool_call_id"}, exclude_none=True)
    calls = {"tool_calls": [_call(call) for call in message.tool_calls]} if message.tool_calls else {}
    return {"role": message.role, "content": message.text, **fields, **calls}


def _call(call: ToolCall) -> dict[str, Any]:
    # Chat templates want the arguments as an object, and would quote them once more if they were text.
    try:
        arguments = json.loads(call.function.arguments or "{}", parse_constant=int)
    except (ValueError, RecursionError):
        arguments = None
    if not isinstance(arguments, dict):
        raise ValueError("a tool call's arguments are not a JSON object, so no chat template can render it")
    return {"id": call.id, "type": "function", "function": {"name": call.function.name, "arguments": arguments}}
