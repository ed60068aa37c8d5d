import asyncio
import base64
import io
import json
import os
import shutil
import sys
import threading

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from eval_protocol import SingleTurnRolloutProcessor, exceptions
from eval_protocol.models import Message
from eval_protocol.policies import create_policy, keep_kernels_offline
from tests.policies.asking import ADD_TOOL, ask, user
from tests.policies.short_formats import Step
from tests.support.evals import is_right, run_one, sums
from tests.support.tiny_model import (
    TOOL_TEMPLATE,
    tiny_tokenizer,
    write_tiny_adapter,
    write_tiny_model,
    write_tiny_vision_model,
)


def greedy(folder, **more):
    return {"model": f"hf/{folder}", "temperature": 0, "max_tokens": 8, **more}


def picture(colour):
    file = io.BytesIO()
    Image.new("RGB", (16, 16), colour).save(file, "PNG")
    return showing("data:image/png;base64," + base64.b64encode(file.getvalue()).decode())


def showing(url):
    return [{"type": "text", "text": "What?"}, {"type": "image_url", "image_url": {"url": url}}]


@pytest.fixture
def before_each_pass(request):
    """Registers a function that is called with the batch size of every pass through any model."""

    def register(function):
        def hook(module, arguments):
            if isinstance(module, torch.nn.Embedding):
                function(len(arguments[0]))

        request.addfinalizer(torch.nn.modules.module.register_module_forward_pre_hook(hook).remove)

    return register


async def test_a_turn_has_its_exact_ids(tiny):
    turn = await ask(greedy(tiny, top_logprobs=2, input_cost_per_token=0, output_cost_per_token=1, stream=True), "Hi")
    tokenizer = tiny_tokenizer()
    assert tokenizer.decode(turn.tokens.prompt_ids) == "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"
    assert turn.message.content == tokenizer.decode(turn.tokens.completion_ids, skip_special_tokens=True)
    assert (turn.finish_reason, turn.usage.completion_tokens, turn.cost.total_cost_dollar) == ("length", 8, 8)
    assert [entry["top_logprobs"][0]["logprob"] for entry in turn.message.logprobs["content"]] == turn.tokens.logprobs


async def test_two_runs_share_batches_but_not_settings(tiny, before_each_pass):
    cold, hot = greedy(tiny, temperature=0.001), greedy(tiny, temperature=1.0, max_tokens=12)
    alone, sizes, all_asked = await ask(cold), [], threading.Event()
    before_each_pass(lambda size: all_asked.wait(30) and sizes.append(size))
    asks = asyncio.gather(*(ask(params) for params in [cold, hot] * 4))
    asyncio.get_running_loop().call_soon(all_asked.set)
    replies = [tuple(turn.tokens.completion_ids) for turn in await asks]
    assert set(replies[::2]) == {tuple(alone.tokens.completion_ids)}
    assert len(set(replies[1::2])) == 4
    assert max(sizes) == 8


async def test_generation_config_gives_its_end_tokens_and_nothing_else(tiny, tmp_path):
    ids = (await ask(greedy(tiny))).tokens.completion_ids
    shutil.copytree(tiny, tmp_path, dirs_exist_ok=True)
    config = {"suppress_tokens": ids[:1], "max_new_tokens": 1, "eos_token_id": [2, ids[3]]}
    (tmp_path / "generation_config.json").write_text(json.dumps(config))
    turn = await ask(greedy(tmp_path))
    assert (turn.tokens.completion_ids, turn.finish_reason) == (ids[:4], "stop")


async def test_a_bad_request_fails_alone(tiny):
    policy = create_policy(greedy(tiny))
    asks = [policy.complete(user(text)) for text in ("a" * 600, picture("red"), "fine")]
    too_long, image, fine = await asyncio.gather(*asks, return_exceptions=True)
    assert isinstance(too_long, exceptions.ContextLengthError)
    assert isinstance(image, exceptions.ConfigurationError)
    assert "image_url" in str(image)
    assert fine.finish_reason == "length"
    with pytest.raises(exceptions.ConfigurationError, match="tools cannot be used"):
        await policy.complete(user("a"), [ADD_TOOL])


async def test_a_request_that_timed_out_stops_being_sampled(tiny, before_each_pass):
    sizes, given_up = [], threading.Event()
    await ask(greedy(tiny))
    before_each_pass(lambda size: given_up.wait(30) and sizes.append(size))
    with pytest.raises(exceptions.DeadlineExceededError):
        await ask(greedy(tiny, max_tokens=400, timeout=0.05))
    given_up.set()
    await ask(greedy(tiny))
    assert sum(sizes) <= 9


async def test_running_out_of_memory_shrinks_the_batch_and_costs_no_request_a_try(tiny, before_each_pass):
    def room_for_two(size):
        if size > 2:
            raise torch.OutOfMemoryError("CUDA out of memory")

    before_each_pass(room_for_two)
    policy = create_policy(greedy(tiny, max_batch_size=4))
    turns = await asyncio.gather(*(policy.complete(user(text)) for text in "abcd"))
    assert [turn.tokens.completion_ids for turn in turns] == [
        (await policy.complete(user(text))).tokens.completion_ids for text in "abcd"
    ]


async def test_a_panic_fails_the_request_and_the_model_goes_on(tiny, before_each_pass):
    class Panic(BaseException):
        pass

    panics = [Panic()]

    def panic_once(_):
        if panics:
            raise panics.pop()

    before_each_pass(panic_once)
    with pytest.raises(exceptions.InternalError, match="Panic"):
        await ask(greedy(tiny, timeout=60))
    assert (await ask(greedy(tiny, timeout=60))).finish_reason == "length"


async def test_a_model_with_a_tool_template_makes_calls(tmp_path):
    call = '<tool_call>{"name": "add", "arguments": {"a": 1}}</tool_call>'
    folder = write_tiny_model(tmp_path, words=[call], chat_template=TOOL_TEMPLATE)
    # The call is one token. The biases make it first, and the penalty lets the end token follow.
    biases = {len(tiny_tokenizer()): 100, 2: 99}
    turn = await ask(greedy(folder, logit_bias=biases, frequency_penalty=2), tools=[ADD_TOOL])
    [made] = turn.message.tool_calls
    assert (made.function.name, made.function.arguments, turn.finish_reason) == ("add", '{"a": 1}', "tool_calls")


@pytest.mark.parametrize("wanted", [Step, {"type": "json_schema", "json_schema": {"schema": Step.model_json_schema()}}])
async def test_response_format_is_enforced(tiny, wanted):
    turn = await ask(greedy(tiny, response_format=wanted, max_tokens=30))
    assert turn.message.content.startswith(('{"direction": "up", "run"', '{"direction": "down", "run"'))


async def test_an_adapter_is_applied_and_loaded_again_when_it_changes(tiny, tmp_path):
    replies = [(await ask(greedy(tiny))).tokens]
    for seed in (1, 2, 1):
        replies.append((await ask(greedy(write_tiny_adapter(tmp_path, tiny, seed=seed)))).tokens)
    assert len({tuple(reply.logprobs) for reply in replies}) == 3
    assert replies[1] == replies[3]


@pytest.mark.filterwarnings("ignore:.*missing adapter keys")
@pytest.mark.parametrize("file", ["model.safetensors", "adapter_model.safetensors"])
async def test_weights_under_the_wrong_names_are_refused(tiny, tmp_path, file):
    write_tiny_adapter(tmp_path, tiny) if "adapter" in file else write_tiny_model(tmp_path)
    renamed = {
        name.replace("layers.1", "blocks.1"): value.clone() for name, value in load_file(tmp_path / file).items()
    }
    save_file(renamed, tmp_path / file)
    with pytest.raises(exceptions.ConfigurationError, match="do not fit"):
        await ask(greedy(tmp_path))


async def test_loading_prints_nothing(tmp_path, capfd):
    folder = write_tiny_model(tmp_path)
    capfd.readouterr()
    await ask(greedy(folder))
    assert capfd.readouterr() == ("", "")


async def test_what_cannot_be_loaded_says_why(tiny, tmp_path, monkeypatch):
    with pytest.raises(exceptions.ConfigurationError, match="no folder"):
        create_policy(greedy(tmp_path / "missing"))
    with pytest.raises(exceptions.ConfigurationError, match="cannot be loaded"):
        await ask(greedy(tmp_path))
    monkeypatch.setitem(sys.modules, "llguidance", None)
    with pytest.raises(exceptions.MissingDependencyError, match="pip install llguidance"):
        await ask(greedy(tiny, response_format={"type": "json_object"}))
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(exceptions.MissingDependencyError, match="pip install torch transformers"):
        await ask(greedy(tmp_path))


@pytest.mark.parametrize(
    "params",
    [
        {"temperature": -1},
        {"max_tokens": 1.5},
        {"stop": [""]},
        {"logit_bias": {"word": 1}},
        {"tool_choice": "required"},
        {"num_beams": 4},
        {"base_url": "http://127.0.0.1:1"},
        {"response_format": {"type": "yaml"}},
        {"max_completion_tokens": 9},
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(tiny, params):
    with pytest.raises(exceptions.ConfigurationError, match=next(iter(params))):
        create_policy(greedy(tiny, **params))


async def test_a_vision_model_sees_the_image(tmp_path):
    policy = create_policy(greedy(write_tiny_vision_model(tmp_path), logprobs=True))
    contents = ["What?", picture("red"), picture("blue"), picture("red")]
    text, red, blue, red_again = await asyncio.gather(*(policy.complete(user(content)) for content in contents))
    assert red.message == red_again.message != blue.message
    assert (red.usage.prompt_tokens, text.usage.prompt_tokens) == (9, 5)
    assert (red.tokens, text.token_error) == (None, None)
    assert "image" in red.token_error
    with pytest.raises(exceptions.ConfigurationError, match="does not fetch"):
        await policy.complete([Message(role="user", content=showing("http://127.0.0.1:1/a.png"))])
    with pytest.raises(exceptions.InvalidArgumentError, match="cannot be read"):
        await policy.complete(user(showing("data:image/png;base64,AAAA")))


@pytest.mark.parametrize(
    ("dtype", "size", "placement"),
    [
        ("fp32", 1, "in float32."),
        (torch.bfloat16, 1, "in bfloat16."),
        ("bf16", 0.001, "in bfloat16, with its adapter unmerged"),
    ],
)
def test_an_adapter_is_merged_unless_rounding_would_change_it_and_the_run_says_so(
    tiny, tmp_path, dtype, size, placement
):
    import peft
    from safetensors.torch import load_file, save_file

    file = write_tiny_adapter(tmp_path, tiny) + "/adapter_model.safetensors"
    save_file({name: weight * (size if "lora_B" in name else 1) for name, weight in load_file(file).items()}, file)
    params = greedy(tmp_path, dtype=dtype, device="auto", attn_implementation="eager")
    result = run_one(is_right, sums(1), rollout_processor=SingleTurnRolloutProcessor(), completion_params=[params])
    assert any(note.startswith("The model ran on ") and placement in note for note in result.notes)
    if dtype == "fp32":
        (turn,) = next(result.rows()).get_turn_tokens()
        expected = peft.AutoPeftModelForCausalLM.from_pretrained(tmp_path).generate(
            input_ids=torch.tensor([turn.prompt_ids]), do_sample=False, max_new_tokens=len(turn.completion_ids)
        )
        assert turn.prompt_ids + turn.completion_ids == expected[0].tolist()


@pytest.mark.parametrize(("offline", "given", "expected"), [("1", None, "NO"), ("1", "YES", "YES"), ("0", None, None)])
def test_offline_no_kernel_is_asked_of_the_hub(monkeypatch, offline, given, expected):
    monkeypatch.setattr(os, "environ", {"HF_HUB_OFFLINE": offline} | ({"USE_HUB_KERNELS": given} if given else {}))
    keep_kernels_offline()
    assert os.environ.get("USE_HUB_KERNELS") == expected
