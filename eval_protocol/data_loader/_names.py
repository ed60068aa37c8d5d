"""The column names that are understood without an adapter."""

import re
from collections.abc import Mapping
from functools import lru_cache
from itertools import takewhile
from types import MappingProxyType

from eval_protocol.data_loader._faults import Fault, excerpt

# For each role, groups of names in order of precedence. Two columns from one group are ambiguous.
_ROLES = {
    "prompt": [["messages"], ["question", "prompt", "input", "problem", "query", "instruction"]],
    "ground truth": [
        ["groundtruth"],
        [
            "answer",
            "target",
            "expected",
            "expectedanswer",
            "expectedoutput",
            "correctanswer",
            "finalanswer",
            "answerkey",
        ],
        ["reference", "referenceanswer", "gold", "ideal", "answers"],
        ["solution", "label", "output"],
    ],
    "id": [["rowid"], ["id"], ["uniqueid"], ["uid"], ["questionid"]],
    "system prompt": [["system", "systemprompt"]],
    "choices": [["choices", "options"]],
    "tools": [["tools"]],
    "reset": [["reset"]],
    "seed": [["seed"]],
}
_KNOWN = {name for groups in _ROLES.values() for group in groups for name in group} | {"rolloutid"}
_CHOICE_COLUMN = re.compile(r"(?i:option|choice)[\s_-]?([A-Ja-j])|([A-J])")
ID_NAMES = [name for group in _ROLES["id"] for name in group]
PROMPT_NAMES = ", ".join(name for group in _ROLES["prompt"] for name in group)


@lru_cache(maxsize=1024, typed=True)
def normalised(name: object) -> str:
    """One spelling for Ground Truth, groundTruth and ground_truth."""
    return re.sub(r"[\s_-]+", "", str(name)).casefold()


def is_known(name: str) -> bool:
    return len(name) < 100 and normalised(name) in _KNOWN


@lru_cache(maxsize=256)
def assign_roles(columns: tuple[str, ...]) -> Mapping[str, str]:
    """Which column plays each role. Columns named A, B, C... play "choice A" and so on."""
    names = {column: normalised(column) for column in columns}
    roles = {}
    if {"instruction", "input"} <= set(names.values()):
        # Alpaca's layout: the input is what the instruction is about.
        roles["subject"] = next(column for column, name in names.items() if name == "input")
        del names[roles["subject"]]
    is_chat = "messages" in names.values()
    for role, groups in _ROLES.items():
        if is_chat and role == "choices":  # A conversation is complete, and its "options" may be anything.
            continue
        matches = ([column for column, name in names.items() if name in group] for group in groups)
        found = next(filter(None, matches), [])
        if len(found) > 1:
            raise Fault(
                f"the {role} could be any of the columns {', '.join(map(excerpt, found))}. "
                "Rename all but one, or pass a dataset_adapter"
            )
        if found:
            roles[role] = found[0]
    # Columns a, b, c, or only A and B, are more often operands than options.
    lettered = {column[-1].upper(): column for column in columns if _CHOICE_COLUMN.fullmatch(str(column))}
    letters = list(takewhile(lettered.get, "ABCDEFGHIJ"))
    if not is_chat and "choices" not in roles and len(letters) >= (3 if "A" in columns else 2):
        roles.update({f"choice {letter}": lettered[letter] for letter in letters})
    return MappingProxyType(roles)
