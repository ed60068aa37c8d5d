"""The evals that are played every way. Each takes a Stage, and four rows are played twice on the twelve-word model."""

import asyncio
import json
import os
import signal
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from eval_protocol import (
    EvaluateResult,
    ExternalAgentProcessor,
    Message,
    MetricResult,
    SimulatedUser,
    SingleTurnRolloutProcessor,
    evaluation_test,
    scorers,
)
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.rollouts import AgentRolloutProcessor, EnvironmentRolloutProcessor, RolloutProcessor
from eval_protocol.sandboxes import Sandbox
from tests.agents.client import chat
from tests.support.evals import question, quick_retries
from tests.training.tiny import WORDS, Colours, numbered_rows

ROWS, REPEATS = 4, 2
EPISODES = ROWS * REPEATS
# These tokens have no text, so an evaluation, which encodes each prompt afresh, would not show them to the model again.
GREEDY = {"temperature": 0, "logit_bias": {WORDS.index("<pad>"): -100, WORDS.index("<unk>"): -100}}
PROMPTS = ["red", "blue", "up down", "left right up"]


@dataclass(frozen=True)
class Stage:
    """What happens is noted in files, since Ray's workers share no memory with the test."""

    model: str
    server_url: str
    folder: str
    driver_pid: int

    def note(self, what):
        try:
            loop = id(asyncio.get_running_loop())
        except RuntimeError:
            loop = None
        on_main = threading.current_thread() is threading.main_thread()
        with Path(self.folder, "events").open("a") as file:
            file.write(json.dumps({"what": what, "pid": os.getpid(), "loop": loop, "on_main": on_main}) + "\n")

    def events(self, what=None):
        noted = map(json.loads, Path(self.folder, "events").read_text().splitlines())
        return [event for event in noted if what in (None, event["what"])]

    def is_first(self, name):
        try:
            Path(self.folder, name).touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

    def served(self, model):
        return {"model": f"openai/{model}", "base_url": self.server_url}

    def eval_of(self, scorer, processor, rows=None, **more):
        return evaluation_test(
            input_rows=[rows or numbered_rows(ROWS)],
            completion_params=[{"model": f"hf/{self.model}", "max_tokens": 3, **GREEDY}],
            rollout_processor=processor,
            num_runs=REPEATS,
            exception_handler_config=quick_retries(),
            **more,
        )(scorer)


def questions():
    return [question(text, "left", str(number)) for number, text in enumerate(PROMPTS)]


def by_words(row):
    """Any other reply gets another score."""
    words = " ".join(message.text for message in row.get_assistant_messages()).split()
    return sum(WORDS.index(word) / len(WORDS) ** place for place, word in enumerate(words, 1))


def sync_scorer(stage):
    def score(row):
        stage.note("score")
        metrics = {"length": MetricResult(score=len(row.get_answer()), reason="characters")}
        return EvaluateResult(score=by_words(row), reason="by its words", metrics=metrics)

    return stage.eval_of(score, SingleTurnRolloutProcessor(), questions())


def async_scorer(stage):
    async def score(row):
        await asyncio.sleep(0)
        stage.note("score")
        return by_words(row) + row.get_total_reward()

    return stage.eval_of(score, EnvironmentRolloutProcessor(Colours))


def outside_agent(stage):
    def agent(row, endpoint):
        return chat(endpoint, [{"role": m.role, "content": m.text} for m in row.messages])["content"]

    user = SimulatedUser(stage.served("customer"), goal="Colours", max_turns=1)
    return stage.eval_of(by_words, ExternalAgentProcessor(agent, user=user), questions())


def shared_semaphore(stage):
    semaphore = asyncio.Semaphore(1)

    async def take_turns(who):
        # A semaphore belongs to a loop only from the first time that someone has to wait for it.
        async def hold():
            if semaphore.locked():
                stage.note(f"{who} waits")
            async with semaphore:
                await asyncio.sleep(0.001)

        await asyncio.gather(hold(), hold())

    class Shared(Colours):
        async def step(self, reply):
            await take_turns("environment")
            return super().step(reply)

    async def score(row):
        await take_turns("scorer")
        return by_words(row)

    return stage.eval_of(score, EnvironmentRolloutProcessor(Shared))


def _with_set_up(stage, scorer, environment=Colours):
    class Noting(EnvironmentRolloutProcessor):
        def setup(self):
            stage.note("setup")

        async def rollout(self, row, config):
            stage.note("rollout")
            return await super().rollout(row, config)

        async def acleanup(self):
            stage.note("acleanup")

        def cleanup(self):
            stage.note("cleanup")

    return stage.eval_of(scorer, Noting(environment))


def set_up_with_sync_scorer(stage):
    return _with_set_up(stage, by_words)


def set_up_with_async_scorer(stage):
    async def score(row):
        return by_words(row)

    return _with_set_up(stage, score)


def failing_rollouts(stage):
    """In its second step, row 1 fails once, row 2 fails every time, and row 3 has a bug that is not worth a retry."""

    class Failing(Colours):
        def reset(self, seed, row):
            self.number, self.rollout_id = seed, row.execution_metadata.rollout_id
            stage.note(f"attempt at {seed}")
            return super().reset(seed)

        def step(self, reply):
            if len(self.colours) == 1:
                if self.number == 2 or (self.number == 1 and stage.is_first(self.rollout_id)):
                    raise ConnectionResetError("the line dropped")
                if self.number == 3:
                    raise KeyError("no such colour")
            return super().step(reply)

    def score(row):
        stage.note("score")
        return by_words(row)

    return stage.eval_of(score, EnvironmentRolloutProcessor(Failing))


def _badly(row):
    number = int(row.input_metadata.row_id)
    if number == 1:
        raise ZeroDivisionError("nothing to divide by")
    return [by_words(row), None, float("nan"), EvaluateResult(score=1, is_score_valid=False, reason="unsure")][number]


def failing_scorer(stage):
    return stage.eval_of(_badly, SingleTurnRolloutProcessor(), questions())


def _is_slow(row):
    return (row.input_metadata.row_id, row.execution_metadata.run_index) == ("1", 0)


def slow_sync_scorer(stage):
    def score(row):
        time.sleep(60 * _is_slow(row))
        return by_words(row)

    return stage.eval_of(score, SingleTurnRolloutProcessor(), questions(), scorer_timeout=0.3)


def slow_async_scorer(stage):
    async def score(row):
        await asyncio.sleep(60 * _is_slow(row))
        return by_words(row)

    return stage.eval_of(score, SingleTurnRolloutProcessor(), questions(), scorer_timeout=0.3)


def judged(stage):
    async def score(row):
        return await scorers.judge(row, "It goes the right way.", stage.served("judge"))

    return stage.eval_of(score, SingleTurnRolloutProcessor(), questions())


class Conversation(RolloutProcessor):
    """Two turns of the policy. Between them speaks the model of `user_params`, or else a fixed line."""

    def __init__(self, user_params=None):
        self.user_params = user_params

    async def rollout(self, row, config):
        policy = config.policy_factory(row, config.completion_params)
        row.messages.append((await policy.complete(row.messages)).message)
        line = "blue"
        if self.user_params:
            user = config.policy_factory(row, self.user_params, role="user")
            line = (await user.complete([Message(role="user", content=row.get_answer())])).message.text
        row.messages.append(Message(role="user", content=line))
        row.messages.append((await policy.complete(row.messages)).message)
        return row


def custom_processor(stage):
    return stage.eval_of(by_words, Conversation(), questions())


def simulated_user(stage):
    return stage.eval_of(by_words, Conversation(stage.served("customer")), questions())


def _noting_loops(stage, processor, rows=None):
    """The note is taken on the instance, so that the class stays as it was written."""

    async def acleanup():
        stage.note("acleanup")

    async def score(row):
        stage.note("score")
        return by_words(row)

    processor.acleanup = acleanup
    return stage.eval_of(score, processor, rows)


class EmptySubclass(SingleTurnRolloutProcessor):
    pass


def base_class(stage):
    return _noting_loops(stage, SingleTurnRolloutProcessor(), questions())


def empty_subclass(stage):
    return _noting_loops(stage, EmptySubclass(), questions())


async def _stop_when_all_are_here(stage, stop):
    """So that every row is stopped at the same point, whichever way it is played."""
    stage.note("here")
    if len(stage.events("here")) == EPISODES and stage.is_first("stop"):
        stop(stage)
    await asyncio.sleep(60)


def _refuse(stage):
    raise ConfigurationError("The licence has run out.")


def _press_ctrl_c(stage):
    os.kill(stage.driver_pid, signal.SIGINT)


def _stopped(stage, stop, *, while_scoring):
    class Stopping(Colours):
        async def step(self, reply):
            if not while_scoring:
                await _stop_when_all_are_here(stage, stop)
            return super().step(reply)

    async def score(row):
        await _stop_when_all_are_here(stage, stop)

    return _with_set_up(stage, score, Stopping)


def refused_while_playing(stage):
    return _stopped(stage, _refuse, while_scoring=False)


def refused_while_scoring(stage):
    return _stopped(stage, _refuse, while_scoring=True)


def interrupted_while_playing(stage):
    return _stopped(stage, _press_ctrl_c, while_scoring=False)


def interrupted_while_scoring(stage):
    return _stopped(stage, _press_ctrl_c, while_scoring=True)


def in_a_sandbox(stage):
    async def look(row, world):
        await world.write("answer", row.get_answer())
        return (await world.exec("cat question answer")).stdout

    sandbox = Sandbox(files=lambda row: {"question": f"{row.get_question()}:"})
    # The twelve-word model can be offered no tools.
    rows = [row.model_copy(update={"tools": []}) for row in questions()]
    return stage.eval_of(by_words, AgentRolloutProcessor(sandbox=sandbox, final_state=look), rows)
