"""Posting JSON to a model server: one attempt, bounded in time and size, with its failures named."""

import contextlib
import json
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any, TypeVar
from urllib.parse import urlsplit, urlunsplit

from pydantic_core import PydanticSerializationError, to_json

from eval_protocol._clock import time_limit
from eval_protocol._dialects import CHAT, Dialect, EventParser, well_formed
from eval_protocol._secrets import redact, remember, scrub
from eval_protocol.exceptions import (
    ConfigurationError,
    DataLossError,
    DeadlineExceededError,
    InvalidArgumentError,
    UnavailableError,
)
from eval_protocol.policies._errors import error_for_status, excerpt, raise_embedded_error
from eval_protocol.policies._params import DEFAULT_TIMEOUT, take, take_number, take_timeout
from eval_protocol.policies._per_loop import loop_resources
from eval_protocol.policies._providers import Address, find_address
from eval_protocol.policies._transport import Response, take_transport

_T = TypeVar("_T")

_LARGEST_REPLY = 50_000_000
_LARGEST_TEXT = 100_000


class Endpoint:
    """A server's base address, with the key and the connection settings that go with it."""

    def __init__(self, prefix: str, params: dict[str, Any]) -> None:
        """Removes from `params` what concerns the connection, which leaves what belongs in a request's body."""
        self.address = find_address(prefix, take(params, "base_url", "api_base"), take(params, "api_key"))
        self._parts = urlsplit(self.address.url)
        extra = take(params, "extra_headers", "headers", "default_headers") or {}
        self._headers = _headers(self.address, extra)
        self._messages_headers = _headers(self.address, extra, for_messages=True)
        self._urls: dict[str, str] = {}
        self._transport = take_transport(params, self.address.url)
        self._timeout = take_timeout(params) or DEFAULT_TIMEOUT
        self._largest_reply = take_number(params, "max_response_bytes") or _LARGEST_REPLY
        self.name = scrub(f"The model server at {self.address.url}")

    async def post(self, path: str, body: Mapping[str, Any], dialect: Dialect = CHAT) -> dict[str, Any]:
        """The JSON reply from `path` under the base address. A streamed one comes back assembled."""
        return await self._post(path, body, lambda response: self._read_json(response, dialect))

    async def post_text(self, path: str, body: Mapping[str, Any]) -> str:
        """The same, for a path that answers in plain text."""
        return await self._post(path, body, _read_start)

    async def _post(self, path: str, body: Mapping[str, Any], read: Callable[[Response], Awaitable[_T]]) -> _T:
        if (url := self._urls.get(path)) is None:
            base = self._parts.path.rstrip("/").removesuffix(path).removesuffix(CHAT.path)
            url = self._urls[path] = urlunsplit(self._parts._replace(path=base + path))
        data, headers = _encode(body), self._messages_headers if path == "/messages" else self._headers
        throttle = (await loop_resources()).throttles[url, body.get("model"), hash(self.address.key)]
        return await throttle.run(lambda: self._exchange(url, headers, data, read))

    async def _exchange(
        self, url: str, headers: dict[str, str], data: bytes, read: Callable[[Response], Awaitable[_T]]
    ) -> _T:
        async def read_or_raise(response: Response) -> _T:
            if response.status < 300:
                return await read(response)
            text, advice = await _read_start(response), self.address.key_advice
            raise error_for_status(response.status, text, self.name, headers=response.headers, key_advice=advice)

        try:
            async with time_limit(self._timeout):
                return await self._transport.post(url, headers, data, read_or_raise)
        except TimeoutError:
            raise DeadlineExceededError(
                f"{self.name} did not finish its reply in {self._timeout:g} s. Raise timeout in completion_params."
            ) from None

    async def _read_json(self, response: Response, dialect: Dialect) -> dict[str, Any]:
        if "text/event-stream" in response.headers.get("content-type", ""):
            body = await self._read_stream(response, dialect)
            raise_embedded_error(body, self.name)
            return body
        return self._parse(b"".join([chunk async for chunk in self._bounded(response)]))

    async def _read_stream(self, response: Response, dialect: Dialect) -> dict[str, Any]:
        events, completion = EventParser(), dialect.stream(self.name)
        async for chunk in self._bounded(response):
            for event in events.feed(chunk):
                if event == b"[DONE]":
                    return completion.result()
                completion.add(self._parse(event))
        return completion.result()

    async def _bounded(self, response: Response) -> AsyncIterator[bytes]:
        declared = response.headers.get("content-length", "")
        size = 0
        if not (declared.isdecimal() and float(declared) > self._largest_reply):
            async for chunk in response.chunks:
                if (size := size + len(chunk)) > self._largest_reply:
                    break
                yield chunk
            else:
                return
        raise DataLossError(
            f"{self.name} sent a reply of over {self._largest_reply:,.0f} bytes. "
            "Set max_tokens, or raise max_response_bytes in completion_params.",
            permanent=True,
        )

    def _parse(self, data: bytes) -> dict[str, Any]:
        text = data.decode("utf-8-sig", errors="replace")
        try:
            body = json.loads(text)
        except (ValueError, RecursionError):
            body = None
        if not isinstance(body, dict):
            raise UnavailableError(f"{self.name} sent something other than a JSON object: {excerpt(text)}")
        raise_embedded_error(body, self.name)
        return body


async def _read_start(response: Response) -> str:
    data = b""
    async for chunk in response.chunks:
        if len(data := data + chunk) > _LARGEST_TEXT:
            break
    return data[:_LARGEST_TEXT].decode(errors="replace")


def _encode(body: Mapping[str, Any]) -> bytes:
    with contextlib.suppress(PydanticSerializationError):  # The quick way refuses half a surrogate pair.
        return to_json(body)
    try:
        return well_formed(json.dumps(body, ensure_ascii=False)).encode()
    except (TypeError, ValueError) as error:
        raise InvalidArgumentError(f"The request cannot be written as JSON: {error}", permanent=True) from None


class _Headers(dict[str, str]):
    def __repr__(self) -> str:
        """pytest prints a function's arguments in a traceback."""
        return f"<headers: {', '.join(self)}>"


def _headers(address: Address, extra: object, *, for_messages: bool = False) -> dict[str, str]:
    if not isinstance(extra, Mapping):
        raise ConfigurationError(f"extra_headers must be a dict, not {type(extra).__name__}.")
    redact({"headers": extra})  # Called for its effect: keys among the values are remembered.
    headers = {"content-type": "application/json", "user-agent": "eval-protocol", **address.headers}
    if for_messages:
        headers["anthropic-version"] = "2023-06-01"
    if address.key:
        remember(key := str(address.key).strip())
        as_anthropic = for_messages and not address.bearer_only
        if as_anthropic:
            headers["x-api-key"] = key
        # Other servers that speak Messages, vLLM among them, look for the key here.
        if not (as_anthropic and address.official):
            headers["authorization"] = f"Bearer {key}"
    headers |= {str(name).lower(): str(value).strip() for name, value in extra.items()}
    for name, value in headers.items():
        if not re.fullmatch(r"[ -~\t]*", name + value):
            raise ConfigurationError(f"The {name!r} header holds a line break or a character outside ASCII.")
    if "authorization" in headers and urlsplit(address.url).username is not None:
        raise ConfigurationError("base_url holds a user name, and a key is given too. Only one can be sent.")
    return _Headers(headers)
