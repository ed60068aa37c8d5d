"""Mathematical equality, by math-verify."""

import math
import re
import threading
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from eval_protocol._optional import require
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import EvaluateResult, EvaluationRow
from eval_protocol.scorers._answer_reader import Declaration, Joint, Mention, Reader, Run
from eval_protocol.scorers._reading import accepted_answers, answer_of, compared, quoted, unscored, unusable, wrong

_MARKED_UP = re.compile(r"(?<!\\)\$[^$]*+\$|\\boxed|\\\(|\\\[", re.DOTALL)
_PROSE = re.compile(r"(?<![\\A-Za-z{])(?!sqrt|sin|cos|tan|log|exp)[A-Za-z]{3}|\bis\b|\n")
_OPENERS = ("$$", "\\(", "\\[")
_TERM = (
    r"(?:\\[A-Za-z]++|sqrt|sin|cos|tan|log|exp|pi\b|[A-Za-z]{1,2}(?![A-Za-z ])|[b-zB-HJ-Z](?= )"
    r"|[.,](?=\d)|[-\d+*/^=(){}!%])"
)
_EXPRESSION = re.compile(
    r"\$\$[^$]{1,2000}+\$\$|(?<!\\)\$(?!\d[\d,.]*+ [a-z]{2})[^$\n]{1,2000}+\$|\\\((?:(?!\\[()]).){1,2000}+\\\)"
    rf"|\\\[(?:(?!\\[\[\]])[\s\S]){{1,2000}}+\\\]|(?P<bare>(?<![A-Za-z']){_TERM}(?: ?{_TERM})*+)"
)


def symbolic(row: EvaluationRow, expected: Any = None, *, timeout: int = 5) -> EvaluateResult:
    """1 when the answer equals the ground truth as mathematics: 1/2 is 0.5, and (x+1)^2 is x^2+2x+1.

    A parse or a comparison that takes over `timeout` whole seconds leaves the row unscored.
    """
    library = require("math_verify", purpose="scorers.symbolic", install="math-verify")
    if threading.current_thread() is not threading.main_thread():
        raise ConfigurationError("scorers.symbolic limits its time with signals, so call it on the main thread.")
    if not isinstance(timeout, int) or timeout < 1:
        raise ConfigurationError(f"timeout is {timeout!r}; use whole seconds, from 1.")
    truths = accepted_answers(row, expected)
    try:
        targets = [_target(library, truth, timeout) for truth in truths]
        found = _parse(library, _stated(answer_of(row)), timeout)
        if not found:
            return wrong("The answer commits to no mathematical expression")
        # By default the library turns its own failures into "not equal".
        matches = any(
            library.verify(target, found, _decimals(target[0]), timeout_seconds=timeout, raise_on_error=True)
            for target in targets
        )
    except library.errors.TimeoutException:
        return unscored(f"math-verify could not decide within {timeout} s")
    return compared(matches, _shown(found), [_shown(target) for target in targets])


def _stated(answer: str) -> str:
    """The part of the answer for math-verify to read. Alternatives reach it as a set, which equals only a set."""
    reader = _Expressions(answer)
    if (run := reader.read()) is None:
        return "" if reader.runs or reader.denied else reader.text
    if run is reader.UNDECIDED:
        return reader.text
    return f"$\\boxed{{{', '.join(run.values)}}}$"


class _Expressions(Reader):
    UNDECIDED = Run([Mention(0, 0, "")])
    """Nothing is declared, denied or hedged, so math-verify's own search decides."""

    def plain(self, text: str) -> str:
        return text

    def mentions(self) -> Iterator[Mention]:
        at = 0
        # A box is one expression, whatever is around it.
        for start, end in [*self.page.outer_boxes(), (len(self.text), len(self.text))]:
            for found in _EXPRESSION.finditer(self.text, at, start):
                if not found["bare"] or re.search(r"[\d^]|\\[a-z]", found[0]):
                    yield Mention(*found.span(), found[0][2:-2] if found[0][:2] in _OPENERS else found[0].strip("$"))
            if start < end:
                yield Mention(start, end, self.text[start:end])
            at = end

    def joint(self, left: Mention, right: Mention) -> Joint | None:
        gap = self.text[left.end : right.start].strip()
        return super().joint(left, right) if gap not in ("", "/") else None

    def declared(self, run: Run, declaration: Declaration) -> Run | None:
        said = self.text[declaration.start : declaration.end].strip()
        is_bare = declaration.kind != "box" and not _MARKED_UP.search(said) and not _PROSE.search(said)
        return Run([Mention(run.start, run.end, said)]) if is_bare and not run.hedged else run

    def conclusion(self, runs: list[Run]) -> Run | None:
        return runs[-1] if runs[-1].hedged or self.denied or runs[-1] is not self.runs[-1] else self.UNDECIDED


def _target(library: Any, truth: Any, timeout: int) -> list[Any]:
    # 1e-05 would be read as a product with Euler's number.
    text = f"{Decimal(str(truth)):f}" if isinstance(truth, float) else str(truth)
    if parsed := _parse(library, text.rpartition("####")[2].strip(), timeout):
        return parsed
    raise unusable(truth, "has no mathematical expression")


def _decimals(target: Any) -> int:
    """Decimals are compared to six places, and to more for a target so small that it would round to 0."""
    size = abs(float(target)) if getattr(target, "is_Number", False) else 1
    return 5 - math.floor(math.log10(size)) if 0 < size < 0.001 else 6


def _parse(library: Any, text: str, timeout: int) -> list[Any]:
    # The library reads LaTeX only between delimiters. Of a bare 2\sqrt{3} it would take the 2.
    if text and not _MARKED_UP.search(text) and not _PROSE.search(text):
        text = f"${text.removesuffix('.')}$"
    parsed: list[Any] = library.parse(text, parsing_timeout=timeout, raise_on_error=True)
    return parsed


def _shown(parsed: list[Any]) -> str:
    """The text that was parsed, since printing the expression can take for ever."""
    return quoted(next((item for item in parsed if isinstance(item, str)), "an expression"))
