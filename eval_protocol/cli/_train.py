"""`ep train`."""

import functools
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from eval_protocol.cli._options import db_option, json_option

if TYPE_CHECKING:
    from eval_protocol.training import TrainingReport


def _settings(ctx: click.Context, param: click.Parameter, given: tuple[str, ...]) -> dict[str, Any]:
    from eval_protocol._spec import deep_merge, parse_input_param, parse_setting

    return functools.reduce(deep_merge, (parse_setting(param.opts[0], text, parse_input_param) for text in given), {})


def _weighted(ctx: click.Context, param: click.Parameter, given: tuple[str, ...]) -> dict[str, float]:
    weights = {}
    for text in given:
        # A folder's name may have an equals sign too.
        match = re.fullmatch(r"(.+(?:\.py|::\w+))=([^/=]*)", text)
        target, weight = match.groups() if match else (text, "1")
        if target in weights:
            raise click.BadParameter(f"{target} is given twice. For more of it, write {target}=2.")
        try:
            weights[target] = float(weight)
        except ValueError:
            raise click.BadParameter(f"The weight of {target} is {weight!r}; use a number above 0.") from None
    return weights


_setting = functools.partial(click.option, multiple=True, metavar="KEY=VALUE", callback=_settings)


@click.command("train", short_help="Train a model with an eval as the reward, and show the gain.")
@click.argument("target", nargs=-1, required=True, metavar="FILE::TEST[=WEIGHT]...", callback=_weighted)
@click.option(
    "--model", required=True, metavar="NAME", help="A Hugging Face model, a folder, or an adapter to go on from."
)
@click.option(
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where the adapter and the checkpoints go. Default: adapters/TEST.",
)
@click.option(
    "--steps", type=click.IntRange(1), help="Optimizer steps in all. Default: 100. With SFT, in each round: one epoch."
)
@click.option(
    "--holdout",
    type=click.FloatRange(0),
    default=0.2,
    show_default=True,
    help="The share of the questions to keep for evaluation, or from 2 on their number.",
)
@click.option("--num-runs", type=click.IntRange(1), help="Repeats of each held-out row. Default: the eval's.")
@_setting(
    "--set",
    "trainer",
    help="A GRPOConfig or SFTConfig setting, such as loss_type=dr_grpo, or @FILE of JSON. Repeatable.",
)
@_setting("--lora", help="A LoraConfig setting, such as r=8, or @FILE of JSON. Repeatable.")
@click.option("--vllm-base-url", metavar="URL", help="Sample from this vLLM server, sending it the adapter each step.")
@click.option("--case", type=click.IntRange(0), help="Which of the eval's test cases to train on, from 0.")
@click.option("--step-by-step", is_flag=True, help="Train each turn on the very prompt that an evaluation would show.")
@click.option(
    "--eval-every", type=click.IntRange(1), metavar="N", help="Score validation rows every N steps or rounds."
)
@click.option(
    "--validation",
    type=click.FloatRange(0),
    help="The share of the training questions to validate on instead, or from 2 on their number. Default: 0.1.",
)
@click.option("--keep-best", is_flag=True, help="End with the adapter that did best on the validation rows.")
@click.option(
    "--dynamic-sampling",
    type=click.IntRange(1),
    metavar="N",
    help="Replace a group whose rewards are all equal with one of another row, up to N times.",
)
@click.option(
    "--next-rows", metavar="FILE::FUNCTION", help="A curriculum: it says which rows each batch may draw from."
)
@click.option(
    "--sft-rounds",
    type=click.IntRange(1),
    metavar="N",
    help="In place of GRPO, N times: sample each row, and fine-tune on its best rollout.",
)
@click.option("--min-score", type=float, help="What a rollout must score for SFT. Default: above the round's mean.")
@click.option(
    "--max-cost",
    type=click.FloatRange(0, min_open=True),
    metavar="DOLLARS",
    help="Stop when judges and simulated users have cost this much.",
)
@click.option("--resume", is_flag=True, help="Go on from the latest checkpoint in the output folder.")
@db_option
@json_option
def command(
    target: dict[str, float],
    output: Path | None,
    steps: int | None,
    num_runs: int | None,
    max_cost: float | None,
    trainer: dict[str, Any],
    db_path: Path | None,
    as_json: bool,
    **request: Any,
) -> None:
    """Train a LoRA adapter with an eval as the reward, and measure the gain on held-out rows.

    With several evals, a weight is its eval's share of the prompts, and each has its own verdict.
    """
    # TRL reports its use to Hugging Face, and warns that the hook which we rely on is experimental.
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("TRL_EXPERIMENTAL_SILENCE", "1")
    from eval_protocol._spec import load_evaluation
    from eval_protocol.runner import Settings
    from eval_protocol.training import Request, TrainingJob

    if "output_dir" in trainer:
        raise click.UsageError("Give the folder with --output, rather than --set output_dir.")
    evals = {load_evaluation(name): weight for name, weight in target.items()}
    if len(evals) < len(target):
        raise click.UsageError("One eval is given twice. For more of it, write FILE::TEST=2.")
    given = {name: value for name, value in (("num_runs", num_runs), ("max_cost", max_cost)) if value}
    trainer |= {"max_steps": steps} if steps else {}
    folder = output or Path("adapters", "+".join(evaluation.name for evaluation in evals))
    asked = Request(output=folder, trainer=trainer, **request)
    settings = Settings.from_env(db=db_path, **given)
    report = TrainingJob(evals, asked, settings, functools.partial(click.echo, err=True)).run()
    if report and as_json:
        bulk = {"scores", "examples"}
        of_eval = {"fingerprint": True, "before": bulk, "after": bulk}
        click.echo(report.to_json(exclude=of_eval | {"mixed_with": {"__all__": of_eval}}))
    elif report:
        _print(report, "round" if asked.sft_rounds else "step")


def _print(report: "TrainingReport", unit: str) -> None:
    from eval_protocol._reports import comparison_lines, score_text

    for one in report.evals:
        of_eval = f" of {one.eval}" if report.mixed_with else ""
        click.echo(f"\nOn {len(one.held_out):,} held-out rows{of_eval}, with 95% intervals:")
        for label, result in (("before", one.before), ("after", one.after)):
            if result:
                scored = f"{result.summary.scored:,}/{result.experiment.total:,} scored"
                click.echo(f"  {label:<7}{score_text(result.summary)}  {scored}  run {result.experiment.experiment_id}")
        click.echo("\n".join(comparison_lines(one.comparison) if one.comparison else ()))
    runs = ", ".join(run for one in report.evals for run in one.training_experiments)
    click.echo(f"Trained for {report.steps:,} {unit}{'s' * (report.steps != 1)}, in run {runs}.")
    if report.best_step:
        click.echo(f"The adapter is that of {unit} {report.best_step:,}, which did best on the validation rows.")
    click.echo(f'Use the adapter with {{"model": "hf/{report.adapter}"}}.')
