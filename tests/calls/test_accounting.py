"""Whoever calls a model, the call is on the row once, and the totals are what the server saw."""

import asyncio
import dataclasses
import json

import pytest
from click.testing import CliRunner

from eval_protocol import AgentRolloutProcessor, EvaluationRow, Message, SingleTurnRolloutProcessor, scorers
from eval_protocol._reports import render_results
from eval_protocol.cli import main
from eval_protocol.exceptions import ConfigurationError, UnavailableError
from eval_protocol.models import TurnTokens, Usage
from eval_protocol.policies import Turn, create_policy
from eval_protocol.rollouts import RolloutProcessor, RolloutProcessorConfig
from eval_protocol.runner import Settings
from eval_protocol.tokens import row_to_samples
from tests.support.evals import is_right, question, run_one, stored_rows, sums
from tests.support.model_server import add_numbers, completion

CACHE, RESUME = Settings(cache=True), Settings(resume=True)
PRICES = {"input_cost_per_token": 0.01, "output_cost_per_token": 0.1}
CALL_COST, CALL_TOKENS = 0.27, 9


@pytest.fixture
def server(model_server):
    model_server.script = lambda request: "VERDICT: PASS" if request["model"] == "judge" else add_numbers(request)
    return model_server


def say(text):
    return Message(role="user", content=text)


def roles(result):
    return {role: (usage.calls, usage.total_tokens) for role, usage in result.summary.usage_by_role.items()}


class AsksTwice(RolloutProcessor):
    async def rollout(self, row, config):
        policy = config.policy_factory(row, config.completion_params)
        row.messages.append((await policy.complete(row.messages)).message)
        row.messages.append(say("Check 5+5."))
        row.messages.append((await policy.complete(row.messages)).message)
        return row


class TwoEpisodes(RolloutProcessor):
    async def rollout(self, row, config):
        inner = AgentRolloutProcessor()
        row = await inner.rollout(row, config)
        row.messages.append(say("Check 5+5."))
        return await inner.rollout(row, config)


class SumsItsEpisodes(RolloutProcessor):
    async def rollout(self, row, config):
        inner = AgentRolloutProcessor()
        first = (await inner.rollout(row, config)).execution_metadata.usage.total_tokens
        row.messages.append(say("Check 5+5."))
        (await inner.rollout(row, config)).execution_metadata.usage.total_tokens += first
        return row


class WholeRuns(AsksTwice):
    def __call__(self, rows, config):
        return [asyncio.create_task(self.rollout(row, config)) for row in rows]


class Rebuilds(AsksTwice):
    async def rollout(self, row, config):
        return await super().rollout(question(row.get_question()), config)


@pytest.mark.parametrize("processor", [AsksTwice, TwoEpisodes, SumsItsEpisodes, WholeRuns, Rebuilds])
def test_a_custom_processors_calls_are_counted_once_and_replayed(server, processor):
    for cached in (False, True):
        params = [server.params(**PRICES)]
        result = run_one(lambda row: 1, sums(3), server, CACHE, rollout_processor=processor(), completion_params=params)
        assert len(server.requests) == 6
        assert roles(result) == {"policy": (6, 6 * CALL_TOKENS)}
        assert result.summary.total_tokens == 6 * CALL_TOKENS
        for row in stored_rows(result):
            first, second = row.get_calls()
            assert row.execution_metadata.usage.total_tokens == 2 * CALL_TOKENS
            assert (first.parent, second.parent, second.cached) == (None, 0, cached)
            assert [m.text for m in [*second.messages, second.reply]] == [m.text for m in row.messages]


def test_a_judge_is_counted_apart_and_shown_everywhere(server, tmp_path):
    async def judged(row):
        first = await scorers.judge(row, "right", server.params("judge", **PRICES))
        return min(first.score, (await scorers.judge(row, "kind", server.params("judge", **PRICES))).score)

    settings = Settings(summary_json=tmp_path / "summary.json", report=tmp_path / "report.md")
    result = run_one(judged, sums(2), server, settings, completion_params=[server.params(**PRICES)])
    written = json.loads((tmp_path / "summary.json").read_text())
    assert written["usage_by_role"] == {
        "policy": {"calls": 2, "total_tokens": 18, "cost_dollars": pytest.approx(2 * CALL_COST)},
        "judge": {"calls": 4, "total_tokens": 36, "cost_dollars": pytest.approx(4 * CALL_COST)},
    }
    assert (written["total_tokens"], written["cost_dollars"]) == (18, pytest.approx(2 * CALL_COST))
    assert written["total_cost_dollars"] == pytest.approx(6 * CALL_COST)
    shown = CliRunner().invoke(main, ["show"]).output
    for text in (shown, (tmp_path / "report.md").read_text(), render_results([result], width=None, colour=False)):
        assert "judge: 4 calls, 36 tokens, $1.08" in text
        assert "$1.62" in text
    one = CliRunner().invoke(main, ["show", stored_rows(result)[0].execution_metadata.rollout_id]).output
    assert "judge: 2 calls, 18 tokens, $0.5400" in one


def test_one_unknown_price_makes_the_total_unknown(server):
    async def judged(row):
        return await scorers.judge(row, "right", server.params("judge"))

    summary = run_one(judged, sums(1), server, completion_params=[server.params(**PRICES)]).summary
    assert (summary.cost_dollars, summary.total_cost_dollars) == (pytest.approx(CALL_COST), None)


def test_a_policy_made_anywhere_finds_its_row_and_its_role(server):
    helper = create_policy(server.params("helper"))

    def look_up() -> str:
        return asyncio.run(helper.complete([say("1+1")])).message.text

    async def scorer(row):
        await helper.complete([say("2+2")])
        await create_policy(server.params("helper"), role="critic").complete([say("2+2")])
        return 1

    def script(request):
        if request["model"] == "scripted" and request["messages"][-1]["role"] == "user":
            return completion(tool_calls=[{"id": "a", "function": {"name": "look_up", "arguments": "{}"}}])
        return "done"

    server.script = script
    result = run_one(scorer, sums(3), server, rollout_processor=AgentRolloutProcessor([look_up]))
    for row in stored_rows(result):
        assert [call.role for call in row.get_calls()] == ["policy", "other", "policy", "judge", "critic"]
        assert row.execution_metadata.usage.total_tokens == 2 * CALL_TOKENS
    assert sum(calls for calls, _ in roles(result).values()) == len(server.requests)


def test_a_call_for_a_whole_group_is_counted_once(server):
    async def ranked(rows):
        await create_policy(server.params("judge")).complete([say("Rank them.")])
        return [await scorers.judge(row, "right", server.params("judge")) for row in rows]

    result = run_one(ranked, sums(3), server, mode="all")
    assert [len(row.get_calls()) for row in stored_rows(result)] == [3, 2, 2]


class Voting(SingleTurnRolloutProcessor):
    def create_policy(self, row, params, config):
        inner = create_policy(params)

        class Vote:
            async def complete(self, messages, tools=None):
                turns = [await inner.complete(messages) for _ in range(3)]
                return dataclasses.replace(turns[0], message=say(" ".join(turn.message.text for turn in turns)))

        return Vote()


def test_a_policy_around_ours_is_not_counted_again_and_each_vote_is_its_own_sample(server):
    server.script = lambda request: str(len(server.requests))
    for _ in range(2):
        result = run_one(is_right, sums(1), server, CACHE, rollout_processor=Voting())
        assert roles(result) == {"policy": (3, 3 * CALL_TOKENS)}
        assert stored_rows(result)[0].messages[-1].text == "1 2 3"


class Counting:
    """A policy of the user's own, whose token ids are the lengths of the messages."""

    def __init__(self, *_):
        pass

    async def complete(self, messages, tools=None):
        tokens = TurnTokens(prompt_ids=[len(message.text) for message in messages], completion_ids=[2])
        usage = Usage(prompt_tokens=len(messages), completion_tokens=1, total_tokens=len(messages) + 1)
        return Turn(message=Message(role="assistant", content="ok"), usage=usage, tokens=tokens)


class WithCustomer(RolloutProcessor):
    def __init__(self, role):
        self.role = role

    async def rollout(self, row, config):
        config = dataclasses.replace(config, policy_factory=lambda row, params: Counting())
        agent = config.policy_factory(row, {"model": "agent"})
        customer = config.policy_factory(row, {"model": "customer"}, role=self.role)
        for _ in range(2):
            row.messages.append((await agent.complete(row.messages)).message)
            await customer.complete([say("Be a customer.")])
            row.messages.append(say("more"))
        return row


def test_only_the_policys_calls_are_trained_on():
    (row,) = stored_rows(run_one(is_right, [question("hello")], rollout_processor=WithCustomer("user")))
    assert [(call.role, call.tokens.prompt_ids) for call in row.get_calls()] == [
        ("policy", [5]),
        ("user", [14]),
        ("policy", [5, 2, 4]),
        ("user", [14]),
    ]
    (sample,) = row_to_samples(row)
    assert (sample.prompt_ids, sample.completion_ids, sample.loss_mask) == ([5], [2, 4, 2], [1, 0, 1])

    (row,) = stored_rows(run_one(is_right, [question("hello")], rollout_processor=WithCustomer("policy")))
    with pytest.raises(ValueError, match="several models"):
        row_to_samples(row)
    with pytest.raises(ConfigurationError, match="role is ''"):
        run_one(is_right, [question("hello")], rollout_processor=WithCustomer(""))


def test_what_failed_attempts_paid_for_stays_on_the_row(server):
    failures = [UnavailableError("down")] * 4

    class Flaky(AsksTwice):
        async def rollout(self, row, config):
            row = await super().rollout(row, config)
            if failures:
                raise failures.pop().__class__("down")
            return row

    processor = Flaky()
    assert run_one(is_right, sums(1), server, rollout_processor=processor).summary.errors == 1
    result = run_one(is_right, sums(1), server, RESUME, rollout_processor=processor)
    (row,) = stored_rows(result)
    assert [call.discarded for call in row.get_calls()] == [True] * 8 + [False] * 2
    assert [call.parent for call in row.get_calls()[-2:]] == [None, 8]
    assert row.execution_metadata.usage.total_tokens == 2 * CALL_TOKENS
    assert roles(result) == {"policy": (2, 2 * CALL_TOKENS), "discarded": (8, 8 * CALL_TOKENS)}


def test_a_rescore_and_an_export_do_not_inherit_the_old_judges_calls(server):
    async def judged(row):
        return await scorers.judge(row, "right", server.params("judge"))

    first = run_one(judged, sums(2), server, CACHE)
    again = run_one(judged, sums(2), server, Settings(rescore="latest", cache=True))
    assert roles(again) == roles(first) == {"policy": (2, 18), "judge": (2, 18)}
    assert len(server.requests) == 4
    assert roles(run_one(is_right, stored_rows(first))) == {"policy": (2, 18)}
    assert roles(run_one(is_right, stored_rows(first), server)) == {"policy": (2, 18)}


def test_a_reply_that_broke_the_scorer_is_not_replayed_to_it(server):
    async def parses(row):
        return float((await create_policy(server.params("judge")).complete([say("Grade.")])).message.text)

    server.script = lambda request: "nonsense" if len(server.requests) == 2 else "1"
    assert run_one(parses, sums(1), server, CACHE).summary.errors == 1
    result = run_one(parses, sums(1), server, Settings(cache=True, resume=True))
    assert (result.summary.score, roles(result)["judge"], roles(result)["discarded"]) == (1, (1, 9), (1, 9))


async def test_outside_a_run_calls_are_added_to_the_row(server):
    config = RolloutProcessorConfig(server.params(), "", asyncio.Semaphore())
    row = await SingleTurnRolloutProcessor().rollout(question("1+2"), config)
    await scorers.judge(row, "right", server.params("judge"))
    await create_policy(server.params()).complete(row.messages)
    calls = EvaluationRow.from_json(row.to_json()).get_calls()
    assert [(call.role, call.scoring) for call in calls] == [("policy", False), ("judge", True)]
