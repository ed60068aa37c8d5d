"""The model in training as an episode's policy. An episode has one for each set of parameters that it asks with."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from eval_protocol._clock import waiting
from eval_protocol.actions import Constraint
from eval_protocol.exceptions import ContextLengthError, DataLossError
from eval_protocol.models import Message
from eval_protocol.policies import Turn, TurnOptions, sampled_turn, token_problem
from eval_protocol.training._batches._episode import Episode, Prompt
from eval_protocol.training._batches._generation import Generation, TurnRequest
from eval_protocol.training._batches._transcript import Chat


class TrainingPolicy:
    def __init__(self, generation: Generation, chat: Chat, options: TurnOptions, episode: Episode) -> None:
        self._generation = generation
        self._chat = chat
        self._options = options
        self._episode = episode
        generation.expect(episode.place)

    async def complete(
        self,
        messages: Sequence[Message],
        tools: Sequence[dict[str, Any]] | None = None,
        *,
        constraint: Constraint | None = None,
    ) -> Turn:
        options, episode = self._options, self._episode
        tools, constraint = tools or options.tools, options.constraint(constraint)
        with waiting():
            await episode.one_at_a_time.acquire()
        try:
            prompt = episode.prompt(self._chat, messages, tools)
            request = self._request(prompt, constraint)
            sampled = await self._generation.sample(episode.place, request)
            fields = {"prompt_ids": prompt.ids, "completion_ids": sampled.ids, "logprobs": sampled.logprobs}
            if problem := token_problem(fields, None):
                raise DataLossError(problem, permanent=True)
            turn = sampled_turn(self._chat.template, request, sampled, tools)
            episode.add(prompt, sampled, turn.message)
            return turn
        finally:
            episode.one_at_a_time.release()

    def _request(self, prompt: Prompt, constraint: Constraint | None) -> TurnRequest:
        episode, images = self._episode, prompt.images
        settings = replace(self._options.settings, max_tokens=self._room_after(prompt), seed=episode.seed_for(prompt))
        if images is None:
            return TurnRequest(prompt.ids, settings, constraint)
        return TurnRequest(
            prompt.ids, settings, constraint, episode.reader.inputs(images, len(prompt.ids)), images.urls
        )

    def _room_after(self, prompt: Prompt) -> int:
        context, left = self._generation.context_length, self._episode.room_after(prompt)
        room = context - len(prompt.ids) if left is None else min(context - len(prompt.ids), left)
        if room < 1:
            raise ContextLengthError(
                f"A prompt of {len(prompt.ids)} tokens leaves no room: the model's context holds {context}, and "
                f"max_completion_length is {self._episode.max_length}.",
                permanent=True,
            )
        return min(room, self._options.settings.max_tokens or room)
