"""Finding the answer and the ground truth on a row, and wording a result."""

import json
import math
import re
from typing import Any, NoReturn

from eval_protocol.exceptions import DatasetError
from eval_protocol.models import EvaluateResult, EvaluationRow, Quoting, as_verdict, without_reasoning

_FENCE = re.compile(r"( *+)(`{3,}+) *+([\w+-]*+)[^`]*+")


def reply_of(row: EvaluationRow) -> str:
    """The last reply without its reasoning."""
    message, answer = row.last_assistant_message(), row.get_answer()
    # Only the whole message shows whether a tag at its end closes one that its reasoning led up to.
    return without_reasoning(message.text if message and message.answer == answer else answer)


def answer_of(row: EvaluationRow) -> str:
    """The last reply without its reasoning: only what is in the last <answer> tags, if it has them."""
    text = reply_of(row)
    quoting = Quoting(text)
    # Models also put their tags in a code block of their own.
    fenced = text.endswith("</answer>\n```")
    for tag in reversed(list(re.finditer("<answer>", text))):
        if fenced or not quoting.covers(*tag.span()):
            return text[tag.end() :].partition("</answer>")[0].strip()
    return text


def fenced_blocks(text: str) -> list[tuple[str, str]]:
    """The language and the body of each Markdown code block. The last need not be closed."""
    blocks: list[tuple[str, list[str]]] = []
    opening = None
    for line in text.split("\n"):
        if opening is None:
            if opening := _FENCE.fullmatch(line):
                blocks.append((opening[3].lower(), []))
        elif line.rstrip() in (opening[2], opening[1] + opening[2]):
            opening = None
        else:
            blocks[-1][1].append(line.removeprefix(opening[1]))
    return [(language, "\n".join(lines)) for language, lines in blocks]


def strict_json(text: str) -> Any:
    """Raises ValueError for anything that is not JSON, NaN included."""
    try:
        return json.loads(text, parse_constant=_refuse_constant)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON value")


def accepted_answers(row: EvaluationRow, expected: Any) -> list[Any]:
    """`expected`, or else the row's ground truth. A list holds alternatives."""
    truth = row.ground_truth if expected is None else expected
    answers = list(truth) if isinstance(truth, list | tuple | set) else [truth]
    if not answers or any(map(is_missing, answers)):
        raise DatasetError(f"The row has no ground truth (it is {truth!r}). Add an answer column, or pass expected=.")
    for answer in answers:
        if isinstance(answer, dict | list):
            raise unusable(answer, "is not a text or a number. Pass expected= the part to compare")
    return answers


def is_missing(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or (isinstance(value, float) and math.isnan(value))


def unusable(truth: Any, why: str) -> DatasetError:
    return DatasetError(f"The ground truth {quoted(truth)} {why}.")


def info_of(row: EvaluationRow) -> dict[str, Any]:
    """`dataset_info`, by names in lower case, since a table's header may be in any."""
    return {str(name).lower(): value for name, value in (row.input_metadata.dataset_info or {}).items()}


def quoted(value: Any) -> str:
    text = repr(value)
    return text if len(text) <= 100 else f"{text[:60]}...{text[-37:]}"


def scored(score: float, reason: str) -> EvaluateResult:
    return as_verdict(EvaluateResult(score=score, reason=reason))


def right(reason: str) -> EvaluateResult:
    return as_verdict(EvaluateResult(score=1.0, reason=reason))


def wrong(reason: str) -> EvaluateResult:
    return as_verdict(EvaluateResult(score=0.0, reason=reason))


def unscored(reason: str) -> EvaluateResult:
    return as_verdict(EvaluateResult(score=0.0, is_score_valid=False, reason=reason))


def compared(matches: bool, found: str, expected: list[str]) -> EvaluateResult:
    if matches:
        return right(f"Answered {found}, as expected")
    return wrong(f"Answered {found}, expected {' or '.join(expected)}")
