"""One batch of episodes: who is in which group, and handing this process's share of it to the engine."""

import copy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from eval_protocol._engine import Job, Lane, Pipeline, all_or_none
from eval_protocol._spec import Evaluation
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import CompletionParams, EvaluationRow, Message, generate_id
from eval_protocol.policies import Policy
from eval_protocol.rollouts import SeedFinding, check_seed, episode_to_replay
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
    new_policy: Callable[[int, int, CompletionParams], Policy]
    """From an episode's place in this process's batch, the number of its attempt, and the parameters asked for."""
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
        self.jobs: list[Job] = []

    @property
    def own_rows(self) -> list[EvaluationRow]:
        return self.rows[self.own.start : self.own.stop]

    def prepare(self, journal: Journal, step: int, player: Player) -> None:
        journal.begin_batch(step)
        places = [(journal.groups + n, member) for n, group in enumerate(self.groups) for member in range(len(group))]
        journal.groups += len(self.groups)
        self._lane, self._player = Lane(journal.logger, player.params), player
        self.jobs = []
        for task, index in zip(self.tasks, self.own, strict=True):
            fresh = partial(_stamped, journal, task, *places[index], generate_id())
            self.jobs.append(Job(self._lane, fresh(), fresh))

    async def collect(self, evaluation: Evaluation, hooks: Hooks, pipeline: Pipeline) -> None:
        if hooks.before_collection:
            await pipeline.caller.call(partial(hooks.before_collection, [job.row for job in self.jobs]))
            # What the hook changed is part of the task, so a retry starts from it too.
            for job in self.jobs:
                job.fresh = partial(copy.deepcopy, copy.deepcopy(job.row))
        await self._play(evaluation.rollout_processor, pipeline)
        # After all generation, whose time would otherwise count against scorer_timeout.
        await self._score(evaluation.mode != "pointwise", hooks.after_rollout, pipeline)

    async def check_seed(
        self, processor: object, pipeline: Pipeline, dataset: Iterable[EvaluationRow], held_out: Sequence[EvaluationRow]
    ) -> SeedFinding | None:
        """None when no episode of this batch can be played again."""
        played = episode_to_replay(job.row for job in self.jobs if job.row.get_score() is not None)
        if played is None:
            return None
        fresh = next(job.fresh for job in self.jobs if job.row is played)
        return await check_seed(processor, pipeline.attempts.config(self._lane), played, fresh, dataset, held_out)

    async def _play(self, processor: object, pipeline: Pipeline) -> None:
        generation = self._player.generation
        places = {job.row.execution_metadata.rollout_id: place for place, job in enumerate(self.jobs)}
        served: dict[int, object] = {}

        def policy_for(row: EvaluationRow, params: CompletionParams) -> Policy:
            place, model = places.get(row.execution_metadata.rollout_id), params.get("model")
            if place is None or served.setdefault(place, model) != model:
                raise ConfigurationError(
                    f"In training, {type(processor).__name__} must ask config.policy_factory with the episode's row, "
                    'and for one model. Give any other model a role, such as role="user" for a simulated user.'
                )
            return self._player.new_policy(place, self.jobs[place].attempts, params)

        async def play_one(place: int) -> None:
            await pipeline.play(job := self.jobs[place])
            if place not in served and not job.row.rollout_status.is_error():
                raise ConfigurationError(not_the_policy(processor))
            if generation:
                generation.leave(place)

        self._lane.own_policies = policy_for
        serving = [generation.serve(pipeline.caller, len(places))] if generation else []
        await all_or_none([*serving, *map(play_one, places.values())])

    async def _score(self, together: bool, hook: RowHook | None, pipeline: Pipeline) -> None:
        call = pipeline.caller.call
        groups = [[job] for job in self.jobs]
        if together:
            # A group is scored once, by the process that holds its first episode.
            rows = await call(partial(gather_rows, [job.row for job in self.jobs]))
            everyones = [Job(self._lane, row) for row in rows]
            everyones[self.own.start : self.own.stop] = self.jobs
            groups = [everyones[group.start : group.stop] for group in self.groups if group.start in self.own]

        async def score_group(group: list[Job]) -> None:
            await pipeline.score(group)
            if hook:
                for job in group:
                    await call(partial(hook, job.row))

        await all_or_none(map(score_group, groups))
        self.rows = await call(partial(gather_rows, [job.row for group in groups for job in group]))


def not_the_policy(processor: object) -> str:
    return (
        f"{type(processor).__name__} does not get its replies from config.policy_factory, so they would not be samples "
        "of the model in training. Use a built-in processor that calls a model, without a policy_factory of its own."
    )


def _stamped(journal: Journal, task: Task, group: int, member: int, rollout_id: str) -> EvaluationRow:
    return journal.stamp(task.new_row(), group, member, rollout_id)
