"""`ep init`."""

import importlib.util
import json
import shlex
from pathlib import Path

import click

_DEFAULT_MODEL = "hf/HuggingFaceTB/SmolLM2-135M-Instruct"
_EVAL = '''from pathlib import Path

from eval_protocol import EvaluationRow, evaluation_test


@evaluation_test(
    input_dataset=[Path(__file__).with_name("questions.jsonl")],
    completion_params=[{{"model": {model}{settings}}}],
    passed_threshold=0.5,
)
def test_first_eval(row: EvaluationRow) -> bool:
    """Does the reply contain the expected answer?"""
    return row.ground_truth.lower() in row.get_answer().lower()
'''
_QUESTIONS = {
    "planet": ("Which planet is the largest in the solar system?", "Jupiter"),
    "ocean": ("Which ocean is the largest?", "Pacific"),
    "france": ("What is the capital of France?", "Paris"),
    "australia": ("What is the capital of Australia?", "Canberra"),
    "hamlet": ("Who wrote Hamlet?", "Shakespeare"),
    "brazil": ("Which language is spoken in Brazil?", "Portuguese"),
    "mountain": ("Which mountain is the highest on Earth?", "Everest"),
    "symbol": ("Which element has the symbol W?", "tungsten"),
}


@click.command("init", short_help="Write a first eval and its dataset.")
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path), default="evals")
@click.option("--model", default=_DEFAULT_MODEL, show_default=True, help="Such as openai/NAME or vllm/NAME.")
def command(folder: Path, model: str) -> None:
    """Write a working eval and its dataset into FOLDER (default: evals). No file is overwritten."""
    records = [{"id": key, "question": question, "answer": answer} for key, (question, answer) in _QUESTIONS.items()]
    # Many hosted models refuse a temperature, and spend a short reply's tokens on reasoning.
    settings = ', "temperature": 0, "max_tokens": 32' if model.startswith("hf/") else ""
    files = {
        folder / "test_first_eval.py": _EVAL.format(model=json.dumps(model), settings=settings),
        folder / "questions.jsonl": "".join(json.dumps(record) + "\n" for record in records),
    }
    if existing := [str(path) for path in files if path.exists()]:
        raise click.ClickException(f"{existing[0]} exists already. Name another folder: ep init FOLDER")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path, text in files.items():
            path.write_text(text, encoding="utf-8")
            click.echo(f"Wrote {path}")
    except OSError as error:
        raise click.ClickException(f"{folder} cannot be written: {error.strerror}.") from error
    if model.startswith("hf/") and not all(map(importlib.util.find_spec, ("torch", "transformers"))):
        click.echo("The model runs on this machine, with no key. First: pip install torch transformers")
    click.echo(f"Run it: pytest {shlex.quote(str(folder))}")
