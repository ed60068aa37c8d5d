"""A rollout's conversation, for the terminal."""

import textwrap

from eval_protocol._secrets import scrub
from eval_protocol._text import one_line, printable
from eval_protocol.models import EvaluationRow, Message, is_text, part_name


def transcript_text(row: EvaluationRow) -> str:
    score, result = row.get_score(), row.evaluation_result
    facts = {
        "Score": f"none ({row.get_outcome()})" if score is None else f"{score:.3f}",
        "Cause": scrub(row.get_unscored_cause() or ""),
        "Reason": result and result.reason,
        "Expected": row.ground_truth,
    }
    lines = [f"Row {one_line(str(row.input_metadata.row_id))}, rollout {row.execution_metadata.rollout_id}"]
    lines += [f"\n{heading}\n{body}" for heading, body in map(message_text, row.messages)]
    lines.append("")
    for name, value in facts.items():
        if value not in (None, ""):
            lines.append(f"{name:<9}" + printable(str(value)).replace("\n", "\n" + " " * 9))
    return "\n".join(lines)


def message_text(message: Message) -> tuple[str, str]:
    """A heading, and a body that is indented, so that no text can pass for the start of another message."""
    heading = one_line(" ".join(filter(None, [message.role, message.name])), 80)
    return heading, textwrap.indent(printable("\n".join(_message_parts(message))), "  ")


def _message_parts(message: Message) -> list[str]:
    parts = [f"[reasoning] {message.reasoning_content}"] if message.reasoning_content else []
    if isinstance(message.content, list):
        parts += [part["text"] if is_text(part) else f"[{part_name(part)}]" for part in message.content]
    elif message.content:
        parts.append(message.content)
    step = message.control_plane_step or {}
    earned = info.get("call_rewards") if isinstance(info := step.get("info"), dict) else None
    rewards = dict(enumerate(earned)) if isinstance(earned, list) else {}
    for place, call in enumerate(message.tool_calls or []):
        note = "" if rewards.get(place) is None else f"  [reward] {rewards[place]}"
        parts.append(f"[call] {call.function.name}({call.function.arguments}){note}")
    if (reward := step.get("reward")) is not None:
        parts.append(f"[reward] {reward}")
    return parts or ["[empty]"]
