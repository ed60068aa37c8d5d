"""One POST, through aiohttp or through the user's own httpx client.

aiohttp is the default because httpx's pool costs many times the CPU per request. It follows httpx's proxy and CA
variables, so a set-up that works for httpx works here.
"""

import errno
import functools
import os
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any, NamedTuple, Protocol, TypeVar
from urllib.parse import urlsplit

from eval_protocol._secrets import scrub
from eval_protocol.exceptions import ConfigurationError, EvalProtocolError, UnavailableError, UnreachableError
from eval_protocol.policies._errors import excerpt
from eval_protocol.policies._params import take
from eval_protocol.policies._per_loop import loop_resources

_T = TypeVar("_T")


class Response(NamedTuple):
    status: int
    headers: Mapping[str, str]
    chunks: AsyncIterator[bytes]


Reader = Callable[[Response], Awaitable[_T]]


class Transport(Protocol):
    async def post(self, url: str, headers: Mapping[str, str], body: bytes, read: Reader[_T]) -> _T:
        """What `read` makes of the reply. Redirects are not followed. A failed connection is an UnavailableError."""
        ...


def take_transport(params: dict[str, Any], url: str) -> Transport:
    """The transport that `http_client`, or `proxy` and `ssl_verify`, ask for. They are removed from `params`."""
    client, proxy, verify = take(params, "http_client", "client"), take(params, "proxy"), take(params, "ssl_verify")
    if client is None:
        return _AiohttpTransport(url, proxy, True if verify is None else verify)
    if proxy is not None or verify is not None:
        raise ConfigurationError("With http_client, set proxy and ssl_verify on that client.")
    return _HttpxTransport(client)


class _AiohttpTransport:
    def __init__(self, url: str, proxy: str | None, verify: object) -> None:
        self._proxy = _checked_proxy(proxy or _proxy_from_environment(url))
        secure = url.lower().startswith("https:")
        self._ssl = _ssl_context(verify) if secure else True

    async def post(self, url: str, headers: Mapping[str, str], body: bytes, read: Reader[_T]) -> _T:
        import aiohttp

        session = (await loop_resources()).session
        try:
            async with session.post(
                url, data=body, headers=headers, allow_redirects=False, proxy=self._proxy, ssl=self._ssl
            ) as response:
                return await read(Response(response.status, response.headers, response.content.iter_any()))
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError) as error:
            raise _unreachable(url, error, self._proxy) from None
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, ConnectionError) as error:
            raise _dropped(url, error) from None


class _HttpxTransport:
    def __init__(self, client: object) -> None:
        import httpx

        if not isinstance(client, httpx.AsyncClient):
            raise ConfigurationError(f"http_client must be an httpx.AsyncClient, not {type(client).__name__}.")
        self._client = client

    async def post(self, url: str, headers: Mapping[str, str], body: bytes, read: Reader[_T]) -> _T:
        import httpx

        # The client's default of five seconds is too short for a model, and `timeout` bounds the whole request.
        timeout = httpx.Timeout(None, connect=self._client.timeout.connect)
        try:
            async with self._client.stream(
                "POST", url, content=body, headers=headers, follow_redirects=False, timeout=timeout
            ) as response:
                return await read(Response(response.status_code, response.headers, response.aiter_bytes()))
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            raise _unreachable(url, error, None) from None
        except httpx.RequestError as error:
            raise _dropped(url, error) from None


def _unreachable(url: str, error: Exception, proxy: str | None) -> EvalProtocolError:
    untrusted = "CERTIFICATE_VERIFY_FAILED" in str(error)
    if untrusted:
        advice = "Point SSL_CERT_FILE or ssl_verify at the certificate of its authority."
    elif getattr(error, "errno", None) == errno.EMFILE:
        advice = "Raise the limit on open files (ulimit -n), or lower max_concurrent_rollouts."
    else:
        advice = "Check the address, and that the server is running."
    route = f" through the proxy {proxy}" if proxy else ""
    return UnreachableError(scrub(f"Cannot connect to {url}{route}: {_cause(error)}. {advice}"), permanent=untrusted)


def _dropped(url: str, error: Exception) -> EvalProtocolError:
    return UnavailableError(scrub(f"The connection to {url} broke before the reply was complete: {_cause(error)}"))


def _cause(error: Exception) -> str:
    return excerpt(str(getattr(error, "os_error", error)) or type(error).__name__)


def _proxy_from_environment(url: str) -> str | None:
    from urllib.request import getproxies, proxy_bypass

    from eval_protocol._hosts import is_in_a_no_proxy_range

    parts, proxies = urlsplit(url), getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(parts.netloc.rpartition("@")[2]) or proxy_bypass(parts.hostname or ""):
        return None
    return None if is_in_a_no_proxy_range(parts.hostname or "") else proxy


def _checked_proxy(proxy: str | None) -> str | None:
    if proxy is None:
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    if not proxy.lower().startswith(("http://", "https://")):
        raise ConfigurationError(
            f"The proxy {scrub(proxy)} is not an HTTP proxy. For SOCKS, run `pip install 'httpx[socks]'` "
            "and add http_client=httpx.AsyncClient() to completion_params."
        )
    return proxy


def _ssl_context(verify: object) -> ssl.SSLContext | bool:
    if verify is False or isinstance(verify, ssl.SSLContext):
        return verify
    if verify is True:
        verify = os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR")
    return _trusting(str(verify)) if verify else _trusting_the_system()


@functools.cache
def _trusting_the_system() -> ssl.SSLContext:
    """A company's authority is in the system's store. certifi's are added, since some systems show OpenSSL none."""
    import certifi

    context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())
    return context


# Connections are pooled by context, so policies that trust the same authorities must get the same object.
@functools.cache
def _trusting(path: str) -> ssl.SSLContext:
    try:
        if os.path.isdir(path):
            return ssl.create_default_context(capath=path)
        return ssl.create_default_context(cafile=path)
    except OSError as error:
        raise ConfigurationError(f"Cannot read certificates from {path} (ssl_verify, SSL_CERT_FILE): {error}") from None
