"""The manual and the examples name only a few hosted models, so that one which retires is replaced in one sweep."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
# Neither LiteLLM's table nor Anthropic's SDK gives these a retirement date. tests/policies/litellm_cases.py checks.
MODELS = ("gpt-6-luna", "gpt-5.4-mini", "claude-haiku-5-5")
HOSTED = re.compile(r"\b(?:gpt-\d|o\d-(?:mini|pro)|(?:claude|gemini|grok)-(?:[a-z]+-)?\d)(?:[.-]?[a-z0-9])*")


def test_only_the_listed_models_are_named():
    files = [ROOT / "README.md", *(ROOT / "eval_protocol/cli").glob("*.py"), *(ROOT / "docs").rglob("*.md")]
    files += [path for path in (ROOT / "examples").rglob("*") if path.suffix in (".py", ".md", ".toml", ".yml")]
    named = {(name, str(path.relative_to(ROOT))) for path in files for name in HOSTED.findall(path.read_text("utf-8"))}
    assert {(name, path) for name, path in named if name not in MODELS} == set()
    assert named
