"""Content as Messages' blocks, and back."""

import base64
import json
from collections.abc import Mapping, Sequence
from typing import Any

from eval_protocol._dialects._content import Gathered, Part, lay_out, refusal, renamed
from eval_protocol._dialects._text import arguments_object
from eval_protocol.models import FunctionCall, Message, ToolCall

API = "Messages"


def write_part(part: Part) -> Part:
    mark = renamed(part, "cache_control")
    match part["type"]:
        case "text" | "input_text" | "output_text":
            return {"type": "text", "text": part["text"], **mark}
        case "image_url":
            return {"type": "image", "source": _write_source(part["image_url"].get("url", "")), **mark}
        case "file" if isinstance(file := part.get("file"), dict):
            return {"type": "document", "source": _file_source(file), **renamed(file, title="filename"), **mark}
        case "input_audio" | "audio_url" | "video_url":
            raise refusal(API, f"a part of type {part['type']!r}")
    return part


def _write_source(url: str) -> Part:
    if not url.startswith("data:"):
        return {"type": "url", "url": url}
    head, _, data = url.partition(",")
    if not head.endswith(";base64"):
        raise refusal(API, "a data: URL that is not in base64", "Encode it.")
    return {"type": "base64", "media_type": head.removeprefix("data:").partition(";")[0], "data": data}


def _file_source(file: Part) -> Part:
    if "file_id" in file:
        return {"type": "file", "file_id": file["file_id"]}
    data = file.get("file_data", "")
    source = _write_source(file.get("file_url") or (data if ":" in data else f"data:application/pdf;base64,{data}"))
    if not source.get("media_type", "").startswith("text/"):
        return source
    try:
        return {"type": "text", "media_type": "text/plain", "data": base64.b64decode(source["data"]).decode()}
    except ValueError:
        raise refusal(API, "a text file that is not UTF-8 in base64", "Encode it.") from None


def read_part(block: Part) -> Part:
    source = block["source"] if block["type"] in ("image", "document") else {}
    match block["type"], source.get("type"):
        case "text", _:
            return {"type": "text", "text": block["text"]}
        case "image", "base64" | "url":
            return {"type": "image_url", "image_url": {"url": source.get("url") or _data_url(source)}}
        case "document", "base64" | "text" | "url" | "file":
            file = renamed(source, "file_id", file_url="url") or {"file_data": _data_url(source)}
            return {"type": "file", "file": file | renamed(block, filename="title")}
    return {name: value for name, value in block.items() if name != "cache_control"}


def _data_url(source: Part) -> str:
    data = base64.b64encode(source["data"].encode()).decode() if source["type"] == "text" else source["data"]
    return f"data:{source['media_type']};base64,{data}"


def write_blocks(message: Message, kept: list[Part]) -> list[Part]:
    """An assistant's message, with what was `kept` of the reply that it came from."""
    blocks = []
    for block, filling in lay_out(message, kept):
        if isinstance(filling, ToolCall):
            arguments = arguments_object(filling.function.arguments) or {}
            blocks.append(
                block | {"type": "tool_use", "id": filling.id, "name": filling.function.name, "input": arguments}
            )
        else:
            blocks.append(block if filling is None else block | {"type": "text", "text": filling})
    return blocks


def read_blocks(blocks: Sequence[Mapping[str, Any]], source: str) -> Message:
    read = Gathered()
    for block in blocks:
        if block["type"] == "text":
            read.texts.append(block["text"])
            read.kept.append({"type": "text", "text": len(block["text"])})
            if block.get("citations"):
                read.kept[-1]["citations"] = block["citations"]
            read.plain = read.plain and not (block.get("citations") or read.calls)
        elif block["type"] == "tool_use":
            # A stream that was cut off leaves the model's text in place of an object.
            sent = block.get("input") or {}
            arguments = sent if isinstance(sent, str) else json.dumps(sent, ensure_ascii=False)
            read.calls.append(ToolCall(id=block["id"], function=FunctionCall(name=block["name"], arguments=arguments)))
            read.kept.append({"call": read.calls[-1].id, **renamed(block, "caller", "toolset_name")})
        else:
            if block["type"] == "thinking" and block["thinking"]:
                read.thoughts.append(block["thinking"])
            read.kept.append(
                {name: value for name, value in block.items() if value is not None and name != "cache_control"}
            )
            read.plain = False
    return read.message(source)
