import asyncio
import json

import pytest

from eval_protocol.exceptions import ContextLengthError, InvalidArgumentError, NotFoundError
from eval_protocol.models import Message, ToolCall
from eval_protocol.policies import create_policy
from tests.actions.formats import FORMATS
from tests.policies.asking import ADD_TOOL, ask, user
from tests.policies.short_formats import SHORT_FORMATS
from tests.support.served import SMOL
from tests.support.vllm_server import CONTEXT_LENGTH

pytestmark = pytest.mark.real


@pytest.mark.parametrize("stream", [False, True])
async def test_vllm_and_the_local_sampler_agree_on_every_token(vllm_server, stream):
    settings = {"temperature": 0, "max_tokens": 20}
    served = await ask(vllm_server.params(stream=stream, **settings), "Say hi.")
    local = await ask({"model": f"hf/{SMOL}", **settings}, "Say hi.")
    assert served.token_error is None
    assert (served.message, served.finish_reason) == (local.message, "stop")
    assert served.tokens.prompt_ids == local.tokens.prompt_ids
    assert served.tokens.completion_ids == local.tokens.completion_ids
    assert served.tokens.logprobs == pytest.approx(local.tokens.logprobs, abs=0.01)


@pytest.mark.parametrize("stream", [False, True])
async def test_a_stop_string_ends_the_text_but_stays_in_the_ids(vllm_server, stream):
    settings = {"temperature": 0, "max_tokens": 20, "stop": ["can I"]}
    served = await ask(vllm_server.params(stream=stream, **settings), "Say hi.")
    local = await ask({"model": f"hf/{SMOL}", **settings}, "Say hi.")
    assert served.message.content == local.message.content == "Hello! How "
    assert served.tokens.completion_ids == local.tokens.completion_ids


# Through response_format, vLLM cannot enforce a regex that holds a quote, as the calls do.
@pytest.mark.parametrize(
    ("prefix", "action_format"),
    [("vllm", made) for made in SHORT_FORMATS] + [("openai", SHORT_FORMATS[1]), ("openai", SHORT_FORMATS[3])],
)
async def test_constrained_replies_parse(vllm_server, prefix, action_format):
    params = vllm_server.params(model=f"{prefix}/{SMOL}", temperature=0.7, max_tokens=40)
    asks = [ask(params | {"seed": seed}, "Say hi.", constraint=action_format.constraint) for seed in range(3)]
    finished = [turn for turn in await asyncio.gather(*asks) if turn.finish_reason == "stop"]
    assert [action_format.parse(turn.message.content) for turn in finished]


async def test_vllm_compiles_every_kind_of_format(vllm_server):
    params = vllm_server.params(temperature=0, max_tokens=8)
    turns = await asyncio.gather(*(ask(params, constraint=made.constraint) for made, _ in FORMATS.values()))
    assert all(turn.message.content and turn.tokens for turn in turns)


async def test_a_history_with_broken_text_and_a_broken_call_is_accepted(vllm_server):
    call = ToolCall(id="c1", function={"name": "add", "arguments": '{"a": '})
    history = [
        *user("Add."),
        Message(role="assistant", content="half \ud83d and \x00", tool_calls=[call]),
        Message(role="tool", tool_call_id="c1", content="The arguments are not JSON."),
    ]
    turn = await create_policy(vllm_server.params(max_tokens=2)).complete(history, [ADD_TOOL])
    assert turn.usage.completion_tokens == len(turn.tokens.completion_ids)


async def test_refusals_are_named(vllm_server):
    with pytest.raises(ContextLengthError):
        await ask(vllm_server.params(), "a b " * CONTEXT_LENGTH)
    with pytest.raises(NotFoundError, match="`nope` does not exist"):
        await ask(vllm_server.params(model="hosted_vllm/nope"))
    with pytest.raises(InvalidArgumentError, match="top_p"):
        await ask(vllm_server.params(top_p=7))


def _stock_tool():
    item = {
        "type": "object",
        "properties": {"item": {"enum": ["bolt"]}},
        "required": ["item"],
        "additionalProperties": False,
    }
    function = {"name": "warehouse.stock", "description": "Counts an item.", "parameters": item, "strict": True}
    return {"type": "function", "function": function}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
async def test_a_tool_loop_in_each_dialect(vllm_server, api, stream):
    from transformers import AutoTokenizer

    # SmolLM2 was not trained to call tools, so the decoder makes it.
    params = vllm_server.params(api=api, stream=stream, temperature=0, max_tokens=80)
    forced = {"tool_choice": {"type": "function", "function": {"name": "warehouse.stock"}}}
    messages, tools = user("How many bolts are in stock?"), [_stock_tool()]
    first = await create_policy(params | forced).complete(messages, tools)
    (call,) = first.message.tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == ("warehouse.stock", {"item": "bolt"})
    messages += [first.message, Message(role="tool", tool_call_id=call.id, content="There are 120 bolts in stock.")]
    second = await create_policy(params).complete(messages, tools)
    in_chat = await create_policy(params | {"api": "chat", "stream": False}).complete(messages, tools)
    assert "There are 120 bolts" in AutoTokenizer.from_pretrained(SMOL).decode(in_chat.tokens.prompt_ids)
    assert (second.message.text, second.finish_reason) == (in_chat.message.text, in_chat.finish_reason)
    assert second.usage.prompt_tokens == in_chat.usage.prompt_tokens > first.usage.prompt_tokens
    assert (second.tokens is None) == (api != "chat") == bool(second.token_error)


@pytest.mark.parametrize("api", ["responses", "messages"])
async def test_limits_and_constraints_in_the_other_dialects(vllm_server, api):
    params = vllm_server.params(api=api, temperature=0)
    assert (await ask(params, "Say hi.")).finish_reason == "stop"  # Our default limit is longer than the context.
    for stream in (False, True):
        assert (await ask(params | {"max_tokens": 3, "stream": stream}, "Say hi.")).finish_reason == "length"
    made = SHORT_FORMATS[1]
    made.parse((await ask(params | {"max_tokens": 40}, "Say hi.", constraint=made.constraint)).message.content)
    with pytest.raises(ContextLengthError):
        await ask(params, "a b " * CONTEXT_LENGTH)
