"""`ep init`."""

import importlib.util
import json
import os
import re
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

import click


@dataclass(frozen=True)
class _Template:
    example: str
    modules: tuple[str, ...] = ()
    programs: tuple[str, ...] = ()
    # The small local model makes no tool calls and gives no verdicts, and a hosted one cannot be trained.
    local: bool = True
    hosted: bool = True


_TEMPLATES = {
    "first": _Template("first_eval"),
    "gate": _Template("prompt_gate"),
    "agent": _Template("support", modules=("agents",), local=False),
    "sandbox": _Template("coding", programs=("bwrap",), local=False),
    "judge": _Template("judge", local=False),
    "train": _Template("train", modules=("trl", "peft", "agents"), hosted=False),
}
_WITHOUT_A_MODEL = "no_model"
_LOCAL_MODULES = ("torch", "transformers")
_PACKAGES = {"agents": "openai-agents", "bwrap": "bubblewrap"}
_HOSTED = {"OPENAI_API_KEY": "openai/gpt-6-luna", "ANTHROPIC_API_KEY": "anthropic/claude-haiku-5-5"}
_MODEL = re.compile(r'"((?:hf|openai)/[^"]+)"')
_SAMPLING = re.compile(r',\s*"(?:temperature|max_tokens)": [\d.]+')


@click.command("init", short_help="Write an eval and its dataset.")
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path), default="evals")
@click.option(
    "--template", type=click.Choice(list(_TEMPLATES)), default="first", show_default=True, help="One for each guide."
)
@click.option("--model", help="Such as openai/NAME, vllm/NAME or hf/NAME. It takes every role, a judge's too.")
def command(folder: Path, template: str, model: str | None) -> None:
    """Write a working eval and its dataset into FOLDER (default: evals). No file is overwritten.

    Without --model, it uses a small local model if torch is installed and the template allows, or else the
    provider whose key is set: OPENAI_API_KEY or ANTHROPIC_API_KEY. With neither, a first eval scores sample replies.
    """
    chosen = _TEMPLATES[template]
    wants_hosted = not model and chosen.hosted and (not chosen.local or bool(_missing(_LOCAL_MODULES)))
    key = next((name for name in _HOSTED if os.environ.get(name)), None)
    # A template for hosted models names OpenAI's already, and gives each role its own.
    if wants_hosted and key and (chosen.local or key != "OPENAI_API_KEY"):
        model = _HOSTED[key]

    if wants_hosted and not key and template == "first":
        _write(folder, _read(_WITHOUT_A_MODEL))
        click.echo("Found no model, so this eval scores sample replies. Its file says how to have a model answer.")
    else:
        files = _read(chosen.example)
        code = {name: _with_model(text, model) for name, text in files.items() if name.endswith(".py")}
        _write(folder, files | code)
        _say_what_it_needs(chosen, [model] if model else _MODEL.findall("".join(code.values())))
        if wants_hosted and not key:
            lead = "Or" if chosen.local else "First: set OPENAI_API_KEY. Or"
            click.echo(f"{lead} start again with another model: ep init FOLDER --template {template} --model NAME")
    click.echo(f"Run it: pytest {shlex.quote(str(folder))}")


def _read(example: str) -> dict[str, str]:
    """The files of a folder of examples/, which a wheel has beside this module (see pyproject.toml)."""
    packaged = Path(__file__).with_name("_templates")
    source = (packaged if packaged.is_dir() else Path(__file__).parents[2] / "examples") / example
    # A baseline holds the scores of one model on one machine, so users save their own.
    paths = [path for path in sorted(source.iterdir()) if path.is_file() and path.name != "baseline.json"]
    return {path.name: path.read_text(encoding="utf-8") for path in paths}


def _with_model(code: str, model: str | None) -> str:
    if not model:
        return code
    # Many hosted models refuse a temperature, and spend a short reply's tokens on reasoning.
    code = code if model.startswith("hf/") else _SAMPLING.sub("", code)
    return _MODEL.sub(lambda _: json.dumps(model, ensure_ascii=False), code)


def _write(folder: Path, files: dict[str, str]) -> None:
    if existing := [folder / name for name in files if os.path.lexists(folder / name)]:
        raise click.ClickException(f"{existing[0]} exists already. Name another folder: ep init FOLDER")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (folder / name).write_text(text, encoding="utf-8")
            click.echo(f"Wrote {folder / name}")
    except OSError as error:
        raise click.ClickException(f"{folder} cannot be written: {error.strerror}.") from error


def _missing(modules: tuple[str, ...]) -> list[str]:
    return [_PACKAGES.get(module, module) for module in modules if not importlib.util.find_spec(module)]


def _say_what_it_needs(template: _Template, models: list[str]) -> None:
    is_local = any(model.startswith("hf/") for model in models)
    where = ", which is downloaded once and runs on this machine" if is_local else ""
    click.echo(f"It calls {' and '.join(dict.fromkeys(models))}{where}.")
    if packages := _missing(_LOCAL_MODULES * is_local + template.modules):
        click.echo(f"First: pip install {' '.join(packages)}")
    for program in template.programs:
        if not shutil.which(program):
            click.echo(f"First, on Linux: apt install {_PACKAGES[program]}")
