"""Secrets are kept out whatever they are called, while the settings around them still tell runs apart."""

import json

import pytest

from eval_protocol import EvaluateResult
from eval_protocol._secrets import redact, scrub
from eval_protocol._spec._identity._marks import as_text
from eval_protocol.dataset_logger import logger_for
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.runner import Settings
from tests.support.evals import run_one, stored_rows, sums

URL = "http://127.0.0.1:9/v1"
HIDDEN = {
    "unknown query": ({"base_url": f"{URL}?ticket=open-sesame"}, "open-sesame"),
    "code": ({"base_url": f"{URL}?api-version=1&code=function-code-one"}, "function-code-one"),
    "password": ({"base_url": f"{URL}?password=hunter"}, "hunter"),
    "at sign": ({"base_url": URL.replace("//", "//me:p@rest-of-it@")}, "rest-of-it"),
    "path": ({"base_url": f"{URL}/9f8e7d6c5b4a39281706f5e4/v1"}, "9f8e7d6c5b4a"),
    "camel case": ({"extra_body": {"clientSecret": "plain-words", "secretKey": ["plain-words"]}}, "plain-words"),
    "unknown name": ({"extra_body": {"tenant": "Zk3vQ9xT7bLm2"}}, "Zk3vQ9xT7bLm2"),
    "top level": ({"licence": "550e8400-e29b-41d4-a716-446655440000"}, "550e8400"),
    "in a prompt": ({"system_prompt": "Use the key sk-a1B2c3D4e5F6g7H8."}, "a1B2c3D4"),
}


def constant(row, **kwargs):
    return 1


def run(params, **flags):
    return run_one(constant, sums(6), settings=Settings(**flags), completion_params=[{"model": "m", **params}])


def everything_written(result, folder):
    logger_for().store.close()
    files = [path.read_bytes().decode(errors="replace") for path in folder.rglob("*") if path.is_file()]
    return "".join([*files, result.to_json(), *(row.to_json() for row in stored_rows(result))])


@pytest.mark.parametrize(("params", "secret"), HIDDEN.values(), ids=HIDDEN)
def test_a_secret_is_written_nowhere(params, secret, tmp_path):
    result = run(params, save_baseline=tmp_path / "b.json", report=tmp_path / "r.md", output_dir=tmp_path)
    assert secret not in everything_written(result, tmp_path)
    assert redact(redact(params)) == redact(params)


def test_real_settings_stay_readable():
    params = {
        "model": "ft:gpt-4o:acme::9aB3xK7qZ1",
        "revision": "a10cc1512eabd3dde888204e902eca88bddb4951",
        "base_url": "https://my-resource01.example/openai/deployments/gpt-4o?api-version=2024-10-21",
        "system_prompt": "Basic arithmetic",
        "stop": ["<|im_end|>", "END_0f_TURN9x"],
        "extra_body": {
            "provider": {"order": ["DeepInfra"]},
            "draft": "Qwen/Qwen2.5-0.5B-Instruct",
            "cache": "/a/x9y8z7w6v5",
        },
        "tools": [{"function": {"parameters": {"enum": ["SKU12AB34CD"]}}}],
        "answerKey": "final_answer",
        "strategy": "chain-of-thought",
        "language": "日本語で答えてください",
    }
    assert redact(params) == params


@pytest.mark.parametrize(
    ("before", "after", "reused"),
    [
        ({"base_url": f"{URL}?password=hunter"}, {"base_url": f"{URL}?password=other"}, True),
        ({"base_url": f"{URL}?code=function-code-one"}, {"base_url": f"{URL}?code=function-code-two"}, True),
        ({"base_url": "http://me:p@a@host/v1"}, {"base_url": "http://me:p@b@host/v1"}, True),
        ({"extra_body": {"clientSecret": "one"}}, {"extra_body": {"clientSecret": "two"}}, True),
        ({"base_url": f"{URL}?pool=blue"}, {"base_url": f"{URL}?pool=green"}, False),
        ({"extra_body": {"tenant": "Zk3vQ9xT7bLm2"}}, {"extra_body": {"tenant": "Zk3vQ9xT7bLm3"}}, False),
        ({"checkpoint": "a10cc1512eabd3dd"}, {"checkpoint": "b20cc1512eabd3dd"}, False),
        ({"extra_headers": {"x-route": "blue"}}, {"extra_headers": {"x-route": "green"}}, False),
    ],
)
def test_a_new_key_reuses_and_a_hidden_setting_does_not(before, after, reused):
    first = run(before)
    if reused:
        assert run(after, resume=True).experiment.experiment_id == first.experiment.experiment_id
    else:
        with pytest.raises(ConfigurationError, match="cannot be resumed"):
            run(after, resume=True)


def as_first_released(marks, shown):
    """That release had no digests and no versions, and showed these values."""
    kept = {
        name: mark for name, mark in marks.items() if not name.startswith(("in ", "_hidden", "_rollout", "_scoring"))
    }
    return kept | {name: as_text(value) for name, value in shown.items()}


@pytest.mark.parametrize(
    "name", ["unknown query", "code", "password", "path", "unknown name", "top level", "in a prompt"]
)
def test_an_old_baseline_that_shows_a_secret_still_gates_with_no_false_change(name, tmp_path):
    params, path, kwargs = HIDDEN[name][0], tmp_path / "b.json", {"judge": "Zk3vQ9xT7bLm2"}
    arguments = {"completion_params": [params], "evaluation_test_kwargs": [kwargs]}
    run_one(constant, sums(6), settings=Settings(save_baseline=path), **arguments)
    file = json.loads(path.read_text())
    shown = {f"completion_params.{name}": value for name, value in params.items()} | {"evaluation_test_kwargs": kwargs}
    file["evals"][0]["fingerprint"] = as_first_released(file["evals"][0]["fingerprint"], shown)
    path.write_text(json.dumps(file))
    result = run_one(constant, sums(6), settings=Settings(baseline=path), **arguments)
    assert (result.passed, result.comparison.changes) == (True, [])


def test_an_old_run_that_shows_a_hidden_setting_is_resumed_only_while_it_is_the_same():
    experiment, store = run({"base_url": f"{URL}?pool=blue"}).experiment, logger_for().store
    experiment.fingerprint = as_first_released(
        experiment.fingerprint, {"completion_params.base_url": f"{URL}?pool=blue"}
    )
    experiment.fingerprint["mcp_config_path"] = "none"
    store.log_experiment(experiment)
    with pytest.raises(ConfigurationError, match=r"base_url has changed\."):
        run({"base_url": f"{URL}?pool=green"}, resume=True)
    for _ in range(2):
        resumed = run({"base_url": f"{URL}?pool=blue"}, resume=True).experiment
        assert resumed.experiment_id == experiment.experiment_id
        assert "pool=blue" not in resumed.to_json()


@pytest.mark.parametrize(("variable", "value"), [("CRM_PASSWORD", "correct-horse"), ("CRM", "Qx7Lm2Vb9Tr4Zp")])
@pytest.mark.parametrize("raises", [True, False])
def test_an_error_that_quotes_the_environment(variable, value, raises, monkeypatch, tmp_path):
    def score(row):
        if raises:
            raise PermissionError(f"The CRM refused {value}")
        return EvaluateResult(score=0, is_score_valid=False, reason=f"The CRM refused {value}")

    monkeypatch.setenv(variable, value)
    result = run_one(score, sums(1), settings=Settings(report=tmp_path / "r.md", output_dir=tmp_path))
    written = everything_written(result, tmp_path)
    assert "The CRM refused [redacted]" in written
    assert value not in written


def test_ordinary_errors_keep_their_words(monkeypatch):
    for name, value in {"OPENAI_API_KEY": "unnecessary", "AUTH_MODE": "not-found", "MODEL": "ft:9aB3xK7qZ1"}.items():
        monkeypatch.setenv(name, value)
    text = "unnecessary: ft:9aB3xK7qZ1 not-found at https://shop.example/search?q=red+cats&code=404 by a@b.example"
    assert scrub(text) == text
