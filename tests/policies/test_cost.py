import json
import random
import runpy
from datetime import UTC, datetime
from types import SimpleNamespace

import genai_prices
import pytest
from genai_prices.data import providers

from eval_protocol.models import Usage
from eval_protocol.policies import _cost
from eval_protocol.policies._prices import _tables
from tests.policies.asking import ask
from tests.support.model_server import completion
from tests.support.side_envs import ROOT

PRICES = {"input_cost_per_token": 2, "output_cost_per_token": 10}


@pytest.mark.parametrize(
    ("usage", "prices", "total"),
    [
        ({}, PRICES, 34),
        ({}, {}, None),
        ({}, dict.fromkeys(PRICES, 0), 0),
        ({"cost": 0.5}, {}, 0.5),
        ({"cost": 0.5}, PRICES, 34),
        ({"total_tokens": 12}, PRICES, 64),
        ({"prompt_tokens_details": {"cached_tokens": 4}}, PRICES | {"cache_read_input_token_cost": 1}, 30),
        ({"prompt_tokens_details": {"cache_write_tokens": 4}}, PRICES | {"cache_creation_input_token_cost": 3}, 38),
        ({"cache_creation_input_tokens": 4}, PRICES | {"cache_creation_input_token_cost": 3}, 38),
        ({"completion_tokens_details": {"reasoning_tokens": 1}}, PRICES | {"output_cost_per_reasoning_token": 4}, 28),
        ({"completion_tokens": None}, PRICES, None),
    ],
)
async def test_cost_of_7_tokens_in_and_2_out(model_server, usage, prices, total):
    reply = completion("3")
    reply["usage"] |= usage
    model_server.script = lambda _: reply
    cost = (await ask(model_server.params(**prices))).cost
    assert (cost and cost.total_cost_dollar) == total


def test_listed_prices_belong_to_one_provider_and_rise_with_length(tmp_path, monkeypatch, request):
    entry = PRICES | {"litellm_provider": "openai", "input_cost_per_token_above_1k_tokens": 4}
    (tmp_path / "litellm").mkdir()
    (tmp_path / "litellm/__init__.py").write_text("raise AssertionError('reading the table must not import it')")
    (tmp_path / "litellm/model_prices_and_context_window_backup.json").write_text(json.dumps({"big": entry}))
    monkeypatch.syspath_prepend(tmp_path)
    _tables._litellm_table.cache_clear()
    request.addfinalizer(_tables._litellm_table.cache_clear)
    listed = _cost.listed_prices("openai", "big")
    assert [_cost.cost_of(Usage(prompt_tokens=n), {}, None, listed).input_cost for n in (1000, 1001)] == [2000, 4004]
    assert not _cost.listed_prices("groq", "big")


def test_the_table_is_that_of_the_pinned_genai_prices():
    script = runpy.run_path(str(ROOT / "tools/update_prices.py"))
    assert script["TABLE"].read_text() == script["table_text"](), "Run python tools/update_prices.py."


def test_claudes_cache_writes_cost_a_quarter_more_and_twice_as_much_for_an_hour():
    def cost(**details):
        usage = Usage(prompt_tokens=1000, prompt_tokens_details=details)
        return _cost.cost_of(usage, (), None, _cost.listed_prices("anthropic", "claude-haiku-4-5")).input_cost

    assert cost(cache_write_tokens=1000) == pytest.approx(1.25 * cost())
    assert cost(cache_write_tokens=1000, cache_write_1h_tokens=1000) == pytest.approx(2 * cost())
    assert cost(cached_tokens=1000) == pytest.approx(0.1 * cost())


def test_a_tier_without_a_listed_price_has_no_cost():
    listed = _cost.listed_prices("anthropic", "claude-haiku-4-5")
    assert _cost.cost_of(Usage(prompt_tokens=9, service_tier="standard"), (), None, listed)
    assert _cost.cost_of(Usage(prompt_tokens=9, service_tier="priority"), (), None, listed) is None


@pytest.mark.parametrize("prefix", ["openai", "anthropic", "gemini", "deepseek", "groq", "mistral", "xai", "azure"])
def test_costs_equal_those_of_genai_prices(prefix, monkeypatch):
    (provider,) = [one for one in providers if one.id == _tables._IN_THE_TABLE.get(prefix, prefix)]
    draw, compared = random.Random(prefix), 0
    for model in provider.models * 3:
        now = datetime(draw.choice([2025, 2027]), draw.randint(1, 12), 1, draw.randrange(24), tzinfo=UTC)
        monkeypatch.setattr(_cost, "datetime", SimpleNamespace(now=lambda _, now=now: now))
        plain, read, short, hour, answer, reasoning = (draw.randrange(draw.choice([99, 150_000])) for _ in range(6))
        prompt, output = plain + read + short + hour, answer + reasoning
        tier = draw.choice([None, *(one.when.get("service_tier") for one in model.price_variants or ())])
        usage = Usage(
            prompt_tokens=prompt,
            completion_tokens=output,
            prompt_tokens_details={
                "cached_tokens": read,
                "cache_write_tokens": short + hour,
                "cache_write_1h_tokens": hour,
            },
            completion_tokens_details={"reasoning_tokens": reasoning},
            service_tier=tier,
        )
        if ours := _cost.cost_of(usage, (), None, _tables.bundled_prices(prefix, model.id)):
            theirs = genai_prices.calc_price(
                genai_prices.Usage(
                    input_tokens=prompt,
                    output_tokens=output,
                    cache_read_tokens=read,
                    cache_write_tokens=short + hour,
                    cache_write_1h_tokens=hour,
                    output_reasoning_tokens=reasoning,
                ),
                model.id,
                provider_id=provider.id,
                genai_request_timestamp=now,
                price_context={"service_tier": tier} if tier else None,
            )
            assert ours.total_cost_dollar == pytest.approx(float(theirs.total_price)), (model.id, now, tier)
            compared += 1
    assert compared > len(provider.models)
