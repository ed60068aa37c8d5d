"""What shapes a run's results, as marks that are equal only while it is unchanged."""

from eval_protocol._spec._identity._changes import (
    LABEL,
    changes_between,
    is_from_first_release,
    not_compared_notes,
    parameter_marks,
    shapes_scores,
    with_scoring_of,
)
from eval_protocol._spec._identity._first_release import first_release_measure
from eval_protocol._spec._identity._marks import HIDDEN
from eval_protocol._spec._identity._replies import reply_identity
from eval_protocol._spec._identity._run import RunIdentity
from eval_protocol._spec._identity._source import source_file

__all__ = [
    "HIDDEN",
    "LABEL",
    "RunIdentity",
    "changes_between",
    "first_release_measure",
    "is_from_first_release",
    "not_compared_notes",
    "parameter_marks",
    "reply_identity",
    "shapes_scores",
    "source_file",
    "with_scoring_of",
]
