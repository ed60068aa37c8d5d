"""`hf/NAME`: a transformers model in this process."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from eval_protocol._clock import waiting
from eval_protocol.actions import Constraint
from eval_protocol.exceptions import ConfigurationError, DeadlineExceededError
from eval_protocol.models import Message
from eval_protocol.policies._cost import cost_of, take_prices
from eval_protocol.policies._local.engine import Job, engine_for
from eval_protocol.policies._local.settings import Sampled, SampleRequest
from eval_protocol.policies._local.source import ModelSource
from eval_protocol.policies._local.template import ChatTemplate, image_urls
from eval_protocol.policies._local.tool_syntax import Tools
from eval_protocol.policies._local.turns import TurnOptions, encode_with_images, open_image, sampled_turn
from eval_protocol.policies._params import take, take_timeout
from eval_protocol.policies._policy import Turn

if TYPE_CHECKING:
    from eval_protocol.policies._local.loading import Loaded


class LocalPolicy:
    def __init__(self, name: str, params: dict[str, Any]) -> None:
        params |= {option: value for option, value in params.pop("extra_body", {}).items() if value is not None}
        source = ModelSource.take(name, params)
        self._options = TurnOptions.take(params)
        self._wants_logprobs = bool(take(params, "logprobs") or self._options.settings.top_logprobs)
        self._timeout = take_timeout(params)
        self._prices = take_prices(params)
        if params:
            raise ConfigurationError(f"hf/{name} runs in this process, and does not support: {', '.join(params)}.")
        self._engine = engine_for(source)
        self._template: ChatTemplate | None = None

    async def complete(
        self,
        messages: Sequence[Message],
        tools: Sequence[dict[str, Any]] | None = None,
        *,
        constraint: Constraint | None = None,
    ) -> Turn:
        tools, constraint = tools or self._options.tools, self._options.constraint(constraint)
        job = Job(partial(self._prepare, list(messages), tools, constraint), partial(self._finish, tools))
        try:
            with waiting():  # For the model to load, and on the other episodes that share its batch.
                return await asyncio.wait_for(asyncio.wrap_future(self._engine.submit(job)), self._timeout)
        except TimeoutError:
            raise DeadlineExceededError(
                f"The model did not finish in {self._timeout:g} s, loading and queueing included. Raise timeout."
            ) from None

    def _template_of(self, loaded: "Loaded") -> ChatTemplate:
        if self._template is None:
            self._template = ChatTemplate(loaded.tokenizer, self._options.template, processor=loaded.processor)
        return self._template

    def _prepare(
        self, messages: list[Message], tools: Tools | None, constraint: Constraint | None, loaded: "Loaded"
    ) -> SampleRequest:
        template = self._template_of(loaded)
        if not (urls := [url for message in messages for url in image_urls(message)]):
            return SampleRequest(template.encode(messages, tools), self._options.settings, constraint)
        pictures = [open_image(url) for url in urls]
        ids, inputs = encode_with_images(loaded.processor, template.render(messages, tools), pictures)
        return SampleRequest(ids, self._options.settings, constraint, inputs)

    def _finish(self, tools: Tools | None, loaded: "Loaded", request: SampleRequest, sampled: Sampled) -> Turn:
        turn = sampled_turn(self._template_of(loaded), request, sampled, tools)
        if self._wants_logprobs:
            turn.message.logprobs = _openai_logprobs(sampled, loaded.tokenizer)
        return replace(turn, cost=cost_of(turn.usage, self._prices, None, {}))


def _openai_logprobs(sampled: Sampled, tokenizer: Any) -> dict[str, Any]:
    def entry(token: int, logprob: float) -> dict[str, Any]:
        return {"token": tokenizer.decode([token]), "logprob": logprob}

    alternatives = sampled.top_logprobs or [{}] * len(sampled.ids)
    content = [
        entry(token, logprob) | {"top_logprobs": [entry(*other) for other in others.items()]}
        for token, logprob, others in zip(sampled.ids, sampled.logprobs, alternatives, strict=True)
    ]
    return {"content": content}
