"""Harbor's tasks, the format of Terminal-Bench."""

from eval_protocol.sandboxes._harbor._tasks import HarborTasks, TaskCheck

__all__ = ["HarborTasks", "TaskCheck"]
