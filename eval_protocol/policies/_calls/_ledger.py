"""Writing calls onto a row, and bringing the row's own totals into line with them."""

import functools
import threading
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from eval_protocol.actions import Constraint
from eval_protocol.models import (
    CallDelta,
    EvaluationRow,
    Message,
    TokenDelta,
    add_cost,
    add_usage,
    as_sent,
    own_copy,
    token_delta,
)
from eval_protocol.policies._calls._backends import Backend, Backends
from eval_protocol.policies._calls._conversations import Node
from eval_protocol.policies._policy import Turn

_TOOL_SETS_KEPT = 8
# A tool on a thread of its own may call a model too. One lock serves all rows, since it is never held for long.
_writing = threading.Lock()


@dataclass(slots=True)
class Request:
    role: str
    backend: Backend
    messages: Sequence[Message]
    tools: Sequence[dict[str, Any]] | None
    constraint: Constraint | None


class Replies(Protocol):
    """A row's part of the cache."""

    async def answer(self, request: Request, send: Callable[[], Awaitable[Turn]]) -> tuple[Turn, bool]:
        """The turn, and whether it was replayed."""
        ...


@dataclass(slots=True)
class Asked:
    """A request as it was when it was sent: the place in the tree up to which it was known, and the rest."""

    request: Request
    known: Node
    rest: list[Message]
    tools: list[dict[str, Any]] | None
    started_at: float
    clock: float


class Ledger:
    """The calls of one attempt at a row, or of one scoring of it. They follow those that the row has already."""

    def __init__(
        self, row: EvaluationRow, backends: Backends, *, scoring: bool = False, replies: Replies | None = None
    ) -> None:
        self.row = row
        self.backends = backends
        self.scoring = scoring
        self.replies = replies
        self.is_open = True
        self._calls: list[CallDelta] = []
        self._own: list[int] = []
        self._trees: dict[str, Node] = {}
        self._tool_sets: list[list[dict[str, Any]]] = []

    def ask(self, request: Request) -> Asked:
        messages = [m if isinstance(m, Message) else Message.model_validate(m) for m in request.messages]
        known = self._trees.setdefault(request.role, Node()).follow(messages)
        rest = [as_sent(message) for message in messages[known.depth :]]
        return Asked(request, known, rest, self._kept(request.tools), time.time(), time.perf_counter())

    def _kept(self, tools: Sequence[dict[str, Any]] | None) -> list[dict[str, Any]] | None:
        if not tools:
            return None
        given = list(tools)
        if (kept := next((known for known in self._tool_sets if known == given), None)) is None:
            self._tool_sets = [kept := own_copy(given), *self._tool_sets[: _TOOL_SETS_KEPT - 1]]
        return kept

    def add(self, asked: Asked, turn: Turn, *, cached: bool) -> None:
        request, reply = asked.request, as_sent(turn.message)
        with _writing:
            if not self.is_open:
                return
            if not self._own:
                self._calls = self.row.execution_metadata.calls or []
            # Calls that were in flight together may share more than was known when they were sent.
            shared = asked.known.follow(asked.rest)
            new = asked.rest[shared.depth - asked.known.depth :]
            call = CallDelta(
                role=request.role,
                model=request.backend.model,
                parent=shared.grow(new, reply, len(self._calls)),
                started_at=asked.started_at,
                duration_seconds=time.perf_counter() - asked.clock,
                cached=cached,
                scoring=self.scoring,
                shares=shared.holder,
                reused=shared.depth,
                reply=0,
            )
            # Set afterwards, as validation would copy what is meant to be shared.
            vars(call).update(
                completion_params=request.backend.shown,
                tools=asked.tools,
                new_messages=new,
                reply=reply,
                finish_reason=turn.finish_reason,
                usage=turn.usage and turn.usage.model_copy(),
                cost=turn.cost and turn.cost.model_copy(),
                tokens=turn.tokens and token_delta(turn.tokens, self._ids_of(shared.holder)),
                token_error=turn.token_error,
            )
            self._own.append(len(self._calls))
            self._calls.append(call)
            self.row.execution_metadata.calls = self._calls

    def _ids_of(self, index: int | None) -> list[int]:
        """A call's prompt and completion. Keeping these for every call would take the square of the episode."""
        chain = []
        while index is not None and isinstance(delta := self._calls[index].tokens, TokenDelta):
            chain.append(delta)
            index = self._calls[index].shares if delta.reused else None
        ids: list[int] = []
        for delta in reversed(chain):
            ids[delta.reused :] = delta.new_prompt_ids + delta.completion_ids
        return ids

    def close(self, row: EvaluationRow) -> None:
        """`row` is the one that goes on, which user code may have built anew. Later calls are no longer its own."""
        with _writing:
            self.is_open = False
        if self._own:
            row.execution_metadata.calls = self._calls
            played = {index: self._calls[index] for index in self._own if self._calls[index].is_played}
            if played:
                _settle(row, played, self._ids_of)


def _settle(row: EvaluationRow, played: dict[int, CallDelta], ids_of: Callable[[int | None], list[int]]) -> None:
    """What a processor has noted itself stands, unless the calls show that it left some out."""
    execution, calls = row.execution_metadata, list(played.values())
    execution.truncated = execution.truncated or any(call.finish_reason == "length" for call in calls)
    execution.finish_reason = execution.finish_reason or calls[-1].finish_reason
    several_models = len({call.model for call in calls}) > 1
    if several_models and execution.tokens:
        return
    usage = functools.reduce(add_usage, (call.usage for call in calls))
    noted = execution.usage.total_tokens if execution.usage else -1
    spent = usage.total_tokens if usage else -1
    if spent > noted or (spent == noted and execution.cost_metrics is None):
        cost = functools.reduce(add_cost, (call.cost for call in calls))
        execution.cost_metrics = cost.model_copy() if cost else None
    if usage and spent > noted:
        execution.usage = usage.model_copy()
    execution.token_error = execution.token_error or next(filter(None, (call.token_error for call in calls)), None)
    turns = _turns(played, ids_of)
    if turns and several_models:
        execution.token_error = (
            "calls to several models have the role policy. Give config.policy_factory a role for the others."
        )
    elif len(turns) > len(execution.tokens or ()):
        execution.tokens = turns


def _turns(played: dict[int, CallDelta], ids_of: Callable[[int | None], list[int]]) -> list[TokenDelta]:
    places: dict[int | None, int] = {}
    turns: list[TokenDelta] = []
    for index, call in played.items():
        if isinstance(delta := call.tokens, TokenDelta):
            follows = places.get(call.shares)
            if follows is None and delta.reused:  # It shares ids with a call whose reply was never delivered.
                prompt = ids_of(call.shares)[: delta.reused] + delta.new_prompt_ids
                delta = delta.model_copy(update={"reused": 0, "new_prompt_ids": prompt})
            turns.append(delta.model_copy(update={"follows": None if follows == len(turns) - 1 else follows}))
            places[index] = len(turns) - 1
    return turns
