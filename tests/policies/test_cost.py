import json

import pytest

from eval_protocol.models import Usage
from eval_protocol.policies import _cost
from tests.policies.asking import ask
from tests.support.model_server import completion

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
    _cost._litellm_table.cache_clear()
    request.addfinalizer(_cost._litellm_table.cache_clear)
    listed = _cost.listed_prices("openai", "big")
    assert [_cost.cost_of(Usage(prompt_tokens=n), {}, None, listed).input_cost for n in (1000, 1001)] == [2000, 4004]
    assert _cost.listed_prices("groq", "big") == {}
