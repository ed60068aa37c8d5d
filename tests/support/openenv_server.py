"""Real OpenEnv servers on loopback. `with serve(echo_app()) as url:` or `with serve_command([...]) as url:`."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

from eval_protocol.environments._openenv._launch import AppServer, CommandServer

# Coverage would follow us into servers that hold none of our code, and double the time that they take to start.
UNTRACED = {"COVERAGE_PROCESS_CONFIG": ""}


@contextmanager
def _running(server):
    try:
        # A test's own loop may be running in this thread.
        with ThreadPoolExecutor(1) as pool:
            pool.submit(asyncio.run, server.launch(180)).result()
        yield server.url
    finally:
        server.close()


def serve(app):
    """Serves an app from a thread, so that a test can look at what its environments saw."""
    return _running(AppServer(app))


def serve_command(command, **variables):
    """Runs a server in a process of its own. `{port}` in the command is replaced."""
    return _running(CommandServer(command, UNTRACED | variables))


def text_app(reset, step, *, sessions=8):
    """An OpenEnv app whose action is `message` and whose observation is `text`.

    `reset(memory, **arguments)` returns text, and `step(memory, message)` returns (text, reward, done). `memory` is a
    dict of the session's own. `app.state.sessions` counts them: `open` now, and the `most` at once.
    """
    from openenv.core.env_server import Action, Environment, Observation, State, create_fastapi_app

    counts = SimpleNamespace(open=0, most=0)

    class Say(Action):
        message: str

    class Text(Observation):
        text: str

    class TextEnvironment(Environment):
        SUPPORTS_CONCURRENT_SESSIONS = True
        memory = None

        def reset(self, **arguments):
            self.memory = {}
            with lock:
                counts.open += 1
                counts.most = max(counts.most, counts.open)
            return Text(text=reset(self.memory, **arguments))

        def step(self, action):
            text, reward, done = step(self.memory, action.message)
            return Text(text=text, reward=reward, done=done)

        @property
        def state(self):
            return State()

        def close(self):
            with lock:
                counts.open -= self.memory is not None

    lock = threading.Lock()
    app = create_fastapi_app(TextEnvironment, Say, Text, max_concurrent_envs=sessions)
    app.state.sessions = counts
    return app


def echo_app(*, sessions=8):
    """Repeats each message, and pays a tenth for each character. It is never done."""
    return text_app(
        lambda memory, **_: "Say something.", lambda memory, said: (said, len(said) / 10, False), sessions=sessions
    )
