"""What the policies that call a server share, whoever carries the request."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pydantic import BaseModel

from eval_protocol._dialects import CHAT, Quirk
from eval_protocol.actions import Constraint
from eval_protocol.exceptions import (
    ConfigurationError,
    FailedPreconditionError,
    InvalidArgumentError,
    ResponseQualityError,
)
from eval_protocol.models import Message
from eval_protocol.policies._constraints import json_schema_format, obeys, response_format, unwrap
from eval_protocol.policies._cost import Prices, cost_of, take_prices
from eval_protocol.policies._errors import excerpt, raise_embedded_error
from eval_protocol.policies._mending import WireNames, rejected_call
from eval_protocol.policies._policy import Turn


def read_turn(body: dict[str, Any], server: str, source: str = "") -> Turn:
    raise_embedded_error(body, server)
    return CHAT.read_reply(body, server, source)


class ChatPolicy(ABC):
    _wraps_regex = True

    def __init__(self, server: str, params: dict[str, Any], listed_prices: Prices, quirks: Quirk) -> None:
        self._server = server
        self._quirks = quirks
        self._given_prices = take_prices(params)
        self._listed_prices = listed_prices
        self.has_price = bool(self._given_prices or listed_prices)
        self._has_obeyed = False
        if isinstance(wanted := params.get("response_format"), type) and issubclass(wanted, BaseModel):
            params["response_format"] = json_schema_format(wanted.model_json_schema())
        self._params = params

    @abstractmethod
    async def _ask(
        self, messages: Sequence[Message], tools: Sequence[dict[str, Any]] | None, more: dict[str, Any]
    ) -> Turn:
        """The server's turn, without its cost. `more` has this request's own parameters."""

    async def complete(
        self,
        messages: Sequence[Message],
        tools: Sequence[dict[str, Any]] | None = None,
        *,
        constraint: Constraint | None = None,
    ) -> Turn:
        more: dict[str, Any] = {}
        if constraint:
            if clash := next(
                (name for name in ("response_format", "structured_outputs") if name in self._params), None
            ):
                raise ConfigurationError(f"completion_params has {clash}, and the eval has a constraint. Keep one.")
            more = self._constraint_fields(constraint)
        names = WireNames(tools, self._quirks)
        try:
            turn = await self._ask(names.in_messages(messages), names.tools, more | names.in_choice(self._params))
        except InvalidArgumentError as error:
            if (rejected := rejected_call(error)) is None:
                raise
            turn = rejected
        else:
            if not turn.message.tool_calls:
                self._check_options(turn)
                if constraint:
                    self._check_constraint(turn, constraint)
        names.restore(turn.message)
        reported = turn.usage and (turn.usage.model_extra or {}).get("cost")
        cost = cost_of(turn.usage, self._given_prices, reported, self._listed_prices)
        return replace(turn, cost=cost) if cost else turn

    def _constraint_fields(self, constraint: Constraint) -> dict[str, Any]:
        return {"response_format": response_format(constraint)}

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
