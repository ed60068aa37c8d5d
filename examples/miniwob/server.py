"""BrowserGym's MiniWoB tasks as an OpenEnv server, in the Chromium on PATH. `reset` takes `seed` and `task_name`.

make .venvs/miniwob/.ready
.venvs/miniwob/bin/python examples/miniwob/server.py 8000
"""

import base64
import importlib.util
import io
import os
import shutil
import sys
from pathlib import Path

import browsergym.miniwob  # noqa: F401  (registers the tasks)
import gymnasium
import uvicorn
from browsergym.core.action.functions import click, dblclick, fill, hover, press, select_option
from browsergym.core.action.highlevel import HighLevelActionSet
from browsergym.utils.obs import flatten_axtree_to_str
from openenv.core.env_server import Action, Environment, Observation, State, create_fastapi_app
from PIL import Image
from playwright.sync_api import BrowserType
from pydantic import Field

PAGES = Path(importlib.util.find_spec("miniwob").origin).parent / "html" / "miniwob"
CHROMIUM = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
if CHROMIUM is None:
    sys.exit("No chromium or google-chrome is on PATH. Install one, or set CHROMIUM to its path.")
# Acting on elements only: no going to other addresses, and no uploading of this machine's files.
ACTIONS = HighLevelActionSet("custom", [click, dblclick, fill, hover, press, select_option], multiaction=False)

_launch = BrowserType.launch


def launch(self, args=(), **options):
    """BrowserGym starts two browsers, and one of them takes no options. The pages are files, so it needs no network."""
    offline = ["--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server"]
    return _launch(self, executable_path=CHROMIUM, args=[*args, *offline], **options)


BrowserType.launch = launch


class BrowserAction(Action):
    action_str: str = Field(
        description="One call, with an element's number from the page: click('12'), fill('14', 'some text') or "
        "select_option('7', 'Red')."
    )


class Page(Observation):
    goal: str
    axtree_txt: str
    screenshot: str = Field(description="A PNG file in base64.")
    error: str = ""
    last_action_error: bool = False


def observe(seen, **outcome):
    png = io.BytesIO()
    Image.fromarray(seen["screenshot"]).save(png, format="PNG")
    lines = flatten_axtree_to_str(seen["axtree_object"]).splitlines()[1:]
    return Page(
        goal=seen["goal"],
        # The first line has only the file's path, and text boxes repeat their parents.
        axtree_txt="\n".join(line.removeprefix("\t") for line in lines if "InlineTextBox" not in line),
        screenshot=base64.b64encode(png.getvalue()).decode(),
        error=seen["last_action_error"],
        last_action_error=bool(seen["last_action_error"]),
        **outcome,
    )


class MiniWoB(Environment):
    SUPPORTS_CONCURRENT_SESSIONS = True
    # BrowserGym has one Playwright, which belongs to the thread that started it.
    REQUIRES_SINGLE_THREAD_EXECUTOR = True
    browser = None

    def reset(self, seed=None, task_name="click-button", **kwargs):
        self.close()
        self.browser = gymnasium.make(
            f"browsergym/miniwob.{task_name}",
            task_kwargs={"base_url": f"{PAGES.as_uri()}/"},
            action_mapping=ACTIONS.to_python_code,
            disable_env_checker=True,
        )
        return observe(self.browser.reset(seed=seed)[0])

    def step(self, action, **kwargs):
        seen, reward, terminated, truncated, _ = self.browser.step(action.action_str)
        return observe(seen, reward=reward, done=terminated or truncated)

    @property
    def state(self):
        return State()

    def close(self):
        if self.browser is not None:
            self.browser.close()
            self.browser = None


app = create_fastapi_app(MiniWoB, BrowserAction, Page, max_concurrent_envs=2)

if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]) if len(sys.argv) > 1 else 8000)
