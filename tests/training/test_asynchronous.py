"""An eval as the rollout loop of AsyncGRPOTrainer: TRL's own loop, against a scripted server and against vLLM."""

import asyncio
import contextlib
import inspect
import pickle
import queue
import random
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from accelerate import PartialState
from aiohttp import web
from trl.trainer.async_grpo_trainer import AsyncGRPOTrainer, AsyncRolloutWorker

from eval_protocol import EvaluationRow, Message, NoOpRolloutProcessor, evaluation_test
from eval_protocol.actions import Constraint
from eval_protocol.environments import SeedWarning
from eval_protocol.exceptions import ConfigurationError, FailedPreconditionError
from eval_protocol.rollouts import BackoffConfig, EnvironmentRolloutProcessor, ExceptionHandlerConfig, RolloutProcessor
from eval_protocol.training import async_rollout_loop
from tests.support.model_server import ModelServer, failure
from tests.support.served import SMOL
from tests.support.tiny_model import tiny_tokenizer
from tests.training import async_evals as evals
from tests.training.async_evals import check_against_rows, config_for, first_groups
from tests.training.tiny import fresh_logprobs, sampled_only, stored

TOKENIZER = tiny_tokenizer()
IMAGE = Message(role="user", content=[{"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}])


def sampled(request):
    ids = [*TOKENIZER.encode("".join(random.choices("abc", k=2))), TOKENIZER.eos_token_id]
    logprobs = [-random.random() for _ in ids]
    tops = [{f"token_id:{token}": logprob} for token, logprob in zip(ids, logprobs, strict=True)]
    logprobs = {"token_logprobs": logprobs, "top_logprobs": tops}
    return {"choices": [{"token_ids": ids, "logprobs": logprobs, "finish_reason": "stop"}]}


class ScriptedVllm(ModelServer):
    def _add_routes(self, router):
        async def models(_):
            return web.json_response({"data": [{"id": "tiny", "max_model_len": 256}]})

        router.add_post("/v1/{path:completions}", self._handle)
        router.add_get("/v1/models", models)


@pytest.fixture
def server():
    with ScriptedVllm(sampled) as server:
        yield server


@pytest.fixture
def run(server, tmp_path):
    """Runs a loop in this process, as TRL's worker does in another, until that many groups have been scored."""
    PartialState()

    def run(loop_cls, count=2, config=(), **changes):
        shared = {"model_version_value": 7, "token_allowance": 2**62, "heartbeat_value": 0}
        arguments = {name: SimpleNamespace(value=value) for name, value in shared.items()} | {
            "config": config_for(server.url.removesuffix("/v1"), tmp_path, **dict(config)),
            "model_name": "tiny",
            "dataset": changes.get("dataset") or loop_cls.train_dataset(),
            "reward_funcs": [],
            "processing_class": TOKENIZER,
            "eos_token_ids": [TOKENIZER.eos_token_id],
            "failed_event": threading.Event(),
            **{name: queue.Queue() for name in ("rollout_buffer", "exception_info_queue", "metrics_queue")},
        }
        loop = pickle.loads(pickle.dumps(loop_cls))(**arguments | changes)

        def check_health():
            assert not loop._failed_event.is_set()

        def watch():
            try:
                return first_groups(loop.rollout_buffer, count, check_health, seconds=60)
            finally:
                with contextlib.suppress(RuntimeError):
                    loop._loop.call_soon_threadsafe(loop._stop_event.set)

        with ThreadPoolExecutor(1) as pool:
            groups = pool.submit(watch)
            try:
                loop._run()
            finally:
                asyncio.set_event_loop(None)
            return groups.result()

    return run


def test_an_outside_agent_trains_with_its_sub_agent_and_without_its_user(run, server, model_server):
    model_server.script = lambda request: "Another."
    groups = run(async_rollout_loop(evals.agent, rollout_processor=evals.with_a_user(model_server.params())))
    experiment, rows = stored()
    check_against_rows(groups, rows)
    assert (experiment.status, experiment.name, experiment.total) == ("finished", "agent", len(rows))
    assert [call.role for call in rows[0].get_calls()] == ["policy"] * 3 + ["user"] + ["policy"] * 3
    # The agent's first and third calls merge, though the sub-agent's comes between them.
    assert sorted(sample.completion_mask.sum() for sample in groups[0]) == [3] * 6 + [6] * 6
    assert {(request["temperature"], request["max_tokens"]) for request in server.requests} == {(1, 4)}


def test_a_scorer_of_groups_gets_whole_ones_though_fewer_play_at_once(run):
    groups = run(async_rollout_loop(f"{evals.__file__}::ranked"), config={"max_concurrent_rollouts": 3})
    check_against_rows(groups, rows := stored()[1])
    assert [row.get_score() for row in rows[:4]] == [5, 6, 9, None]


class Flaky(RolloutProcessor):
    """Each episode fails once after the model has replied."""

    async def rollout(self, row, config):
        is_first = not row.execution_metadata.calls
        turn = await config.policy_factory(row, config.completion_params).complete(row.messages)
        if is_first:
            raise ConnectionError("Lost.")
        row.messages.append(turn.message)
        return row


def test_a_failed_attempt_is_not_trained_on(run):
    retries = ExceptionHandlerConfig(backoff_config=BackoffConfig(max_tries=2, base_delay=0.001))
    loop = async_rollout_loop(evals.one_turn, rollout_processor=Flaky(), exception_handler_config=retries)
    with pytest.warns(UserWarning, match="started over"):
        check_against_rows(run(loop), stored()[1])
    assert [call.discarded for call in stored()[1][0].get_calls()] == [True, False]


def test_a_request_that_the_server_refuses_costs_only_its_episode(run, server):
    server.script = lambda request: failure(400, "No good.") if len(server.requests) == 1 else sampled(request)
    loop = async_rollout_loop(evals.one_turn, completion_params=[{"stop": "c", "max_tokens": 500}])
    groups, (first, *others) = (
        run(loop, config={"max_concurrent_rollouts": 1, "max_completion_length": 999}),
        stored()[1],
    )
    assert (first.get_score(), "No good." in first.rollout_status.message) == (None, True)
    assert [sample.advantage for sample in groups[0]] == pytest.approx([-1, 1])
    assert not any("c" in row.get_answer() for row in others if row.get_score())
    assert {(*sent["stop"], len(sent["prompt"]) + sent["max_tokens"]) for sent in server.requests} == {("c", 256)}


def test_the_end_of_training_does_not_wait_for_episodes_and_stores_them_as_aborted(run, server):
    async def script(request):
        await asyncio.sleep(60 * (not re.search("Name [23] ", TOKENIZER.decode(request["prompt"]))))
        return sampled(request)

    server.script = script
    run(async_rollout_loop(evals.one_turn), count=1, config={"max_concurrent_rollouts": 8})
    experiment, rows = stored()
    assert (experiment.status, {row.get_outcome() for row in rows[8:]}) == ("finished", {"aborted"})


def test_training_stops_when_most_episodes_have_no_score(run):
    with pytest.raises(FailedPreconditionError, match=r"have no score.*The grader is down"):
        run(async_rollout_loop(evals.never_scored), count=99)
    experiment, rows = stored()
    assert (experiment.status, "The grader is down" in experiment.failures[0]) == ("aborted", True)
    assert {row.get_outcome() for row in rows} <= {"error", "aborted"}


class Unseeded:
    def reset(self, seed):
        return str(random.random())

    def step(self, reply):
        return "", 1, True


def test_an_environment_that_ignores_its_seed_is_named(run):
    with pytest.warns(SeedWarning):
        run(async_rollout_loop(evals.one_turn, rollout_processor=EnvironmentRolloutProcessor(Unseeded)))


class Asking(RolloutProcessor):
    def __init__(self, *models, messages=None, **options):
        self.models, self.messages, self.options = models, messages, options

    async def rollout(self, row, config):
        for model in self.models:
            policy = config.policy_factory(row, config.completion_params | {"model": model})
            await policy.complete(self.messages or row.messages, **self.options)
        return row


@pytest.mark.parametrize(
    ("overrides", "arguments", "words"),
    [
        ({"rollout_processor": Asking("a", messages=[IMAGE])}, {}, "a message holds an image"),
        ({"rollout_processor": Asking("a", constraint=Constraint(regex="a"))}, {}, "cannot be constrained"),
        ({"rollout_processor": Asking("a", "b")}, {}, "for one model"),
        ({"rollout_processor": Asking()}, {}, "does not get its replies"),
        ({"completion_params": [{"response_format": {"type": "json_object"}}]}, {}, "cannot be constrained"),
        ({"input_rows": [[EvaluationRow(messages=[IMAGE])]]}, {}, "has an image"),
        ({}, {"reward_funcs": [len]}, "reward_funcs"),
        ({}, {"dataset": [{"prompt": [{"role": "user", "content": "Hi."}]}]}, "not from the dataset"),
    ],
)
def test_what_cannot_be_trained_on_is_refused(run, overrides, arguments, words):
    with pytest.raises(ConfigurationError, match=words):
        run(async_rollout_loop(evals.one_turn, **overrides), **arguments)


def test_what_is_known_beforehand_is_refused_at_once():
    with pytest.raises(ConfigurationError, match="The eval cannot be sent"):
        async_rollout_loop(evaluation_test(**evals.ARGUMENTS)(lambda row: 1))
    with pytest.raises(ConfigurationError, match="preprocess_fn cannot be sent"):
        async_rollout_loop(evals.one_turn, preprocess_fn=lambda rows: rows)
    with pytest.raises(ConfigurationError, match='mode="all"'):
        async_rollout_loop(evals.ranked, mode="all")
    with pytest.raises(ConfigurationError, match="does not get its replies"):
        async_rollout_loop(evals.one_turn, rollout_processor=NoOpRolloutProcessor())


class OddRows(async_rollout_loop(evals.one_turn)):
    def filter_prompt(self, row_index, row, epoch):
        return row_index % 2

    def compute_advantages(self, group):
        return group.rewards


def test_trls_own_hooks_can_be_overridden(run):
    run(OddRows)
    first = stored()[1][:4]
    assert {row.input_metadata.row_id for row in first} == {"1"}
    assert [row.execution_metadata.training.advantage for row in first] == [1, 2, 5, 0]


@pytest.mark.real
def test_trls_worker_plays_an_eval_on_real_vllm(vllm_server, model_server, tmp_path):
    import transformers

    # The trainer needs a GPU, so its worker is made here with the arguments that it would give.
    assert "loop_cls=self.loop_cls" in inspect.getsource(AsyncGRPOTrainer.__init__)
    PartialState()
    tokenizer, model_server.script = transformers.AutoTokenizer.from_pretrained(SMOL), lambda request: "Another."
    loop_cls = async_rollout_loop(evals.agent, rollout_processor=evals.with_a_user(model_server.params()))
    worker = AsyncRolloutWorker(
        config_for(vllm_server.url.removesuffix("/v1"), tmp_path),
        loop_cls=loop_cls,
        model_name=SMOL,
        dataset=loop_cls.train_dataset(),
        reward_funcs=[],
        processing_class=tokenizer,
        eos_token_ids=[tokenizer.eos_token_id],
        max_dropped_groups=16,
    )
    worker.update_model_version(1)
    worker.start()
    try:
        groups = first_groups(worker.rollout_buffer, 1, lambda: worker.check_health(300))
    finally:
        worker.stop()
    experiment, rows = stored()
    check_against_rows(groups, rows)
    assert (experiment.status, "running" in {row.get_outcome() for row in rows}) == ("finished", False)
    assert [call.role for call in rows[0].get_calls()] == ["policy"] * 3 + ["user"] + ["policy"] * 3
    assert max(len(turn.completion_ids) for row in rows for turn in row.get_turn_tokens()) == 4
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOL, dtype="float32")
    for sample in groups[0]:
        ids, mask = sample.input_ids.tolist(), sample.completion_mask[1:]
        fresh = sampled_only(fresh_logprobs(model, ids[:1], ids[1:], 1), mask)
        assert sampled_only(sample.old_log_probs[1:], mask) == pytest.approx(fresh, abs=1e-3)
        tops = sampled_only(zip(ids[1:], sample.sampler_ids[1:], strict=True), mask)
        assert all(token in likeliest for token, likeliest in tops)
