"""Resume, re-score and the reply cache."""

import itertools
from collections import Counter

import pytest

from eval_protocol import EvaluateResult, EvaluationRow, SingleTurnRolloutProcessor, run_evaluation
from eval_protocol.dataset_logger import logger_for
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.runner import Settings
from tests.support.evals import is_right, make_eval, question, quick_retries, run_one, stored_rows, sums
from tests.support.model_server import ModelServer, add_numbers, failure, last_text

RESUME = Settings(resume=True)
CACHE = Settings(cache=True)


def fails_on(*answers):
    return lambda request: failure(500) if add_numbers(request) in answers else add_numbers(request)


def rollout_ids(result):
    return [row.execution_metadata.rollout_id for row in stored_rows(result)]


@pytest.mark.parametrize("mode", ["pointwise", "all", "groupwise"])
def test_resume_runs_only_what_failed(model_server, mode):
    scorer = is_right if mode == "pointwise" else lambda rows: [is_right(row) for row in rows]
    params = [model_server.params("a"), model_server.params("b")]
    evaluation = make_eval(scorer, sums(5), model_server, mode=mode, num_runs=2, completion_params=params)
    model_server.script = lambda request: fails_on("2")(request) if request["model"] == "b" else add_numbers(request)
    before = run_evaluation(evaluation)
    ids = [rollout_ids(result) for result in before]
    model_server.script, model_server.requests = add_numbers, []
    after = run_evaluation(evaluation, settings=RESUME)
    assert [(request["model"], last_text(request)) for request in model_server.requests] == [("b", "What is 1+1?")] * 2
    assert [(r.summary.scored, r.summary.score, r.passed) for r in after] == [(10, 1, True)] * 2
    assert [rollout_ids(result) for result in after] == ids
    assert len({row.execution_metadata.run_id for row in stored_rows(after[1])}) == 2


def test_an_interrupted_run_keeps_its_rows_and_resumes(model_server):
    calls = itertools.count()

    def scorer(row):
        if next(calls) == 20:
            raise KeyboardInterrupt
        return is_right(row)

    evaluation = make_eval(scorer, sums(40), model_server, max_concurrent_rollouts=2, max_concurrent_evaluations=2)
    with pytest.raises(KeyboardInterrupt):
        run_evaluation(evaluation)
    store = logger_for().store
    stopped = store.find_experiment("latest")
    rows = list(store.iter_rows(stopped.experiment_id))
    assert (stopped.status, {row.get_outcome() for row in rows}) == ("aborted", {"scored", "aborted"})
    answered = {row.messages[0].text for row in rows if row.rollout_status.is_finished()}
    model_server.requests = []
    (result,) = run_evaluation(evaluation, settings=RESUME)
    assert (result.summary.scored, len(store.read())) == (40, 40)
    assert {row.execution_metadata.rollout_id for row in rows} <= set(rollout_ids(result))
    assert len(answered) > 20
    assert not answered & {last_text(request) for request in model_server.requests}


def test_resume_scores_again_without_asking_again(model_server):
    broken = {"2"}
    evaluation = make_eval(lambda row: 1 / (row.ground_truth not in broken), sums(3), model_server)
    assert run_evaluation(evaluation)[0].summary.errors == 1
    broken.clear()
    assert run_evaluation(evaluation, settings=RESUME)[0].summary.scored == 3
    assert len(model_server.requests) == 3


def test_resume_names_what_changed(model_server):
    evaluation = make_eval(is_right, sums(3), model_server, completion_params=[model_server.params(temperature=0)])
    run_evaluation(evaluation)
    changes = {
        "completion_params.temperature was 0 and is now 1": {"completion_params": [model_server.params(temperature=1)]},
        "the dataset has changed": {"input_rows": [sums(4)]},
        "num_runs was 1 and is now 2": {"num_runs": 2},
    }
    for words, change in changes.items():
        with pytest.raises(ConfigurationError, match=words):
            run_evaluation(evaluation, settings=RESUME, **change)
    mended = [model_server.params(temperature=0, timeout=99, api_key="another-key")]
    assert run_evaluation(evaluation, settings=RESUME, completion_params=mended)[0].passed
    assert len(model_server.requests) == 3


def test_resume_with_nothing_to_resume_says_so(model_server):
    assert "no run to resume" in run_one(is_right, sums(1), model_server, RESUME).notes[0]


def test_a_run_that_is_still_going_is_not_resumed():
    result = run_one(is_right, sums(1))
    logger_for().log_experiment(result.experiment.model_copy(update={"status": "running"}))
    with pytest.raises(ConfigurationError, match="still running"):
        run_one(is_right, sums(1), settings=RESUME)


def test_a_changed_scorer_is_rescored_then_resumed(model_server):
    def grade(row):
        return 0.0

    model_server.script = fails_on("3")
    old = run_one(grade, sums(8), model_server)
    before = [row.to_json() for row in stored_rows(old)]

    def grade(row):
        return is_right(row)

    with pytest.raises(
        ConfigurationError, match=f"scoring function has changed.*--ep-rescore {old.experiment.experiment_id}"
    ):
        run_one(grade, sums(8), model_server, RESUME)
    model_server.script, model_server.requests = add_numbers, []
    new = run_one(grade, sums(8), model_server, Settings(rescore=old.experiment.experiment_id))
    assert (model_server.requests, new.summary.score, new.summary.errors, new.passed) == ([], 1, 1, False)
    assert (new.comparison.improved, new.experiment.rescored_from) == (7, old.experiment.experiment_id)
    assert [row.to_json() for row in stored_rows(old)] == before
    resumed = run_one(grade, sums(8), model_server, RESUME)
    assert (resumed.experiment.experiment_id, resumed.summary.scored) == (new.experiment.experiment_id, 8)
    assert len(model_server.requests) == 1


def test_rescoring_does_not_inherit_the_old_score(model_server):
    run_one(is_right, sums(2), model_server)
    assert run_one(lambda row: row, sums(2), model_server, Settings(rescore="latest")).summary.scored == 0


def test_rescoring_a_group_finds_its_other_members(model_server):
    arguments = {"mode": "groupwise", "completion_params": [model_server.params("a"), model_server.params("b")]}
    run_evaluation(make_eval(lambda rows: [0, 0], sums(2), model_server, **arguments))
    again = run_evaluation(
        make_eval(lambda rows: [0.25, 0.75], sums(2), model_server, **arguments), settings=Settings(rescore="latest")
    )
    assert [(r.experiment.model, r.summary.score) for r in again] == [("openai/a", 0.25), ("openai/b", 0.75)]
    assert len(model_server.requests) == 4


def test_the_cache_keeps_each_repeat_and_sends_only_what_failed(model_server):
    numbers = itertools.count()
    model_server.script = lambda request: failure(500) if (number := next(numbers)) == 5 else str(number)
    evaluation = make_eval(
        is_right, sums(3), model_server, num_runs=4, exception_handler_config=quick_retries(max_tries=1)
    )
    first = [row.get_answer() for row in run_evaluation(evaluation, settings=CACHE)[0].rows()]
    (second,) = run_evaluation(evaluation, settings=CACHE)
    assert len(set(first)) == 12
    assert [row.get_answer() for row in second.rows()] == [answer or "12" for answer in first]
    assert (len(model_server.requests), second.notes) == (13, ["11 of 12 replies came from the cache."])


def test_the_cache_tells_parameters_and_copies_of_a_row_apart(model_server, db_path):
    numbers = itertools.count()
    model_server.script = lambda request: str(next(numbers))
    answers = Counter()
    for temperature in (0, 1, 0):
        params = [model_server.params(temperature=temperature, api_key="sk-cached-secret")]
        result = run_one(
            is_right, sums(1) * 2, model_server, CACHE, completion_params=params, max_concurrent_rollouts=1
        )
        answers.update(row.get_answer() for row in result.rows())
    assert answers == {"0": 2, "1": 2, "2": 1, "3": 1}
    assert b"sk-cached-secret" not in db_path.with_suffix(".replies.db").read_bytes()


def test_a_cache_that_no_call_went_through_says_so():
    assert "not used" in run_one(is_right, sums(1), settings=CACHE).notes[0]


def test_another_address_or_routing_header_is_another_model(model_server, monkeypatch):
    monkeypatch.setenv("EP_LLM_BASE_URL", model_server.url)
    params = [{"model": "openai/m", "extra_headers": {"X-Route": route}} for route in "ab"]
    evaluation = make_eval(is_right, sums(2), model_server, completion_params=params)
    run_evaluation(evaluation, settings=CACHE)
    assert len(model_server.requests) == 4
    with ModelServer(lambda request: "0") as other:
        monkeypatch.setenv("EP_LLM_BASE_URL", other.url)
        with pytest.raises(ConfigurationError, match="base_url was"):
            run_evaluation(evaluation, settings=RESUME)
        assert [result.summary.score for result in run_evaluation(evaluation, settings=CACHE)] == [0, 0]


class Rebuilding(SingleTurnRolloutProcessor):
    def __init__(self, prefix):
        self._prefix = prefix

    async def rollout(self, row, config):
        return await super().rollout(question(self._prefix + row.messages[0].text), config)


def test_a_processors_own_rows_are_cached_by_repeat_and_its_arguments_are_compared(model_server):
    for _ in range(2):
        run_one(is_right, sums(1), model_server, CACHE, num_runs=2, rollout_processor=Rebuilding("a"))
    assert len(model_server.requests) == 2
    with pytest.raises(ConfigurationError, match='prefix was "a"'):
        run_one(is_right, sums(1), model_server, RESUME, num_runs=2, rollout_processor=Rebuilding("b"))


def test_rescoring_starts_from_the_rollout_as_it_was(model_server):
    def destructive(row):
        truth, row.ground_truth = row.ground_truth, "used"
        return row.messages.pop().content == truth

    run_one(destructive, sums(2), model_server)
    assert [run_one(destructive, sums(2), model_server, Settings(rescore="latest")).summary.score for _ in "ab"] == [
        1,
        1,
    ]
    judged = question("q")
    judged.evaluation_result = EvaluateResult(score=0.5)
    run_one(lambda row: row, [judged])
    assert run_one(lambda row: row, [judged], settings=Settings(rescore="latest")).summary.score == 0.5


@pytest.mark.parametrize(
    "holder",
    [
        lambda row: vars(row.messages[0].content[0]),
        lambda row: row.messages[0].content[1].image_url,
        lambda row: vars(row.messages[1].tool_calls[0].function),
        lambda row: row.ground_truth["answers"][0],
        lambda row: row.input_metadata.dataset_info["hints"],
    ],
    ids=["text part", "image part", "tool call", "ground truth", "dataset info"],
)
def test_rescoring_undoes_an_edit_deep_inside_the_row(holder):
    def uses_up_the_value(row):
        name = next(iter(holder(row)))
        value, holder(row)[name] = holder(row)[name], "used"
        return value == "fresh"

    row = EvaluationRow(
        messages=[
            {"role": "user", "content": [{"text": "fresh"}, {"type": "image_url", "image_url": {"url": "fresh"}}]},
            {"role": "assistant", "tool_calls": [{"function": {"name": "fresh"}}]},
        ],
        ground_truth={"answers": [{"value": "fresh"}]},
        input_metadata={"dataset_info": {"hints": {"first": "fresh"}}},
    )
    assert run_one(uses_up_the_value, [row]).summary.score == 1
    assert run_one(uses_up_the_value, [row], settings=Settings(rescore="latest")).summary.score == 1
    (untouched,) = stored_rows(run_one(lambda row: 1, [row]))
    assert "before_scoring" not in (untouched.execution_metadata.extra or {})
