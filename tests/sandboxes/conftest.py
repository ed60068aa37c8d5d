from functools import partial

import pytest

from eval_protocol.sandboxes import Sandbox
from tests.environments.support import calls
from tests.sandboxes.images import IMAGE, own_podman, podman
from tests.support.model_server import last_text


@pytest.fixture(scope="session")
def _podman():
    with own_podman():
        yield


@pytest.fixture
def containers(_podman):
    """No test leaves a container, or the copy of one."""
    yield
    assert podman("ps", "--all", "--quiet") == ""
    assert "eval-protocol-" not in podman("images")


@pytest.fixture(params=["bubblewrap", pytest.param("podman", marks=pytest.mark.real)])
def sandbox(request):
    """Makes a sandbox's settings, on each back end in turn."""
    if request.param == "bubblewrap":
        return partial(Sandbox, "bubblewrap")
    request.getfixturevalue("containers")
    return partial(Sandbox, "podman", image=IMAGE)


def doing(*replies):
    """A model that makes these replies' calls, a text being a command, and then repeats the last result."""

    def script(request):
        turn = sum(message["role"] == "assistant" for message in request["messages"])
        if turn == len(replies):
            return last_text(request)
        return calls(*([("bash", {"command": replies[turn]})] if isinstance(replies[turn], str) else replies[turn]))

    return script
