"""CPU time of the scorers on replies that repeat one awkward piece, at two lengths. Fails if it is not linear."""

import contextlib
import sys
import time
from collections.abc import Callable

from eval_protocol import EvaluationRow, Message, scorers
from eval_protocol.scorers._judges._verdicts import UnclearError, defused, read_verdict
from eval_protocol.scorers._symbolic import _stated

PIECES = [
    *"a1 \n`*_{}($A", "1 ", "1,", "111 ", "1 or ", "A, ", "A. x\n", "not 1 ", "answer is ", "Answer: A\n",
    "answer: 1 + ", "answer is 1 more ", "final answer: x ", "Answer:\nA. no\n", "\\boxed{", "\\boxed{x}",
    "\\boxed{A = 1} ", "**1** ", "(a 1) ", "<think>", "</think>", "`<think>` ", "`<answer>` ", "```\n", "\\(",
    "\\[", "one hundred ", "verdict ", "VERDICT: PASS or ", "VERDICT: PASS\n", "PASS\n", "Check: 1\n",
    "She has 12 eggs, so 3 * 4 = 12. ",
]  # fmt: skip
SHORT = 10_000


def verdict(row: EvaluationRow) -> None:
    with contextlib.suppress(UnclearError):
        read_verdict(row.get_answer(), ["PASS", "FAIL"], defused(row.get_answer(), ["PASS", "FAIL"]))


READERS: dict[str, Callable[[EvaluationRow], object]] = {
    "numeric": scorers.numeric,
    "multiple_choice": scorers.multiple_choice,
    "exact": lambda row: scorers.exact(row, lenient=True),
    "json_schema": lambda row: scorers.json_schema(row, {}),
    "symbolic, before math-verify": lambda row: _stated(row.get_answer()),
    "a judge's verdict": verdict,
}


def seconds(read: Callable[[EvaluationRow], object], piece: str, length: int) -> float:
    text = f"```{piece * (length // len(piece))}```"
    row = EvaluationRow(messages=[Message(role="assistant", content=text)], ground_truth=1)
    started = time.process_time()
    read(row)
    return time.process_time() - started


def main() -> None:
    superlinear = False
    for name, read in READERS.items():
        times = {piece: (seconds(read, piece, SHORT), seconds(read, piece, 4 * SHORT)) for piece in PIECES}
        slowest = max(times, key=lambda piece: times[piece][1])
        steep = [piece for piece, (short, long) in times.items() if long > 0.05 and long > 8 * short]
        print(f"{name}: at most {times[slowest][1]:.2f} s for {4 * SHORT:,} characters, of {slowest!r}. Steep: {steep}")
        superlinear |= bool(steep)
    sys.exit(superlinear)


if __name__ == "__main__":
    main()
