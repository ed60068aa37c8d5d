"""Tasks that come with a solution: whether it passes, and whether doing nothing fails."""

import asyncio
import os

from eval_protocol._spec import Dataset, Evaluation
from eval_protocol.rollouts import description_of
from eval_protocol.sandboxes import TaskCheck


async def check_tasks(evaluation: Evaluation, dataset: Dataset) -> list[TaskCheck]:
    if (check := description_of(evaluation.rollout_processor)._check_task) is None:
        return []
    waiting, found = enumerate(dataset), {}

    async def work() -> None:
        for place, row in waiting:
            found[place] = await check(row)

    # With more at once than there are cores, a sound solution could run out of time.
    workers = [asyncio.create_task(work()) for _ in range(os.cpu_count() or 1)]
    try:
        await asyncio.gather(*workers)
    finally:
        for worker in workers:
            worker.cancel()
        await asyncio.wait(workers)
    return [found[place] for place in sorted(found)]
