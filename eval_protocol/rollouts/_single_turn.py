"""One question, one answer."""

from dataclasses import replace

from eval_protocol.actions import Constraint
from eval_protocol.environments import Environment, Opening, Step
from eval_protocol.models import EvaluationRow, Message
from eval_protocol.rollouts._description import ProcessorDescription, prompt_of, with_settings
from eval_protocol.rollouts._episode import EpisodeProcessor
from eval_protocol.rollouts._processor import RolloutProcessorConfig


class SingleTurnRolloutProcessor(EpisodeProcessor):
    """Sends the row's messages and tools once, and appends the reply."""

    drop_trailing_assistant_messages = True
    constraint: Constraint | None = None

    def __init__(self, *, drop_trailing_assistant_messages: bool = True, constraint: Constraint | None = None) -> None:
        self.drop_trailing_assistant_messages = drop_trailing_assistant_messages
        self.constraint = constraint

    def describe_rollouts(self) -> ProcessorDescription:
        description = with_settings(
            super().describe_rollouts(),
            drop_trailing_assistant_messages=self.drop_trailing_assistant_messages,
            constraint=self.constraint,
        )
        return replace(
            description,
            task=prompt_of,
            runs_user_coroutines=not self._plays_as(SingleTurnRolloutProcessor),
            single_turn=True,
            drops_answers=self.drop_trailing_assistant_messages,
        )

    def create_environment(self, row: EvaluationRow, config: RolloutProcessorConfig) -> Environment:
        return _SingleTurn(self.drop_trailing_assistant_messages, self.constraint)


class _SingleTurn(Environment):
    def __init__(self, drop_answers: bool, constraint: Constraint | None) -> None:
        self._drop_answers = drop_answers
        self._constraint = constraint

    async def reset(self, row: EvaluationRow) -> Opening:
        while self._drop_answers and row.messages and row.messages[-1].role == "assistant":
            row.messages.pop()
        if not row.messages:
            raise ValueError("The row has no messages to send. Give it a user message, or map one in dataset_adapter.")
        return Opening(constraint=self._constraint)

    async def step(self, message: Message) -> Step:
        return Step(done=True)
