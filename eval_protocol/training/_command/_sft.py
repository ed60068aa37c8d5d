"""`ep train --sft-rounds`: sample, keep each question's best rollout, and train on those, as in STaR.

A round is to this what a step is to GRPO: checkpoints, the curve and validation go by its number.
"""

from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import Any

from eval_protocol.exceptions import ConfigurationError, FailedPreconditionError
from eval_protocol.training._batches import Budget, gather, urls_in
from eval_protocol.training._command._configs import sft_config
from eval_protocol.training._command._evals import TrainedEval
from eval_protocol.training._command._method import Method
from eval_protocol.training._command._output import StepReward, TrainingReport, ValidationReward
from eval_protocol.training._command._request import Request
from eval_protocol.training._command._start import Start, advice_on_memory, drop_weights, free_memory
from eval_protocol.training._rows import best_rollouts, interleave, sft_records
from eval_protocol.training._trl import SAMPLING, check_trainable, require_trl

_Records = list[dict[str, list[int]]]

# By their names in GRPOConfig. SFTConfig has no sampling.
_SAMPLING_DEFAULTS = {"num_generations": 8, "temperature": 1.0}
_WOULD_CHANGE_THE_TOKENS = (
    *("max_length", "packing", "dataset_kwargs", "chat_template_path", "eos_token"),
    *("completion_only_loss", "assistant_only_loss"),
)


class Sft(Method):
    def __init__(
        self, request: Request, evals: Sequence[TrainedEval], budget: Budget, say: Callable[[str], None]
    ) -> None:
        if name := next((name for name in _WOULD_CHANGE_THE_TOKENS if name in request.trainer), None):
            raise ConfigurationError(f"--set {name}: SFT trains on the sampled tokens as they are. Leave it out.")
        self._samples, self._temperature = (request.trainer.get(*item) for item in _SAMPLING_DEFAULTS.items())
        if type(self._samples) is not int or self._samples < 1:
            raise ConfigurationError(f"--set num_generations is {self._samples!r}; use a whole number, at least 1.")
        if not isinstance(self._temperature, int | float) or self._temperature < 0:
            raise ConfigurationError(f"--set temperature is {self._temperature!r}; use a number from 0.")
        for one in evals:
            check_trainable(one.evaluation)
            if one.evaluation.mode == "groupwise":
                raise ConfigurationError(f'{one.name} ranks several models, and SFT samples one. Use mode="question".')
            if any(urls_in(row.messages) for row in one.train):
                raise ConfigurationError(f"{one.name} has images, and SFT is given only token ids. Train it with GRPO.")
        super().__init__(request, evals, budget, say)

    def new_config(self, given: Mapping[str, Any]) -> Any:
        own = {name: value for name, value in given.items() if name not in _SAMPLING_DEFAULTS}
        return sft_config(own, output_dir=str(self.output.folder))

    def rehearse(self) -> None:
        if self.args.deepspeed or self.args.fsdp:
            return  # A process can start them only once.
        args = self.config({**self.request.trainer, "max_steps": 1, "push_to_hub": False})
        with advice_on_memory():
            trainer = self._trainer(self.start, args, [{"input_ids": [0, 1], "labels": [0, 1]}] * args.world_size)
            self.silence(trainer)
            try:
                trainer.train()
            except (ValueError, ImportError) as error:
                raise ConfigurationError(f"SFTTrainer cannot make a step with these settings: {error}") from error
        drop_weights(trainer)
        del trainer
        free_memory()

    def train(self, report: TrainingReport) -> None:
        done, rounds = self.output.latest_checkpoint()[0], self.request.sft_rounds or 0
        if done >= rounds:
            self.say(f"Round {done} has been reached already. For more, raise --sft-rounds.")
        elif done:
            self.say(f"Resuming from round {done}.")
        elif self.request.eval_every and self.is_main:
            self._validate(report, 0, self.start.name)
        for number in range(done + 1, rounds + 1):
            start = Start(str(self.output.checkpoint(number - 1)), None) if number > 1 else self.start
            records = gather(self._sample(report, number, start.name) if self.is_main else [])[0]
            if not records:
                bar = "above the mean" if self.request.min_score is None else "--min-score"
                if number == 1:
                    raise FailedPreconditionError(f"No rollout scored {bar}, so there is nothing to train on.")
                self.say(f"No rollout scored {bar}, so there is nothing more to train on.")
                break
            self._train_round(report, number, start, records)
        self.finish_from_checkpoint(report)

    def _sample(self, report: TrainingReport, number: int, model: str) -> _Records:
        kept: list[tuple[list[_Records], float]] = []
        for one, own in zip(self.evals, report.evals, strict=True):
            params = {name: value for name, value in one.params.items() if name not in (*SAMPLING, "seed")}
            params["temperature"] = self._temperature
            (result,) = one.evaluate([model], "training", params, num_runs=self._samples, aggregation_method="mean")
            best = best_rollouts(result.rows(), self.request.min_score)
            episodes, reward = len(one.train) * self._samples, result.summary.score or 0
            unscored = episodes - result.summary.scored
            own.curve.append(StepReward(step=number, reward=reward, episodes=episodes, unscored=unscored))
            own.training_experiments.append(result.experiment.experiment_id)
            self.say(
                f"Round {number}/{self.request.sft_rounds}: {self.label(one.name)}reward {reward:.3f}, "
                f"{len(best):,} of {episodes:,} rollouts kept"
            )
            if best:
                kept.append(([sft_records([row]) for row in best], one.weight))
        if not kept:
            return []
        rollouts = [records for of_eval, _ in kept for records in of_eval]
        places = interleave([len(of_eval) for of_eval, _ in kept], [weight for _, weight in kept])
        return [record for place in places for record in rollouts[place]]

    def _train_round(self, report: TrainingReport, number: int, start: Start, records: _Records) -> None:
        folder = self.output.checkpoint(number)
        with advice_on_memory():
            trainer = self._trainer(start, self.args, records)
            trainer.train()
        trainer.save_model(str(folder))
        state = trainer.state
        del trainer
        free_memory()
        if self.is_main:
            every = self.request.eval_every
            if every and (number % every == 0 or number == self.request.sft_rounds):
                self._validate(report, number, str(folder))
            state.best_global_step = self._best_round(report) if self.request.keep_best else None
            self.save(report)
            self.output.complete_checkpoint(number, state)
        gather(None)  # The others wait for the checkpoint.

    def _trainer(self, start: Start, args: Any, records: _Records) -> Any:
        from datasets import Dataset

        trainer = start.trainer(require_trl().SFTTrainer, "SFT", args, train_dataset=Dataset.from_list(records))
        self.name_device(trainer)
        return trainer

    def _validate(self, report: TrainingReport, number: int, model: str) -> None:
        for one, own in zip(self.evals, report.evals, strict=True):
            reward = one.evaluate([model], "validation")[0].summary.score or 0
            own.validation.append(ValidationReward(step=number, reward=reward))
            self.say(f"Validation at round {number}: {self.label(one.name)}reward {reward:.3f}")

    def _best_round(self, report: TrainingReport) -> int | None:
        """Of equals, the latest."""
        weights = [own.weight for own in report.evals]
        rounds = zip(*(own.validation for own in report.evals), strict=True)
        means = [(fmean([point.reward for point in points], weights), points[0].step) for points in rounds]
        return max(((mean, number) for mean, number in means if number), default=(0, None))[1]
