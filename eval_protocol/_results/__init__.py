"""From ended rows to figures, comparisons and a verdict."""

from typing import TYPE_CHECKING

from eval_protocol._lazy import export_lazily
from eval_protocol._results._compare import (
    Comparison,
    Scores,
    compare_experiments,
    compare_scores,
    note_changes,
    stored_scores,
)
from eval_protocol._results._result import ExperimentResult, RowBrief, changed_rows
from eval_protocol._results._tally import Tally, cause_kind
from eval_protocol._results._verdict import must_pass_failures, threshold_failures, unscored_failures

if TYPE_CHECKING:
    from eval_protocol._results._agreement import AgreementReport, agreement_report
    from eval_protocol._results._label_file import label_from_file

__all__ = [
    "AgreementReport",
    "Comparison",
    "ExperimentResult",
    "RowBrief",
    "Scores",
    "Tally",
    "agreement_report",
    "cause_kind",
    "changed_rows",
    "compare_experiments",
    "compare_scores",
    "label_from_file",
    "must_pass_failures",
    "note_changes",
    "stored_scores",
    "threshold_failures",
    "unscored_failures",
]

export_lazily(__name__)
