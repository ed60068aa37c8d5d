"""The scorers and the loader through the runner, as an eval uses them."""

from eval_protocol import evaluation_test, run_evaluation, scorers
from tests.support.model_server import last_text


def test_an_undecided_judge_passes_no_gate(model_server, tmp_path):
    def script(request):
        if request["model"] == "student":
            return "An answer"
        return "I cannot decide" if "hard" in last_text(request) else "VERDICT: PASS"

    model_server.script = script
    (tmp_path / "a.csv").write_text("question\n" + "hard\neasy\n" * 10)

    @evaluation_test(
        input_dataset=[tmp_path / "a.csv"], completion_params=[model_server.params("student")], passed_threshold=0.5
    )
    async def judged(row):
        return await scorers.judge(row, "It is right.", model_server.params("judge"))

    (result,) = run_evaluation(judged)
    assert (result.summary.score, result.summary.scored, result.summary.invalid, result.passed) == (1, 10, 10, False)
    reasons = [row.evaluation_result.reason for row in result.rows() if row.get_score() is None]
    assert reasons == ["The judge gave no verdict: I cannot decide"] * 10


def test_an_empty_answer_cell_is_unscored_and_fails_the_eval(model_server, tmp_path):
    (tmp_path / "a.csv").write_text("question;answer\n1 + 2;3\n2 + 2;5\n3 + 3;\n")

    @evaluation_test(input_dataset=[tmp_path / "a.csv"], completion_params=[model_server.params()])
    def sums(row):
        return scorers.numeric(row)

    (result,) = run_evaluation(sums)
    assert [row.get_score() for row in result.rows()] == [1, 0, None]
    assert result.passed is False
    assert "no ground truth" in next(iter(result.summary.causes))
