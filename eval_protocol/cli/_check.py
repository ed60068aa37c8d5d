"""`ep check`."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from typing import Any

import click

from eval_protocol._secrets import scrub
from eval_protocol.actions import Constraint
from eval_protocol.exceptions import EvalProtocolError, ResponseQualityError
from eval_protocol.models import Message
from eval_protocol.policies import Backend, Policy, Turn

_SCHEMA = {
    "type": "object",
    "properties": {"item": {"type": "string"}},
    "required": ["item"],
    "additionalProperties": False,
}
_TOOL = {"name": "warehouse.stock", "description": "How many of an item are in stock.", "parameters": _SCHEMA}
_IN_STOCK = "4217"


def _user(text: str) -> list[Message]:
    return [Message(role="user", content=text)]


async def _reply(policy: Policy) -> list[Turn]:
    turn = await policy.complete(_user("Say hello in one word."))
    if not turn.message.text.strip():
        raise ResponseQualityError(f"The reply has no text (finish_reason {turn.finish_reason!r}).")
    return [turn]


async def _tool_loop(policy: Policy) -> list[Turn]:
    messages, tools = (
        _user("Use the tool to find how many bolts are in stock."),
        [{"type": "function", "function": _TOOL}],
    )
    first = await policy.complete(messages, tools)
    if not (calls := first.message.tool_calls):
        raise ResponseQualityError(f"The model called no tool, and said {first.message.text[:200]!r}.")
    results = [Message(role="tool", tool_call_id=call.id, content=_IN_STOCK) for call in calls]
    second = await policy.complete([*messages, first.message, *results], tools)
    if _IN_STOCK not in "".join(filter(str.isdigit, second.message.text)):
        raise ResponseQualityError(f"The tool said {_IN_STOCK}, and the model said {second.message.text[:200]!r}.")
    return [first, second]


async def _structured(policy: Policy) -> list[Turn]:
    return [await policy.complete(_user("Name one item in a toolbox."), constraint=Constraint(json_schema=_SCHEMA))]


_CHECKS: dict[str, tuple[Callable[[Policy], Awaitable[list[Turn]]], dict[str, Any]]] = {
    "reply": (_reply, {}),
    "tool loop": (_tool_loop, {}),
    "streamed tool loop": (_tool_loop, {"stream": True}),
    "structured output": (_structured, {}),
}


def _summary(turns: list[Turn]) -> str:
    tokens = [turn.usage.total_tokens for turn in turns if turn.usage]
    costs = [turn.cost.total_cost_dollar for turn in turns if turn.cost and turn.cost.total_cost_dollar is not None]
    return ", ".join(
        [
            f"{sum(tokens):,} tokens" if len(tokens) == len(turns) else "no usage reported",
            f"${sum(costs):.6f}" if len(costs) == len(turns) else "price unknown",
        ]
    )


async def _run(params: dict[str, Any]) -> int:
    failures = 0
    for name, (check, more) in _CHECKS.items():
        if more and params["model"].startswith("hf/"):
            continue  # Nothing is streamed inside one process.
        policy = Backend(params | more).policy
        try:
            summary = _summary(await check(policy))
        except EvalProtocolError as error:
            failures += 1
            click.echo(scrub(f"FAILED  {name}: {error}"))
            if check is _reply and not isinstance(error, ResponseQualityError):
                break  # The others would fail in the same way.
        else:
            api = f"api={policy.api}, " if hasattr(policy, "api") else ""
            click.echo(f"ok      {name}: {api}{summary}")
    return failures


def _parse(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict[str, Any]:
    params = {}
    for name, equals, value in (pair.partition("=") for pair in given):
        if not (name and equals):
            raise click.BadParameter(f"{scrub(name)!r} is not NAME=VALUE, such as api=chat.")
        try:
            params[name] = json.loads(value)
        except ValueError:
            params[name] = value
    return params


@click.command("check", short_help="Try a model with a few small requests.")
@click.argument("model")
@click.argument("params", nargs=-1, metavar="[NAME=VALUE]...", callback=_parse)
def command(model: str, params: dict[str, Any]) -> None:
    """Send MODEL six small requests: a reply, a tool loop, the same streamed, and structured output.

    Each NAME=VALUE is one of completion_params, such as api=chat or base_url=http://localhost:8000/v1. The requests
    are billed as any others, and nothing is stored.
    """
    if asyncio.run(_run(params | {"model": model})):
        raise SystemExit(1)
