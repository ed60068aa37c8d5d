"""A training run without batches: episodes come one at a time, and go through one pipeline that stays open."""

import asyncio
import warnings
from collections.abc import Coroutine, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from eval_protocol._engine import Job, Lane, Pipeline, cancel, describe, on_rollout_loop
from eval_protocol._spec import Case, Evaluation
from eval_protocol.environments import SeedWarning
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import CompletionParams, EvaluationRow, generate_id
from eval_protocol.policies import Meter, Policy, SampleRequest
from eval_protocol.rollouts import check_seed, episode_to_replay
from eval_protocol.training._batches import Journal, Task, not_the_policy
from eval_protocol.training._trl._asynchronous._policy import AsyncPolicy, Sample, ServedModel, played_records
from eval_protocol.training._trl._eval_in_training import EvalInTraining

if TYPE_CHECKING:
    from eval_protocol.training._trl._asynchronous._setup import Recipe


@dataclass(eq=False)
class Episode:
    job: Job
    rollout_id: str
    group: list["Episode"]
    is_played: bool = False
    records: list[Any] = field(default_factory=list)
    """TRL's `TurnRecord`s, once it has been played to its end."""
    completion: list[dict[str, Any]] = field(default_factory=list)
    """For TRL's logs. TRL hands this very list back, which is how the episode is found again."""


class _Lane(Lane):
    def __init__(self, journal: Journal, params: CompletionParams) -> None:
        super().__init__(journal.logger, params)
        self._journal = journal

    def count(self, row: EvaluationRow, stored: str | None) -> None:
        self._journal.add([row])


class AsyncRun:
    """Call it on TRL's event loop, which is thus where scorers run and requests are sent."""

    def __init__(
        self,
        evaluation: Evaluation,
        case: Case,
        recipe: "Recipe",
        model: ServedModel,
        sample: Sample,
        group_size: int,
        groups_watched: int,
    ) -> None:
        self._evaluation = evaluation
        self._model = model
        self._sample = sample
        self._group_size = group_size
        self._in_training = EvalInTraining(evaluation, case, recipe.fixtures, Meter())
        self._engine = self._in_training.engine
        self._journal = self._in_training.journal("training", model.params, group_size)
        self._lane = _Lane(self._journal, model.params)
        self._lane.own_policies = self._policy
        self._groups: dict[int, list[Episode]] = {}
        self._sampled: dict[str | None, dict[object, list[Any]]] = {}
        """For each episode under way, by the model that was asked for."""
        self._playing: set[asyncio.Task[None]] = set()
        self._serving: list[asyncio.Task[None]] = []
        self._episodes_watched = groups_watched * group_size
        self._max_unscored = recipe.max_unscored
        self._seed_is_checked = False

    async def start(self, dataset: Iterable[EvaluationRow]) -> None:
        self._dataset = dataset
        loop = asyncio.get_running_loop()
        opened = asyncio.Event()

        async def hold_open(pipeline: Pipeline) -> None:
            self._pipeline, self._shares_loop = pipeline, asyncio.get_running_loop() is loop
            loop.call_soon_threadsafe(opened.set)
            await asyncio.Future()

        try:
            self._engine.set_up()
        except BaseException as error:
            await self.close(error)
            raise
        self._serving.append(asyncio.create_task(self._engine.run(hold_open)))
        await opened.wait()

    def begin(self, task: Task, group_id: int, step: int) -> Episode:
        group, rollout_id = self._groups.setdefault(group_id, []), generate_id()
        self._journal.begin_batch(step)
        stamp = partial(self._journal.stamp, group=group_id, member=len(group), rollout_id=rollout_id)
        first = stamp(task.new_row())
        # A group belongs to the step at which it began, as in TRL's count of staleness.
        training = (group[0].job.row if group else first).execution_metadata.training

        def in_step(row: EvaluationRow) -> EvaluationRow:
            row.execution_metadata.training = training and training.model_copy()
            return row

        group.append(
            Episode(Job(self._lane, in_step(first), lambda: in_step(stamp(task.new_row()))), rollout_id, group)
        )
        return group[-1]

    async def play(self, episode: Episode) -> None:
        """It is scored too. Where the scorer takes a whole group, that is left to the last of them to end."""
        self._playing.add(task := asyncio.create_task(self._on_pipeline(self._play(episode))))
        try:
            await task
        finally:
            self._playing.discard(task)

    async def _on_pipeline(self, work: Coroutine[Any, Any, None]) -> None:
        await (work if self._shares_loop else on_rollout_loop(work))

    async def _play(self, episode: Episode) -> None:
        job, sampled = episode.job, self._sampled.setdefault(episode.rollout_id, {})
        try:
            await self._pipeline.play(job)
        finally:
            del self._sampled[episode.rollout_id]
        if not job.row.rollout_status.is_error():
            if (records := played_records(job.row, next(iter(sampled.values()), ()))) is None:
                raise ConfigurationError(not_the_policy(self._evaluation.rollout_processor))
            episode.records = records
            shown = job.row.messages[len(job.fresh().messages) :] or job.row.messages[-1:]
            episode.completion += [{"role": message.role, "content": message.text} for message in shown]
        episode.is_played = True
        if self._evaluation.mode == "pointwise":
            await self._score([job])
        elif sum(member.is_played for member in episode.group) == self._group_size:
            await self._score([member.job for member in episode.group])

    def _policy(self, row: EvaluationRow, params: CompletionParams) -> Policy:
        by_model, model = self._sampled.get(row.execution_metadata.rollout_id), params.get("model")
        if by_model is None or by_model.keys() - {model}:
            raise ConfigurationError(
                f"In training, {type(self._evaluation.rollout_processor).__name__} must ask config.policy_factory with "
                'the episode\'s row, and for one model. Give any other model a role, such as role="user".'
            )
        records = by_model.setdefault(model, [])
        return AsyncPolicy(self._model, self._model.options(params), self._on_trls_loop, records)

    async def _on_trls_loop(self, request: SampleRequest) -> Any:
        return await self._pipeline.caller.call(partial(self._sample, request))

    async def _score(self, jobs: list[Job]) -> None:
        await self._pipeline.stream(iter([jobs]), 1)
        self._in_training.pass_on_remarks(rows := [job.row for job in jobs])
        self._in_training.stop_if_most_fail(rows, self._episodes_watched, self._max_unscored)
        await self._check_seed(jobs[0])

    async def _check_seed(self, job: Job) -> None:
        if self._seed_is_checked or job.row.get_score() is None or not episode_to_replay([job.row]):
            return
        self._seed_is_checked = True
        processor, config = self._evaluation.rollout_processor, self._pipeline.attempts.config(self._lane)
        if warning := (await check_seed(processor, config, job.row, job.fresh, self._dataset)).warning:
            warnings.warn(warning, SeedWarning, stacklevel=1)

    def take_group(self, group_id: int, completions: Sequence[object]) -> list[Episode]:
        """In TRL's order, which is that in which they ended."""
        by_completion = {id(episode.completion): episode for episode in self._groups.pop(group_id)}
        return [by_completion[id(completion)] for completion in completions]

    def note_loss(self, episode: Episode, advantage: float, tokens: int) -> None:
        row = episode.job.row
        if episode.job.attempts and (training := row.execution_metadata.training):
            training.advantage, training.tokens_in_loss = advantage, tokens
            self._journal.logger.log(row)

    async def close(self, error: BaseException | None) -> None:
        """Episodes that are under way are stored as aborted."""
        failure = None if error is None else describe(error)
        try:
            await cancel(list(self._playing))
            await cancel(self._serving)
            self._journal.close("The run was interrupted." if isinstance(error, KeyboardInterrupt) else failure)
        finally:
            await self._engine.clean_up()
