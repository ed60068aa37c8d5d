"""Two event loops: rollouts run on a background thread, and the caller's thread stays free for scorers.

A scorer can then use signals, which only the main thread may, and be slow without stalling a request in flight. Both
loops last as long as the process, so a client that user code keeps between evals or training steps stays usable.
"""

import asyncio
import atexit
import contextlib
import inspect
import os
import threading
import traceback
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, TypeVar

from eval_protocol._user_code import is_user_code
from eval_protocol.exceptions import ConfigurationError

_T = TypeVar("_T")

_lock = threading.Lock()
_loops: dict[tuple[int, str], asyncio.AbstractEventLoop] = {}


def rollout_loop() -> asyncio.AbstractEventLoop:
    """The background loop, started on first use, and again in a forked child."""
    key = (os.getpid(), "rollouts")
    with _lock:
        if key not in _loops:
            loop = _loops[key] = asyncio.new_event_loop()
            threading.Thread(target=_serve, args=(loop,), name="eval-protocol-rollouts", daemon=True).start()
            atexit.register(_close_background, loop, os.getpid())
        return _loops[key]


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        # asyncio lets these two out of the loop after it has put them on the task, whose waiter then reports them.
        with contextlib.suppress(SystemExit, KeyboardInterrupt):
            return loop.run_forever()


def _close_background(loop: asyncio.AbstractEventLoop, pid: int) -> None:
    if pid == os.getpid():
        with contextlib.suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(loop.shutdown_asyncgens(), loop).result(2)


async def on_rollout_loop(work: Coroutine[Any, Any, _T]) -> _T:
    """Await `work` on the background loop. When cancelled, it waits until `work` has cleaned up."""
    background = rollout_loop()
    cancelled = asyncio.Event()

    async def cancellable() -> _T:
        task = asyncio.create_task(work)
        watcher = asyncio.create_task(cancelled.wait())
        watcher.add_done_callback(lambda _: task.cancel())
        try:
            return await task
        finally:
            watcher.cancel()

    result = asyncio.wrap_future(asyncio.run_coroutine_threadsafe(cancellable(), background))
    try:
        return await asyncio.shield(result)
    except asyncio.CancelledError:
        background.call_soon_threadsafe(cancelled.set)
        await asyncio.wait([result])
        if not result.cancelled():
            result.exception()
        raise


def run_blocking(work: Coroutine[Any, Any, _T], idle_loop: asyncio.AbstractEventLoop | None = None) -> _T:
    """Run `work` on this thread, even in a notebook, where a loop is running. Ctrl-C cancels it, and waits for that."""
    with _outer_loop_paused(), contextlib.nullcontext(idle_loop) if idle_loop else _this_threads_loop() as loop:
        task = loop.create_task(work)
        try:
            while True:
                try:
                    return loop.run_until_complete(task)
                except SystemExit as leaving:
                    if task.done() or not _ended_a_users_task(leaving):
                        raise
        finally:
            if not task.done():
                task.cancel()
                loop.run_until_complete(asyncio.wait([task]))
            if not task.cancelled():
                task.exception()


def _ended_a_users_task(leaving: SystemExit) -> bool:
    """asyncio has put it on that task too, whose waiter reports it. To exit here with 0 would pass for success."""
    codes = (frame.f_code for frame, _ in traceback.walk_tb(leaving.__traceback__))
    return any(code.co_flags & inspect.CO_COROUTINE and is_user_code(code.co_filename) for code in codes)


def outside_the_loop(function: Callable[[], _T]) -> _T:
    """Call plain code from a coroutine as a plain test would be called, so that it may use `asyncio.run`."""
    # Where the loop cannot be paused, only code that starts one fails.
    with _outer_loop_paused(required=False):
        value = function()
        if isinstance(value, asyncio.Future) and not value.get_loop().is_running():
            # Such as the result of asyncio.gather, which found no running loop and took the thread's own.
            value.get_loop().run_until_complete(asyncio.wait([value]))
        return value


@contextlib.contextmanager
def _this_threads_loop() -> Iterator[asyncio.AbstractEventLoop]:
    key = (os.getpid(), "main")
    if threading.current_thread() is threading.main_thread() and not (key in _loops and _loops[key].is_running()):
        if key not in _loops:
            _loops[key] = asyncio.new_event_loop()
            atexit.register(_close, _loops[key])
        yield _loops[key]
        return
    loop = asyncio.new_event_loop()
    try:
        yield loop
    finally:
        _close(loop)


def _close(loop: asyncio.AbstractEventLoop) -> None:
    loop.run_until_complete(loop.shutdown_asyncgens())
    loop.close()


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


@contextlib.contextmanager
def _outer_loop_paused(*, required: bool = True) -> Iterator[None]:
    """Hide the loop that is running on this thread. Moving to another thread would cost scorers their signals.

    This is the only use of asyncio's private functions.
    """
    outer = running_loop()
    try:
        leave, enter, set_running = asyncio._leave_task, asyncio._enter_task, asyncio._set_running_loop
    except AttributeError:
        if outer and required:
            raise ConfigurationError(
                "This version of Python cannot pause the event loop that is running here. Await run_evaluation_async "
                "instead, or make this call from a thread that runs no loop."
            ) from None
        outer = None
    if outer is None:
        yield
        return
    task = asyncio.current_task(outer)
    if task:
        leave(outer, task)
    set_running(None)
    try:
        yield
    finally:
        set_running(outer)
        if task:
            enter(outer, task)
