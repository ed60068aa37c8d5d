"""Providers outside the table, through LiteLLM."""

import json
import os
from collections.abc import Sequence
from typing import Any

from eval_protocol._clock import time_limit
from eval_protocol._dialects import CHAT, LITELLMS_OWN, quirks_of, well_formed
from eval_protocol._optional import require
from eval_protocol._secrets import is_secret_name, redact, remember
from eval_protocol.exceptions import ConfigurationError, DeadlineExceededError, EvalProtocolError, UnreachableError
from eval_protocol.models import Message, native_of
from eval_protocol.policies._chat_policy import ChatPolicy, read_turn
from eval_protocol.policies._cost import listed_prices
from eval_protocol.policies._errors import error_for_status, excerpt
from eval_protocol.policies._params import DEFAULT_TIMEOUT, take, take_timeout
from eval_protocol.policies._per_loop import loop_resources
from eval_protocol.policies._policy import Turn
from eval_protocol.policies._providers import PROVIDERS, fallback_url, source_of

# Each customer has an address of their own there, so a base_url is still the provider.
_ADDRESS_PER_CUSTOMER = ("azure", "bedrock", "databricks", "litellm_proxy", "sagemaker", "vertex_ai", "watsonx")
# LiteLLM reads its own fields of a message for these. For any other, it hands them to the server as they are.
_TRANSLATED = ("anthropic", "bedrock", "gemini", "litellm_proxy", "vertex_ai")


class LiteLLMPolicy(ChatPolicy):
    def __init__(self, model: str, params: dict[str, Any]) -> None:
        for option in ("http_client", "proxy", "max_response_bytes"):
            if option in params:
                raise ConfigurationError(f"{option} is not supported for {model}, which goes through LiteLLM.")
        if (api := params.pop("api", CHAT.name)) != CHAT.name:
            raise ConfigurationError(f"api={api!r} is not supported for {model}, since LiteLLM chooses the format.")
        if params.get("stream"):
            params.setdefault("stream_options", {"include_usage": True})
        self._litellm = _import_litellm(model)
        self._timeout = take_timeout(params) or DEFAULT_TIMEOUT
        _remember_keys(params)
        own_url = take(params, "base_url", "api_base")
        prefix, name = self._provider_of(model)
        self._translated = prefix.startswith(_TRANSLATED)
        if url := own_url or fallback_url():
            params["api_base"] = url
            if not (own_url and prefix.startswith(_ADDRESS_PER_CUSTOMER)):
                # Without a key, LiteLLM would send the provider's from the environment to this other address.
                shared_key = url == fallback_url() and os.environ.get("EP_LLM_API_KEY")
                params.setdefault("api_key", shared_key or "none")
        request = params | {"model": model, "timeout": self._timeout, "max_retries": 0}
        prices = listed_prices(prefix, name) if not url or prefix.startswith(_ADDRESS_PER_CUSTOMER) else {}
        self._source = source_of(CHAT.name, f"litellm/{prefix}/{name}", str(url) if url else None)
        super().__init__(f"{model}, through LiteLLM,", request, prices, quirks_of(prefix, name))

    def _provider_of(self, model: str) -> tuple[str, str]:
        try:
            name, prefix, *_ = self._litellm.get_llm_provider(model)
        except self._litellm.BadRequestError:
            raise ConfigurationError(f"LiteLLM does not know the provider of {model!r}. {_advice(model)}") from None
        return prefix, name

    async def _ask(
        self, messages: Sequence[Message], tools: Sequence[dict[str, Any]] | None, more: dict[str, Any]
    ) -> Turn:
        body = await self._send(CHAT.write_request(messages, tools, self._params | more, self._source))
        if self._translated:
            return read_turn(body, self._server, self._source)
        for choice in body.get("choices") or ():
            choice["message"] = _as_the_server_sent(choice["message"])
        turn = read_turn(body, self._server, self._source)
        if self._params.get("stream") and (native := native_of(turn.message)):
            # In a stream, LiteLLM hides what the server called its reasoning, and the wrong name can get a 400.
            native.pop("reasoning_as", None)
        return turn

    async def _send(self, request: dict[str, Any]) -> dict[str, Any]:
        messages = well_formed(json.dumps(request["messages"], ensure_ascii=False))
        throttle = (await loop_resources()).throttles[request["model"], request.get("api_base")]
        return await throttle.run(lambda: self._call(request | {"messages": json.loads(messages)}))

    async def _call(self, request: dict[str, Any]) -> dict[str, Any]:
        import openai  # LiteLLM's errors derive from this package's.

        try:
            async with time_limit(self._timeout):
                reply = await self._litellm.acompletion(**request)
                if not request.get("stream"):
                    return dict(reply.model_dump(warnings=False))
                completion = CHAT.stream(self._server)
                async for chunk in reply:
                    completion.add(chunk.model_dump(warnings=False))
                return completion.result()
        except (TimeoutError, openai.APITimeoutError):
            raise DeadlineExceededError(f"{self._server} did not finish its reply in {self._timeout:g} s.") from None
        except openai.OpenAIError as error:
            raise self._translate(error) from None

    def _translate(self, error: Exception) -> EvalProtocolError:
        if isinstance(error, self._litellm.UnsupportedParamsError):
            return ConfigurationError(f"{self._server} refused a parameter: {excerpt(str(error))}")
        if "Cannot connect to host" in str(error) or "Connection error" in str(error):
            return UnreachableError(f"{self._server} cannot be reached: {excerpt(str(error))}")
        headers = getattr(error, "litellm_response_headers", None) or {}
        lowered = {name.lower(): value for name, value in headers.items()}
        return error_for_status(getattr(error, "status_code", None) or 500, str(error), self._server, headers=lowered)


def _as_the_server_sent(message: dict[str, Any]) -> dict[str, Any]:
    """LiteLLM gathers the fields that it does not know into one, and gives `reasoning` another name."""
    fields = (message.pop(LITELLMS_OWN, None) or {}) | {name: v for name, v in message.items() if v is not None}
    if "reasoning" in fields and fields["reasoning"] == fields.get("reasoning_content"):
        del fields["reasoning_content"]
    return fields


def _import_litellm(model: str) -> Any:
    # Without this, the import fetches a price table from the internet.
    os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    purpose = f"{model!r} has no built-in provider. {_advice(model)} Any other provider"
    litellm = require("litellm", purpose=purpose, install="litellm")
    litellm.suppress_debug_info = True
    return litellm


def _advice(model: str) -> str:
    return (
        f"Use hf/{model} to run it in this process, openai/{model} with base_url for a compatible server, "
        f"or one of these prefixes: {', '.join(PROVIDERS)}."
    )


def _remember_keys(params: dict[str, Any]) -> None:
    """LiteLLM finds keys by itself and may quote them in errors, so every one in reach is hidden."""
    redact(params)
    for name, value in os.environ.items():
        if is_secret_name(name) and len(value) >= 16:
            remember(value)
