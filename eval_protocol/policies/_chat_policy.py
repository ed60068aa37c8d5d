"""What the policies that speak chat completions share, whoever carries the request."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pydantic import BaseModel

from eval_protocol._dialects import CHAT
from eval_protocol.actions import Constraint
from eval_protocol.exceptions import ConfigurationError, FailedPreconditionError, ResponseQualityError
from eval_protocol.models import Message
from eval_protocol.policies._constraints import json_schema_format, obeys, response_format, unwrap
from eval_protocol.policies._cost import Prices, cost_of, take_prices
from eval_protocol.policies._errors import excerpt, raise_embedded_error
from eval_protocol.policies._policy import Turn


def read_turn(body: dict[str, Any], server: str, source: str = "") -> Turn:
    raise_embedded_error(body, server)
    return CHAT.read_reply(body, server, source)


class ChatPolicy(ABC):
    _wraps_regex = True

    def __init__(
        self, server: str, params: dict[str, Any], listed_prices: Prices, *, source: str, send_reasoning: bool
    ) -> None:
        self._server = server
        self._source = source
        self._given_prices = take_prices(params)
        self._listed_prices = listed_prices
        self.has_price = bool(self._given_prices or listed_prices)
        self._send_reasoning = send_reasoning
        self._has_obeyed = False
        if isinstance(wanted := params.get("response_format"), type) and issubclass(wanted, BaseModel):
            params["response_format"] = json_schema_format(wanted.model_json_schema())
        if params.get("stream"):
            params.setdefault("stream_options", {"include_usage": True})
        self._params = params

    @abstractmethod
    async def _send(self, request: dict[str, Any]) -> dict[str, Any]:
        """The chat completion that answers `request`."""

    async def complete(
        self,
        messages: Sequence[Message],
        tools: Sequence[dict[str, Any]] | None = None,
        *,
        constraint: Constraint | None = None,
    ) -> Turn:
        request = CHAT.write_request(messages, tools, self._params, self._source)
        if self._send_reasoning:
            for sent, message in zip(request["messages"], messages, strict=True):
                if message.reasoning_content or message.tool_calls:
                    sent["reasoning_content"] = message.reasoning_content or ""
        if constraint:
            if clash := next((name for name in ("response_format", "structured_outputs") if name in request), None):
                raise ConfigurationError(f"completion_params has {clash}, and the eval has a constraint. Keep one.")
            request |= self._constraint_fields(constraint)
        turn = self._read(await self._send(request))
        if not turn.message.tool_calls:
            self._check_options(turn)
            if constraint:
                self._check_constraint(turn, constraint)
        return turn

    def _constraint_fields(self, constraint: Constraint) -> dict[str, Any]:
        return {"response_format": response_format(constraint)}

    def _read(self, body: dict[str, Any]) -> Turn:
        turn = read_turn(body, self._server, self._source)
        reported = getattr(turn.usage, "cost", None)
        cost = cost_of(turn.usage, self._given_prices, reported, self._listed_prices)
        return replace(turn, cost=cost) if cost else turn

    def _check_options(self, turn: Turn) -> None:
        text = turn.message.text
        if self._params.get("logprobs") and text and not turn.message.logprobs:
            raise ConfigurationError(f"{self._server} ignored logprobs. Remove it, or use a server that has them.")
        wanted = self._params.get("response_format")
        wants_json = isinstance(wanted, dict) and wanted.get("type") in ("json_object", "json_schema")
        if wants_json and not obeys(
            Constraint(json_schema={}), turn.message.answer, cut_off=turn.finish_reason == "length"
        ):
            problem = f"{self._server} ignored response_format, and replied: {excerpt(text)}"
            raise FailedPreconditionError(problem, permanent=True)

    def _check_constraint(self, turn: Turn, constraint: Constraint) -> None:
        cut_off, sent = turn.finish_reason == "length", turn.message.text
        text = unwrap(sent, cut_off=cut_off) if constraint.regex is not None and self._wraps_regex else sent
        if text is not None and obeys(constraint, text, cut_off=cut_off):
            turn.message.content = text
            self._has_obeyed |= not cut_off
            return
        rule = excerpt(constraint.regex or json.dumps(constraint.json_schema))
        problem = f"{self._server} ignored the constraint {rule} and replied: {excerpt(sent)}"
        # A server that has enforced it before has slipped once, which is no reason to stop a long run.
        if self._has_obeyed:
            raise ResponseQualityError(problem)
        raise ConfigurationError(
            f"{problem}\nUse a server that enforces it, such as vllm/ or hf/, or do not constrain."
        )
