"""Asking a judge through the call layer, which records, caches and charges the call."""

import asyncio
from collections.abc import Awaitable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from eval_protocol._secrets import redact
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import (
    CompletionParams,
    EvaluateResult,
    EvaluationRow,
    Message,
    MetricResult,
    is_text,
    without_reasoning,
)
from eval_protocol.scorers._judges._verdicts import UnclearError, read_verdict
from eval_protocol.scorers._reading import quoted, unscored

if TYPE_CHECKING:
    from eval_protocol.rollouts import ExceptionHandlerConfig

T = TypeVar("T")


@dataclass(frozen=True)
class Reply:
    text: str
    cut_off: bool
    material: str
    record: dict[str, Any]

    def whole(self) -> str:
        if self.cut_off:
            raise UnclearError("The judge was cut off; raise its max_tokens")
        return self.text

    def verdict(self, labels: Sequence[str]) -> str:
        return read_verdict(self.whole(), labels, self.material)


class Judge:
    """A model whose calls go on one row."""

    def __init__(
        self, row: EvaluationRow, params: CompletionParams | str, retries: "ExceptionHandlerConfig | None"
    ) -> None:
        from eval_protocol.policies import ledger_of, policy_of

        params = {"model": params} if isinstance(params, str) else params
        if not isinstance(params, Mapping):
            raise ConfigurationError(
                f"The judge's completion_params is a {type(params).__name__}. "
                'Give one model, as {"model": "openai/name"}.'
            )
        self._shown = redact(params)
        self._policy = policy_of(ledger_of(row, scoring=True), params, "judge")
        self._retries = retries

    async def ask(self, messages: list[Message]) -> Reply:
        from eval_protocol.rollouts import with_retries

        turn = await with_retries(lambda: self._policy.complete(messages), self._retries)
        record = {
            "completion_params": self._shown,
            "messages": [_without_images(message) for message in messages],
            "reply": turn.message.model_dump(exclude_none=True),
            "finish_reason": turn.finish_reason,
            "usage": turn.usage and turn.usage.model_dump(),
            "cost": turn.cost and turn.cost.model_dump(),
        }
        return Reply(without_reasoning(turn.message.text), turn.finish_reason == "length", messages[-1].text, record)


def _without_images(message: Message) -> dict[str, Any]:
    """The row's calls have them already."""
    parts = message.content
    text = parts if not isinstance(parts, list) else "".join(p["text"] if is_text(p) else "[image]" for p in parts)
    return {"role": message.role, "content": text}


async def together(asked: Iterable[Awaitable[T]]) -> list[T]:
    """One failure waits for the other calls, which are paid for and must reach the row."""
    outcomes = await asyncio.gather(*asked, return_exceptions=True)
    for outcome in outcomes:
        if isinstance(outcome, BaseException):
            raise outcome
    return [outcome for outcome in outcomes if not isinstance(outcome, BaseException)]


def checked_rubric(rubric: Any, name: str) -> str:
    if not isinstance(rubric, str) or not rubric.strip():
        raise ConfigurationError(
            f"{name} needs a rubric: a text that says what a good answer is, not {quoted(rubric)}."
        )
    return rubric.strip()


def verdict_lines(labels: Iterable[str]) -> str:
    return " or ".join(f'"VERDICT: {label}"' for label in labels)


def undecided(cause: UnclearError, text: str) -> EvaluateResult:
    """Summaries group unscored rows by `error`, so the judge's own words go in the reason."""
    result = unscored(f"{cause}: {text}" if text else str(cause))
    result.error = str(cause)
    return result


def as_metric(result: EvaluateResult, data: dict[str, Any] | None = None) -> MetricResult:
    return MetricResult(
        score=result.score, reason=result.reason or "", is_score_valid=result.is_score_valid, data=data or {}
    )
