import pytest

from eval_protocol import Message, run_evaluation
from eval_protocol.models import remark
from eval_protocol.rollouts import RolloutProcessor
from eval_protocol.runner import Settings
from tests.support.evals import make_eval, question, run_one, sums


class Repeats(RolloutProcessor):
    """Answers with the number of the repeat. While a file exists, the second repeat of q1 fails."""

    def __init__(self, outage):
        self._outage = outage

    async def rollout(self, row, config):
        repeat = row.execution_metadata.run_index
        if self._outage.exists() and (row.input_metadata.row_id, repeat) == ("q1", 1):
            raise ValueError("down")
        remark(row, "{count} error{s} fed back in {rows} rows.", repeat)
        row.messages.append(Message(role="assistant", content=str(repeat)))
        return row


def share_of_group(rows):
    for row in rows:
        remark(row, "The order decided {count} of {of} {pairs}.", row.get_answer() == "0", of=1)
    assert len({row.input_metadata.row_id for row in rows}) == 1
    return [int(row.get_answer()) + len(rows) / 10 for row in rows]


def test_a_questions_repeats_are_scored_together_and_remarks_counted_once(tmp_path):
    outage = tmp_path / "outage"
    function = make_eval(share_of_group, sums(2), rollout_processor=Repeats(outage), mode="question", num_runs=3)
    outage.touch()
    (first,) = run_evaluation(function)
    outage.unlink()
    (resumed,) = run_evaluation(function, settings=Settings(resume=True))
    (rescored,) = run_evaluation(function, settings=Settings(rescore="latest"))

    assert [row.get_score() for row in first.rows()] == [0.3, 1.3, 2.3, 0.2, None, 2.2]
    assert first.notes[:2] == ["The order decided 2 of 5 {pairs}.", "5 errors fed back in 3 rows."]
    for result in (resumed, rescored):
        assert [row.get_score() for row in result.rows()] == [0.3, 1.3, 2.3] * 2
        assert result.summary.remarks == ["The order decided 2 of 6 {pairs}.", "6 errors fed back in 4 rows."]


def test_a_remark_that_counts_nothing_is_not_made():
    def score(row):
        remark(row, "{count} of {of}", 0, of=1)
        return 1

    assert run_one(score, [question("a", answer="b")]).notes == []


@pytest.mark.parametrize(
    ("mode", "runs", "fix"), [("groupwise", 4, 'mode="question"'), ("question", 1, "Raise num_runs")]
)
def test_groups_of_one_are_warned_of(mode, runs, fix):
    (note,) = run_one(lambda rows: [1] * len(rows), [question("a", answer="b")], mode=mode, num_runs=runs).notes
    assert note.startswith("Warning")
    assert fix in note
