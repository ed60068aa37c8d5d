import ast
import importlib.util
import sys
import tomllib

import pytest
from click.testing import CliRunner

from eval_protocol import run_evaluation
from eval_protocol._spec._discover import load_evaluation
from eval_protocol.cli import _init, main
from tests.support.side_envs import ROOT

LOCAL = "hf/HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture
def init(tmp_path, monkeypatch):
    """Runs `ep init` on a machine that lacks some modules and has some keys. Gives its output and its code."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    find_spec = importlib.util.find_spec

    def run(*arguments, lacks=(), keys=()):
        with monkeypatch.context() as machine:
            machine.setattr(importlib.util, "find_spec", lambda name: None if name in lacks else find_spec(name))
            env = {key: "made-up" if key in keys else None for key in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY")}
            result = CliRunner().invoke(main, ["init", str(tmp_path), *arguments], env=env, catch_exceptions=False)
        return result.output, "".join(path.read_text() for path in tmp_path.glob("*.py"))

    yield run
    sys.modules.pop("test_first_eval", None)


def test_it_writes_a_working_eval_and_overwrites_nothing(init, tmp_path, model_server, monkeypatch):
    monkeypatch.setenv("EP_LLM_BASE_URL", model_server.url)
    model_server.script = lambda request: "Paris"
    said, code = init("--model", "openai/any")
    (result,) = run_evaluation(load_evaluation(str(tmp_path / "test_first_eval.py")))
    assert (result.summary.score, result.passed, "Run it: pytest" in said) == (1 / 8, False, True)
    assert {"temperature", "max_tokens"} & set(model_server.requests[0]) == set()

    (tmp_path / "questions.jsonl").unlink()
    said, after = init()
    assert ("exists already" in said, after, (tmp_path / "questions.jsonl").exists()) == (True, code, False)


def test_without_torch_or_a_key_the_first_eval_still_runs(init, tmp_path):
    said, _ = init(lacks=["torch"])
    (result,) = run_evaluation(load_evaluation(str(tmp_path / "test_first_eval.py")))
    assert (result.summary.score, result.passed, "sample replies" in said) == (0.75, True, True)


@pytest.mark.parametrize(
    ("template", "lacks", "keys", "model", "advice"),
    [
        ("first", [], ["OPENAI_API_KEY"], LOCAL, None),
        ("first", ["torch"], ["OPENAI_API_KEY"], "openai/gpt-6-luna", None),
        ("gate", ["torch"], ["ANTHROPIC_API_KEY"], "anthropic/claude-haiku-5-5", None),
        ("gate", ["torch"], [], LOCAL, "pip install torch"),
        ("agent", ["agents"], ["OPENAI_API_KEY"], "openai/gpt-5.4-mini", "pip install openai-agents"),
        ("sandbox", [], [], "openai/gpt-6-luna", "set OPENAI_API_KEY"),
        ("judge", [], ["ANTHROPIC_API_KEY"], "anthropic/claude-haiku-5-5", None),
        ("train", ["torch", "trl"], ["OPENAI_API_KEY"], LOCAL, "pip install torch trl"),
    ],
)
def test_it_chooses_a_model_that_can_run_or_says_what_is_missing(init, template, lacks, keys, model, advice):
    said, code = init("--template", template, lacks=lacks, keys=keys)
    assert (model in said, f'"{model}"' in code) == (True, True)
    assert f"First: {advice}" in said if advice else "First" not in said


@pytest.mark.parametrize("template", _init._TEMPLATES)
def test_a_named_model_takes_every_role_as_text(init, template):
    model = 'hf/C:\\1 "models"'
    said, code = init("--template", template, "--model", model, lacks=["torch"])
    texts = {node.value for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Constant)}
    assert {text for text in texts if str(text).startswith(("hf/", "openai/"))} == {model}
    assert "pip install torch" in said


def test_the_wheel_gets_every_template():
    wheel = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]["targets"]["wheel"]
    examples = [_init._WITHOUT_A_MODEL, *(template.example for template in _init._TEMPLATES.values())]
    assert wheel["force-include"] == {f"examples/{name}": f"eval_protocol/cli/_templates/{name}" for name in examples}
