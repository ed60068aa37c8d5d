"""The `policy_factory` of existing eval files, whose policies answer `_make_llm_call` with a chat completion."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, cast

from eval_protocol.actions import Constraint
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import CompletionParams, Message, TurnTokens
from eval_protocol.policies import Policy, Turn, read_turn, wire_message


def own_policy(factory: Callable[..., Any], params: CompletionParams) -> Policy:
    made = factory(**{"model": None, "max_tokens": None, "base_url": None, **params})
    if hasattr(made, "_make_llm_call"):
        return _Adapter(made)
    if not hasattr(made, "complete"):
        raise ConfigurationError(
            f"policy_factory returned {made!r:.80}, which has neither complete nor _make_llm_call."
        )
    return cast(Policy, made)


class _Adapter:
    def __init__(self, policy: Any) -> None:
        self._policy = policy
        self._source = f"chat:{type(policy).__qualname__}"

    async def complete(
        self,
        messages: Sequence[Message],
        tools: Sequence[dict[str, Any]] | None = None,
        *,
        constraint: Constraint | None = None,
    ) -> Turn:
        if constraint is not None:
            raise ConfigurationError("constrain=True cannot be kept by a policy that has only _make_llm_call.")
        reply = await self._policy._make_llm_call(
            messages=[wire_message(message, self._source) for message in messages], tools=tools
        )
        choices = [
            {**choice, "finish_reason": choice.get("finish_reason") or "stop"} for choice in reply.get("choices") or ()
        ]
        turn = read_turn({**reply, "choices": choices}, type(self._policy).__name__, self._source)
        if reply.get("prompt_ids") is None or reply.get("completion_ids") is None:
            return turn
        return dataclasses.replace(
            turn, tokens=TurnTokens(prompt_ids=reply["prompt_ids"], completion_ids=reply["completion_ids"])
        )
