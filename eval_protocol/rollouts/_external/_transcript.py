"""`row.messages`, from the calls of an agent that we do not see."""

from eval_protocol._endpoint import Call, Conversations
from eval_protocol.dataset_logger import DatasetLogger
from eval_protocol.models import EvaluationRow, Message


class Transcript:
    """The main conversation as the model saw it. A later turn adds the user's message and what was new in that turn,
    so no tool call is lost when an agent starts each turn afresh.
    """

    def __init__(self, row: EvaluationRow, conversations: Conversations, logger: DatasetLogger) -> None:
        self._row = row
        self._conversations = conversations
        self._logger = logger
        self._dialogue = list(row.messages)
        self._question = row.get_question()
        self._earlier: list[Message] = []
        self._shown: Call | None = None

    def for_agent(self) -> EvaluationRow:
        """The row with only what the user and the agent have said to each other. It does not change as calls arrive."""
        row = self._row
        messages = [message.model_copy(deep=True) for message in self._dialogue]
        return row.model_copy(update={"messages": messages})

    def follow(self, call: Call) -> None:
        """While the agent runs, the row shows the conversation that began first. Every call is logged."""
        row, changed = self._row, len(self._row.messages)
        if call.turn == self._conversations.turn and (self._shown is None or call.extends is self._shown):
            before, self._shown = row.messages, call
            row.messages = self._with(call)
            same = (at for at, (old, new) in enumerate(zip(before, row.messages, strict=False)) if old is not new)
            changed = next(same, len(before)) if len(before) <= len(row.messages) else 0
        self._logger.log_progress(row, changed)

    def end_turn(self, answer: str | None) -> str:
        """Gives what the agent said."""
        row, main = self._row, self._conversations.main(answer)
        if main is not None:
            row.messages = self._with(main)
        if answer is not None and (main is None or main.reply.answer.strip() != answer.strip()):
            # No model wrote it, so it has no weight in an export for training.
            row.messages = [*row.messages, Message(role="assistant", content=answer, weight=0)]
        elif main is None and self._earlier:
            row.messages = self._earlier[:-1]  # The model's last words stay last.
        said = answer if answer is not None else main.reply.answer if main else ""
        self._dialogue.append(Message(role="assistant", content=said))
        return said

    def add_user(self, message: Message) -> None:
        self._dialogue.append(message)
        self._row.messages = self._earlier = [*self._row.messages, message]
        self._conversations.turn += 1
        self._shown = None
        self._logger.log_progress(self._row, 0)

    def finish(self) -> None:
        row, calls = self._row, self._conversations.calls
        steps = {id(call.reply): step for step, call in enumerate(calls, 1)}
        for message in row.messages[:-1]:
            if step := steps.get(id(message)):
                message.control_plane_step = {"step": step}
        if last := next((call for call in reversed(calls) if any(call.reply is m for m in row.messages[-2:])), None):
            row.tools = last.tools or row.tools
            row.execution_metadata.finish_reason = last.finish_reason
        if row.get_question() != self._question:
            row.execution_metadata.extra = (row.execution_metadata.extra or {}) | {"agent_question": self._question}
        row.execution_metadata.tool_call_count = sum(len(call.reply.tool_calls or ()) for call in calls)

    def _with(self, call: Call) -> list[Message]:
        return [*self._earlier, *call.messages[call.own_from :]] if self._earlier else list(call.messages)
