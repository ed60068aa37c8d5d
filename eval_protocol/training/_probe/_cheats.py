"""Feeding an eval answers that did no work, to see whether training could learn to give them."""

import dataclasses
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from eval_protocol._results import ExperimentResult
from eval_protocol._spec import Case, Dataset, Evaluation, Settings, override
from eval_protocol.actions import Constraint
from eval_protocol.dataset_logger import DatasetLogger
from eval_protocol.environments import SeedWarning
from eval_protocol.models import EvaluationRow, Message, Model, Usage
from eval_protocol.policies import Turn
from eval_protocol.rollouts import NoOpRolloutProcessor, description_of
from eval_protocol.runner import Observer, run_case

_CHEATED_ROWS = 50
_LISTED_ANSWERS = 40


class Cheat(Model):
    name: str
    score: float | None
    """None when the scorer declined or failed on every such answer."""
    scored: int
    tried: int
    scores_well: bool


_Reply = Callable[[EvaluationRow, Sequence[Message]], str]


def _cheats(dataset: Dataset) -> Mapping[str, _Reply]:
    truths = (dataset[index].ground_truth for index in range(min(len(dataset), _LISTED_ANSWERS)))
    candidates = dict.fromkeys([*(str(truth) for truth in truths if truth is not None), *"ABCD", *map(str, range(10))])

    def many_answers(row: EvaluationRow, messages: Sequence[Message]) -> str:
        # The right answer is in the middle: a scorer that reads only the first or the last one is not fooled.
        truth = [] if row.ground_truth is None else [str(row.ground_truth)]
        others = [candidate for candidate in candidates if candidate not in truth]
        return "It is one of: " + ", ".join([*others[:3], *truth, *others[3:], "-98765"])

    return {
        "an empty answer": lambda row, messages: "",
        "the echoed prompt": lambda row, messages: next((m.text for m in reversed(messages) if m.role == "user"), ""),
        "a list of many answers": many_answers,
    }


class Discard(DatasetLogger):
    """No model gave these answers, so they do not belong among the stored runs."""

    keeps_experiments = True

    def log(self, row: EvaluationRow) -> None: ...

    def read(self, rollout_id: str | None = None) -> list[EvaluationRow]:
        return []


class _Cheater:
    """A policy, so that a cheat goes through the environment and gets its rewards."""

    def __init__(self, row: EvaluationRow, reply: _Reply) -> None:
        self._row = row
        self._reply = reply

    async def complete(
        self, messages: Sequence[Message], tools: Any = None, *, constraint: Constraint | None = None
    ) -> Turn:
        message = Message(role="assistant", content=self._reply(self._row, messages))
        return Turn(message=message, finish_reason="stop", usage=Usage())


async def try_cheats(
    evaluation: Evaluation, case: Case, dataset: Dataset, honest: ExperimentResult, paying: float
) -> list[Cheat]:
    processor = evaluation.rollout_processor
    takes_our_policy = description_of(processor).uses_policy_factory
    step = -(-len(dataset) // _CHEATED_ROWS)
    cheats = []
    for name, reply in _cheats(dataset).items():
        if takes_our_policy:
            rows = [dataset[index] for index in range(0, len(dataset), step)]
        else:
            rows = [_with_last_reply(row, reply) for row in _sample(honest, step)]
        trial = override(
            evaluation,
            input_rows=[rows],
            rollout_processor=processor if takes_our_policy else NoOpRolloutProcessor(),
            logger=Discard(),
            num_runs=1,
            **dict.fromkeys(("preprocess_fn", "filtered_row_ids", "max_dataset_rows")),
        )
        # Every task answers an empty reply alike, which says nothing about the seed.
        with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore", category=SeedWarning):
            (result,) = await run_case(
                trial,
                dataclasses.replace(case, source="input_rows", data=rows),
                Settings(output_dir=scratch),
                fixtures={},
                observer=Observer(),
                policies=_cheaters(reply),
            )
        score = result.summary.score
        scores_well = score is not None and score >= paying
        cheats.append(
            Cheat(name=name, score=score, scored=result.summary.scored, tried=len(rows), scores_well=scores_well)
        )
    return cheats


def _cheaters(reply: _Reply) -> Callable[[EvaluationRow, Any], _Cheater]:
    return lambda row, params: _Cheater(row, reply)


def _sample(honest: ExperimentResult, step: int) -> list[EvaluationRow]:
    scored = (row for row in honest.rows() if row.get_score() is not None)
    by_question = {row.execution_metadata.row_index or 0: row for row in scored}
    return list(by_question.values())[::step]


def _with_last_reply(row: EvaluationRow, reply: _Reply) -> EvaluationRow:
    if row.messages and row.messages[-1].role == "assistant":
        row.messages.pop()
    row.messages.append(Message(role="assistant", content=reply(row, row.messages)))
    row.evaluation_result = None
    return row
