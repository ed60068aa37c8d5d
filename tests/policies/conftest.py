import os
import socket

import pytest

from eval_protocol.policies._providers import PROVIDERS
from tests.support.tiny_model import write_tiny_model


@pytest.fixture(autouse=True)
def no_ambient_settings(monkeypatch):
    """A developer's own keys and addresses must not steer these tests."""
    names = [name for provider in PROVIDERS.values() for name in provider.key_variables + provider.url_variables]
    for name in names + [name for name in os.environ if name.startswith("EP_LLM_")]:
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def dead_url():
    """An address that refuses connections, held so that nothing else can start there."""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unused.getsockname()[1]}/v1"


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    # Large weights make the next token depend on the whole context, so that a mistake in padding shows.
    return write_tiny_model(tmp_path_factory.mktemp("tiny"), initializer_range=0.2)
