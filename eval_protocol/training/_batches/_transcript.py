"""Appending to a conversation under any chat template, and telling when the template would not have."""

import json
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import Message, split_reasoning
from eval_protocol.policies import ChatTemplate, Tools

_MARK = "ep7c1f09d2b4e6reply"


class Chat:
    """A tokenizer with its template, shared by a run's episodes."""

    def __init__(self, tokenizer: Any, processor: Any, end_ids: Collection[int], options: Mapping[str, Any]) -> None:
        self.template = ChatTemplate(tokenizer, options, processor=processor)
        self.tokenizer = tokenizer
        self.processor = processor
        self.end_ids = end_ids
        self.rewrites_history = False

    def encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False))

    def text_after_reply(self, messages: Sequence[Message], reply: int, tools: Tools | None) -> str:
        """From inside `messages[reply]` up to where the model speaks again.

        The reply is rendered as a mark, and what follows the mark is the template's own text, however it treats
        earlier turns.
        """
        marked = [*messages[:reply], _marked(messages[reply]), *messages[reply + 1 :]]
        _, found, tail = self.template.render(marked, tools).partition(_MARK)
        if not found:
            raise self._no_end()
        return tail

    def already_said(self, ids: Sequence[int], reply: Message, *, ended: bool) -> int:
        """How many of that text's ids the reply stands for. One that has not `ended` gets the template's end token."""
        end = next((index for index, token in enumerate(ids) if token in self.end_ids), None)
        if end is None:
            if reply.tool_calls:
                raise self._no_end()
            return 0
        # Before the end token comes the rest of the marked call, which the model has already written in its own way.
        return end + ended if reply.tool_calls or not self.tokenizer.decode(ids[:end]).strip() else 0

    def _no_end(self) -> ConfigurationError:
        return ConfigurationError(
            f"In the chat template of {self.tokenizer.name_or_path}, the end of a reply cannot be found, so turns "
            "cannot be appended. The template must show past replies, and end them with the model's eos_token."
        )


@dataclass(frozen=True)
class Rendered:
    """Enough of a prompt's text, and of its reply, to recognise them in a later prompt."""

    length: int
    mark: int
    reasoning: str = ""

    @classmethod
    def of(cls, text: str) -> "Rendered":
        return cls(len(text), hash(text))

    def followed_by(self, reply: Message) -> "Rendered":
        return replace(self, reasoning=(reply.reasoning_content or split_reasoning(reply.text)[0] or "").strip())

    def begins(self, text: str) -> bool:
        return hash(text[: self.length]) == self.mark and text.find(self.reasoning, self.length) >= 0


def warn_of_rewriting(chat: Chat, advice: str) -> None:
    if not chat.rewrites_history:
        chat.rewrites_history = True
        warnings.warn(
            f"The chat template of {chat.tokenizer.name_or_path} rewrites earlier turns, for example by dropping their "
            "thinking. This trainer keeps what was sampled and appends to it, so from the second turn on its prompts "
            f"differ from an evaluation's. {advice}",
            stacklevel=1,
        )


def _marked(reply: Message) -> Message:
    if not reply.tool_calls:
        return Message(role="assistant", content=_MARK)
    # Templates may need the calls to render their results, and may leave out the text beside them.
    calls = [call.model_copy(deep=True) for call in reply.tool_calls]
    calls[-1].function.arguments = json.dumps({"mark": _MARK})
    return Message(role="assistant", tool_calls=calls)
