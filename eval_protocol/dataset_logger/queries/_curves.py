"""What a training run's rollouts did at each step, beside their reward. The trainer's log has the same figures."""

import json
from collections import defaultdict

from eval_protocol.dataset_logger._sql import Connection
from eval_protocol.dataset_logger.queries._reader import Reader
from eval_protocol.dataset_logger.queries._shapes import Conduct
from eval_protocol.stats import mean_of

_STAMPS = ", ".join(
    f"'$.execution_metadata.training.{name}'" for name in ("invalid_actions", "tool_errors", "replaced")
)


def conduct_by_step(reader: Reader, run: str) -> list[Conduct]:
    """A step's rows are read whole, token ids and all, so each is read again only when it has changed."""
    query = "SELECT step, max(change), count(*) FROM rollouts WHERE experiment_id = ? AND step IS NOT NULL GROUP BY 1"
    with reader.read() as db:
        known: dict[int, tuple[list[int], Conduct]] = reader.remember(db, ("conduct", run), [], dict)
        found = []
        for step, *version in db.execute(query, (run,)).fetchall():
            if (kept := known.get(step)) is None or kept[0] != version:
                kept = known[step] = version, _conduct(db, run, step)
            found.append(kept[1])
    return found


def _conduct(db: Connection, run: str, step: int) -> Conduct:
    query = f"""SELECT group_id, metrics, turns, json_extract(d.data, {_STAMPS})
        FROM rollouts r CROSS JOIN rollout_data d ON d.id = r.id
        WHERE experiment_id = ? AND step = ? AND outcome != 'running'"""
    parts: dict[str, list[float]] = defaultdict(list)
    counts: dict[str, list[float]] = defaultdict(list)
    replaced_groups = set()
    for group, metrics, turns, stamps in db.execute(query, (run, step)):
        invalid_actions, tool_errors, replaced = json.loads(stamps)
        for name, count in {"turns": turns, "invalid_actions": invalid_actions, "tool_errors": tool_errors}.items():
            if count is not None:
                counts[name].append(count)
        for name, score in json.loads(metrics or "{}").items():
            parts[name].append(score)
        if replaced:
            replaced_groups.add(group)
    return Conduct(
        step=step,
        parts={name: mean_of(scores) for name, scores in parts.items()},
        replaced_groups=len(replaced_groups),
        **{name: mean_of(values) for name, values in counts.items()},
    )
