"""Multiple choice."""

import re
from collections.abc import Sequence
from string import ascii_uppercase
from typing import Any

from eval_protocol.exceptions import DatasetError
from eval_protocol.models import EvaluateResult, EvaluationRow
from eval_protocol.scorers._reading import (
    accepted_answers,
    answer_of,
    compared,
    info_of,
    last_boxed,
    quoted,
    unusable,
    wrong,
)
from eval_protocol.scorers._text import normalised

_LETTERS_WITHOUT_CHOICES = "ABCDEFGHIJ"
_MARKUP = re.compile(r"\\(?:text|textbf|mathrm|mathbf)\b|[*`${}]")
_ALONE = re.compile(r"[(\[\"']?([A-Za-z])[)\]\"']?[.:!]?")
_DECLARATION = re.compile(r"\b(?:answer|choice|option)(?: is:?| would be| ?[:=])\s*(?:option |choice )?", re.IGNORECASE)
# "A" and "I" before a word are English, unless that word is one that follows an option.
_LETTER = r"(?<![\w'\u2019°-])(?![AI] (?!(?:is|or|and|because|since|as)\b)[a-z])([A-Z])(?![\w'\u2019-]|\.[A-Z])"
_LIST = re.compile(rf"[(\[]?{_LETTER}[)\]]?(?:(?:,? or |,? and |, ?| ?/ ?| )[(\[]?{_LETTER}(?! is\b)[)\]]?)*")
_LABEL = re.compile(r"^[ (-]{0,4}([A-Z])(?:[.):]\s|[.)]?$)", re.MULTILINE)


def multiple_choice(
    row: EvaluationRow, expected: Any = None, *, choices: Sequence[Any] | None = None
) -> EvaluateResult:
    """1 when the answer picks the right option, and only that one, by its letter or its text.

    The ground truth is a letter, an option's text, or an int that counts from 0. `choices` defaults to the row's.
    """
    given = choices or info_of(row).get("choices") or []
    if not isinstance(given, list | tuple):
        raise DatasetError(f"The choices must be a list of texts, not {quoted(given)}. Pass choices=.")
    options = [str(option) for option in given]
    letters = ascii_uppercase[: len(options)] or _LETTERS_WITHOUT_CHOICES
    truths = [_target(truth, options, letters) for truth in accepted_answers(row, expected)]
    picked = sorted(_picked(answer_of(row), options, letters))
    if len(picked) != 1:
        return wrong(
            f"The answer picks {', '.join(picked)}, not one option" if picked else "The answer picks no option"
        )
    # Datasets sometimes list the right text twice.
    texts = dict(zip(letters, options, strict=False))
    matches = any(texts.get(picked[0], picked[0]) == texts.get(truth, truth) for truth in truths)
    return compared(matches, picked[0], truths)


def _target(truth: Any, options: list[str], letters: str) -> str:
    if isinstance(truth, int) and not isinstance(truth, bool):
        if 0 <= truth < len(letters):
            return letters[truth]
        raise unusable(truth, f"is not an index from 0 to {len(letters) - 1}")
    text = str(truth).strip()
    if letter := _named(text, options, letters):
        return letter
    advice = ". For an index from 0, pass expected=int(row.ground_truth)" if text.isdigit() else ""
    raise unusable(truth, f"is neither a letter from A to {letters[-1]} nor the text of an option{advice}")


def _named(text: str, options: list[str], letters: str) -> str | None:
    """The option that the whole of `text` names."""
    alone = _ALONE.fullmatch(text)
    if alone and alone[1] in letters:
        return alone[1]
    for lenient in (False, True):
        wanted = normalised(text, lenient=lenient)
        for letter, option in zip(letters, options, strict=False):
            spellings = (option, f"{letter}. {option}", f"{letter}) {option}", f"({letter}) {option}")
            if wanted and any(normalised(spelling, lenient=lenient) == wanted for spelling in spellings):
                return letter
    return alone[1].upper() if alone and alone[1].upper() in letters else None


def _picked(answer: str, options: list[str], letters: str) -> set[str]:
    answer = last_boxed(answer) or answer
    text = _MARKUP.sub("", answer).strip()
    if letter := _named(answer, options, letters) or _named(text, options, letters):
        return {letter}
    for declared in reversed(_DECLARATION.split(text)[1:]):
        if _LABEL.match(declared) and len(labels := set(_LABEL.findall(declared.partition("\n\n")[0]))) > 1:
            return labels
        if letter := _named(declared.partition("\n")[0].strip(), options, letters):
            return {letter}
        if (listed := _LIST.match(declared)) and (found := set(re.findall("[A-Z]", listed[0])) & set(letters)):
            return found
    return set(_LABEL.findall(text) or re.findall(_LETTER, text)) & set(letters)
