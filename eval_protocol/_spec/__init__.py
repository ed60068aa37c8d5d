"""What an eval is, before anything runs: its description, cases, dataset, settings and identity."""

from eval_protocol._spec._cases import Case, cases_of, params_id
from eval_protocol._spec._dataset import Dataset
from eval_protocol._spec._discover import evaluations_in, import_file, load_evaluation
from eval_protocol._spec._evaluation import (
    AggregationMethod,
    DatasetAdapter,
    Evaluation,
    Messages,
    Mode,
    MustPassMarker,
    Preprocess,
    Threshold,
)
from eval_protocol._spec._identity import (
    HIDDEN,
    LABEL,
    RunIdentity,
    changes_between,
    first_release_measure,
    is_from_first_release,
    not_compared_notes,
    parameter_marks,
    reply_identity,
    shapes_scores,
    with_scoring_of,
)
from eval_protocol._spec._must_pass import MustPass, must_pass_rows
from eval_protocol._spec._provenance import (
    code_version,
    new_experiment,
)
from eval_protocol._spec._settings import (
    PARSERS,
    Settings,
    StrPath,
    apply_settings,
    deep_merge,
    override,
    parse_input_param,
    parse_objects,
    parse_setting,
    parse_thresholds,
    with_allowance,
)
from eval_protocol._spec._signature import required_parameters, row_parameter

__all__ = [
    "HIDDEN",
    "LABEL",
    "PARSERS",
    "AggregationMethod",
    "Case",
    "Dataset",
    "DatasetAdapter",
    "Evaluation",
    "Messages",
    "Mode",
    "MustPass",
    "MustPassMarker",
    "Preprocess",
    "RunIdentity",
    "Settings",
    "StrPath",
    "Threshold",
    "apply_settings",
    "cases_of",
    "changes_between",
    "code_version",
    "deep_merge",
    "evaluations_in",
    "first_release_measure",
    "import_file",
    "is_from_first_release",
    "load_evaluation",
    "must_pass_rows",
    "new_experiment",
    "not_compared_notes",
    "override",
    "parameter_marks",
    "params_id",
    "parse_input_param",
    "parse_objects",
    "parse_setting",
    "parse_thresholds",
    "reply_identity",
    "required_parameters",
    "row_parameter",
    "shapes_scores",
    "with_allowance",
    "with_scoring_of",
]
