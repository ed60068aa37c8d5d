"""The eval's model, as an outside agent's requests reach it."""

from collections.abc import Callable, Mapping
from typing import Any

from eval_protocol._endpoint import Call
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import CompletionParams, EvaluationRow, is_sent_as
from eval_protocol.policies import Policy, Turn, recorded
from eval_protocol.rollouts._processor import RolloutProcessorConfig
from eval_protocol.rollouts._retry import with_retries

_LENGTH_NAMES = {"max_tokens", "max_completion_tokens", "max_new_tokens"}
_OF_TOOLS = ("tool_choice", "parallel_tool_calls")
_ALREADY_SO = {
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "logprobs": False,
    "response_format": {"type": "text"},
}
# A trainer's loss assumes its own way of sampling.
_SAMPLING = ("temperature", "top_p", "top_k", "seed", "presence_penalty", "frequency_penalty", "logit_bias")


class AgentsModel:
    """The agent's parameters apply where `completion_params` is silent. There, None leaves one out.

    The factory is asked once for each set of them, and so once for an agent that keeps to the same.
    """

    def __init__(self, row: EvaluationRow, params: CompletionParams, config: RolloutProcessorConfig) -> None:
        self._row = row
        self._params = params
        self._config = config
        self._policies: list[tuple[dict[str, Any], Policy]] = []
        self._decided = {*params, *(params.get("extra_body") or ())}
        if self._decided & _LENGTH_NAMES:
            self._decided |= _LENGTH_NAMES
        if row.execution_metadata.training is not None:
            self._decided.update(_SAMPLING)
            self._policy({})  # So that the trainer's first round waits for this episode too.

    async def ask(self, call: Call, asked_for: Mapping[str, Any], failed: Callable[[Exception], None]) -> Turn:
        own = {
            name: value
            for name, value in asked_for.items()
            if name not in self._decided and value != _ALREADY_SO.get(name) and (call.tools or name not in _OF_TOOLS)
        }

        async def attempt() -> Turn:
            try:
                return await policy.complete(messages, call.tools or None)
            except Exception as error:
                failed(error)
                raise

        try:
            policy, messages = self._policy(own), list(call.messages)
            return await with_retries(attempt, self._config.exception_handler_config)
        except ConfigurationError as error:
            if own:
                advice = f"The agent asked for {', '.join(own)}. To leave one out, set it to None in completion_params."
                error.args = (f"{error}\n{advice}",)
            raise

    def _policy(self, own: dict[str, Any]) -> Policy:
        for known, policy in self._policies:
            if known == own:
                return policy
        params = own | self._params
        policy = recorded(self._config.policy_factory(self._row, params), self._row, params)
        self._policies.append((own, policy))
        return policy

    def discard(self, turn: Turn) -> None:
        """The agent never got this reply. It was paid for, and is no part of the episode."""
        for call in reversed(self._row.execution_metadata.calls or ()):
            if call.is_played and not isinstance(call.reply, int) and is_sent_as(turn.message, call.reply):
                call.discarded = True
                return
