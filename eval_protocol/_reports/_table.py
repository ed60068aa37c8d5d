"""The closing table, for a terminal."""

from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from eval_protocol._reports._wording import (
    brief_line,
    cause_lines,
    change_lines,
    comparison_lines,
    results_table,
    role_remarks,
    shows_flipped,
)
from eval_protocol._results import ExperimentResult
from eval_protocol._text import one_line

_LEFT_ALIGNED = ("eval", "model", "score [95%]", "verdict")
_VERDICT_STYLES = {"passed": "green", "failed": "bold red", "stopped": "yellow"}
_GAP = "  "


def render_results(results: Sequence[ExperimentResult], *, width: int | None, colour: bool) -> str:
    """With a `width` that the table exceeds, each result's names get a line of their own, and no figure is cut."""
    columns = results_table(results)
    widths = {heading: max(Text(cell).cell_len for cell in (heading, *cells)) for heading, cells in columns.items()}
    stacked = width is not None and sum(widths.values()) + len(_GAP) * (len(widths) - 1) > width
    if stacked:
        del widths["eval"], widths["model"]
    lines = [_line({heading: heading for heading in widths}, widths, stacked, "bold")]
    for index, result in enumerate(results):
        cells = {heading: column[index] for heading, column in columns.items()}
        if stacked:
            lines.append(Text.assemble(cells["eval"], _GAP, (cells["model"], "cyan")))
        lines.append(_line(cells, widths, stacked, ""))
        lines += [Text(f"  {remark}", style="dim") for remark in _remarks(result)]
    console = Console(force_terminal=colour, color_system="standard" if colour else None)
    with console.capture() as captured:
        console.print(Text("\n").join(lines), soft_wrap=True)
    return captured.get()


def _line(cells: dict[str, str], widths: dict[str, int], indented: bool, style: str) -> Text:
    parts = []
    for heading, width in widths.items():
        part = Text(cells[heading], style=_VERDICT_STYLES.get(cells[heading], "") if heading == "verdict" else "")
        part.align("left" if heading in _LEFT_ALIGNED else "right", width)
        parts.append(part)
    line = Text.assemble(_GAP if indented else "", Text(_GAP).join(parts), style=style)
    line.rstrip()
    return line


def _remarks(result: ExperimentResult) -> list[str]:
    """What a failure has already said, above the table, is not said again."""
    remarks = [one_line(note, 300) for note in [*result.notes, *role_remarks(result.summary)]]
    if result.passed:
        remarks += [f"Unscored: {line}" for line in cause_lines(result.summary)]
        remarks += [*comparison_lines(result.comparison), *change_lines(result.comparison)] if result.comparison else []
        if result.experiment.rescored_from and shows_flipped(result):
            remarks += [f"  {brief_line(brief)}" for brief in result.examples]
    return remarks
