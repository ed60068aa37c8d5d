"""The last number of the answer."""

import decimal
import re
import unicodedata
from decimal import Decimal
from typing import Any

from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import EvaluateResult, EvaluationRow
from eval_protocol.scorers._reading import accepted_answers, answer_of, compared, last_boxed, unusable, wrong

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
]
_SYMBOLIC = re.compile(r"\\(?:sqrt|pi|[dt]?frac|infty|ln|log)|[√π]")
_OPERATOR_BEFORE = re.compile(r"(?:(?:sqrt|√|\\ln|\\log) ?[{(]?|frac\{|\}\{|(?:\\pi|π)/)$")


def numeric(row: EvaluationRow, expected: Any = None, *, tolerance: float = 0.0) -> EvaluateResult:
    """1 when the last number of the answer, outside its reasoning, is within `tolerance` of the ground truth's.

    It reads 1,250, -$5, .5, 3/4 and 1e3, and looks only inside the last \\boxed{} if there is one.
    """
    if not tolerance >= 0:
        raise ConfigurationError(f"tolerance is {tolerance!r}; use a number from 0.")
    truths = [_target(truth) for truth in accepted_answers(row, expected)]
    numbers = list(_NUMBER.finditer(_plain(answer_of(row))))
    if not numbers:
        return wrong("The answer has no number")
    last = numbers[-1]
    if _OPERATOR_BEFORE.search(last.string[: last.start()][-10:]) or _SYMBOLIC.match(
        last.string[last.end() :].lstrip(" ")
    ):
        return wrong(f"The last number, {last[0][:60]}, is part of an expression")
    found = _value(last)
    matches = found.is_finite() and any(_close(found, truth, Decimal(str(tolerance))) for truth in truths)
    return compared(matches, last[0][:60], [str(truth)[:60] for truth in truths])


def _plain(text: str) -> str:
    boxed = last_boxed(text)
    text = text if boxed is None else boxed
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    return unicodedata.normalize("NFKC", text).replace("\u2044", "/").replace("\u2212", "-")


def _value(number: re.Match[str]) -> Decimal:
    with decimal.localcontext(_ARITHMETIC):
        parts = {
            name: Decimal(text.replace(",", ""))
            for name, text in number.groupdict().items()
            if text and name != "minus"
        }
        value = parts["digits"] / parts.get("below", 1) * Decimal(10) ** parts.get("tens", 0)
        value = value ** parts.get("power", 1) + parts.get("whole", 0)
        return -value if number["minus"] else value


def _target(truth: Any) -> Decimal:
    text = _plain(str(truth)).strip()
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
