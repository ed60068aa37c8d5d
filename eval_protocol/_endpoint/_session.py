"""One episode's requests: which are sent to the model, and what became of each reply."""

import asyncio
import contextvars
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from eval_protocol._dialects import Asked, Turn
from eval_protocol._endpoint._conversations import Call, Conversations
from eval_protocol.exceptions import (
    ConfigurationError,
    ContextLengthError,
    DeadlineExceededError,
    InvalidArgumentError,
)
from eval_protocol.models import TerminationReason

Ask = Callable[[Call, Mapping[str, Any], Callable[[Exception], None]], Awaitable[Turn]]
"""Gets a call's reply, given the agent's parameters. It reports each failure that it is about to retry."""

# They say how a provider keeps, bills or delivers a reply, and change none.
_NO_EFFECT = {"store", "metadata", "user", "include", "stream_options", "service_tier", "safety_identifier", "n"}
_NO_EFFECT |= {"prompt_cache_key", "prompt_cache_retention", "client_metadata", "cache_control"}
# These are honoured. What is left of `reasoning`, once its effort is read, asks for a summary.
_UNDERSTOOD = _NO_EFFECT | {"previous_response_id", "thread", "reasoning"}
_KEPT_BY_A_PROVIDER = ("conversation", "prompt", "background")
_MOST_NAMES = 10


class Refusal(Exception):
    """What the agent is told in place of a reply."""

    def __init__(self, status: int, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code


@dataclass(eq=False, slots=True)
class Pending:
    """A call that the model has been sent. It goes on when the agent hangs up, since a retry will want its reply."""

    call: Call
    digest: bytes
    instructions: int
    replies_before: int
    task: "asyncio.Task[Turn | None] | None" = None
    is_awaited: bool = True
    is_delivered: bool = False
    failure: Exception | None = None

    @property
    def turn(self) -> Turn | None:
        task = self.task
        return task.result() if task and task.done() and not task.cancelled() else None


class Session:
    def __init__(
        self,
        conversations: Conversations,
        ask: Ask,
        on_reply: Callable[[Call], None],
        *,
        steps: int,
        tokens: int | None,
    ) -> None:
        self.conversations = conversations
        self.ended: asyncio.Future[TerminationReason | Exception] = asyncio.get_running_loop().create_future()
        """Set when a limit or a failure ends the episode, whatever the agent would make of it."""
        self.left_out: Counter[str] = Counter()
        """What requests asked for that the model was not given."""
        self.refusals: Counter[str] = Counter()
        self.last_heard = asyncio.get_running_loop().time()
        self._ask = ask
        self._on_reply = on_reply
        self._steps_left = steps
        self._tokens_left = tokens
        self._context = contextvars.copy_context()
        self._closed = asyncio.Event()
        self._running: set[asyncio.Task[Turn | None]] = set()
        self._undelivered: list[Pending] = []
        self._by_digest: dict[bytes, Pending] = {}
        self._by_reply_id: dict[str, Pending] = {}
        self._last_refused: tuple[int, Exception] | None = None

    @property
    def is_busy(self) -> bool:
        return bool(self._running)

    def begin(self) -> None:
        """Requests arrive on the server's tasks. Their calls run in this context, with the episode's row and clock."""
        self._context = contextvars.copy_context()
        self._hear()

    async def answer(self, asked: Asked, digest: bytes, instructions: int, *, is_retry: bool) -> tuple[Pending, Turn]:
        """`digest` stands for the request's bytes. Its first `instructions` messages hold for this request only.

        Asking the same again is asking for another sample, as a vote does, unless the agent hung up on the first or
        says that this is a retry.
        """
        self._hear()
        pending = next((p for p in self._undelivered if p.digest == digest and not p.is_awaited), None)
        pending = pending or (self._by_digest.get(digest) if is_retry else None)
        pending = pending or await self._start(self._with_history(asked, instructions), digest, instructions)
        assert pending.task is not None
        pending.is_awaited = True
        try:
            if not pending.task.done():
                await asyncio.wait([pending.task])
        finally:
            pending.is_awaited = False
        if (turn := pending.turn) is not None and not self.ended.done():
            return pending, turn
        if isinstance(pending.failure, ContextLengthError):
            raise Refusal(400, "The input exceeds the model's context window.", "context_length_exceeded")
        return await self._until_closed()

    def deliver(self, pending: Pending, turn: Turn, reply_id: object) -> None:
        """The reply is on its way to an agent that is still listening."""
        if isinstance(reply_id, str):
            self._by_reply_id[reply_id] = pending
        if not pending.is_delivered:
            pending.is_delivered = True
            self._undelivered.remove(pending)
            pending.call.finish_reason = turn.finish_reason
            self.conversations.add(pending.call, turn.message)
            try:
                self._context.copy().run(self._on_reply, pending.call)
            except Exception as error:  # noqa: BLE001 - the episode raises it
                self.end(error)

    def refuse(self, refusal: Refusal, *, is_our_lack: bool = False) -> NoReturn:
        """A request that a provider would have answered must not pass for the agent's own mistake."""
        if len(self.refusals) < _MOST_NAMES or str(refusal) in self.refusals:
            self.refusals[str(refusal)] += 1
        if is_our_lack:
            error = InvalidArgumentError(f"The endpoint refused the agent's request: {refusal}", permanent=True)
            self._last_refused = len(self.conversations.calls), error
        raise refusal

    def end(self, cause: TerminationReason | Exception) -> None:
        if not self.ended.done():
            self.ended.set_result(cause)

    def trouble(self) -> Exception | None:
        """Why the agent, which has stopped, was left without a reply that it had asked for."""
        replies = len(self.conversations.calls)
        for pending in self._undelivered:
            if pending.failure is not None and pending.turn is None:
                return pending.failure
        if self._last_refused and self._last_refused[0] == replies:
            return self._last_refused[1]
        if any(pending.replies_before == replies for pending in self._undelivered):
            return DeadlineExceededError(
                "The agent stopped waiting before the model replied. Raise the timeout of the agent's own client."
            )
        return None

    def shut(self) -> None:
        """Calls in flight are given up, and every request is refused from now on."""
        if not self._closed.is_set():
            self.end(TerminationReason.STOP)
            self._closed.set()
            for task in self._running:
                task.cancel()

    async def close(self) -> list[Turn]:
        """Gives the replies that were paid for and never delivered."""
        self.shut()
        if self._running:
            await asyncio.wait(self._running)
        return [turn for pending in self._undelivered if (turn := pending.turn) is not None]

    async def _start(self, asked: Asked, digest: bytes, instructions: int) -> Pending:
        if limit := self._limit_reached():
            while self._running:  # Calls that were within the limit get their replies.
                await asyncio.wait(self._running)
                await asyncio.sleep(0)
            self.end(limit)
        if self.ended.done():
            await self._until_closed()
        self._steps_left -= 1
        self._note_left_out(asked)
        call = self.conversations.read(asked.messages, asked.tools)
        pending = self._by_digest[digest] = Pending(call, digest, instructions, len(self.conversations.calls))
        self._undelivered.append(pending)
        pending.task = asyncio.create_task(self._send(pending, asked.params), context=self._context.copy())
        self._running.add(pending.task)
        pending.task.add_done_callback(self._running.discard)
        return pending

    async def _send(self, pending: Pending, params: Mapping[str, Any]) -> Turn | None:
        def note(error: Exception) -> None:
            pending.failure = error

        try:
            turn = await self._ask(pending.call, params, note)
            self._count(turn)
        except ContextLengthError as error:
            # The agent may compact its history and go on.
            pending.failure = error
            self._undelivered.remove(pending)
            self._last_refused = len(self.conversations.calls), error
        except Exception as error:  # noqa: BLE001 - the episode raises it
            self.end(error)
        else:
            return turn
        finally:
            self._hear()
        return None

    def _count(self, turn: Turn) -> None:
        if self._tokens_left is not None:
            if turn.usage is None:
                raise ConfigurationError("max_episode_tokens cannot be kept, since the model reports no token usage.")
            self._tokens_left -= turn.usage.completion_tokens

    def _limit_reached(self) -> TerminationReason | None:
        if self._steps_left <= 0:
            return TerminationReason.MAX_STEPS
        return TerminationReason.TOKEN_LIMIT if self._tokens_left is not None and self._tokens_left <= 0 else None

    def _with_history(self, asked: Asked, instructions: int) -> Asked:
        other = asked.other
        if other.get("n") not in (None, 1):
            self.refuse(Refusal(400, "n above 1 is not supported. Send a request for each reply."), is_our_lack=True)
        if kept := next((name for name in _KEPT_BY_A_PROVIDER if other.get(name)), None):
            self.refuse(Refusal(400, f"{kept} is not supported. Send the whole conversation."), is_our_lack=True)
        # Responses and Messages each have a way to send only what is new.
        thread = other.get("thread")
        in_thread = thread.get("previous_message_id") if isinstance(thread, dict) else None
        if not (reply_id := in_thread or other.get("previous_response_id")):
            return asked
        if (previous := self._by_reply_id.get(str(reply_id))) is None:
            self.refuse(Refusal(400, "The request continues no reply of this episode."), is_our_lack=True)
        history = previous.call.messages[previous.instructions :]
        messages = [*asked.messages[:instructions], *history, *asked.messages[instructions:]]
        return replace(asked, messages=messages, tools=asked.tools or (previous.call.tools if in_thread else []))

    def _note_left_out(self, asked: Asked) -> None:
        names = [name for name, value in asked.other.items() if value and name not in _UNDERSTOOD]
        for name in names + [f"the tool {tool.get('type')}" for tool in asked.hosted_tools]:
            if (name := re.sub(r"[^\w .-]", "", name[:60])) in self.left_out or len(self.left_out) < _MOST_NAMES:
                self.left_out[name] += 1

    def _hear(self) -> None:
        self.last_heard = asyncio.get_running_loop().time()

    async def _until_closed(self) -> NoReturn:
        """The agent is stopped first, so that it does nothing on hearing of an error that is not its own."""
        await self._closed.wait()
        raise Refusal(400, "The episode has ended.")
