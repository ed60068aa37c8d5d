"""What an experiment learns of its environment across episodes, and the warnings that it gives once."""

import asyncio
import contextlib
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from eval_protocol.environments._sameness import Outcome

_STEPS_WATCHED = 4
_MOST_REMEMBERED = 4096
_MOST_WHILE_ALONE = 16
_FEWEST_SEEDS = 3
_POLL_SECONDS = 0.02


class SeedWarning(UserWarning):
    """The environment does not make its task from the seed."""


def seed_is_ignored(evidence: str) -> str:
    return (
        f"The environment ignores the seed: {evidence}. Repeats of a row, compared runs and the episodes of a "
        "training group may each get a different task."
    )


def seeds_give_one_task(evidence: str) -> str:
    return (
        f"The environment seems to ignore the seed: {evidence}. Rows that differ only in their seed are then one "
        "question, and counting them apart overstates how sure the score is. Make reset draw its task from the seed."
    )


@dataclass
class _Family:
    """The episodes of rows that only their seeds can tell apart."""

    seeds: set[str] = field(default_factory=set)
    outcomes: dict[int, tuple[Outcome, str]] = field(default_factory=dict)
    """By the actions so far, with the seed that came first."""
    states: set[int] = field(default_factory=set)
    differ: bool = False
    ended_at_once: bool = False
    went_on: bool = False
    shared_reward: float = 0.0
    """The most that the same actions earned under two seeds."""

    def is_one_question(self) -> bool:
        """Equal openings are not enough: every game of Wordle opens with the same words."""
        if self.differ or len(self.seeds) < _FEWEST_SEEDS:
            return False
        one_step = self.ended_at_once and not self.went_on
        return self.shared_reward >= 1 or (len(self.states) == 1 and (one_step or self.shared_reward > 0))


class Notices:
    def __init__(self) -> None:
        self.a_step_succeeded = False
        self._playing = 0
        self._given: set[str] = set()
        self._outcomes: dict[int, Outcome] = {}
        self._families: dict[int, _Family] = {}

    def warn(self, topic: str, message: str, kind: type[Warning] = UserWarning) -> None:
        if topic not in self._given:
            self._given.add(topic)
            warnings.warn(message, kind, stacklevel=2)

    def seed_is_ignored(self, evidence: str) -> None:
        self.warn("seed", seed_is_ignored(evidence), SeedWarning)

    @contextlib.contextmanager
    def playing(self) -> Iterator[None]:
        self._playing += 1
        try:
            yield
        finally:
            self._playing -= 1

    async def until_a_step_succeeds_or_none_can(self) -> None:
        await asyncio.sleep(_POLL_SECONDS)  # For queued episodes to begin.
        while self._playing and not self.a_step_succeeded:
            await asyncio.sleep(_POLL_SECONDS)

    def watch(self, family: int, row_id: str | None, seed: Any, state: Callable[[], Any]) -> "Watch":
        """Begin to compare an episode with the others."""
        if len(self._families) < _MOST_REMEMBERED:
            self._families.setdefault(family, _Family())
        kin, label = self._families.get(family), repr(row_id if seed is None else seed)
        if kin is not None and not kin.differ:
            kin.seeds.add(label)
            if len(kin.states) < 2:
                kin.states.add(hash(repr(state())))
        return Watch(self, kin, label, hash((family, row_id, label)))

    def _compare_repeats(self, key: int, outcome: Outcome) -> None:
        if len(self._outcomes) < _MOST_REMEMBERED:
            self._outcomes.setdefault(key, outcome)
        if not self._outcomes.get(key, outcome).is_like(outcome):
            self.seed_is_ignored("two episodes with the same seed and the same actions got different observations")

    def conclude(self) -> None:
        """Say what only the whole experiment shows."""
        if seeds := max((len(kin.seeds) for kin in self._families.values() if kin.is_one_question()), default=0):
            evidence = f"{seeds:,} rows opened alike, and the same actions never had different results"
            self.warn("one task", seeds_give_one_task(evidence), SeedWarning)


class Watch:
    """One episode's first steps, held against its row's repeats and against rows with other seeds."""

    def __init__(self, notices: Notices, kin: _Family | None, seed: str, identity: int) -> None:
        self._notices, self._kin, self._seed, self._identity = notices, kin, seed, identity
        self._path = 0
        self._steps = -1

    def saw(self, action: Any, observation: Any, reward: float | None = None, done: bool = False) -> None:
        """First for the reset, and then for each step."""
        self._steps += 1
        if self._steps > _STEPS_WATCHED or "seed" in self._notices._given:
            return
        self._path, outcome = hash((self._path, repr(action))), Outcome.of(observation, reward, done)
        self._notices._compare_repeats(hash((self._identity, self._path)), outcome)
        if (kin := self._kin) is None or kin.differ:
            return
        if len(kin.outcomes) < (_MOST_REMEMBERED if len(kin.seeds) > 1 else _MOST_WHILE_ALONE):
            kin.outcomes.setdefault(self._path, (outcome, self._seed))
        first, seed = kin.outcomes.get(self._path, (outcome, self._seed))
        if first != outcome:
            kin.differ, kin.outcomes = True, {}
        elif seed != self._seed:
            kin.shared_reward = max(kin.shared_reward, outcome.reward)
        if self._steps == 1:
            kin.ended_at_once |= done
            kin.went_on |= not done
