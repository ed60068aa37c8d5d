"""`ep train`."""

import functools
import os
from pathlib import Path
from typing import Any

import click

from eval_protocol.cli._options import db_option, json_option


def _settings(ctx: click.Context, param: click.Parameter, given: tuple[str, ...]) -> dict[str, Any]:
    from eval_protocol._spec import deep_merge, parse_input_param, parse_setting

    return functools.reduce(deep_merge, (parse_setting(param.opts[0], text, parse_input_param) for text in given), {})


_setting = functools.partial(click.option, multiple=True, metavar="KEY=VALUE", callback=_settings)


@click.command("train", short_help="Train a model with an eval as the reward, and show the gain.")
@click.argument("target", metavar="FILE::TEST")
@click.option("--model", required=True, metavar="NAME", help="A Hugging Face model, or a folder that holds one.")
@click.option(
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where the adapter and the checkpoints go. Default: adapters/TEST.",
)
@click.option("--steps", type=click.IntRange(1), help="Optimizer steps in all. Default: 100.")
@click.option(
    "--holdout",
    type=click.FloatRange(0),
    default=0.2,
    show_default=True,
    help="The share of the questions to keep for evaluation, or from 2 on their number.",
)
@click.option("--num-runs", type=click.IntRange(1), help="Repeats of each held-out row. Default: the eval's.")
@_setting("--set", "grpo", help="A GRPOConfig setting, such as loss_type=dr_grpo, or @FILE of JSON. Repeatable.")
@_setting("--lora", help="A LoraConfig setting, such as r=8, or @FILE of JSON. Repeatable.")
@click.option("--vllm-base-url", metavar="URL", help="Sample from this vLLM server, sending it the adapter each step.")
@click.option("--case", type=click.IntRange(0), help="Which of the eval's test cases to train on, from 0.")
@click.option("--step-by-step", is_flag=True, help="Train each turn on the very prompt that an evaluation would show.")
@click.option("--resume", is_flag=True, help="Go on from the latest checkpoint in the output folder.")
@db_option
@json_option
def command(
    target: str,
    output: Path | None,
    steps: int | None,
    num_runs: int | None,
    grpo: dict[str, Any],
    db_path: Path | None,
    as_json: bool,
    **request: Any,
) -> None:
    """Train a LoRA adapter with GRPO, with an eval as the reward, and measure the gain on held-out rows."""
    # TRL reports its use to Hugging Face, and warns that the hook which we rely on is experimental.
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("TRL_EXPERIMENTAL_SILENCE", "1")
    from eval_protocol._reports import comparison_lines, score_text
    from eval_protocol._spec import load_evaluation
    from eval_protocol.runner import Settings
    from eval_protocol.training import Request, TrainingJob

    if "output_dir" in grpo:
        raise click.UsageError("Give the folder with --output, rather than --set output_dir.")
    evaluation = load_evaluation(target)
    settings = Settings.from_env(db=db_path, **({"num_runs": num_runs} if num_runs else {}))
    grpo |= {"max_steps": steps} if steps else {}
    asked = Request(output=output or Path("adapters", evaluation.name), grpo=grpo, **request)
    report = TrainingJob(evaluation, asked, settings, functools.partial(click.echo, err=True)).run()
    if not (report and report.before and report.after and report.comparison):
        return
    if as_json:
        bulk = {"scores", "examples"}
        click.echo(report.to_json(exclude={"fingerprint": True, "before": bulk, "after": bulk}))
        return
    click.echo(f"\nOn {len(report.held_out):,} held-out rows, with 95% intervals:")
    for label, result in (("before", report.before), ("after", report.after)):
        summary, experiment = result.summary, result.experiment
        scored = f"{summary.scored:,}/{experiment.total:,} scored"
        click.echo(f"  {label:<7}{score_text(summary)}  {scored}  run {experiment.experiment_id}")
    click.echo("\n".join(comparison_lines(report.comparison)))
    click.echo(f"Trained for {report.steps:,} steps, in run {', '.join(report.training_experiments)}.")
    click.echo(f'Use the adapter with {{"model": "hf/{report.adapter}"}}.')
