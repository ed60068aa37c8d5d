"""Scorers that compare text."""

import re
import unicodedata
from decimal import Decimal
from typing import Any

from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import EvaluateResult, EvaluationRow, names_a_marker
from eval_protocol.scorers._answer_reader import declared_text
from eval_protocol.scorers._reading import accepted_answers, answer_of, compared, quoted, reply_of, right, wrong

_PLAIN_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?")


def exact(row: EvaluationRow, expected: Any = None, *, lenient: bool = False) -> EvaluateResult:
    """1 when the answer is the ground truth, apart from the space around it.

    With `lenient`, case, repeated spaces, and quotes, emphasis or a full stop around the answer do not count, and
    the answer may be declared, as in "The answer is Paris."
    """
    answer, truths = answer_of(row), accepted_answers(row, expected)
    whole = _compare(answer, truths, lenient)
    declared = declared_text(answer) if lenient and not whole.score else None
    return whole if declared is None else _compare(declared, truths, lenient)


def regex(row: EvaluationRow, pattern: str | re.Pattern[str], expected: Any = None) -> EvaluateResult:
    """1 when the pattern is found in the reply, outside its reasoning unless the pattern names a marker of that.

    If it has a group `(?P<answer>...)`, that group of its last match must also be the ground truth.
    """
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise ConfigurationError(f"The pattern {pattern!r} is not a regular expression: {error}.") from None
    extracts = "answer" in compiled.groupindex
    if expected is not None and not extracts:
        raise ConfigurationError("regex() compares expected= with the group (?P<answer>...). Add one to the pattern.")
    truths = accepted_answers(row, expected) if extracts else []
    message = row.last_assistant_message()
    answer = message.text.strip() if message and names_a_marker(compiled.pattern.replace("\\", "")) else reply_of(row)
    matches = list(compiled.finditer(answer)) if answer else []
    if not matches:
        return wrong(f"The answer does not match {quoted(compiled.pattern)}")
    if extracts:
        return _compare(matches[-1]["answer"] or "", truths, lenient=False)
    return right(f"Found {quoted(matches[-1][0])}")


def normalised(text: str, *, lenient: bool) -> str:
    text = unicodedata.normalize("NFC", text.replace("\r\n", "\n")).strip()
    if not lenient:
        return text
    text = " ".join(text.casefold().split())
    return text.lstrip("\"'`*“ ").rstrip("\"'`*”.! ") or text


def _compare(answer: str, truths: list[Any], lenient: bool) -> EvaluateResult:
    def same(truth: Any) -> bool:
        if type(truth) in (int, float) and _PLAIN_NUMBER.fullmatch(number := normalised(answer, lenient=lenient)):
            # A table's 5 is often read as 5.0.
            return Decimal(number) == Decimal(str(truth))
        # JSON's true has no one spelling as text.
        loose = lenient or isinstance(truth, bool)
        return normalised(answer, lenient=loose) == normalised(str(truth), lenient=loose)

    return compared(any(map(same, truths)), quoted(answer), [quoted(truth) for truth in truths])
