"""The seam between the runner and whatever produces rollouts."""

import asyncio
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, Self

from eval_protocol.dataset_logger import DatasetLogger, default_logger
from eval_protocol.models import CompletionParams, EvaluationRow
from eval_protocol.rollouts._description import Arguments, ProcessorDescription
from eval_protocol.rollouts._policy_factory import PolicyFactory, SharedPolicies, taking_roles
from eval_protocol.rollouts._retry import ExceptionHandlerConfig


class RolloutResultPostProcessor(ABC):
    @abstractmethod
    def process(self, result: EvaluationRow) -> None:
        """Inspect a finished rollout. Raise ResponseQualityError to have it tried again."""


class NoOpRolloutResultPostProcessor(RolloutResultPostProcessor):
    def process(self, result: EvaluationRow) -> None:
        """Accept every rollout."""


@dataclass
class RolloutProcessorConfig:
    completion_params: CompletionParams = field(repr=False)
    mcp_config_path: str
    semaphore: asyncio.Semaphore
    server_script_path: str | None = None
    steps: int = 30
    logger: DatasetLogger = field(default_factory=lambda: default_logger)
    kwargs: dict[str, Any] = field(default_factory=dict, repr=False)
    exception_handler_config: ExceptionHandlerConfig | None = None
    post_processor: RolloutResultPostProcessor | None = None
    policy_factory: PolicyFactory = field(default_factory=SharedPolicies)
    """Call it with a row, parameters and, for any model but the one under test, a `role`. Calls go on the row."""

    def __post_init__(self) -> None:
        self.policy_factory = taking_roles(self.policy_factory)


class RolloutProcessor:
    """Turns a dataset row into a finished rollout. Subclasses write `rollout`, or override `__call__`."""

    _constructed_with = Arguments()

    def __new__(cls, /, *args: Any, **kwargs: Any) -> Self:
        processor = super().__new__(cls)
        vars(processor)["_constructed_with"] = Arguments.of_call(cls, args, kwargs)
        return processor

    async def rollout(self, row: EvaluationRow, config: RolloutProcessorConfig) -> EvaluationRow:
        """Play one episode on `row`, which is a copy made for this attempt, and return it. Raise to fail or retry."""
        raise NotImplementedError(f"{type(self).__name__} must define `async def rollout(self, row, config)`.")

    def __call__(self, rows: list[EvaluationRow], config: RolloutProcessorConfig) -> list[asyncio.Task[EvaluationRow]]:
        """One task per row, in order. An override gets a whole run's rows at once, and takes the semaphore itself."""

        async def limited(row: EvaluationRow) -> EvaluationRow:
            async with config.semaphore:
                return await self.rollout(row, config)

        return [asyncio.create_task(limited(row)) for row in rows]

    def describe_rollouts(self) -> ProcessorDescription:
        """To say more than this one, return `dataclasses.replace(super().describe_rollouts(), ...)`."""
        return ProcessorDescription(settings=self._constructed_with.settings(self))

    def _plays_as(self, base: type) -> bool:
        """Whether a subclass has left all that runs on the event loop as `base` has it."""
        hooks = ("rollout", "__call__", "create_environment", "create_policy", "acleanup")
        return all(getattr(type(self), name, None) is getattr(base, name, None) for name in hooks)

    def setup(self) -> None:
        """Called once before an experiment's first rollout."""

    async def acleanup(self) -> None:
        """Called once after an experiment, on the loop that ran its rollouts."""

    def cleanup(self) -> None:
        """Called once after `acleanup`."""


class NoOpRolloutProcessor(RolloutProcessor):
    """For rows that already hold their answers."""

    async def rollout(self, row: EvaluationRow, config: RolloutProcessorConfig) -> EvaluationRow:
        return row

    def describe_rollouts(self) -> ProcessorDescription:
        description = super().describe_rollouts()
        if not self._plays_as(NoOpRolloutProcessor):
            return description
        return replace(description, runs_user_coroutines=False, plays=False, uses_policy_factory=False)


def description_of(processor: object) -> ProcessorDescription:
    """Anything that can be called like a processor is one, whatever it derives from."""
    if isinstance(processor, RolloutProcessor):
        return processor.describe_rollouts()
    return ProcessorDescription(settings={"attributes": processor})
