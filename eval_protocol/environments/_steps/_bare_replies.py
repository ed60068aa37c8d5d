"""Replies that give an action's one field the way a person would: a word for a choice, a fenced block for code."""

import re
from typing import Any

_CODE_FIELD = re.compile(r"(?:\w+_)?(?:code|source|script|program|command|cmd|query|sql)", re.IGNORECASE)
# These carry words for a reader, who may be looking for the fence.
_PROSE_FIELDS = {"message", "text", "content", "response", "reply", "answer", "completion", "solution"}
_FENCE = re.compile(r" {0,3}(`{3,})[ \t]*([\w+#.-]*)")
_NOT_CODE = {"", "text", "txt", "output", "console", "plaintext"}


def only_needed_field(schema: dict[str, Any]) -> tuple[str, dict[str, Any]] | None:
    """The name and the schema of the one field that an action cannot do without."""
    fields = schema.get("properties", {})
    needed = list(fields) if len(fields) == 1 else schema.get("required", [])
    if len(needed) != 1 or needed[0] not in fields:
        return None
    field = fields[needed[0]]
    kinds = [kind for kind in field.get("anyOf") or field.get("allOf") or [field] if kind.get("type") != "null"]
    if len(kinds) != 1:
        return None
    return needed[0], schema.get("$defs", {}).get(str(kinds[0].get("$ref")).rpartition("/")[2], kinds[0])


def bare_action(name: str, field: dict[str, Any], text: str) -> dict[str, Any] | None:
    """None when the reply is not of that kind."""
    if "enum" in field:
        for word, fold in ((text, str), (text.strip("`*\"'. \n"), str), (text.strip("`*\"'. \n"), str.casefold)):
            if len(matches := [value for value in field["enum"] if fold(str(value)) == fold(word)]) == 1:
                return {name: matches[0]}
        return None
    if field.get("type") != "string" or name in _PROSE_FIELDS:
        return None
    blocks, has_prose = _blocks(text)
    if not blocks or ((has_prose or len(blocks) > 1) and not _CODE_FIELD.fullmatch(name)):
        return None
    # The last word counts, but what follows code without a language is most often its output.
    language, code = next((block for block in reversed(blocks) if block[0] not in _NOT_CODE), blocks[0])
    is_whole_action = language in ("", "json") and code.lstrip().startswith("{") and f'"{name}"' in code
    return None if is_whole_action else {name: code}


def _blocks(text: str) -> tuple[list[tuple[str, str]], bool]:
    """Each closed block's language and text, and whether there is anything outside them."""
    blocks: list[tuple[str, str]] = []
    opening, lines, has_prose = None, list[str](), False
    for line in text.split("\n"):
        fence = _FENCE.fullmatch(line.rstrip())
        if opening is None:
            opening, lines, has_prose = fence, [], has_prose or bool(line.strip() and not fence)
        elif fence and not fence[2] and len(fence[1]) >= len(opening[1]):
            blocks.append((opening[2].lower(), "\n".join(lines)))
            opening = None
        else:
            lines.append(line)
    return blocks, has_prose or opening is not None
