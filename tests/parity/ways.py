"""The four ways to play an eval, and what must be the same after each."""

from dataclasses import dataclass, field

import pytest

from eval_protocol import run_evaluation
from eval_protocol.dataset_logger import logger_for
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.runner import Settings
from eval_protocol.training import prepare_training
from tests.parity.evals import EPISODES, GREEDY, REPEATS, Stage
from tests.training.tiny import episodes, grpo

# Beside these, only `created_at`, `pid`, the verdict and a traceback's outer frames may differ.
IDS = ("invocation_id", "experiment_id", "rollout_id", "run_id")
TIMES = ("duration_seconds", "rollout_duration_seconds", "eval_duration_seconds", "experiment_duration_seconds")
CALL_TIMES = ("started_at", "duration_seconds")
# A trainer lists its own sampling settings, which are neutral here, and notes the step, the group and the advantage.
NEUTRAL_SAMPLING = {"top_p": 1.0, "top_k": 0, "repetition_penalty": 1.0}
# Batches of other shapes round differently.
LOGPROB_TOLERANCE = 1e-4


@dataclass
class Played:
    stage: Stage
    ray_workers: int
    error: BaseException | None = None
    trained_on: dict = field(default_factory=dict)
    """What the trainer was given, by rollout id."""
    experiment: object = None
    rows: list = field(default_factory=list)

    def row(self, number):
        return self.rows[number * REPEATS]


def through_run_evaluation(build, played, request):
    run_evaluation(build(played.stage))


def through_ray(build, played, request):
    address = request.getfixturevalue("lasting_workers").address
    run_evaluation(build(played.stage), settings=Settings.from_env(ray=address, ray_workers=played.ray_workers))


def through_pytest(build, played, request):
    pytester = request.getfixturevalue("project")
    pytester.makepyfile(
        test_evals=f"from tests.parity.evals import Stage, {build.__name__}\n"
        f"test_eval = {build.__name__}({played.stage!r})"
    )
    recorder = pytester.inline_run(no_reraise_ctrlc=True)
    if recorder.ret == pytest.ExitCode.INTERRUPTED:
        raise recorder.getcall("pytest_keyboard_interrupt").excinfo.value
    (call,) = [hook.call for hook in recorder.getcalls("pytest_runtest_makereport") if hook.call.when == "call"]
    played.error = call.excinfo and call.excinfo.value


def through_a_trainer(build, played, request):
    setup = prepare_training(build(played.stage), max_unscored=0.9)
    setup._run.evals[0]._seed_is_checked = True  # Its replays would be counted as attempts at a row.

    def rollout_func(prompts, trainer):
        batch = setup.rollout_func(prompts, trainer)
        played.trained_on |= {episode.rollout_id: episode for episode in episodes(batch)}
        return batch

    sizes = {"per_device_train_batch_size": EPISODES, "num_generations": REPEATS, "shuffle_dataset": False}
    arguments = setup.trainer_kwargs | {"rollout_func": rollout_func}
    grpo(played.stage.model, f"{played.stage.folder}/output", arguments, generation_kwargs=GREEDY, **sizes).train()


def play(way, build, played, request):
    """The rows come from the store, which is where every way leaves them."""
    store = logger_for().store
    earlier = {experiment.experiment_id for experiment in store.list_experiments()}
    try:
        way(build, played, request)
    except (ConfigurationError, KeyboardInterrupt) as error:
        played.error = error
    logger_for().flush()
    (played.experiment,) = [found for found in store.list_experiments() if found.experiment_id not in earlier]
    played.rows = list(store.iter_rows(played.experiment.experiment_id))
    return played


def assert_same(played, expected):
    assert len(played.rows) == len(expected.rows) == EPISODES
    for row, expected_row in zip(played.rows, expected.rows, strict=True):
        logprobs, expected_logprobs = [], []
        found = dict(_leaves(_comparable(row), logprobs))
        due = dict(_leaves(_comparable(expected_row), expected_logprobs))
        pairs = {path: (found.get(path, "absent"), due.get(path, "absent")) for path in found | due}
        if differences := [f"{path} is {a!r}, not {b!r}" for path, (a, b) in pairs.items() if a != b]:
            pytest.fail("\n".join([f"Row {row.input_metadata.row_id} differs:", *differences]))
        assert logprobs == pytest.approx(expected_logprobs, abs=LOGPROB_TOLERANCE)
    assert played.experiment.status == expected.experiment.status
    summary, passed = expected.experiment.summary.model_dump(), expected.experiment.passed
    if played.experiment.kind != expected.experiment.kind:
        # Training has no gate, and no k: it meets a question any number of times, with a model that changes.
        summary, passed = summary | {"pass_at_k": None, "pass_all_k": None}, None
    assert played.experiment.summary.model_dump() == summary
    assert played.experiment.passed is passed


def _comparable(row):
    whole = row.model_dump(exclude={"created_at": True, "pid": True, "execution_metadata": {*IDS, *TIMES, "training"}})
    whole["execution_metadata"]["calls"] = [call.model_dump(exclude=set(CALL_TIMES)) for call in row.get_calls()]
    # The verdict is the experiment's, and training has no gate.
    del whole["eval_metadata"]["passed"]
    for holder in (whole["input_metadata"], *whole["execution_metadata"]["calls"]):
        holder["completion_params"] = NEUTRAL_SAMPLING | holder["completion_params"]
    return whole | {"outcome": row.get_outcome(), "score": row.get_score(), "cause": row.get_unscored_cause()}


def _leaves(value, logprobs, path=""):
    """Each value under its path, so that a failure names the field. Logprobs are set aside."""
    if isinstance(value, dict | list) and value:
        for name, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(part, logprobs, f"{path}.{name}")
    elif ".logprobs." in path:
        logprobs.append(value)
    elif path.endswith(".traceback"):
        # Its outer frames are those of whoever called the user's code.
        yield path, value[value.rindex("  File ") :]
    else:
        yield path, value
