"""However sequences are batched, remembered, set aside or begun again, they sample what they would have alone."""

import collections
import contextlib
import math
import random

import pytest
import torch
import transformers

from eval_protocol.exceptions import ResourceExhaustedError
from eval_protocol.policies._local import batch, sampler as sampler_module
from eval_protocol.policies._local.choice import advance
from eval_protocol.policies._local.sampler import Sampler
from eval_protocol.policies._local.sequence import Sequence
from tests.policies.test_sampler import DEVICE, TOKENIZER, build, full_pass, request


@pytest.fixture
def model():
    return build("llama")


@contextlib.contextmanager
def passes_of(model, limit=math.inf):
    """The rows, new tokens and width of each pass. One whose cache would be over `limit` runs out of memory."""
    seen = []

    def note(module, args, kwargs):
        if kwargs["attention_mask"].numel() > limit:
            raise torch.OutOfMemoryError("CUDA out of memory")
        seen.append((*kwargs["input_ids"].shape, kwargs["attention_mask"].shape[1]))

    with model.register_forward_pre_hook(note, with_kwargs=True):
        yield seen


def alone(model, requests):
    return [Sampler(model, TOKENIZER).sample([asked])[0].ids for asked in requests]


@pytest.mark.parametrize(("architecture", "seed"), [("llama", 0), ("llama", 1), ("gpt2", 2), ("mistral", 3)])
def test_episodes_that_come_and_go_have_the_logprobs_of_a_full_pass(architecture, seed, monkeypatch):
    monkeypatch.setattr(batch, "_TOKENS_PACKED_AT_ONCE", (1024, 50)[seed % 2])
    model, chance = build(architecture), random.Random(seed)
    sampler = Sampler(model, TOKENIZER, max_batch_size=5)
    histories, running, done = [[9, 8, 7, 6]], [], 0
    while done < 30:
        if chance.random() < 0.4:
            earlier = chance.choice(histories)[:70]
            cut = chance.choice([len(earlier), len(earlier), chance.randint(1, len(earlier))])
            prompt = earlier[:cut] + [chance.randrange(10, 200) for _ in range(chance.randrange(9))]
            running += [
                sampler.add(request(prompt, max_tokens=chance.randint(1, 40))) for _ in range(chance.randint(1, 2))
            ]
        sampler.step()
        for sequence in [sequence for sequence in running if sequence.ended]:
            ids = sequence.sampled.ids
            expected = full_pass(model, sequence.request.prompt_ids, ids)[range(len(ids)), ids]
            assert sequence.sampled.logprobs == pytest.approx(expected.tolist(), abs=1e-3)
            running.remove(sequence)
            histories.append(sequence.context)
            done += 1


def test_a_prompt_is_read_once_for_its_repeats_and_a_history_once_for_its_turns(model):
    sampler, prompt = Sampler(model, TOKENIZER), list(range(10, 50))
    with sampler.same_weights(), passes_of(model) as passes:
        first = sampler.sample([request(prompt, max_tokens=3, seed=seed) for seed in range(8)])
        sampler.sample([request([*prompt, *sampled.ids, 5, 6], max_tokens=1) for sampled in first])
    assert passes[1:] == [(1, 40, 40), (8, 1, 41), (8, 1, 42), (8, 3, 45)]


def test_histories_that_end_together_are_each_remembered_as_their_own(model, monkeypatch):
    monkeypatch.setattr(batch, "_TOKENS_PACKED_AT_ONCE", 40)
    sampler, prompts = Sampler(model, TOKENIZER), [[10 + n] * (8 + n) for n in range(7)]
    with sampler.same_weights():
        first = sampler.sample([request(prompt, max_tokens=2, logit_bias={2: -100}) for prompt in prompts])
        prompts = [[*prompt, *sampled.ids, 5] for prompt, sampled in zip(prompts, first, strict=True)]
        with passes_of(model) as passes:
            second = sampler.sample([request(prompt, max_tokens=1) for prompt in prompts])
    assert passes == [(7, 2, 17)]
    expected = [float(full_pass(model, p, [])[0, s.ids[0]]) for p, s in zip(prompts, second, strict=True)]
    assert [sampled.logprobs[0] for sampled in second] == pytest.approx(expected, abs=1e-3)


def test_the_batch_has_no_small_limit_of_its_own(model):
    with passes_of(model) as passes:
        Sampler(model, TOKENIZER).sample([request([5 + n], max_tokens=2, logit_bias={2: -100}) for n in range(200)])
    assert passes[-1] == (200, 1, 2)


def test_nothing_is_remembered_across_a_change_of_weights(model):
    sampler, prompt = Sampler(model, TOKENIZER), list(range(10, 50))
    with sampler.same_weights():
        sampler.sample([request(prompt, max_tokens=2)])
    model.model.layers[0].self_attn.v_proj.weight.data.mul_(-3)
    (sampled,) = sampler.sample([request(prompt, max_tokens=1)])
    assert sampled.logprobs[0] == pytest.approx(float(full_pass(model, prompt, [])[0, sampled.ids[0]]), abs=1e-3)


def test_one_long_prompt_does_not_widen_the_others(model):
    model.config.max_position_embeddings = 4096
    requests = [request([5 + n] * (3000 if n == 3 else 10), max_tokens=3, logit_bias={2: -100}) for n in range(16)]
    with passes_of(model) as passes:
        Sampler(model, TOKENIZER).sample(requests)
    assert set(passes[-2:]) == {(15, 1, 12), (1, 1, 3002)}


def test_running_out_of_memory_loses_no_token_and_fails_only_what_cannot_fit_alone(model):
    requests = [request([10 + n] * (100 if n == 2 else 8), max_tokens=12, seed=n) for n in range(12)]
    with passes_of(model, limit=70) as passes:
        results = Sampler(model, TOKENIZER).sample(requests)
    too_long, _ = results.pop(2), requests.pop(2)
    assert (type(too_long), "single sequence of 100 tokens" in str(too_long)) == (ResourceExhaustedError, True)
    assert [sampled.ids for sampled in results] == alone(model, requests)
    assert max(rows for rows, *_ in passes) > 1


def test_the_batch_stays_inside_the_memory_at_hand(model, monkeypatch):
    model.config.max_position_embeddings = 4096
    requests = [request([10 + n] * 4, max_tokens=200, seed=n, logit_bias={2: -100}) for n in range(3)]
    expected, token_bytes, tokens = alone(model, requests), 2 * 2 * 16 * 4, 440
    monkeypatch.setattr(sampler_module, "room_on", lambda device: 1.5 * tokens * token_bytes)
    with passes_of(model) as passes:
        assert [sampled.ids for sampled in Sampler(model, TOKENIZER).sample(requests)] == expected
    assert max(rows for rows, *_ in passes) == 3
    assert max(rows * width for rows, _, width in passes) <= tokens


WARPERS = [
    ({}, []),
    ({"top_p": 0.95}, [transformers.TopPLogitsWarper(0.95)]),
    ({"top_k": 300, "top_p": 0.7}, [transformers.TopKLogitsWarper(300), transformers.TopPLogitsWarper(0.7)]),
    ({"min_p": 0.02, "top_k": 900}, [transformers.TopKLogitsWarper(900), transformers.MinPLogitsWarper(0.02)]),
]


def test_in_one_batch_each_row_draws_from_its_own_distribution():
    from scipy.stats import chisquare

    logits, draws = 1.5 * torch.randn(1, 1500, generator=torch.Generator().manual_seed(0)), 1500
    options = {"max_tokens": 1, "end_ids": (), "tokenizer": None, "matcher": None}
    kinds = [settings for settings, _ in WARPERS] + [{"temperature": 0}]
    sequences = [Sequence(request(seed=seed, **settings), **options) for seed in range(draws) for settings in kinds]
    advance(sequences, logits.repeat(len(sequences), 1).to(DEVICE))
    assert {sequence.sampled.ids[0] for sequence in sequences[len(WARPERS) :: len(kinds)]} == {int(logits.argmax())}
    for place, (_, warpers) in enumerate(WARPERS):
        expected = transformers.LogitsProcessorList(warpers)(None, logits.clone()).double().softmax(-1)[0]
        counts = collections.Counter(sequence.sampled.ids[0] for sequence in sequences[place :: len(kinds)])
        assert all(expected[token] > 0 for token in counts)
        # Twenty bins of about equal mass, from the likeliest tokens to the tail.
        order = expected.argsort(descending=True)[: int((expected > 0).sum())]
        bins = (20 * (expected[order].cumsum(0) - expected[order])).long()
        seen = bins.bincount(torch.tensor([counts[token] for token in order.tolist()], dtype=torch.double))
        due = draws * bins.bincount(expected[order])
        assert chisquare(seen[due > 0], due[due > 0]).pvalue > 0.001
