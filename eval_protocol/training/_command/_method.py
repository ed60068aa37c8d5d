"""What GRPO and SFT have in common, as ways to get from the start to an adapter."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from eval_protocol.models import CompletionParams
from eval_protocol.policies import dtype_name
from eval_protocol.training._batches import Budget
from eval_protocol.training._command._evals import TrainedEval
from eval_protocol.training._command._output import Output, TrainingReport
from eval_protocol.training._command._request import Request
from eval_protocol.training._command._start import Start, as_the_trainer_loads, loading_arguments


class Method(ABC):
    def __init__(
        self, request: Request, evals: Sequence[TrainedEval], budget: Budget, say: Callable[[str], None]
    ) -> None:
        self.request = request
        self.evals = evals
        self.budget = budget
        self.output = Output(request.output)
        self.args = self.config(request.trainer)
        self.is_main = self.args.process_index == 0
        self.say = say if self.is_main else lambda _: None
        loading = as_the_trainer_loads(self.args)
        self.start = Start.of(request, loading.get("revision"))
        for one in evals:
            one.bind(self.start.name, loading | self.prompt_params(one), is_main=self.is_main)
        self._has_named_device = False

    def config(self, given: Any) -> Any:
        args = self.new_config(given)
        args.model_init_kwargs = loading_arguments(self.evals[0].own_params, args)
        return args

    @abstractmethod
    def new_config(self, given: Any) -> Any: ...

    def prompt_params(self, one: TrainedEval) -> CompletionParams:
        """What the evaluations need in order to show the same prompts as training."""
        return {}

    @abstractmethod
    def rehearse(self) -> None:
        """Make one small step that is thrown away, so that what would stop training does so before an evaluation."""

    @abstractmethod
    def train(self, report: TrainingReport) -> None:
        """Go on from the latest checkpoint, and leave the adapter in the output folder."""

    def save(self, report: TrainingReport) -> None:
        if self.is_main:
            self.output.save(report)

    def name_device(self, trainer: Any) -> None:
        if not self._has_named_device:
            self._has_named_device = True
            self.say(f"Training on {trainer.model.device} in {dtype_name(trainer.model.dtype)}.")

    def label(self, name: str) -> str:
        """To put before what is said of one eval."""
        return f"{name} " if len(self.evals) > 1 else ""

    def finish_from_checkpoint(self, report: TrainingReport) -> None:
        report.steps, report.best_step = self.output.latest_checkpoint()[0], self.output.best_step()
        if self.is_main:
            self.output.take_adapter_from(report.best_step or report.steps)

    @staticmethod
    def silence(trainer: Any) -> None:
        """A tracker such as wandb would list a rehearsal as a run. That it is installed has been checked by now."""
        from transformers.integrations import get_reporting_integration_callbacks

        for tracker in get_reporting_integration_callbacks(trainer.args.report_to):
            trainer.remove_callback(tracker)
