import pytest

from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import EvaluateResult
from eval_protocol.scorers import all_of, numeric
from tests.scorers.rows import answered, score_of


def test_it_passes_only_when_every_check_does():
    right, wrong = numeric(answered("4", 4)), numeric(answered("5", 4))

    assert score_of(all_of(right, state=True)) == 1
    assert score_of(all_of(sum=right, nearly=0.9)) == 0
    result = all_of(sum=wrong, state=True)
    assert (score_of(result), result.reason) == (0, f"Failed: sum ({wrong.reason})")
    assert {name: metric.score for name, metric in result.metrics.items()} == {"sum": 0, "state": 1}


@pytest.mark.parametrize("check", [None, float("nan"), EvaluateResult(score=1, is_score_valid=False)])
def test_an_unscored_check_is_no_failure(check):
    assert not all_of(judge=check, state=False).is_score_valid


def test_what_is_no_check_is_refused():
    async def judge():
        return 1

    for checks in ({}, {"judge": judge()}, {"state": {"cancelled": True}}):
        with pytest.raises(ConfigurationError):
            all_of(**checks)
