"""OpenEnvRolloutProcessor against real OpenEnv servers, over the wire."""

import asyncio
import random
import re
import signal
import sys
import threading
import warnings
from collections import Counter
from functools import partial

import cloudpickle
import pytest

from eval_protocol.actions import CallFormat, RegexFormat
from eval_protocol.dataset_logger import logger_for
from eval_protocol.environments._openenv import _capacity
from eval_protocol.exceptions import (
    ConfigurationError,
    DeadlineExceededError,
    ResourceExhaustedError,
    UnavailableError,
    UnreachableError,
)
from eval_protocol.models import Message, TerminationReason
from eval_protocol.policies import create_policy
from eval_protocol.rollouts import OpenEnvRolloutProcessor
from tests.environments.support import (
    ListLogger,
    calls,
    make_config,
    make_row,
    play,
    play_all,
    replies,
    steps,
    texts,
    until,
)
from tests.support.evals import run_one, sums
from tests.support.loopback import free_port
from tests.support.model_server import completion, failure, last_text
from tests.support.openenv_server import echo_app, serve, text_app


@pytest.fixture(scope="module")
def echo():
    with serve(echo_app()) as url:
        yield url


def counting_app(on_step=lambda memory, said: None, *, turns=3, sessions=8):
    """Each observation names the seed, the step and the action, so that a wrong pairing shows."""

    def reset(memory, seed=None, **_):
        memory.update(seed=seed, step=0)
        return f"{seed}:0"

    def step(memory, said):
        memory["step"] += 1
        on_step(memory, said)
        return f"{memory['seed']}:{memory['step']} after {said}", 1, memory["step"] == turns

    return text_app(reset, step, sessions=sessions)


def quote(request):
    return f"<{last_text(request).split()[0]}>"


def assert_paired(row, turns=3):
    seed = row.execution_metadata.extra["reset"]["seed"]
    expected = [f"{seed}:{step + 1} after <{seed}:{step}>" for step in range(turns)]
    assert [step["observation"]["text"] for step in steps(row)] == expected


async def test_a_url_is_all_it_needs(echo, model_server):
    model_server.script = replies("hello", "bye")
    logger = ListLogger()
    row = await play(OpenEnvRolloutProcessor(env_base_url=echo), model_server, steps=2, logger=logger)

    assert [(message.role, message.text) for message in row.messages] == [
        ("system", "Reply with your next action's `message` and nothing else."),
        ("user", "Say something."),
        ("assistant", "hello"),
        ("user", "hello"),
        ("assistant", "bye"),
    ]
    assert [(step["action"], step["reward"]) for step in steps(row)] == [
        ({"message": "hello"}, 0.5),
        ({"message": "bye"}, 0.3),
    ]
    extra = row.execution_metadata.extra
    assert (extra["step_rewards"], extra["last_observation"]["text"]) == ([0.5, 0.3], "bye")
    assert (row.get_termination_reason(), row.is_truncated(), row.get_terminated()) == ("max_steps", True, False)
    assert [len(logged.messages) for logged in logger.rows] == [2, 4]
    assert (model_server.requests[0]["temperature"], model_server.requests[0]["max_tokens"]) == (0, 100)


@pytest.mark.parametrize("spell", [lambda url: f"{url}/", lambda url: f"ws{url[4:]}/ws", lambda url: url[7:]])
async def test_any_spelling_of_the_url_works(echo, model_server, spell):
    row = await play(OpenEnvRolloutProcessor(env_base_url=spell(echo)), model_server, steps=1)
    assert row.get_steps() == 1


async def test_the_prompt_builder_and_parser_of_existing_evals(echo, model_server):
    seen = []

    def build(observation, step, history):
        seen.append((observation.text, observation["text"], step, history))
        return f"Step {step}"

    model_server.script = replies("hello")
    processor = OpenEnvRolloutProcessor(None, build, lambda text: {"message": text.upper()}, env_base_url=echo)
    row = await play(
        processor, model_server, steps=2, params={"system_prompt": "Be brief.", "max_completion_tokens": 9}
    )

    assert seen[:2] == [
        ("Say something.", "Say something.", 1, []),
        ("HELLO", "HELLO", 2, ["Step 1: HELLO -> reward +0.50"]),
    ]
    assert (texts(row, "system"), texts(row, "user")) == (["Be brief."], ["Step 1", "Step 2"])
    assert model_server.requests[0].keys() & {"system_prompt", "max_tokens", "max_completion_tokens"} == {
        "max_completion_tokens"
    }


@pytest.mark.parametrize(
    "parser",
    [
        lambda text: {"message": str(int(text))},
        lambda text: {"message": re.search(r"\d+", text).group()},
        lambda text: {"message": re.findall(r"\d+", text)[0]},
        lambda text: text if text.isdigit() else None,
    ],
)
async def test_a_reply_that_the_parser_cannot_read_goes_back_as_feedback(echo, model_server, parser):
    model_server.script = replies("no idea", "12")
    row = await play(OpenEnvRolloutProcessor(action_parser=parser, env_base_url=echo), model_server, steps=2)

    assert texts(row, "user")[1].startswith("Your reply could not be read as an action")
    assert [step["action"] for step in steps(row)] == [None, {"message": "12"}]
    assert row.execution_metadata.extra["step_rewards"] == [0, 0.2]


async def test_a_bug_in_the_parser_is_not_the_models_mistake(echo, model_server):
    with pytest.raises(AttributeError, match="stirp"):
        await play(OpenEnvRolloutProcessor(action_parser=lambda text: text.stirp(), env_base_url=echo), model_server)


async def test_an_action_that_the_server_refuses_is_feedback_and_the_session_goes_on(echo, model_server):
    model_server.script = replies("mesage", "message")
    processor = OpenEnvRolloutProcessor(action_parser=lambda text: {text: "hi"}, env_base_url=echo)
    with pytest.warns(UserWarning, match="action_parser does not fit"):
        row = await play(processor, model_server, steps=2)

    assert "message: Field required" in texts(row, "user")[1]
    assert row.execution_metadata.extra["step_rewards"] == [0, 0.2]


@pytest.mark.parametrize(
    ("step", "text"), [(lambda *_: 1 / 0, "division by zero"), (lambda *_: (None, 0, False), "text: ")]
)
async def test_a_bug_in_the_environment_is_a_failure_and_never_feedback(model_server, step, text):
    with pytest.raises(UnavailableError, match=text):
        await play(OpenEnvRolloutProcessor(env_app=text_app(lambda memory, **_: "go", step)), model_server)


async def test_a_format_gives_the_instructions_the_action_and_the_constraint(echo, model_server):
    model_server.script = replies("Thought: so\nAction: CLICK(x = 0.5)", "Thought: hm\nAction: JUMP()")
    action_format = CallFormat({"CLICK": {"x": float}}, thought=True)
    row = await play(OpenEnvRolloutProcessor(env_base_url=echo, action_format=action_format), model_server, steps=2)

    assert texts(row, "system") == [action_format.instructions]
    assert [step["action"] for step in steps(row)] == [{"message": "CLICK(x=0.5)"}, None]

    class Policy:
        async def complete(self, messages, tools=None, *, constraint=None):
            raise ConfigurationError(constraint.regex)

    constrained = OpenEnvRolloutProcessor(env_base_url=echo, action_format=RegexFormat("ab+"), constrain=True)
    with pytest.raises(ConfigurationError, match=r"^ab\+$"):
        await play(constrained, model_server, policy_factory=lambda row, params: Policy())
    with pytest.raises(ConfigurationError, match="needs an action_format"):
        await play(OpenEnvRolloutProcessor(env_base_url=echo, constrain=True), model_server)


async def test_a_stray_tool_call_gets_a_result(echo, model_server):
    model_server.script = replies(calls(("search", {})), "hi")
    row = await play(OpenEnvRolloutProcessor(env_base_url=echo), model_server, steps=2)
    assert [message.role for message in row.messages[2:]] == ["assistant", "tool", "user", "assistant"]


async def test_the_row_decides_the_seed_and_the_task(model_server):
    app = text_app(lambda memory, **given: repr(sorted(given.items())), lambda memory, said: ("", None, True))
    rows = [make_row("a"), make_row("b"), make_row("a"), make_row("c", seed=7, level=2), make_row("d", seed=None)]
    with warnings.catch_warnings(action="error", category=UserWarning):
        played = await play_all(OpenEnvRolloutProcessor(env_app=app), model_server, rows)

    # The first 31 bits of the id's SHA-256. Changing them would change the tasks of every stored baseline.
    a, b = "[('seed', 1699463305)]", "[('seed', 521270283)]"
    assert [texts(row, "user")[0] for row in played] == [a, b, a, "[('level', 2), ('seed', 7)]", "[]"]
    assert (played[0].get_termination_reason(), played[0].execution_metadata.extra["step_rewards"]) == (
        "control_plane_signal",
        [0],
    )


async def test_an_ignored_seed_is_warned_of_once_even_when_every_game_opens_alike(model_server):
    secrets = iter(range(100))
    app = text_app(lambda memory, **_: "Guess.", lambda memory, said: (f"It was {next(secrets)}", 0, True))
    with pytest.warns(UserWarning, match="ignores the seed") as caught:
        await play_all(OpenEnvRolloutProcessor(env_app=app), model_server, [make_row()] * 4)
    assert sum("seed" in str(warning.message) for warning in caught) == 1


async def test_a_step_that_times_out_starts_the_episode_over_on_a_new_connection(model_server):
    release, sent = threading.Event(), []

    def hang_once(memory, said):
        sent.append(said)
        if len(sent) == 2:
            release.wait(60)
        # The late reply goes out while the second episode is under way.
        if len(sent) == 3:
            release.set()

    model_server.script = quote
    app = counting_app(hang_once)
    with serve(app) as url:
        row = await play(
            OpenEnvRolloutProcessor(env_base_url=url, request_timeout_s=1.5), model_server, make_row(seed=5), tries=2
        )
        await until(lambda: app.state.sessions.open == 0)

    assert sent == ["<5:0>", "<5:1>", "<5:0>", "<5:1>", "<5:2>"]
    assert_paired(row)


async def test_a_timeout_names_the_setting(model_server):
    release = threading.Event()
    with serve(counting_app(lambda *_: release.wait(60))) as url:
        with pytest.raises(DeadlineExceededError, match=r"took over 0\.5 s.*request_timeout_s"):
            await play(OpenEnvRolloutProcessor(env_base_url=url, request_timeout_s=0.5), model_server)
        release.set()


async def test_64_rollouts_share_2_sessions_without_a_retry(model_server):
    model_server.script = quote
    app = counting_app(sessions=2)
    with serve(app) as url:
        rows = await play_all(
            OpenEnvRolloutProcessor(env_base_url=url), model_server, [make_row(str(i)) for i in range(64)], tries=1
        )
        assert (app.state.sessions.open, app.state.sessions.most) == (0, 2)

    for row in rows:
        assert_paired(row)
    assert len(model_server.requests) == 64 * 3


async def test_sessions_that_others_hold_are_waited_for_but_not_for_ever(model_server, monkeypatch):
    from websockets.asyncio.client import connect

    monkeypatch.setattr(_capacity, "_WARN_AFTER_SECONDS", 0)
    with (
        serve(echo_app(sessions=1)) as url,
        warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught,
    ):
        async with connect(f"ws{url[4:]}/ws", proxy=None) as other:
            await other.send('{"type": "reset", "data": {}}')
            await other.recv()
            with monkeypatch.context() as patch:
                patch.setattr(_capacity, "_GIVE_UP_AFTER_SECONDS", 0.05)
                with pytest.raises(ResourceExhaustedError, match="have held every session"):
                    await play(OpenEnvRolloutProcessor(env_base_url=url), model_server)
            caught.clear()
            waiting = asyncio.create_task(play(OpenEnvRolloutProcessor(env_base_url=url), model_server))
            await until(lambda: any("Still waiting" in str(warning.message) for warning in caught))
        assert (await waiting).get_steps() == 3


async def test_cancelled_rollouts_close_their_sessions_and_leave_the_queue(model_server):
    async def never(request):
        await asyncio.Event().wait()

    model_server.script = never
    app = echo_app(sessions=2)
    with serve(app) as url:
        processor = OpenEnvRolloutProcessor(env_base_url=url)
        tasks = processor([make_row(str(i)) for i in range(6)], make_config(model_server.params()))
        await until(lambda: len(model_server.requests) == 2)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        await until(lambda: app.state.sessions.open == 0)

        model_server.script = replies("hi")
        assert len(await play_all(processor, model_server, [make_row()] * 3)) == 3


async def test_a_fifth_of_all_calls_failing_changes_no_result(model_server):
    dice, failures = random.Random(3), Counter()

    def fails(kind):
        failures[kind] += (failed := dice.random() < 0.2)
        return failed

    def flaky_step(memory, said):
        if fails("environment"):
            raise RuntimeError("flaky")

    model_server.script = lambda request: failure(500) if fails("model") else quote(request)
    processor = OpenEnvRolloutProcessor(env_app=(app := counting_app(flaky_step, sessions=4)), on_env_error="retry")
    rows = await play_all(processor, model_server, [make_row(str(i)) for i in range(30)], tries=40)

    for row in rows:
        assert_paired(row)
        assert (row.get_total_reward(), row.execution_metadata.usage.completion_tokens, len(row.messages)) == (3, 6, 7)
    assert min(failures["model"], failures["environment"]) >= 10
    assert app.state.sessions.open == 0


async def test_a_dead_address_and_a_server_of_another_kind_are_named(model_server):
    with pytest.raises(UnreachableError, match=r"Cannot reach the environment at http://\[redacted\]@127.0.0.1"):
        await play(OpenEnvRolloutProcessor(env_base_url=f"http://me:hunter22@127.0.0.1:{free_port()}"), model_server)
    with pytest.raises(ConfigurationError, match="is not an OpenEnv server"):
        await play(OpenEnvRolloutProcessor(env_base_url=model_server.url), model_server)


def behind(app, admits):
    """`app` behind a proxy that answers with the status that `admits(scope)` returns, if any."""

    async def proxy(scope, receive, send):
        status = scope["type"] != "lifespan" and admits(scope)
        if not status:
            return await app(scope, receive, send)
        prefix = "websocket." if scope["type"] == "websocket" else ""
        await send({"type": f"{prefix}http.response.start", "status": status, "headers": []})
        return await send({"type": f"{prefix}http.response.body", "body": b""})

    return proxy


async def test_headers_reach_the_server_and_missing_ones_stop_the_run(model_server):
    def needs_key(scope):
        return None if scope["path"] == "/health" or (b"authorization", b"Bearer sesame-1") in scope["headers"] else 401

    with serve(behind(echo_app(), needs_key)) as url:
        row = await play(
            OpenEnvRolloutProcessor(env_base_url=url, default_headers={"Authorization": "Bearer sesame-1"}),
            model_server,
        )
        assert row.get_steps() == 3
        assert "sesame" not in row.to_json()
        with pytest.raises(ConfigurationError, match=r"HTTP 401.*default_headers"):
            await play(OpenEnvRolloutProcessor(env_base_url=url), model_server)


async def test_blocked_sockets_never_fall_back_to_http_steps_on_fresh_environments(model_server):
    app = behind(echo_app(), lambda scope: scope["type"] == "websocket" and 403)
    with pytest.raises(ConfigurationError, match="refuses a WebSocket"):
        await play(OpenEnvRolloutProcessor(env_app=app), model_server)


async def test_a_sleeping_server_is_tried_again(model_server):
    statuses = {"/schema": [503], "/ws": [502]}
    app = behind(echo_app(), lambda scope: (statuses.get(scope["path"]) or [None]).pop())
    assert (await play(OpenEnvRolloutProcessor(env_app=app), model_server, tries=3)).get_steps() == 3


def test_it_works_by_hand_on_one_loop_after_another_and_after_pickling(echo, model_server):
    async def by_hand(processor):
        return await processor([make_row()], make_config(model_server.params()))[0]

    processor = OpenEnvRolloutProcessor(action_parser=lambda text: text, env_base_url=echo)
    assert [asyncio.run(by_hand(processor)).get_steps() for _ in range(2)] == [3, 3]
    assert asyncio.run(by_hand(cloudpickle.loads(cloudpickle.dumps(processor)))).get_steps() == 3


async def test_an_earlier_episode_in_the_dataset_does_not_count(echo, model_server):
    model_server.script = replies("hello")
    processor = OpenEnvRolloutProcessor(env_base_url=echo)
    again = await play(processor, model_server, await play(processor, model_server, steps=2), steps=1)
    assert (again.get_total_reward(), again.execution_metadata.extra["step_rewards"]) == (0.5, [0.5])


async def test_a_policy_factory_of_the_earlier_interface(echo, model_server):
    made = []

    class Policy:
        def __init__(self, model, temperature, max_tokens, base_url, **rest):
            made.append((model, temperature, max_tokens, rest))

        async def _make_llm_call(self, messages, tools):
            ids = {"prompt_ids": [1, 2] if len(messages) == 2 else [1, 2, 3, 4], "completion_ids": [len(messages) + 1]}
            return completion("hello", usage=None) | ids

    processor = OpenEnvRolloutProcessor(env_base_url=echo, policy_factory=Policy)
    row = await play(processor, model_server, steps=2, params={"top_p": 0.5})

    assert made == [("openai/scripted", 0, 100, {"top_p": 0.5})]
    extra = row.execution_metadata.extra
    assert (extra["prompt_ids"], extra["completion_ids"], extra["loss_mask"]) == ([1, 2], [3, 4, 5], [1, 0, 1])
    assert row.rollout_status.get_termination_reason() == TerminationReason.MAX_STEPS


async def test_the_rows_own_system_message_is_kept(echo, model_server):
    row = make_row()
    row.messages = [Message(role="system", content="Be kind.")]
    row = await play(OpenEnvRolloutProcessor(env_base_url=echo), model_server, row, params={"system_prompt": "Unused."})
    assert texts(row, "system") == ["Be kind.\n\nReply with your next action's `message` and nothing else."]


@pytest.mark.parametrize(
    ("settings", "text"),
    [
        ({}, "needs an environment"),
        ({"env_base_url": "ftp://127.0.0.1"}, "no server's URL"),
        ({"hub_repo_id": "echo"}, "a Space's id"),
        ({"docker_image": "image", "tasks": ["a"]}, "tasks needs task_var"),
        ({"docker_image": "image", "tasks": "a", "task_var": "T"}, "list of names"),
        ({"env_app": object(), "tasks": ["a"], "task_var": "T"}, "tasks would have no effect"),
        ({"env_command": "serve", "docker_port": 1}, "docker_port would have no effect"),
        ({"env_base_url": "127.0.0.1", "action_format": "json"}, "eval_protocol.actions"),
        ({"env_base_url": "127.0.0.1", "max_episode_seconds": 0}, "positive number"),
    ],
)
def test_settings_that_cannot_be_honoured_are_refused_by_name(settings, text):
    with pytest.raises(ConfigurationError, match=text):
        OpenEnvRolloutProcessor(**settings)


@pytest.mark.parametrize("name", ["tasks", "miniwob_url", "env_vars", "docker_port"])
async def test_a_url_wins_over_a_containers_settings_with_a_warning(echo, model_server, name):
    value = {"tasks": ["a"], "miniwob_url": "file:///pages", "env_vars": {"A": "b"}, "docker_port": 1}[name]
    with pytest.warns(UserWarning, match=f"^{name} would have no effect"):
        processor = OpenEnvRolloutProcessor(env_base_url=echo, task_var="T", **{name: value})
    row = await play(processor, model_server, steps=1)
    assert (row.get_steps(), "task" in row.execution_metadata.extra) == (1, False)


def test_a_factory_gets_no_headers_and_says_so():
    with pytest.warns(UserWarning, match="default_headers would have no effect"):
        OpenEnvRolloutProcessor(object, default_headers={"a": "b"})


async def test_half_a_surrogate_pair_and_a_nul_cost_no_episode(echo, model_server):
    model_server.script = replies("a\ud83d\x00b")
    row = await play(OpenEnvRolloutProcessor(env_base_url=echo), model_server, steps=2)
    assert (row.get_answer(), texts(row, "user")[1]) == ("a\ud83d\x00b", "a\ufffd\x00b")


async def test_through_a_client_too_only_a_bad_action_is_feedback(model_server):
    from openenv.core import GenericEnvClient

    model_server.script = replies("mesage", "message")
    app = text_app(lambda memory, **_: "go", lambda memory, said: (None, 0, False))
    processor = OpenEnvRolloutProcessor(
        action_parser=lambda text: {text: "hi"}, env_app=app, env_client_cls=GenericEnvClient
    )
    with pytest.warns(UserWarning, match="does not fit"), pytest.raises(UnavailableError, match="VALIDATION_ERROR"):
        await play(processor, model_server)
    assert last_text(model_server.requests[1]).startswith("The action was refused")


CTRL_C = """
from eval_protocol import OpenEnvRolloutProcessor, evaluation_test
from eval_protocol.utils.evaluation_row_utils import create_rows_from_indices

@evaluation_test(
    input_rows=[create_rows_from_indices(6)],
    completion_params=[{params!r}],
    rollout_processor=OpenEnvRolloutProcessor(env_base_url={url!r}),
)
def test_echo(row):
    return 1
"""


async def test_ctrl_c_under_pytest_stores_the_turns_so_far(model_server, tmp_path):
    model_server.script = lambda request: "hi" if len(request["messages"]) == 2 else asyncio.Event().wait()
    app = echo_app(sessions=2)
    with serve(app) as url:
        (tmp_path / "test_echo.py").write_text(CTRL_C.format(params=model_server.params(), url=url))
        # A shell starts its background jobs with SIGINT ignored, and their children inherit that.
        listen = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
        run = await asyncio.create_subprocess_exec(sys.executable, "-m", "pytest", cwd=tmp_path, preexec_fn=listen)
        await until(lambda: len(model_server.requests) == 4)
        run.send_signal(signal.SIGINT)
        assert await run.wait() == pytest.ExitCode.INTERRUPTED
        await until(lambda: app.state.sessions.open == 0)

    rows = logger_for().read()
    assert {row.get_outcome() for row in rows} == {"aborted"}
    assert sum(row.get_steps() for row in rows) == 2


async def test_a_policy_factory_may_give_a_policy_and_nothing_else(echo, model_server):
    def own(model, base_url, **params):
        return create_policy({"model": "openai/own", "base_url": base_url})

    await play(OpenEnvRolloutProcessor(env_base_url=echo, policy_factory=own), model_server)
    assert model_server.requests[0]["model"] == "own"
    with pytest.raises(ConfigurationError, match="neither complete nor _make_llm_call"):
        await play(OpenEnvRolloutProcessor(env_base_url=echo, policy_factory=dict), model_server)


def test_a_dead_address_stops_a_large_run_at_once(model_server):
    processor = OpenEnvRolloutProcessor(env_base_url=f"http://127.0.0.1:{free_port()}")
    result = run_one(lambda row: 1, sums(5000), model_server, rollout_processor=processor)

    assert not result.passed
    assert "Cannot reach the environment" in " ".join(result.experiment.failures)
    assert len(list(result.rows())) < 1000
