"""Chat messages, in OpenAI's shape."""

import json
import os
from typing import Any, Literal, NotRequired, TypedDict, cast

from pydantic import ConfigDict, Field, field_validator

from eval_protocol.models._base import KeyedModel, Model
from eval_protocol.models._reasoning import split_reasoning


class ChatCompletionContentPartTextParam(KeyedModel):
    model_config = ConfigDict(extra="allow")

    text: str
    type: Literal["text"] = "text"


class ChatCompletionContentPartImageParam(KeyedModel):
    model_config = ConfigDict(extra="allow")

    image_url: dict[str, Any]
    type: Literal["image_url"] = "image_url"


class OtherPart(KeyedModel):
    """Thinking, a file, audio, or a part that we do not know, exactly as it was given."""

    model_config = ConfigDict(extra="allow")

    type: str

    @field_validator("type")
    @classmethod
    def _not_a_broken_part(cls, value: str) -> str:
        if value in ("text", "image_url"):
            raise ValueError(f"a part of type {value!r} needs a valid {value!r} field")
        return value


ContentPart = ChatCompletionContentPartTextParam | ChatCompletionContentPartImageParam | OtherPart

_TEXT_TYPES = ("text", "input_text", "output_text")
_THINKING_TYPES = ("thinking", "redacted_thinking", "reasoning")
_PART_NAMES = {
    "image_url": "image",
    "input_image": "image",
    "input_audio": "audio",
    "audio_url": "audio",
    "input_file": "file",
    "document": "file",
    "video_url": "video",
    "redacted_thinking": "redacted thinking",
}


def is_text(part: ContentPart) -> bool:
    return part["type"] in _TEXT_TYPES and isinstance(part.get("text"), str)


def is_thinking(part: ContentPart) -> bool:
    return part["type"] in _THINKING_TYPES


def part_name(part: ContentPart) -> str:
    """What a part is, in a word or two, such as "image" or "audio". One that we do not know goes by its type."""
    return str(_PART_NAMES.get(part["type"], part["type"]))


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
    # Unknown fields are kept, and never sent. What a provider wants back is among them: see `Native`.
    model_config = ConfigDict(extra="allow")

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
        """The content as one string, without its thinking, images or other parts."""
        if self.content is None or isinstance(self.content, str):
            return self.content or ""
        return "".join(part["text"] for part in self.content if is_text(part))

    @property
    def answer(self) -> str:
        """`text` without its leading reasoning. Content keeps that, since scorers check a reply's format."""
        return split_reasoning(self.text)[1]

    def dump_mdoel_for_chat_completion_request(self) -> dict[str, Any]:
        """The fields that a chat API accepts. Existing eval files call it by this spelling."""
        left_out = _NOT_SENT.union(self.__pydantic_extra__) if self.__pydantic_extra__ else _NOT_SENT
        sent = self.model_dump(exclude_none=True, exclude=left_out, warnings=False)
        if isinstance(parts := sent.get("content"), list) and parts:
            # Only its author can read thinking or check its signature, and a part does not say who that was.
            sent["content"] = [part for part in parts if part.get("type") not in _THINKING_TYPES] or ""
        return sent


_NOT_SENT = {"reasoning_content", "control_plane_step", "weight", "logprobs"}
_NATIVE = "ep_native"


class Native(TypedDict):
    """What a reply had beyond the portable message. It goes back to its source alone, with its calls' extra fields.

    It repeats neither the text nor the calls, so an edit to the message is an edit to what is sent.
    """

    source: str
    """The wire format and the provider."""
    fields: NotRequired[dict[str, Any]]
    """The reply's other fields, such as `reasoning_details` or `audio`."""
    parts: NotRequired[list[dict[str, Any]]]
    """The reply's items, in its order and format. A number as `text` stands for that much of the message's text."""
    reasoning_as: NotRequired[list[str]]
    """The fields in which `reasoning_content` goes back."""


def native_of(message: Message) -> Native | None:
    native = message.__pydantic_extra__ and message.__pydantic_extra__.get(_NATIVE)
    return cast(Native, native) if isinstance(native, dict) and "source" in native else None


def keep_native(message: Message, native: Native) -> None:
    # As a declared field, it would be written for every message, and could clash with a dataset's own.
    setattr(message, _NATIVE, native)
