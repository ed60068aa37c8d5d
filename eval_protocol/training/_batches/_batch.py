"""One batch of episodes: who is in which group, and playing and scoring this process's share of it."""

import asyncio
import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from eval_protocol._engine import Caller, Rollout, Scorer, all_or_none, roll_out
from eval_protocol._spec import Evaluation
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import CompletionParams, EvaluationRow, Message, Status, generate_id
from eval_protocol.policies import Policy
from eval_protocol.runner import processor_config
from eval_protocol.training._batches._generation import Generation
from eval_protocol.training._batches._journal import Journal
from eval_protocol.training._batches._processes import gather, gather_rows, rank

RowsHook = Callable[[list[EvaluationRow]], Any]
RowHook = Callable[[EvaluationRow], Any]


@dataclass(frozen=True)
class Task:
    """What one prompt stands for. Neighbours with the same `key` form a group."""

    key: str
    new_row: Callable[[], EvaluationRow]
    with_images: list[Message]
    """The prompt's messages if the trainer has images for it, or else none."""


@dataclass(frozen=True, kw_only=True)
class Hooks:
    before_collection: RowsHook | None = None
    after_rollout: RowHook | None = None
    after_step: RowsHook | None = None


@dataclass(frozen=True, kw_only=True)
class Player:
    """Whoever takes the model's turns."""

    params: CompletionParams
    new_policy: Callable[[int, CompletionParams], Policy]
    """From an episode's place in this process's batch, and its parameters. Called for each attempt."""
    generation: Generation | None = None


def find_groups(keys: Sequence[str], size: int | None) -> list[range]:
    """Stretches of equal keys. With a `size`, none runs over a multiple of it."""
    starts = [i for i, key in enumerate(keys) if i == 0 or key != keys[i - 1] or (size and i % size == 0)]
    return [range(start, stop) for start, stop in zip(starts, [*starts[1:], len(keys)], strict=True)]


class Batch:
    """Indices count over all processes, whose shares follow each other. A group can straddle two of them."""

    def __init__(self, tasks: Sequence[Task], group_size: int | None) -> None:
        shares = gather([task.key for task in tasks])
        start = sum(map(len, shares[: rank()]))
        self.tasks = tasks
        self.own = range(start, start + len(tasks))
        self.groups = find_groups([key for share in shares for key in share], group_size)
        self.rows: list[EvaluationRow] = []
        """Every process's, once they are scored."""
        self.rollouts: list[Rollout] = []

    @property
    def own_rows(self) -> list[EvaluationRow]:
        return self.rows[self.own.start : self.own.stop]

    def prepare(self, journal: Journal, step: int) -> None:
        journal.begin_batch(step)
        places = [(journal.groups + n, member) for n, group in enumerate(self.groups) for member in range(len(group))]
        journal.groups += len(self.groups)
        self.rollouts = []
        for task, index in zip(self.tasks, self.own, strict=True):
            fresh = partial(_stamped, journal, task, *places[index], generate_id())
            self.rollouts.append(Rollout(fresh(), fresh))

    async def show_to(self, hook: RowsHook, caller: Caller) -> None:
        await caller.call(partial(hook, [rollout.row for rollout in self.rollouts]))
        # What the hook changed is part of the task, so a retry starts from it too.
        for rollout in self.rollouts:
            rollout.fresh = partial(copy.deepcopy, copy.deepcopy(rollout.row))

    async def play(self, evaluation: Evaluation, journal: Journal, player: Player, caller: Caller) -> None:
        processor, generation = evaluation.rollout_processor, player.generation
        places = {rollout.row.execution_metadata.rollout_id: place for place, rollout in enumerate(self.rollouts)}
        served: dict[int, int] = {}

        def policy_for(row: EvaluationRow, params: CompletionParams) -> Policy:
            place = places.get(row.execution_metadata.rollout_id)
            if place is None or served.get(place) == self.rollouts[place].attempts:
                raise ConfigurationError(
                    f"In training, {type(processor).__name__} must ask config.policy_factory once for each episode, "
                    "with its row. Make any other model, such as a simulated user, with create_policy."
                )
            served[place] = self.rollouts[place].attempts
            return player.new_policy(place, params)

        async def play_one(place: int) -> None:
            row = await roll_out(self.rollouts[place], processor, config)
            if place not in served and not row.rollout_status.is_error():
                raise ConfigurationError(not_the_policy(processor))
            if generation:
                generation.leave(place)

        config = processor_config(evaluation, player.params, asyncio.Semaphore(evaluation.max_concurrent_rollouts))
        config.logger, config.policy_factory = journal.logger, policy_for
        serving = [generation.serve(caller, len(places))] if generation else []
        await all_or_none([*serving, *map(play_one, places.values())])

    async def score(self, evaluation: Evaluation, scorer: Scorer, hook: RowHook | None, caller: Caller) -> None:
        rows = [rollout.row for rollout in self.rollouts]
        calls = [[row] for row in rows]
        if evaluation.mode == "groupwise":
            # A group is scored once, by the process that holds its first episode.
            everyones = await caller.call(partial(gather_rows, rows))
            calls = [everyones[group.start : group.stop] for group in self.groups if group.start in self.own]
        slots = asyncio.Semaphore(evaluation.max_concurrent_evaluations)

        async def score_call(call: list[EvaluationRow]) -> None:
            async with slots:
                await _score_played(call, scorer, caller)
            if hook:
                for row in call:
                    await caller.call(partial(hook, row))

        await all_or_none(map(score_call, calls))
        self.rows = await caller.call(partial(gather_rows, [row for call in calls for row in call]))

    def abort(self, journal: Journal) -> None:
        """Leave no row in the store as running."""
        for row in (rollout.row for rollout in self.rollouts if rollout.attempts):
            if row.get_outcome() == "running" and row.eval_metadata:
                row.eval_metadata.status = Status.aborted("The run was stopped")
            if row.rollout_status.is_running():
                row.rollout_status = Status.aborted("The run was stopped")
            journal.add([row])


def not_the_policy(processor: object) -> str:
    return (
        f"{type(processor).__name__} does not get its replies from config.policy_factory, so they would not be samples "
        "of the model in training. Use a built-in processor that calls a model, without a policy_factory of its own."
    )


def _stamped(journal: Journal, task: Task, group: int, member: int, rollout_id: str) -> EvaluationRow:
    return journal.stamp(task.new_row(), group, member, rollout_id)


async def _score_played(rows: list[EvaluationRow], scorer: Scorer, caller: Caller) -> None:
    """In place. A failed rollout is not shown to the scorer, and the rest of its group is."""
    played = [place for place, row in enumerate(rows) if not row.rollout_status.is_error()]
    for row in rows:
        if row.rollout_status.is_error() and row.eval_metadata:
            row.evaluation_result, row.eval_metadata.status = None, Status.error(row.rollout_status.message)
    if played:
        for place, row in zip(played, await scorer.score([rows[place] for place in played], caller), strict=True):
            rows[place] = row
