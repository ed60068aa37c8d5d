"""The ids of an episode, which only ever grow: what was sampled is kept, and only new messages are encoded."""

import json
import warnings
from collections.abc import Collection, Mapping, Sequence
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

    def after_reply(self, messages: Sequence[Message], reply: int, tools: Tools | None, *, ended: bool) -> list[int]:
        """The ids from the end of `messages[reply]` up to where the model speaks again.

        The reply is rendered as a mark, and what follows the mark is the template's own text, however it treats
        earlier turns. A reply that has not `ended` in an end token gets the template's.
        """
        marked = [*messages[:reply], _marked(messages[reply]), *messages[reply + 1 :]]
        _, found, tail = self.template.render(marked, tools).partition(_MARK)
        ids = self.encode(tail)
        end = next((index for index, token in enumerate(ids) if token in self.end_ids), None)
        has_calls = bool(messages[reply].tool_calls)
        if not found or (has_calls and end is None):
            raise ConfigurationError(
                f"In the chat template of {self.tokenizer.name_or_path}, the end of a reply cannot be found, so turns "
                "cannot be appended. The template must show past replies, and end them with the model's eos_token."
            )
        # Before the end token comes the rest of the marked call, which the model has already written in its own way.
        if end is not None and (has_calls or not self.tokenizer.decode(ids[:end]).strip()):
            return ids[end + ended :]
        return ids

    def notice_rewriting(self, messages: Sequence[Message], reply: int, tools: Tools | None) -> None:
        """Tell the user, once, when an evaluation would show the model another history than training does."""
        if self.rewrites_history:
            return
        before, now = self.template.render(messages[:reply], tools), self.template.render(messages, tools)
        reasoning = (messages[reply].reasoning_content or split_reasoning(messages[reply].text)[0] or "").strip()
        if not (now.startswith(before) and reasoning in now[len(before) :]):
            self.rewrites_history = True
            warnings.warn(
                f"The chat template of {self.tokenizer.name_or_path} rewrites earlier turns, for example by dropping "
                "their thinking. Training keeps what was sampled and appends to it, so from the second turn on its "
                "prompts differ from an evaluation's.",
                stacklevel=1,
            )


def _marked(reply: Message) -> Message:
    if not reply.tool_calls:
        return Message(role="assistant", content=_MARK)
    # Templates may need the calls to render their results, and may leave out the text beside them.
    calls = [call.model_copy(deep=True) for call in reply.tool_calls]
    calls[-1].function.arguments = json.dumps({"mark": _MARK})
    return Message(role="assistant", tool_calls=calls)
