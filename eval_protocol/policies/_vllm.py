"""A vLLM server, which also tells the exact ids that it read and sampled."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from eval_protocol._dialects import CHAT, Dialect, reading_reply
from eval_protocol.actions import Constraint
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import TurnTokens, Usage
from eval_protocol.policies._openai import OpenAIPolicy
from eval_protocol.policies._params import is_number
from eval_protocol.policies._policy import Turn


class VLLMPolicy(OpenAIPolicy):
    def __init__(self, prefix: str, name: str, params: dict[str, Any]) -> None:
        super().__init__(prefix, name, params)
        self._wraps_regex = self.api != CHAT.name
        if old := [option for option in self._params if option.startswith("guided_")]:
            raise ConfigurationError(f"vLLM accepts {', '.join(old)} and ignores it. Use structured_outputs.")

    def _constraint_fields(self, constraint: Constraint) -> dict[str, Any]:
        if self._wraps_regex:
            return super()._constraint_fields(constraint)
        return {"structured_outputs": structured_outputs(constraint)}

    async def _send(self, dialect: Dialect, request: dict[str, Any]) -> dict[str, Any]:
        ids = {"return_token_ids": True, "logprobs": True} if dialect is CHAT else {}
        return await super()._send(dialect, ids | request)

    def _read(self, dialect: Dialect, body: dict[str, Any]) -> Turn:
        turn = super()._read(dialect, body)
        if dialect is not CHAT:
            return replace(turn, token_error=f'vLLM returns token ids with api="chat", and not {dialect.name!r}.')
        logprobs = turn.message.logprobs
        if not self._params.get("logprobs"):
            # The numbers are kept with the ids. The server's own form is many times as large.
            turn.message.logprobs = None
        if self._params.get("return_token_ids") is False:
            return turn
        with reading_reply(self._server):
            numbers = [entry["logprob"] for entry in logprobs.get("content") or ()] if logprobs else None
        sent = {
            "prompt_ids": body.get("prompt_token_ids"),
            "completion_ids": body["choices"][0].get("token_ids"),
            "logprobs": numbers,
        }
        if problem := token_problem(sent, turn.usage, needs_logprobs=self._params.get("logprobs") is not False):
            return replace(turn, token_error=problem)
        return replace(turn, tokens=TurnTokens.model_validate(sent))


def structured_outputs(constraint: Constraint) -> dict[str, Any]:
    return {"json": constraint.json_schema} if constraint.regex is None else {"regex": constraint.regex}


def token_problem(sent: Mapping[str, Any], usage: Usage | None, *, needs_logprobs: bool = True) -> str | None:
    """Why the fields of a `TurnTokens`, as a server sent them, cannot be trained on. None when they can."""
    for part in ("prompt", "completion"):
        ids = sent[f"{part}_ids"]
        if not ids or not isinstance(ids, list) or set(map(type, ids)) != {int}:
            return f"The server returned no {part} token ids. It must be vLLM, with support for return_token_ids."
        if usage and (counted := getattr(usage, f"{part}_tokens")) != len(ids):
            return f"The server's usage counts {counted} {part} tokens, but it returned {len(ids)} ids."
    logprobs, sampled = sent["logprobs"], len(sent["completion_ids"])
    if logprobs is None:
        return "The server returned no logprobs." if needs_logprobs else None
    if len(logprobs) != sampled:
        return f"The server returned {len(logprobs)} logprobs for {sampled} sampled ids."
    return None if all(map(is_number, logprobs)) else "The server returned a logprob that is not a finite number."
