"""Replies as the providers write them, by hand and not by our own writers. test_official.py checks their types."""

import json

REASONING = {
    "type": "reasoning",
    "id": "rs_1",
    "summary": [{"type": "summary_text", "text": "Ask for bolts."}],
    "encrypted_content": "c2VjcmV0",
}
THINKING = {"type": "thinking", "thinking": "Ask for bolts.", "signature": "c2lnbmVk"}
REDACTED = {"type": "redacted_thinking", "data": "aGlkZGVu"}


def output_text(text, **more):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": content, **more}


def function_call(number=1, name="stock", arguments='{"item": "bolt"}'):
    ids = {"id": f"fc_{number}", "call_id": f"call_{number}"}
    return {"type": "function_call", **ids, "name": name, "arguments": arguments}


def response(*output, **more):
    usage = {
        "input_tokens": 100,
        "input_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 30},
        "output_tokens": 9,
        "output_tokens_details": {"reasoning_tokens": 5},
        "total_tokens": 109,
    }
    body = {"id": "resp_1", "object": "response", "created_at": 1, "model": "m", "status": "completed", "usage": usage}
    return body | {"parallel_tool_calls": True, "tool_choice": "auto", "tools": [], "output": list(output), **more}


def text_block(text):
    return {"type": "text", "text": text}


def tool_use(number=1, name="stock"):
    return {"type": "tool_use", "id": f"toolu_{number}", "name": name, "input": {"item": "bolt"}}


def message(*content, **more):
    usage = {
        "input_tokens": 10,
        "cache_read_input_tokens": 60,
        "cache_creation_input_tokens": 30,
        "cache_creation": {"ephemeral_1h_input_tokens": 20, "ephemeral_5m_input_tokens": 10},
        "output_tokens": 9,
        "output_tokens_details": {"thinking_tokens": 5},
    }
    reason = "tool_use" if any(block["type"] == "tool_use" for block in content) else "end_turn"
    body = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "stop_reason": reason, "usage": usage}
    return body | {"content": list(content), **more}


def named_events(events):
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events).encode()


def response_events(body):
    events = [{"type": "response.created", "response": body | {"status": "in_progress", "output": [], "usage": None}}]
    for index, item in enumerate(body["output"]):
        at = {"output_index": index, "item_id": item["id"], "content_index": 0}
        emptied = {"message": {"content": []}, "function_call": {"arguments": ""}}.get(item["type"], {})
        events.append({"type": "response.output_item.added", "output_index": index, "item": item | emptied})
        for part in item["content"] if item["type"] == "message" else ():
            events.append({"type": "response.content_part.added", **at, "part": part | {"text": ""}})
            text = part.get("text", "")
            events += [{"type": "response.output_text.delta", **at, "delta": char, "logprobs": []} for char in text]
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    events.append({"type": f"response.{body['status']}", "response": body})
    return [event | {"sequence_number": number} for number, event in enumerate(events)]


def message_events(body):
    """Character by character, with a ping, and with the input's counts only at the start."""
    usage = {name: count for name, count in body["usage"].items() if not name.startswith("output")}
    begun = body | {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
    events = [{"type": "message_start", "message": begun}, {"type": "ping"}]
    for index, block in enumerate(body["content"]):
        start, deltas = block, []
        if block["type"] == "tool_use":
            start = block | {"input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": char} for char in ["", *json.dumps(block["input"])]]
        elif (name := block["type"]) in ("text", "thinking"):
            start, deltas = block | {name: ""}, [{"type": f"{name}_delta", name: char} for char in block[name]]
        if "signature" in block:
            start = start | {"signature": ""}
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    counts = {name: count for name, count in body["usage"].items() if name.startswith("output")}
    ending = {"type": "message_delta", "delta": {"stop_reason": body["stop_reason"]}, "usage": counts}
    return [*events, ending, {"type": "message_stop"}]


EVENTS = {"responses": response_events, "messages": message_events}
WITH_CALLS = {
    "responses": response(
        REASONING, output_text("Let me look.", phase="commentary"), function_call(), function_call(2)
    ),
    "messages": message(THINKING, text_block("Let me "), REDACTED, text_block("look."), tool_use(), tool_use(2)),
}
ANSWERS = {"responses": response(output_text("120 é😀")), "messages": message(text_block("120 é😀"))}
