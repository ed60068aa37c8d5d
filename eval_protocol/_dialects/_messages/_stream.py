"""Putting a streamed message back together."""

from collections import defaultdict
from typing import Any

from eval_protocol._dialects._reading import cut_short, given, reading_reply
from eval_protocol._dialects._text import arguments_object, join_text


class StreamedMessage:
    def __init__(self, server: str = "The server") -> None:
        self._server = server
        self._body: dict[str, Any] = {}
        self._blocks: dict[int, dict[str, Any]] = {}
        self._pieces: dict[int, defaultdict[str, list[Any]]] = {}

    def add(self, event: dict[str, Any]) -> None:
        with reading_reply(self._server, "a message"):
            match event.get("type"):
                case "content_block_delta":
                    for name, piece in given(event["delta"]).items():
                        self._pieces[event["index"]][name].append(piece)
                case "content_block_start":
                    self._blocks[event["index"]] = dict(event["content_block"])
                    self._pieces[event["index"]] = defaultdict(list)
                case "message_start":
                    self._body = dict(event["message"])
                case "message_delta":
                    # The counts are totals so far, and one that is left out has not changed.
                    usage = (self._body.get("usage") or {}) | given(event.get("usage") or {})
                    self._body |= given(event["delta"]) | {"usage": usage}
                case "error":
                    self._body["error"] = event["error"]

    def result(self) -> dict[str, Any]:
        if "error" in self._body:
            return self._body
        if not self._body.get("stop_reason"):
            raise cut_short(self._server)
        with reading_reply(self._server, "a message"):
            return self._body | {"content": [_joined(self._blocks[i], self._pieces[i]) for i in sorted(self._blocks)]}


def _joined(block: dict[str, Any], pieces: dict[str, list[Any]]) -> dict[str, Any]:
    block = block | {
        name: join_text([block.get(name) or "", *pieces[name]]) for name in ("text", "thinking") if name in pieces
    }
    if "signature" in pieces:
        block["signature"] = pieces["signature"][-1]
    if "citation" in pieces:
        block["citations"] = [*(block.get("citations") or ()), *pieces["citation"]]
    if written := join_text(pieces.get("partial_json", [])):
        parsed = arguments_object(written)
        block["input"] = written if parsed is None else parsed
    return block
