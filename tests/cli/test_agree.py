import dataclasses
import json

import pytest

from eval_protocol import evaluation_test, run_evaluation, stats
from eval_protocol.dataset_logger import Label, labels_of, logger_for, set_labels
from eval_protocol.runner import Settings
from tests.dataset_logger.builders import ep
from tests.support.evals import is_right, question, run_one, stored_rows, sums


def number(row):
    return int(row.input_metadata.row_id[1:])


def lenient(row):
    return number(row) % 4 != 0


def strict(row):
    return number(row) % 2 == 1


def judged(function=lenient, count=60, **arguments):
    return run_one(function, [question(f"Q{n}", row_id=f"q{n}", answer="A") for n in range(count)], **arguments)


def stored_labels(result):
    return labels_of(logger_for().store, result.experiment.experiment_id)


@pytest.fixture
def labels(tmp_path):
    """The odd ones of the first 40 are right."""
    path = tmp_path / "labels.csv"
    words = [("FAIL", "Pass"), ("0", "1"), ("false", " TRUE")]
    lines = [f"q{n};{words[n % 3][n % 2]};n{n}" for n in range(40)]
    path.write_text("\n".join(["Our labels", "", "Row ID;Label;Note", *lines, "q50;;"]))
    return path


def agree(*arguments):
    return json.loads(ep("agree", *arguments, "--json").stdout)


def test_a_lenient_judge_is_measured_and_corrected(labels):
    result = judged()
    report = agree("latest", "--labels", labels)
    assert report["confusion"] == {"true_passes": 20, "false_passes": 10, "false_fails": 0, "true_fails": 10}
    assert (report["agreement"], report["kappa"], report["judge_score"]) == (0.75, 0.5, 0.75)
    assert (report["false_pass_rate"]["rate"], report["false_fail_rate"]["rate"]) == (0.5, 0)
    expected = stats.corrected_score([[(float(n % 4 != 0), n % 2 if n < 40 else None)] for n in range(60)])
    assert report["corrected"] == pytest.approx(dataclasses.asdict(expected))
    assert report["corrected"]["ci_low"] < 0.5 < report["corrected"]["ci_high"] < 0.75
    assert [(row["row_id"], row["note"]) for row in report["disagreements"]] == [
        (f"q{n}", f"n{n}") for n in range(2, 40, 4)
    ]
    assert ["at random" in warning for warning in report["warnings"]] == [True]
    assert agree("--labels", labels, "--random")["warnings"] == []
    assert [row.get_score() for row in stored_rows(result)] == [n % 4 != 0 for n in range(60)]
    text = ep("agree").stdout
    assert "10 of 20 labelled fail" in text
    assert "Corrected score  0.500 [" in text


def test_rescoring_shows_that_agreement_rose(tmp_path):
    first = judged()
    lines = [{"rolloutId": row.execution_metadata.rollout_id, "label": strict(row)} for row in stored_rows(first)]
    (path := tmp_path / "labels.json").write_text(json.dumps(lines))
    judged(strict, settings=Settings(rescore="latest"))
    report = agree("--labels", path)
    change = report["rescored"]
    assert (change["verdict"], change["agreement_before"], change["agreement_after"]) == ("rose", 0.75, 1)
    assert (change["mended"], change["broken"], report["warnings"]) == (15, 0, [])
    judged(lenient, settings=Settings(rescore="latest"))
    assert "Agreement fell" in ep("agree").stdout


def test_few_or_picked_labels_are_warned_of():
    rows = stored_rows(judged())
    assert "No scored rollout" in ep("agree", exit_code=1).stderr
    failed = [row.execution_metadata.rollout_id for row in rows if not row.get_score()]
    set_labels(logger_for().store, dict.fromkeys(failed, Label(passed=False, drawn_at_random=True)))
    few, picked = agree()["warnings"]
    assert "15 questions" in few
    assert "passed 0% of them, and 75% of all" in picked


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (",q1,maybe", "line 3: the label is 'maybe'"),
        (",q9,pass", "has no row 'q9'"),
        ("nope,,pass", "has no rollout 'nope'"),
        (",,pass", "neither a rollout_id nor a row_id"),
        (",q1,pass", "has 2 rollouts"),
        ("{good},,fail", "the opposite label"),
    ],
)
def test_nothing_is_stored_from_a_file_with_a_bad_line(tmp_path, bad, message):
    result = judged(count=2, num_runs=2)
    good = stored_rows(result)[0].execution_metadata.rollout_id
    (path := tmp_path / "labels.csv").write_text(f"rollout_id,row_id,label\n{good},,pass\n{bad.format(good=good)}\n")
    assert message in ep("agree", "--labels", path, exit_code=1).stderr
    assert stored_labels(result) == {}


def test_failing_rows_become_a_dataset_of_inputs(model_server, tmp_path):
    rows = sums(4)
    rows[1].ground_truth = rows[2].ground_truth = "wrong"
    params = [{**model_server.params(), "system_prompt": "Be brief."}]
    played = stored_rows(run_one(is_right, rows, model_server, num_runs=2, completion_params=params))
    verdicts = {0: False, 4: True, 5: True}
    ids = {played[at].execution_metadata.rollout_id: Label(passed=passed) for at, passed in verdicts.items()}
    set_labels(logger_for().store, ids)
    labelled = [json.loads(line) for line in ep("export", "--labelled").stdout.splitlines()]
    assert [record["input_metadata"]["row_id"] for record in labelled] == ["q0", "q2"]
    assert [[message["content"] for message in record["messages"]] for record in labelled] == [
        ["What is 0+1?"],
        ["What is 2+1?"],
    ]
    assert "not csv" in ep("export", "--failing", "-o", tmp_path / "a.csv", exit_code=2).stderr
    ep("export", "--failing", "-o", path := tmp_path / "failing.jsonl")
    (again,) = run_evaluation(
        evaluation_test(input_dataset=[str(path)], completion_params=[model_server.params()])(lambda row: is_right(row))
    )
    assert again.scores == {"q0": [1], "q1": [0]}


def test_a_row_that_came_with_its_answer_is_exported_without_it():
    judged(count=2)
    (record,) = map(json.loads, ep("export", "--failing").stdout.splitlines())
    assert record == {"messages": [{"role": "user", "content": "Q0"}], "input_metadata": {"row_id": "q0"}}
