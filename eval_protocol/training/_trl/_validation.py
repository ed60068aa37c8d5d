"""Scoring the model in training on rows that it is not trained on, and keeping the step that did best."""

import math
import warnings
from pathlib import Path
from statistics import fmean
from typing import Any

from eval_protocol.models import EvaluationRow
from eval_protocol.training._batches import Batch, Generation, figures_of, rank
from eval_protocol.training._trl._eval_in_training import EvalInTraining
from eval_protocol.training._trl._run import TrainingRun
from eval_protocol.training._trl._steering import NewPlayer, seed_of


class Validation:
    """Episodes are sampled as in training, with the same seeds each time, and no loss is computed."""

    def __init__(self, run: TrainingRun, trainer: Any, generation: Generation, new_player: NewPlayer) -> None:
        self._run = run
        self._trainer = trainer
        self._generation = generation
        self._new_player = new_player
        run.plan.check_against(trainer.args)
        if run.plan.keep_best:
            trainer.args.load_best_model_at_end = True

    def at_start(self) -> None:
        if self._trainer.state.global_step == 0 and self._trainer.is_in_train:
            self._trainer.log(self._figures())

    def at_step_end(self) -> None:
        trainer, state = self._trainer, self._trainer.state
        if state.global_step % (self._run.plan.eval_every or 1) and state.global_step < state.max_steps:
            return
        if trainer.args.use_vllm and trainer._last_loaded_step != state.global_step:
            trainer.vllm_generation.sync_weights()
            trainer._last_loaded_step = state.global_step
        figures = self._figures()
        for name, value in figures.items():
            trainer._metrics["train"][name].append(value)
        trainer.control.should_log = True
        if self._run.plan.keep_best:
            self._keep_if_best(figures.get("validation/reward"))

    def _keep_if_best(self, reward: float | None) -> None:
        """The trainer spares its best checkpoint, and the checkpoint that names a new best is that one."""
        trainer, state = self._trainer, self._trainer.state
        if reward is not None and reward >= (-math.inf if state.best_metric is None else state.best_metric):
            state.best_metric, state.best_global_step = reward, state.global_step
            trainer.control.should_save = True
        if state.best_global_step:
            state.best_model_checkpoint = str(Path(trainer.args.output_dir, f"checkpoint-{state.best_global_step}"))

    def _figures(self) -> dict[str, float]:
        evals = self._run.evals
        figures: dict[str, float] = {}
        with self._generation.ready():
            for one in evals:
                own = figures_of(self._play(one))
                del own["replaced"]
                if own["unscored"] > self._run.plan.max_unscored:
                    own.pop("reward", None)
                    warnings.warn(
                        f"{own['unscored']:.0%} of {one.name}'s validation episodes have no score, so step "
                        f"{self._trainer.state.global_step} has no validation reward.",
                        stacklevel=1,
                    )
                figures |= {f"validation/{one.name}/{name}": value for name, value in own.items()}
        rewards = [figures[name] for one in evals if (name := f"validation/{one.name}/reward") in figures]
        if len(rewards) == len(evals):
            figures["validation/reward"] = fmean(rewards, [one.weight for one in evals])
        return figures

    def _play(self, one: EvalInTraining) -> list[EvaluationRow]:
        """In batches no larger than training's, so that it needs no more memory and no more environments."""
        args, repeats, rows = self._trainer.args, one.evaluation.num_runs, []
        at_once = max(1, args.generation_batch_size // repeats)
        for start in range(0, len(one.validation), at_once):
            tasks = [task for task in one.validation[start : start + at_once] for _ in range(repeats)]
            share = -(-len(tasks) // args.world_size)
            batch = Batch(tasks[rank() * share : (rank() + 1) * share], repeats)
            player, _ = self._new_player(one, batch, seed_of(args.seed, one.name, start))
            one.journal("training", player.params, args.num_generations)  # Validation's experiment names it.
            self._run.collect(one, batch, player, self._trainer.state.global_step, "validation", len(tasks))
            rows += batch.rows
        one.journals["validation"].end_step()
        return rows
