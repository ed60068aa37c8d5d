"""Waiting for several tasks, and cancelling them."""

import asyncio
from collections.abc import Awaitable, Iterable, Sequence
from typing import Any

_SECONDS_TO_CLOSE = 10


async def all_or_none(work: Iterable[Awaitable[None]]) -> None:
    """Like a TaskGroup, but it raises the first error as it is, and does not wait for ever on a task that hangs on."""
    tasks = [asyncio.ensure_future(item) for item in work]
    try:
        if tasks:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
            for task in done:
                task.result()
    finally:
        await cancel(tasks)


async def cancel(tasks: Sequence[asyncio.Future[Any]]) -> None:
    if running := [task for task in tasks if task.cancel()]:
        await asyncio.wait(running, timeout=_SECONDS_TO_CLOSE)
    for task in tasks:
        if task.done() and not task.cancelled():
            task.exception()  # Marks it as seen: only the first error is reported.


def being_cancelled() -> bool:
    """Tells our own cancellation from a CancelledError that leaked out of user code."""
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0
