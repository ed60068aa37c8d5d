"""Choosing a batch's rows while training runs: for a curriculum, and in place of groups that taught nothing."""

import json
import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import EvaluationRow


@dataclass(frozen=True, eq=False)
class Candidate:
    """A row that may be trained on next."""

    eval: str
    rewards: list[float]
    """The mean reward of each group that it has had, oldest first."""
    _key: str = field(repr=False)
    _new_row: Callable[[], EvaluationRow] = field(repr=False)

    @property
    def row(self) -> EvaluationRow:
        return self._new_row()


@dataclass(frozen=True, kw_only=True)
class Progress:
    """What `next_rows` is given. It returns some of `candidates`, and `count` are drawn from those."""

    step: int
    count: int
    candidates: Sequence[Candidate]
    state: dict[str, Any]
    """For the hook's own JSON values. Checkpoints keep it, and the candidates' rewards."""


NextRows = Callable[[Progress], Any]


class Curriculum:
    def __init__(self, rows: Iterable[tuple[str, str, Callable[[], EvaluationRow]]], memory: dict[str, Any]) -> None:
        """`rows` gives each one's key, eval and maker. All that a resumed run needs is kept in `memory`."""
        self._rewards: dict[str, list[float]] = memory.setdefault("rewards", {})
        self._state: dict[str, Any] = memory.setdefault("state", {})
        self._all = {
            key: Candidate(name, self._rewards.get(key, []), key, cache(new_row)) for key, name, new_row in rows
        }
        self._candidates = tuple(self._all.values())
        self._everything = _by_eval(self._candidates)

    def note(self, key: str, reward: float) -> None:
        if candidate := self._all.get(key):
            self._rewards.setdefault(key, candidate.rewards).append(reward)

    def progress(self, step: int, count: int) -> Progress:
        return Progress(step=step, count=count, candidates=self._candidates, state=self._state)

    def allowed(self, returned: object) -> dict[str | None, list[str]]:
        """From what the hook returned."""
        chosen: list[Any] = list(returned) if isinstance(returned, Iterable) else [returned]
        if not chosen or not all(isinstance(one, Candidate) and one._key in self._all for one in chosen):
            raise ConfigurationError(f"next_rows returned {chosen!r:.80}. Return one or more of progress.candidates.")
        try:
            is_kept = json.loads(json.dumps(self._state, sort_keys=True)) == self._state
        except (TypeError, ValueError):
            is_kept = False
        if not is_kept:
            raise ConfigurationError(
                f"progress.state is {self._state!r:.80}, which a checkpoint could not bring back. "
                "Keep to numbers, text, lists, and dicts whose keys are text."
            )
        return _by_eval(chosen)

    def draw(
        self, evals: Sequence[str], allowed: dict[str | None, list[str]] | None, played: set[str], seed: int
    ) -> list[str]:
        """A key for each of `evals`, and of that eval if it can be, so that a mix keeps its weights.

        A row that is in `played`, to which these are added, comes again only when there is no other.
        """
        source, pools, keys = random.Random(seed), allowed or self._everything, []
        for name in evals:
            drawn = [
                key
                for pool in (pools.get(name, []), pools[None])
                for key in source.sample(pool, min(len(pool), len(played) + 1))
            ]
            keys.append(next((key for key in drawn if key not in played), drawn[0]))
            played.add(keys[-1])
        return keys


def _by_eval(candidates: Iterable[Candidate]) -> dict[str | None, list[str]]:
    """All of them are under None."""
    pools: dict[str | None, list[str]] = {}
    for candidate in candidates:
        for name in (candidate.eval, None):
            pools.setdefault(name, []).append(candidate._key)
    return pools
