"""How to address one model: the dialect, and which of our own defaults it takes. Its refusals teach us.

Nothing that the user asked for is ever left out.
"""

import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from eval_protocol._dialects import CHAT, DIALECTS, UntranslatableError, quirks_of, shows
from eval_protocol.exceptions import (
    ConfigurationError,
    ContextLengthError,
    EvalProtocolError,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    UnauthenticatedError,
)
from eval_protocol.models import Message
from eval_protocol.policies._defaults import DefaultNumber
from eval_protocol.policies._errors import words_of
from eval_protocol.policies._providers import PROVIDERS

REFUSALS = (
    UntranslatableError,
    InvalidArgumentError,
    ContextLengthError,
    NotFoundError,
    PermissionDeniedError,
    UnauthenticatedError,
)
# Messages requires a limit. Every current Claude allows this one.
_MOST_TOKENS = 32_000
_FEWEST_TOKENS = 16
_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
# The defaults that a request can do without, and how a server that refuses one names it.
_OPTIONAL = {
    "temperature": r"\btemperature\b",
    "stream_options": "stream_options|include_usage",
    "store": r"\bstore\b",
    "include": r"\binclude\b|encrypted",
    "cache_control": "cache_control",
}


@dataclass(frozen=True)
class Manner:
    api: str
    without: frozenset[str] = frozenset()
    """Our defaults that were refused."""
    new_limit: bool = False
    """max_tokens is sent as max_completion_tokens."""
    most_tokens: int = _MOST_TOKENS


class Manners:
    def __init__(
        self, prefix: str, params: Mapping[str, Any], extra_body: Mapping[str, Any], api: object, *, at_home: bool
    ) -> None:
        if api is not None and not (isinstance(api, str) and api in DIALECTS):
            raise ConfigurationError(f"api is {api!r}; use one of {', '.join(DIALECTS)}.")
        self._params, self._extra_body, self._at_home = params, extra_body, at_home
        self._chosen = api
        self._native = PROVIDERS[prefix].native_api
        self.quirks = {name: quirks_of(prefix, params["model"], name, at_home=at_home) for name in DIALECTS}
        self._translated: dict[str, dict[str, Any]] = {}
        self.has_answered: set[str] = set()
        self.first = Manner(api or (self._native if at_home and not self.obstacle(self._native) else CHAT.name))
        self._fields(self.first.api, {})  # A parameter with no translation is refused now.

    def obstacle(self, api: str) -> str | None:
        """Why `api` cannot be chosen for the user, if so."""
        if self._chosen:
            return f"api={self._chosen!r}"
        # Messages has stop sequences, but refuses blank ones. Nobody can tell which format extra_body is in.
        if self._extra_body or self._params.get("stop"):
            return "extra_body" if self._extra_body else "stop"
        try:
            fields = self._fields(api, {})
        except UntranslatableError as error:
            return str(error)
        least = self.quirks[api].least_max_tokens
        short = any(isinstance(fields.get(name), int) and fields[name] < least for name in _LIMITS)
        return f"max_tokens below {least}" if least and short else None

    def _fields(self, api: str, more: Mapping[str, Any]) -> dict[str, Any]:
        if not more and api in self._translated:
            return self._translated[api]
        params, quirks = {**self._params, **more}, self.quirks[api]
        for old, new in quirks.renames.items():
            if old in params and new not in params:
                params[new] = params.pop(old)
        if "thinking" not in params and (budget := quirks.thinking_budgets.get(str(params.get("reasoning_effort")))):
            del params["reasoning_effort"]
            params["thinking"] = {"type": "enabled", "budget_tokens": budget}
        if params.get("cache_control") is False:
            del params["cache_control"]
        fields = DIALECTS[api].write_params(params) | dict(self._extra_body)
        if not more:
            self._translated[api] = fields
        return fields

    def _defaults(self, manner: Manner, *, with_tools: bool) -> dict[str, Any]:
        if manner.api == CHAT.name:
            return {"stream_options": {"include_usage": True}} if self._params.get("stream") else {}
        if manner.api == "responses":
            # The chat path stores nothing either. Reasoning then has to travel with the history.
            return {"store": False, "include": ["reasoning.encrypted_content"]}
        # Writing to the cache costs extra, which pays off when a tool loop sends its history again.
        cached = with_tools and self._at_home and "cache_control" not in self._params
        return {"max_tokens": manner.most_tokens} | ({"cache_control": {"type": "ephemeral"}} if cached else {})

    def fields(self, manner: Manner, more: Mapping[str, Any], *, with_tools: bool) -> dict[str, Any]:
        given = self._fields(manner.api, more)
        fields = self._defaults(manner, with_tools=with_tools) | given
        for name in manner.without:
            if name in fields and _is_ours(name, given):
                del fields[name]
        if manner.new_limit and manner.api == CHAT.name and "max_tokens" in fields:
            fields.setdefault("max_completion_tokens", fields.pop("max_tokens"))
        return fields

    def corrected(self, manner: Manner, error: EvalProtocolError, sent: Mapping[str, Any]) -> Manner | None:
        """What the server's refusal of the fields `sent` asks for, where that is ours to change."""
        words = words_of(error)
        if not words:
            return None
        given = self._fields(manner.api, {})
        if manner.api == "messages" and "max_tokens" not in given and re.search(rf"\b{manner.most_tokens}\b", words):
            fewer = manner.most_tokens // 2
            return replace(manner, most_tokens=fewer) if fewer >= _FEWEST_TOKENS else None
        if manner.api == CHAT.name and (api := self._wanted_api(error)) and not self.obstacle(api):
            return replace(manner, api=api)
        if not isinstance(error, InvalidArgumentError):
            return None
        if manner.api == CHAT.name and "max_tokens" in sent and shows("needs_new_limit", words):
            return replace(manner, new_limit=True)
        ours = (name for name in _OPTIONAL if name in sent and _is_ours(name, given))
        named = {name for name in ours if re.search(_OPTIONAL[name], words, re.IGNORECASE)}
        return replace(manner, without=manner.without | named) if named else None

    def _wanted_api(self, error: EvalProtocolError) -> str | None:
        if self._native == "responses" and shows("needs_responses", words_of(error)):
            return self._native
        # A gateway for Anthropic's SDK need not have the chat path at all.
        lacks_chat = isinstance(error, NotFoundError) and CHAT.name not in self.has_answered
        return self._native if self._native == "messages" and lacks_chat else None

    def fallback(self, manner: Manner, error: EvalProtocolError, messages: Sequence[Message]) -> Manner | None:
        """Chat Completions, when a format that the user did not ask for cannot carry the request."""
        words = words_of(error)
        if self._chosen or manner.api == CHAT.name or isinstance(error, ContextLengthError):
            return None
        if shows("no_credit", words) or shows("forbidden_content", words):
            return None
        parts = {part["type"] for message in messages if isinstance(message.content, list) for part in message.content}
        return None if parts.intersection(self.quirks[CHAT.name].ignores) else replace(manner, api=CHAT.name)

    def advice(self, manner: Manner, error: EvalProtocolError) -> str | None:
        """What the user can do about a refusal that was not ours to mend."""
        words = words_of(error)
        if manner.api == CHAT.name and shows("needs_responses", words):
            obstacle = self.obstacle("responses") if self._native == "responses" else None
            return f"Responses was not tried, because of this: {obstacle}" if obstacle else None
        if "temperature" in self._params and "temperature" in words and self.quirks[manner.api].reasons:
            return "Remove temperature from completion_params."
        return None

    def warn_of_ignored(self, api: str, server: str) -> None:
        if ignored := [name for name in self.quirks[api].ignores if name in self._params]:
            warnings.warn(f"{server} ignores {', '.join(ignored)} in Chat Completions.", stacklevel=1)


def _is_ours(name: str, given: Mapping[str, Any]) -> bool:
    return name not in given or isinstance(given[name], DefaultNumber)
