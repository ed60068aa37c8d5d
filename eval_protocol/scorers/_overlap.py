"""The words that an answer shares with the ground truth."""

import re
import unicodedata
from collections import Counter
from typing import Any

from eval_protocol.models import EvaluateResult, EvaluationRow, MetricResult
from eval_protocol.scorers._answer_reader import as_seen, declared_text
from eval_protocol.scorers._reading import accepted_answers, answer_of, quoted, scored, unusable

_ARTICLES = {"a", "an", "the"}
_UNSPACED = re.compile("[\u3040-\u30ff\u3400-\u9fff]")
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")


def token_f1(row: EvaluationRow, expected: Any = None) -> EvaluateResult:
    """The F1 of the answer's words against the closest ground truth's, with `precision` and `recall` as metrics.

    As in SQuAD, case, punctuation and English articles do not count. A number keeps its sign and its point.
    """
    answer = answer_of(row)
    said = _words(declared_text(answer) or answer)
    best = (-1.0, 0.0, 0.0, "")
    for truth in accepted_answers(row, expected):
        text = f"{truth:.0f}" if isinstance(truth, float) and truth.is_integer() else str(truth)
        if not (wanted := _words(text)):
            raise unusable(truth, "has no words")
        shared = (said & wanted).total()
        f1 = 2 * shared / (said.total() + wanted.total())
        best = max(best, (f1, shared / (said.total() or 1), shared / wanted.total(), text))
    f1, precision, recall, text = best
    result = scored(f1, f"Precision {precision:.2f} and recall {recall:.2f} against {quoted(text)}")
    result.metrics = {
        "precision": MetricResult(score=precision, reason="The share of the answer's words that are expected"),
        "recall": MetricResult(score=recall, reason="The share of the expected words that the answer has"),
    }
    return result


def _words(text: str) -> Counter[str]:
    words = list(filter(None, map(_bare, _UNSPACED.sub(r" \g<0> ", as_seen(text).casefold()).split())))
    return Counter([word for word in words if word not in _ARTICLES] or words)


def _bare(word: str) -> str:
    number = word.replace(",", "").lstrip("$€£(\"'*").rstrip(".;:!?%)\"'*")
    if _NUMBER.fullmatch(number):
        return number
    return "".join(letter for letter in word if unicodedata.category(letter)[0] not in "PS")
