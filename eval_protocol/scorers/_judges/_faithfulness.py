"""How much of an answer a context supports."""

import re
from typing import TYPE_CHECKING, Any

from eval_protocol.exceptions import DatasetError
from eval_protocol.models import CompletionParams, EvaluateResult, EvaluationRow
from eval_protocol.scorers._answer_reader import as_seen
from eval_protocol.scorers._judges._asking import Judge, as_metric, undecided, verdict_lines
from eval_protocol.scorers._judges._material import Section, as_text, request
from eval_protocol.scorers._judges._verdicts import UnclearError, read_verdict
from eval_protocol.scorers._reading import answer_of, info_of, is_missing, scored, unscored, wrong

if TYPE_CHECKING:
    from eval_protocol.rollouts import ExceptionHandlerConfig

_LABELS = ["SUPPORTED", "UNSUPPORTED"]
_LIST_TASK = "You list the factual claims that an assistant's answer makes, whether or not they are true."
_LIST_ENDING = (
    'Write each as a sentence that stands alone, on a line that starts with "CLAIM:". '
    'If there are none, write "NO CLAIMS".'
)
_CHECK_TASK = "You check claims against a context. A claim is supported only if it follows from the context alone."
_CHECK_ENDING = (
    'For each claim in turn, start a line with "CLAIM" and its number, explain briefly, and end the line with exactly '
    f"{verdict_lines(_LABELS)}."
)
_CLAIM = re.compile(r"^[\W\d]{0,8}?claim(?: ?\d+)?[*_]{0,2}:[*_ ]*+(\S.*)", re.IGNORECASE | re.MULTILINE)
_NO_CLAIMS = re.compile(r"^[^\w\n]{0,4}no claims[^\w\n]{0,4}$", re.IGNORECASE | re.MULTILINE)
_CHECKED = re.compile(r"^[^\w\n]{0,6}(?:\d{1,4}\. \**)?claim ?#?(\d{1,4})\b", re.IGNORECASE | re.MULTILINE)


async def faithfulness(
    row: EvaluationRow,
    completion_params: CompletionParams | str,
    *,
    context: Any = None,
    no_claims: float | None = None,
    exception_handler_config: "ExceptionHandlerConfig | None" = None,
) -> EvaluateResult:
    """The share of the answer's claims that follow from `context`, in two calls. The ground truth is never shown.

    `context` defaults to the column context or contexts, and then to the tools' results. An answer that claims nothing,
    such as a refusal, scores `no_claims`, or else is unscored.
    """
    model = Judge(row, completion_params, exception_handler_config)
    source = _context_of(row, context)
    if not (answer := answer_of(row)):
        return wrong("The answer is empty")
    # Without the context, the judge cannot favour the claims that it supports.
    asked = [Section("question", row.get_question()), Section("answer", answer)]
    replies = [await model.ask(request(_LIST_TASK, _LIST_ENDING, asked, _LABELS))]
    checked: list[dict[str, Any]] = []
    try:
        if claims := _claims(replies[0].whole()):
            listed = Section("claims", "\n".join(f"{number}. {claim}" for number, claim in enumerate(claims, 1)))
            replies.append(await model.ask(request(_CHECK_TASK, _CHECK_ENDING, [source, listed], _LABELS)))
            verdicts = _supported(replies[1].whole(), len(claims))
            checked = [{"claim": claim, "supported": is_so} for claim, is_so in zip(claims, verdicts, strict=True)]
            reason = f"The context supports {sum(verdicts)} of {len(claims)} claims."
            reason += "".join(f"\nUnsupported: {one['claim']}" for one in checked if not one["supported"])
            result = scored(sum(verdicts) / len(claims), reason)
        elif no_claims is None:
            result = unscored("The answer claims nothing. Give no_claims= a score for that")
        else:
            result = scored(no_claims, "The answer claims nothing")
    except UnclearError as unclear:
        result = undecided(unclear, replies[-1].text)
    result.metrics["faithfulness"] = as_metric(result, {"claims": checked, "calls": [one.record for one in replies]})
    return result


def _context_of(row: EvaluationRow, context: Any) -> Section:
    info = info_of(row)
    if context is None:
        context = info.get("context", info.get("contexts"))
    if context is None:
        context = [message.text for message in row.messages if message.role == "tool"]
        # An agent that looked nothing up has an empty context, which is its own doing.
        if context or row.tools:
            return Section("context", "\n\n".join(context))
    passages = [
        as_text(one) for one in (context if isinstance(context, list | tuple) else [context]) if not is_missing(one)
    ]
    if not passages:
        raise DatasetError("The row has no context. Pass context=, or add a column named context.")
    return Section("context", "\n\n".join(passages))


def _claims(reply: str) -> list[str]:
    claims = list(dict.fromkeys(claim.strip() for claim in _CLAIM.findall(as_seen(reply))))
    if bool(claims) == bool(_NO_CLAIMS.search(reply)):
        raise UnclearError("The judge did not list the answer's claims")
    return claims


def _supported(reply: str, count: int) -> list[bool]:
    pieces = _CHECKED.split(as_seen(reply))
    about: dict[int, list[str]] = {}
    for number, text in zip(pieces[1::2], pieces[2::2], strict=True):
        about.setdefault(int(number), []).append(text)
    if sorted(about) != list(range(1, count + 1)):
        raise UnclearError("The judge did not check each claim")
    return [read_verdict("".join(about[number]).strip(), _LABELS) == _LABELS[0] for number in sorted(about)]
