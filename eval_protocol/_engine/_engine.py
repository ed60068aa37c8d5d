"""An eval at work: its processor's set-up and clean-up, and the loop on which its rows are played."""

import inspect
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any

from eval_protocol._engine._loops import on_rollout_loop
from eval_protocol._engine._pipeline import Pipeline
from eval_protocol._engine._scoring import Scorer
from eval_protocol._engine._stages import Stages
from eval_protocol._spec import Evaluation
from eval_protocol.models import CompletionParams
from eval_protocol.policies import Backends, Meter
from eval_protocol.rollouts import description_of


class Engine:
    """Use it from the caller's thread, which is where scorers run: `set_up`, `run` as often as needed, `clean_up`."""

    def __init__(
        self, evaluation: Evaluation, scorer: Scorer, members: Sequence[CompletionParams], meter: Meter | None = None
    ) -> None:
        """`members` are the parameters of the models that this process will call."""
        self._evaluation = evaluation
        self._scorer = scorer
        self._backends = Backends(meter)
        self._is_set_up = False
        own_client = any("http_client" in params for params in members)
        # An async scorer may share a client or a lock with the user's code in a rollout, and those work on one loop.
        self._on_one_loop = inspect.iscoroutinefunction(evaluation.function) and (
            own_client or description_of(evaluation.rollout_processor).runs_user_coroutines
        )

    def set_up(self) -> None:
        if not self._is_set_up:
            self._is_set_up = True  # First, so that a setup that fails halfway is undone too.
            self._evaluation.rollout_processor.setup()

    async def run(self, work: Callable[[Pipeline], Awaitable[None]], *, lanes: int = 1) -> None:
        """Await `work` where rollouts are played. If it fails or is cancelled, the rows that it began are aborted.

        A group has a row from each of `lanes`.
        """
        pipeline = Pipeline(
            self._evaluation, self._scorer, self._backends, Stages(may_wait=not self._on_one_loop), lanes
        )

        async def guarded() -> None:
            try:
                await work(pipeline)
            except BaseException:
                await pipeline.abort()
                raise

        await self._on_loop(guarded())

    async def clean_up(self) -> None:
        self._backends = Backends(self._backends.meter)  # A model in this process may now be freed.
        if self._is_set_up:
            self._is_set_up = False
            processor = self._evaluation.rollout_processor
            try:
                await self._on_loop(processor.acleanup())
            finally:
                processor.cleanup()

    async def _on_loop(self, work: Coroutine[Any, Any, None]) -> None:
        await (work if self._on_one_loop else on_rollout_loop(work))
