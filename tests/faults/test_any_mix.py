"""Faults, waits, limits, interruptions, resume and the cache, mixed at random over scripted episodes.

The model's server, the runner and the tools share one event loop, whose time jumps to the next timer. So waits take no
time, and a seed gives the same story on any machine.
"""

import asyncio
import contextlib
import random
import selectors
from types import SimpleNamespace

import pytest

from eval_protocol import _clock
from eval_protocol.actions import ActionError
from eval_protocol.dataset_logger import logger_for
from eval_protocol.rollouts import AgentRolloutProcessor, EnvironmentRolloutProcessor
from eval_protocol.runner import Settings, run_evaluation_async
from tests.environments.support import calls
from tests.support.evals import make_eval, question, quick_retries, stored_rows
from tests.support.model_server import ModelServer, failure

SECONDS, STEPS = 10, 5
# What the model does in each turn, and how long it thinks about each.
PLAYS = {
    "quick": (["good"], 1),
    "steady": (["good", "good"], 2.5),
    "mistaken": (["illegal", "good", "crash"], 1),
    "all-wrong": (["crash"], 1),
    "slow": (["good"] * 3, 4),
    "hangs": (["good", "hang"], 1),
    "blocks": (["good", "block"], 1),
    "endless": (["good"] * 9, 0.5),
}
CUT_SHORT = {"slow", "hangs", "blocks", "endless"}


class JumpingLoop(asyncio.SelectorEventLoop):
    now = 0.0

    def __init__(self):
        loop = self

        class Jumping(selectors.DefaultSelector):
            def select(self, timeout=None):
                ready = super().select(None if timeout is None else 0)
                loop.now += 0 if ready else timeout or 0
                return ready

        super().__init__(Jumping())

    def time(self):
        return self.now


class World:
    def __init__(self, seed):
        self.chance, self.rate, self.last_fault = random.Random(seed), 0, {}

    def fault(self, row_id, *kinds):
        if self.chance.random() >= self.rate:
            return None, None
        kind = self.chance.choice(kinds)
        self.last_fault[row_id] = f"{kind} for {row_id}"
        return kind, self.last_fault[row_id]

    async def model(self, request):
        row_id = next(message["content"] for message in request["messages"] if message["role"] == "user")
        moves, seconds = PLAYS[row_id.partition(".")[0]]
        match self.fault(row_id, "limited", "limited", "overloaded", "overloaded", "refused"):
            case "limited", text:
                return failure(429, text, retry_after="12")
            case "overloaded", text:
                await asyncio.sleep(0.9 * seconds)
                return failure(503, text)
            case "refused", text:
                return failure(400, text)
        await asyncio.sleep(seconds)
        turn = sum(message["role"] == "assistant" for message in request["messages"])
        if turn >= len(moves):
            return "finish"
        return calls(("act", {"row_id": row_id, "move": moves[turn]})) if request.get("tools") else moves[turn]

    async def act(self, row_id, move):
        if outage := self.fault(row_id, "outage")[1]:
            raise ConnectionError(outage)
        if move in ("illegal", "crash"):
            raise ActionError("Illegal.") if move == "illegal" else KeyError(move)
        if move == "block":
            asyncio.get_running_loop().now += 11
        await asyncio.sleep(1e6 if move == "hang" else 0.1)
        return "fine"


def processor_for(kind, world):
    limits = {"max_episode_seconds": SECONDS, "max_episode_tokens": world.chance.choice([7, None])}

    async def act(row_id: str, move: str):
        return await world.act(row_id, move)

    class Game:
        async def reset(self, row):
            self.row_id = row.input_metadata.row_id
            return "Play."

        async def step(self, move):
            return await world.act(self.row_id, move), 1, move == "finish"

    async def game():
        return Game()

    if kind == "agent":
        return AgentRolloutProcessor([act], **limits)
    return EnvironmentRolloutProcessor(game, on_env_error="feedback", invalid_action_reward=-0.25, **limits)


async def score(row):
    """Any turn more or less, and any other ending, gives another number."""
    fine = sum(message.text == "fine" for message in row.messages)
    return row.get_total_reward() + 10 * fine + 100 * len(row.get_assistant_messages()) + 1000 * row.is_truncated()


async def story(kind, world, plays):
    server = ModelServer(world.model)
    await server._start()
    rows = [question(f"{name}.{copy}", row_id=f"{name}.{copy}") for copy in range(2) for name in plays]
    evaluation = make_eval(
        score,
        rows,
        server,
        rollout_processor=processor_for(kind, world),
        steps=STEPS,
        max_unscored=1.0,
        max_concurrent_rollouts=world.chance.choice([2, 5, 16]),
        exception_handler_config=quick_retries(base_delay=6, max_tries=2, jitter=lambda delay: delay),
    )

    async def run(**settings):
        (result,) = await run_evaluation_async(evaluation, settings=Settings(**settings))
        return {row.input_metadata.row_id: row for row in stored_rows(result)}

    def check(found):
        assert found.keys() == expected.keys()
        for row_id, row in found.items():
            if row.get_score() is None:
                assert world.last_fault[row_id] in row.get_unscored_cause()
            else:
                assert (row_id, row.get_score()) == (row_id, expected[row_id])
        return sum(row.get_score() is None for row in found.values())

    try:
        # One at a time, so that no episode waits for another.
        alone = await run(max_concurrent_rollouts=1)
        expected = {row_id: row.get_score() for row_id, row in alone.items()}
        assert None not in expected.values()
        assert {row_id.partition(".")[0] for row_id, row in alone.items() if row.is_truncated()} == CUT_SHORT & {*plays}
        world.rate, cache = 0.25, world.chance.random() < 0.5
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(run(cache=True), world.chance.uniform(2, 9))
        assert logger_for().store.list_experiments()[0].status == "aborted"
        unscored = check(await run(resume=True, cache=cache)) + check(await run(cache=not cache))
        world.rate = 0
        assert (unscored > 0, check(await run(resume=True, cache=cache)), check(await run(cache=True))) == (True, 0, 0)
    finally:
        await server._runner.cleanup()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", ["agent", "environment"])
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.real) for seed in range(1, 8))])
def test_a_row_has_its_fault_free_score_or_none_and_the_true_cause(monkeypatch, kind, seed):
    # A model goes on thinking while our loop is blocked, for a time that nobody can know, and a slow one gains by it.
    left_out = ("slow", "blocks")[(seed + (kind == "agent")) % 2]
    with asyncio.Runner(loop_factory=JumpingLoop) as runner:
        monkeypatch.setattr(_clock, "time", SimpleNamespace(monotonic=runner.get_loop().time))
        monkeypatch.setattr(_clock, "_BEAT_SECONDS", 0.1)
        runner.run(story(kind, World(seed), [name for name in PLAYS if name != left_out]))
