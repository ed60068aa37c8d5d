"""`final_state`, and what the store shows of an episode whose step hangs."""

import asyncio
import sqlite3

import pytest

from eval_protocol.dataset_logger import logger_for
from eval_protocol.exceptions import ConfigurationError, FailedPreconditionError
from eval_protocol.rollouts import (
    AgentRolloutProcessor,
    EnvironmentRolloutProcessor,
    OpenEnvRolloutProcessor,
    _recorder,
)
from eval_protocol.runner import Settings
from tests.environments.support import calls, make_config, make_row, play, replies, steps, until
from tests.support.evals import question, run_one, stored_rows
from tests.support.openenv_server import echo_app, serve


class Ledger:
    def reset(self, seed):
        self.db = sqlite3.connect(":memory:")
        self.db.execute("CREATE TABLE entries (entry)")
        return "Write."

    def step(self, reply):
        self.db.execute("INSERT INTO entries VALUES (?)", (reply,))
        return "More.", 0, False

    def close(self):
        self.db.close()


class Notepad:
    def __init__(self):
        self.notes = []

    def write(self, note: str):
        self.notes.append(note)


def notepad(row):
    return [Notepad().write]


async def test_an_environment_is_read_on_its_own_thread_before_it_is_closed(model_server):
    model_server.script = replies("a", "b")
    processor = EnvironmentRolloutProcessor(
        Ledger, final_state=lambda row, world: world.db.execute("SELECT * FROM entries").fetchall()
    )
    assert (await play(processor, model_server, steps=2)).get_final_state() == [["a"], ["b"]]


@pytest.mark.parametrize("through", ["the wire", "a client"])
async def test_a_server_can_be_asked(model_server, through):
    from openenv.core import GenericEnvClient

    async def look(row, world):
        answer = await world.step({"message": "audit"})
        return [(await world.state())["step_count"], getattr(answer, "observation", answer)["text"]]

    with serve(echo_app()) as url:
        client = GenericEnvClient if through == "a client" else None
        row = await play(
            OpenEnvRolloutProcessor(env_base_url=url, env_client_cls=client, final_state=look), model_server
        )
    assert (row.get_final_state(), row.get_steps()) == ([0, "audit"], 3)


def test_the_scorer_reads_the_tools_state_again_when_rescoring_and_a_new_function_is_not_resumed(model_server):
    def scorer(row):
        row.get_final_state().clear()
        return row.get_final_state() == ["milk"]

    def run(look, **settings):
        processor = AgentRolloutProcessor(notepad, final_state=look)
        return run_one(scorer, [question("Note it.")], model_server, Settings(**settings), rollout_processor=processor)

    def notes(row, tools):
        assert tools[0] is tools["write"]
        return tools["write"].__self__.notes

    model_server.script = replies(calls(("write", {"note": "milk"})), "Done.")
    first = run(notes)
    again = run(notes, rescore=first.experiment.experiment_id)
    assert (first.summary.score, again.summary.score, len(model_server.requests)) == (1, 1, 2)
    with pytest.raises(ConfigurationError, match="final_state"):
        run(lambda row, tools: [], resume=first.experiment.experiment_id)


@pytest.mark.parametrize(
    ("look", "cause"),
    [(lambda row, tools: open("/no/such/file"), "FileNotFoundError"), (lambda row, tools: object(), "not JSON")],  # noqa: SIM115
)
def test_its_failure_leaves_the_row_unscored_and_is_no_reason_to_play_again(model_server, look, cause):
    processor = AgentRolloutProcessor(notepad, final_state=look)
    (row,) = stored_rows(run_one(lambda row: 1, [question("1+1?")], model_server, rollout_processor=processor))
    assert "final_state failed" in row.get_unscored_cause()
    assert cause in row.get_unscored_cause()
    assert (row.get_answer(), len(model_server.requests)) == ("2", 1)


async def test_a_client_that_is_still_stepping_is_not_asked(model_server):
    class Client:
        def reset(self, seed):
            return "Go."

        async def step(self, action):
            await asyncio.Event().wait()

    processor = OpenEnvRolloutProcessor(Client, max_episode_seconds=0.2, final_state=lambda row, world: "stale")
    with pytest.raises(FailedPreconditionError, match="ran out during a step"):
        await play(processor, model_server)


async def test_a_reply_whose_call_hangs_is_in_the_store_and_gains_its_step_later(model_server, monkeypatch):
    monkeypatch.setattr(_recorder, "_SLOW_STEP_SECONDS", 0.01)
    released, logger = asyncio.Queue(), logger_for()

    async def hang():
        return await released.get()

    def stored():
        logger.flush()
        return next(iter(logger.read()), make_row())

    model_server.script = replies(calls(("hang", {})))
    config = make_config(model_server.params(), steps=2, logger=logger)
    playing = asyncio.create_task(AgentRolloutProcessor([hang]).rollout(make_row(task="Go."), config))
    for roles in (["user", "assistant"], ["user", "assistant", "tool", "assistant"]):
        await until(lambda roles=roles: [message.role for message in stored().messages] == roles)
        assert len(steps(stored())) == roles.count("tool")
        released.put_nowait("here")
    await playing
