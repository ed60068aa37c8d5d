"""What the figures of two runs do not say: the words that changed, and the questions that broke."""

from eval_protocol._secrets import scrub
from eval_protocol._side_by_side._rewordings import rewordings
from eval_protocol._text import one_line
from eval_protocol._words import changed_words
from eval_protocol.dataset_logger.queries import Connection, groups_by_row_id, scores_by_row_id, unscored_row_ids
from eval_protocol.models import Experiment

_LONGEST_LINE = 600


def contrast_lines(db: Connection, a: Experiment, b: Experiment, most_rows: int) -> list[str]:
    """Sections for a terminal, each after an empty line."""
    scored_a, scored_b = (scores_by_row_id(db, run.experiment_id) for run in (a, b))
    lines = []
    for side, run in (("A", a), ("B", b)):
        if run.kind == "training":
            lines += ["", f"{side} is a training run. Its score mixes every step's model, and is no evaluation."]
    for found in rewordings(db, a, b, [row_id for row_id in scored_b if row_id in scored_a]):
        where = f", in {found.where}" if found.where else ""
        words = one_line(changed_words(found.before, found.after), _LONGEST_LINE)
        lines += ["", f"{one_line(found.subject)}{where}:", f"  {words}"]
    failed = unscored_row_ids(db, b.experiment_id)
    if broke := [row_id for row_id in scored_a if row_id in failed and row_id not in scored_b]:
        lines += ["", f"B failed on {len(broke):,} of the {len(scored_a):,} questions that A scored:"]
        for group in groups_by_row_id(db, b.experiment_id, broke[:most_rows]):
            row = max(group.rows, key=lambda row: bool(row.cause))
            lines.append(
                f"  {one_line(row.row_id or '', 40)}  {one_line(row.question or '', 50)}  ({one_line(row.cause or '')})"
            )
        lines += [f"  and {len(broke) - most_rows:,} more"] * (len(broke) > most_rows)
    return [scrub(line) for line in lines]
