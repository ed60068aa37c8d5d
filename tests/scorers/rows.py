from eval_protocol.models import EvaluationRow, InputMetadata, Message


def answered(answer, truth=None, **info):
    return EvaluationRow(
        messages=[Message(role="user", content="Question 99?"), Message(role="assistant", content=answer)],
        ground_truth=truth,
        input_metadata=InputMetadata(dataset_info=info),
    )


def score_of(result):
    assert result.is_score_valid
    assert result.reason
    return result.score
