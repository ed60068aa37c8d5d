"""Replaying models' replies. Each repeat has its own, so that repeats stay independent samples."""

import json
import math
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any
from weakref import WeakKeyDictionary

from eval_protocol._clock import charge, time_limit
from eval_protocol._spec import reply_identity
from eval_protocol.dataset_logger import ReplyFile
from eval_protocol.models import EvaluationRow, Model, digest
from eval_protocol.policies import Backend, Replies, Request, Turn

# Replies that were kept under an earlier rule for what counts as the same request are never found.
_KEY_VERSION = 2
_NEVER_SENT = {"control_plane_step", "weight", "logprobs"}


class _Entry(Model):
    turn: Turn
    seconds: float = 0.0
    """The model's own time, which a replay is charged too, so that it gets no further within a time limit."""


class ReplyCache:
    """For one experiment. Only replies are kept, so a failed request is sent again."""

    def __init__(self, file: ReplyFile, member: int) -> None:
        self._file = file
        self._member = member
        self._copies: dict[str | None, dict[int | None, int]] = {}
        self._identities: WeakKeyDictionary[Backend, Any] = WeakKeyDictionary()
        self._not_compared: set[str] = set()
        self._replayed = self._asked = 0

    def replies_for(self, row: EvaluationRow, *, replay: bool = True) -> Replies:
        execution, row_id = row.execution_metadata, row.input_metadata.row_id
        copies = self._copies.setdefault(row_id, {})
        sample = [row_id, copies.setdefault(execution.row_index, len(copies)), execution.run_index, self._member]
        return _RowReplies(self, sample, replay)

    def identify(self, request: Request) -> str:
        backend = request.backend
        if backend not in self._identities:
            self._identities[backend], not_compared = reply_identity(backend.params)
            self._not_compared.update(not_compared)
        sent = [message.to_json(exclude=_NEVER_SENT) for message in request.messages]
        # As text, since the order of a schema's keys is part of the prompt.
        asked = json.dumps([sent, request.tools, request.constraint], default=repr)
        return digest([_KEY_VERSION, request.role, self._identities[backend], asked])

    async def answer(self, key: str, send: Callable[[], Awaitable[Turn]], *, replay: bool) -> tuple[Turn, bool]:
        kept = self._file.get(key) if replay else None
        if kept is None:
            async with time_limit(math.inf) as stopwatch:
                turn = await send()
            self._file.put(key, _Entry(turn=turn, seconds=stopwatch.charged()).to_json())
        else:
            entry = _Entry.from_json(kept)
            await charge(entry.seconds)
            turn = entry.turn
        self._asked += 1
        self._replayed += kept is not None
        return turn, kept is not None

    def describe(self) -> str:
        if not self._asked:
            return "The cache was not used: no model was called through config.policy_factory or create_policy."
        unknown = ", ".join(sorted(self._not_compared)) if self._replayed else ""
        return f"{self._replayed:,} of {self._asked:,} replies came from the cache." + (
            f" It could not compare {unknown}." if unknown else ""
        )


class _RowReplies:
    def __init__(self, cache: ReplyCache, sample: list[Any], replay: bool) -> None:
        self._cache = cache
        self._sample = sample
        self._replay = replay
        self._seen: Counter[str] = Counter()

    async def answer(self, request: Request, send: Callable[[], Awaitable[Turn]]) -> tuple[Turn, bool]:
        # Asking the same again, as a vote does, is asking for another sample.
        identity = self._cache.identify(request)
        key = digest([self._sample, identity, self._seen[identity]])
        self._seen[identity] += 1
        try:
            return await self._cache.answer(key, send, replay=self._replay)
        except Exception:
            self._seen[identity] -= 1  # Its retry takes its place.
            raise
