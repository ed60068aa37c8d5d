"""A row's model calls: whole for reading, and without repetition for keeping.

In memory a call holds only the messages that no earlier call has. In JSON it also points at what the row holds
anyway: its messages, tools, parameters and tokens. Pointers are made while writing and followed while reading, so
editing a row never changes its calls.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, cast

from pydantic import Field

from eval_protocol.models._base import Model
from eval_protocol.models._copying import own_copy
from eval_protocol.models._messages import Message
from eval_protocol.models._tokens import TokenDelta, TurnTokens, whole_tokens
from eval_protocol.models._usage import CostMetrics, Usage

if TYPE_CHECKING:
    from eval_protocol.models._row import EvaluationRow

POLICY = "policy"
_ROWS_OWN = "row"


class _CallFacts(Model):
    role: str = POLICY
    """"policy" for the model under test, "user", "judge", "other", or a name of your own."""
    model: str | None = None
    parent: int | None = None
    """The index of the call whose conversation this one continues."""
    finish_reason: str | None = None
    usage: Usage | None = None
    cost: CostMetrics | None = None
    token_error: str | None = None
    started_at: float | None = None
    """Seconds since the epoch."""
    duration_seconds: float | None = None
    cached: bool = False
    """The reply was replayed. Usage and cost are those of the call that paid for it."""
    scoring: bool = False
    """It was made while the row was scored, not while it was played."""
    discarded: bool = False
    """It belongs to an attempt that failed and was made again. It is counted, and never trained on."""


class ModelCall(_CallFacts):
    """One request to a model, and its reply."""

    completion_params: dict[str, Any] = Field(default_factory=dict)
    messages: list[Message]
    tools: list[dict[str, Any]] | None = None
    reply: Message
    tokens: TurnTokens | None = None


class CallDelta(_CallFacts):
    """A call as it is kept. Its request is the first `reused` messages of call `shares`, then `new_messages`.

    Only JSON has the pointers. For a message or for tokens, a number is an index into the row's. For parameters and
    tools it names an earlier call, and "row" stands for the row's own.
    """

    completion_params: dict[str, Any] | int | Literal["row"] = Field(default_factory=dict)
    tools: list[dict[str, Any]] | int | Literal["row"] | None = None
    shares: int | None = None
    reused: int = 0
    new_messages: list[Message | int] = Field(default_factory=list)
    reply: Message | int
    tokens: TokenDelta | int | None = None
    """Its `reused` ids are those of call `shares` too."""

    @property
    def is_played(self) -> bool:
        """It is one of the turns of the episode that the row shows."""
        return self.role == POLICY and not (self.discarded or self.scoring)


def as_sent(message: Message) -> Message:
    """A copy that later edits cannot reach, without our note of the step that followed."""
    kept = message.__copy__()
    fields = vars(kept)
    fields["control_plane_step"] = None
    for name, value in fields.items():
        # Logprobs can outweigh the rest many times over.
        if value is not None and type(value) is not str and name != "logprobs":
            fields[name] = own_copy(value)
    if kept.__pydantic_extra__:
        kept.__pydantic_extra__.update(own_copy(kept.__pydantic_extra__))
    return kept


def is_sent_as(message: Message, sent: Message) -> bool:
    """Whether `as_sent(message)` would equal `sent`."""
    fields = vars(message)
    if fields["control_plane_step"] is not None:
        fields = fields | {"control_plane_step": None}
    return is_equal(fields, vars(sent)) and is_equal(message.__pydantic_extra__, sent.__pydantic_extra__)


def is_equal(a: Any, b: Any) -> bool:
    try:
        return a is b or bool(a == b)
    except (ValueError, RuntimeError):  # Arrays compare element by element.
        return False


def whole_calls(deltas: Sequence[CallDelta]) -> list[ModelCall]:
    calls: list[ModelCall] = []
    for delta in deltas:
        base = None if delta.shares is None else calls[delta.shares]
        shared = [*base.messages, base.reply][: delta.reused] if base else []
        calls.append(
            ModelCall.model_construct(
                **{name: getattr(delta, name) for name in _CallFacts.model_fields},
                completion_params=own_copy(delta.completion_params),
                tools=own_copy(delta.tools),
                messages=shared + [as_sent(cast(Message, message)) for message in delta.new_messages],
                reply=as_sent(cast(Message, delta.reply)),
                tokens=whole_tokens(delta.tokens, base.tokens if base else None)
                if isinstance(delta.tokens, TokenDelta)
                else None,
            )
        )
    return calls


def with_pointers(deltas: Sequence[CallDelta], row: "EvaluationRow") -> list[dict[str, Any]]:
    """The calls as they are written, where fields at their default are left out."""
    # Reading may have to drop something that is no message, which would move the ones after it.
    messages = row.messages if all(isinstance(m, Message) and type(m.role) is str for m in row.messages) else []
    turns = enumerate(row.execution_metadata.tokens or ())
    shared = {"completion_params": row.input_metadata.completion_params, "tools": row.tools}
    first_holders: dict[int, int] = {}
    written = []
    for index, delta in enumerate(deltas):
        fields = {name: value for name, value in vars(delta).items() if value is not None and value is not False}
        for name, rows_own in shared.items():
            if value := fields.get(name):
                holder = first_holders.setdefault(id(value), index)
                fields[name] = holder if holder < index else _ROWS_OWN if is_equal(value, rows_own) else value
        *fields["new_messages"], fields["reply"] = [
            at if at < len(messages) and is_sent_as(messages[at], cast(Message, message)) else message
            for at, message in enumerate([*delta.new_messages, delta.reply], delta.reused)
        ]
        if isinstance(delta.tokens, TokenDelta) and delta.is_played and (turn := next(turns, None)):
            fields["tokens"] = turn[0] if vars(turn[1]) | {"follows": None} == vars(delta.tokens) else delta.tokens
        written.append(fields)
    return written


def follow_pointers(deltas: Sequence[CallDelta], row: "EvaluationRow") -> None:
    """In place. Raises IndexError when the row has lost what a call points at."""
    shared = {"completion_params": row.input_metadata.completion_params, "tools": row.tools}
    for index, delta in enumerate(deltas):
        fields = vars(delta)
        if delta.shares is not None and not 0 <= delta.shares < index:
            raise IndexError(delta.shares)
        for name, rows_own in shared.items():
            if isinstance(value := fields[name], str | int):
                fields[name] = own_copy(rows_own) if isinstance(value, str) else getattr(deltas[value], name)
        *fields["new_messages"], fields["reply"] = (
            as_sent(row.messages[message]) if isinstance(message, int) else message
            for message in [*delta.new_messages, delta.reply]
        )
        if isinstance(delta.tokens, int):
            fields["tokens"] = (row.execution_metadata.tokens or [])[delta.tokens].model_copy(update={"follows": None})
