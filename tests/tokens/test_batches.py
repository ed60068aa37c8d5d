import pytest

from eval_protocol.tokens import Sample, group_advantages, mini_batch_ranges, split_over_ranks


def uids(*counts):
    return [f"p{prompt}" for prompt, count in enumerate(counts) for _ in range(count)]


def test_each_range_holds_the_same_number_of_prompts():
    assert mini_batch_ranges(uids(5, 5, 3, 2), 2) == [(0, 10), (10, 15)]
    assert mini_batch_ranges(uids(1, 1, 9, 1), 2, num_prompts=4) == [(0, 2), (2, 12)]


def test_a_uid_that_reappears_is_named_with_its_index():
    with pytest.raises(ValueError, match="'a' reappears at index 3"):
        mini_batch_ranges(["a", "a", "b", "a"], 1)


def test_only_evaluation_allows_a_short_last_range():
    assert mini_batch_ranges(uids(2, 2, 2), 2, training=False, num_prompts=4) == [(0, 4), (4, 6)]
    assert mini_batch_ranges([], 2, training=False) == []
    with pytest.raises(ValueError, match="3 prompts do not fill mini-batches of 2"):
        mini_batch_ranges(uids(2, 2, 2), 2)
    with pytest.raises(ValueError, match="all 4 prompts, and the batch has 2"):
        mini_batch_ranges(uids(2, 2), 2, num_prompts=4)


def test_ranks_are_padded_with_masked_copies_of_the_first_sample():
    samples = [Sample([n], [n, n], [-1.0, -2.0], [1, 1]) for n in range(5)]
    chunks = split_over_ranks(samples, 4)
    padding = Sample([0], [0, 0], [-1.0, -2.0], [0, 0])
    assert chunks == [samples[0:2], samples[2:4], [samples[4], padding], [padding, padding]]
    assert samples[0].loss_mask == [1, 1]
    assert split_over_ranks(samples[:4], 2) == [samples[0:2], samples[2:4]]


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda: mini_batch_ranges(["a"], 0), "mini_batch_size is 0"),
        (lambda: split_over_ranks([], 2), "no samples"),
        (lambda: split_over_ranks([Sample([1], [2], None, [1])], 0), "dp_size is 0"),
        (lambda: group_advantages([1.0], []), "1 rewards for 0 group ids"),
        (lambda: group_advantages([float("inf")], ["a"]), "index 0 is inf"),
    ],
)
def test_bad_arguments_are_named(call, reason):
    with pytest.raises(ValueError, match=reason):
        call()


def test_advantages_are_relative_to_the_group():
    rewards, groups = [1, 10, 0, 30], "abab"
    assert group_advantages(rewards, groups, normalize=False) == [0.5, -10, -0.5, 10]
    assert group_advantages(rewards, groups) == pytest.approx([0.7071, -0.7071, -0.7071, 0.7071], abs=1e-3)


@pytest.mark.parametrize("missing", [None, float("nan")])
def test_a_missing_reward_is_not_a_zero(missing):
    assert group_advantages([0.1, 0.1, missing, 0.1], "aaaa") == [0, 0, 0, 0]
    assert group_advantages([1, missing, missing], "aab") == [0, 0, 0]
