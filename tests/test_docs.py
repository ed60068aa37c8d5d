"""The manual is true: its code runs, its links lead somewhere, and it names every flag and command."""

import re
import runpy
import sys
from pathlib import Path

import pytest

from eval_protocol.cli import main
from eval_protocol.pytest._flags import _FLAGS
from tests.plugin.conftest import project  # noqa: F401
from tests.support.judges import by_length, shown
from tests.support.model_server import add_numbers

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^(<!-- (?:not run:|from) .*-->\n+)?```python\n((?s:.*?))^```", re.MULTILINE)
EXCERPT = re.compile(r"^<!-- from (\S+) -->\n+```\w*\n((?s:.*?))^```", re.MULTILINE)
BLOCKS = {
    f"{page.stem}-{number}": code
    for page in PAGES
    for number, (excuse, code) in enumerate(BLOCK.findall(page.read_text()), 1)
    if not excuse
}


@pytest.mark.parametrize("name", BLOCKS)
def test_code_runs(name, project, model_server, monkeypatch):  # noqa: F811
    model_server.script = lambda request: (by_length if shown(request) else add_numbers)(request)
    monkeypatch.setenv("EP_LLM_BASE_URL", model_server.url)
    monkeypatch.setattr(sys, "path", [str(project.path), *sys.path])
    code = BLOCKS[name]
    path = project.path / "test_evals.py"
    path.write_text(code)
    if re.search(r"def test_", code) and "__main__" not in code:
        assert project.run_here(path).ret == pytest.ExitCode.OK
    else:
        monkeypatch.setattr(sys, "argv", [str(path)])
        runpy.run_path(str(path), run_name="__main__")


def test_excerpts_are_what_their_files_say():
    excerpts = [(page.name, *found) for page in PAGES for found in EXCERPT.findall(page.read_text())]
    assert len(excerpts) >= 5
    assert [(page, file) for page, file, text in excerpts if text not in (ROOT / file).read_text()] == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```(?s:.*?)```|`[^`\n]*`", "", page.read_text())
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_the_pages_that_code_names_exist():
    files = [path for folder in ("eval_protocol", "examples") for path in (ROOT / folder).rglob("*.py")]
    named = {name for file in files for name in re.findall(r"\bdocs/[\w-]+\.md", file.read_text())}
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_every_flag_and_command_is_documented():
    page = (ROOT / "docs" / "flags.md").read_text()
    names = [f"`--ep-{name}" for name, _, _ in _FLAGS] + [f"`ep {name}" for name in main.list_commands(None)]
    assert [name for name in names if not re.search(f"{name}[` ]", page)] == []


def test_nothing_sends_users_to_the_package_of_the_same_name():
    files = [*PAGES, *(ROOT / "eval_protocol").rglob("*.py"), *(ROOT / "examples").rglob("*.yml")]
    assert [
        file.name for file in files if re.search(r"pip install [\"']?eval.protocol(?!\S* @)", file.read_text())
    ] == []
