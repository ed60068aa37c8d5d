"""The number that a reply gives as its answer."""

import decimal
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import EvaluateResult, EvaluationRow
from eval_protocol.scorers._answer_reader import Declaration, Joint, Mention, Page, Reader, Run, as_seen, is_within
from eval_protocol.scorers._number_words import SCALES, in_digits
from eval_protocol.scorers._reading import accepted_answers, answer_of, compared, unusable, wrong

# Nothing traps, so 1/0 and 1e999999999 become values that equal no ground truth.
_ARITHMETIC = decimal.Context(prec=200, traps=[])
_FLOAT_ROUNDING = Decimal("1e-9")
_DIGITS = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?"
_NUMBER = re.compile(
    rf"""
    (?P<minus>(?<![A-Za-z\d)\]}}%-])-[$€£¥]?)?     # a minus sign, unlike the hyphen in 16-3
    (?<![A-Za-z\d_^])(?<!\^[{{-])(?<!\^\{{-)        # not part of a name or a unit: H2O, cm^2
    (?:(?P<whole>\d+)\ (?=\d+/\d))?                 # 3 1/2
    (?P<digits>{_DIGITS}|(?<!\.)\.\d+)
    (?:
        /(?P<below>-?{_DIGITS})
      | (?:[eE]|\ ?[x*\u00d7]\ ?10\^\{{?)(?P<tens>[-+]?\d+)
      | \^\{{?(?P<power>-?\d+)
    )?
    (?:\ ?(?P<scale>(?i:{"|".join(SCALES)}))(?![a-z]))?
    """,
    re.VERBOSE,
)
_REWRITES = [
    (re.compile("[\u2212\u2013]"), "-"),
    (re.compile(r"(?<=\d)(?:\{,\}|,\\!|\\,|[\u00a0\u2009\u202f])(?=\d{3}(?!\d))"), ","),
    (re.compile(r"(\d?)([\u00bc-\u00be\u2150-\u215e])"), r"\1 \2"),
    (re.compile("\u207b?[\u00b9\u00b2\u00b3\u2070\u2074-\u2079]+"), r"^\g<0>"),
    (re.compile(r"(?<=\d)(?=\\[dt]?frac)"), " "),
    (re.compile(r"\\[dt]?frac(?:\{(-?[\d.,]+)\}|(\d))(?:\{(-?[\d.,]+)\}|(\d))"), r"\1\2/\3\4"),
    (re.compile(r"\\times|\\cdot"), "*"),
    (re.compile(r"\\\$"), "$"),
    (re.compile(r"\\(?:text|textbf|mathrm|mathbf)\{([^{}]{0,200})\}"), r"\1"),
    (re.compile(r"\b[Nn]egative (?=\d)"), "-"),
    (re.compile(r"(?<=[a-z.] )\[\d{1,2}\](?=[.,]|$)(?<!is \[\d\])(?<!is \[\d\d\])|\[\^\d{1,2}\]"), ""),  # Citations.
]
_SPACED_THOUSANDS = re.compile(r"(?<![\d.,/])(?<!\d )[1-9]\d{0,2}(?: \d{3})++(?![\d/]| \d)")
_LIST_NUMBER = re.compile(r"^([#> ]{0,8})(?:Step \d{1,2}\b|\d{1,2}[.)](?= +[*A-Z]))", re.MULTILINE)
_OPERATOR = re.compile(r"%?(?: [a-z]{1,15})?\)? ?(?:[-+*/x\u00d7÷]|\\div|plus|minus|times|of) ?[($]{0,2}")
_EQUALS = re.compile(r" ?(?:[=≈]|\\approx) ?\$?")
_UNIT = re.compile(r"\$?\)?(?:\\\))? ?(\\?%|[a-z]{1,15}(?: [a-z]{1,15})?)?")
_NOT_UNITS = {"or", "if", "depending", "in", "of", "and", "but", "as", "since", "because", "maybe", "is"}
_WORKING = re.compile(r"[^()]{0,200}?\d[^()]{0,200}?\b(?:so|therefore|thus|leaving|gives|makes)\b\D{1,60}\d")
_A_GIVEN = re.compile(r"\b(?:in|for|over|after|across|per) \Z", re.IGNORECASE)
_THE_GIVEN = re.compile(r"\b(?:in|for|over|after|across) (?:the|all|those|these) \Z")
_RESULT_FOLLOWS = re.compile(r"(?:[=≈]|\bis|equals) ?\$?\Z")
_GOES_ON = re.compile(r":\d\d|[a-z] ?[-+] ?\d")
_ROUNDED = re.compile(r", or (?:about|roughly|approximately|around) \$?\Z")
_PARENTHESES = re.compile(r"(?<!\\)\([^()\n]{1,200}\)")
_LINE_GOES_ON = re.compile(r"\$?%?\.? {0,4}\n\s{0,4}[^\W\d]")
_SYMBOLIC = re.compile(r"\\(?:sqrt|pi|[dt]?frac|infty|ln|log)|[√π]")
_OPERATOR_BEFORE = re.compile(r"(?:(?:sqrt|√|\\ln|\\log) ?[{(]?|frac\{|\}\{|(?:\\pi|π)/)$")


def numeric(row: EvaluationRow, expected: Any = None, *, tolerance: float = 0.0) -> EvaluateResult:
    """1 when the number that the reply declares, or else its last, is within `tolerance` of the ground truth.

    It reads 1,250, -$5, .5, 3/4, 1e3 and 1.5 million. A number that is denied, or one of several, earns nothing.
    """
    if not tolerance >= 0:
        raise ConfigurationError(f"tolerance is {tolerance!r}; use a number from 0.")
    truths = [_target(truth) for truth in accepted_answers(row, expected)]
    reader = _Numbers(answer_of(row))
    if (run := reader.read()) is None:
        return wrong("The answer commits to no number" if reader.numbers else "The answer has no number")
    values = {_value(reader.numbers[mention.start]) for mention in run.mentions}
    shown = reader.text[run.start : run.end][:60]
    if len(values) > 1:
        return wrong(f"The answer gives {shown}, not one number")
    before, after = reader.text[max(0, run.start - 10) : run.start], reader.text[run.end : run.end + 20]
    if _OPERATOR_BEFORE.search(before) or _GOES_ON.match(after) or _SYMBOLIC.match(after.lstrip(" ")):
        return wrong(f"The number {shown} is part of an expression")
    found = values.pop()
    readings = [found]
    # Asked "how many million?", 1.5 million is a way to say 1.5.
    scale = (reader.numbers[run.start]["scale"] or "").lower()
    if scale and any(scale in message.text.lower() for message in row.messages if message.role == "user"):
        readings.append(found.scaleb(-SCALES[scale], _ARITHMETIC))
    limit = Decimal(str(tolerance))
    matches = found.is_finite() and any(_close(reading, truth, limit) for reading in readings for truth in truths)
    return compared(matches, shown, [str(truth)[:60] for truth in truths])


class _Numbers(Reader):
    def plain(self, text: str) -> str:
        text = _LIST_NUMBER.sub(r"\1Step", _plain(text))
        text = _SPACED_THOUSANDS.sub(lambda number: number[0].replace(" ", ","), text)
        return in_digits(text)

    def mentions(self) -> Iterator[Mention]:
        self.numbers = {number.start(): number for number in _NUMBER.finditer(self.text)}
        return (Mention(*number.span(), number[0]) for number in self.numbers.values())

    def joint(self, left: Mention, right: Mention) -> Joint | None:
        gap, before = self.text[left.end : right.start], self.page.before(left.start, 12).lower()
        is_range = gap in ("-", " to ", " to $") and not before.rstrip("$").endswith("from ")
        if is_range and not _EQUALS.match(self.text, right.end):
            return "or" if _value(self.numbers[left.start]) < _value(self.numbers[right.start]) else None
        if "between" in before and gap.rstrip("$").endswith(" and "):
            return "or"
        joint = super().joint(left, right)
        if joint == "or":
            # "2 hours, or 120 minutes" says one thing twice.
            first, second = self._unit(left), self._unit(right)
            restated = first != second and ((first and second) or "%" in first + second)
            return None if restated or gap.strip() == "/" else joint
        return joint if gap.strip() in (",", "and", ", and") else None

    def declared(self, run: Run, declaration: Declaration) -> Run | None:
        rest = self.between(run.end, declaration.end)
        if rest and _OPERATOR.fullmatch(self.text, run.end, rest[0].start):
            results = [later for later in rest if _RESULT_FOLLOWS.search(self.page.before(later.start, 12))]
            if not results:
                is_share = "of" in self.text[run.end : rest[0].start]
                return run if is_share else Run([*run.mentions, *rest[0].mentions], hedged=True)
            # "Answer:" may head the whole of the working.
            heads = declaration.kind == "plain" and ":" in self.text[max(0, declaration.start - 4) : declaration.start]
            if heads and self.between(declaration.end, self.aside_after(declaration.end, len(self.text))):
                return self.concluded(declaration.start, len(self.text)) or results[-1]
            return results[-1]
        if rest and "/" in run.values[0] and _EQUALS.fullmatch(self.text, run.end, rest[0].start):
            return run if "%" in self._unit(rest[0].mentions[0]) else rest[0]
        # In "Answer: 3 boxes hold 12, so 5 hold 20", the working has only begun.
        if declaration.kind == "plain" and _WORKING.match(self.text, run.end, declaration.end):
            return None
        return run

    def conclusion(self, runs: list[Run]) -> Run | None:
        first = runs[0]
        if self.text[: first.start] in ("", "$") and _LINE_GOES_ON.match(self.text, first.end):
            return first
        asides = [aside.span() for aside in self._asides(runs)]
        runs = [run for run in runs if not is_within(asides, run.start)]
        if runs[1:] and _ROUNDED.search(self.page.before(runs[-1].start, 24)):
            runs.pop()
        sentence = runs[-1].start - len(self.page.before(runs[-1].start, 300))
        if runs[1:] and runs[-2].start >= sentence and _THE_GIVEN.search(self.page.before(runs[-1].start, 20)):
            runs.pop()
        stressed = [run for run in runs if run.start >= sentence and self.page.is_bold(run.start)]
        stressed = [run for run in stressed if not _A_GIVEN.search(self.page.before(run.start, 10))] or stressed
        run = stressed[0] if len(stressed) == 1 else runs[-1]
        return run if run.hedged else Run(run.mentions[-1:])

    def _asides(self, runs: list[Run]) -> Iterator[re.Match[str]]:
        """Parentheses with words in them, unlike those of arithmetic."""
        found = _PARENTHESES.finditer(self.text, runs[0].end, runs[-1].end + 200)
        return (aside for aside in found if re.search(r"[^\W\d]\.?[^\W\d]", aside[0]))

    def _unit(self, mention: Mention) -> str:
        unit = _UNIT.match(self.text, mention.end)
        words = ((unit and unit[1]) or "").split()
        return "" if not words or words[0] in _NOT_UNITS else words[-1] if words[0] in ("a", "per") else words[0]


def _plain(text: str) -> str:
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    return as_seen(text).replace("\u2044", "/").replace("\u2212", "-")


def _value(number: re.Match[str]) -> Decimal:
    with decimal.localcontext(_ARITHMETIC):
        parts = {
            name: Decimal(text.replace(",", ""))
            for name, text in number.groupdict().items()
            if text and name not in ("minus", "scale")
        }
        value = parts["digits"] / parts.get("below", 1) * Decimal(10) ** parts.get("tens", 0)
        value = value ** parts.get("power", 1) + parts.get("whole", 0)
        value = value.scaleb(SCALES[number["scale"].lower()]) if number["scale"] else value
        return -value if number["minus"] else value


def _target(truth: Any) -> Decimal:
    page = Page(_plain(str(truth)))
    start, end = [(0, len(page.text)), *page.outer_boxes()][-1]
    text = page.text[start:end].strip()
    numbers = list(_NUMBER.finditer(text))
    if not numbers or not (value := _value(numbers[-1])).is_finite():
        raise unusable(truth, "has no number")
    if _SYMBOLIC.search(text.rpartition("\n")[2]):
        raise unusable(truth, "is more than a number. Use scorers.symbolic")
    # A worked solution ends in its result. Of 3,14 or (2, 3), the last number would be the wrong target.
    if len(numbers) > 1 and not re.search(r"[^\W\d]{2}|[=#\n]", text):
        raise unusable(truth, "is not one number. Write decimals with a point, as in 1234.5")
    return value


def _close(found: Decimal, truth: Decimal, tolerance: Decimal) -> bool:
    with decimal.localcontext(_ARITHMETIC):
        whole = found == found.to_integral_value() and truth == truth.to_integral_value()
        rounding = 0 if whole else min(abs(truth), Decimal(1000)) * _FLOAT_ROUNDING
        return abs(found - truth) <= max(tolerance, rounding)
