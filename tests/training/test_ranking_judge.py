from eval_protocol import run_evaluation, scorers
from eval_protocol.rollouts import SingleTurnRolloutProcessor
from eval_protocol.training import prepare_training
from tests.support.evals import question
from tests.support.judges import by_length
from tests.support.model_server import last_text
from tests.training.tiny import colour_eval, first_batch

REPLIES = ["left", "right", "left left", "left"]


def test_a_ranking_judge_is_asked_and_scores_the_same_in_an_eval_and_in_training(trainer_for, model_server):
    model_server.script = lambda request: by_length(request) if request["model"] == "judge" else "left"

    class Scripted(SingleTurnRolloutProcessor):
        async def rollout(self, row, config):
            row = await super().rollout(row, config)
            row.messages[-1].content = REPLIES[row.execution_metadata.run_index]
            return row

    async def ranked(rows):
        return await scorers.ranking(rows, "Longer is better.", model_server.params("judge"))

    function = colour_eval(
        ranked,
        mode="question",
        num_runs=4,
        input_rows=[[question("red", row_id="0")]],
        completion_params=[model_server.params(max_tokens=1)],
        rollout_processor=Scripted(),
    )
    (result,) = run_evaluation(function)
    batch = first_batch(trainer_for(prepare_training(function), per_device_train_batch_size=4))

    assert batch["eval_score"] == [row.get_score() for row in result.rows()] == [1 / 6, 2 / 3, 1, 1 / 6]
    asked = [last_text(request) for request in model_server.requests if request["model"] == "judge"]
    assert len(asked) == 4
    assert sorted(asked[:2]) == sorted(asked[2:])
