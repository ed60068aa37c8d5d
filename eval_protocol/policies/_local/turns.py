"""From parameters and messages to a request, and from sampled ids to a turn. Evaluation and training share these."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from pydantic import BaseModel

from eval_protocol._optional import require
from eval_protocol.actions import Constraint
from eval_protocol.exceptions import ConfigurationError, InvalidArgumentError
from eval_protocol.models import TurnTokens, Usage
from eval_protocol.policies._errors import excerpt
from eval_protocol.policies._local.settings import Sampled, SampleRequest, SamplingSettings
from eval_protocol.policies._local.template import ChatTemplate
from eval_protocol.policies._local.tool_syntax import Tools
from eval_protocol.policies._params import take
from eval_protocol.policies._policy import Turn

# Values that ask for what happens anyway. A streamed reply is the same reply.
_ALREADY_SO = {"n": (1,), "stream": (True, False), "tool_choice": ("auto",), "parallel_tool_calls": (True,)}


@dataclass(frozen=True)
class TurnOptions:
    settings: SamplingSettings
    response_format: Constraint | None
    tools: Tools | None
    template: dict[str, Any]

    @classmethod
    def take(cls, params: dict[str, Any]) -> Self:
        """The options in completion_params, from which they are removed. What is left, no local model supports."""
        template = dict(take(params, "chat_template_kwargs") or {})
        template |= {name: params.pop(name) for name in ("chat_template", "reasoning_effort") if name in params}
        for name in [name for name, value in params.items() if value in _ALREADY_SO.get(name, ())]:
            del params[name]
        response_format = _constraint_of(take(params, "response_format"))
        return cls(SamplingSettings.take(params), response_format, take(params, "tools"), template)

    def constraint(self, given: Constraint | None) -> Constraint | None:
        if given and self.response_format:
            raise ConfigurationError("completion_params has response_format, and the eval has a constraint. Keep one.")
        return given or self.response_format


def encode_with_images(processor: Any, text: str, pictures: Sequence[Any]) -> tuple[list[int], dict[str, Any]]:
    """A rendered prompt's ids, and what else the model must be given with them."""
    inputs = dict(processor(text=[text], images=[list(pictures)], add_special_tokens=False, return_tensors="pt"))
    inputs.pop("attention_mask", None)
    return inputs.pop("input_ids")[0].tolist(), inputs


def sampled_turn(template: ChatTemplate, request: SampleRequest, sampled: Sampled, tools: Tools | None) -> Turn:
    prompt, ids = request.prompt_ids, sampled.ids
    message = template.decode(prompt, ids, tools, stop=request.settings.stop, constrained=bool(request.constraint))
    tokens = TurnTokens(prompt_ids=prompt, completion_ids=ids, logprobs=sampled.logprobs)
    return Turn(
        message=message,
        finish_reason="tool_calls" if message.tool_calls and sampled.finish_reason == "stop" else sampled.finish_reason,
        usage=Usage(prompt_tokens=len(prompt), completion_tokens=len(ids), total_tokens=len(prompt) + len(ids)),
        tokens=None if request.image_inputs else tokens,
        token_error="The prompt holds an image, which its token ids do not carry." if request.image_inputs else None,
    )


def _constraint_of(response_format: object) -> Constraint | None:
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
