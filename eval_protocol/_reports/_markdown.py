"""Reports for a pull request. Text from models and datasets is set as code, where it cannot link, embed or mention."""

import re
from collections.abc import Iterable, Mapping, Sequence

from eval_protocol._reports._wording import (
    cause_lines,
    change_lines,
    comparison_lines,
    examples_title,
    results_table,
    role_remarks,
    worth_showing,
)
from eval_protocol._results import Comparison, ExperimentResult, RowBrief
from eval_protocol._secrets import scrub
from eval_protocol._text import one_line


def results_report(results: Sequence[ExperimentResult]) -> str:
    columns = results_table(results)
    for heading in columns.keys() & {"eval", "model"}:
        columns[heading] = [_code(cell) for cell in columns[heading]]
    blocks = ["## Evals", _table(columns) if results else "No eval ran."]
    for result, name in zip(results, columns.get("eval", ()), strict=True):
        if details := _details(result):
            blocks += [f"### {name} on {_code(result.experiment.model or 'no model')}", *details]
    return "\n\n".join(blocks) + "\n"


def comparison_report(comparison: Comparison, flipped: Sequence[RowBrief]) -> str:
    blocks = [f"## From {_code(comparison.a)} to {_code(comparison.b)}", *_comparison_blocks(comparison)]
    return "\n\n".join([*blocks, *_rows_block("Rows that changed", flipped, comparison)]) + "\n"


def _comparison_blocks(comparison: Comparison) -> list[str]:
    return [" ".join(comparison_lines(comparison)), *map(_escaped, change_lines(comparison))]


def _details(result: ExperimentResult) -> list[str]:
    blocks = [f"**Failed.** {_escaped(failure)}" for failure in result.experiment.failures]
    if result.comparison:
        blocks += _comparison_blocks(result.comparison)
    blocks += map(_escaped, [*result.notes, *role_remarks(result.summary)])
    if result.summary.causes:
        blocks += ["Unscored rows:", "\n".join(f"- {_code(line, table=False)}" for line in cause_lines(result.summary))]
    if result.comparison or not result.passed:
        examples = [brief for brief in result.examples if worth_showing(result, brief)]
        blocks += _rows_block(examples_title(result), examples, result.comparison)
    return blocks


def _rows_block(title: str, briefs: Sequence[RowBrief], comparison: Comparison | None) -> list[str]:
    if not briefs:
        return []
    changes = dict.fromkeys(comparison.improved_rows, " (up)") if comparison else {}
    changes |= dict.fromkeys(comparison.regressed_rows, " (down)") if comparison else {}
    columns = {
        "row": [_code(brief.row_id) for brief in briefs],
        "score": [f"{brief.score:.3g}{changes.get(brief.row_id or '', '')}" for brief in briefs],
        "question": [_code(brief.question) for brief in briefs],
        "answer": [_code(brief.answer) for brief in briefs],
        "expected": [_code(brief.expected) for brief in briefs],
    }
    return [f"{title}:", _table(columns)]


def _table(columns: Mapping[str, Sequence[str]]) -> str:
    rows: Iterable[Iterable[str]] = [columns, ["---"] * len(columns), *zip(*columns.values(), strict=True)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _code(text: str | None, *, table: bool = True) -> str:
    line = one_line(scrub(text or ""), 100 if table else 300)
    if table:
        # A backslash of the text's own would cancel the one that keeps a bar inside its cell.
        line = re.sub(r"\\(?=\|)", r"\\ ", line).replace("|", r"\|")
    if "`" not in line:
        return f"`{line} `" if line.endswith("\\") else f"`{line}`" if line else ""
    fence = "`" * (max(map(len, re.findall("`+", line))) + 1)
    return f"{fence} {line} {fence}"


def _escaped(sentence: str) -> str:
    """Our own sentences are plain. One that quotes an error or a name may not be."""
    line = one_line(sentence, 1000)
    return _code(line, table=False) if re.search(r"[\\`*<>\[\]@#&]|://|www\.", line) else line
