"""Replaying a model's replies. Each repeat has its own, so that repeats stay independent samples."""

import json
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from eval_protocol._spec import what_shapes_replies
from eval_protocol.actions import Constraint
from eval_protocol.exceptions import StoreError
from eval_protocol.models import CompletionParams, EvaluationRow, Message, Model, digest
from eval_protocol.policies import Policy, Turn
from eval_protocol.rollouts import PolicyFactory


class _Entry(Model):
    turn: Turn


class ReplyCache:
    """A PolicyFactory around another, for one experiment. Only replies are kept, so a failed request is sent again."""

    def __init__(self, path: Path, policies: PolicyFactory, member: int) -> None:
        self.replayed = self.asked = 0
        self._path = path
        self._policies = policies
        self._member = member
        self._copies: dict[str | None, dict[int | None, int]] = {}
        self._attempted: set[str | None] = set()
        with self._explained():
            path.parent.mkdir(parents=True, exist_ok=True)
            self._db = sqlite3.connect(path, timeout=30, isolation_level=None, check_same_thread=False)
            self._db.execute("PRAGMA synchronous = OFF")
            self._db.execute("CREATE TABLE IF NOT EXISTS replies (key TEXT PRIMARY KEY, turn TEXT NOT NULL)")

    def __call__(self, row: EvaluationRow, params: CompletionParams) -> Policy:
        execution, row_id = row.execution_metadata, row.input_metadata.row_id
        if execution.run_index is None:  # A row of the processor's own making, whose repeats cannot be told apart.
            return self._policies(row, params)
        copies = self._copies.setdefault(row_id, {})
        sample = [row_id, copies.setdefault(execution.row_index, len(copies)), execution.run_index, self._member]
        # A second attempt means that the first was no good, and replaying it would fail in the same way.
        replay = execution.rollout_id not in self._attempted
        self._attempted.add(execution.rollout_id)
        scope = [sample, what_shapes_replies(params), _weights_version(params)]
        return _CachedPolicy(self, lambda: self._policies(row, params), scope, replay)

    def get(self, key: str) -> Turn | None:
        with self._explained():
            found = self._db.execute("SELECT turn FROM replies WHERE key = ?", (key,)).fetchone()
        return _Entry.from_json(found[0]).turn if found else None

    def put(self, key: str, turn: Turn) -> None:
        with self._explained():
            self._db.execute("REPLACE INTO replies VALUES (?, ?)", (key, _Entry(turn=turn).to_json()))

    def close(self) -> None:
        self._db.close()

    def describe(self) -> str:
        if not self.asked:
            return "The cache was not used: no model call went through config.policy_factory with the eval's own row."
        return f"{self.replayed:,} of {self.asked:,} replies came from the cache."

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise StoreError(f"The reply cache {self._path} cannot be used: {error}. It is safe to delete.") from error


class _CachedPolicy:
    def __init__(self, cache: ReplyCache, create: Callable[[], Policy], scope: list[Any], replay: bool) -> None:
        self._cache = cache
        self._create = create
        self._policy: Policy | None = None
        self._scope = scope
        self._replay = replay

    async def complete(
        self,
        messages: Sequence[Message],
        tools: Sequence[dict[str, Any]] | None = None,
        *,
        constraint: Constraint | None = None,
    ) -> Turn:
        sent = [message.dump_mdoel_for_chat_completion_request() for message in messages]
        key = digest([self._scope, json.dumps([sent, tools, constraint], default=repr)])
        turn = self._cache.get(key) if self._replay else None
        self._cache.replayed += turn is not None
        if turn is None:
            # Made only now, so that a run that is replayed whole needs no key and loads no model.
            policy = self._policy = self._policy or self._create()
            turn = await policy.complete(messages, tools, **({"constraint": constraint} if constraint else {}))
            self._cache.put(key, turn)
        self._cache.asked += 1
        return turn


def _weights_version(params: CompletionParams) -> float | None:
    """A folder that training writes to keeps its name while the model in it changes."""
    prefix, _, name = str(params.get("model")).partition("/")
    folder = Path(name).expanduser()
    if prefix != "hf" or not folder.is_dir():
        return None
    return max((file.stat().st_mtime for file in folder.iterdir()), default=None)
