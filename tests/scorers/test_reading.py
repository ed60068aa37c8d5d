"""What a reply gives as its answer. The labels of replies.jsonl are model-labelled; its known misses are marked."""

import json
from pathlib import Path

import pytest

from eval_protocol import Message, scorers
from eval_protocol.exceptions import DatasetError
from eval_protocol.scorers._reading import fenced_blocks
from tests.scorers.rows import answered, score_of

REPLIES = [json.loads(line) for line in Path(__file__).with_name("replies.jsonl").read_text("utf-8").splitlines()]
METALS = ["Iron", "Neon", "Tin", "Argon"]


@pytest.mark.parametrize("name", ["numeric", "multiple_choice", "exact", "symbolic"])
def test_replies_get_their_labels(name):
    cases = [case for case in REPLIES if case["scorer"] == name]
    scorer = getattr(scorers, name)
    assert cases
    misread = [case for case in cases if score_of(scorer(answered(case["reply"], case["truth"]))) != case["score"]]
    assert misread == [case for case in cases if case.get("misread")]


async def test_judges_replies_get_their_labels(model_server):
    misread = []
    for case in (case for case in REPLIES if case["scorer"] == "judge"):
        model_server.script = lambda _, case=case: case["reply"]
        result = await scorers.judge(answered("Lima"), "It is right.", model_server.params())
        if (result.score if result.is_score_valid else None) != case["score"]:
            misread.append(case)
    assert model_server.requests
    assert misread == []


@pytest.mark.parametrize(
    ("opener", "closer"),
    [
        ("<think>", "</think>"),
        ("<thinking>", "</thinking>"),
        ("[THINK]", "[/THINK]"),
        ("<seed:think>", "</seed:think>"),
        ("◁think▷", "◁/think▷"),
        ("<|channel>thought\n", "<channel|>"),
        ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
    ],
)
def test_a_marker_counts_only_where_it_is_one(opener, closer):
    assert Message(role="assistant", content=f"{opener}8?{closer}\n9").answer == "9"
    assert Message(role="assistant", content=f"{opener}8?").answer == ""
    assert scorers.exact(answered(f"{opener}I end with `{closer.partition('<|start')[0]}`, 8{closer}9", 9)).score == 1
    for shown in (f"Write `{opener.strip()}`.", f"```\n{opener}8{closer}\n```", f'{{"tag": "{opener}8{closer}"}}'):
        assert scorers.exact(answered(shown, shown)).score == 1


def test_a_marker_inside_a_json_value_is_text():
    assert scorers.json_schema(answered('{"log": "1:<think>a, 2:<answer>b"}'), {"required": ["log"]}).score == 1


def test_lenient_exact_reads_past_an_abbreviation():
    assert scorers.exact(answered("The answer is St. Louis. It has an arch.", "St. Louis"), lenient=True).score == 1


def test_a_format_that_the_prompt_asked_for_can_still_be_checked():
    row = answered("<reasoning>8?</reasoning>\n<answer>9</answer>", 9)
    assert row.get_answer().startswith("<reasoning>")
    assert scorers.regex(row, r"^<reasoning>.+</reasoning>\s<answer>").score == 1
    assert scorers.regex(row, "8").score == 0


def test_lenient_exact_reads_a_declared_answer():
    replies = [
        "It is in Peru. The answer is **Lima**.",
        '{"answer": "lima"}',
        "The answer is not Lima",
        "Answer: Lima or Quito",
    ]
    assert [scorers.exact(answered(reply, "Lima"), lenient=True).score for reply in replies] == [1, 1, 0, 0]
    assert scorers.exact(answered(replies[0], "Lima")).score == 0


def test_a_scale_word_is_a_unit_when_the_question_uses_it():
    row = answered("2.5 million", 2.5)
    assert scorers.numeric(row).score == 0
    row.messages[0].content = "How many million people live there?"
    assert [scorers.numeric(row, truth).score for truth in (2.5, 2_500_000, 25)] == [1, 1, 0]


@pytest.mark.parametrize(
    ("reply", "score"),
    [
        ("A, C", 1),
        ("CA, I mean: AC", 1),
        ("The answers are (C) and (A).", 1),
        ("Iron and tin.", 1),
        ("Answer:\n- A. Iron\n- C. Tin\n\nB is a gas.", 1),
        ("A is correct. B is a gas. C is also correct.", 1),
        ("A) Iron: yes\nB) Neon: no\nC) Tin: yes\nD) Argon: no", 1),
        ('{"answer": ["A", "C"]}', 1),
        ("A and C, but not B", 1),
        ("A", 0),
        ("A or C", 0),
        ("A, B, C", 0),
        ("Neither A nor C", 0),
    ],
)
def test_several_right_options(reply, score):
    for truth in ("A, C", "AC", ["c", "Iron"], [0, 2]):
        assert score_of(scorers.multiple_choice(answered(reply, truth), choices=METALS, several=True)) == score


def test_a_truth_of_several_options_names_the_argument():
    with pytest.raises(DatasetError, match="several=True"):
        scorers.multiple_choice(answered("A", "A, C"))


def test_a_line_that_only_looks_like_a_fence_is_passed_over():
    # This took minutes when the pattern could backtrack.
    assert fenced_blocks(f"```{' ' * 50_000}{'z' * 50_000}`\n```json\n1\n```") == [("json", "1")]
