"""The one reader of what a reply gives as its answer. A scorer says only what its kind of value looks like."""

from eval_protocol.scorers._answer_reader._page import Declaration, Page, as_seen, is_within, json_field
from eval_protocol.scorers._answer_reader._reader import Joint, Mention, Reader, Run, declared_text

__all__ = [
    "Declaration",
    "Joint",
    "Mention",
    "Page",
    "Reader",
    "Run",
    "as_seen",
    "declared_text",
    "is_within",
    "json_field",
]
