"""The evals of an `ep train` run: their rows in three parts, and scoring a model on one of them."""

from collections.abc import Sequence
from typing import Any

from eval_protocol._reports import failure_text
from eval_protocol._spec import Case, Dataset, RunIdentity, cases_of, new_experiment, override
from eval_protocol.exceptions import FailedPreconditionError
from eval_protocol.models import CompletionParams, EvaluationRow
from eval_protocol.policies import release_latest_model
from eval_protocol.runner import Evaluation, ExperimentResult, Settings, logger_of, run_evaluation
from eval_protocol.training._command._output import EvalReport
from eval_protocol.training._command._request import Request
from eval_protocol.training._command._start import free_memory
from eval_protocol.training._rows import describe_split, split_together
from eval_protocol.training._trl import LOADING, for_any_model

_MOST_UNSCORED = 0.5
_CLEARED = ("preprocess_fn", "filtered_row_ids", "max_dataset_rows", "passed_threshold", "must_pass")


class TrainedEval:
    """`split_rows` gives it its rows, and `bind` the model, once the trainer's settings are known."""

    def __init__(self, evaluation: Evaluation, case: Case, weight: float, settings: Settings) -> None:
        dataset = Dataset(evaluation, case)
        self.name = evaluation.name
        self.evaluation = override(evaluation, evaluation_test_kwargs=[case.kwargs])
        self.weight = weight
        self.own_params = for_any_model(case.members[0])
        self.params = {name: value for name, value in self.own_params.items() if name not in LOADING}
        self.not_held_out = self.train = list(dataset)
        self.validation: list[EvaluationRow] = []
        self.held_out: list[EvaluationRow] = []
        self._digest = dataset.digest
        self._settings = settings

    def bind(self, model: str, params: CompletionParams, *, is_main: bool) -> None:
        self.params |= params
        self.evaluation = override(
            self.evaluation,
            **dict.fromkeys(_CLEARED),
            input_rows=[self.held_out],
            completion_params=[self.params | {"model": f"hf/{model}"}],
            max_unscored=_MOST_UNSCORED,
            logger=logger_of(self.evaluation, self._settings) if is_main else None,
        )
        self.identity = RunIdentity(self.evaluation, cases_of(self.evaluation)[0], 0)

    def new_report(self) -> EvalReport:
        experiment = new_experiment(self.evaluation, cases_of(self.evaluation)[0], 0, self._digest, 0, self.identity)
        return EvalReport(
            eval=self.name,
            weight=self.weight,
            train_rows=len(self.train),
            held_out=[row.input_metadata.row_id for row in self.held_out],
            fingerprint=experiment.fingerprint,
        )

    def describe(self) -> str:
        return describe_split(len(self.train), self.held_out, self.evaluation.rollout_processor, len(self.validation))

    def evaluate(
        self, models: Sequence[str], which: str = "held-out", params: CompletionParams | None = None, **changes: Any
    ) -> list[ExperimentResult]:
        rows = {"held-out": self.held_out, "validation": self.validation, "training": self.train}[which]
        members = [(self.params if params is None else params) | {"model": f"hf/{model}"} for model in models]
        results = run_evaluation(
            self.evaluation, settings=self._settings, input_rows=[rows], completion_params=members, **changes
        )
        release_latest_model()
        free_memory()
        if failed := next((result for result in results if not result.passed), None):
            # The runner's advice names pytest's flags.
            reason = failure_text(failed).replace("--ep-resume", "--resume").replace("--ep-max-cost", "--max-cost")
            raise FailedPreconditionError(f"The {which} rows could not be evaluated.\n{reason}")
        return results


def split_rows(evals: Sequence[TrainedEval], request: Request) -> None:
    """Validation's rows are taken from what is left, so the held-out ones are the same with and without it."""

    def take(amount: float, flag: str) -> list[list[EvaluationRow]]:
        given = [(one.train, one.evaluation.rollout_processor) for one in evals]
        taken = []
        for one, split in zip(evals, split_together(given, amount, flag), strict=True):
            taken.append([one.train[place] for place in split.held])
            one.train = [one.train[place] for place in split.train]
        return taken

    for one, rows in zip(evals, take(request.holdout, "--holdout"), strict=True):
        one.held_out, one.not_held_out = rows, one.train
    if (amount := request.validation_amount) is not None:
        for one, rows in zip(evals, take(amount, "--validation"), strict=True):
            one.validation = rows
