import sys
from pathlib import Path

import pytest

from eval_protocol.exceptions import ConfigurationError, InvalidArgumentError
from eval_protocol.models import Message
from eval_protocol.policies import create_policy
from tests.policies.asking import ask, user
from tests.policies.short_formats import SHORT_FORMATS
from tests.support.loopback import free_port
from tests.support.served import SMOL, served

pytestmark = pytest.mark.real
GREEDY = {"temperature": 0, "max_tokens": 20}


@pytest.fixture(scope="module")
def params(tmp_path_factory):
    port = free_port()
    command = [Path(sys.executable).with_name("transformers"), "serve", SMOL, "--dtype", "float32"]
    log = tmp_path_factory.mktemp("serve") / "serve.log"
    quiet = {"HF_HUB_DISABLE_UPDATE_CHECK": "1"}
    with served([*command, "--host", "127.0.0.1", "--port", str(port)], port, log, env=quiet) as url:
        yield {"model": f"openai/{SMOL}", "base_url": url, **GREEDY}


@pytest.mark.parametrize("stream", [False, True])
async def test_the_server_says_what_the_model_says_in_process(params, stream):
    turn = await ask(params | {"stream": stream}, "Say hi.")
    local = await ask({"model": f"hf/{SMOL}", **GREEDY}, "Say hi.")
    assert (turn.message.content, turn.finish_reason) == (local.message.content, "stop")
    assert turn.usage.prompt_tokens == local.usage.prompt_tokens


async def test_broken_text_can_be_sent_again(params):
    history = [*user("Hi."), Message(role="assistant", content="half \ud83d and \x00"), *user("Go on.")]
    turn = await create_policy(params | {"max_tokens": 2}).complete(history)
    assert turn.finish_reason == "length"


@pytest.mark.parametrize("action_format", SHORT_FORMATS[2:], ids=["regex", "json"])
async def test_its_ignoring_a_constraint_is_an_error(params, action_format):
    with pytest.raises(ConfigurationError, match="ignored the constraint"):
        await ask(params, "Say hi.", constraint=action_format.constraint)


async def test_what_it_ignores_or_refuses_is_named(params):
    with pytest.raises(ConfigurationError, match="ignored logprobs"):
        await ask(params | {"logprobs": True, "max_tokens": 2})
    with pytest.raises(InvalidArgumentError, match="return_token_ids"):
        await ask(params | {"model": f"vllm/{SMOL}"})
