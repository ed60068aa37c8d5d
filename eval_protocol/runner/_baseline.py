"""The baseline file, which users commit: each eval's scores by question, and the gate against them."""

import json
from collections.abc import Sequence
from pathlib import Path

from pydantic import FiniteFloat, ValidationError

from eval_protocol.exceptions import ConfigurationError, FailedPreconditionError
from eval_protocol.models import Experiment
from eval_protocol.models._base import Model
from eval_protocol.runner._compare import compare_scores
from eval_protocol.runner._outputs import write_file
from eval_protocol.runner._result import ExperimentResult
from eval_protocol.runner._settings import StrPath

_FORMAT = "eval-protocol-baseline"
_VERSION = 1
_SAVE = "--ep-save-baseline"


class Baseline(Model):
    eval: str
    variant: str
    case: str
    slot: str
    model: str | None
    dataset: str
    experiment_id: str
    scores: dict[str, list[FiniteFloat]]


def find_baseline(path: StrPath, experiment: Experiment) -> Baseline:
    """Refuses when there is none, since the gate could then never fail."""
    if not Path(path).is_file():
        raise ConfigurationError(f"The baseline {path} does not exist. Write it with {_SAVE} {path}.")
    entry = _match(_read(path), experiment)
    if entry is None:
        raise ConfigurationError(
            f"The baseline {path} has no entry for {experiment.fingerprint['eval']} [{experiment.case_id}]. "
            f"Add one with {_SAVE} {path}."
        )
    return entry


def _match(entries: Sequence[Baseline], experiment: Experiment) -> Baseline | None:
    """The point of a baseline is that something has changed, so each criterion only narrows the choice if it can."""
    marks = experiment.fingerprint
    found = [entry for entry in entries if (entry.eval, entry.variant) == (marks["eval"], marks["variant"])]
    wanted = {"model": experiment.model, "case": experiment.case_id, "slot": marks["_slot"]}
    for name, value in wanted.items():
        found = [entry for entry in found if getattr(entry, name) == value] or found
    return found[0] if len(found) == 1 else None


def gate_on_baseline(result: ExperimentResult, baseline: Baseline) -> None:
    experiment = result.experiment
    try:
        comparison = compare_scores("The baseline", baseline.scores, "this run", result.scores)
    except FailedPreconditionError as error:
        experiment.failures.append(str(error))
        return
    comparison.a, comparison.b = baseline.experiment_id, experiment.experiment_id
    result.comparison = comparison
    if baseline.model != experiment.model:
        result.notes.append(f"The baseline was made with {baseline.model}.")
    if baseline.dataset != experiment.fingerprint["dataset"] and not (comparison.only_in_a or comparison.only_in_b):
        result.notes.append("The rows differ from the baseline's in their content or order; they are paired by id.")
    if comparison.only_in_b > comparison.questions:
        experiment.failures.append(
            f"The baseline has only {comparison.questions:,} of these {len(result.scores):,} questions. "
            f"Renew it with {_SAVE}."
        )
    if comparison.verdict == "worse":
        experiment.failures.append(
            f"The score fell from {comparison.score_a:.3f} in the baseline to {comparison.score_b:.3f} "
            f"(one-sided p = {comparison.p_worse:.2g})."
        )


def save_baseline(path: StrPath, results: Sequence[ExperimentResult]) -> None:
    """Replace these results' entries, and keep those of evals and cases that did not run."""
    old = _read(path) if Path(path).is_file() else []
    replaced = [_match(old, result.experiment) for result in results]
    entries = [entry for entry in old if entry not in replaced] + [_entry(result) for result in results]
    entries.sort(key=lambda entry: (entry.eval, entry.variant, entry.slot))
    body = ",\n".join(map(_entry_text, entries))
    write_file(path, [f'{{"format": "{_FORMAT}", "version": {_VERSION}, "evals": [\n{body}\n]}}\n'])


def check_writable(path: StrPath) -> None:
    """Refuse a file that is something else before the run, not after it."""
    if Path(path).exists():
        _read(path)


def _entry(result: ExperimentResult) -> Baseline:
    experiment, marks = result.experiment, result.experiment.fingerprint
    return Baseline(
        eval=marks["eval"],
        variant=marks["variant"],
        case=experiment.case_id,
        slot=marks["_slot"],
        model=experiment.model,
        dataset=marks["dataset"],
        experiment_id=experiment.experiment_id,
        scores=result.scores,
    )


def _entry_text(entry: Baseline) -> str:
    """One question a line, in a fixed order, so that a diff shows which questions changed."""
    lines = [f"  {json.dumps(row_id)}: {json.dumps(sorted(scores))}" for row_id, scores in sorted(entry.scores.items())]
    head = json.dumps(entry.model_dump(exclude={"scores"})).removesuffix("}")
    return f' {head}, "scores": {{\n' + ",\n".join(lines) + "\n }}"


def _read(path: StrPath) -> list[Baseline]:
    try:
        content = json.loads(Path(path).read_bytes())
        if content["format"] != _FORMAT:
            raise KeyError("format")
        if content["version"] <= _VERSION:
            return [Baseline.model_validate(entry) for entry in content["evals"]]
    except (OSError, json.JSONDecodeError) as error:
        raise ConfigurationError(f"The baseline {path} cannot be read: {error}") from None
    except (KeyError, TypeError, ValidationError, UnicodeError):
        raise ConfigurationError(f"{path} is not a baseline that {_SAVE} wrote.") from None
    raise ConfigurationError(
        f"The baseline {path} was written by a newer version of Eval Protocol. Upgrade to read it."
    )
