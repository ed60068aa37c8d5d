"""Any server with OpenAI's chat-completions API."""

from typing import Any

from eval_protocol.exceptions import ConfigurationError
from eval_protocol.policies._chat_policy import ChatPolicy
from eval_protocol.policies._cost import listed_prices
from eval_protocol.policies._http import Endpoint
from eval_protocol.policies._providers import PROVIDERS, source_of

# These let LiteLLM leave out or pass on parameters. All are passed on here, which satisfies both.
_SATISFIED = ("drop_params", "allowed_openai_params")
_LITELLM_ONLY = ("additional_drop_params", "api_version", "custom_llm_provider", "mock_response", "stream_timeout")


class OpenAIPolicy(ChatPolicy):
    def __init__(self, prefix: str, name: str, params: dict[str, Any]) -> None:
        if refused := [option for option in _LITELLM_ONLY if option in params]:
            raise ConfigurationError(
                f"{', '.join(refused)} is an option of LiteLLM. Remove it, or name the model litellm/{prefix}/{name}."
            )
        self._endpoint = Endpoint(prefix, params)
        address = self._endpoint.address
        extra_body = params.pop("extra_body", {})
        body = {option: value for option, value in params.items() if option not in _SATISFIED}
        super().__init__(
            self._endpoint.name,
            {**body, "model": name, **extra_body},
            listed_prices(prefix, name) if address.official else {},
            source=source_of("chat", f"{prefix}/{name}", None if address.official else address.url),
            send_reasoning=PROVIDERS[prefix].wants_reasoning_back,
        )

    async def _send(self, request: dict[str, Any]) -> dict[str, Any]:
        return await self._endpoint.post("/chat/completions", request)
