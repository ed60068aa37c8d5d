"""The closing table, for a terminal."""

from collections.abc import Sequence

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
# A terminal's own codes, since importing rich's console takes a twentieth of a short run.
_BOLD, _DIM, _CYAN = "1", "2", "36"
_VERDICT_STYLES = {"passed": "32", "failed": "1;31", "stopped": "33"}
_GAP = "  "


def render_results(results: Sequence[ExperimentResult], *, width: int | None, colour: bool) -> str:
    """With a `width` that the table exceeds, each result's names get a line of their own, and no figure is cut."""
    columns = results_table(results)
    widths = {heading: max(map(_width_of, (heading, *cells))) for heading, cells in columns.items()}
    stacked = width is not None and sum(widths.values()) + len(_GAP) * (len(widths) - 1) > width
    if stacked:
        del widths["eval"], widths["model"]

    def styled(text: str, style: str | None) -> str:
        return f"\x1b[{style}m{text}\x1b[0m" if colour and style else text

    lines = [styled(_line({heading: heading for heading in widths}, widths, stacked), _BOLD)]
    for index, result in enumerate(results):
        cells = {heading: column[index] for heading, column in columns.items()}
        if stacked:
            lines.append(cells["eval"] + _GAP + styled(cells["model"], _CYAN))
        # The verdict is the last column, so its codes move no other.
        cells["verdict"] = styled(cells["verdict"], _VERDICT_STYLES.get(cells["verdict"]))
        lines.append(_line(cells, widths, stacked))
        lines += [styled(f"  {remark}", _DIM) for remark in _remarks(result)]
    return "\n".join(lines) + "\n"


def _line(cells: dict[str, str], widths: dict[str, int], indented: bool) -> str:
    parts = []
    for heading, width in widths.items():
        padding = " " * (width - _width_of(cells[heading]))
        parts.append(cells[heading] + padding if heading in _LEFT_ALIGNED else padding + cells[heading])
    return (_GAP * indented + _GAP.join(parts)).rstrip()


def _width_of(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _remarks(result: ExperimentResult) -> list[str]:
    """What a failure has already said, above the table, is not said again."""
    remarks = [one_line(note, 300) for note in [*result.notes, *role_remarks(result.summary)]]
    if result.passed:
        remarks += [f"Unscored: {line}" for line in cause_lines(result.summary)]
        remarks += [*comparison_lines(result.comparison), *change_lines(result.comparison)] if result.comparison else []
        if result.experiment.rescored_from and shows_flipped(result):
            remarks += [f"  {brief_line(brief)}" for brief in result.examples]
    return remarks
