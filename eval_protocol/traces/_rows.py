"""From episodes to rows, which look as if we had played them."""

import os

from eval_protocol._secrets import scrub
from eval_protocol._text import one_line
from eval_protocol.data_loader import read
from eval_protocol.exceptions import DatasetError
from eval_protocol.models import POLICY, EvaluationRow, InputMetadata, Status, own_copy
from eval_protocol.policies import Backends, Ledger, Request, Turn
from eval_protocol.traces._exchange import Episode, Exchange
from eval_protocol.traces._logs import Logs
from eval_protocol.traces._spans import Spans, holds_spans


def load_traces(*paths: str | os.PathLike[str], inputs_only: bool = False) -> list[EvaluationRow]:
    """One row for each episode in these files or URLs: spans, logs of requests and replies, or batch files.

    A row has the main conversation and every call, to be scored as it is with NoOpRolloutProcessor. One whose last
    request failed stays unscored. With `inputs_only` it has just the first request, for another model or agent to
    play, and the answer of the time in `dataset_info["logged_answer"]`.
    """
    spans, logs, backends = Spans(), Logs(), Backends()
    for place, record in (placed for path in paths for placed in read(path)):
        (spans if holds_spans(record) else logs).add(place, record)
    episodes = [episode for episode in (*spans.episodes(), *logs.episodes()) if episode.exchanges]
    if not episodes:
        names = scrub(", ".join(map(str, paths))) or "No file was given"
        raise DatasetError(f"{names}: no model call was found. A span needs gen_ai.operation.name, such as chat.")
    rows = [_played(episode, backends) for episode in episodes]
    return list(map(_inputs, episodes, rows)) if inputs_only else rows


def _played(episode: Episode, backends: Backends) -> EvaluationRow:
    row = EvaluationRow(input_metadata=InputMetadata(row_id=episode.name))
    ledger = Ledger(row, backends)
    for exchange in episode.exchanges:
        if isinstance(exchange.outcome, Turn):
            request = Request(POLICY, backends.of(exchange.params), exchange.messages, exchange.tools, None)
            ledger.add(ledger.ask(request), exchange.outcome, cached=False)
            call = (row.execution_metadata.calls or [])[-1]
            call.started_at, call.duration_seconds = exchange.started_at, exchange.duration_seconds
    main = _main(episode)
    row.messages, row.tools = own_copy(main.messages), own_copy(main.tools)
    if isinstance(main.outcome, Turn):
        row.messages.append(main.outcome.message)
        row.rollout_status = Status.rollout_finished()
        row.execution_metadata.finish_reason = main.outcome.finish_reason
    else:
        row.rollout_status = Status.rollout_error(f"The logged request failed: {one_line(scrub(main.outcome), 500)}")
    ledger.close(row)
    return row


def _main(episode: Episode) -> Exchange:
    """A sub-agent ends before the agent that started it, and a request for a title or a summary offers no tools."""
    exchanges = episode.exchanges
    place = max((at for at, exchange in enumerate(exchanges) if exchange.tools), default=len(exchanges) - 1)
    main = exchanges[place]
    # An agent may take the tools away to get its last answer, or to try a failed request again.
    for later in exchanges[place + 1 :]:
        if _goes_on(main, later):
            main = later
    return main


def _goes_on(earlier: Exchange, later: Exchange) -> bool:
    if not isinstance(earlier.outcome, Turn):
        return later.messages == earlier.messages
    unanswered = {call.id for call in earlier.outcome.message.tool_calls or ()}
    return any(message.tool_call_id in unanswered for message in later.messages)


def _inputs(episode: Episode, played: EvaluationRow) -> EvaluationRow:
    first = min(episode.exchanges, key=lambda exchange: exchange.started_at or 0)
    answer = played.get_answer() if played.rollout_status.is_finished() else None
    return EvaluationRow(
        messages=own_copy(first.messages),
        tools=own_copy(first.tools),
        input_metadata=InputMetadata(row_id=episode.name, dataset_info={"logged_answer": answer}),
    )
