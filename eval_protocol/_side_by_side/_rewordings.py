"""How the prompts of two runs differ, read from what the model was sent, whatever made the change."""

import functools
from collections.abc import Hashable, Iterator, Sequence
from typing import cast

from eval_protocol._words import edits
from eval_protocol.dataset_logger.queries import Connection, first_keys, read_rows
from eval_protocol.models import EvaluationRow, Experiment, Message, Model

_QUESTIONS_READ = 50
_MOST_OF_A_KIND = 3
_SHORT_SETTING = 40
_SYSTEM, _PROMPT = "System prompt", "Prompt"


class Rewording(Model):
    subject: str
    before: str
    after: str
    where: str = ""
    """In how many questions the same words changed. `before` and `after` are those of one."""


def rewordings(db: Connection, a: Experiment, b: Experiment, shared: Sequence[str]) -> list[Rewording]:
    """The commonest changes, in a sample of the shared questions."""
    sample = list(shared[:: -(-len(shared) // _QUESTIONS_READ) or 1])
    keys = [first_keys(db, run.experiment_id, sample) for run in (a, b)]
    pairs = [(keys[0][row_id], keys[1][row_id]) for row_id in sample if row_id in keys[0] and row_id in keys[1]]
    alike: dict[str, dict[Hashable, list[tuple[str, str]]]] = {_SYSTEM: {}, _PROMPT: {}}
    edits_of = functools.cache(edits)
    for pair in pairs:
        before, after = _prompts(read_rows(db, pair))
        for subject, changes in alike.items():
            if (texts := (before[subject], after[subject]))[0] != texts[1]:
                changes.setdefault(edits_of(*texts), []).append(texts)
    read = f"{len(pairs):,} {'sampled ' * (len(pairs) < len(shared))}question{'s' * (len(pairs) != 1)}"
    found = [
        Rewording(subject=subject, before=texts[0][0], after=texts[0][1], where=f"{len(texts):,} of {read}")
        for subject, changes in alike.items()
        for texts in sorted(changes.values(), key=len, reverse=True)[:_MOST_OF_A_KIND]
    ]
    return found + [
        setting for setting in _settings(a, b) if not (setting.subject == "system_prompt" and alike[_SYSTEM])
    ]


def _prompts(rows: list[EvaluationRow]) -> Iterator[dict[str, str]]:
    firsts = [next((call for call in row.execution_metadata.calls or () if call.is_played), None) for row in rows]
    for row, first in zip(rows, firsts, strict=True):
        if first is None or not all(call and not call.reused for call in firsts):
            yield {_SYSTEM: row.get_system_message().text, _PROMPT: row.get_question()}
            continue
        sent = cast(list[Message], first.new_messages)
        yield {
            subject: "\n\n".join(m.text for m in sent if (m.role in ("system", "developer")) == (subject == _SYSTEM))
            for subject in (_SYSTEM, _PROMPT)
        }


def _settings(a: Experiment, b: Experiment) -> Iterator[Rewording]:
    for name, before in a.completion_params.items():
        after = b.completion_params.get(name)
        is_text = isinstance(before, str) and isinstance(after, str) and name != "model"
        if is_text and before != after and max(len(before), len(str(after))) > _SHORT_SETTING:
            yield Rewording(subject=name, before=before, after=str(after))
