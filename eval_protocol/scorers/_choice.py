"""Multiple choice."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from string import ascii_uppercase
from typing import Any

from eval_protocol.exceptions import DatasetError
from eval_protocol.models import EvaluateResult, EvaluationRow
from eval_protocol.scorers._answer_reader import Declaration, Mention, Reader, Run, as_seen
from eval_protocol.scorers._reading import accepted_answers, answer_of, compared, info_of, quoted, unusable, wrong
from eval_protocol.scorers._text import normalised

_LETTERS_WITHOUT_CHOICES = "ABCDEFGHIJ"
_LATEX_TEXT = re.compile(r"\\(?:text|textbf|mathrm|mathbf)\{([^{}]{0,200})\}")
_MARKUP = re.compile(r"[`$]|\\[()\[\] ]|(?<!\*)\*(?!\*)")
_ALONE = re.compile(r"[(\[\"']?([A-Za-z])[)\]\"']?[.:!]?")
# Chinese, Japanese and Korean put no space around a letter.
_WORD = r"[^\W\u3040-\ud7af]"
_STARTS, _ENDS = rf"(?<!{_WORD})(?<![°\\-])(?<!\w')", rf"(?!{_WORD}|['-]\w|\.[A-Z\d]| ?[=^\\])"
# "A" and "I" before a word are English, unless that word is one that follows an option.
_LETTER = (
    r"(?![AI] (?!(?:is|or|and|nor|because|since|as|seems|rather|would be)\b)[a-z])[A-Z]"
    r"|(?<=\()[a-z](?=\))|(?:(?<=: )|(?<=is )|(?<=option ))[a-z](?=[.)]?$|\))"
)
_OF_A_NAME = re.compile(r"\b(?:vitamin|hepatitis|plan|type|group|point|figure|table|appendix|part) \Z", re.IGNORECASE)
_BEFORE_A_LABEL = re.compile(r"(?:\A|\n)[ (>#•-]{0,6}(?:(?:Option|Choice) \(?)?\Z")
_LISTED = re.compile(r"^[ (>#•*-]{0,6}(?:(?:Option|Choice) \(?)?[A-Z][.): ]", re.MULTILINE)
_AFTER_A_LABEL = re.compile(r"[.):]\s|[.)]?$| [-\u2013\u2014❌✅]", re.MULTILINE)
_CLAUSE_ENDS = re.compile(r"[)\]\"']? ?(?:[.,;:!。(]|$|(?:because|since|as|rather|is|and|or)\b)", re.MULTILINE)
_MARKED = (
    r"[.):]? (?:[^\n]{{0,200}}?(?:[-\u2013\u2014:(→.] ?))??(?:(?:{words})(?=[.,:)!]| ?$))|[^\n]{{0,200}}?[{signs}]"
)
_MARKED_WRONG = re.compile(_MARKED.format(words="incorrect|wrong|no", signs="❌✗✘"), re.IGNORECASE | re.MULTILINE)
_MARKED_RIGHT = re.compile(_MARKED.format(words="correct|right|yes", signs="✅✓✔"), re.IGNORECASE | re.MULTILINE)
_CALLED_RIGHT = re.compile(
    r"\)? (?:is|are|seems|must be) (?:also |both |all |clearly )?(?:correct|right|true"
    r"|the (?:\w+ )?(?:answer|choice|option|one)|(?:the )?best)\b",
    re.IGNORECASE,
)
_CHOSEN = re.compile(
    r"\b(?:pick|choose|select|go with|going with|left with|leaves|must be|it's|it is|matches|corresponds to"
    r"|so|therefore|thus|hence|i\.e\.|that is),?:? (?:option |choice )?\(?\Z",
    re.IGNORECASE,
)


def multiple_choice(
    row: EvaluationRow, expected: Any = None, *, choices: Sequence[Any] | None = None, several: bool = False
) -> EvaluateResult:
    """1 when the answer picks the right option, and only that one, by its letter or its text.

    The ground truth is a letter, an option's text, or an int that counts from 0. `choices` defaults to the row's.
    With `several` it is a list of those, or "A, C" or "AC", and the answer must pick all of them and no other.
    """
    given = choices or info_of(row).get("choices") or []
    if not isinstance(given, list | tuple):
        raise DatasetError(f"The choices must be a list of texts, not {quoted(given)}. Pass choices=.")
    options = [str(option) for option in given]
    letters = ascii_uppercase[: len(options)] or _LETTERS_WITHOUT_CHOICES
    truths = accepted_answers(row, expected)
    if several:
        truths = [one for truth in truths for one in _listed(truth, options, letters) or [truth]]
    truths = [_target(truth, options, letters) for truth in truths]
    picked, hedged = _picked(answer_of(row), options, letters, several)
    if not picked:
        return wrong("The answer picks no option")
    if len(picked) > 1 and (hedged or not several):
        return wrong(
            f"The answer picks {(' or ' if hedged else ', ').join(picked)}, not one {'set' if several else 'option'}"
        )
    # Datasets sometimes list the right text twice.
    texts = dict(zip(letters, options, strict=False))
    said, wanted = ({texts.get(letter, letter) for letter in side} for side in (picked, truths))
    if several:
        return compared(said == wanted, ", ".join(picked), [", ".join(sorted(truths))])
    return compared(said <= wanted, picked[0], truths)


def _listed(truth: Any, options: list[str], letters: str) -> list[str]:
    """The letters of "A, C", "A and C" or "AC"."""
    if not isinstance(truth, str) or _named(truth.strip(), options, letters):
        return []
    parts = re.findall(r"[^\s,;|&()\[\]\"']+", truth.replace(" and ", " "))
    listed = list(parts[0]) if len(parts) == 1 else [part.upper() for part in parts]
    return listed if set(listed) <= set(letters) and len(set(listed)) == len(listed) else []


def _target(truth: Any, options: list[str], letters: str) -> str:
    if isinstance(truth, int) and not isinstance(truth, bool):
        if 0 <= truth < len(letters):
            return letters[truth]
        raise unusable(truth, f"is not an index from 0 to {len(letters) - 1}")
    text = str(truth).strip()
    if letter := _named(text, options, letters):
        return letter
    advice = ". For an index from 0, pass expected=int(row.ground_truth)" if text.isdigit() else ""
    if _listed(text, options, letters):
        advice = ". If all of these are to be picked, pass several=True"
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


def _picked(answer: str, options: list[str], letters: str, several: bool) -> tuple[list[str], bool]:
    """The letters, and whether they are a hedge."""
    if letter := _named(answer, options, letters):
        return [letter], False
    reader = _Options(answer, options, letters, several)
    if letter := _named(reader.text.strip(), options, letters):
        return [letter], False
    run = reader.read()
    return (sorted(set("".join(run.values))), run.hedged) if run else ([], False)


class _Options(Reader):
    boxes_hold_only_answers = False

    def __init__(self, answer: str, options: list[str], letters: str, several: bool) -> None:
        self._letters = letters
        self._several = several
        texts = [self.plain(option).strip().rstrip(".") for option in options]
        self._texts = {
            letter: text for letter, text in zip(letters, texts, strict=False) if text and not _ALONE.fullmatch(text)
        }
        self._by_text: set[int] = set()
        super().__init__(answer)

    def plain(self, text: str) -> str:
        return _MARKUP.sub("", _LATEX_TEXT.sub(r"\1", as_seen(text)).replace("\\ ", " "))

    def mentions(self) -> Iterator[Mention]:
        longest_first = sorted(self._texts.items(), key=lambda option: -len(option[1]))
        forms = [f"(?P<{letter}>(?i:{re.escape(text)}))" for letter, text in longest_first]
        forms += [f"[{self._letters}]{{2,10}}"] * self._several
        label = None
        for found in re.finditer(f"{_STARTS}(?:{'|'.join([*forms, _LETTER])}){_ENDS}", self.text, re.MULTILINE):
            value, (start, end) = found.lastgroup or found[0].upper(), found.span()
            if found.lastgroup:
                if label and label.value == value and start - label.end <= 4:
                    label = Mention(label.start, end, value)  # "B. Paris" is one mention.
                    continue
                self._by_text.add(start)
            elif (
                not set(value) <= set(self._letters)
                or list(value) != sorted(set(value))
                or _OF_A_NAME.search(self.text[max(0, start - 12) : start])
            ):
                continue
            if label:
                yield label
            label = Mention(start, end, value)
        if label:
            yield label

    @cached_property
    def _lists_options(self) -> bool:
        """Alone, "C. No" is an option and its text."""
        return len(_LISTED.findall(self.text)) > 1

    def is_denied(self, run: Run) -> bool:
        return super().is_denied(run) or (
            self._lists_options and self._is_label(run) and self._is_marked(run, _MARKED_WRONG)
        )

    def declared(self, run: Run, declaration: Declaration) -> Run | None:
        if run.start in self._by_text and not _CLAUSE_ENDS.match(self.text, run.end):
            return None
        if not self._is_label(run):
            return run
        paragraph_end = self.text.find("\n\n", run.start)
        listed = self.between(run.start, len(self.text) if paragraph_end < 0 else paragraph_end)
        return self.conclusion([other for other in listed if self._is_label(other)])

    def conclusion(self, runs: list[Run]) -> Run | None:
        ending = [run for run in runs if _CLAUSE_ENDS.match(self.text, run.end)]
        chosen = [run for run in ending if _CHOSEN.search(self.text, max(0, run.start - 30), run.start)]
        labels = [run for run in runs if self._is_label(run)]
        called_right = [run for run in runs if _CALLED_RIGHT.match(self.text, run.end)]
        called_right += [run for run in labels if self._is_marked(run, _MARKED_RIGHT)]
        if (
            chosen
            and all(run.start <= chosen[-1].start for run in called_right)
            and not (self._several and called_right)
        ):
            return chosen[-1]
        by_letter = [run for run in runs if run.start not in self._by_text]
        stressed = [run for run in by_letter if self.page.is_bold(run.start)]
        # After a walk through the options, the closing paragraph names one.
        walked = self.text.find("\n\n", labels[-1].end) if labels[1:] and not self._several else -1
        closing = [run for run in by_letter if 0 <= walked < run.start]
        counted = called_right or closing or stressed or labels or by_letter or ending
        counted = sorted(counted, key=lambda run: run.start)
        mentions = [mention for run in counted for mention in run.mentions]
        return Run(mentions, any(run.hedged for run in counted)) if mentions else None

    def _is_label(self, run: Run) -> bool:
        """Whether it opens a line, as in a list of the options."""
        before = self.text[max(0, run.start - 16) : run.start]
        opens = _BEFORE_A_LABEL.search(before if run.start <= 16 else f".{before}")
        return bool(opens and run.start not in self._by_text and _AFTER_A_LABEL.match(self.text, run.start + 1))

    def _is_marked(self, run: Run, mark: re.Pattern[str]) -> bool:
        return bool(mark.match(self.text, run.end))
