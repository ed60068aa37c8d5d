"""From a model's reply to an environment's action."""

import json
import re
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from eval_protocol._dialects import well_formed
from eval_protocol.actions import ActionError, ActionFormat, Call, JsonFormat
from eval_protocol.environments._session import Session
from eval_protocol.environments._steps._bare_replies import bare_action, only_needed_field
from eval_protocol.environments._steps._session_tools import call_action, is_tool_style
from eval_protocol.environments._workers import Worker
from eval_protocol.exceptions import ConfigurationError, EvalProtocolError
from eval_protocol.models import Message

_FENCED = re.compile(r"```\w*\n(.*)```", re.DOTALL)
_SCALARS = ("string", "integer", "number", "boolean")


class ReplyReader:
    """The user's format and parser where there are any, and otherwise what the action's schema suggests."""

    def __init__(
        self, session: Session, action_format: ActionFormat | None, parser: Callable[[Any], Any] | None, worker: Worker
    ) -> None:
        self._parser = parser
        self._worker = worker
        self._schema = session.action_schema
        self._takes_text = session.takes_text and self._schema is None
        self._field, self._is_text = _main_field(self._schema)
        self._needed = None if action_format or parser else only_needed_field(_public(self._schema or {}))
        self.format = action_format
        if action_format is None and parser is None and self._schema is not None and self._field is None:
            self.format = JsonFormat(_public(self._schema))

    @property
    def instructions(self) -> str | None:
        if self.format is not None:
            return self.format.instructions
        if self._parser is not None or self._schema is None or self._field is None:
            return None
        field = self._schema["properties"][self._field]
        hints = [self._schema.get("description"), field.get("description")]
        if not self._is_text:
            rules = {key: value for key, value in field.items() if key not in ("title", "description")}
            hints.append(f"It must follow this JSON Schema: {json.dumps(rules)}")
        elif "enum" in field:
            hints.append(f"It is one of: {', '.join(field['enum'])}")
        return "\n".join(filter(None, [f"Reply with your next action's `{self._field}` and nothing else.", *hints]))

    async def read(self, reply: Message, *, constrained: bool) -> Any:
        """Raises ActionError, with feedback for the model."""
        # A parser of the user's own, or a constraint, may be about the think block too.
        whole = constrained or (self._parser is not None and self.format is None)
        text = well_formed(reply.text if whole else reply.answer)
        if self._needed and (bare := bare_action(*self._needed, text.strip())):
            return bare
        action = text if self.format is None else self.format.parse(text)
        if self._parser is not None:
            action = await self._parsed(self._parser, action)
        elif self.format is None and not self._takes_text:
            action = self._unformatted(text.strip())
        return self._wrapped(action)

    async def _parsed(self, parser: Callable[[Any], Any], reply: Any) -> Any:
        try:
            action = await self._worker.call(parser, reply)
        except (ActionError, EvalProtocolError):
            raise
        except (ValueError, LookupError) as error:
            raise ActionError(f"Your reply could not be read as an action: {error}") from None
        except (AttributeError, TypeError) as error:
            if not _is_failed_match(error):
                raise
            action = None
        if action is None:
            raise ActionError("Your reply could not be read as an action.")
        return action

    def _unformatted(self, text: str) -> Any:
        if self._field is not None and self._is_text and not text.startswith(("{", "```")):
            return {self._field: text}
        fenced = _FENCED.fullmatch(text)
        with suppress(ValueError, RecursionError):
            value = json.loads(fenced[1] if fenced else text)
            if isinstance(value, dict) and (self._field is None or self._field in value):
                return value
            if self._field is not None and not self._is_text:
                return {self._field: value}
        # With no schema to go by, this is the field of OpenEnv's template and of its text games.
        return {self._field or "message": text}

    def _wrapped(self, action: Any) -> Any:
        """A bare value goes into the action's only field, and a call goes to the tool of its name."""
        if self._takes_text or not isinstance(action, str | int | float | Call):
            return action
        if isinstance(action, Call) and is_tool_style(self._schema):
            return call_action(action.name, action.arguments)
        if self._field is not None:
            return {self._field: str(action) if self._is_text else action}
        if self._parser is not None:
            return action
        if self._schema is None:
            return {"message": str(action)}
        raise ConfigurationError(
            f"action_format read {action!r}, but the fields are {', '.join(_public(self._schema)['properties'])}. "
            "Add an action_parser that builds one from it."
        )


def _is_failed_match(error: AttributeError | TypeError) -> bool:
    """`re.search(...).group(1)` or `[1]` on a reply that does not match. Any other None is a bug in the parser."""
    if isinstance(error, AttributeError):
        return error.obj is None and error.name in ("group", "groups", "groupdict")
    *_, (frame, _line) = traceback.walk_tb(error.__traceback__)
    matches = not {"search", "match", "fullmatch"}.isdisjoint(frame.f_code.co_names)
    return matches and str(error) == "'NoneType' object is not subscriptable"


def _public(schema: dict[str, Any]) -> dict[str, Any]:
    """Every OpenEnv action has `metadata`, which is not for the model to fill in."""
    if "properties" not in schema:
        return schema
    return schema | {"properties": {name: field for name, field in schema["properties"].items() if name != "metadata"}}


def _main_field(schema: dict[str, Any] | None) -> tuple[str | None, bool]:
    """The field that is all there is to an action, if there is one, and whether it is text."""
    fields = _public(schema or {}).get("properties", {})
    if len(fields) == 1:
        name, field = next(iter(fields.items()))
        if field.get("type") in _SCALARS:
            return name, field["type"] == "string"
    return None, False
