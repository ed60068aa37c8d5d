"""One call from an eval to what a trainer needs."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from eval_protocol._spec import Case, Evaluation, Settings, cases_of, override
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import EvaluationRow
from eval_protocol.training._batches import Budget, Hooks, Task
from eval_protocol.training._rows import VALIDATION_SHARE, Progress, Split, interleave, split_together, weighted_evals
from eval_protocol.training._trl._options import what_training_keeps
from eval_protocol.training._trl._trainer import require_trl

if TYPE_CHECKING:
    from eval_protocol.training._trl._run import Plan, TrainingRun

_Eval = Callable[..., Any] | Evaluation


@dataclass(frozen=True, kw_only=True)
class TrainingSetup:
    dataset: Any
    """A `datasets.Dataset` with the columns `prompt` and `row_id`, `eval` in a mix, and `images` if a row has any."""
    rollout_func: Callable[[list[Any], Any], dict[str, list[Any]]]
    reward_func: Callable[..., list[float | None]]
    """Without `rollout_func` it scores the trainer's own replies, which is enough for a single-turn eval."""
    callback: Any
    _run: "TrainingRun"

    @property
    def trainer_kwargs(self) -> dict[str, Any]:
        """For `GRPOTrainer(model, args=config, **setup.trainer_kwargs)`."""
        return {
            "train_dataset": self.dataset,
            "rollout_func": self.rollout_func,
            "reward_funcs": self.reward_func,
            "callbacks": [self.callback],
        }

    @property
    def experiment_id(self) -> str | None:
        """The run's id in the store, once its first batch has started. In a mix, that of the first eval."""
        return self._run.evals[0].experiment_id


def prepare_training(
    function: _Eval | Sequence[_Eval] | Mapping[Any, float],
    *,
    case: int | None = None,
    fixtures: Mapping[str, Any] | None = None,
    vllm_base_url: str | None = None,
    max_unscored: float = 0.5,
    before_collection: Callable[[list[EvaluationRow]], Any] | None = None,
    after_rollout: Callable[[EvaluationRow], Any] | None = None,
    after_step: Callable[[list[EvaluationRow]], Any] | None = None,
    eval_every: int | None = None,
    validation: float | None = None,
    keep_best: bool = False,
    dynamic_sampling: int = 0,
    next_rows: Callable[[Progress], Any] | None = None,
    max_cost: float | None = None,
    **overrides: Any,
) -> TrainingSetup:
    """Make an `@evaluation_test` function the task and the reward of a TRL trainer.

    Turns are sampled by the trainer's model or its vLLM, or by a separate server at `vllm_base_url` that is sent the
    LoRA adapter each step. Training stops when more than `max_unscored` of the last three batches has no score.

    The hooks, sync or async, run on the trainer's thread. `before_collection` gets a batch's rows before they are
    played and `after_rollout` each row once it is scored; what they change counts. `after_step` gets the step's rows
    with their advantages. `case` picks one of several test cases, `fixtures` gives the values that pytest would, and
    other keywords replace the decorator's arguments.

    A dict of several evals gives each one's share of the prompts. With `eval_every`, a share or a number of the
    questions (`validation`, 0.1) is left out of the dataset and scored every so many steps, and with `keep_best` the
    model ends with the weights that did best on them. A group whose rewards are all equal is replaced, up to
    `dynamic_sampling` times. `next_rows` says which rows each batch may draw from. Training stops once other models'
    calls have cost `max_cost` dollars.
    """
    require_trl()
    from eval_protocol.training._trl._run import Plan

    plan = Plan(
        max_unscored=max_unscored,
        dynamic_sampling=dynamic_sampling,
        next_rows=next_rows,
        eval_every=eval_every,
        validation=validation,
        keep_best=keep_best,
    )
    return set_up_training(
        [(override(evaluation, **overrides), weight) for evaluation, weight in weighted_evals(function)],
        Hooks(before_collection=before_collection, after_rollout=after_rollout, after_step=after_step),
        Budget(Settings.from_env(**({} if max_cost is None else {"max_cost": max_cost}))),
        plan,
        case=case,
        fixtures=fixtures,
        vllm_base_url=vllm_base_url,
    )


def set_up_training(
    mix: Sequence[tuple[Evaluation, float]],
    hooks: Hooks,
    budget: Budget,
    plan: "Plan",
    *,
    case: int | None = None,
    fixtures: Mapping[str, Any] | None = None,
    vllm_base_url: str | None = None,
) -> TrainingSetup:
    from eval_protocol.training._trl._eval_in_training import EvalInTraining
    from eval_protocol.training._trl._prompts import EvalPrompts, dataset_of, key_of
    from eval_protocol.training._trl._reward_function import reward_function
    from eval_protocol.training._trl._rollout_function import RolloutFunction, trainers_generation
    from eval_protocol.training._trl._run import TrainingRun

    def generation_for(trainer: Any) -> Any:
        from eval_protocol.training._trl._adapter_server import AdapterServer

        if vllm_base_url and trainer.args.use_vllm:
            raise ConfigurationError("vllm_base_url and use_vllm=True each choose where to sample. Keep one.")
        return AdapterServer(trainer, vllm_base_url) if vllm_base_url else trainers_generation(trainer)

    def task_of(prompt: Any, step: int) -> Task:
        return prompts[run.eval_of(key_of(prompt))].task(prompt, step)

    evals = [
        EvalInTraining(evaluation, chosen, _asked_for(evaluation, fixtures or {}, len(mix)), budget, weight)
        for (evaluation, weight), chosen in zip(mix, choose_cases([one for one, _ in mix], case), strict=True)
    ]
    run = TrainingRun(evals, hooks, budget, plan)
    prompts = {one: EvalPrompts(one.evaluation, one.case, in_a_mix=len(evals) > 1) for one in evals}
    splits = [Split(list(range(len(own.rows))), []) for own in prompts.values()]
    if plan.eval_every:
        rows = [(list(own.rows), one.evaluation.rollout_processor) for one, own in prompts.items()]
        splits = split_together(rows, VALIDATION_SHARE if plan.validation is None else plan.validation, "validation")
    for (one, own), split in zip(prompts.items(), splits, strict=True):
        one.dataset = own.rows
        one.validation = [own.task_at(index, own.shown(own.rows[index])) for index in split.held]
    dataset = dataset_of([(prompts[one], i) for one, split in zip(evals, splits, strict=True) for i in split.train])
    if len(evals) > 1:
        dataset = dataset.select(interleave([len(split.train) for split in splits], [one.weight for one in evals]))
    return TrainingSetup(
        dataset=dataset,
        rollout_func=RolloutFunction(run, task_of, generation_for),
        reward_func=reward_function(run, prompts[evals[0]]),
        callback=run.callback,
        _run=run,
    )


def _asked_for(evaluation: Evaluation, fixtures: Mapping[str, Any], evals: int) -> Mapping[str, Any]:
    """In a mix, a fixture may be meant for another eval."""
    parameters = inspect.signature(evaluation.function).parameters
    takes_any = evals == 1 or any(one.kind is one.VAR_KEYWORD for one in parameters.values())
    return {name: value for name, value in fixtures.items() if takes_any or name in parameters}


def choose_cases(evaluations: Sequence[Evaluation], number: int | None) -> list[Case]:
    """In a mix, the number is for the evals that have a choice."""
    have_a_choice = [one for one in evaluations if len(cases_of(one)) > 1] or evaluations
    return [choose_case(one, number if one in have_a_choice else None) for one in evaluations]


def choose_case(evaluation: Evaluation, number: int | None) -> Case:
    """Cases that differ only in what the trainer replaces, such as the model, count as one."""
    cases = cases_of(evaluation)
    if number is None and all(_trains_alike(case, cases[0]) for case in cases):
        return cases[0]
    if number is None or not 0 <= number < len(cases):
        listed = "; ".join(f"{case.slot}: {case.id}" for case in cases)
        raise ConfigurationError(
            f"{evaluation.name} has {len(cases)} test cases, and one is trained at a time. "
            f"Choose it with case=N, or --case N. They are {listed}."
        )
    return cases[number]


def _trains_alike(a: Case, b: Case) -> bool:
    same_params = what_training_keeps(a.members[0]) == what_training_keeps(b.members[0])
    return same_params and a.kwargs == b.kwargs and (a.data is b.data or list(a.data) == list(b.data))
