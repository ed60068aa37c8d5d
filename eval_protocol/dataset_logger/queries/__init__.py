"""What the viewer asks of the store: filters, pages, groups and pivots. Nothing here is public."""

from eval_protocol.dataset_logger._reading import read_rows as read_rows
from eval_protocol.dataset_logger._sql import Connection as Connection
from eval_protocol.dataset_logger.queries._checks import check_fields as check_fields, known_fields as known_fields
from eval_protocol.dataset_logger.queries._curves import conduct_by_step as conduct_by_step
from eval_protocol.dataset_logger.queries._filters import Selection as Selection
from eval_protocol.dataset_logger.queries._groups import (
    count_questions as count_questions,
    first_keys as first_keys,
    groups_by_row_id as groups_by_row_id,
    page_of_questions as page_of_questions,
    page_of_step as page_of_step,
    scores_by_row_id as scores_by_row_id,
    training_steps as training_steps,
    unscored_row_ids as unscored_row_ids,
    worst_first as worst_first,
)
from eval_protocol.dataset_logger.queries._labelling import (
    count_labels as count_labels,
    draw_rollout as draw_rollout,
    label_of as label_of,
)
from eval_protocol.dataset_logger.queries._measures import (
    Measure as Measure,
    measures_by_row_id as measures_by_row_id,
    values_by_row_id as values_by_row_id,
)
from eval_protocol.dataset_logger.queries._pivot import PivotQuery as PivotQuery, pivot as pivot
from eval_protocol.dataset_logger.queries._reader import (
    Reader as Reader,
    has_changed as has_changed,
    last_change as last_change,
)
from eval_protocol.dataset_logger.queries._rows import (
    changed_keys as changed_keys,
    count_rows as count_rows,
    newest_keys as newest_keys,
    page_of_rows as page_of_rows,
    row_detail as row_detail,
    row_keys as row_keys,
    whole_row as whole_row,
)
from eval_protocol.dataset_logger.queries._runs import (
    breakdown as breakdown,
    eval_names as eval_names,
    find_run as find_run,
    page_of_runs as page_of_runs,
    progress as progress,
    validation_of as validation_of,
)
from eval_protocol.dataset_logger.queries._shapes import (
    Breakdown as Breakdown,
    Conduct as Conduct,
    EvalName as EvalName,
    Group as Group,
    GroupPage as GroupPage,
    Pivot as Pivot,
    Progress as Progress,
    RowDetail as RowDetail,
    RowPage as RowPage,
    RunPage as RunPage,
    Step as Step,
)

__all__: list[str] = []
