"""Responses, for a server: a client's request on the way in, a turn on the way out."""

import time
from collections.abc import Iterator, Mapping
from typing import Any

from eval_protocol._dialects._content import Part, lay_out, read_content, renamed
from eval_protocol._dialects._dialect import Asked, Event, ToolForm, Turn
from eval_protocol._dialects._reading import given, listed, reading_request
from eval_protocol._dialects._responses._client import NAME
from eval_protocol._dialects._responses._items import API, call_item, flat_name, read_items, read_part, text_item
from eval_protocol._dialects._serving import detail, native_in, new_id, openai_error, take_fields
from eval_protocol._dialects._text import arguments_object
from eval_protocol.models import Message, ToolCall, Usage

_FREEFORM = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}
_RESULTS = ("function_call_output", "custom_tool_call_output")

write_error = openai_error


def read_request(body: Mapping[str, Any], source: str = "") -> Asked:
    with reading_request(API):
        items = [{"role": "user", "content": body["input"]}] if isinstance(body["input"], str) else None
        items = items or listed(body, "input")
        other = given(body)
        del other["input"]
        instructions = other.pop("instructions", "")
        messages = [Message(role="system", content=instructions)] if instructions else []
        messages += _read_input(items, source or NAME)
        tools = [*other.pop("tools", ())]
        tools += [tool for item in items if item.get("type") == "additional_tools" for tool in item["tools"]]
        asked = Asked(
            messages=messages,
            params=_take_params(other),
            model=str(other.pop("model", "")),
            stream=bool(other.pop("stream", False)),
            other=other,
        )
        for tool in tools:
            _add_tool(asked, tool)
        return asked


def _read_input(items: list[Part], source: str) -> Iterator[Message]:
    reply: list[Part] = []
    for item in items:
        kind = item.get("type") or "message"
        is_text = kind == "message" and item["role"] == "assistant"
        in_reply = is_text or kind == "reasoning" or kind.endswith("_call")
        # Text with neither an id nor a phase was written by the client, as a turn of its own.
        starts = is_text and not renamed(item, "id", "phase") and any(i.get("type") != "reasoning" for i in reply)
        if reply and (starts or not in_reply):
            yield read_items(reply, source)
            reply = []
        if in_reply:
            reply.append(item)
        elif kind in _RESULTS:
            content = read_content(item["output"], read_part)
            yield Message.model_validate({"role": "tool", "tool_call_id": item["call_id"], "content": content})
        elif kind == "message":
            role = "system" if item["role"] == "developer" else item["role"]
            yield Message.model_validate({"role": role, "content": read_content(item["content"], read_part)})
        elif kind != "additional_tools":
            raise ValueError(f"an item of type {kind!r} can be read only by the provider that made it")
    if reply:
        yield read_items(reply, source)


def _add_tool(asked: Asked, tool: Part, namespace: str | None = None) -> None:
    if tool["type"] == "namespace":
        for inner in tool["tools"]:
            _add_tool(asked, inner, tool["name"])
        return
    if tool["type"] not in ("function", "custom"):
        asked.hosted_tools.append(tool)
        return
    name, freeform = flat_name(namespace, tool["name"]), tool["type"] == "custom"
    function = {"name": name, **renamed(tool, "description", "parameters")}
    if tool.get("strict"):
        function["strict"] = True
    if freeform:
        function["parameters"] = _FREEFORM
        if grammar := (tool.get("format") or {}).get("definition"):
            function["description"] = f"{tool.get('description', '')}\n\n`input` must follow this grammar:\n{grammar}"
    if freeform or namespace:
        asked.tool_forms[name] = ToolForm(tool["name"], namespace, freeform)
    asked.tools.append({"type": "function", "function": function})


def _take_params(other: dict[str, Any]) -> dict[str, Any]:
    params = take_fields(other, ("temperature", "top_p", "top_logprobs", "parallel_tool_calls"))
    params |= renamed(take_fields(other, ["max_output_tokens"]), max_tokens="max_output_tokens")
    params |= renamed(other.get("reasoning", {}), reasoning_effort="effort")
    text = other.pop("text", {})
    params |= renamed(text, "verbosity")
    if (wanted := text.get("format")) and wanted["type"] != "text":
        schema = renamed(wanted, "name", "description", "schema", "strict")
        params["response_format"] = {"type": wanted["type"], **({"json_schema": schema} if schema else {})}
    if "message.output_text.logprobs" in other.get("include", ()):
        params["logprobs"] = True
    choice = other.get("tool_choice")
    if isinstance(choice, str):
        params["tool_choice"] = other.pop("tool_choice")
    elif choice and choice["type"] in ("function", "custom"):
        params["tool_choice"] = {"type": "function", "function": {"name": other.pop("tool_choice")["name"]}}
    return params


def write_reply(turn: Turn, asked: Asked) -> dict[str, Any]:
    cut_off = turn.finish_reason == "length"
    return {
        "id": new_id("resp_"),
        "object": "response",
        "created_at": int(time.time()),
        "model": asked.model,
        "status": "incomplete" if cut_off else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if cut_off else None,
        "error": None,
        "output": list(_write_output(turn.message, asked)),
        "parallel_tool_calls": asked.params.get("parallel_tool_calls", True),
        "tool_choice": "auto",
        "tools": [],
        "usage": _write_usage(turn.usage) if turn.usage else None,
    }


def _write_output(message: Message, asked: Asked) -> Iterator[Part]:
    native = native_in(message, NAME)
    if message.reasoning_content and not native:
        summary = [{"type": "summary_text", "text": message.reasoning_content}]
        yield {"type": "reasoning", "id": new_id("rs_"), "summary": summary}
    for kept, filling in lay_out(message, native.get("parts", []) if native else []):
        if isinstance(filling, ToolCall):
            yield _write_call(kept, filling, asked.tool_forms.get(filling.function.name))
        elif filling is None:
            yield kept
        else:
            item = text_item({"id": new_id("msg_")} | kept, filling)
            if isinstance(message.logprobs, dict) and filling == message.text:
                item["content"][0]["logprobs"] = message.logprobs.get("content")
            yield item
    if not (message.text or message.tool_calls or native):
        yield text_item({"id": new_id("msg_")}, "")


def _write_call(kept: Part, call: ToolCall, form: ToolForm | None) -> Part:
    item = call_item({"id": new_id("fc_"), "status": "completed"} | kept, call)
    if form:
        item |= given({"name": form.name, "namespace": form.namespace})
    if form and form.freeform:
        arguments = item.pop("arguments")
        text = (arguments_object(arguments) or {}).get("input")
        item |= {
            "type": "custom_tool_call",
            "id": new_id("ctc_"),
            "input": text if isinstance(text, str) else arguments,
        }
    return item


def _write_usage(usage: Usage) -> dict[str, Any]:
    cache = {name: detail(usage, "prompt_tokens_details", name) for name in ("cached_tokens", "cache_write_tokens")}
    return {
        "input_tokens": usage.prompt_tokens,
        "input_tokens_details": cache,
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"reasoning_tokens": detail(usage, "completion_tokens_details", "reasoning_tokens")},
        "total_tokens": usage.total_tokens,
    }


def write_events(turn: Turn, asked: Asked) -> list[Event]:
    body = write_reply(turn, asked)
    begun: Part = body | {"status": "in_progress", "incomplete_details": None, "output": [], "usage": None}
    steps: list[tuple[str, Part]] = [("created", {"response": begun}), ("in_progress", {"response": begun})]
    for index, item in enumerate(body["output"]):
        steps += [(kind, fields | {"output_index": index}) for kind, fields in _item_steps(item)]
    steps.append((body["status"], {"response": body}))
    return [
        (f"response.{kind}", {"type": f"response.{kind}", "sequence_number": number, **fields})
        for number, (kind, fields) in enumerate(steps)
    ]


def _item_steps(item: Part) -> Iterator[tuple[str, Part]]:
    at = {"item_id": item.get("id")}
    empty: dict[str, Part] = {
        "message": {"content": []},
        "function_call": {"arguments": ""},
        "custom_tool_call": {"input": ""},
    }
    begun = item | ({"summary": []} if item["type"] == "reasoning" else empty.get(item["type"], {}))
    yield "output_item.added", {"item": begun | ({"status": "in_progress"} if "status" in item else {})}
    if item["type"] == "message":
        (part,) = item["content"]
        yield from _part_steps("content_part", "output_text", part, at | {"content_index": 0}, logprobs=[])
    elif item["type"] == "reasoning":
        for index, part in enumerate(item.get("summary", ())):
            place = at | {"summary_index": index}
            yield from _part_steps("reasoning_summary_part", "reasoning_summary_text", part, place)
    elif item["type"] in empty:
        (field,) = empty[item["type"]]
        yield f"{item['type']}_{field}.delta", at | {"delta": item[field]}
        yield f"{item['type']}_{field}.done", at | {field: item[field]}
    yield "output_item.done", {"item": item}


def _part_steps(kind: str, text_kind: str, part: Part, at: Part, **more: object) -> Iterator[tuple[str, Part]]:
    yield f"{kind}.added", at | {"part": part | {"text": ""}}
    yield f"{text_kind}.delta", at | {"delta": part["text"], **more}
    yield f"{text_kind}.done", at | {"text": part["text"], **more}
    yield f"{kind}.done", at | {"part": part}


def write_error_event(status: int, message: str, code: str | None = None) -> Event:
    error = write_error(status, message, code)["error"]
    # OpenAI's SDK raises on `error`, and its types describe the fields beside it.
    return "error", error | {"type": "error", "sequence_number": 0, "error": error}
