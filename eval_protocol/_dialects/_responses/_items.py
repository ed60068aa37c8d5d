"""Messages as Responses' items, and back."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from eval_protocol._dialects._content import (
    Gathered,
    Part,
    check_message,
    lay_out,
    parts_for,
    refusal,
    renamed,
    write_content,
)
from eval_protocol._dialects._text import arguments_object
from eval_protocol.models import FunctionCall, Message, ToolCall

API = "Responses"
_FILE_FIELDS = ("file_data", "file_id", "file_url", "filename")


def write_items(message: Message, source: str) -> list[Part]:
    check_message(message, API)
    if message.role == "tool":
        output = write_content(message, _write_part)
        return [{"type": "function_call_output", "call_id": message.tool_call_id, "output": output}]
    if message.role != "assistant":
        return [{"role": message.role, "content": write_content(message, _write_part)}]
    if isinstance(message.content, list):
        write_content(message, _only_text)
    items = []
    for kept, filling in lay_out(message, parts_for(message, source)):
        if isinstance(filling, ToolCall):
            arguments = filling.function.arguments
            valid = arguments if arguments_object(arguments) is not None else "{}"
            items.append(call_item(kept, filling) | {"arguments": valid})
        elif filling is None:
            items.append(kept)
        else:
            items.append(text_item(kept, filling) if "id" in kept else kept | {"role": "assistant", "content": filling})
    # Reasoning that was cut off led to nothing, and OpenAI refuses it without the item that follows.
    while items and items[-1].get("type") == "reasoning":
        items.pop()
    return items or [{"role": "assistant", "content": ""}]


def text_item(kept: Part, text: str) -> Part:
    content = [{"type": "output_text", "text": text, "annotations": kept.get("annotations", [])}]
    item = {"type": "message", "role": "assistant", "status": "completed", "content": content}
    return item | renamed(kept, "id", "phase")


def call_item(kept: Part, call: ToolCall) -> Part:
    function = call.function
    return kept | {"type": "function_call", "call_id": call.id, "name": function.name, "arguments": function.arguments}


def _only_text(part: Part) -> Part:
    if part["type"] not in ("text", "input_text", "output_text"):
        raise refusal(API, f"a part of type {part['type']!r} in an assistant's message")
    return part


def _write_part(part: Part) -> Part:
    mark = renamed(part, "prompt_cache_breakpoint")
    match part["type"]:
        case "text" | "output_text":
            return {"type": "input_text", "text": part["text"], **mark}
        case "image_url":
            image = renamed(part["image_url"], "detail", image_url="url")
            return {"type": "input_image", "detail": "auto", **image, **mark}
        case "file" if isinstance(part.get("file"), dict):
            return {"type": "input_file", **renamed(part["file"], *_FILE_FIELDS), **mark}
        case "input_audio" | "audio_url" | "video_url":
            raise refusal(API, f"a part of type {part['type']!r}")
    return part


def read_part(part: Part) -> Part:
    match part["type"]:
        case "input_text" | "output_text" | "text":
            return {"type": "text", "text": part["text"]}
        case "input_image" if part.get("image_url"):
            detail = {} if part.get("detail") == "auto" else renamed(part, "detail")
            return {"type": "image_url", "image_url": {"url": part["image_url"], **detail}}
        case "input_file":
            return {"type": "file", "file": renamed(part, *_FILE_FIELDS)}
    return part


def read_items(items: Sequence[Mapping[str, Any]], source: str) -> Message:
    """The assistant's message that one reply's items make."""
    read = Gathered()
    logprobs: list[Any] = []
    for item in items:
        kind = item.get("type") or "message"
        if kind == "message":
            parts = [{"text": item["content"]}] if isinstance(item["content"], str) else item["content"]
            read.texts.append("".join(part.get("text") or part.get("refusal") or "" for part in parts))
            logprobs += [entry for part in parts for entry in part.get("logprobs") or ()]
            read.kept.append({"type": "message", "text": len(read.texts[-1]), **renamed(item, "id", "phase")})
            if cited := [note for part in parts for note in part.get("annotations") or ()]:
                read.kept[-1]["annotations"] = cited
            read.plain = read.plain and not (item.get("phase") or cited or read.calls or len(read.texts) > 1)
        elif kind in ("function_call", "custom_tool_call"):
            read.calls.append(_read_call(item))
            # A custom call's id has a prefix that OpenAI refuses on a function call.
            read.kept.append({"call": read.calls[-1].id, **(renamed(item, "id") if kind == "function_call" else {})})
        else:
            if kind == "reasoning":
                read.thoughts += [part["text"] for part in item.get("content") or item.get("summary") or ()]
            read.kept.append({name: value for name, value in item.items() if value is not None})
            read.plain = False
    message = read.message(source)
    if logprobs:
        message.logprobs = {"content": logprobs}
    return message


def _read_call(item: Mapping[str, Any]) -> ToolCall:
    if item["type"] == "custom_tool_call":
        arguments = json.dumps({"input": item["input"]}, ensure_ascii=False)
    else:
        arguments = item.get("arguments") or "{}"
    name = flat_name(item.get("namespace"), item["name"])
    return ToolCall(id=item.get("call_id") or "", function=FunctionCall(name=name, arguments=arguments))


def flat_name(namespace: str | None, name: str) -> str:
    return f"{namespace.rstrip('_')}__{name}" if namespace else name
