"""Rows to lines of text, one at a time."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import EvaluationRow

EXPORT_FORMATS = ("jsonl", "csv", "tokens", "sft", "preference", "kto")

_SOLVED = 1.0
_HALF_A_PAIR = re.compile("[\ud800-\udfff]")


def export_rows(
    rows: Iterable[EvaluationRow],
    format: str = "jsonl",
    *,
    min_score: float | None = None,
    notes: Counter[str] | None = None,
) -> Iterator[str]:
    """The lines of a file, with their endings, ready to be encoded as UTF-8.

    `min_score` keeps only rows that reach it. For "kto" it decides the label instead, and for "preference" it applies
    to the chosen side. For "sft" and "kto" it defaults to 1. What is left out or cut is counted in `notes`, by cause.
    """
    if format not in EXPORT_FORMATS:
        raise ConfigurationError(f"There is no export format {format!r}. Use one of: {', '.join(EXPORT_FORMATS)}.")
    if min_score is not None and not math.isfinite(min_score):
        raise ConfigurationError(f"The minimum score is {min_score}; it must be a finite number.")
    notes = Counter() if notes is None else notes
    if format not in ("jsonl", "csv"):
        return _training_lines(rows, format, min_score, notes)
    if min_score is not None:
        rows = (row for row, _ in _scored(rows, min_score, notes))
    if format == "jsonl":
        return (f"{row.to_json()}\n" for row in rows)
    from eval_protocol.dataset_logger._import_export._csv import csv_lines

    return csv_lines(rows, notes)


def _training_lines(
    rows: Iterable[EvaluationRow], format: str, min_score: float | None, notes: Counter[str]
) -> Iterator[str]:
    import eval_protocol.dataset_logger._import_export._training_data as data

    solved = _SOLVED if min_score is None else min_score
    if format == "tokens":
        examples = data.token_samples(_scored(rows, min_score, notes), notes)
    elif format == "sft":
        examples = data.sft_examples(_scored(rows, solved, notes), notes)
    elif format == "kto":
        examples = data.kto_examples(_scored(rows, None, notes), solved, notes)
    else:
        examples = data.preference_examples(_scored(rows, None, notes), min_score, notes)
    # Arrow and tokenizers both refuse half a surrogate pair.
    return (_HALF_A_PAIR.sub("\ufffd", json.dumps(example, ensure_ascii=False)) + "\n" for example in examples)


def _scored(
    rows: Iterable[EvaluationRow], min_score: float | None, notes: Counter[str]
) -> Iterator[tuple[EvaluationRow, float]]:
    for row in rows:
        if (score := row.get_score()) is None:
            notes[f"rows left out: unscored ({row.get_outcome()})"] += 1
        elif min_score is not None and score < min_score:
            notes[f"rows left out: scored below {min_score:g} (--min-score)"] += 1
        else:
            yield row, score
