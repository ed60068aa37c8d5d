"""The baseline file, which users commit: each eval's scores by question, and the gate against them."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import FiniteFloat, ValidationError

from eval_protocol import stats
from eval_protocol._reports._outputs import write_file
from eval_protocol._results import ExperimentResult, Scores, compare_scores, note_changes
from eval_protocol._spec import StrPath, changes_between, is_from_first_release
from eval_protocol.exceptions import ConfigurationError, FailedPreconditionError
from eval_protocol.models import Experiment, Model

_FORMAT = "eval-protocol-baseline"
_VERSION = 1
_SAVE = "--ep-save-baseline"
_SAME_EVAL = ("folder", "eval", "variant")
_SAME_MEASURE = ("eval", "variant", "evaluation_test_kwargs")
_MODEL = "completion_params.model"
_PLENTY = 20


class Baseline(Model):
    experiment_id: str
    fingerprint: dict[str, str]
    scores: dict[str, list[FiniteFloat]]


def find_baseline(path: StrPath, experiment: Experiment) -> Baseline:
    """The eval's entry that is most like this case. Refuses when there is none, as the gate could then never fail."""
    if not Path(path).is_file():
        raise ConfigurationError(f"The baseline {path} does not exist. Write it with {_SAVE} {path}.")
    marks = experiment.fingerprint
    entries = [entry for entry in _read(path) if _agree(entry.fingerprint, marks, _SAME_MEASURE)]
    nearest = min((_distance(entry, marks) for entry in entries), default=None)
    found = [entry for entry in entries if _distance(entry, marks) == nearest]
    if len(found) != 1:
        problem = "several entries that fit equally well" if found else "no entry"
        raise ConfigurationError(
            f"The baseline {path} has {problem} for {marks['eval']} [{experiment.case_id}]. "
            f"Renew it with {_SAVE} {path}."
        )
    return found[0]


def _agree(a: Mapping[str, str], b: Mapping[str, str], names: Sequence[str]) -> bool:
    return all(a.get(name) == b.get(name) for name in names)


def _distance(entry: Baseline, marks: Mapping[str, str]) -> tuple[int, ...]:
    """The point of a baseline is that something has changed, so an entry need not be equal."""
    changes = changes_between(entry.fingerprint, marks)
    weightiest = [name in changes for name in ("folder", _MODEL, "dataset")]
    return *weightiest, len(changes), entry.fingerprint.get("_slot") != marks["_slot"]


def gate_on_baseline(result: ExperimentResult, baseline: Baseline) -> None:
    experiment = result.experiment
    try:
        comparison = compare_scores("The baseline", baseline.scores, "this run", result.scores)
    except FailedPreconditionError as error:
        experiment.failures.append(str(error))
        return
    comparison.a, comparison.b = baseline.experiment_id, experiment.experiment_id
    note_changes(comparison, baseline.fingerprint, experiment.fingerprint)
    result.comparison = comparison
    if comparison.only_in_b > comparison.questions:
        experiment.failures.append(
            f"The baseline has only {comparison.questions:,} of these {len(result.scores):,} questions. "
            f"Renew it with {_SAVE}."
        )
    elif comparison.verdict == "worse":
        experiment.failures.append(
            f"The score fell from {comparison.score_a:.3f} in the baseline to {comparison.score_b:.3f} "
            f"(one-sided p = {comparison.p_worse:.2g})."
        )
    elif not _could_fail(baseline.scores, result.scores):
        experiment.failures.append(
            f"On {comparison.questions} questions, not even a fall from 1 to 0 would be significant, so the baseline "
            "cannot gate this eval. Use more rows."
        )


def _could_fail(before: Scores, after: Scores) -> bool:
    shared = [row_id for row_id in after if row_id in before][:_PLENTY]
    best = {row_id: [1.0] * len(before[row_id]) for row_id in shared}
    worst = {row_id: [0.0] * len(after[row_id]) for row_id in shared}
    return stats.paired_difference(best, worst).verdict == "worse"


def save_baseline(path: StrPath, results: Sequence[ExperimentResult]) -> None:
    """Replace these results' entries, and keep those of evals and cases that did not run."""
    new = [
        Baseline(experiment_id=r.experiment.experiment_id, fingerprint=r.experiment.fingerprint, scores=r.scores)
        for r in results
    ]
    old = _read(path) if Path(path).is_file() else []
    entries = [entry for entry in old if not _is_replaced(entry.fingerprint, new)] + new
    entries.sort(key=lambda entry: [entry.fingerprint.get(name, "") for name in (*_SAME_EVAL, "_slot")])
    body = ",\n".join(map(_entry_text, entries))
    write_file(path, [f'{{"format": "{_FORMAT}", "version": {_VERSION}, "evals": [\n{body}\n]}}\n'])


def _is_replaced(old: Mapping[str, str], new: Sequence[Baseline]) -> bool:
    ran = [entry.fingerprint for entry in new if _agree(entry.fingerprint, old, _SAME_EVAL)]
    if ran and len(ran) >= int(ran[0]["_cases"]):
        return True
    return any(_agree(old, marks, (*_SAME_MEASURE, _MODEL, "_slot")) or _known_alike(old, marks) for marks in ran)


def _known_alike(a: Mapping[str, str], b: Mapping[str, str]) -> bool:
    """Marks of different releases may hide what tells two cases apart."""
    return is_from_first_release(a) == is_from_first_release(b) and not changes_between(a, b)


def check_writable(path: StrPath) -> None:
    """Refuse a file that is something else before the run, not after it."""
    if Path(path).exists():
        _read(path)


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
