"""Judges that compare answers. Each asks in both orders, and an answer beats another only if it does so in both."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from itertools import combinations
from typing import TYPE_CHECKING, Any

from eval_protocol.exceptions import ConfigurationError, DatasetError
from eval_protocol.models import CompletionParams, EvaluateResult, EvaluationRow, Message, MetricResult, remark
from eval_protocol.scorers._judges._asking import Judge, as_metric, checked_rubric, together, undecided, verdict_lines
from eval_protocol.scorers._judges._material import Section, answer_index, background, request, spoken, transcript
from eval_protocol.scorers._judges._verdicts import UnclearError, read_ranking
from eval_protocol.scorers._reading import is_missing, quoted, scored, unscored, wrong

if TYPE_CHECKING:
    from eval_protocol.rollouts import ExceptionHandlerConfig

_FOR_THE_FIRST = {"FIRST": 1, "SECOND": -1, "TIE": 0}
_ORDER_DECIDED = (
    "Warning: the judge's preference changed with the order of the answers in {count} of {of} pairs, "
    "which count as ties."
)
_TIES = "{count} of {of} judged pairs were ties."
_RELATIVE = "Ranking scores average 0.5 however good the model is: train on them, but gate on another score."


async def pairwise(
    row: EvaluationRow,
    other: EvaluationRow | str,
    rubric: str,
    completion_params: CompletionParams | str,
    *,
    context: Any = None,
    blind: bool = False,
    episode: bool = False,
    exception_handler_config: "ExceptionHandlerConfig | None" = None,
) -> EvaluateResult:
    """1 when the row's answer beats `other` in both orders, 0 when it loses in both, and else 0.5.

    The metrics are `win`, `tie`, `loss` and `order_decided`. The other arguments are those of `judge`.
    """
    task = f"You compare two answers to one task, against a rubric.\n\nRubric:\n{checked_rubric(rubric, 'pairwise()')}"
    model = Judge(row, completion_params, exception_handler_config)
    if isinstance(other, EvaluationRow) and other.rollout_status.is_error():
        return unscored("The rollout to compare with failed")
    shared, (ours, theirs) = _candidates([row.messages, _messages_of(other, row, episode)], episode)
    if ours is None or theirs is None:
        return _outcome(-1 if ours is None else 1, False, f"The {'' if ours is None else 'other '}answer is empty", {})
    given = [shared, *background(row, context, blind=blind, episode=episode)]
    ending = (
        f"Explain briefly. Then name the better one in a last line that is exactly {verdict_lines(_FOR_THE_FIRST)}."
    )
    replies = await together(
        model.ask(request(task, ending, [*given, first.named("first"), second.named("second")], list(_FOR_THE_FIRST)))
        for first, second in ((ours, theirs), (theirs, ours))
    )
    said = f"Shown first: {replies[0].text}\n\nShown second: {replies[1].text}"
    data = {"calls": [reply.record for reply in replies]}
    try:
        forward, backward = (_FOR_THE_FIRST[reply.verdict(list(_FOR_THE_FIRST))] for reply in replies)
    except UnclearError as unclear:
        result = undecided(unclear, said)
        result.metrics["win"] = as_metric(result, data)
        return result
    # Between equal answers, a preference can only be for a place.
    order_decided = bool(forward or backward) if ours == theirs else forward != -backward
    sign = 0 if order_decided else forward
    remark(row, _ORDER_DECIDED, order_decided, of=1)
    remark(row, _TIES, sign == 0, of=1)
    return _outcome(sign, order_decided, said, data)


async def ranking(
    rows: Sequence[EvaluationRow],
    rubric: str,
    completion_params: CompletionParams | str,
    *,
    context: Any = None,
    blind: bool = False,
    episode: bool = False,
    exception_handler_config: "ExceptionHandlerConfig | None" = None,
) -> list[EvaluateResult]:
    """For each answer to one question, the share of the others that it beats. A tie counts half.

    Use it with mode="question". It takes two calls, and does not depend on the order of `rows`.
    """
    task = f"You rank answers to one task, against a rubric.\n\nRubric:\n{checked_rubric(rubric, 'ranking()')}"
    if isinstance(rows, EvaluationRow) or len({row.input_metadata.row_id for row in rows}) != 1:
        raise ConfigurationError('ranking() takes the rows of one question. Use mode="question", or "groupwise".')
    model = Judge(rows[0], completion_params, exception_handler_config)
    if len(rows) < 2:
        return [unscored("There is no other answer to rank this one against")]
    shared, answers = _candidates([row.messages for row in rows], episode)
    distinct = sorted(set(filter(None, answers)), key=lambda answer: hashlib.sha256(ascii(answer).encode()).digest())
    given = [shared, *background(rows[0], context, blind=blind, episode=episode)]
    orders = [distinct, distinct[::-1]] if len(distinct) > 1 else []
    ending = (
        f"Explain briefly. Then end with one line that has each number from 1 to {len(distinct)} once, from the best "
        'answer to the worst, with > between them, or = between equals. It starts with "RANKING:".'
    )
    numbered = [[answer.named(f"answer{number}") for number, answer in enumerate(order, 1)] for order in orders]
    replies = await together(model.ask(request(task, ending, [*given, *shown], [])) for shown in numbered)
    said = "\n\nIn reverse order: ".join(reply.text for reply in replies)
    try:
        places = [
            dict(zip(order, read_ranking(reply.whole(), len(order)), strict=True))
            for order, reply in zip(orders, replies, strict=True)
        ]
    except UnclearError as unclear:
        return [undecided(unclear, said) for _ in rows]
    if len({ascii(row.input_metadata.completion_params) for row in rows}) == 1:
        remark(rows[0], _RELATIVE)
    return _ranked(rows[0], answers, places, said)


def _ranked(
    first: EvaluationRow, answers: list[Section | None], places: list[dict[Section, int]], said: str
) -> list[EvaluateResult]:
    copies = Counter(filter(None, answers))
    points = {answer: answers.count(None) + (count - 1) / 2 for answer, count in copies.items()}
    flips: Counter[Section] = Counter()
    ties = pairs = 0
    for a, b in combinations(copies, 2):
        forward, backward = ((place[a] < place[b]) - (place[a] > place[b]) for place in places)
        sign = forward if forward == backward else 0
        points[a] += copies[b] * (1 + sign) / 2
        points[b] += copies[a] * (1 - sign) / 2
        flips.update([a, b] * (forward != backward))
        ties, pairs = ties + (sign == 0), pairs + 1
    remark(first, _ORDER_DECIDED, flips.total() // 2, of=pairs)
    remark(first, _TIES, ties, of=pairs)

    def result(answer: Section | None) -> EvaluateResult:
        if answer is None:
            return wrong("The answer is empty")
        reason = f"{points[answer]:g} of {len(answers) - 1} points against the other answers."
        if not places:
            return scored(points[answer] / (len(answers) - 1), f"{reason} None differed from it without being empty.")
        number = list(places[0]).index(answer) + 1
        shown = f"It was shown as answer {number}, and in reverse order as {len(copies) + 1 - number}."
        ranked = scored(points[answer] / (len(answers) - 1), f"{reason} {shown}\n\n{said}")
        ranked.metrics["order_decided"] = MetricResult(
            score=flips[answer] / (len(copies) - 1), reason="The share of its pairs that changed with the order"
        )
        return ranked

    return [result(answer) for answer in answers]


def _messages_of(other: EvaluationRow | str, row: EvaluationRow, episode: bool) -> Sequence[Message]:
    if isinstance(other, EvaluationRow):
        return other.messages
    if episode:
        raise ConfigurationError("With episode=True, pairwise() compares two episodes. Pass a row, not a text.")
    if is_missing(other) or not isinstance(other, str):
        raise DatasetError(f"The answer to compare with is {quoted(other)}. Pass a text or a row.")
    at = answer_index(row.messages, episode=False)
    return [*row.messages[:at], Message(role="assistant", content=other)]


def _candidates(conversations: Sequence[Sequence[Message]], episode: bool) -> tuple[Section, list[Section | None]]:
    """What they all begin with, and the rest of each. An empty answer is None."""
    ends = [answer_index(messages, episode=episode) for messages in conversations]
    openings = [messages[:end] for messages, end in zip(conversations, ends, strict=True) if end is not None]
    shared = 0
    for messages in zip(*openings, strict=False):
        if len({transcript("", [message], episode=episode) for message in messages}) > 1:
            break
        shared += 1

    def rest(messages: Sequence[Message], end: int) -> Section:
        if end == shared and not episode:
            return Section("", spoken(messages[end]))
        return transcript("", messages[shared : None if episode else end + 1], episode=episode)

    return transcript("conversation", openings[0][:shared] if openings else [], episode=episode), [
        None if end is None else rest(messages, end) for messages, end in zip(conversations, ends, strict=True)
    ]


def _outcome(sign: int, order_decided: bool, said: str, data: dict[str, Any]) -> EvaluateResult:
    headline = "A tie, since the order decided" if order_decided else ("A tie", "A win", "A loss")[sign]
    result = scored((1 + sign) / 2, f"{headline}. {said}")
    facts = {"win": sign == 1, "tie": sign == 0, "loss": sign == -1, "order_decided": order_decided}
    result.metrics = {name: MetricResult(score=float(fact), reason=headline) for name, fact in facts.items()}
    result.metrics["win"].data = data
    return result
