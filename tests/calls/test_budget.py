"""--ep-max-cost. Every call here costs $0.10."""

import asyncio
import contextlib
import dataclasses

import pytest

from eval_protocol import AgentRolloutProcessor, Message, run_evaluation
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import CostMetrics, Usage
from eval_protocol.policies import create_policy
from eval_protocol.rollouts import RolloutProcessor
from eval_protocol.runner import Settings
from eval_protocol.runner._case_run import Observer
from eval_protocol.runner._progress import progress_text
from tests.plugin.conftest import project
from tests.ray.conftest import on_ray, threads
from tests.support.evals import is_right, make_eval, run_one, stored_rows, sums
from tests.support.model_server import add_numbers, completion, last_text

__all__ = ["on_ray", "project", "threads"]

PRICES = {"input_cost_per_token": 0, "output_cost_per_token": 0.05}
ONE_AT_A_TIME = {"max_concurrent_rollouts": 1, "max_concurrent_evaluations": 1}
ASK = [Message(role="user", content="1+0")]


@pytest.fixture(params=["here", "ray"])
def settings(request):
    return request.getfixturevalue("on_ray") if request.param == "ray" else Settings.from_env


def run(function, server, settings, count=12, **arguments):
    arguments.setdefault("completion_params", [server.params(**PRICES)])
    return run_one(function, sums(count), server, settings, **arguments)


def assert_stopped_with_no_wrong_score(result):
    rows = stored_rows(result)
    assert (result.passed, result.experiment.status) == (False, "aborted")
    assert "(--ep-max-cost) is spent" in result.experiment.failures[0]
    assert {row.get_outcome() for row in rows} - {"scored"} == {"aborted"}
    assert {row.get_score() for row in rows} <= {1, None}


def assert_whole(result, count=12):
    assert [row.get_score() for row in stored_rows(result)] == [1] * count
    assert result.experiment.status == "finished"


def test_it_stops_and_a_resume_pays_only_for_the_rest(model_server, settings):
    stopped = run(is_right, model_server, settings(max_cost=1), 30, max_concurrent_rollouts=3)

    assert_stopped_with_no_wrong_score(stopped)
    assert 10 <= len(model_server.requests) <= 12
    assert stopped.summary.scored == len(model_server.requests), "A reply in flight was paid for, so it counts."
    assert f"Calls came to ${len(model_server.requests) / 10:.2f}" in stopped.experiment.failures[0]
    assert "3 rollouts" in stopped.experiment.failures[0]
    assert_whole(run(is_right, model_server, settings(max_cost=5, resume=True), 30), 30)
    assert len(model_server.requests) == 30


def test_a_run_that_just_fits_passes(model_server):
    result = run(is_right, model_server, Settings(max_cost=1.2), passed_threshold=1)

    assert result.passed
    assert result.notes == ["Spent so far: $1.20 of $1.20."]


def swallowing_scorer(judge):
    async def scorer(row):
        assert row.messages[-1].role == "assistant", "It sees what an earlier scoring did to the row."
        row.messages.append(ASK[0])
        try:
            return float((await create_policy(judge).complete(ASK)).message.text)
        except Exception:  # noqa: BLE001
            return 0

    return scorer


def test_a_scorer_that_swallows_the_refusal_gives_no_score(model_server, settings):
    scorer = swallowing_scorer(model_server.params("judge", **PRICES))

    assert_stopped_with_no_wrong_score(run(scorer, model_server, settings(max_cost=0.1), 2))
    assert_whole(run(scorer, model_server, settings(resume=True), 2), 2)
    assert sorted(request["model"] for request in model_server.requests) == ["judge"] * 2 + ["scripted"] * 2


def test_a_re_score_stops_and_is_resumed_without_the_policy(model_server):
    first = run(is_right, model_server, Settings())
    scorer = swallowing_scorer(model_server.params("judge", **PRICES))
    again = Settings(rescore=first.experiment.experiment_id, max_cost=0.3)

    assert_stopped_with_no_wrong_score(run(scorer, model_server, again, **ONE_AT_A_TIME))
    assert len(model_server.requests) == 12 + 3
    assert_whole(run(scorer, model_server, Settings(resume=True), **ONE_AT_A_TIME))
    assert len(model_server.requests) == 12 + 12


def test_a_tool_that_swallows_the_refusal_gives_no_score(model_server):
    params = model_server.params("helper", **PRICES)

    async def look_up() -> str:
        while True:
            with contextlib.suppress(Exception):
                return (await create_policy(params).complete(ASK)).message.text

    call = {"id": "1", "type": "function", "function": {"name": "look_up", "arguments": "{}"}}
    model_server.script = lambda _: completion(tool_calls=[call], finish_reason="tool_calls")
    agent = AgentRolloutProcessor(tools=[look_up])

    result = run(is_right, model_server, Settings(max_cost=0.1), 1, rollout_processor=agent, steps=1)

    assert_stopped_with_no_wrong_score(result)
    assert len(model_server.requests) == len(stored_rows(result)[0].get_calls()) == 1


class Swallowing(RolloutProcessor):
    async def rollout(self, row, config):
        reply = Message(role="assistant", content="I could not say.")
        with contextlib.suppress(Exception):
            await asyncio.sleep(0.002 * row.execution_metadata.row_index)
            reply = (await create_policy(config.completion_params).complete(list(row.messages))).message
        row.messages.append(reply)
        return row


class SwallowingWholeRuns(Swallowing):
    def __call__(self, rows, config):
        async def in_turn(row):
            async with config.semaphore:
                return await self.rollout(row, config)

        return [asyncio.create_task(in_turn(row)) for row in rows]


@pytest.mark.parametrize("processor", [Swallowing, SwallowingWholeRuns])
def test_a_processor_that_swallows_the_refusal_is_played_again(model_server, processor):
    arguments = {"rollout_processor": processor(), **ONE_AT_A_TIME}

    assert_stopped_with_no_wrong_score(run(is_right, model_server, Settings(max_cost=0.2), 5, **arguments))
    assert len(model_server.requests) == 2
    assert_whole(run(is_right, model_server, Settings(resume=True), 5, **arguments), 5)


def test_part_of_a_group_is_never_scored(model_server):
    def whole_only(rows):
        return [len(rows) == 12] * len(rows)

    stopped = run(whole_only, model_server, Settings(max_cost=0.5), mode="all", **ONE_AT_A_TIME)

    assert_stopped_with_no_wrong_score(stopped)
    assert_whole(run(whole_only, model_server, Settings(resume=True), mode="all"))
    assert len(model_server.requests) == 12


def test_replayed_replies_are_free(model_server):
    run(is_right, model_server, Settings(cache=True), 10)

    assert_whole(run(is_right, model_server, Settings(cache=True, max_cost=0.2, rpm=6000), **ONE_AT_A_TIME))
    assert len(model_server.requests) == 12


def test_an_unknown_price_is_refused_before_any_request(model_server, settings):
    with pytest.raises(ConfigurationError, match=r"--ep-max-cost needs the price of openai/scripted.*input_cost_per"):
        run(is_right, model_server, settings(max_cost=1), completion_params=[model_server.params()])
    assert not model_server.requests


def test_a_judge_without_a_price_is_refused(model_server):
    with pytest.raises(ConfigurationError, match="price of openai/judge"):
        run(swallowing_scorer(model_server.params("judge")), model_server, Settings(max_cost=9))
    assert "judge" not in {request["model"] for request in model_server.requests}


def test_replies_without_usage_are_refused(model_server):
    model_server.script = lambda request: completion(add_numbers(request), usage=None)
    with pytest.raises(ConfigurationError, match="came without the usage"):
        run(is_right, model_server, Settings(max_cost=9), **ONE_AT_A_TIME)
    assert len(model_server.requests) == 1


def test_a_processor_with_its_own_client_is_charged_what_it_notes(model_server):
    class OwnClient(RolloutProcessor):
        async def rollout(self, row, config):
            row.messages.append(Message(role="assistant", content=row.ground_truth))
            row.execution_metadata.usage = Usage(total_tokens=9)
            row.execution_metadata.cost_metrics = CostMetrics(total_cost_dollar=0.1)
            return row

    result = run(is_right, model_server, Settings(max_cost=0.3), rollout_processor=OwnClient(), **ONE_AT_A_TIME)

    assert result.passed is False
    assert 3 <= result.summary.scored <= 4


def test_cases_share_the_budget_and_calls_of_run_evaluation_do_not(model_server):
    members = [model_server.params(name, **PRICES) for name in "ab"]
    evaluation = make_eval(is_right, sums(3), model_server, completion_params=members, **ONE_AT_A_TIME)
    settings = Settings(max_cost=0.4)

    assert [result.summary.scored for result in run_evaluation(evaluation, settings=settings)] == [3, 1]
    resumed = run_evaluation(evaluation, settings=dataclasses.replace(settings, resume=True))
    assert [result.summary.scored for result in resumed] == [3, 3]


def test_the_tests_of_a_pytest_command_share_the_budget(model_server, project):
    project.makepyfile(
        test_evals=f"""
        from eval_protocol import evaluation_test
        from tests.support.evals import is_right, sums

        on_three = evaluation_test(
            input_rows=[sums(3)], completion_params=[{model_server.params(**PRICES)}], max_concurrent_rollouts=1
        )

        @on_three
        def test_a(row):
            return is_right(row)

        @on_three
        def test_b(row):
            return is_right(row)
        """
    )
    done = project.runpytest_inprocess("--ep-max-cost", "0.4")

    done.assert_outcomes(passed=1, failed=1)
    assert "The budget of $0.40 (--ep-max-cost) is spent" in done.stdout.str()
    assert len(model_server.requests) == 4


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--ep-max-cost", "1", "-n", "2"], "--ep-max-cost cannot be shared among xdist's workers"),
        (["--ep-max-cost", "0"], "--ep-max-cost is 0.0"),
        (["--ep-rpm=-4", "-n", "2"], "--ep-rpm is -4.0"),
        (["--ep-tpm", "many"], "--ep-tpm: "),
    ],
)
def test_bad_flags(project, flags, message):
    assert message in project.runpytest_inprocess("-p", "xdist.plugin", *flags).stderr.str()


@pytest.mark.parametrize(("limit", "shown"), [(None, "   $0.3000   "), (5, "   $0.3000 of $5.00   ")])
def test_the_progress_line_shows_spending(model_server, monkeypatch, settings, limit, shown):
    class Watching(Observer):
        def started(self, tracks):
            seen.extend(tracks)

    seen = []
    monkeypatch.setattr("eval_protocol.runner._run.ProgressLine", lambda _: Watching())
    run(is_right, model_server, settings(max_cost=limit), 3)

    assert shown in progress_text(seen)


@pytest.mark.parametrize(("name", "flag"), [("rpm", "--ep-rpm"), ("tpm", "--ep-tpm"), ("max_budget", "--ep-max-cost")])
async def test_litellms_limits_point_to_the_flags(model_server, name, flag):
    with pytest.warns(UserWarning, match=f"{name} in completion_params.*{flag}"):
        await create_policy(model_server.params(**{name: 5})).complete(ASK)
    assert name not in model_server.requests[0]
    assert last_text(model_server.requests[0]) == "1+0"
