"""Logs of requests and replies in any dialect, and batch files, which keep the two apart under a `custom_id`."""

import hashlib
import json
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from eval_protocol._dialects import CHAT, MESSAGES, RESPONSES, Dialect
from eval_protocol._text import one_line
from eval_protocol.data_loader import Record
from eval_protocol.exceptions import DatasetError, EvalProtocolError
from eval_protocol.models import Message
from eval_protocol.policies import Turn
from eval_protocol.traces._exchange import Episode, Exchange, reading

_EPISODE_KEYS = ("trace_id", "conversation_id", "session_id")
_Body = Mapping[str, Any]


class Logs:
    def __init__(self) -> None:
        self._episodes: list[Episode] = []
        self._named: dict[str, Episode] = {}
        self._open_ends: dict[bytes, deque[Episode]] = {}
        self._by_reply_id: dict[str, tuple[Episode, list[Message]]] = {}
        self._batch_requests: dict[str, tuple[str, Record]] = {}
        self._batch_results: dict[str, tuple[str, Record]] = {}

    def add(self, place: str, record: Record) -> None:
        with reading(place):
            if "request" in record:
                self._add_logged(record)
            elif "custom_id" in record:
                half = self._batch_requests if record.keys() & {"body", "params"} else self._batch_results
                if (name := str(record["custom_id"])) in half:
                    raise DatasetError(f"the custom_id {name!r} is also at {half[name][0]}. Load each batch by itself.")
                half[name] = place, record
            else:
                raise DatasetError(
                    "this is no span, no line of a batch file, and has no request and response. "
                    f"Its keys are: {one_line(', '.join(record))}."
                )

    def episodes(self) -> Iterator[Episode]:
        yield from self._episodes
        if lone := next((name for name in self._batch_results if name not in self._batch_requests), None):
            place = self._batch_results[lone][0]
            raise DatasetError(f"{place}: the result {lone!r} has no request. Give the batch's input file too.")
        for name, (place, line) in self._batch_requests.items():
            _, result = self._batch_results.get(name, (place, {"error": "the batch has no result for it"}))
            with reading(place):
                request = line.get("body") or line["params"]
                reply = _batch_reply(result)
                dialect = MESSAGES if "params" in line else _dialect_of(line.get("url"), request, reply)
                episode = Episode(name, [_exchange(dialect, request, reply)])
            yield episode

    def _add_logged(self, record: Record) -> None:
        request, reply = _body(record["request"]), _body(record.get("response")) or _failure(record.get("error"))
        episode, history = None, list[Message]()
        if earlier := request.get("previous_response_id"):
            if earlier not in self._by_reply_id:
                raise DatasetError(f"it continues the response {earlier!r}, which no earlier line has.")
            episode, history = self._by_reply_id[earlier]
        exchange = _exchange(_dialect_of(record.get("url"), request, reply), request, reply, history)
        marks = _marks(exchange.messages)
        if (name := next((str(record[key]) for key in _EPISODE_KEYS if record.get(key)), None)) is not None:
            episode = self._named.get(name) or self._named.setdefault(name, self._begin(name))
        episode = episode or self._continued(marks) or self._begin(None)
        episode.exchanges.append(exchange)
        # A failed request is continued by its retry.
        said = [exchange.outcome.message] if isinstance(exchange.outcome, Turn) else []
        if episode.name is None and marks:
            self._open_ends.setdefault(_marks(said, marks[-1])[-1] if said else marks[-1], deque()).append(episode)
        if said and reply.get("object") == "response":
            unspoken = bool(request.get("instructions"))  # They do not carry over to the next request.
            self._by_reply_id[reply["id"]] = episode, [*exchange.messages[unspoken:], *said]

    def _begin(self, name: str | None) -> Episode:
        self._episodes.append(episode := Episode(name))
        return episode

    def _continued(self, marks: Sequence[bytes]) -> Episode | None:
        """Each end is continued once, so that two people who said the same stay two episodes."""
        return next((waiting.popleft() for mark in reversed(marks) if (waiting := self._open_ends.get(mark))), None)


def _marks(messages: Sequence[Message], start: bytes = b"") -> list[bytes]:
    """A digest of the conversation up to each message, by what clients leave as it is when they send it back."""
    marks = []
    for message in messages:
        said: list[object] = [message.role, message.answer.strip(), [call.id for call in message.tool_calls or ()]]
        if message.role != "assistant" and isinstance(message.content, list):
            said.append([repr(part) for part in message.content if part["type"] != "text"])
        marks.append(start := hashlib.sha256(start + json.dumps(list(filter(None, said))).encode()).digest())
    return marks


def _body(logged: Any) -> _Body:
    """Loggers keep a body as JSON or as its text, bare or beside the status and the headers."""
    value = json.loads(logged) if isinstance(logged, str) and logged else logged or {}
    return _body(value["body"]) if "body" in value else value


def _failure(error: Any) -> _Body:
    return {"error": error or "no reply was logged"}


def _batch_reply(result: Record) -> _Body:
    if (outcome := result.get("result")) is not None:  # Anthropic's.
        return outcome.get("message") or _failure(outcome.get("error") or outcome.get("type"))
    return _body(result.get("response")) or _failure(result.get("error"))


def _dialect_of(url: str | None, request: _Body, reply: _Body) -> Dialect:
    for dialect in (CHAT, RESPONSES, MESSAGES):
        if (url or "").partition("?")[0].endswith(dialect.path):
            return dialect
    if "input" in request:
        return RESPONSES
    has_own_tools = any("input_schema" in tool for tool in request.get("tools") or ())
    return MESSAGES if reply.get("type") == "message" or "system" in request or has_own_tools else CHAT


def _exchange(dialect: Dialect, request: _Body, reply: _Body, history: Sequence[Message] = ()) -> Exchange:
    asked = dialect.read_request({name: value for name, value in request.items() if name != "previous_response_id"})
    start = int(bool(request.get("instructions")))
    return Exchange(
        messages=[*asked.messages[:start], *history, *asked.messages[start:]],
        tools=asked.tools or None,
        params={"model": asked.model, **asked.params},
        outcome=_outcome(dialect, reply),
    )


def _outcome(dialect: Dialect, reply: _Body) -> Turn | str:
    if error := reply.get("error"):
        while isinstance(error, dict) and (inner := error.get("message") or error.get("error")):
            error = inner
        return str(error)
    try:
        return dialect.read_reply(reply)
    except EvalProtocolError as refusal:
        return str(refusal)
