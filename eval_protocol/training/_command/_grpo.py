"""`ep train` with GRPO."""

import contextlib
import importlib.util
import socket
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

from transformers import TrainerCallback

from eval_protocol._spec import override
from eval_protocol.exceptions import ConfigurationError, FailedPreconditionError
from eval_protocol.models import CompletionParams, EvaluationRow
from eval_protocol.policies import SamplingSettings
from eval_protocol.rollouts import description_of
from eval_protocol.runner import Evaluation
from eval_protocol.training._batches import Budget, Hooks, NoLogger, figures_of
from eval_protocol.training._command._configs import grpo_config
from eval_protocol.training._command._evals import TrainedEval
from eval_protocol.training._command._method import Method
from eval_protocol.training._command._output import StepReward, TrainingReport, ValidationReward
from eval_protocol.training._command._request import Request
from eval_protocol.training._command._start import advice_on_memory, drop_weights, free_memory
from eval_protocol.training._trl import (
    EpisodeGRPOTrainer,
    Plan,
    TrainingSetup,
    check_importance_correction,
    set_up_training,
    training_params,
    turn_options,
)

_EPISODE_TOKENS = 1024
# Enough other seeds for the check of what an environment does with its own.
_REHEARSED_ROWS = 50
_SIZES = ("generation_batch_size", "steps_per_generation", "num_train_epochs", "num_iterations")


class Grpo(Method):
    def __init__(
        self, request: Request, evals: Sequence[TrainedEval], budget: Budget, say: Callable[[str], None]
    ) -> None:
        super().__init__(request, evals, budget, say)
        plan = Plan(
            dynamic_sampling=request.dynamic_sampling or 0,
            next_rows=request.load_next_rows(),
            eval_every=request.eval_every,
            validation=request.validation_amount,
            keep_best=request.keep_best,
        )
        mix = [(override(one.evaluation, input_rows=[one.not_held_out]), one.weight) for one in evals]
        self._setup = self._set_up(mix, Hooks(after_step=self._note_step), plan)
        plan.check_against(self.args)
        if (rows := len(self._setup.dataset)) < (
            needed := self.args.generation_batch_size // self.args.num_generations
        ):
            raise ConfigurationError(
                f"A step takes {needed} prompts, and only {rows} rows are left to train on. Add rows, hold fewer out, "
                "or lower per_device_train_batch_size."
            )

    def new_config(self, given: Mapping[str, Any]) -> Any:
        length = max(map(_longest_episode, self.evals))
        return grpo_config(given, output_dir=str(self.output.folder), max_completion_length=length)

    def prompt_params(self, one: TrainedEval) -> CompletionParams:
        template = training_params(one.params, self.args, "").get("chat_template_kwargs")
        return {"chat_template_kwargs": template} if template else {}

    def _set_up(self, mix: Sequence[tuple[Evaluation, float]], hooks: Hooks, plan: Plan) -> TrainingSetup:
        setup = set_up_training(mix, hooks, self.budget, plan, vllm_base_url=self.request.vllm_base_url)
        for one, in_training in zip(self.evals, setup._run.evals, strict=True):
            in_training.held_out = one.held_out
        return setup

    def rehearse(self) -> None:
        """Each eval plays two episodes in each process. They are neither scored nor stored."""
        if self.args.use_vllm:
            self._check_vllm()
        if self.args.deepspeed or self.args.fsdp:
            return  # Their settings fix the batch's size, and a process can start them only once.
        small = {
            "per_device_train_batch_size": 2,
            "num_generations": 2 * self.args.world_size,
            "gradient_accumulation_steps": 1,
            "max_steps": len(self.evals),
            "shuffle_dataset": False,
            "save_strategy": "no",
            "push_to_hub": False,
            "log_completions": False,
            # A process can start TRL's vLLM only once, so the trainer's model stands in.
            **({"use_vllm": False, "generation_kwargs": None} if self.args.use_vllm else {}),
        }
        given = {name: value for name, value in self.request.trainer.items() if name not in _SIZES}
        setup = self._set_up([(_without_scorer(one), 1) for one in self.evals], Hooks(), Plan())
        # If episodes fail, the first evaluation shows why, from more than two.
        with contextlib.suppress(FailedPreconditionError):
            drop_weights(self._run_trainer(setup, self.config(given | small), None))
        free_memory()

    def _check_vllm(self) -> None:
        args = self.args
        if self.request.vllm_base_url:
            raise ConfigurationError("--vllm-base-url and use_vllm=true each choose where to sample. Keep one.")
        for one in self.evals:
            params = training_params(one.params, args, "")
            options = turn_options({name: value for name, value in params.items() if name != "system_prompt"})
            check_importance_correction(args, constrained=options.constraint(None) is not None)
        if args.vllm_mode == "server":
            url = args.vllm_server_base_url or f"http://{args.vllm_server_host}:{args.vllm_server_port}"
            _wait_for(url, args.vllm_server_timeout, self.say)
        if importlib.util.find_spec("vllm") is None:
            raise ConfigurationError("use_vllm=true needs vLLM. Run: pip install 'trl[vllm]'")

    def train(self, report: TrainingReport) -> None:
        step, checkpoint = self.output.latest_checkpoint()
        if checkpoint and 0 < self.args.max_steps <= step:
            self.say(f"Step {step} has been reached already. For more, raise --steps.")
            self.finish_from_checkpoint(report)
            return
        if checkpoint:
            self.say(f"Resuming from step {step}.")
        self._report = report
        trainer = self._run_trainer(self._setup, self.args, str(checkpoint) if checkpoint else None)
        trainer.save_model()
        report.steps = trainer.state.global_step
        report.best_step = trainer.state.best_global_step if self.request.keep_best else None
        del trainer
        free_memory()

    def _run_trainer(self, setup: TrainingSetup, args: Any, checkpoint: str | None) -> Any:
        with advice_on_memory():
            arguments = setup.trainer_kwargs | {"step_by_step": self.request.step_by_step}
            trainer = self.start.trainer(EpisodeGRPOTrainer, "GRPO", args, **arguments)
            self.name_device(trainer)
            is_rehearsal = setup is not self._setup
            if is_rehearsal:
                self.silence(trainer)
            else:
                trainer.add_callback(_OnLog(self._note_validation))
            try:
                trainer.train(resume_from_checkpoint=checkpoint)
            except BaseException as error:
                setup._run.close(error)
                if is_rehearsal and type(error) in (ValueError, ImportError):
                    raise ConfigurationError(f"GRPOTrainer cannot make a step with these settings: {error}") from error
                raise
        return trainer

    def _note_step(self, rows: list[EvaluationRow]) -> None:
        """There are no rows when the step reused an earlier batch."""
        said, step = [], 0
        for one, report in zip(self._setup._run.evals, self._report.evals, strict=True):
            own = [row for row in rows if row.execution_metadata.experiment_id == one.experiment_id]
            figures = figures_of(own)
            if "reward" not in figures or not (training := own[0].execution_metadata.training):
                continue
            if one.experiment_id and one.experiment_id not in report.training_experiments:
                report.training_experiments.append(one.experiment_id)
            counts = {name: round(figures[name] * len(own)) for name in ("unscored", "replaced")}
            step = training.step
            report.curve.append(StepReward(step=step, reward=figures["reward"], episodes=len(own), **counts))
            notes = "".join(f", {count} of {len(own)} {name}" for name, count in counts.items() if count)
            said.append(f"{self.label(one.name)}reward {figures['reward']:.3f}{notes}")
        if said:
            self.save(self._report)
            last = f"/{self.args.max_steps}" if self.args.max_steps > 0 else ""
            self.say(f"Step {step}{last}: {'; '.join(said)}")

    def _note_validation(self, step: int, logs: Mapping[str, float]) -> None:
        said = []
        for report in self._report.evals:
            if (reward := logs.get(f"validation/{report.eval}/reward")) is not None:
                report.validation.append(ValidationReward(step=step, reward=reward))
                said.append(f"{self.label(report.eval)}reward {reward:.3f}")
        if said:
            self.save(self._report)
            self.say(f"Validation at step {step}: {'; '.join(said)}")


class _OnLog(TrainerCallback):  # type: ignore[misc]
    def __init__(self, listener: Callable[[int, Mapping[str, float]], None]) -> None:
        self._listener = listener

    def on_log(self, args: Any, state: Any, control: Any, logs: Mapping[str, float], **_: Any) -> None:
        self._listener(state.global_step, logs)


def _longest_episode(one: TrainedEval) -> int:
    single_turn = description_of(one.evaluation.rollout_processor).single_turn
    return (single_turn and SamplingSettings.take(dict(one.params)).max_tokens) or _EPISODE_TOKENS


def _without_scorer(one: TrainedEval) -> Evaluation:
    """A judge costs money, and the first evaluation tries it anyway."""

    def nothing(row: EvaluationRow, **_: Any) -> float:
        return 0

    nothing.__name__ = one.name
    rows = one.train[:_REHEARSED_ROWS]
    return override(one.evaluation, function=nothing, mode="pointwise", input_rows=[rows], logger=NoLogger())


def _wait_for(url: str, seconds: float, say: Callable[[str], None]) -> None:
    """As long as TRL would, since the server may have been started along with this."""
    address, deadline, is_first = urlsplit(url), time.monotonic() + seconds, True
    while True:
        try:
            socket.create_connection(
                (address.hostname, address.port or (443 if address.scheme == "https" else 80)), 5
            ).close()
        except OSError as error:
            if time.monotonic() >= deadline:
                raise ConfigurationError(
                    f"TRL's vLLM server at {url} cannot be reached: {error}. Start it, or --set vllm_mode=colocate."
                ) from error
            if is_first:
                say(f"Waiting up to {seconds:g} s for the vLLM server at {url}.")
            is_first = False
            time.sleep(1)
        else:
            return
