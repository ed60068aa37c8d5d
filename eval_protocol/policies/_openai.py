"""A server that we call ourselves, in whichever dialect it needs."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from eval_protocol._dialects import CHAT, DIALECTS, Dialect, excerpt, quirks_of
from eval_protocol.exceptions import ConfigurationError, ContextLengthError, EvalProtocolError
from eval_protocol.models import Message
from eval_protocol.policies._chat_policy import ChatPolicy
from eval_protocol.policies._cost import listed_prices
from eval_protocol.policies._errors import words_of
from eval_protocol.policies._http import Endpoint
from eval_protocol.policies._manner import REFUSALS, Manner, Manners
from eval_protocol.policies._policy import Turn
from eval_protocol.policies._providers import PROVIDERS, source_of
from eval_protocol.policies._truncation import TruncationWatch

# These let LiteLLM leave out or pass on parameters. All are passed on here, which satisfies both.
_SATISFIED = ("drop_params", "allowed_openai_params")
_LITELLM_ONLY = ("additional_drop_params", "api_version", "custom_llm_provider", "mock_response", "stream_timeout")
_OLLAMAS_PORT = urlsplit(PROVIDERS["ollama"].url).port


class OpenAIPolicy(ChatPolicy):
    def __init__(self, prefix: str, name: str, params: dict[str, Any]) -> None:
        if refused := [option for option in _LITELLM_ONLY if option in params]:
            raise ConfigurationError(
                f"{', '.join(refused)} is an option of LiteLLM. Remove it, or name the model litellm/{prefix}/{name}."
            )
        self._endpoint = Endpoint(prefix, params)
        address = self._endpoint.address
        api, extra_body = params.pop("api", None), params.pop("extra_body", {})
        body = {option: value for option, value in params.items() if option not in _SATISFIED}
        served_by = "ollama" if prefix == "openai" and urlsplit(address.url).port == _OLLAMAS_PORT else prefix
        super().__init__(
            self._endpoint.name,
            {**body, "model": name, **extra_body},
            listed_prices(prefix, name) if address.official else {},
            quirks_of(served_by, name),
        )
        verbatim = {option: self._params[option] for option in extra_body if option in self._params}
        portable = {option: value for option, value in self._params.items() if option not in verbatim}
        self._manners = Manners(served_by, portable | {"model": name}, verbatim, api, at_home=address.official)
        self._manner = self._manners.first
        url = None if address.official else address.url
        self._sources = {api: source_of(api, f"{prefix}/{name}", url) for api in DIALECTS}
        self._watch = TruncationWatch(self._server) if self._quirks.drops_old_messages else None

    @property
    def api(self) -> str:
        """The dialect that the next request will be in."""
        return self._manner.api

    async def _ask(
        self, messages: Sequence[Message], tools: Sequence[dict[str, Any]] | None, more: dict[str, Any]
    ) -> Turn:
        """A refused request costs nothing, so it is sent again at once when the fault was ours."""
        manner = self._manner
        refusals: dict[Manner, EvalProtocolError] = {}
        native_refusal = None
        while True:
            fields: dict[str, Any] = {}
            try:
                fields = self._manners.fields(manner, more, with_tools=bool(tools))
                dialect = DIALECTS[manner.api]
                body = await self._send(dialect, self._write(dialect, messages, tools, fields))
                break
            except REFUSALS as error:
                refusals[manner] = error
                following = self._manners.corrected(manner, error, fields)
                if following is None or following in refusals:
                    following = self._manners.fallback(manner, error, messages)
                    native_refusal = (manner, error) if following else native_refusal
                if following is None or following in refusals:
                    raise self._final(manner, error, native_refusal) from None
                manner = following
        if refusals or manner.api not in self._manners.has_answered:
            self._learn(manner, refusals, native_refusal)
        turn = self._read(dialect, body)
        if self._watch and turn.usage:
            self._watch.check(messages, tools, turn.usage.prompt_tokens)
        return turn

    def _final(
        self, manner: Manner, error: EvalProtocolError, native: tuple[Manner, EvalProtocolError] | None
    ) -> EvalProtocolError:
        # When both formats refuse, the provider's own knows better why.
        if native and not isinstance(error, ContextLengthError) and words_of(native[1]):
            manner, error = native
        if advice := self._manners.advice(manner, error):
            error.args = (f"{error}\n{advice}",)
        return error

    def _learn(
        self, manner: Manner, refusals: dict[Manner, EvalProtocolError], native: tuple[Manner, EvalProtocolError] | None
    ) -> None:
        """Keeps what was true of the model, and not what was true of one conversation."""
        answered, learned = self._manners.has_answered, manner
        if native and manner.api == CHAT.name:
            refused, error = native
            warnings.warn(
                f"A request went to Chat Completions, since api={refused.api!r} could not carry it. "
                f"Set api to choose one. {excerpt(str(error))}",
                stacklevel=1,
            )
            if refused.api in answered or not words_of(error):
                learned = self._manner
        overflows = [tried.most_tokens for tried, error in refusals.items() if isinstance(error, ContextLengthError)]
        if refusals:
            self._manner = replace(learned, most_tokens=max([learned.most_tokens, *overflows]))
        if "temperature" in manner.without and refusals:
            warnings.warn(f"{self._server} refuses the default temperature, so it uses its own.", stacklevel=1)
        if manner.api not in answered:
            self._manners.warn_of_ignored(manner.api, self._server)
        answered.add(manner.api)

    def _write(
        self,
        dialect: Dialect,
        messages: Sequence[Message],
        tools: Sequence[dict[str, Any]] | None,
        fields: dict[str, Any],
    ) -> dict[str, Any]:
        request, quirks = dialect.write_request(messages, tools, fields, self._sources[dialect.name]), self._quirks
        if dialect is CHAT and (quirks.wants_reasoning_back or quirks.refuses_empty_turn):
            for sent, message in zip(request["messages"], messages, strict=True):
                if quirks.wants_reasoning_back and (message.reasoning_content or message.tool_calls):
                    sent["reasoning_content"] = message.reasoning_content or ""
                # Leaving the turn out could put a user's message straight after a tool's, which is refused too.
                if quirks.refuses_empty_turn and message.role == "assistant" and not message.tool_calls:
                    sent["content"] = sent["content"] or "(empty)"
        return request

    async def _send(self, dialect: Dialect, request: dict[str, Any]) -> dict[str, Any]:
        return await self._endpoint.post(dialect.path, request, dialect)

    def _read(self, dialect: Dialect, body: dict[str, Any]) -> Turn:
        return dialect.read_reply(body, self._server, self._sources[dialect.name])
