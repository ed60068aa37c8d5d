"""One call from an eval to what a trainer needs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from eval_protocol._spec import Case, Evaluation, cases_of, override
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import EvaluationRow
from eval_protocol.training._batches import Hooks
from eval_protocol.training._trl._options import what_training_keeps
from eval_protocol.training._trl._trainer import require_trl

if TYPE_CHECKING:
    from eval_protocol.training._trl._run import TrainingRun


@dataclass(frozen=True, kw_only=True)
class TrainingSetup:
    dataset: Any
    """A `datasets.Dataset` with the columns `prompt` and `row_id`, and `images` if a row has any."""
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
        """The run's id in the store, once its first batch has started."""
        return self._run.experiment_id


def prepare_training(
    function: Callable[..., Any] | Evaluation,
    *,
    case: int | None = None,
    fixtures: Mapping[str, Any] | None = None,
    vllm_base_url: str | None = None,
    max_unscored: float = 0.5,
    before_collection: Callable[[list[EvaluationRow]], Any] | None = None,
    after_rollout: Callable[[EvaluationRow], Any] | None = None,
    after_step: Callable[[list[EvaluationRow]], Any] | None = None,
    **overrides: Any,
) -> TrainingSetup:
    """Make an `@evaluation_test` function the task and the reward of a TRL trainer.

    Turns are sampled by the trainer's model or its vLLM, or by a separate server at `vllm_base_url` that is sent the
    LoRA adapter each step. Training stops when more than `max_unscored` of the last three batches has no score.

    The hooks, sync or async, run on the trainer's thread. `before_collection` gets a batch's rows before they are
    played and `after_rollout` each row once it is scored; what they change counts. `after_step` gets the step's rows
    with their advantages. `case` picks one of several test cases, `fixtures` gives the values that pytest would, and
    other keywords replace the decorator's arguments.
    """
    require_trl()
    from eval_protocol.training._trl._prompts import EvalPrompts
    from eval_protocol.training._trl._reward_function import reward_function
    from eval_protocol.training._trl._rollout_function import RolloutFunction, trainers_generation
    from eval_protocol.training._trl._run import TrainingRun

    def generation_for(trainer: Any) -> Any:
        from eval_protocol.training._trl._adapter_server import AdapterServer

        if vllm_base_url and trainer.args.use_vllm:
            raise ConfigurationError("vllm_base_url and use_vllm=True each choose where to sample. Keep one.")
        return AdapterServer(trainer, vllm_base_url) if vllm_base_url else trainers_generation(trainer)

    evaluation = override(Evaluation.of(function), **overrides)
    chosen = choose_case(evaluation, case)
    hooks = Hooks(before_collection=before_collection, after_rollout=after_rollout, after_step=after_step)
    run = TrainingRun(evaluation, chosen, fixtures or {}, hooks, max_unscored)
    prompts = EvalPrompts(evaluation, chosen)
    run.dataset = prompts.rows
    return TrainingSetup(
        dataset=prompts.dataset(),
        rollout_func=RolloutFunction(run, prompts.task, generation_for),
        reward_func=reward_function(run, prompts),
        callback=run.callback,
        _run=run,
    )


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
