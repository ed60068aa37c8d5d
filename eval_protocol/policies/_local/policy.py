"""`hf/NAME`: a transformers model in this process."""

import asyncio
import base64
import io
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from eval_protocol._optional import require
from eval_protocol.actions import Constraint
from eval_protocol.exceptions import ConfigurationError, DeadlineExceededError, InvalidArgumentError
from eval_protocol.models import Message, TurnTokens, Usage
from eval_protocol.policies._cost import cost_of, take_prices
from eval_protocol.policies._errors import excerpt
from eval_protocol.policies._local.engine import Job, engine_for
from eval_protocol.policies._local.settings import Sampled, SampleRequest, SamplingSettings
from eval_protocol.policies._local.source import ModelSource
from eval_protocol.policies._local.template import ChatTemplate, image_urls
from eval_protocol.policies._local.tool_syntax import Tools
from eval_protocol.policies._params import take, take_timeout
from eval_protocol.policies._policy import Turn

if TYPE_CHECKING:
    from eval_protocol.policies._local.loading import Loaded

# Values that ask for what happens anyway. A streamed reply is the same reply.
_ALREADY_SO = {"n": (1,), "stream": (True, False), "tool_choice": ("auto",), "parallel_tool_calls": (True,)}
IMAGES_ARE_NOT_IDS = "The prompt holds an image, which its token ids do not carry."


class LocalPolicy:
    def __init__(self, name: str, params: dict[str, Any]) -> None:
        params |= {option: value for option, value in params.pop("extra_body", {}).items() if value is not None}
        source = ModelSource.take(name, params)
        self._settings = SamplingSettings.take(params)
        self._wants_logprobs = bool(take(params, "logprobs") or self._settings.top_logprobs)
        self._format = constraint_of(take(params, "response_format"))
        self._tools = take(params, "tools")
        self._timeout = take_timeout(params)
        self._prices = take_prices(params)
        self._template_options = dict(take(params, "chat_template_kwargs") or {})
        self._template_options |= {o: params.pop(o) for o in ("chat_template", "reasoning_effort") if o in params}
        if refused := [option for option, value in params.items() if value not in _ALREADY_SO.get(option, ())]:
            raise ConfigurationError(f"hf/{name} runs in this process, and does not support: {', '.join(refused)}.")
        self._engine = engine_for(source)
        self._template: ChatTemplate | None = None

    async def complete(
        self,
        messages: Sequence[Message],
        tools: Sequence[dict[str, Any]] | None = None,
        *,
        constraint: Constraint | None = None,
    ) -> Turn:
        if constraint and self._format:
            raise ConfigurationError("completion_params has response_format, and the eval has a constraint. Keep one.")
        tools = tools or self._tools
        job = Job(
            partial(self._prepare, list(messages), tools, constraint or self._format), partial(self._finish, tools)
        )
        try:
            return await asyncio.wait_for(asyncio.wrap_future(self._engine.submit(job)), self._timeout)
        except TimeoutError:
            raise DeadlineExceededError(
                f"The model did not finish in {self._timeout:g} s, loading and queueing included. Raise timeout."
            ) from None

    def _template_of(self, loaded: "Loaded") -> ChatTemplate:
        if self._template is None:
            self._template = ChatTemplate(loaded.tokenizer, self._template_options, processor=loaded.processor)
        return self._template

    def _prepare(
        self, messages: list[Message], tools: Tools | None, constraint: Constraint | None, loaded: "Loaded"
    ) -> SampleRequest:
        template = self._template_of(loaded)
        if not (urls := [url for message in messages for url in image_urls(message)]):
            return SampleRequest(template.encode(messages, tools), self._settings, constraint)
        text = template.render(messages, tools)
        images = [[open_image(url) for url in urls]]
        inputs = dict(loaded.processor(text=[text], images=images, add_special_tokens=False, return_tensors="pt"))
        inputs.pop("attention_mask", None)
        return SampleRequest(inputs.pop("input_ids")[0].tolist(), self._settings, constraint, inputs)

    def _finish(self, tools: Tools | None, loaded: "Loaded", request: SampleRequest, sampled: Sampled) -> Turn:
        prompt, ids = request.prompt_ids, sampled.ids
        constrained = request.constraint is not None
        message = self._template_of(loaded).decode(
            prompt, ids, tools, stop=self._settings.stop, constrained=constrained
        )
        if self._wants_logprobs:
            message.logprobs = _openai_logprobs(sampled, loaded.tokenizer)
        usage = Usage(prompt_tokens=len(prompt), completion_tokens=len(ids), total_tokens=len(prompt) + len(ids))
        tokens = TurnTokens(prompt_ids=prompt, completion_ids=ids, logprobs=sampled.logprobs)
        called = message.tool_calls and sampled.finish_reason == "stop"
        return Turn(
            message=message,
            finish_reason="tool_calls" if called else sampled.finish_reason,
            usage=usage,
            cost=cost_of(usage, self._prices, None, {}),
            tokens=None if request.image_inputs else tokens,
            token_error=IMAGES_ARE_NOT_IDS if request.image_inputs else None,
        )


def constraint_of(response_format: object) -> Constraint | None:
    match response_format:
        case None | {"type": "text"}:
            return None
        case {"type": "json_object"}:
            return Constraint(json_schema={"type": "object"})
        case {"type": "json_schema", "json_schema": {"schema": dict(schema)}}:
            return Constraint(json_schema=schema)
        case type() as model if issubclass(model, BaseModel):
            return Constraint(json_schema=model.model_json_schema())
    raise ConfigurationError(f"response_format is {response_format!r}; use text, json_object or json_schema.")


def open_image(url: str) -> Any:
    pillow = require("PIL.Image", purpose="An image in a message", install="pillow")
    header, _, data = url.partition(",")
    if not (header.startswith("data:") and header.endswith(";base64")):
        raise ConfigurationError(f"hf/ takes an image as a base64 data: URL, and does not fetch {excerpt(url)}")
    try:
        return pillow.open(io.BytesIO(base64.b64decode(data))).convert("RGB")
    except (OSError, ValueError) as error:
        raise InvalidArgumentError(f"An image in the messages cannot be read: {error}", permanent=True) from None


def _openai_logprobs(sampled: Sampled, tokenizer: Any) -> dict[str, Any]:
    def entry(token: int, logprob: float) -> dict[str, Any]:
        return {"token": tokenizer.decode([token]), "logprob": logprob}

    alternatives = sampled.top_logprobs or [{}] * len(sampled.ids)
    content = [
        entry(token, logprob) | {"top_logprobs": [entry(*other) for other in others.items()]}
        for token, logprob, others in zip(sampled.ids, sampled.logprobs, alternatives, strict=True)
    ]
    return {"content": content}
