"""One episode of an outside agent: its turns, its limits, and whose fault a failure is."""

import asyncio
from typing import Any

from eval_protocol._clock import time_limit
from eval_protocol._endpoint import Conversations, Session
from eval_protocol.exceptions import ContextLengthError, DeadlineExceededError, InvalidArgumentError
from eval_protocol.models import CompletionParams, EvaluationRow, Message, TerminationReason, remark
from eval_protocol.rollouts._external._agents import Agent, Stage
from eval_protocol.rollouts._external._model import AgentsModel
from eval_protocol.rollouts._external._transcript import Transcript
from eval_protocol.rollouts._processor import RolloutProcessorConfig
from eval_protocol.rollouts._user import UserSide


class Episode:
    def __init__(
        self, row: EvaluationRow, params: CompletionParams, config: RolloutProcessorConfig, tokens: int | None
    ) -> None:
        self._row = row
        self._model_name = params.get("model")
        self._model = AgentsModel(row, params, config)
        conversations = Conversations()
        self._transcript = Transcript(row, conversations, config.logger)
        self.session = Session(
            conversations, self._model.ask, self._transcript.follow, steps=config.steps, tokens=tokens
        )

    async def play(
        self, agent: Agent, stage: Stage, user: UserSide | None, *, seconds: float | None, idle_seconds: float | None
    ) -> TerminationReason:
        session = self.session
        try:
            async with time_limit(seconds) as limit:
                reason = await self._converse(agent, stage, user, idle_seconds)
        except TimeoutError:
            if not limit.expired():
                raise
            if not session.conversations.calls:
                problem = f"The agent got no reply from the model within max_episode_seconds={seconds:g}."
                raise DeadlineExceededError(stage.output.after(problem), permanent=True) from None
            self._transcript.end_turn(None)
            reason = TerminationReason.TIME_LIMIT
        finally:
            for turn in await session.close():
                self._model.discard(turn)
            self._report(stage)
        if self._model_name and not session.conversations.calls:
            raise InvalidArgumentError(stage.output.after(self._never_called()), permanent=True)
        self._transcript.finish()
        return reason

    async def _converse(
        self, agent: Agent, stage: Stage, user: UserSide | None, idle_seconds: float | None
    ) -> TerminationReason:
        while True:
            outcome = await self._turn(agent, stage, idle_seconds)
            if isinstance(outcome, TerminationReason):
                self._transcript.end_turn(None)
                return outcome
            said = self._transcript.end_turn(outcome)
            if not isinstance(reply := await user.reply(said) if user else TerminationReason.STOP, Message):
                return reply
            self._transcript.add_user(reply)

    async def _turn(self, agent: Agent, stage: Stage, idle_seconds: float | None) -> TerminationReason | str | None:
        """The agent's answer, or the limit that stopped it."""
        session = self.session
        session.begin()
        running = asyncio.create_task(agent.run(self._transcript.for_agent(), stage))
        try:
            has_hung = await self._wait(running, idle_seconds)
            # What the endpoint saw comes first: the agent may have swallowed it, or died of it.
            cause = session.ended.result() if session.ended.done() else session.trouble()
        finally:
            if running.cancel():
                session.shut()
                await asyncio.wait([running])
            if not running.cancelled():
                running.exception()
        if isinstance(cause, ContextLengthError) and session.conversations.calls:
            return TerminationReason.CONTEXT_LIMIT
        if isinstance(cause, Exception):
            raise cause
        if has_hung:
            problem = f"The agent neither called the model nor ended for {idle_seconds:g} s (idle_timeout_s)."
            raise DeadlineExceededError(stage.output.after(problem), permanent=True)
        return cause or running.result()

    async def _wait(self, running: "asyncio.Task[str | None]", idle_seconds: float | None) -> bool:
        """Whether the agent has hung."""
        session, loop = self.session, asyncio.get_running_loop()
        either: list[asyncio.Future[Any]] = [running, session.ended]
        while not (running.done() or session.ended.done()):
            left = idle_seconds
            if idle_seconds and not session.is_busy and (left := session.last_heard + idle_seconds - loop.time()) <= 0:
                return True
            await asyncio.wait(either, timeout=left, return_when=asyncio.FIRST_COMPLETED)
        return False

    def _report(self, stage: Stage) -> None:
        row, session = self._row, self.session
        for name, count in session.left_out.items():
            remark(row, f"The agent asked for {name} in {{count}} request{{s}}, which the model was not given.", count)
        notes = {"agent_output": stage.output.tail, "refused_requests": dict(session.refusals)}
        if session.refusals:
            sentence = "The endpoint refused {count} request{s}: see refused_requests in a row's extra."
            remark(row, sentence, session.refusals.total())
        if notes := {name: note for name, note in notes.items() if note}:
            row.execution_metadata.extra = (row.execution_metadata.extra or {}) | notes

    def _never_called(self) -> str:
        refused = next((f" A request was refused: {why}" for why in self.session.refusals), "")
        return (
            f"The agent never called its endpoint, so its answer is not {self._model_name}'s. Give its client the "
            f"endpoint's base_url and api_key.{refused}"
        )
