"""Results as text and files: sentences, tables, Markdown, summaries and the baseline."""

from typing import TYPE_CHECKING

from eval_protocol._lazy import export_lazily

if TYPE_CHECKING:
    from eval_protocol._reports._baseline import (
        Baseline,
        check_writable,
        find_baseline,
        gate_on_baseline,
        protect_fuller_entry,
    )
    from eval_protocol._reports._files import write_requested_files
    from eval_protocol._reports._markdown import comparison_report
    from eval_protocol._reports._outputs import summary_fields, write_file, write_rows
    from eval_protocol._reports._table import render_results
    from eval_protocol._reports._transcript import message_text, transcript_text
    from eval_protocol._reports._wording import (
        brief_line,
        cause_lines,
        change_lines,
        comparison_lines,
        cost_text,
        duration_text,
        failure_text,
        score_text,
        shows_flipped,
        usage_lines,
    )

__all__ = [
    "Baseline",
    "brief_line",
    "cause_lines",
    "change_lines",
    "check_writable",
    "comparison_lines",
    "comparison_report",
    "cost_text",
    "duration_text",
    "failure_text",
    "find_baseline",
    "gate_on_baseline",
    "message_text",
    "protect_fuller_entry",
    "render_results",
    "score_text",
    "shows_flipped",
    "summary_fields",
    "transcript_text",
    "usage_lines",
    "write_file",
    "write_requested_files",
    "write_rows",
]

export_lazily(__name__)
