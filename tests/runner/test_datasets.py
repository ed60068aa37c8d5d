import json

import pytest

from eval_protocol import (
    DynamicDataLoader,
    InlineDataLoader,
    Message,
    NoOpRolloutProcessor,
    Status,
    evaluation_test,
    run_evaluation,
)
from eval_protocol.exceptions import DatasetError
from tests.support.evals import is_right, question, run_one, stored_rows, sums


def run(function=lambda row: 1.0, **arguments):
    return run_evaluation(evaluation_test(rollout_processor=NoOpRolloutProcessor(), **arguments)(function))


def ids(result):
    return [row.input_metadata.row_id for row in result.rows()]


def texts(result):
    return [row.messages[-1].text for row in result.rows()]


@pytest.fixture
def files(tmp_path):
    for name in "ab":
        lines = [json.dumps({"question": f"{name}{n}", "answer": n}) for n in range(3)]
        (tmp_path / f"{name}.jsonl").write_text("\n".join(lines))
    return [tmp_path / "a.jsonl", str(tmp_path / "b.jsonl")]


def test_files_are_combined_or_one_case_each(files):
    assert [texts(r) for r in run(input_dataset=files, max_dataset_rows=4)] == [["a0", "a1", "a2", "b0"]]
    assert [texts(r) for r in run(input_dataset=files, combine_datasets=False, max_dataset_rows=1)] == [["a0"], ["b0"]]


def test_the_adapter_is_called_once_on_the_first_records(files):
    calls = []

    def adapter(records):
        calls.append(len(records))
        return [question(record["question"].upper()) for record in records]

    assert texts(run(input_dataset=files, dataset_adapter=adapter, max_dataset_rows=4)[0]) == ["A0", "A1", "A2", "B0"]
    assert calls == [4]


@pytest.mark.parametrize("adapter", [None, lambda records: [question(record["question"]) for record in records]])
def test_the_filter_sees_generated_ids_and_comes_before_the_limit(files, adapter):
    everything = ids(run(input_dataset=files, dataset_adapter=adapter)[0])
    (result,) = run(input_dataset=files, dataset_adapter=adapter, filtered_row_ids=everything[4:], max_dataset_rows=1)
    assert texts(result) == ["b1"]


def test_equal_rows_are_separate_questions():
    row = question("same")
    result = run_one(lambda row: 1.0, [row, row, question("same")])
    assert (result.summary.scored, result.summary.questions, len(stored_rows(result))) == (3, 3, 3)
    assert row.input_metadata.row_id is None


def test_generated_ids_never_change():
    """Committed baselines hold them."""
    assert ids(run(input_rows=[[question("What is 1+1?", "2")]], completion_params=[{"model": "any"}])[0]) == [
        "5aff3853b66954d7"
    ]


def test_ids_survive_an_added_row_and_a_prompt_from_preprocess():
    def with_prompt(rows):
        for row in rows:
            row.messages.insert(0, Message(role="system", content="Be brief."))
        return rows

    rows = [question("a"), question("b")]
    plain = ids(run(input_rows=[rows])[0])
    assert ids(run(input_rows=[rows], preprocess_fn=with_prompt)[0]) == plain
    assert ids(run(data_loaders=InlineDataLoader(rows=[question("new"), *rows]))[0])[1:] == plain
    assert len(set(ids(run(input_rows=[rows], preprocess_fn=lambda rows: rows + rows)[0]))) == 4
    assert len(rows[0].messages) == 1


def test_cases_are_the_product_of_datasets_params_and_kwargs():
    results = run(
        lambda row, weight: weight,
        input_messages=[[[Message(role="user", content="a")]], [[{"role": "user", "content": "b"}]]],
        completion_params=[{"model": "x"}, {"model": "y"}],
        evaluation_test_kwargs=[{"weight": 0.1}, {"weight": 0.2}],
    )
    seen = [(texts(r)[0], r.experiment.model, r.summary.score) for r in results]
    assert seen == [(text, model, weight) for text in "ab" for model in "xy" for weight in (0.1, 0.2)]
    assert len({r.experiment.invocation_id for r in results}) == 1
    assert len({r.experiment.experiment_id for r in results}) == 8


def test_each_loader_is_a_case_and_every_generator_runs():
    dynamic = DynamicDataLoader(generators=[lambda: [question("a")], lambda: [question("b")]])
    assert [texts(r) for r in run(data_loaders=[dynamic, InlineDataLoader(rows=[question("c")])])] == [
        ["a", "b"],
        ["c"],
    ]


def test_repeats_get_their_own_copies_even_of_rows_that_cannot_be_pickled():
    row = question("a")
    row.input_metadata.dataset_info = {"check": lambda: 1.0, "marks": []}

    def scorer(row):
        row.input_metadata.dataset_info["marks"].append(1)
        return row.input_metadata.dataset_info["check"]() * len(row.input_metadata.dataset_info["marks"])

    assert run_one(scorer, [row], num_runs=3).summary.score == 1


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"input_rows": [[]]}, "empty"),
        ({"input_rows": [sums(2)], "filtered_row_ids": ["nope"]}, "filtered_row_ids"),
        ({"input_rows": [[{"messages": []}]]}, "item 0 is a dict"),
        ({"input_rows": [sums(1)], "preprocess_fn": lambda rows: None}, "preprocess_fn must give a list"),
    ],
)
def test_unusable_datasets_are_refused(arguments, words):
    with pytest.raises(DatasetError, match=words):
        run(**arguments)


def test_a_bad_last_line_is_found_before_any_model_call(model_server, tmp_path):
    path = tmp_path / "bad.jsonl"
    path.write_text('{"question": "fine"}\n' * 500 + "{oops\n")
    evaluation = evaluation_test(input_dataset=[path], completion_params=[model_server.params()])(is_right)
    with pytest.raises(DatasetError, match=r"bad\.jsonl.*501"):
        run_evaluation(evaluation)
    assert model_server.requests == []


def test_an_exported_failure_is_not_scored_as_an_answer(model_server):
    failed = question("What is 1+1?", "2")
    failed.rollout_status = Status.rollout_error("timed out")
    assert run_one(is_right, [failed]).summary.causes == {"timed out": 1}
    assert run_one(is_right, [failed], model_server).summary.score == 1


def test_what_would_mislead_is_pointed_out():
    shared = run(input_rows=[[question("a", row_id="1"), question("b", row_id="1")]])[0]
    repeats = run(input_rows=[[question("a", row_id="1", answer="x"), question("a", row_id="1", answer="y")]])[0]
    seeded = run(input_rows=[sums(1)], num_runs=2, completion_params=[{"seed": 0}])[0]
    assert ("share ids" in shared.notes[0], repeats.notes, "same seed" in seeded.notes[0]) == (True, [], True)


def test_an_invented_tool_call_id_does_not_rename_the_row():
    messages = [{"role": "assistant", "tool_calls": [{"function": {"name": "f"}}]}]
    assert ids(run(input_messages=[[messages]])[0]) == ids(run(input_messages=[[messages]])[0])
