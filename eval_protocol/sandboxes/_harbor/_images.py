"""A task's image, built or pulled once however many episodes ask at the same time."""

import asyncio
import time
import weakref
from collections import defaultdict
from contextlib import suppress

from eval_protocol.exceptions import FailedPreconditionError, UnavailableError
from eval_protocol.sandboxes._container_engine import ContainerEngine
from eval_protocol.sandboxes._harbor._task import Stage, digest_of

# Every repeat of a task would otherwise sit through the same failing build.
_FAILURE_STANDS_SECONDS = 600
_locks: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, defaultdict[str, asyncio.Lock]]
_locks = weakref.WeakKeyDictionary()
_failures: dict[tuple[str, str], tuple[float, str]] = {}


async def image_for(stage: Stage, backend: str) -> str:
    engine, environment, context = ContainerEngine(backend), stage.environment, stage.context
    await asyncio.to_thread(engine.prepare)
    image = environment.docker_image or f"localhost/harbor-task:{await asyncio.to_thread(digest_of, context)}"
    making = ["pull", "--", image] if environment.docker_image else ["build", "--force-rm", "-t", image, str(context)]
    async with _locks.setdefault(asyncio.get_running_loop(), defaultdict(asyncio.Lock))[image]:
        with suppress(UnavailableError):
            await engine.call("image", "inspect", "--format", "{{.Id}}", "--", image)
            return image
        until, cause = _failures.get((backend, image), (0, ""))
        if time.monotonic() > until:
            try:
                await engine.call(*making, timeout=environment.build_timeout_sec)
                return image
            except UnavailableError as error:
                cause = str(error)
                _failures[backend, image] = time.monotonic() + _FAILURE_STANDS_SECONDS, cause
    raise FailedPreconditionError(f"The task {context.parent.name} has no image. {cause}")
