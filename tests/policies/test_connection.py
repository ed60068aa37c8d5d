"""Where requests go, with which key, and through what."""

import socket
import ssl
import subprocess
import sys

import httpx
import pytest
from aiohttp import web

from eval_protocol.exceptions import ConfigurationError, UnauthenticatedError, UnreachableError
from eval_protocol.policies import _transport, create_policy
from eval_protocol.policies._per_loop import loop_resources
from eval_protocol.policies._providers import PROVIDERS, find_address
from tests.policies.asking import ask
from tests.support.model_server import ModelServer, completion, failure


@pytest.fixture
def keys(monkeypatch):
    for provider in PROVIDERS.values():
        for name in provider.key_variables:
            monkeypatch.setenv(name, f"key-in-{name}")


@pytest.mark.parametrize("prefix", [prefix for prefix, provider in PROVIDERS.items() if provider.hosted])
def test_a_key_goes_to_its_own_provider_only(keys, prefix):
    url = PROVIDERS[prefix].url
    assert find_address(prefix, None, None).key == f"key-in-{PROVIDERS[prefix].key_variables[0]}"
    assert find_address(prefix, f"{url}/beta", None).key
    host = url.split("/")[2]
    others = [url.replace("https", "http"), f"https://{host}.test/v1", f"https://{host}@other.test"]
    for other in others + [provider.url for provider in PROVIDERS.values() if provider.url != url]:
        assert find_address(prefix, other, None).key is None


def test_a_missing_key_is_named_before_anything_is_sent():
    with pytest.raises(ConfigurationError, match="Set OPENAI_API_KEY"):
        create_policy({"model": "gpt-4o"})


async def test_a_withheld_key_is_explained(keys, model_server):
    model_server.script = lambda _: failure(401)
    with pytest.raises(UnauthenticatedError, match="OPENAI_API_KEY goes only to its own provider"):
        await ask(model_server.params())
    assert "authorization" not in model_server.headers[0]


@pytest.mark.parametrize(
    ("variable", "model", "key"),
    [
        ("EP_LLM_API_BASE", "groq/x", "EP_LLM_API_KEY"),
        ("EP_LLM_BASE_URL", "x", "EP_LLM_API_KEY"),
        ("OPENAI_BASE_URL", "openai/x", "OPENAI_API_KEY"),
        ("VLLM_BASE_URL", "vllm/x", "VLLM_API_KEY"),
    ],
)
async def test_an_address_from_the_environment_has_its_own_key(keys, model_server, monkeypatch, variable, model, key):
    monkeypatch.setenv(variable, model_server.url + "/")
    monkeypatch.setenv("EP_LLM_API_KEY", "key-in-EP_LLM_API_KEY")
    await ask({"model": model})
    assert model_server.headers[0]["authorization"] == f"Bearer key-in-{key}"
    with ModelServer() as other:
        await ask({"model": "openai/x", "api_base": f"{other.url}/chat/completions"})
    assert "authorization" not in other.headers[0]


async def test_proxy_variables_and_the_proxy_parameter(model_server, dead_url, monkeypatch):
    proxy = model_server.url.removesuffix("/v1")
    behind = {"model": "openai/x", "base_url": dead_url}
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("http_proxy", proxy.replace("http://", "user:password@"))
    assert (await ask(behind)).message.content == "3"
    assert model_server.headers[0]["proxy-authorization"].startswith("Basic ")
    monkeypatch.setenv("no_proxy", "10.0.0.0/8")
    assert (await ask(behind)).message.content == "3"
    for direct in ("127.0.0.1", "127.0.0.0/8"):
        monkeypatch.setenv("no_proxy", f"example.test, {direct}")
        with pytest.raises(UnreachableError):
            await ask(behind)
    assert (await ask(behind | {"proxy": proxy})).message.content == "3"
    with pytest.raises(ConfigurationError, match="SOCKS"):
        create_policy(behind | {"proxy": proxy.replace("http", "socks5")})


@pytest.fixture
async def tls_server(tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificate, key)

    async def answer(_):
        return web.json_response(completion("secure"))

    runner = web.ServerRunner(web.Server(answer), shutdown_timeout=0.01)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
    yield {"model": "openai/x", "base_url": f"https://127.0.0.1:{runner.addresses[0][1]}/v1"}, str(certificate)
    await runner.cleanup()


async def test_the_systems_authorities_are_trusted_beside_certifis(tls_server, monkeypatch, request):
    params, certificate = tls_server
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(
        ssl.SSLContext, "set_default_verify_paths", lambda self: self.load_verify_locations(certificate)
    )
    _transport._trusting_the_system.cache_clear()
    request.addfinalizer(_transport._trusting_the_system.cache_clear)
    assert (await ask(params)).message.content == "secure"
    assert _transport._trusting_the_system().cert_store_stats()["x509_ca"] > 50


async def test_a_silent_connection_is_kept_alive(model_server):
    await ask(model_server.params())
    (((protocol, _),),) = (await loop_resources()).session.connector._conns.values()
    used = protocol.transport.get_extra_info("socket")
    assert used.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
    assert used.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE) == 60


async def test_a_private_authority_must_be_named(tls_server, monkeypatch):
    params, certificate = tls_server
    with pytest.raises(UnreachableError, match="SSL_CERT_FILE") as caught:
        await ask(params)
    assert caught.value.permanent
    for verify in (certificate, False, ssl.create_default_context(cafile=certificate)):
        assert (await ask(params | {"ssl_verify": verify})).message.content == "secure"
    monkeypatch.setenv("SSL_CERT_FILE", certificate)
    assert (await ask(params)).message.content == "secure"
    with pytest.raises(ConfigurationError, match="Cannot read certificates"):
        create_policy(params | {"ssl_verify": certificate + ".missing"})


async def test_the_users_own_client_carries_the_request(model_server):
    async with httpx.AsyncClient(headers={"x-from": "mine"}) as client:
        await ask(model_server.params(http_client=client))
        with pytest.raises(ConfigurationError, match="on that client"):
            create_policy(model_server.params(http_client=client, ssl_verify=False))
    assert model_server.headers[0]["x-from"] == "mine"
    with pytest.raises(ConfigurationError, match="AsyncClient"):
        create_policy(model_server.params(http_client=object()))


LOOPS = """
import asyncio, atexit, sys, threading
loops = [asyncio.new_event_loop(), asyncio.new_event_loop()]
atexit.register(lambda: [loop.close() for loop in loops])
from eval_protocol.models import Message
from eval_protocol.policies import create_policy

policy = create_policy({"model": "openai/x", "base_url": sys.argv[1]})
ask = lambda: policy.complete([Message(role="user", content="1+2")])
asyncio.run(ask())
asyncio.run(ask())
for by_hand in loops:
    by_hand.run_until_complete(ask())
    if sys.argv[2] == "close":
        by_hand.close()
background = asyncio.new_event_loop()
threading.Thread(target=background.run_forever, daemon=True).start()
asyncio.run_coroutine_threadsafe(ask(), background).result()
print(sorted({"httpx", "torch", "jsonschema", "litellm"} & set(sys.modules)))
"""


# Once a loop has been closed by hand, nobody can close its sockets in the way that asyncio's own warning asks for.
@pytest.mark.parametrize(("by_hand", "warnings"), [("leave", "default"), ("close", "ignore")])
def test_one_policy_serves_many_loops_and_leaves_nothing_open(model_server, by_hand, warnings):
    command = [sys.executable, "-W", f"{warnings}::ResourceWarning", "-c", LOOPS, model_server.url, by_hand]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (result.stdout, result.stderr, len(model_server.requests)) == ("[]\n", "", 5)
