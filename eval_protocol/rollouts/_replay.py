"""Finding out what an environment does with its seed, by playing one episode's actions again. No model is called."""

import itertools
import warnings
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from eval_protocol._secrets import scrub
from eval_protocol.environments import (
    Outcome,
    SeedWarning,
    apart_from_seed,
    reset_arguments,
    seed_is_ignored,
    seeds_give_one_task,
    steady,
)
from eval_protocol.models import EvaluationRow, Message, own_copy
from eval_protocol.rollouts._episode import EpisodeProcessor
from eval_protocol.rollouts._processor import RolloutProcessorConfig

_REPLAYS = 3
_MOST_STEPS = 12
_MOST_PEERS = 6
_MOST_ROWS_READ = 2000


@dataclass(frozen=True)
class SeedFinding:
    warning: str | None = None
    held_out_is_trained_on: bool = False


@dataclass(frozen=True)
class _Trace:
    outcomes: list[Outcome]
    state: Any
    """What the environment hides after its reset, as far as that can be seen."""
    state_is_published: bool


def episode_to_replay(played: Iterable[EvaluationRow]) -> EvaluationRow | None:
    """The one that showed most of its environment: a win, or else the one with the most different observations."""

    def telling(row: EvaluationRow) -> tuple[bool, int]:
        steps = [reply.control_plane_step or {} for reply in _replies(row)]
        seen = {repr(step["observation"]) for step in steps if step.get("observation") is not None}
        return any((step.get("reward") or 0) >= 1 for step in steps), len(seen)

    episodes = (
        row for row in itertools.islice(played, _MOST_ROWS_READ) if "reset" in (row.execution_metadata.extra or {})
    )
    return max(episodes, key=telling, default=None)


def _replies(row: EvaluationRow) -> list[Message]:
    return [message for message in row.messages if message.control_plane_step][:_MOST_STEPS]


async def check_seed(
    processor: object,
    config: RolloutProcessorConfig,
    played: EvaluationRow,
    fresh: Callable[[], EvaluationRow],
    dataset: Iterable[EvaluationRow],
    held_out: Sequence[EvaluationRow] = (),
) -> SeedFinding:
    """`fresh` gives the row of `played` as it was before."""
    # A subclass's `rollout` may choose the task itself, and a replay would go around it.
    arguments = reset_arguments(fresh())
    if not isinstance(processor, EpisodeProcessor) or arguments != (played.execution_metadata.extra or {})["reset"]:
        return SeedFinding()
    replay = partial(_replay, processor, config, _replies(played))
    try:
        with warnings.catch_warnings(action="ignore", category=SeedWarning):
            first, *again = [await replay(fresh()) for _ in range(_REPLAYS)]
            if evidence := next(filter(None, (_difference(first, other) for other in again)), None):
                return SeedFinding(seed_is_ignored(evidence))
            return await _compare_seeds(replay, first, fresh(), dataset, held_out)
    except Exception as error:  # noqa: BLE001  (a check must not end the run that it guards)
        return SeedFinding(scrub(f"Whether the environment keeps its seed could not be checked: {error!r}"))


async def _replay(
    processor: EpisodeProcessor, config: RolloutProcessorConfig, replies: Sequence[Message], row: EvaluationRow
) -> _Trace:
    async with processor.create_environment(row, config) as environment:
        outcomes = [Outcome.of((await environment.reset(row)).observation)]
        state, is_published = await environment._hidden_state()
        for reply in replies:
            step = await environment.step(own_copy(reply))
            results = [message.text for message in step.messages if message.role == "tool"]
            outcomes.append(Outcome.of({"seen": step.observation, "results": results}, step.reward, step.done))
            if step.done:
                break
    return _Trace(outcomes, steady(state), is_published)


def _difference(first: _Trace, other: _Trace) -> str | None:
    if not all(a.is_like(b) for a, b in zip(first.outcomes, other.outcomes, strict=False)):
        return "an episode's actions, played again with the same seed, had other results"
    # Replies that are no legal moves draw nothing out of a game, but its server may show the secret. Numbers there
    # are too often counters.
    if first.state_is_published and isinstance(first.state, dict) and isinstance(other.state, dict):
        for name, value in first.state.items():
            if isinstance(value, str) and value.isalpha() and value != other.state.get(name):
                return f"two resets with the same seed left another {name} in its state"
    return None


async def _compare_seeds(
    replay: Callable[[EvaluationRow], Awaitable[_Trace]],
    first: _Trace,
    row: EvaluationRow,
    dataset: Iterable[EvaluationRow],
    held_out: Sequence[EvaluationRow],
) -> SeedFinding:
    family, seed = apart_from_seed(row), reset_arguments(row).get("seed")

    def peers(rows: Iterable[EvaluationRow]) -> list[EvaluationRow]:
        kin = (other for other in itertools.islice(rows, _MOST_ROWS_READ) if apart_from_seed(other) == family)
        by_seed = {repr(s): other for other in kin if (s := reset_arguments(other).get("seed")) != seed}
        return list(by_seed.values())[:_MOST_PEERS]

    others = [*peers(dataset), *peers(held_out)]
    if len(others) < 2:
        return SeedFinding()
    won = any(outcome.reward >= 1 for outcome in first.outcomes)
    for other in others:
        trace = await replay(own_copy(other))
        # The same moves can lose alike against different secrets, but not win alike.
        if trace.outcomes != first.outcomes or (trace.state != first.state and not won):
            return SeedFinding()
    evidence = f"one episode's actions had the same results on each of {len(others) + 1} rows"
    is_sure = won or (len(first.outcomes) == 2 and first.outcomes[1].done)
    all_held_out = bool(held_out) and all(apart_from_seed(other) == family for other in held_out)
    return SeedFinding(seeds_give_one_task(evidence), is_sure and all_held_out)
