"""Writing an episode onto its row as it happens."""

import asyncio
import contextlib
from collections.abc import Iterator
from typing import Any

from eval_protocol.dataset_logger import DatasetLogger
from eval_protocol.environments import Opening, Step
from eval_protocol.models import (
    ChatCompletionContentPartTextParam,
    EvaluationRow,
    Message,
    Status,
    TerminationReason,
    TurnTokens,
    add_cost,
    add_usage,
    token_delta,
)
from eval_protocol.policies import Turn

_EPISODE_EXTRAS = (
    "step_rewards",
    "first_observation",
    "last_observation",
    "prompt_ids",
    "completion_ids",
    "loss_mask",
    "final_state",
    "agent_question",
    "agent_output",
    "refused_requests",
)
_SLOW_STEP_SECONDS = 0.2


class EpisodeRecorder:
    def __init__(self, row: EvaluationRow) -> None:
        self._row = row
        self._seen_ids: list[int] = []
        self._logged = 0
        self._after_reply = 0
        self.turns = 0
        self.sampled_tokens = 0
        # A dataset may be an earlier run's export, and that run's results do not describe this episode.
        row.evaluation_result = None
        execution = row.execution_metadata
        execution.usage = execution.cost_metrics = execution.tokens = execution.token_error = None
        execution.tool_call_count = 0
        execution.truncated = False
        for name in _EPISODE_EXTRAS if execution.extra else ():
            self._extra().pop(name, None)

    def open(self, opening: Opening, system_prompt: str | None) -> None:
        row = self._row
        for message in row.messages:
            if message.control_plane_step:
                message.control_plane_step = None
        system = next((message for message in row.messages if message.role == "system"), None)
        if system is None and (system_prompt or opening.instructions):
            system = Message(role="system", content=system_prompt or "")
            row.messages.insert(0, system)
        if system is not None and opening.instructions:
            if isinstance(system.content, list):
                system.content.append(ChatCompletionContentPartTextParam(text=f"\n\n{opening.instructions}"))
            else:
                system.content = "\n\n".join(filter(None, [system.content, opening.instructions]))
        row.messages.extend(opening.messages)
        if row.tools is None and opening.tools:
            row.tools = list(opening.tools)
        if opening.observation is not None:
            self._extra().update(first_observation=opening.observation, last_observation=opening.observation)
        if opening.info is not None:
            self._extra().update(opening.info, step_rewards=[])

    def add_turn(self, turn: Turn) -> None:
        execution = self._row.execution_metadata
        self._row.messages.append(turn.message)
        self._after_reply = len(self._row.messages)
        self.turns += 1
        execution.finish_reason = turn.finish_reason
        execution.truncated |= turn.finish_reason == "length"
        execution.tool_call_count = (execution.tool_call_count or 0) + len(turn.message.tool_calls or ())
        execution.usage = turn.usage if self.turns == 1 else add_usage(execution.usage, turn.usage)
        execution.cost_metrics = turn.cost if self.turns == 1 else add_cost(execution.cost_metrics, turn.cost)
        execution.token_error = execution.token_error or turn.token_error
        if turn.tokens:
            self._add_tokens(turn.tokens)
        self.sampled_tokens += turn.usage.completion_tokens if turn.usage else 0

    def add_step(self, reply: Message, step: Step) -> None:
        self._row.messages.extend(step.messages)
        facts = {"action": step.action, "observation": step.observation, "reward": step.reward, "info": step.info}
        if step.messages or any(fact is not None for fact in facts.values()):
            reply.control_plane_step = {"step": self.turns, **facts, "terminated": step.done and not step.reason}
            self._extra().setdefault("step_rewards", []).append(float(step.reward or 0))
        if step.observation is not None:
            self._extra()["last_observation"] = step.observation

    def log_progress(self, logger: DatasetLogger) -> None:
        logger.log_progress(self._row, self._logged)
        self._logged = len(self._row.messages)

    @contextlib.contextmanager
    def showing_slow_step(self, logger: DatasetLogger) -> Iterator[None]:
        """A reply is logged with its step. If that is slow or hangs, the reply is logged ahead of it too."""
        failures: list[Exception] = []

        def log_reply() -> None:
            try:
                self.log_progress(logger)
            except Exception as error:  # noqa: BLE001  (raised below, where the episode can hear it)
                failures.append(error)
            self._logged = self._after_reply - 1  # The step will be noted on the reply.

        timer = asyncio.get_running_loop().call_later(_SLOW_STEP_SECONDS, log_reply)
        try:
            yield
        finally:
            timer.cancel()
        if failures:
            raise failures[0]

    def abandon_step(self) -> None:
        """Time ran out. If that was during a step, the reply still gets its place among the steps."""
        reply = self._row.messages[-1]
        if reply.role == "assistant" and reply.control_plane_step is None:
            text = "Error: the episode's time ran out before this call returned."
            results = [Message(role="tool", tool_call_id=call.id, content=text) for call in reply.tool_calls or ()]
            self.add_step(reply, Step(messages=results, info={"unfinished": True}))

    def drop_unanswered(self) -> None:
        """A prompt that will get no reply is left out, so the model's last words stay last. Tool calls need results."""
        messages = self._row.messages
        messages[self._after_reply :] = [message for message in messages[self._after_reply :] if message.role == "tool"]

    def finish(self, reason: TerminationReason) -> None:
        row = self._row
        row.rollout_status = Status.rollout_finished(reason)
        row.execution_metadata.truncated = row.is_truncated()
        last_step = next((m.control_plane_step for m in reversed(row.messages) if m.control_plane_step), None)
        if last_step is not None:
            last_step["termination_reason"] = reason.value

    def _extra(self) -> dict[str, Any]:
        execution = self._row.execution_metadata
        if execution.extra is None:
            execution.extra = {}
        return execution.extra

    def _add_tokens(self, tokens: TurnTokens) -> None:
        execution = self._row.execution_metadata
        if execution.tokens is None:
            execution.tokens = []
        execution.tokens.append(token_delta(tokens, self._seen_ids))
        self._seen_ids = tokens.prompt_ids + tokens.completion_ids
