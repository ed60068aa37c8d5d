"""Server-sent events, and putting a streamed chat completion back together."""

from collections import defaultdict
from typing import Any

from eval_protocol.exceptions import UnavailableError
from eval_protocol.policies._chat import reading_reply, split_content
from eval_protocol.policies._deltas import as_parts, join_blocks, join_field, join_text
from eval_protocol.policies._native import NOT_NATIVE, REASONING_FIELDS

_TEXT_FIELDS = (*REASONING_FIELDS, "refusal")


class EventParser:
    """Bytes in, cut anywhere, and the data of each finished event out."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._data: list[bytes] = []
        self._after_return = False

    def feed(self, chunk: bytes) -> list[bytes]:
        if not chunk:
            return []
        # The two bytes of one line ending can arrive apart.
        lines = (chunk.removeprefix(b"\n") if self._after_return else chunk).splitlines(keepends=True)
        self._after_return = chunk.endswith(b"\r")
        events = []
        for piece in lines:
            self._line += piece
            if not piece.endswith((b"\n", b"\r")):
                continue
            line = bytes(self._line).rstrip(b"\r\n").removeprefix(b"\xef\xbb\xbf")
            self._line.clear()
            if line.startswith(b"data:"):
                self._data.append(line[5:])
            elif not line:
                events.append(b"\n".join(self._data).strip())
                self._data.clear()
        return [event for event in events if event]


class StreamedCompletion:
    """Collects chunks into the body that the same request would have had without streaming."""

    def __init__(self, server: str) -> None:
        self._server = server
        self._body: dict[str, Any] = {}
        self._texts: defaultdict[str, list[str]] = defaultdict(list)
        self._content: list[Any] = []
        self._others: defaultdict[str, list[Any]] = defaultdict(list)
        self._calls: list[dict[str, Any]] = []
        self._call_at: dict[object, dict[str, Any]] = {}
        self._logprobs: list[Any] = []
        self._token_ids: list[int] = []
        self._finish_reason: object = None

    def add(self, chunk: dict[str, Any]) -> None:
        with reading_reply(self._server):
            self._body |= {name: chunk[name] for name in ("usage", "prompt_token_ids") if chunk.get(name)}
            for choice in (chunk.get("choices") or [])[:1]:
                self._add_delta(choice.get("delta") or {})
                self._logprobs += (choice.get("logprobs") or {}).get("content") or []
                self._token_ids += choice.get("token_ids") or []
                self._finish_reason = choice.get("finish_reason") or self._finish_reason

    def result(self) -> dict[str, Any]:
        if not self._finish_reason:
            raise UnavailableError(f"{self._server} ended its stream before the reply was finished.")
        with reading_reply(self._server):
            message: dict[str, Any] = {name: join_text(pieces) for name, pieces in self._texts.items()}
            message |= {name: join_field(name, pieces) for name, pieces in self._others.items()}
            if any(isinstance(piece, list) for piece in self._content):
                message["content"] = join_blocks([part for piece in self._content for part in as_parts(piece)])
            else:
                message["content"] = join_text(self._content)
            message["tool_calls"] = [
                call | {"function": {name: join_text(pieces) for name, pieces in call["function"].items()}}
                for call in self._calls
            ]
        choice = {
            "message": message,
            "finish_reason": self._finish_reason,
            "logprobs": {"content": self._logprobs} if self._logprobs else None,
            "token_ids": self._token_ids or None,
        }
        return self._body | {"choices": [choice]}

    def _add_delta(self, delta: dict[str, Any]) -> None:
        if content := delta.get("content"):
            self._content.append(content)
            if isinstance(content, list) and (thought := split_content(content)[0]):
                delta = delta | {"reasoning_content": thought}
        for name, value in delta.items():
            if name in _TEXT_FIELDS and (value or value == ""):
                self._texts[name].append(value)
            elif value is not None and name not in NOT_NATIVE:
                self._others[name].append(value)
        for piece in delta.get("tool_calls") or []:
            self._add_call(piece)

    def _add_call(self, piece: dict[str, Any]) -> None:
        call, function = self._call_at.get(piece.get("index")), piece.get("function") or {}
        # Some servers give every call the same index, or none, so a name under a new id starts a new call too.
        if call is None or (function.get("name") and piece.get("id") and piece["id"] != call.get("id", piece["id"])):
            call = self._call_at[piece.get("index")] = {"function": {"name": [], "arguments": []}}
            self._calls.append(call)
        for name, value in piece.items():
            if value and name not in ("index", "function"):
                call.setdefault(name, value)
        if function.get("name") and call["function"]["name"] != [function["name"]]:
            call["function"]["name"].append(function["name"])
        call["function"]["arguments"].append(function.get("arguments") or "")
