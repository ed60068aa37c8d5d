"""OpenTelemetry's GenAI spans, as OTLP JSON or as the Python SDK prints them. A trace is an episode."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from eval_protocol.data_loader import Record
from eval_protocol.exceptions import DatasetError
from eval_protocol.models import Message, Usage
from eval_protocol.policies import Turn
from eval_protocol.traces._exchange import Episode, Exchange, reading

_MODEL_CALLS = ("chat", "text_completion", "generate_content")
_ERROR_CODES = (2, "STATUS_CODE_ERROR", "ERROR")
_PARAMETERS = ("model", "temperature", "top_p", "top_k", "max_tokens", "seed")
_FINISH_REASONS = {"tool_call": "tool_calls", "tool_use": "tool_calls", "end_turn": "stop", "max_tokens": "length"}
_NO_ANSWER = ("error", "content_filter")


@dataclass(frozen=True)
class _Span:
    trace: str
    id: str
    parent: str | None
    start: float
    end: float
    attributes: Mapping[str, Any]
    error: str | None


def holds_spans(record: Record) -> bool:
    return "resourceSpans" in record or (isinstance(record.get("context"), dict) and "attributes" in record)


class Spans:
    """A trace's spans may come in any order, and in several files."""

    def __init__(self) -> None:
        self._traces: dict[str, dict[str, tuple[_Span, Exchange]]] = {}

    def add(self, place: str, record: Record) -> None:
        with reading(place):
            for span in _otlp_spans(record) if "resourceSpans" in record else [_printed_span(record)]:
                if span.attributes.get("gen_ai.operation.name") in _MODEL_CALLS:
                    self._traces.setdefault(span.trace, {})[span.id] = span, _exchange(span)

    def episodes(self) -> Iterator[Episode]:
        for trace, calls in self._traces.items():
            # Where a framework and the SDK under it are both instrumented, one call has a span from each.
            outermost = [(span, exchange) for span, exchange in calls.values() if span.parent not in calls]
            yield Episode(trace, [exchange for _, exchange in sorted(outermost, key=lambda call: call[0].end)])


def _otlp_spans(record: Record) -> Iterator[_Span]:
    scopes = (scope for resource in record["resourceSpans"] for scope in resource.get("scopeSpans", ()))
    for span in (span for scope in scopes for span in scope.get("spans", ())):
        status = span.get("status") or {}
        yield _Span(
            span["traceId"],
            span["spanId"],
            span.get("parentSpanId"),
            int(span["startTimeUnixNano"]) / 1e9,
            int(span["endTimeUnixNano"]) / 1e9,
            _pairs(span.get("attributes", ())),
            (status.get("message") or "no cause was recorded") if status.get("code") in _ERROR_CODES else None,
        )


def _pairs(entries: Any) -> dict[str, Any]:
    return {entry["key"]: _value(entry.get("value") or {}) for entry in entries}


def _value(typed: Mapping[str, Any]) -> Any:
    kind, value = next(iter(typed.items()), (None, None))
    if kind == "arrayValue":
        return [_value(item) for item in typed[kind].get("values", ())]
    if kind == "kvlistValue":
        return _pairs(typed[kind].get("values", ()))
    return int(typed[kind]) if kind == "intValue" else value


def _printed_span(span: Record) -> _Span:
    status = span.get("status") or {}
    failed = status.get("status_code") in _ERROR_CODES
    return _Span(
        span["context"]["trace_id"].removeprefix("0x"),
        span["context"]["span_id"],
        span.get("parent_id"),
        datetime.fromisoformat(span["start_time"]).timestamp(),
        datetime.fromisoformat(span["end_time"]).timestamp(),
        span["attributes"] or {},
        (status.get("description") or "no cause was recorded") if failed else None,
    )


def _exchange(span: _Span) -> Exchange:
    attributes = span.attributes
    sent, replies = _listed(span, "gen_ai.input.messages"), _listed(span, "gen_ai.output.messages")
    if not span.error and not (sent and replies):
        raise DatasetError(
            f"span {span.id} has no gen_ai.input.messages and gen_ai.output.messages. Record with "
            "OTEL_SEMCONV_STABILITY_OPT_IN=gen_ai_latest_experimental and "
            "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=span_only."
        )
    if instructions := _listed(span, "gen_ai.system_instructions"):
        sent = [{"role": "system", "parts": instructions}, *sent]
    return Exchange(
        messages=[message for entry in sent for message in _messages(entry)],
        tools=[_tool(tool) for tool in _listed(span, "gen_ai.tool.definitions")] or None,
        params={name: value for name in _PARAMETERS if (value := attributes.get(f"gen_ai.request.{name}")) is not None},
        outcome=span.error or _turn(replies[0], attributes),
        started_at=span.start,
        duration_seconds=span.end - span.start,
    )


def _listed(span: _Span, name: str) -> list[Any]:
    value = span.attributes.get(name) or []
    try:
        return list(json.loads(value) if isinstance(value, str) else value)
    except json.JSONDecodeError:
        raise DatasetError(
            f"{name} of span {span.id} is not JSON. It may have been cut by OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT."
        ) from None


def _tool(tool: dict[str, Any]) -> dict[str, Any]:
    if "function" in tool or tool.get("type", "function") != "function":
        return tool
    return {"type": "function", "function": {name: value for name, value in tool.items() if name != "type"}}


def _turn(reply: Mapping[str, Any], attributes: Mapping[str, Any]) -> Turn | str:
    reason = reply.get("finish_reason") or next(iter(attributes.get("gen_ai.response.finish_reasons") or ()), None)
    if reason in _NO_ANSWER:
        return f"its finish reason is {reason}"
    read, written = attributes.get("gen_ai.usage.input_tokens"), attributes.get("gen_ai.usage.output_tokens")
    usage = None
    if read is not None and written is not None:
        usage = Usage(prompt_tokens=read, completion_tokens=written, total_tokens=read + written)
    return Turn(
        message=_messages(reply)[-1],
        finish_reason=_FINISH_REASONS.get(reason or "", reason),
        usage=usage,
    )


def _messages(entry: Mapping[str, Any]) -> list[Message]:
    """Tool results are parts of a message there, and messages of their own here."""
    results, content, calls, reasoning = [], [], [], []
    for part in entry["parts"]:
        match part["type"]:
            case "tool_call_response":
                result = _text(part.get("response", part.get("result")))
                results.append(Message(role="tool", tool_call_id=part.get("id"), content=result))
            case "tool_call":
                function = {"name": part["name"], "arguments": _text(part.get("arguments")) or "{}"}
                calls.append({"id": part.get("id"), "function": function})
            case "reasoning" | "thinking":
                reasoning.append(part.get("content") or "")
            case _:
                content.append(_content_part(part))
    if results and not (content or calls):
        return results
    only_text = all(part["type"] == "text" for part in content)
    fields = {
        "role": entry["role"],
        "content": "\n\n".join(part["text"] for part in content) if only_text else content,
        "tool_calls": calls or None,
        "reasoning_content": "\n\n".join(reasoning) or None,
    }
    return [*results, Message.model_validate(fields)]


def _content_part(part: dict[str, Any]) -> dict[str, Any]:
    if part["type"] == "text":
        return {"type": "text", "text": part["content"]}
    if part.get("modality") == "image" and part["type"] in ("uri", "blob"):
        url = part["uri"] if part["type"] == "uri" else f"data:{part['mime_type']};base64,{part['content']}"
        return {"type": "image_url", "image_url": {"url": url}}
    return part


def _text(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)
