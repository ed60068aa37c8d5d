"""Action formats: one definition gives the prompt text, the constraint and the parser."""

from typing import TYPE_CHECKING

from eval_protocol._lazy import export_lazily
from eval_protocol.actions._constraint import Constraint, schema_problem as schema_problem
from eval_protocol.actions._format import ActionError, ActionFormat

if TYPE_CHECKING:
    from eval_protocol.actions._call import CallFormat
    from eval_protocol.actions._call_syntax import Call
    from eval_protocol.actions._json import JsonFormat
    from eval_protocol.actions._text import ChoiceFormat, RegexFormat

__all__ = [
    "ActionError",
    "ActionFormat",
    "Call",
    "CallFormat",
    "ChoiceFormat",
    "Constraint",
    "JsonFormat",
    "RegexFormat",
]

export_lazily(__name__)
