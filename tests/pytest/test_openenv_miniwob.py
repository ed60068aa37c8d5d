"""Evals on BrowserGym's MiniWoB in Chromium, served by examples/miniwob."""

import base64
import io
import re

import pytest
from PIL import Image

from eval_protocol import OpenEnvRolloutProcessor, run_evaluation
from tests.environments import solvers
from tests.environments.support import load_example, steps, texts
from tests.support.model_server import last_text
from tests.support.openenv_server import serve_command
from tests.support.side_envs import ROOT, side_python

pytestmark = pytest.mark.real
EXAMPLE = load_example("miniwob/test_miniwob.py")


@pytest.fixture(scope="module")
def miniwob():
    with serve_command([side_python("miniwob"), ROOT / "examples/miniwob/server.py", "{port}"]) as url:
        yield url


def play(url, model_server, *, images=False, **overrides):
    processor = OpenEnvRolloutProcessor(env_base_url=url, request_timeout_s=180, images=images)
    (result,) = run_evaluation(
        EXAMPLE["test_miniwob"], completion_params=[model_server.params()], rollout_processor=processor, **overrides
    )
    return result


def test_a_solver_wins_three_tasks_and_is_sent_screenshots(miniwob, model_server):
    model_server.script = solvers.miniwob
    result = play(miniwob, model_server, images=True)

    assert (result.summary.scored, result.summary.score) == (3, 1)
    assert [row.execution_metadata.extra["step_rewards"] for row in result.rows()] == [[1], [0, 1], [0, 1]]
    url = model_server.requests[0]["messages"][-1]["content"][1]["image_url"]["url"]
    screenshot = Image.open(io.BytesIO(base64.b64decode(url.removeprefix("data:image/png;base64,"))))
    assert len(screenshot.getcolors(2**24)) > 2


def test_a_missing_element_is_feedback_and_the_wrong_button_loses(miniwob, model_server):
    def fumble(request):
        if "error" not in last_text(request):
            return "click('9999')"
        return f"""click('{re.search(r"(?P<id>[0-9]+). button 'ok'", last_text(request))["id"]}')"""

    model_server.script = fumble
    (row,) = play(miniwob, model_server, max_dataset_rows=1).rows()

    assert 'Could not find element with bid "9999"' in texts(row, "user")[1]
    assert (row.get_score(), [step["terminated"] for step in steps(row)]) == (0, [False, True])
