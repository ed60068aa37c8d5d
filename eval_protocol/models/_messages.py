"""Chat messages, in OpenAI's shape."""

import json
import os
from typing import Any, Literal

from pydantic import ConfigDict, Field, field_validator

from eval_protocol.models._base import KeyedModel, Model


class ChatCompletionContentPartTextParam(KeyedModel):
    model_config = ConfigDict(extra="allow")

    text: str
    type: Literal["text"] = "text"


class ChatCompletionContentPartImageParam(KeyedModel):
    model_config = ConfigDict(extra="allow")

    image_url: dict[str, Any]
    type: Literal["image_url"] = "image_url"


ContentPart = ChatCompletionContentPartTextParam | ChatCompletionContentPartImageParam


def split_reasoning(text: str, *, already_open: bool = False) -> tuple[str | None, str]:
    """The reasoning and the answer of a reply that starts in a think block. One cut off inside it has no answer."""
    if not (already_open or text.lstrip().startswith("<think>")):
        return None, text
    reasoning, _, answer = text.lstrip().removeprefix("<think>").partition("</think>")
    return reasoning.strip() or None, answer.lstrip()


def _new_call_id() -> str:
    return f"call_{os.urandom(8).hex()}"


class FunctionCall(Model):
    """`arguments` is the model's own text, which need not be valid JSON."""

    model_config = ConfigDict(from_attributes=True)

    name: str
    arguments: str = "{}"

    @field_validator("arguments", mode="before")
    @classmethod
    def _arguments_as_text(cls, value: Any) -> Any:
        return json.dumps(value, ensure_ascii=False) if isinstance(value, dict) else value


class ToolCall(Model):
    # Some providers attach a signature to a call, and want it back.
    model_config = ConfigDict(from_attributes=True, extra="allow")

    id: str = Field(default_factory=_new_call_id)
    type: Literal["function"] = "function"
    function: FunctionCall

    @field_validator("id", mode="before")
    @classmethod
    def _invent_missing_id(cls, value: Any) -> Any:
        return value or _new_call_id()


class Message(Model):
    role: str
    content: str | list[ContentPart] | None = ""
    reasoning_content: str | None = None
    name: str | None = None
    tool_call_id: str | None = None
    tool_calls: list[ToolCall] | None = None
    function_call: FunctionCall | None = None
    control_plane_step: dict[str, Any] | None = None
    weight: int | None = None
    logprobs: Any = None

    @property
    def text(self) -> str:
        """The content as one string, without its images."""
        if self.content is None or isinstance(self.content, str):
            return self.content or ""
        return "".join(part["text"] for part in self.content if part["type"] == "text")

    @property
    def answer(self) -> str:
        """`text` without a leading <think> block. Content keeps the block, since scorers check a reply's format."""
        return split_reasoning(self.text)[1]

    def dump_mdoel_for_chat_completion_request(self) -> dict[str, Any]:
        """The fields that a chat API accepts. Existing eval files call it by this spelling."""
        return self.model_dump(exclude_none=True, exclude=_NOT_SENT, warnings=False)


_NOT_SENT = {"reasoning_content", "control_plane_step", "weight", "logprobs"}
