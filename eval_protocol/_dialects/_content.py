"""What Responses and Messages share: content as typed parts, and a reply as a list of reasoning, text and calls."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from eval_protocol._dialects._dialect import UntranslatableError
from eval_protocol.models import Message, Native, ToolCall, is_thinking, keep_native, native_of

Part = dict[str, Any]


def refusal(api: str, what: str, advice: str = 'Remove it, or use api="chat".') -> UntranslatableError:
    return UntranslatableError(f"The {api} API has no place for {what}. {advice}")


def check_message(message: Message, api: str) -> None:
    if message.function_call or message.role not in ("system", "developer", "user", "assistant", "tool"):
        raise refusal(api, "function_call" if message.function_call else f"the role {message.role!r}")
    # A tool's name is already on its call.
    if message.name and message.role != "tool":
        raise refusal(api, f"a message's name ({message.name!r})")


def write_content(message: Message, write_part: Callable[[Part], Part]) -> str | list[Part]:
    if not isinstance(message.content, list):
        return message.content or ""
    # Only its author can read thinking or check its signature, and a part does not say who that was.
    parts = (part.model_dump(exclude_none=True, warnings=False) for part in message.content if not is_thinking(part))
    return list(map(write_part, parts)) or ""


def read_content(content: str | Iterable[Part] | None, read_part: Callable[[Part], Part]) -> str | list[Part]:
    """One part of text is a string, since clients switch between the two forms from one request to the next."""
    if content is None or isinstance(content, str):
        return content or ""
    parts = list(map(read_part, content))
    if len(parts) == 1 and parts[0].keys() == {"type", "text"} and parts[0]["type"] == "text":
        return str(parts[0]["text"])
    return parts or ""


def renamed(fields: Mapping[str, Any], *kept: str, **old_by_new: str) -> dict[str, Any]:
    """Those of the named fields that have a value."""
    names = dict(zip(kept, kept, strict=True)) | old_by_new
    return {new: fields[old] for new, old in names.items() if fields.get(old) is not None}


@dataclass
class Gathered:
    """A reply's parts, as they are read."""

    texts: list[str] = field(default_factory=list)
    thoughts: list[str] = field(default_factory=list)
    calls: list[ToolCall] = field(default_factory=list)
    kept: list[Part] = field(default_factory=list)
    plain: bool = True
    """The text and then the calls say it all, so nothing has to be kept."""

    def message(self, source: str) -> Message:
        reasoning = "\n\n".join(self.thoughts) or None
        made = Message(
            role="assistant", content="".join(self.texts), reasoning_content=reasoning, tool_calls=self.calls or None
        )
        if not self.plain:
            keep_native(made, Native(source=source, parts=self.kept))
        return made


def parts_for(message: Message, source: str) -> list[Part]:
    native = native_of(message)
    return native.get("parts", []) if native and native["source"] == source else []


def lay_out(message: Message, kept: list[Part]) -> Iterator[tuple[Part, str | ToolCall | None]]:
    """The reply in its first order: each part that was kept, with the text or the call that it stands for.

    A kept part has `text`, a length, or `call`, an id, or is whole. What has no kept part comes with an empty one.
    """
    text, calls = message.text, list(message.tool_calls or ())
    # After an edit the old cuts mean nothing, so the text goes in one piece.
    edited = sum(part["text"] for part in kept if isinstance(part.get("text"), int)) != len(text)
    for part in kept:
        is_text = isinstance(part.get("text"), int)
        if edited and text and (is_text or "call" in part):
            yield {}, text
            text = ""
        if is_text:
            if not edited:
                yield {name: value for name, value in part.items() if name != "text"}, text[: part["text"]]
                text = text[part["text"] :]
        elif "call" not in part:
            yield part, None
        elif call := next((call for call in calls if call.id == part["call"]), None):
            calls.remove(call)
            yield {name: value for name, value in part.items() if name != "call"}, call
    if text:
        yield {}, text
    for call in calls:
        yield {}, call


def most_tokens(fields: dict[str, Any], name: str) -> None:
    """Leaves the limit on a reply's length in `fields` under `name`, whichever way it was spelled."""
    spellings = dict.fromkeys(("max_tokens", "max_completion_tokens", name))
    found = {spelling: fields.pop(spelling) for spelling in spellings if spelling in fields}
    if len(set(map(repr, found.values()))) > 1:
        raise UntranslatableError(f"{' and '.join(found)} mean the same, but have different values. Keep one.")
    if found:
        fields[name] = next(iter(found.values()))


def put(fields: dict[str, Any], group: str, name: str, value: object) -> None:
    """Sets a field inside another, which the user may have given too."""
    inner = fields.get(group, {})
    if not isinstance(inner, Mapping) or inner.get(name, value) != value:
        raise UntranslatableError(f"{group}={inner!r} clashes with the parameter that sets its {name}. Keep one.")
    fields[group] = {**inner, name: value}
