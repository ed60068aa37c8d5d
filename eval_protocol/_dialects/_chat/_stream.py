"""Putting a streamed chat completion back together."""

from collections import defaultdict
from typing import Any

from eval_protocol._dialects._chat._client import split_content
from eval_protocol._dialects._chat._deltas import as_parts, join_blocks, join_field
from eval_protocol._dialects._chat._native import NOT_NATIVE, REASONING_FIELDS
from eval_protocol._dialects._reading import cut_short, reading_reply
from eval_protocol._dialects._text import join_text

_TEXT_FIELDS = (*REASONING_FIELDS, "refusal")


class StreamedCompletion:
    """Collects chunks into the body that the same request would have had without streaming."""

    def __init__(self, server: str = "The server") -> None:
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
            self._body |= {
                name: chunk[name] for name in ("usage", "service_tier", "prompt_token_ids", "error") if chunk.get(name)
            }
            for choice in (chunk.get("choices") or [])[:1]:
                self._add_delta(choice.get("delta") or {})
                self._logprobs += (choice.get("logprobs") or {}).get("content") or []
                self._token_ids += choice.get("token_ids") or []
                self._finish_reason = choice.get("finish_reason") or self._finish_reason

    def result(self) -> dict[str, Any]:
        if "error" in self._body:
            return self._body
        if not self._finish_reason:
            raise cut_short(self._server)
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
