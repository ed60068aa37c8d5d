"""`ep train`: hold out rows, evaluate, train a LoRA adapter, and evaluate again."""

import gc
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from eval_protocol._reports import failure_text, score_text
from eval_protocol._results import compare_scores
from eval_protocol._spec import (
    Dataset,
    RunIdentity,
    apply_settings,
    cases_of,
    new_experiment,
    not_compared_notes,
    override,
)
from eval_protocol.exceptions import ConfigurationError, FailedPreconditionError, ResourceExhaustedError
from eval_protocol.models import CompletionParams, EvaluationRow
from eval_protocol.policies import ModelSource, SamplingSettings, dtype_name, is_out_of_memory, release_latest_model
from eval_protocol.rollouts import description_of
from eval_protocol.runner import Evaluation, ExperimentResult, Settings, logger_of, run_evaluation
from eval_protocol.training._batches import gather
from eval_protocol.training._command._configs import grpo_config, lora_config, lora_fingerprint
from eval_protocol.training._command._holdout import describe_split, hold_out
from eval_protocol.training._command._output import Output, StepReward, TrainingReport
from eval_protocol.training._trl import (
    LOADING,
    choose_case,
    for_any_model,
    prepare_training,
    training_params,
)

_EPISODE_TOKENS = 1024
_MOST_UNSCORED = 0.5
_OUT_OF_MEMORY = (
    "Training ran out of memory. For the same step in smaller pieces, halve per_device_train_batch_size and double "
    "gradient_accumulation_steps with --set, and add --resume. A lower max_completion_length helps too."
)


@dataclass(frozen=True, kw_only=True)
class Request:
    model: str
    output: Path
    holdout: float
    grpo: Mapping[str, Any]
    lora: Mapping[str, Any]
    case: int | None
    vllm_base_url: str | None
    step_by_step: bool
    resume: bool


class TrainingJob:
    """Whatever can be refused is refused here, before a model is loaded. Only the main process evaluates."""

    def __init__(
        self, evaluation: Evaluation, request: Request, settings: Settings, say: Callable[[str], None]
    ) -> None:
        evaluation = apply_settings(evaluation, settings)
        case = choose_case(evaluation, request.case)
        single_turn = description_of(evaluation.rollout_processor).single_turn
        dataset = Dataset(evaluation, case)
        train_rows, self._held_out = hold_out(list(dataset), request.holdout, evaluation.rollout_processor)
        self._request, self._output = request, Output(request.output)
        self._settings = Settings(db=settings.db, output_dir=settings.output_dir)
        self._model = _model_name(request.model)
        own = for_any_model(case.members[0])
        params = {name: value for name, value in own.items() if name not in LOADING}
        length = (single_turn and SamplingSettings.take(dict(params)).max_tokens) or _EPISODE_TOKENS
        self._args = grpo_config(request.grpo, output_dir=str(self._output.folder), max_completion_length=length)
        self._args.model_init_kwargs = _loading(own, self._args)
        self._params = params | _as_the_trainer_loads(params, self._args)
        self._lora = lora_config(request.lora, revision=self._params.get("revision"))
        self._is_main = self._args.process_index == 0
        self._say = say if self._is_main else lambda _: None
        self._evaluation = override(
            evaluation,
            **dict.fromkeys(("preprocess_fn", "filtered_row_ids", "max_dataset_rows", "passed_threshold", "must_pass")),
            input_rows=[self._held_out],
            completion_params=[self._params | {"model": f"hf/{self._model}"}],
            evaluation_test_kwargs=[case.kwargs],
            max_unscored=_MOST_UNSCORED,
            logger=logger_of(evaluation, settings) if self._is_main else None,
        )
        self._setup = prepare_training(
            self._evaluation, input_rows=[train_rows], vllm_base_url=request.vllm_base_url, after_step=self._note_step
        )
        self._setup._run.held_out = self._held_out
        _check_enough(len(train_rows), self._args)
        held_out_case = cases_of(self._evaluation)[0]
        self._identity = RunIdentity(self._evaluation, held_out_case, 0)
        experiment = new_experiment(self._evaluation, held_out_case, 0, dataset.digest, 0, self._identity)
        report = TrainingReport(
            eval=evaluation.name,
            model=self._model,
            adapter=str(self._output.folder),
            train_rows=len(train_rows),
            held_out=[row.input_metadata.row_id for row in self._held_out],
            fingerprint=experiment.fingerprint | lora_fingerprint(self._lora),
        )
        # Gathered, so that no process finds what the main one is about to write.
        self.report = gather(self._output.open(report, self._identity, resume=request.resume))[0]
        if request.resume:
            for note in not_compared_notes(self._identity.not_compared_with(self.report.fingerprint)):
                self._say(note)

    def run(self) -> TrainingReport | None:
        """The report, in the main process."""
        report, groupwise = self.report, self._evaluation.mode == "groupwise"
        self._say(describe_split(report.train_rows, self._held_out, self._evaluation.rollout_processor))
        # A groupwise scorer ranks the models of a group, so there both are evaluated together, at the end.
        if self._is_main and not groupwise:
            report.before = report.before or self._evaluate(self._model)[0]
            self._say(f"Before: {score_text(report.before.summary)}")
        self._save()
        try:
            self._train()
        finally:
            self._identity.note_state()
        if not self._is_main:
            return None
        if report.before is None or groupwise:
            report.before, report.after = self._evaluate(self._model, report.adapter)
        else:
            (report.after,) = self._evaluate(report.adapter)
        ids = [result.experiment.experiment_id for result in (report.before, report.after)]
        report.comparison = compare_scores(ids[0], report.before.scores, ids[1], report.after.scores)
        self._save()
        return report

    def _evaluate(self, *models: str) -> list[ExperimentResult]:
        params = [self._params | {"model": f"hf/{model}"} for model in models]
        results = run_evaluation(self._evaluation, settings=self._settings, completion_params=params)
        release_latest_model()
        _free_memory()
        if failed := next((result for result in results if not result.passed), None):
            raise FailedPreconditionError(f"The held-out rows could not be evaluated.\n{failure_text(failed)}")
        return results

    def _train(self) -> None:
        from transformers import PrinterCallback, set_seed

        from eval_protocol.training._trl import EpisodeGRPOTrainer

        step, checkpoint = self._output.latest_checkpoint()
        if checkpoint and 0 < self._args.max_steps <= step:
            self._say(f"Step {step} has been reached already. For more, raise --steps.")
            if self._is_main:
                self._output.take_adapter_from(checkpoint)
            return
        if checkpoint:
            self._say(f"Resuming from step {step}.")
        set_seed(self._args.seed)  # Older versions of TRL draw the adapter's first weights before they set it.
        arguments = {"args": self._args, "peft_config": self._lora, **self._setup.trainer_kwargs}
        try:
            trainer = EpisodeGRPOTrainer(self._model, step_by_step=self._request.step_by_step, **arguments)
        except (ValueError, ImportError) as error:
            raise ConfigurationError(f"GRPOTrainer cannot start with these settings: {error}") from error
        trainer.remove_callback(PrinterCallback)
        self._say(f"Training on {trainer.model.device} in {dtype_name(trainer.model.dtype)}.")
        try:
            trainer.train(resume_from_checkpoint=checkpoint and str(checkpoint))
        except BaseException as error:
            self._setup._run.close(error)
            if is_out_of_memory(error):
                raise ResourceExhaustedError(_OUT_OF_MEMORY) from None
            raise
        trainer.save_model()
        self.report.steps = trainer.state.global_step
        self._save()
        del trainer
        _free_memory()

    def _note_step(self, rows: list[EvaluationRow]) -> None:
        scores = [score for row in rows if (score := row.get_score()) is not None]
        if not scores or not (training := rows[0].execution_metadata.training):
            return  # The step reused an earlier batch.
        report, unscored = self.report, len(rows) - len(scores)
        if (run := self._setup.experiment_id) and run not in report.training_experiments:
            report.training_experiments.append(run)
        report.curve.append(StepReward(step=training.step, reward=fmean(scores), episodes=len(rows), unscored=unscored))
        self._save()
        last = f"/{self._args.max_steps}" if self._args.max_steps > 0 else ""
        note = f", {unscored} of {len(rows)} unscored" if unscored else ""
        self._say(f"Step {training.step}{last}: reward {fmean(scores):.3f}{note}")

    def _save(self) -> None:
        if self._is_main:
            self._output.save(self.report)


def _model_name(given: str) -> str:
    """A folder by its full path, which is how the adapter will find it."""
    name = ModelSource.take(given.removeprefix("hf/"), {}).name
    if (Path(name) / "adapter_config.json").exists():
        raise ConfigurationError(f"{given} is an adapter. Name its base model, and go on with --output and --resume.")
    return name


def _loading(params: CompletionParams, args: Any) -> dict[str, Any]:
    """The type that an evaluation would use, unless --set says otherwise. TRL's own default is float32 everywhere."""
    evals = {
        "dtype": dtype_name(params.get("dtype")) or (None if args.use_cpu else "auto"),
        "attn_implementation": params.get("attn_implementation"),
    }
    return {name: value for name, value in evals.items() if value} | dict(args.model_init_kwargs or {})


def _as_the_trainer_loads(params: CompletionParams, args: Any) -> CompletionParams:
    """What the evaluations need in order to see the same model, and the same prompts, as training."""
    loading = {"trust_remote_code": getattr(args, "trust_remote_code", False), **(args.model_init_kwargs or {})}
    template = training_params(params, args, "").get("chat_template_kwargs")
    chosen = {name: loading.get(name) for name in ("revision", "trust_remote_code", "dtype", "attn_implementation")}
    if chosen["dtype"] == "auto" and not args.use_cpu:
        del chosen["dtype"]  # It is their default there.
    chosen |= {"chat_template_kwargs": template, "device": "cpu" if args.use_cpu else None}
    return {name: value for name, value in chosen.items() if value}


def _check_enough(rows: int, args: Any) -> None:
    if rows < (needed := args.generation_batch_size // args.num_generations):
        raise ConfigurationError(
            f"A step takes {needed} prompts, and only {rows} rows are left to train on. Add rows, hold fewer out, or "
            "lower per_device_train_batch_size."
        )


def _free_memory() -> None:
    import torch

    if torch.cuda.is_available():
        gc.collect()
        torch.cuda.empty_cache()
