"""A model that grades an answer against a rubric."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import CompletionParams, EvaluateResult, EvaluationRow
from eval_protocol.scorers._judges._asking import Judge, as_metric, checked_rubric, together, undecided, verdict_lines
from eval_protocol.scorers._judges._material import Section, answer_index, background, request, spoken, transcript
from eval_protocol.scorers._judges._verdicts import UnclearError
from eval_protocol.scorers._reading import scored, unscored, wrong

if TYPE_CHECKING:
    from eval_protocol.rollouts import ExceptionHandlerConfig

_PASS_OR_FAIL = {"PASS": 1.0, "FAIL": 0.0}


async def judge(
    row: EvaluationRow,
    rubric: str | Mapping[str, str],
    completion_params: CompletionParams | str,
    *,
    verdicts: Mapping[str, float] | None = None,
    weights: Mapping[str, float] | None = None,
    context: Any = None,
    blind: bool = False,
    episode: bool = False,
    exception_handler_config: "ExceptionHandlerConfig | None" = None,
) -> EvaluateResult:
    """The score of the verdict that the model of `completion_params` gives: by default, PASS is 1 and FAIL is 0.

    It sees the conversation, the answer without its reasoning, `context`, and the ground truth unless it is `blind`.
    With `episode` it grades all that happened, with the tools and images. A rubric of named criteria takes a call and
    gives a metric for each, and the score is their mean by `weights`. Without a clear verdict the row is unscored.
    """
    named = isinstance(rubric, Mapping) and bool(rubric)
    given: Mapping[str, Any] = rubric if isinstance(rubric, Mapping) and named else {"judge": rubric}
    criteria = {str(name): checked_rubric(text, "judge()") for name, text in given.items()}
    scale = _checked_scale(_PASS_OR_FAIL if verdicts is None else verdicts)
    shares = _checked_weights(weights, list(criteria))
    model = Judge(row, completion_params, exception_handler_config)
    at = answer_index(row.messages, episode=episode)
    if at is None:
        empty = wrong("The answer is empty")
        # Left out, such rows would raise each criterion's mean.
        empty.metrics = {name: as_metric(empty) for name in criteria if named}
        return empty
    sections = background(row, context, blind=blind, episode=episode)
    if episode:
        sections.append(transcript("episode", row.messages, episode=True))
    else:
        conversation = transcript("conversation", row.messages[:at], episode=False)
        sections = [conversation, *sections, Section("answer", spoken(row.messages[at]))]

    async def grade(name: str) -> EvaluateResult:
        task = f"You grade an assistant's {'whole episode' if episode else 'answer'} against a rubric."
        ending = f"Explain briefly. Then end with one line that is exactly {verdict_lines(scale)}."
        reply = await model.ask(request(f"{task}\n\nRubric:\n{criteria[name]}", ending, sections, list(scale)))
        try:
            result = scored(scale[reply.verdict(list(scale))], reply.text)
        except UnclearError as unclear:
            result = undecided(unclear, reply.text)
        result.metrics[name] = as_metric(result, reply.record)
        return result

    results = dict(zip(criteria, await together(map(grade, criteria)), strict=True))
    return _combined(results, shares) if named else results["judge"]


def _combined(results: dict[str, EvaluateResult], weights: dict[str, float]) -> EvaluateResult:
    name, unclear = next(((name, one) for name, one in results.items() if not one.is_score_valid), (None, None))
    if unclear is not None:
        combined = unscored(f"{name}: {unclear.reason}")
        combined.error = unclear.error
    else:
        mean = math.fsum(weights[name] * one.score for name, one in results.items()) / math.fsum(weights.values())
        reason = "\n\n".join(f"{name} {one.score:g}: {one.reason}" for name, one in results.items())
        combined = scored(float(f"{mean:.15g}"), reason)
    combined.metrics = {name: one.metrics[name] for name, one in results.items()}
    return combined


def _checked_scale(verdicts: Mapping[str, float]) -> dict[str, float]:
    scale = {str(label).strip(): float(score) for label, score in verdicts.items()}
    distinct = {label.lower() for label in scale if label}
    if len(distinct) < max(2, len(verdicts)) or not all(map(math.isfinite, scale.values())):
        raise ConfigurationError(f"verdicts is {verdicts!r}; map two or more different labels to their scores.")
    return scale


def _checked_weights(weights: Mapping[str, float] | None, names: list[str]) -> dict[str, float]:
    shares = dict.fromkeys(names, 1.0) | dict(weights or {})
    usable = all(isinstance(share, int | float) and 0 <= share < math.inf for share in shares.values())
    if len(shares) > len(names) or not usable or not any(shares.values()):
        raise ConfigurationError(
            f"weights is {weights!r}; map criteria of the rubric ({', '.join(names)}) to numbers from 0, not all 0."
        )
    return shares
