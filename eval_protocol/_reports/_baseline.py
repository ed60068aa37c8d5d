"""The baseline file, which users commit: each eval's scores by question, and the gate against them."""

import functools
import json
import os
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path

from pydantic import FiniteFloat, ValidationError

from eval_protocol import stats
from eval_protocol._reports._outputs import write_file
from eval_protocol._reports._own_entry import own_entries
from eval_protocol._results import ExperimentResult, Scores, compare_scores, note_changes
from eval_protocol._spec import (
    LABEL,
    Case,
    Settings,
    StrPath,
    changes_between,
    first_release_measure,
    is_from_first_release,
)
from eval_protocol.exceptions import ConfigurationError, FailedPreconditionError
from eval_protocol.models import Experiment, Model

_FORMAT = "eval-protocol-baseline"
_VERSION = 1
_SAVE = "--ep-save-baseline"
_SAME_EVAL = ("folder", "eval", "variant")
_SAME_MEASURE = ("eval", "variant", "evaluation_test_kwargs")
_MODEL = "completion_params.model"
_PLENTY = 20
_LEAST_SHARE = 0.75


class Baseline(Model):
    experiment_id: str
    fingerprint: dict[str, str]
    scores: dict[str, list[FiniteFloat]]


def find_baseline(path: StrPath, experiment: Experiment, case: Case) -> Baseline:
    """The case's own entry. Refuses when there is none, as the gate could then never fail, or fail for nothing."""
    if not Path(path).expanduser().is_file():
        raise ConfigurationError(f"The baseline {path} does not exist. Write it with {_SAVE} {path}.")
    if len(found := _own(path, experiment, case)) != 1:
        problem = "several entries that fit equally well" if found else "no entry"
        raise ConfigurationError(
            f"The baseline {path} has {problem} for {experiment.fingerprint['eval']} [{experiment.case_id}]. "
            f"Renew it with {_SAVE} {path}."
        )
    return found[0]


def _own(path: StrPath, experiment: Experiment, case: Case) -> list[Baseline]:
    marks = experiment.fingerprint
    of_the_eval = _read(path).get(marks["eval"], ())
    entries = [entry for entry in of_the_eval if _agree(entry.fingerprint, marks, _SAME_MEASURE)]
    if not entries:
        once_shown = marks | first_release_measure(case)
        entries = [entry for entry in of_the_eval if _agree(entry.fingerprint, once_shown, _SAME_MEASURE)]
    places = own_entries([entry.fingerprint for entry in entries], marks, None if experiment.rescored_from else case)
    return [entries[place] for place in places]


def _agree(old: Mapping[str, str], new: Mapping[str, str], names: Sequence[str]) -> bool:
    return all(old.get(name) == new.get(name) for name in names)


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
    covered = f"{comparison.questions:,} of the baseline's {len(baseline.scores):,} questions"
    result.notes.append(f"The gate covered {covered}.")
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
    if comparison.questions < _LEAST_SHARE * len(baseline.scores):
        experiment.failures.append(
            f"Only {covered} have a score here, and the gate needs {_LEAST_SHARE:.0%}. The others are unscored, "
            f"left out, or reworded without ids. If that is meant, save a baseline of these rows with {_SAVE}."
        )


def _could_fail(before: Scores, after: Scores) -> bool:
    shared = [row_id for row_id in after if row_id in before][:_PLENTY]
    best = {row_id: [1.0] * len(before[row_id]) for row_id in shared}
    worst = {row_id: [0.0] * len(after[row_id]) for row_id in shared}
    return stats.paired_difference(best, worst).verdict == "worse"


def protect_fuller_entry(result: ExperimentResult, case: Case, settings: Settings) -> None:
    """Before saving: a run that a flag or failures cut down would weaken every later gate."""
    path, experiment, scored = settings.save_baseline or "", result.experiment, result.summary.scored
    entries = _own(path, experiment, case) if Path(path).expanduser().is_file() else []
    saved = max((sum(map(len, entry.scores.values())) for entry in entries), default=0)
    by_flag = settings.max_rows not in (None, "all") or settings.num_runs or settings.jsonl_path
    # A dataset that was made smaller is what the user means to save.
    expected = saved if by_flag else min(saved, experiment.total or 0)
    if scored >= expected:
        return
    cause = "a flag" if by_flag and saved > (experiment.total or 0) else "unscored rows"
    loss = f"Cut down by {cause}, this run has {scored:,} scores, and its entry in the baseline has {saved:,}."
    if scored < _LEAST_SHARE * expected:
        experiment.failures.append(f"{loss} The entry was kept. Save a whole run, or save this one to another file.")
    else:
        result.notes.append(f"{loss} Saving replaces the fuller entry.")


def save_baseline(path: StrPath, results: Sequence[ExperimentResult], *, all_cases: bool = True) -> None:
    """Replace these results' entries, and keep those of evals and cases that did not run.

    Without `all_cases`, a flag chose the cases, and the eval may have more.
    """
    new = [
        Baseline(experiment_id=r.experiment.experiment_id, fingerprint=r.experiment.fingerprint, scores=r.scores)
        for r in results
    ]
    old = chain.from_iterable(_read(path).values()) if Path(path).expanduser().is_file() else ()
    entries = [entry for entry in old if not _is_replaced(entry.fingerprint, new, all_cases)] + new
    entries.sort(key=lambda entry: [entry.fingerprint.get(name, "") for name in (*_SAME_EVAL, "_slot")])
    body = ",\n".join(map(_entry_text, entries))
    write_file(path, [f'{{"format": "{_FORMAT}", "version": {_VERSION}, "evals": [\n{body}\n]}}\n'])


def _is_replaced(old: Mapping[str, str], new: Sequence[Baseline], all_cases: bool) -> bool:
    ran = [entry.fingerprint for entry in new if _agree(old, entry.fingerprint, _SAME_EVAL)]
    if ran and len(ran) >= max(int(ran[0]["_cases"]), 0 if all_cases else int(old.get("_cases", 0))):
        return True
    same_case = [(_MODEL, "_slot"), *([(LABEL, "_slot"), (LABEL, "dataset")] if LABEL in old else [])]
    return any(
        _known_alike(old, marks) or any(_agree(old, marks, (*_SAME_MEASURE, *names)) for names in same_case)
        for marks in ran
    )


def _known_alike(a: Mapping[str, str], b: Mapping[str, str]) -> bool:
    """Marks of different releases may hide what tells two cases apart."""
    return is_from_first_release(a) == is_from_first_release(b) and not changes_between(a, b)


def check_writable(path: StrPath) -> None:
    """Refuse a file that is something else before the run, not after it."""
    if Path(path).expanduser().exists():
        _read(path)


def _entry_text(entry: Baseline) -> str:
    """One question a line, in a fixed order, so that a diff shows which questions changed."""
    lines = [f"  {json.dumps(row_id)}: {json.dumps(sorted(scores))}" for row_id, scores in sorted(entry.scores.items())]
    head = json.dumps(entry.model_dump(exclude={"scores"})).removesuffix("}")
    return f' {head}, "scores": {{\n' + ",\n".join(lines) + "\n }}"


def _read(path: StrPath) -> dict[str, list[Baseline]]:
    """The entries of each eval. Every case asks, so the file is parsed again only when it has changed."""
    stat = Path(path).expanduser().stat()
    return _parse(os.fspath(path), stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)


@functools.lru_cache(maxsize=2)
def _parse(path: str, *_: int) -> dict[str, list[Baseline]]:
    try:
        content = json.loads(Path(path).expanduser().read_bytes())
        if content["format"] != _FORMAT:
            raise KeyError("format")
        if content["version"] <= _VERSION:
            by_eval: dict[str, list[Baseline]] = {}
            for entry in map(Baseline.model_validate, content["evals"]):
                by_eval.setdefault(entry.fingerprint.get("eval", ""), []).append(entry)
            return by_eval
    except (OSError, json.JSONDecodeError) as error:
        raise ConfigurationError(f"The baseline {path} cannot be read: {error}") from None
    except (KeyError, TypeError, ValidationError, UnicodeError):
        raise ConfigurationError(f"{path} is not a baseline that {_SAVE} wrote.") from None
    raise ConfigurationError(
        f"The baseline {path} was written by a newer version of Eval Protocol. Upgrade to read it."
    )
