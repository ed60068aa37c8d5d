"""Turns to samples. A sample holds only sequences that the model really saw, and its mask is 1 on what it sampled."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from eval_protocol.models import EvaluationRow, TurnTokens


@dataclass(frozen=True)
class Sample:
    """One sequence to train on. `logprobs` and `loss_mask` have an entry for each of `completion_ids`."""

    prompt_ids: list[int]
    completion_ids: list[int]
    """Everything after the first prompt: what the model sampled, and what it was shown between its turns."""
    logprobs: list[float] | None
    """0.0 where the mask is 0. None when a turn came without logprobs."""
    loss_mask: list[int]


def turns_to_samples(turns: Sequence[TurnTokens], *, merge: bool = True) -> list[Sample]:
    """One sample for each chain of turns in which every prompt extends the turn before it, whatever came between.

    With `merge=False` each turn is a sample of its own. Here the third prompt has dropped token 3:

        prompt [1, 2]            completion [3, 4]
        prompt [1, 2, 3, 4, 5]   completion [6]      ->  prompt [1, 2], completion [3, 4, 5, 6], mask [1, 1, 0, 1]
        prompt [1, 2, 4, 5, 6]   completion [7]      ->  prompt [1, 2, 4, 5, 6], completion [7], mask [1]
    """
    chains: list[list[TurnTokens]] = []
    for number, turn in enumerate(turns, 1):
        if fault := _fault(turn):
            raise ValueError(f"Turn {number} cannot be trained on: {fault}.")
        if merge and (chain := next((one for one in reversed(chains) if _extends(turn, one[-1])), None)):
            chain.append(turn)
        else:
            chains.append([turn])
    return [_join(chain) for chain in chains]


def row_to_samples(row: EvaluationRow, *, merge: bool = True) -> list[Sample]:
    """The samples of a rollout. A ValueError says why, when its tokens are missing or cannot be trusted."""
    turns = row.get_turn_tokens()
    if reason := _refusal(row, turns):
        raise ValueError(f"Rollout {row.execution_metadata.rollout_id} cannot be trained on: {reason}")
    return turns_to_samples(turns, merge=merge)


def _refusal(row: EvaluationRow, turns: Sequence[TurnTokens]) -> str | None:
    execution = row.execution_metadata
    if row.rollout_status.is_error():
        return f"it failed: {row.rollout_status.message}"
    if execution.token_error:
        return execution.token_error
    if not turns:
        return "its model gave no token ids. Use an hf/ or vllm/ model."
    sampled = sum(len(turn.completion_ids) for turn in turns)
    if execution.usage and execution.usage.completion_tokens != sampled:
        return f"its usage says {execution.usage.completion_tokens} sampled tokens, and it has the ids of {sampled}."
    return None


def _fault(turn: TurnTokens) -> str | None:
    if not turn.prompt_ids:
        return "its prompt is empty"
    if turn.logprobs is None:
        return None
    if len(turn.logprobs) != len(turn.completion_ids):
        return f"it has {len(turn.logprobs)} logprobs for {len(turn.completion_ids)} sampled tokens"
    return None if all(map(math.isfinite, turn.logprobs)) else "one of its logprobs is not finite"


def _extends(turn: TurnTokens, previous: TurnTokens) -> bool:
    start, reply = len(previous.prompt_ids), previous.completion_ids
    # The reply is compared first, since it is short and most chains differ in it.
    return turn.prompt_ids[start : start + len(reply)] == reply and turn.prompt_ids[:start] == previous.prompt_ids


def _join(turns: Sequence[TurnTokens]) -> Sample:
    prompt = turns[0].prompt_ids
    completion: list[int] = []
    logprobs: list[float] = []
    mask: list[int] = []
    for turn in turns:
        shown = turn.prompt_ids[len(prompt) + len(completion) :]
        completion += shown + turn.completion_ids
        logprobs += [0.0] * len(shown) + (turn.logprobs or [])
        mask += [0] * len(shown) + [1] * len(turn.completion_ids)
    complete = all(turn.logprobs is not None for turn in turns)
    return Sample(list(prompt), completion, logprobs if complete else None, mask)
