"""Rollout functions for an OpenEnv environment, on prompts that come from any dataset."""

import dataclasses
import importlib
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from eval_protocol._spec import Evaluation, Settings, evaluations_in, import_file, override
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import EvaluationRow
from eval_protocol.rollouts import OpenEnvRolloutProcessor, RolloutProcessor, reconfigured
from eval_protocol.training._batches import Budget, Hooks, Task
from eval_protocol.training._trl._options import refuse_other_sampling, what_training_keeps
from eval_protocol.training._trl._setup import choose_case
from eval_protocol.training._trl._trainer import model_name, require_trl

RolloutFunc = Callable[[list[Any], Any], dict[str, list[Any]]]

_DEFAULT_VLLM_MODEL = "Qwen/Qwen2.5-7B"
_LOCAL = ("", "hf/", "vllm/", "hosted_vllm/")
_DEFAULT_STEPS = 8


def create_openenv_rollout_func(
    env_factory: Callable[[], Any] | None = None,
    prompt_builder: Callable[..., Any] | None = None,
    action_parser: Callable[[Any], Any] | None = None,
    model: str | None = None,
    max_steps: int | None = None,
    *,
    completion_params: Mapping[str, Any] | None = None,
    concurrency: int | None = None,
    processor_cls: type[RolloutProcessor] | None = None,
    processor_kwargs: Mapping[str, Any] | None = None,
    env_path: str | os.PathLike[str] | None = None,
    **environment: Any,
) -> RolloutFunc:
    """A `rollout_func` for GRPOTrainer that plays one episode for each prompt, with the trainer's model or its vLLM.

    Reward functions get `step_rewards`, a list for each episode, and `eval_score`, which is their sum. With `env_path`,
    a module or file, its first eval supplies the environment, `eval_score` and `max_steps`, which is otherwise 8.
    A `reset` or `seed` column of the trainer's dataset gives each prompt its arguments for `reset`.
    `completion_params` may set `max_tokens` for a turn, `stop` and `system_prompt`. Other keywords are those of
    OpenEnvRolloutProcessor, and the hooks and `max_unscored` of `prepare_training`.
    """
    given = {"env_factory": env_factory, "prompt_builder": prompt_builder, "action_parser": action_parser}
    params = {**(completion_params or {}), **({"model": model} if model else {})}
    settings = given | environment | dict(processor_kwargs or {})
    return _rollout_func(settings, processor_cls, env_path, params, max_steps, concurrency, None)


def create_openenv_vllm_rollout_func(
    env_factory: Callable[[], Any] | None = None,
    prompt_builder: Callable[..., Any] | None = None,
    action_parser: Callable[[Any], Any] | None = None,
    vllm_base_url: str = "http://localhost:8000",
    vllm_model: str = _DEFAULT_VLLM_MODEL,
    max_steps: int | None = None,
    *,
    completion_params: Mapping[str, Any] | None = None,
    concurrency: int | None = None,
    processor_cls: type[RolloutProcessor] | None = None,
    processor_kwargs: Mapping[str, Any] | None = None,
    env_path: str | os.PathLike[str] | None = None,
    **environment: Any,
) -> RolloutFunc:
    """Like `create_openenv_rollout_func`, and always sampling with vLLM.

    A trainer with `use_vllm=True` has its own, colocated or in server mode, and that one is used. Otherwise the server
    at `vllm_base_url` is sent the LoRA adapter each step; it must serve `vllm_model`, if that is given.
    """
    given = {"env_factory": env_factory, "prompt_builder": prompt_builder, "action_parser": action_parser}
    settings = given | environment | dict(processor_kwargs or {})
    server = vllm_base_url, None if vllm_model == _DEFAULT_VLLM_MODEL else vllm_model
    return _rollout_func(settings, processor_cls, env_path, completion_params or {}, max_steps, concurrency, server)


def openenv_episodes(row: EvaluationRow) -> float:
    """The sum of the environment's rewards."""
    return row.get_total_reward()


def _rollout_func(
    settings: dict[str, Any],
    processor_cls: type[RolloutProcessor] | None,
    env_path: str | os.PathLike[str] | None,
    params: Mapping[str, Any],
    max_steps: int | None,
    concurrency: int | None,
    server: tuple[str, str | None] | None,
) -> RolloutFunc:
    require_trl()
    from eval_protocol.training._trl._eval_in_training import EvalInTraining
    from eval_protocol.training._trl._prompts import bare_task
    from eval_protocol.training._trl._reset_column import ResetColumn
    from eval_protocol.training._trl._rollout_function import EVERY_EVALUATION, RolloutFunction, trainers_generation
    from eval_protocol.training._trl._run import Plan, TrainingRun

    resets: ResetColumn | None = None

    def task_of(prompt: Any, step: int) -> Task:
        return bare_task(prompt, step, resets.of(prompt, training=step != EVERY_EVALUATION) if resets else None)

    def generation_for(trainer: Any) -> Any:
        from eval_protocol.training._trl._adapter_server import AdapterServer

        nonlocal resets
        resets = ResetColumn(trainer)
        # Only the trainer can tell: openai/gpt-oss-20b is a hosted model's name, and a Hub model's too.
        if (model := params.get("model")) and model not in [prefix + model_name(trainer) for prefix in _LOCAL]:
            raise ConfigurationError(_not_in_training(model))
        refuse_other_sampling(params, trainer.args)
        return AdapterServer(trainer, *server) if server and not trainer.args.use_vllm else trainers_generation(trainer)

    settings = {name: value for name, value in settings.items() if value is not None}
    hooks = Hooks(**{hook.name: settings.pop(hook.name, None) for hook in dataclasses.fields(Hooks)})
    plan = Plan(max_unscored=settings.pop("max_unscored", 0.5))
    evaluation = _evaluation(settings, processor_cls, env_path)
    if max_steps is not None:
        evaluation = override(evaluation, steps=max_steps)
    if concurrency is not None:
        evaluation = override(evaluation, max_concurrent_rollouts=concurrency)
    case = choose_case(evaluation, 0)
    case = dataclasses.replace(case, members=(what_training_keeps(case.members[0]) | what_training_keeps(params),))
    budget = Budget(Settings.from_env())
    run = TrainingRun([EvalInTraining(evaluation, case, {}, budget)], hooks, budget, plan)
    return RolloutFunction(run, task_of, generation_for)


def _evaluation(
    settings: dict[str, Any], processor_cls: type[RolloutProcessor] | None, env_path: str | os.PathLike[str] | None
) -> Evaluation:
    if env_path is None:
        processor = (processor_cls or OpenEnvRolloutProcessor)(**settings)
        return Evaluation(openenv_episodes, input_messages=[[[]]], rollout_processor=processor, steps=_DEFAULT_STEPS)
    path = os.fspath(env_path)
    module = import_file(Path(path)) if path.endswith(".py") else importlib.import_module(path)
    evaluation = next(iter(evaluations_in(module).values()), None)
    if evaluation is None:
        raise ConfigurationError(f"env_path is {path!r}, which has no @evaluation_test function.")
    if not (settings or processor_cls):
        return evaluation
    own = evaluation.rollout_processor
    if not isinstance(own, OpenEnvRolloutProcessor):
        raise ConfigurationError(
            f"The eval in {path} uses {type(own).__name__}, which does not take {', '.join(settings)}. Leave them out."
        )
    return override(evaluation, rollout_processor=reconfigured(own, settings, processor_cls))


def _not_in_training(model: str) -> str:
    return (
        f"model={model!r} is not the model in training. GRPO learns from its own policy's samples, with their exact "
        "tokens and logprobs, and a hosted or other model gives neither. Leave model out: the trainer's is used."
    )
