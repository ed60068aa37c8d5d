"""Filling a trainer's batch: each eval plays its own groups, and rows may be others than the trainer drew."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from statistics import fmean
from typing import Any

from eval_protocol._engine import result_of, run_blocking
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import EvaluationRow, digest
from eval_protocol.training._batches import Batch, Episode, Generation, Player, Task, gather, rank
from eval_protocol.training._rows import Curriculum
from eval_protocol.training._trl._eval_in_training import EvalInTraining
from eval_protocol.training._trl._prompts import key_of
from eval_protocol.training._trl._run import TrainingRun
from eval_protocol.training._trl._trainer import group_size

Episodes = dict[int, Episode]
NewPlayer = Callable[[EvalInTraining, Batch, int], tuple[Player, Episodes]]
"""From a seed. With the latest attempt at each place in this process's share."""


def seed_of(*parts: object) -> int:
    return int(digest(parts)[:12], 16)


def memory_of(trainer: Any, name: str) -> dict[str, Any]:
    """JSON values that are written with each checkpoint's trainer_state.json, and read back on resuming."""
    memory: dict[str, Any] = trainer.state.stateful_callbacks.setdefault(f"eval_protocol.{name}", {})
    return memory


class Steering:
    """Lasts as long as one trainer's run. All processes take the same path, since each knows every row's score."""

    def __init__(
        self,
        run: TrainingRun,
        trainer: Any,
        generation: Generation,
        new_player: NewPlayer,
        task_of: Callable[[Any, int], Task],
    ) -> None:
        self._run = run
        self._trainer = trainer
        self._generation = generation
        self._new_player = new_player
        self._choice = _Choice(run, trainer, task_of) if run.plan.next_rows or run.plan.dynamic_sampling else None
        self._step, self._seeds_in_step = -1, 0
        self._keys: list[str] = []
        self._episodes: Episodes = {}

    def play(self, batch: Batch) -> Episodes:
        """Gives `batch` its rows and jobs, and the tasks that were played in the end."""
        run, choice = self._run, self._choice if self._trainer.model.training else None
        self._keys = [key for share in gather([task.key for task in batch.tasks]) for key in share]
        self._episodes = {}
        with self._generation.ready():
            if choice:
                choice.begin(() if run.plan.next_rows else self._keys)
                if run.plan.next_rows:
                    choice.swap(batch, batch.groups, self._keys, self._seed())
            self._fill(batch, batch.groups)
            for _ in range(run.plan.dynamic_sampling):
                flat = [group for group in batch.groups if len(set(_scores(batch.rows, group))) < 2]
                if not (choice and flat):
                    break
                run.mark_replaced([batch.rows[index] for group in flat for index in group])
                choice.swap(batch, flat, self._keys, self._seed())
                self._fill(batch, flat)
            # A batch without any score teaches nothing, and some versions of TRL divide by its zero tokens.
            while not any(row.get_score() is not None for row in batch.rows):
                self._fill(batch, batch.groups)
        run.hand_over(batch.rows, self._trainer)
        return self._episodes

    def _fill(self, batch: Batch, groups: Sequence[range]) -> None:
        run, trainer, training = self._run, self._trainer, self._trainer.model.training
        # Steps are numbered as in the trainer's log, where a batch counts towards the step that it is about to make.
        step = trainer.state.global_step + training
        rows, jobs = dict(enumerate(batch.rows)), dict(enumerate(batch.jobs))
        for one in run.evals:
            indices = [index for group in groups if run.eval_of(self._keys[group.start]) is one for index in group]
            if not indices:
                continue
            places = [index - batch.own.start for index in indices if index in batch.own]
            part = Batch([batch.tasks[place] for place in places], group_size(trainer))
            player, episodes = self._new_player(one, part, self._seed())
            run.collect(one, part, player, step, "training" if training else "evaluation", len(self._keys))
            rows.update(zip(indices, part.rows, strict=True))
            jobs.update(zip(places, part.jobs, strict=True))
            self._episodes |= {places[place]: episode for place, episode in episodes.items()}
        batch.rows, batch.jobs = [rows[index] for index in sorted(rows)], [jobs[place] for place in sorted(jobs)]
        if self._choice and training and run.plan.next_rows:
            for group in groups:
                if scores := _scores(batch.rows, group):
                    self._choice.curriculum.note(self._keys[group.start], fmean(scores))

    def _seed(self) -> int:
        """Seeds count from the step, so a resumed run samples what it would have."""
        step = self._trainer.state.global_step
        self._step, self._seeds_in_step = step, self._seeds_in_step + 1 if step == self._step else 0
        return seed_of(self._trainer.args.seed, step, self._seeds_in_step, self._trainer.model.training)


def _scores(rows: Sequence[EvaluationRow], group: range) -> list[float]:
    return [score for index in group if (score := rows[index].get_score()) is not None]


class _Choice:
    """Rows of the trainer's own dataset, so that what the user has filtered out of it stays out."""

    def __init__(self, run: TrainingRun, trainer: Any, task_of: Callable[[Any, int], Task]) -> None:
        self._run, self._trainer, self._task_of = run, trainer, task_of
        self._dataset = dataset = trainer.train_dataset
        setting = "next_rows" if run.plan.next_rows else "dynamic_sampling"
        if not hasattr(dataset, "__len__"):
            raise ConfigurationError(f"{setting} draws from the whole train_dataset, which cannot be an iterable one.")
        if "images" in dataset.column_names:
            raise ConfigurationError(
                f"{setting} cannot be used on rows with images of their own: TRL has taken those of the rows that it "
                "drew. Images from an environment or a tool are no obstacle."
            )
        self._places: dict[str, int] = {}
        for place, prompt in enumerate(dataset["prompt"][:]):
            self._places.setdefault(key_of(prompt), place)
        rows = [(key, run.eval_of(key).name, partial(self._row_at, place)) for key, place in self._places.items()]
        self.curriculum = Curriculum(rows, memory_of(trainer, "curriculum"))
        self._played: set[str] = set()
        self._swapped: dict[int, dict[str, Any]] = {}
        self._calculate_rewards, trainer._calculate_rewards = trainer._calculate_rewards, self._with_swapped_rows

    def _row_at(self, place: int) -> EvaluationRow:
        return self._task_of(self._dataset[place]["prompt"], 0).new_row()

    def begin(self, played: Sequence[str]) -> None:
        self._played, self._swapped = set(played), {}

    def swap(self, batch: Batch, groups: Sequence[range], keys: list[str], seed: int) -> None:
        """Gives these groups other rows, in `batch` and in `keys`."""
        step, tasks = self._trainer.state.global_step, list(batch.tasks)
        evals = [self._run.eval_of(keys[group.start]).name for group in groups]
        drawn = gather([] if rank() else self._draw(evals, step + 1, seed))[0]
        for group, key in zip(groups, drawn, strict=True):
            record = self._dataset[self._places[key]]
            task = self._task_of(record["prompt"], step)
            for index in group:
                keys[index] = key
                if index in batch.own:
                    tasks[index - batch.own.start], self._swapped[index - batch.own.start] = task, record
        batch.tasks = tasks

    def _draw(self, evals: Sequence[str], step: int, seed: int) -> list[str]:
        allowed = None
        if hook := self._run.plan.next_rows:
            progress = self.curriculum.progress(step, len(evals))
            allowed = self.curriculum.allowed(run_blocking(result_of(partial(hook, progress))))
        return self.curriculum.draw(evals, allowed, self._played, seed)

    def _with_swapped_rows(self, inputs: list[dict[str, Any]], prompts: list[Any], *rest: Any, **named: Any) -> Any:
        """Other reward functions, and TRL's table of completions, must get the rows that were played."""
        swapped, self._swapped = self._swapped, {}
        for place, record in swapped.items():
            inputs[place].update(copy.deepcopy(record))
            prompts[place] = inputs[place]["prompt"]
        return self._calculate_rewards(inputs, prompts, *rest, **named)
