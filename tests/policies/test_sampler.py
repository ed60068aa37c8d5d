"""The sampler against the plain definition: one full pass of the model over each prompt and its reply.

These tests and test_scheduling.py need no network. They run on an accelerator if there is one, or on TEST_DEVICE.
"""

import collections
import copy
import math
import os

import pytest
import torch
import transformers

from eval_protocol.actions import Constraint
from eval_protocol.exceptions import ConfigurationError, ContextLengthError, InternalError
from eval_protocol.policies._local.sampler import Sampler
from eval_protocol.policies._local.settings import SampleRequest, SamplingSettings
from tests.actions.formats import FORMATS
from tests.policies.short_formats import SHORT_FORMATS
from tests.support.tiny_model import tiny_tokenizer

DEVICE = os.environ.get("TEST_DEVICE") or torch.accelerator.current_accelerator(check_available=True) or "cpu"
TOKENIZER = tiny_tokenizer()
PROMPT = [5, 6, 7]
SIZES = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2, "num_key_value_heads": 1}
ARCHITECTURES = {
    "llama": SIZES,
    "gpt2": {"n_embd": 32, "n_head": 2},
    "mistral": SIZES | {"sliding_window": 4},
    "mamba": {"hidden_size": 32},
    "lfm2": SIZES | {"layer_types": ["conv", "full_attention"]},
}


def build(architecture):
    torch.manual_seed(0)
    shared = {"vocab_size": len(TOKENIZER) + 5, "num_hidden_layers": 2, "max_position_embeddings": 128}
    ids = {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
    config = transformers.AutoConfig.for_model(
        architecture, initializer_range=0.3, **shared, **ids, **ARCHITECTURES[architecture]
    )
    return transformers.AutoModelForCausalLM.from_config(config).to(DEVICE).eval()


@pytest.fixture(scope="module")
def model():
    return build("llama")


@pytest.fixture
def sampler(model):
    return Sampler(model, TOKENIZER, max_batch_size=500)


def request(prompt=PROMPT, constraint=None, **settings):
    return SampleRequest(prompt, SamplingSettings(**settings), constraint)


def full_pass(model, prompt, ids, temperature=1.0):
    with torch.no_grad():
        logits = model(torch.tensor([prompt + ids], device=DEVICE)).logits[0, len(prompt) - 1 :]
    return (logits.float() / temperature).log_softmax(-1).cpu()


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_sharing_a_batch_changes_neither_ids_nor_logprobs(architecture):
    model = build(architecture)
    requests = [
        request(list(range(10, 10 + length)), temperature=temperature, max_tokens=most, seed=1, top_p=0.9)
        for length, temperature, most in [(1, 0, 12), (20, 0.5, 2), (3, 1.5, 9), (9, 1, 1), (30, 0.8, 7), (2, 0, 5)]
    ]
    together = Sampler(model, TOKENIZER, max_batch_size=3).sample(requests)
    for asked, sampled in zip(requests, together, strict=True):
        assert sampled.ids == Sampler(model, TOKENIZER).sample([asked])[0].ids
        expected = full_pass(model, asked.prompt_ids, sampled.ids, asked.settings.temperature or 1)
        assert sampled.logprobs == pytest.approx([float(expected[i, t]) for i, t in enumerate(sampled.ids)], abs=1e-3)
        assert (len(sampled.ids), sampled.finish_reason) == (asked.settings.max_tokens, "length")


def test_a_model_that_numbers_image_tokens_in_its_own_way():
    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 3, 3]}
    text = SIZES | {"vocab_size": 270, "num_hidden_layers": 1, "initializer_range": 0.3, "rope_parameters": rope}
    vision = {"depth": 1, "embed_dim": 32, "hidden_size": 32, "num_heads": 2, "patch_size": 2}
    torch.manual_seed(0)
    config = transformers.Qwen2VLConfig(text_config=text, vision_config=vision, image_token_id=260)
    model, prompt = transformers.Qwen2VLForConditionalGeneration(config).to(DEVICE).eval(), [5, *[260] * 16, 7]
    image = {
        "pixel_values": torch.randn(64, 24),
        "image_grid_thw": torch.tensor([[1, 8, 8]]),
        "mm_token_type_ids": torch.tensor([[0, *[1] * 16, 0]]),
    }
    settings = SamplingSettings(temperature=0, max_tokens=8)
    requests = [SampleRequest(prompt, settings, None, image), SampleRequest(PROMPT, settings)]
    for asked, sampled in zip(requests, Sampler(model, TOKENIZER).sample(requests), strict=True):
        inputs = {"input_ids": torch.tensor([asked.prompt_ids]), **(asked.image_inputs or {})}
        inputs = {name: value.to(DEVICE) for name, value in inputs.items()}
        expected = model.generate(**inputs, do_sample=False, max_new_tokens=8, eos_token_id=TOKENIZER.eos_token_id)
        assert asked.prompt_ids + sampled.ids == expected[0].tolist()


def test_a_short_request_does_not_wait_for_a_long_one(sampler):
    long = sampler.add(request(max_tokens=50, temperature=0))
    sampler.step()
    short = sampler.add(request([9] * 20, max_tokens=2, temperature=0))
    sampler.step()
    sampler.step()
    assert (short.ended, long.ended) == (True, False)
    long.abandoned = True
    sampler.step()
    assert not sampler.busy


@pytest.mark.parametrize("settings", [{}, {"repetition_penalty": 5.0}])
def test_greedy_sampling_equals_the_librarys_own(model, sampler, settings):
    prompts = [PROMPT, list(range(30, 50))]
    together = sampler.sample([request(prompt, temperature=0, max_tokens=40, **settings) for prompt in prompts])
    for prompt, sampled in zip(prompts, together, strict=True):
        expected = model.generate(torch.tensor([prompt], device=DEVICE), do_sample=False, max_new_tokens=40, **settings)
        assert prompt + sampled.ids == expected[0].tolist()


@pytest.mark.parametrize(("dtype", "on_average", "at_worst"), [("float32", 1e-4, 1e-3), ("bfloat16", 0.03, 0.15)])
def test_logprobs_hold_their_bounds_after_each_update_of_an_adapter(dtype, on_average, at_worst):
    import peft

    lora = peft.LoraConfig(target_modules="all-linear")
    model = peft.get_peft_model(build("llama").to(getattr(torch, dtype)), lora)
    optimizer, sampler = torch.optim.AdamW(model.parameters(), lr=0.03), Sampler(model, TOKENIZER)

    def gaps(turns):
        pairs = [(full_pass(model, prompt, s.ids)[range(len(s.ids)), s.ids], s.logprobs) for prompt, s in turns]
        return torch.cat([(fresh - torch.tensor(given)).abs() for fresh, given in pairs])

    for _ in range(2):
        prompts, turns = [list(range(10, 20 + n // 2)) for n in range(4)], []
        with sampler.same_weights():
            for _ in range(2):
                replies = sampler.sample([request(prompt, max_tokens=6, seed=n) for n, prompt in enumerate(prompts)])
                turns += zip(prompts, replies, strict=True)
                prompts = [[*prompt, *reply.ids, 5] for prompt, reply in turns[-4:]]
        assert (gaps(turns).mean() < on_average, gaps(turns).max() < at_worst) == (True, True)
        ids = torch.tensor(prompts[:1], device=DEVICE)
        model(ids, labels=ids).loss.backward()
        optimizer.step()
        assert gaps(turns).mean() > 2 * at_worst


def test_every_tensor_is_made_on_the_models_device(sampler):
    """With another default device, even a machine without an accelerator shows one that is not."""
    bent = {"repetition_penalty": 2, "presence_penalty": 1, "logit_bias": {9: 1}, "top_logprobs": 2}
    cut = {"top_k": 5, "top_p": 0.9, "min_p": 0.01}
    asked = [request(max_tokens=3, seed=0, **settings) for settings in (bent, cut, {"temperature": 0})]
    asked.append(request([9, 9], Constraint(regex="ab"), seed=0))
    expected = [sampled.ids for sampled in sampler.sample(asked)]
    with torch.device("meta"), sampler.same_weights():
        assert [[sampled.ids for sampled in sampler.sample(asked)] for _ in range(2)] == [expected] * 2


def test_cudnn_attention_is_off_only_while_sampling(model, sampler):
    seen = []
    with model.register_forward_pre_hook(lambda *_: seen.append(torch.backends.cuda.cudnn_sdp_enabled())):
        sampler.sample([request(max_tokens=2)])
    assert (set(seen), torch.backends.cuda.cudnn_sdp_enabled()) == ({False}, True)


@pytest.mark.parametrize(
    ("settings", "warper"),
    [
        ({}, lambda _, scores: scores),
        ({"top_k": 3}, transformers.TopKLogitsWarper(3)),
        ({"top_p": 0.5}, transformers.TopPLogitsWarper(0.5)),
        ({"min_p": 0.3}, transformers.MinPLogitsWarper(0.3)),
    ],
)
def test_tokens_are_drawn_from_the_distribution_asked_for(model, sampler, settings, warper):
    expected, draws = warper(None, full_pass(model, PROMPT, [], 0.7)).softmax(-1)[0], 1000
    requests = [request(temperature=0.7, max_tokens=1, seed=seed, **settings) for seed in range(draws)]
    counts = collections.Counter(sampled.ids[0] for sampled in sampler.sample(requests))
    assert all(expected[token] > 0 for token in counts)
    for token, share in enumerate(expected.tolist()):
        assert abs(counts[token] - draws * share) < 4 * math.sqrt(draws * share) + 2


def test_repeats_differ_unless_a_seed_is_given(sampler):
    first, second, third, fourth = sampler.sample([request(max_tokens=20, seed=seed) for seed in (None, None, 7, 7)])
    assert first.ids != second.ids
    assert third.ids == fourth.ids


def test_biases_penalties_and_alternatives(sampler):
    biased = {"temperature": 0, "max_tokens": 4, "logit_bias": {50: 1000, 60: 970}}
    plain, frequency, presence = sampler.sample(
        [
            request(**biased, top_logprobs=2),
            request(**biased, frequency_penalty=60),
            request(**biased, presence_penalty=60),
        ]
    )
    assert (plain.ids, frequency.ids, presence.ids) == ([50] * 4, [50, 60, 50, 60], [50, 60, 50, 50])
    assert min(plain.top_logprobs[0].values()) > plain.logprobs[0]


def test_what_ends_a_reply(model, sampler):
    [letter] = TOKENIZER.encode("a")
    ended, stopped, full = sampler.sample(
        [
            request(logit_bias={TOKENIZER.eos_token_id: 100}),
            request(logit_bias={letter: 100}, stop=("aaa",)),
            request([5] * 126, logit_bias={letter: 100}, max_tokens=10),
        ]
    )
    assert (ended.ids, ended.finish_reason) == ([TOKENIZER.eos_token_id], "stop")
    assert (stopped.ids, stopped.finish_reason) == ([letter] * 3, "stop")
    assert (full.ids, full.finish_reason) == ([letter] * 2, "length")
    with pytest.raises(ContextLengthError, match="128 tokens"):
        sampler.sample([request(), request([5] * 128)])
    assert not sampler.busy


@pytest.mark.parametrize("action_format", SHORT_FORMATS, ids=lambda made: type(made).__name__)
def test_a_random_model_under_a_constraint_always_acts(model, sampler, action_format):
    for sampled in sampler.sample([request(constraint=action_format.constraint, seed=seed) for seed in range(12)]):
        assert sampled.finish_reason == "stop"
        action_format.parse(TOKENIZER.decode(sampled.ids[:-1]))
        assert sampled.logprobs[0] == pytest.approx(float(full_pass(model, PROMPT, [])[0, sampled.ids[0]]), abs=1e-3)


def test_llguidance_compiles_every_kind_of_format(sampler):
    results = sampler.sample([request(constraint=made.constraint, max_tokens=3) for made, _ in FORMATS.values()])
    assert all(sampled.ids for sampled in results)


def test_what_cannot_be_sampled_is_refused(model, sampler):
    with pytest.raises(ConfigurationError, match="cannot enforce"):
        sampler.sample([request(constraint=Constraint(regex=r"(a)\1"))])
    with pytest.raises(ConfigurationError, match="Token 9999"):
        sampler.sample([request(logit_bias={9999: 1})])
    broken = copy.deepcopy(model)
    broken.lm_head.weight.data.fill_(math.nan)
    (error,) = Sampler(broken, TOKENIZER).sample([request()])
    assert (type(error), "not finite" in str(error)) == (InternalError, True)


def test_a_model_in_training_is_sampled_without_dropout_and_left_in_training():
    model = build("gpt2")
    expected = Sampler(model, TOKENIZER).sample([request(seed=0, max_tokens=5)])
    assert Sampler(model.train(), TOKENIZER).sample([request(seed=0, max_tokens=5)]) == expected
    assert all(module.training for module in model.modules())


@pytest.mark.parametrize(
    ("template", "end_ids"),
    [
        ("{% for message in messages %}{{ message.content }}<|im_start|>\n{% endfor %}", [2, 1]),
        ("{% for message in messages %}{{ message.content }}.{% endfor %}", [2]),
        ("{{ raise_exception('A system message is needed.') }}", [2]),
        (None, [2]),
    ],
)
def test_the_templates_end_of_turn_token_ends_a_reply_though_it_is_no_eos(model, template, end_ids):
    sampler = Sampler(model, tiny_tokenizer(chat_template=template))
    (sampled,) = sampler.sample([request(max_tokens=3, logit_bias={1: 100})])
    assert (sampler.end_ids, sampled.finish_reason) == (end_ids, "stop" if 1 in end_ids else "length")
