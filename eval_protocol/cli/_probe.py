"""`ep probe`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from eval_protocol._text import one_line
from eval_protocol.cli._options import db_option, json_option
from eval_protocol.cli._stored import echo_json

if TYPE_CHECKING:
    from eval_protocol.training import Probe

_STRONG_CORRELATION = 0.3
_MOSTLY_FLAT = 0.8


@click.command("probe", short_help="Find out whether an eval would train a model.")
@click.argument("target", metavar="FILE::TEST")
@click.option("--model", help="Use this model, such as hf/NAME, instead of the eval's.")
@click.option("--runs", type=click.IntRange(min=2), default=8, show_default=True, help="Rollouts of each question.")
@click.option("--max-rows", type=click.IntRange(min=1), help="Use only the first rows.")
@click.option("--temperature", type=click.FloatRange(min=0), default=1.0, show_default=True, help="As in training.")
@click.option("--solved-at", type=float, default=1.0, show_default=True, help="The score of a solved question.")
@click.option(
    "--write-useful",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the rows whose rewards vary to this JSONL file.",
)
@db_option
@json_option
def command(
    target: str,
    model: str | None,
    runs: int,
    max_rows: int | None,
    temperature: float,
    solved_at: float,
    write_useful: Path | None,
    db_path: Path | None,
    as_json: bool,
) -> None:
    """Run the eval's first case in groups, and try its scorer on answers that did no work."""
    from eval_protocol._engine import run_blocking
    from eval_protocol._reports import write_file
    from eval_protocol._spec import apply_settings, load_evaluation
    from eval_protocol.runner import ProgressLine, Settings
    from eval_protocol.training import probe

    params = {"temperature": temperature, **({"model": model} if model else {})}
    settings = Settings.from_env(input_params=params, db=db_path, **({"max_rows": max_rows} if max_rows else {}))
    evaluation = apply_settings(load_evaluation(target), settings)
    work = probe(evaluation, settings, runs=runs, solved_at=solved_at, observer=ProgressLine(sys.stderr))
    findings, useful = run_blocking(work)
    if write_useful:
        not_data = {"execution_metadata", "rollout_status", "eval_metadata", "created_at", "pid"}
        write_file(write_useful, (row.to_json(exclude=not_data) + "\n" for row in useful))
    if as_json:
        echo_json(findings)
        return
    click.echo("\n".join(_lines(findings)))
    if write_useful:
        click.echo(f"Wrote {len(useful):,} useful rows to {write_useful}.")


def _lines(found: "Probe") -> list[str]:
    correlation, flat = found.length_correlation, found.groups - len(found.useful)
    figures = {
        "Mean reward": f"{found.score:.3f}"
        + (f", with {found.unscored:,} rollouts unscored" if found.unscored else ""),
        "Groups with no variance": f"{found.no_variance_share:.0%} ({flat:,} of {found.groups:,})",
        "Always solved": _questions(found.always_solved),
        "Never solved": _questions(found.never_solved),
        "Reward against length": "one of them never varies"
        if correlation is None
        else f"r = {correlation:+.2f} within groups",
    }
    if found.tasks:
        figures["Own solution fails"] = _questions(found.solution_fails)
        figures["Doing nothing pays"] = _questions(found.nothing_pays)
        figures["No solution to try"] = _questions(
            [t.row_id for t in found.tasks if t.solution is None and not t.error]
        )
    for cheat in found.cheats:
        outcome = "not scored" if cheat.score is None else f"{cheat.score:.3f} on {cheat.scored} rows"
        figures[f"Reward for {cheat.name}"] = outcome + (
            click.style("  scores well", fg="red") if cheat.scores_well else ""
        )
    width = max(map(len, figures))
    title = f"{found.groups:,} questions, {found.runs} rollouts each (run {found.experiment_ids[0]})"
    return [title, *(f"  {name:{width}}  {value}" for name, value in figures.items()), "", *_advice(found)]


def _questions(row_ids: list[str]) -> str:
    return f"{len(row_ids):,}" + (f": {one_line(', '.join(row_ids[:20]), 50)}" if row_ids else "")


def _advice(found: "Probe") -> list[str]:
    advice = list(found.warnings)
    if not found.useful:
        advice.append("No group's rewards differ, so GRPO would get no gradient. Change the task's difficulty.")
    elif found.no_variance_share >= _MOSTLY_FLAT:
        advice.append("Most groups give no gradient. Train on the rest: --write-useful FILE.")
    else:
        advice.append(f"{len(found.useful):,} of {found.groups:,} groups give a gradient.")
    if (correlation := found.length_correlation) is not None and abs(correlation) >= _STRONG_CORRELATION:
        advice.append(f"Training will favour {'longer' if correlation > 0 else 'shorter'} replies.")
    advice += [
        f"The scorer rewards {cheat.name}. Mend it before training." for cheat in found.cheats if cheat.scores_well
    ]
    if found.solution_fails or found.nothing_pays:
        advice.append("Mend or exclude the tasks whose own solution fails, or that pay for doing nothing.")
    advice += [f"{task.row_id} could not be checked: {one_line(task.error, 200)}" for task in found.tasks if task.error]
    if not found.cheats:
        advice.append("Answers that did no work were not tried, since each score depends on the rest of its group.")
    return advice
