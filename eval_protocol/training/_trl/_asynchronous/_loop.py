"""What TRL's loop asks of a subclass, and what it is asked for in turn. Importing this imports TRL's trainer."""

import asyncio
import contextlib
import multiprocessing
import signal
import sys
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import aiohttp
from trl.trainer.async_grpo_trainer import AsyncRolloutLoop, Rollout

from eval_protocol._engine import cancel
from eval_protocol.exceptions import ConfigurationError, UnavailableError
from eval_protocol.policies import SampleRequest, SamplingSettings, error_for_status
from eval_protocol.training._batches import urls_in
from eval_protocol.training._trl._asynchronous._policy import NO_IMAGES, ServedModel
from eval_protocol.training._trl._asynchronous._run import AsyncRun, Episode
from eval_protocol.training._trl._prompts import EvalPrompts, dataset_of

if TYPE_CHECKING:
    from eval_protocol.training._trl._asynchronous._setup import Recipe

# Failures are counted over the last three batches of this many groups.
_GROUPS_IN_A_BATCH = 4


@dataclass
class _Exchange:
    """What passes between a turn and its request, around TRL's `generate_one_turn`, which takes only a prompt."""

    settings: SamplingSettings
    finish_reason: str | None = None


_exchange: ContextVar[_Exchange | None] = ContextVar("eval_protocol_exchange", default=None)


class EvalRolloutLoop(AsyncRolloutLoop):  # type: ignore[misc]
    _recipe: ClassVar["Recipe"]

    @classmethod
    def train_dataset(cls) -> Any:
        """The eval's rows, for the trainer. Select, filter and shuffle are fine."""
        evaluation, case = cls._recipe.find()
        prompts = EvalPrompts(evaluation, case)
        if with_image := next((row for row in prompts.rows if urls_in(row.messages)), None):
            raise ConfigurationError(NO_IMAGES.format(f"row {with_image.input_metadata.row_id} has"))
        return dataset_of([(prompts, index) for index in range(len(prompts.rows))])

    async def setup(self) -> None:
        """The work is done here and not in `__init__`, whose errors would not reach the trainer."""
        self._refuse_other_tasks()
        # TRL starts this process as a daemon, in which a scorer that uses multiprocessing would fail an assertion.
        multiprocessing.current_process().daemon = False
        evaluation, case = self._recipe.find()
        self._prompts = EvalPrompts(evaluation, case)
        try:
            self._prompts.task(next(iter(self.dataset))["prompt"], 0)
        except ConfigurationError as error:
            again = "The rollout process reads the eval's data again, so it must come out the same each time."
            raise ConfigurationError(f"{error} {again}") from None
        model = ServedModel(case.members[0], self.config, self.model_name, self.tokenizer, await self._context_length())
        # TRL gives up after a pass without a sample, and would blame equal rewards.
        watched = min(_GROUPS_IN_A_BATCH, self._max_dropped_groups or _GROUPS_IN_A_BATCH)
        self._eval = AsyncRun(evaluation, case, self._recipe, model, self._sample, self.config.num_generations, watched)
        self._was_interrupted = False
        await self._eval.start(self._prompts.rows)
        for number in (signal.SIGINT, signal.SIGTERM):
            with contextlib.suppress(NotImplementedError, RuntimeError):  # On Windows, or off the main thread.
                asyncio.get_running_loop().add_signal_handler(number, self._interrupt)

    def _refuse_other_tasks(self) -> None:
        if self.reward_funcs:
            raise ConfigurationError(
                "reward_funcs would give a reward to an episode that the eval could not score. Add their terms to the "
                "eval's score instead."
            )
        if self.tools or self.environment_factories:
            raise ConfigurationError(
                "tools and environment_factory would go unused. Give them to the eval's processor."
            )

    async def _context_length(self) -> int:
        async with self.session.get(f"{self.vllm_server_url}/v1/models", raise_for_status=True) as response:
            models = (await response.json())["data"]
        return int(max(model["max_model_len"] for model in models if model.get("max_model_len")))

    def _interrupt(self) -> None:
        self._was_interrupted = True
        self._stop_event.set()

    async def close(self) -> None:
        self._stop_event.set()  # After a failure, TRL's other tasks are still running.
        await self._eval.close(KeyboardInterrupt() if self._was_interrupted else sys.exception())

    async def generate_one(self, prompt: Any, tools: list[Callable[..., Any]], group_id: int = 0) -> Any:
        step = self.model_version
        episode = self._eval.begin(self._prompts.task(prompt, step), group_id, step)
        playing, stopped = asyncio.create_task(self._eval.play(episode)), asyncio.create_task(self._stop_event.wait())
        try:
            # When training ends, TRL waits for every episode, and kills this process if that takes 15 s.
            await asyncio.wait([playing, stopped], return_when=asyncio.FIRST_COMPLETED)
            if playing.done():
                playing.result()
        finally:
            await cancel([playing, stopped])
        ids = [token for record in episode.records for token in record.output_ids]
        return Rollout(episode.completion, ids, episode.records, rollout_id=episode.rollout_id)

    async def _score_group(self, group: Any) -> Any:
        """Rewards are filled in here, since a group's scorer runs after its first episodes have been handed over."""
        episodes = self._eval.take_group(group.group_id, group.completions)
        group.rollout_rewards = [episode.job.row.get_score() for episode in episodes]
        for reward, sequences in zip(group.rollout_rewards, group.completions_sequences, strict=True):
            if reward is None:
                sequences.clear()  # With no advantage, its tokens would still dilute the others' loss.
        samples = await super()._score_group(group)
        for episode in episodes:
            self._note_samples(episode, [sample for sample in samples if sample.completion is episode.completion])
        return samples

    def _note_samples(self, episode: Episode, samples: list[Any]) -> None:
        tokens = sum(int(sample.completion_mask.sum()) for sample in samples)
        self._eval.note_loss(episode, samples[0].advantage if samples else 0.0, tokens)

    async def _sample(self, request: SampleRequest) -> tuple[Any, str | None]:
        """Each call has a context of its own."""
        _exchange.set(exchange := _Exchange(request.settings))
        try:
            return await self.generate_one_turn(request.prompt_ids), exchange.finish_reason
        except aiohttp.ClientResponseError as error:
            raise error_for_status(error.status, error.message, f"vLLM at {self.vllm_server_url}") from None
        except (aiohttp.ClientError, TimeoutError) as error:
            raise UnavailableError(f"vLLM at {self.vllm_server_url} does not answer: {error!r}") from None

    async def _post(self, path: str, payload: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        """Adds where the eval says that a turn ends."""
        if (exchange := _exchange.get()) is None:
            return await super()._post(path, payload, *args, **kwargs)
        limits = {"max_tokens": exchange.settings.max_tokens, "stop": list(exchange.settings.stop)}
        payload.get("sampling_params", payload).update(limits)
        reply = await super()._post(path, payload, *args, **kwargs)
        exchange.finish_reason = reply["choices"][0].get("finish_reason")
        return reply
