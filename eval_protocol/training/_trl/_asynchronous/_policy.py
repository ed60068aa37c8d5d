"""The policy in asynchronous training. Each call is rendered as an evaluation would, and sampled by TRL's loop."""

import json
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

from eval_protocol._clock import waiting
from eval_protocol.actions import Constraint
from eval_protocol.exceptions import ConfigurationError, ContextLengthError, DataLossError
from eval_protocol.models import CompletionParams, EvaluationRow, Message
from eval_protocol.policies import (
    ChatTemplate,
    Sampled,
    SampleRequest,
    Turn,
    TurnOptions,
    image_urls,
    sampled_turn,
    token_problem,
)
from eval_protocol.training._trl._options import as_the_loss_assumes, training_params, turn_options

NO_IMAGES = "AsyncGRPOTrainer trains on text only, and {} an image. Use prepare_training with GRPOTrainer."
_NO_CONSTRAINTS = (
    "Replies cannot be constrained with AsyncGRPOTrainer, which would take the constraint for a gap between vLLM and "
    "the trainer. Remove the constraint or response_format, or use prepare_training with GRPOTrainer."
)

Sample = Callable[[SampleRequest], Awaitable[tuple[Any, str | None]]]
"""Gives TRL's `TurnRecord`, and why the reply ended."""


class ServedModel:
    """The model in training, as all episodes share it."""

    def __init__(self, params: CompletionParams, config: Any, name: str, tokenizer: Any, context_length: int) -> None:
        sampling = {setting: getattr(config, setting) for setting in ("temperature", "top_p", "top_k", "min_p")}
        lacking = {"repetition_penalty": None, "generation_kwargs": None, "use_vllm": True}
        self._as_grpo = SimpleNamespace(**sampling, **lacking, chat_template_kwargs=config.chat_template_kwargs)
        self.params = training_params(params, self._as_grpo, name)
        self._tokenizer = tokenizer
        self._context_length = context_length
        self._longest_reply: int = config.max_completion_length
        self._templates: dict[str, ChatTemplate] = {}
        self.template_for(self.options({key: value for key, value in self.params.items() if key != "system_prompt"}))

    def options(self, params: CompletionParams) -> TurnOptions:
        options = turn_options(as_the_loss_assumes(params, self._as_grpo))
        if options.response_format:
            raise ConfigurationError(_NO_CONSTRAINTS)
        return options

    def template_for(self, options: TurnOptions) -> ChatTemplate:
        key = json.dumps(options.template, default=repr)
        if key not in self._templates:
            self._templates[key] = ChatTemplate(self._tokenizer, options.template)
        return self._templates[key]

    def room_after(self, prompt: list[int]) -> int:
        if len(prompt) >= self._context_length:
            raise ContextLengthError(
                f"The prompt has {len(prompt)} tokens, and the server's context holds {self._context_length}.",
                permanent=True,
            )
        return min(self._context_length - len(prompt), self._longest_reply)


@dataclass(frozen=True)
class AsyncPolicy:
    model: ServedModel
    options: TurnOptions
    sample: Sample
    records: list[Any]
    """The episode's, from all its policies and attempts."""

    async def complete(
        self,
        messages: Sequence[Message],
        tools: Sequence[dict[str, Any]] | None = None,
        *,
        constraint: Constraint | None = None,
    ) -> Turn:
        if constraint:
            raise ConfigurationError(_NO_CONSTRAINTS)
        if any(map(image_urls, messages)):
            raise ConfigurationError(NO_IMAGES.format("a message holds"))
        template, settings = self.model.template_for(self.options), self.options.settings
        tools = tools or self.options.tools
        prompt = template.encode(messages, tools)
        room = self.model.room_after(prompt)
        request = SampleRequest(prompt, replace(settings, max_tokens=min(room, settings.max_tokens or room)))
        with waiting():  # The server queues requests, and pauses them all while its weights are replaced.
            record, reason = await self.sample(request)
        ids, logprobs = record.output_ids, record.output_log_probs
        if problem := token_problem({"prompt_ids": prompt, "completion_ids": ids, "logprobs": logprobs}, None):
            raise DataLossError(problem, permanent=True)
        self.records.append(record)
        return sampled_turn(template, request, Sampled(ids, logprobs, finish_reason=reason), tools)


def played_records(row: EvaluationRow, records: Iterable[Any]) -> list[Any] | None:
    """A record for each of the policy's calls that the row counts. None if it has none, or one from another model."""
    by_tokens = {_key(record.prompt_ids, record.output_ids, record.output_log_probs): record for record in records}
    kept = zip(row.execution_metadata.calls or (), row.get_calls(), strict=True)
    turns = [call.tokens for delta, call in kept if delta.is_played]
    found = [turn and by_tokens.get(_key(turn.prompt_ids, turn.completion_ids, turn.logprobs or ())) for turn in turns]
    return in_stretches(found) if found and all(found) else None


def _key(*parts: Iterable[float]) -> tuple[tuple[float, ...], ...]:
    return tuple(map(tuple, parts))


def in_stretches(records: Iterable[Any]) -> list[Any]:
    """Each call right after the one that it extends. TRL merges only neighbours, and a sub-agent's come between."""
    stretches: list[list[Any]] = []
    for record in records:
        for stretch in reversed(stretches):
            seen = stretch[-1].prompt_ids + stretch[-1].output_ids
            if record.prompt_ids[: len(seen)] == seen:
                stretch.append(record)
                break
        else:
            stretches.append([record])
    return [record for stretch in stretches for record in stretch]
