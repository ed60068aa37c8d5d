"""The policy in training, for one episode. All its turns make one sequence, since TRL takes one for each prompt."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from eval_protocol.actions import Constraint
from eval_protocol.exceptions import ConfigurationError, ContextLengthError, DataLossError
from eval_protocol.models import Message, TurnTokens
from eval_protocol.policies import Sampled, Tools, Turn, TurnOptions, sampled_turn, token_problem
from eval_protocol.training._batches._generation import Generation, TurnRequest
from eval_protocol.training._batches._images import PromptImages, refuse_uncarried, urls_in
from eval_protocol.training._batches._transcript import Chat


@dataclass(frozen=True, kw_only=True)
class Episode:
    place: int
    """In this process's batch."""
    seed: int
    max_length: int | None
    """For everything after the first prompt, the environment's tokens included."""
    with_images: Sequence[Message]
    """The trainer's own prompt, if it has images."""


class TrainingPolicy:
    def __init__(self, generation: Generation, chat: Chat, options: TurnOptions, episode: Episode) -> None:
        self.turns: list[TurnTokens] = []
        self.was_cut_off = False
        self._generation = generation
        self._chat = chat
        self._options = options
        self._episode = episode
        self._shown: list[tuple[str, str]] = []
        self._images: PromptImages | None = None
        generation.expect(episode.place)

    async def complete(
        self,
        messages: Sequence[Message],
        tools: Sequence[dict[str, Any]] | None = None,
        *,
        constraint: Constraint | None = None,
    ) -> Turn:
        options = self._options
        tools, constraint = tools or options.tools, options.constraint(constraint)
        refuse_uncarried(messages, urls_in(self._episode.with_images))
        prompt = self._next_prompt(messages, tools) if self.turns else self._first_prompt(messages, tools)
        settings = replace(options.settings, max_tokens=self._room_after(prompt), seed=self._episode.seed)
        images = self._images
        request = TurnRequest(
            prompt,
            settings,
            constraint,
            images.inputs_for(prompt) if images else None,
            images.pictures if images else (),
        )
        sampled = await self._generation.sample(self._episode.place, request)
        turn = self._turn(request, sampled, tools)
        self._shown = [(message.role, message.text) for message in messages]
        return turn

    def _first_prompt(self, messages: Sequence[Message], tools: Tools | None) -> list[int]:
        chat, trainers = self._chat, self._episode.with_images
        if not trainers:
            return chat.template.encode(messages, tools)
        self._images = PromptImages.of(chat, messages, tools)
        if self._images.marks_tokens and chat.template.render(messages, tools) != chat.template.render(trainers):
            raise ConfigurationError(
                "TRL places this model's images by the dataset's prompt, and the episode starts with another one. "
                "With images, the environment cannot add to the first prompt, and the row cannot have tools."
            )
        return self._images.prompt_ids

    def _next_prompt(self, messages: Sequence[Message], tools: Tools | None) -> list[int]:
        reply, last = len(self._shown), self.turns[-1]
        kept = [(message.role, message.text) for message in messages[:reply]] == self._shown
        if not (kept and len(messages) > reply and messages[reply].role == "assistant"):
            raise ConfigurationError(
                "The processor changed earlier messages between turns, and TRL takes one sequence for an episode. "
                "Only append to them, or use eval_protocol.tokens.turns_to_samples with another trainer."
            )
        self._chat.notice_rewriting(messages, reply, tools)
        ended = last.completion_ids[-1] in self._chat.end_ids
        return last.prompt_ids + last.completion_ids + self._chat.after_reply(messages, reply, tools, ended=ended)

    def _room_after(self, prompt: list[int]) -> int:
        context, max_length = self._generation.context_length, self._episode.max_length
        used = len(prompt) - len(self.turns[0].prompt_ids) if self.turns else 0
        room = context - len(prompt) if max_length is None else min(context - len(prompt), max_length - used)
        if room < 1:
            raise ContextLengthError(
                f"A prompt of {len(prompt)} tokens leaves no room: the model's context holds {context}, and "
                f"max_completion_length is {max_length}.",
                permanent=True,
            )
        return min(room, self._options.settings.max_tokens or room)

    def _turn(self, request: TurnRequest, sampled: Sampled, tools: Tools | None) -> Turn:
        fields = {"prompt_ids": request.prompt_ids, "completion_ids": sampled.ids, "logprobs": sampled.logprobs}
        if problem := token_problem(fields, None):
            raise DataLossError(problem, permanent=True)
        turn = sampled_turn(self._chat.template, request, sampled, tools)
        self.turns.append(TurnTokens.model_validate(fields))
        self.was_cut_off = sampled.finish_reason == "length"
        return turn
