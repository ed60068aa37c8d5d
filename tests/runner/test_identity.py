"""Resume and the cache reuse nothing whose cause has changed, and name what they cannot compare."""

import copy
import json
import os
import pickle
import subprocess
import sys
import threading
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import pytest
from pydantic import create_model

from eval_protocol import AgentRolloutProcessor, NoOpRolloutProcessor, SingleTurnRolloutProcessor, run_evaluation
from eval_protocol._spec import Evaluation, RunIdentity, cases_of, changes_between, reply_identity
from eval_protocol.dataset_logger import logger_for
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.rollouts import description_of
from eval_protocol.runner import Settings
from eval_protocol.runner._prepare import prepare
from tests.support.evals import is_right, make_eval, run_one, sums

RESUME = Settings(resume=True)

EVAL = """
import dataclasses, enum, functools, os, re, sys, time, uuid
from pathlib import Path
from pydantic import BaseModel
from eval_protocol import *
from eval_protocol.actions import ChoiceFormat, Constraint
from eval_protocol.rollouts import EnvironmentRolloutProcessor, OpenEnvRolloutProcessor
import shop_helpers

HERE = Path(__file__).parent
STARTED, RUN = time.time(), uuid.uuid4().hex
API_KEY = "first-key"
PRICES = {"tea": "@constant", "sizes": {"s", "m", "l", "xl"}}
PATTERN = re.compile("@pattern")

class Colour(enum.Enum):
    RED = "@enum"

class Order(BaseModel):
    item: str = "@argument model"

@dataclasses.dataclass
class Base:
    unit: str = "@field default"
    def describe(self):
        return "@inherited"

class Pad(Base):
    LIMIT = "@class constant"
    @property
    def title(self):
        return "@getter"
    def get(self):
        return "@method"

@functools.cache
def helper():
    return "@helper"  # a comment

def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs) or "@decorator"
    return wrapper

@logged
def price(order: Order, currency: str = "@default"):
    "@docstring"
    import shop_late
    print(STARTED, RUN, API_KEY, HERE / "notes.txt", os.environ.get("SHOP_URL"), os.getenv("SHOP_MODE"))
    return PRICES, PATTERN, Colour.RED, helper(), shop_helpers.tax(), shop_late.RATE

def weigh(unit):
    return "@partial's function"

def closing(over):
    def close():
        return over
    return close

class Game:
    def reset(self, seed): return "@environment"

class Own(SingleTurnRolloutProcessor):
    def __init__(self, options):
        self.client = object()
    async def rollout(self, row, config):
        return "@own processor"

def grade(row):
    return "@scorer's helper"

def make(processor, **more):
    rows = [[EvaluationRow(messages=[Message(role="user", content="Hi")])]]
    @evaluation_test(input_rows=rows, rollout_processor=processor, **more)
    def test(row, **kwargs):
        return grade(row)
    return test

tools = [price, functools.partial(weigh, "@partial's argument"), closing("@closure"), Base("@instance").describe]
EVALS = [
    make(AgentRolloutProcessor(tools), evaluation_test_kwargs=[{"judge": lambda: "@kwarg"}]),
    make(AgentRolloutProcessor(lambda row: [Pad().get]), mcp_config_path=str(HERE / "mcp.json")),
    make(SingleTurnRolloutProcessor(constraint=Constraint(regex="@constraint"))),
    make(EnvironmentRolloutProcessor(Game, action_format=ChoiceFormat(["@format"]))),
    make(OpenEnvRolloutProcessor(env_command=[sys.executable, HERE / "shop_env.py"])),
    make(Own({"style": "@own argument"}), rollout_processor_kwargs={"hook": lambda: "@processor kwarg"}),
]
"""
FILES = {
    "shop_eval.py": EVAL,
    "shop_helpers.py": "def tax():\n    return '@module'\ndef unused():\n    return 'unrelated'\n",
    "shop_late.py": "RATE = '@late import'  # a comment\n",
    "shop_env.py": "print('@server')\n",
    "shop_mcp.py": "import shop_store\nprint('@mcp script')  # a comment\n",
    "shop_store.py": "STOCK = '@mcp import'\n",
    "pytest.ini": "",
}
EDITS = {
    "rollout_processor.tools": [
        *["constant", "pattern", "enum", "argument model", "field default", "inherited", "class constant", "getter"],
        *["method", "helper", "decorator", "default", "docstring", "partial's function", "partial's argument"],
        *["closure", "instance", "module", "late import"],
    ],
    "rollout_processor.constraint": ["constraint"],
    "rollout_processor.factory": ["environment"],
    "rollout_processor.action_format": ["format"],
    "rollout_processor.env_command": ["server"],
    "rollout_processor.options": ["own argument"],
    "rollout_processor": ["own processor"],
    "rollout_processor_kwargs": ["processor kwarg"],
    "the MCP server shop": ["mcp script", "mcp import"],
    "scoring function": ["scorer's helper"],
    "evaluation_test_kwargs": ["kwarg"],
}
MARKS = """
import shop_eval
from eval_protocol._spec import Evaluation, RunIdentity, cases_of
found = [RunIdentity(each, cases_of(each)[0], 0) for each in map(Evaluation.of, shop_eval.EVALS)]
"""


def write(folder, old="", new=""):
    folder.mkdir()
    server = {"command": sys.executable, "args": [str(folder / "shop_mcp.py")], "env": {"SHOP_API_KEY": "first-key"}}
    for name, text in {**FILES, "mcp.json": json.dumps({"mcpServers": {"shop": server}})}.items():
        (folder / name).write_text(text.replace(old, new))
    return folder


def identities(folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        try:
            exec(MARKS, scope := {})
        finally:
            for name in FILES:
                sys.modules.pop(name.removesuffix(".py"), None)
    return scope["found"]


def changed(before, after):
    return {name for old, new in zip(before, after, strict=True) for name in changes_between(old.marks, new.marks)}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return identities(write(tmp_path_factory.mktemp("identity") / "original"))


@pytest.mark.parametrize(("setting", "edit"), [(setting, edit) for setting, edits in EDITS.items() for edit in edits])
def test_an_edit_is_laid_to_the_setting_that_rests_on_it(original, tmp_path, setting, edit):
    assert changed(original, identities(write(tmp_path / "edited", f"@{edit}", "edited"))) == {setting}


@pytest.mark.parametrize("edit", [("a comment", "another\n\n"), ("first-key", "second-key"), ("unrelated", "other")])
def test_comments_keys_and_unused_code_change_nothing(original, tmp_path, edit):
    assert changed(original, identities(write(tmp_path / "edited", *edit))) == set()


def test_another_process_and_checkout_has_the_same_marks(original, tmp_path):
    script = MARKS + "import json; print(json.dumps([each.marks for each in found]))"
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=write(tmp_path / "other"), capture_output=True, check=True
    )
    assert json.loads(done.stdout) == [each.marks for each in original]


def test_an_address_from_the_environment_is_compared_and_the_rest_is_named(original, tmp_path, monkeypatch):
    assert {"$SHOP_MODE", "STARTED (new in each process)", "the files at HERE"} <= set(original[0].not_compared)
    monkeypatch.setenv("SHOP_URL", "http://shop.invalid")
    assert changed(original, identities(write(tmp_path / "moved"))) == {"rollout_processor.tools"}


def marks_of(**params):
    return reply_identity({"model": "openai/m", **params})[0]


@pytest.mark.parametrize(
    ("name", "one", "other"),
    [
        ("x-model-route", "llama-3.1-70b-instruct", "llama-3.1-8b-instruct"),
        ("x-routing-key", "3f9a1c77d2e84b06a1", "9b1e44c0aa7d4f21c3"),
        ("x-portkey-provider", "openai", "groq"),
        ("x-max-tokens", "10", "20"),
        ("x-auth-model", "large", "small"),
        ("x-pool", "3f9a1c77d2e84b06a1", "9b1e44c0aa7d4f21c3"),
    ],
)
def test_a_header_that_may_route_is_compared_and_not_stored(name, one, other):
    assert marks_of(extra_headers={name: one}) != marks_of(extra_headers={name: other})
    assert not any(mark.strip('"') == one for mark in marks_of(extra_headers={name: one}).values())


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("Authorization", "{}"),
        ("x-api-key", "{}"),
        ("x-gateway-token", "{}"),
        ("x-any", "Bearer {}"),
        ("x-any", "sk-{}"),
    ],
)
def test_a_key_leaves_no_mark(name, form):
    key = form.format("3f9a1c77d2e84b06a1")
    assert marks_of(extra_headers={name: key}, api_key=key) == marks_of()


def test_a_header_that_holds_a_key_variable_leaves_no_mark(monkeypatch):
    monkeypatch.setenv("GATEWAY_KEY", "3f9a1c77d2e84b06a1")
    assert marks_of(extra_headers={"x-any": os.environ["GATEWAY_KEY"]}) == marks_of()


def test_what_redaction_hides_in_parameters_is_still_compared(monkeypatch):
    routes = [marks_of(extra_body={"routing_key": f"llama-3.1-{size}-instruct"}) for size in ("8b", "70b", "8b")]
    formats = [marks_of(response_format=create_model("Out", **{name: (str, ...)})) for name in ("a", "b", "a")]
    addresses = []
    for address in ("one", "two", "one"):
        monkeypatch.setenv("AZURE_API_BASE", f"https://{address}.invalid")
        addresses.append(marks_of(model="azure/m"))
    for first, second, again in (routes, formats, addresses):
        assert first == again != second
    assert reply_identity({"model": "openai/m", "hook": threading.Thread, "http_client": object()})[1] == [
        "completion_params.http_client"
    ]


def test_weights_count_by_their_content_and_an_adapters_base_too(tmp_path):
    base, adapter = tmp_path / "base", tmp_path / "adapter"
    base.mkdir(), adapter.mkdir()
    (adapter / "adapter_config.json").write_text(json.dumps({"base_model_name_or_path": str(base)}))
    seen = []
    for weights in (b"one", b"other", b"one"):
        (base / "model.safetensors").write_bytes(weights)
        (adapter / "ep_train.json").write_text(str(len(seen)))
        seen.append(marks_of(model=f"hf/{adapter}"))
    assert seen[0] == seen[2] != seen[1]


def test_a_routing_header_is_neither_resumed_nor_replayed(model_server):
    def run(route, settings):
        params = [model_server.params(extra_headers={"x-model-route": f"llama-3.1-{route}-instruct"})]
        return run_one(is_right, sums(2), model_server, settings, completion_params=params)

    run("70b", Settings(cache=True))
    with pytest.raises(ConfigurationError, match=r"extra_headers has changed \(in x-model-route\)"):
        run("8b", RESUME)
    run("8b", Settings(cache=True))
    assert len(model_server.requests) == 4


LOG, COUNT, TABLE = [], 0, {"tea": 1}


class Shop:
    def __init__(self):
        self.price, self.calls = 1, 0

    def buy(self, seen):
        global COUNT
        COUNT += TABLE["tea"]
        self.calls += 1
        self.client = threading.Thread()
        LOG.append(Shop())
        seen.append(COUNT)


class Calling(NoOpRolloutProcessor):
    def __init__(self, tool):
        self.tool = tool

    async def rollout(self, row, config):
        self.tool()
        config.kwargs["log"].append("called")
        return row


def test_state_that_a_run_changes_does_not_stop_a_resume_but_an_edit_beside_it_does(monkeypatch):
    shop, seen, kwargs = Shop(), [], {"log": []}

    def run(settings=None):
        processor = Calling(partial(shop.buy, seen))
        return run_one(is_right, sums(2), None, settings, rollout_processor=processor, rollout_processor_kwargs=kwargs)

    first, second = run().experiment, run().experiment
    assert (shop.calls, first.fingerprint) == (4, second.fingerprint)
    LOG.append("written by a call that outlived the run")
    resumed = run(RESUME)
    assert resumed.experiment.experiment_id == second.experiment_id
    assert "LOG (changed in place)" in resumed.notes[0]
    shop.price = 2
    monkeypatch.setitem(TABLE, "tea", 2)
    with pytest.raises(ConfigurationError, match=r"tool has changed \(in TABLE, buy.self.price\). Undo"):
        run(RESUME)


def test_a_scorers_helper_is_rescored_then_resumed():
    def scoring(weight):
        def grade(row):
            return weight

        return grade

    run_one(scoring(0), sums(2))
    with pytest.raises(ConfigurationError, match=r"scoring function has changed \(in .*weight\).*--ep-rescore"):
        run_one(scoring(1), sums(2), settings=RESUME)
    run_one(scoring(1), sums(2), settings=Settings(rescore="latest"))
    assert run_one(scoring(1), sums(2), settings=RESUME).summary.score == 1


def prepared(function, settings, cleanups, fixtures=None):
    evaluation = Evaluation.of(function)
    return prepare(evaluation, cases_of(evaluation)[0], settings, fixtures or {}, cleanups)


def test_a_fixtures_value_is_compared():
    def grade(row, rubric):
        return 1

    function = make_eval(grade, sums(1))
    with ExitStack() as cleanups:
        (track,) = prepared(function, Settings(), cleanups, {"rubric": {"strict": True}}).tracks
        logger_for().log_experiment(track.experiment.model_copy(update={"status": "aborted"}))
        with pytest.raises(ConfigurationError, match=r"the fixture rubric has changed.*--ep-rescore"):
            prepared(function, RESUME, cleanups, {"rubric": {"strict": False}})
        assert prepared(function, RESUME, cleanups, {"rubric": {"strict": True}}).stored


def test_a_second_resume_is_refused_until_the_first_lets_go():
    function = make_eval(is_right, sums(2))
    (first,) = run_evaluation(function)
    with ExitStack() as cleanups:
        prepared(function, RESUME, cleanups)
        with pytest.raises(ConfigurationError, match="still running"):
            run_evaluation(function, settings=RESUME)
    stored = logger_for().store.find_experiment("latest")
    assert (stored.status, stored.summary) == ("finished", first.summary)
    assert run_evaluation(function, settings=RESUME)[0].summary.scored == 2


def test_a_resume_that_fails_before_it_starts_can_be_tried_again(tmp_path):
    class Starting(NoOpRolloutProcessor):
        def setup(self):
            if (tmp_path / "down").exists():
                raise OSError("down")

    def grade(row, rubric):
        return 1

    run = partial(run_evaluation, make_eval(grade, sums(2), rollout_processor=Starting()), fixtures={"rubric": "a"})
    run()
    with pytest.raises(ConfigurationError, match="does not exist"):
        run(settings=Settings(resume=True, baseline=tmp_path / "missing.json"))
    (tmp_path / "down").touch()
    with pytest.raises(OSError, match="down"):
        run(settings=RESUME)
    (tmp_path / "down").unlink()
    with pytest.raises(ConfigurationError, match="the fixture rubric has changed"):
        run(settings=RESUME, fixtures={"rubric": "b"})
    assert run(settings=RESUME)[0].summary.scored == 2


def test_what_is_too_large_circular_or_unreadable_is_bounded_and_named():
    class Hostile(dict):
        def items(self):
            raise OSError

    large, circle, hostile = list(range(1_000_000)), [], Hostile()
    circle.append(circle)
    evaluation = Evaluation.of(make_eval(lambda row: (large, circle, hostile), sums(1)))
    named = RunIdentity(evaluation, cases_of(evaluation)[0], 0).not_compared
    assert named == ["<lambda>.hostile", "<lambda>.large (too large)"]


def test_a_processor_is_known_by_its_arguments_unless_it_says_otherwise():
    class Silent(SingleTurnRolloutProcessor):
        def __init__(self, style, level=1, **more):
            self.level = level

    class Stating(Silent):
        def describe_rollouts(self):
            return replace(super().describe_rollouts(), settings={"version": 2})

    processor = Silent(["terse"], depth=3)
    processor.level = 2
    assert {"style": ["terse"], "level": 2, "depth": 3}.items() <= description_of(
        copy.deepcopy(processor)
    ).settings.items()
    assert description_of(Stating("any")).settings == {"version": 2}
    with pytest.raises(TypeError, match="takes no arguments"):
        NoOpRolloutProcessor(1)
    given = Calling(threading.Lock())
    given.tool = None
    assert pickle.loads(pickle.dumps(given)).tool is None


def look_up(word: str):
    return word


def released(server, tools=(look_up,), route="a", **arguments):
    params = [server.params(extra_headers={"x-route": route})]
    arguments.setdefault("rollout_processor", AgentRolloutProcessor(tools))
    return make_eval(is_right, sums(30), server, completion_params=params, **arguments)


# As commit 3285ea7 wrote them for `released`, but for the dataset and the server's address.
RELEASED_MARKS = {
    "eval": "evals.py::is_right",
    "folder": "tests/support",
    "variant": "",
    "scoring function": "a81c613d823a",
    "evaluation_test_kwargs": "{}",
    "mode": "pointwise",
    "num_runs": "1",
    "steps": "30",
    "rollout_processor": "AgentRolloutProcessor",
    "rollout_processor_kwargs": "{}",
    "mcp_config_path": "none",
    "rollout_processor.images": "false",
    "rollout_processor.tools": '["580bac363015"]',
    "completion_params.model": '"openai/scripted"',
    "completion_params.extra_headers": '"0eb92deac8c8"',
    "_slot": "0.0",
    "_cases": "1",
}


@pytest.fixture
def released_run(model_server):
    (result,) = run_evaluation(released(model_server))
    own = {name: result.experiment.fingerprint[name] for name in ("dataset", "completion_params.base_url")}
    result.experiment.fingerprint = RELEASED_MARKS | own
    logger_for().log_experiment(result.experiment)
    return result


def test_resuming_a_run_of_the_first_release_compares_what_it_recorded(model_server, released_run):
    for words, change in {"extra_headers has": {"route": "b"}, "tools has": {"tools": [is_right_tool]}}.items():
        with pytest.raises(ConfigurationError, match=words):
            run_evaluation(released(model_server, **change), settings=RESUME)
    run_evaluation(released(model_server), settings=Settings(rescore="latest"))
    (resumed,) = run_evaluation(released(model_server), settings=RESUME)
    assert "all that rollout_processor.tools uses (not recorded then)" in " ".join(resumed.notes)
    assert len(model_server.requests) == 30


def is_right_tool():
    return "right"


def test_a_baseline_of_the_first_release_shows_only_real_changes(model_server, released_run, tmp_path):
    entry = {"experiment_id": "old", "fingerprint": released_run.experiment.fingerprint, "scores": released_run.scores}
    (path := tmp_path / "base.json").write_text(
        json.dumps({"format": "eval-protocol-baseline", "version": 1, "evals": [entry]})
    )
    changes = [
        run_evaluation(released(model_server, steps=steps), settings=Settings(baseline=path))[0].comparison.changes
        for steps in (30, 5)
    ]
    assert changes == [[], ["steps was 30 and is now 5"]]
