import subprocess
import sys

import pytest
from hypothesis import given, settings, strategies as st

from eval_protocol.models import EvaluationRow, Status, TokenDelta, TurnTokens, Usage
from eval_protocol.tokens import Sample, row_to_samples, turns_to_samples


def turn(prompt, completion):
    return TurnTokens(prompt_ids=prompt, completion_ids=completion, logprobs=[-token / 8 for token in completion])


def test_turns_that_extend_each_other_become_one_sample():
    turns = [turn([1, 2], [3, 4]), turn([1, 2, 3, 4, 5], [6])]
    assert turns_to_samples(turns) == [Sample([1, 2], [3, 4, 5, 6], [-0.375, -0.5, 0.0, -0.75], [1, 1, 0, 1])]


def test_a_rewritten_history_gives_two_samples_and_never_one_concatenation():
    first, second = turns_to_samples([turn([1, 2], [3, 4, 5]), turn([1, 2, 5, 6], [7])])
    assert (first.prompt_ids, first.completion_ids, first.loss_mask) == ([1, 2], [3, 4, 5], [1, 1, 1])
    assert (second.prompt_ids, second.completion_ids, second.loss_mask) == ([1, 2, 5, 6], [7], [1])


def test_a_conversation_goes_on_in_its_sample_after_a_sub_agent():
    main, aside = turns_to_samples([turn([1], [2]), turn([8], [9]), turn([1, 2, 3], [4]), turn([8, 9, 7], [6])])
    assert (main.completion_ids, aside.completion_ids) == ([2, 3, 4], [9, 7, 6])


def test_without_merging_each_turn_is_a_sample():
    samples = turns_to_samples([turn([1], [2]), turn([1, 2, 3], [4])], merge=False)
    assert [(sample.prompt_ids, sample.completion_ids) for sample in samples] == [([1], [2]), ([1, 2, 3], [4])]


def test_missing_logprobs_are_none_and_not_zeros():
    (sample,) = turns_to_samples([turn([1], [2]), TurnTokens(prompt_ids=[1, 2, 3], completion_ids=[4])])
    assert sample.logprobs is None


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (TurnTokens(prompt_ids=[1], completion_ids=[2, 3], logprobs=[0.0]), "1 logprobs for 2 sampled tokens"),
        (TurnTokens(prompt_ids=[1], completion_ids=[2], logprobs=[float("nan")]), "not finite"),
        (TurnTokens(prompt_ids=[], completion_ids=[2]), "prompt is empty"),
    ],
)
def test_an_inconsistent_turn_is_refused(bad, reason):
    with pytest.raises(ValueError, match=f"Turn 2 .*{reason}"):
        turns_to_samples([turn([1], [2]), bad])


ids = st.lists(st.integers(1, 3), min_size=1, max_size=3)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.tuples(st.booleans(), ids, ids), max_size=5), st.booleans())
def test_each_trained_token_follows_exactly_what_the_model_saw(script, merge):
    turns, seen = [], []
    for keeps_history, shown, completion in script:
        turns.append(turn((seen if keeps_history else []) + shown, completion))
        seen = turns[-1].prompt_ids + completion
    sampled = [
        (one.prompt_ids + one.completion_ids[: i + 1], one.logprobs[i])
        for one in turns
        for i in range(len(one.completion_ids))
    ]
    trained = [
        (sample.prompt_ids + sample.completion_ids[: i + 1], sample.logprobs[i])
        for sample in turns_to_samples(turns, merge=merge)
        for i, counts in enumerate(sample.loss_mask)
        if counts
    ]
    assert trained == sampled


def rollout(**execution):
    row = EvaluationRow(rollout_status=Status.rollout_finished())
    row.execution_metadata = row.execution_metadata.model_copy(update=execution)
    return row


FIVE_TOKENS = [TokenDelta(new_prompt_ids=[1], completion_ids=[2, 3, 4, 5, 6])]


def test_a_row_gives_its_samples():
    row = rollout(tokens=[*FIVE_TOKENS, TokenDelta(reused=6, new_prompt_ids=[7], completion_ids=[8])])
    assert row_to_samples(row) == [Sample([1], [2, 3, 4, 5, 6, 7, 8], None, [1, 1, 1, 1, 1, 0, 1])]


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        (rollout(tokens=FIVE_TOKENS, usage=Usage(completion_tokens=38)), "says 38 sampled tokens.* ids of 5"),
        (rollout(usage=Usage(completion_tokens=38)), "no token ids"),
        (rollout(tokens=FIVE_TOKENS, token_error="token_ids is null"), "token_ids is null"),
        (EvaluationRow(rollout_status=Status.rollout_error("HTTP 500")), "failed: HTTP 500"),
    ],
)
def test_a_row_with_untrustworthy_tokens_is_refused_with_the_reason(row, reason):
    with pytest.raises(ValueError, match=reason):
        row_to_samples(row)


def test_torch_is_not_imported():
    check = "import sys, eval_protocol.tokens; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
